package pipeline

import (
	"os"
	"testing"
)

func TestMarshalWritesATidyFileAsItWas(t *testing.T) {
	want, err := os.ReadFile("testdata/everything.yaml")
	if err != nil {
		t.Fatal(err)
	}
	p, err := Parse("x", want)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := p.Marshal(); err != nil || string(got) != string(want) {
		t.Errorf("got %v and\n%s", err, got)
	}
}
