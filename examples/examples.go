// Package examples holds the example pipelines that are one file, for "weir init --example".
package examples

import "embed"

// Files holds NAME.yaml for each. Its first line is a comment that says what it shows.
//
//go:embed *.yaml
var Files embed.FS
