package pipeline

import "encoding/json"

// Schema returns a JSON Schema of the pipeline file, with which editors complete and explain keys.
// It checks form only: [Parse] also checks meaning.
func Schema() []byte {
	root := pipelineCodec.schema
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "Weir pipeline"
	root.Type = types{"object"}
	root.PatternProperties = map[string]schema{extensionKey.String(): {Description: "Ignored. A place for anchors."}}
	data, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		panic(err) // A schema holds only strings, numbers and other schemas.
	}
	return append(data, '\n')
}

// schema is the part of JSON Schema that the file needs. Draft 7 is what editors know best.
type schema struct {
	Dialect              string            `json:"$schema,omitempty"`
	Title                string            `json:"title,omitempty"`
	Description          string            `json:"description,omitempty"`
	Type                 types             `json:"type,omitempty"`
	Enum                 []string          `json:"enum,omitempty"`
	Pattern              string            `json:"pattern,omitempty"`
	AnyOf                []schema          `json:"anyOf,omitempty"`
	Items                *schema           `json:"items,omitempty"`
	MinItems             int               `json:"minItems,omitempty"`
	MaxItems             int               `json:"maxItems,omitempty"`
	Required             []string          `json:"required,omitempty"`
	Properties           map[string]schema `json:"properties,omitempty"`
	PatternProperties    map[string]schema `json:"patternProperties,omitempty"`
	AdditionalProperties *schema           `json:"additionalProperties,omitempty"`

	// never makes this the schema that nothing matches.
	never bool
}

// types lists the JSON types that a value may have.
type types []string

func (s schema) MarshalJSON() ([]byte, error) {
	if s.never {
		return []byte("false"), nil
	}
	type fields schema
	return json.Marshal(fields(s))
}
