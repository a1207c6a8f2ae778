package template

import (
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	field := func(root Root, path ...string) []Field { return []Field{{root, path}} }
	for text, want := range map[string][]Part{
		``:                          nil,
		`{"a":{"b":1}}`:             {{Text: `{"a":{"b":1}}`}},
		`x{{ data.url }}y`:          {{Text: "x"}, {Fields: field(Data, "url")}, {Text: "y"}},
		`{{inputs.list.0."a.b}}"}}`: {{Fields: field(Inputs, "list", "0", "a.b}}")}},
		`{"a":{{json item}}}`:       {{Text: `{"a":`}, {Fields: field(Item), JSON: true}, {Text: "}"}},
		`{{{key}}}`:                 {{Text: "{"}, {Fields: field(Key)}, {Text: "}"}},
		`{{"{{"}}.Id}}`:             {{Text: "{{", Optional: true}, {Text: ".Id}}"}},
		`{{headers.X-Id or job or "x"}}`: {
			{Fields: append(field(Headers, "X-Id"), field(Job)...), Text: "x", Optional: true},
		},
	} {
		got, err := Parse(text)
		if err != nil || !reflect.DeepEqual(got.Parts, want) {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for text, want := range map[string]string{
		`a {{dta.x}} b`:    `in "{{dta.x}}": there is no field "dta"; did you mean "data"?`,
		`{{data.x`:         `expected "}}"`,
		`{{.Id}}`:          `for a literal`,
		`{{}}`:             `expected a field`,
		`{{data.}}`:        `expected a name`,
		`{{data."x}}`:      `expected a name`,
		`{{job.id}}`:       `job has no fields`,
		`{{env}}`:          `env takes one name`,
		`{{json "x"}}`:     `json needs a field`,
		`{{"x" or data}}`:  `expected "}}"`,
		`{{data | upper}}`: `expected "}}"`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): %v; want %q", text, err, want)
		}
	}
}

func FuzzFieldsReadBack(f *testing.F) {
	f.Add(`{{json inputs.a."b c".0 or env.X}} {{"{{"}} {{data.""}}`)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := Parse(text)
		if err != nil {
			return
		}
		for _, field := range parsed.Fields() {
			again, err := Parse("{{" + field.String() + "}}")
			if err != nil || !reflect.DeepEqual(again.Fields(), []Field{field}) {
				t.Fatalf("%v reads back as %v, %v", field, again, err)
			}
		}
	})
}
