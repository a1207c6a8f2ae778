package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"
)

func TestEveryPublishedFigureIsDrawnFromTheExamples(t *testing.T) {
	if testing.Short() {
		t.Skip("it tunes shares for every point")
	}
	folder := t.TempDir()
	l := lab{examples: filepath.Join("..", "..", "examples", "paper"), jobs: 300, seed: 1}
	if err := l.drawAll(t.Context(), folder); err != nil {
		t.Fatal(err)
	}
	published, err := filepath.Glob("*.svg")
	if err != nil || len(published) == 0 {
		t.Fatalf("found the figures %q, with the error %v", published, err)
	}
	for _, name := range published {
		data, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			t.Fatal(err)
		}
		var svg struct {
			XMLName xml.Name   `xml:"svg"`
			Paths   []struct{} `xml:"g>path"`
		}
		if err := xml.Unmarshal(data, &svg); err != nil || len(svg.Paths) == 0 {
			t.Errorf("%s has %d paths, with the error %v", name, len(svg.Paths), err)
		}
	}
}
