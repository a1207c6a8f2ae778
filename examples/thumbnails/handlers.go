package main

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/color"
	_ "image/gif"
	_ "image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"strings"

	"github.com/weir/weir"
)

// sides are the lengths of a thumbnail's longer side, in pixels.
var sides = []int{32, 128, 512}

// maxPixels keeps a small file from asking for all memory.
const maxPixels = 100_000_000

// order is a job's payload.
type order struct{ Image, Folder string }

func (o order) file(side int) string {
	name := strings.TrimSuffix(filepath.Base(o.Image), filepath.Ext(o.Image))
	return filepath.Join(o.Folder, fmt.Sprintf("%s-%d.png", name, side))
}

// cut is one thumbnail to make.
type cut struct {
	From, To      string
	Width, Height int
}

type thumbnail struct {
	File string
	PNG  []byte
}

// plan lists the thumbnails that are no larger than the image.
func plan(_ context.Context, o order) ([]cut, error) {
	file, err := os.Open(o.Image)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, _, err := image.DecodeConfig(file)
	if err != nil {
		return nil, weir.Final(err)
	}
	if int64(size.Width)*int64(size.Height) > maxPixels {
		return nil, weir.Final(fmt.Errorf("%d×%d is more than %d pixels", size.Width, size.Height, maxPixels))
	}
	cuts, longer := []cut{}, max(size.Width, size.Height)
	for _, side := range sides {
		if side <= longer {
			cuts = append(cuts, cut{o.Image, o.file(side), max(1, size.Width*side/longer), max(1, size.Height*side/longer)})
		}
	}
	return cuts, nil
}

// shrink runs once for each element of the plan.
func shrink(ctx context.Context, c cut) (thumbnail, error) {
	file, err := os.Open(c.From)
	if err != nil {
		return thumbnail{}, err
	}
	defer file.Close()
	large, _, err := image.Decode(file)
	if err != nil {
		return thumbnail{}, weir.Final(err)
	}
	small, all := image.NewRGBA(image.Rect(0, 0, c.Width, c.Height)), large.Bounds()
	corner := func(x, y int) image.Point { return all.Min.Add(image.Pt(x*all.Dx()/c.Width, y*all.Dy()/c.Height)) }
	for y := range c.Height {
		if ctx.Err() != nil {
			return thumbnail{}, ctx.Err()
		}
		for x := range c.Width {
			small.Set(x, y, average(large, image.Rectangle{Min: corner(x, y), Max: corner(x+1, y+1)}))
		}
	}
	var encoded bytes.Buffer
	err = png.Encode(&encoded, small)
	return thumbnail{c.To, encoded.Bytes()}, err
}

func average(m image.Image, box image.Rectangle) color.Color {
	var sum [4]uint64
	for y := box.Min.Y; y < box.Max.Y; y++ {
		for x := box.Min.X; x < box.Max.X; x++ {
			r, g, b, a := m.At(x, y).RGBA()
			sum = [4]uint64{sum[0] + uint64(r), sum[1] + uint64(g), sum[2] + uint64(b), sum[3] + uint64(a)}
		}
	}
	n := uint64(max(1, box.Dx()*box.Dy()))
	return color.RGBA64{R: uint16(sum[0] / n), G: uint16(sum[1] / n), B: uint16(sum[2] / n), A: uint16(sum[3] / n)}
}

// save gets all of an image's thumbnails, in order. It may run twice, and then writes the same bytes.
func save(_ context.Context, thumbnails []thumbnail) ([]string, error) {
	files := []string{}
	for _, t := range thumbnails {
		if err := os.MkdirAll(filepath.Dir(t.File), 0o777); err != nil {
			return nil, err
		}
		if err := os.WriteFile(t.File, t.PNG, 0o666); err != nil {
			return nil, err
		}
		files = append(files, t.File)
	}
	return files, nil
}
