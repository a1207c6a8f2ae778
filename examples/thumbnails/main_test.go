package main

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"image/png"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

// writeImage writes a PNG that is white on the left, and has black and white stripes on the right.
func writeImage(t *testing.T, name string, width, height int) {
	t.Helper()
	m := image.NewGray(image.Rect(0, 0, width, height))
	for i := range m.Pix {
		if x := i % width; x < width/2 || x%2 == 0 {
			m.Pix[i] = 255
		}
	}
	var encoded bytes.Buffer
	if err := errors.Join(png.Encode(&encoded, m), os.WriteFile(name, encoded.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestThumbnailsKeepShapeAndColour(t *testing.T) {
	t.Chdir(t.TempDir())
	writeImage(t, "wide.png", 256, 64)

	var files []string
	output := testenv.Start(t, pipeline, handlers).Complete("image", order{Image: "wide.png", Folder: "."})
	if err := output.Decode(&files); err != nil || !slices.Equal(files, []string{"wide-32.png", "wide-128.png"}) {
		t.Fatalf("the output is %s (%v)", output, err)
	}
	for i, want := range []image.Point{{32, 8}, {128, 32}} {
		encoded, _ := os.ReadFile(files[i])
		m, err := png.Decode(bytes.NewReader(encoded))
		if err != nil {
			t.Fatal(err)
		}
		left, right := color.GrayModel.Convert(m.At(0, 0)), color.GrayModel.Convert(m.At(want.X-1, want.Y-1))
		if size := m.Bounds().Size(); size != want || left != (color.Gray{Y: 255}) || right != (color.Gray{Y: 127}) {
			t.Errorf("%s is %v and goes from %v to %v, want %v from white to mid-grey", files[i], size, left, right, want)
		}
	}
}

func TestBadFileStopsNoOther(t *testing.T) {
	t.Chdir(t.TempDir())
	writeImage(t, "good.png", 40, 40)
	writeImage(t, "tiny.png", 4, 4)
	if err := os.WriteFile("notes.txt", []byte("no image"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := run(t.Context(), "out", []string{"tiny.png", "notes.txt", "good.png"})
	if !errors.Is(err, weir.ErrFailed) || !strings.Contains(err.Error(), "unknown format") {
		t.Errorf("the error is %v", err)
	}
	if files, _ := os.ReadDir("out"); len(files) != 1 || files[0].Name() != "good-32.png" {
		t.Errorf("the files are %v", files)
	}
}

func TestNamesThatClashAreRefused(t *testing.T) {
	if _, err := newJobs("out", []string{"a/cat.png", "b/cat.jpg"}); err == nil {
		t.Error("one image's thumbnails would replace another's")
	}
}
