// Package examples holds the example pipelines that are one file, for "weir init --example".
package examples

import (
	"embed"
	"io/fs"
	"path"
	"strings"
)

//go:embed *.yaml words/*.yaml
var files embed.FS

// Pipelines gives the text of each, by name. Its first line is a comment that says what it shows.
func Pipelines() map[string]string {
	pipelines := map[string]string{}
	// Reading what is embedded cannot fail.
	_ = fs.WalkDir(files, ".", func(file string, _ fs.DirEntry, _ error) error {
		if name, ok := strings.CutSuffix(path.Base(file), ".yaml"); ok {
			text, _ := files.ReadFile(file)
			pipelines[name] = string(text)
		}
		return nil
	})
	return pipelines
}
