package pipeline

import (
	"fmt"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// Marshal writes a valid pipeline as YAML that [Parse] reads back to an equal value.
// It leaves out defaults, and fields that their kind of distribution or arrivals does not use.
func (p *Pipeline) Marshal() ([]byte, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	data, err := yaml.Dump(pipelineCodec.write(*p), yaml.WithIndent(2), yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
	if err == nil && len(data) > maxFileBytes {
		return nil, fmt.Errorf("the pipeline takes %d bytes to write, and the limit on a file is %s", len(data), formatSize(maxFileBytes))
	}
	return data, err
}

// yamlText quotes text that YAML would take for something else, or that holds what cannot be seen.
func yamlText(s string) *yaml.Node {
	y := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s}
	if s == "<<" || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		y.Style = yaml.DoubleQuotedStyle
	}
	return y
}
