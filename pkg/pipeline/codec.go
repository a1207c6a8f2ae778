package pipeline

import (
	"maps"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// codec is how one kind of value is read, written and described to editors. The format is stated
// once, as codecs, so that [Parse], [Pipeline.Marshal] and [Schema] cannot disagree.
//
// Reading checks only what a value of T cannot show, such as a missing key or a 0 that would be
// taken for the default. The rest is for [Pipeline.Validate].
type codec[T any] struct {
	read   func(*reader, *node) T
	write  func(T) *yaml.Node
	schema schema
}

// reader carries on past a fault, so that one run reports many.
type reader struct {
	path   path
	faults faults
}

func (r *reader) failf(n *node, format string, args ...any) {
	if !r.faults.full() {
		e := n.errorf(format, args...)
		e.Path = slices.Clone(r.path)
		r.faults.add(e)
	}
}

// is reports whether n is a list or a mapping, as kind demands. An empty value is either.
func (r *reader) is(n *node, kind nodeKind) bool {
	if n.kind != kind && !n.empty() {
		r.failf(n, "expected %s, but found %s", (&node{kind: kind}).describe(), n.describe())
		return false
	}
	return true
}

func (c codec[T]) readAt(r *reader, key string, n *node) T {
	r.path = append(r.path, key)
	value := c.read(r, n)
	r.path = r.path[:len(r.path)-1]
	return value
}

// then adds a step that sees a value that was read without fault, and the node that it came from.
func (c codec[T]) then(finish func(*reader, *node, *T)) codec[T] {
	read := c.read
	c.read = func(r *reader, n *node) T {
		before := len(r.faults)
		value := read(r, n)
		if len(r.faults) == before {
			finish(r, n, &value)
		}
		return value
	}
	return c
}

// inBlock writes a list or mapping one item to a line.
func (c codec[T]) inBlock() codec[T] {
	write := c.write
	c.write = func(value T) *yaml.Node {
		y := write(value)
		y.Style = 0
		return y
	}
	return c
}

// either reads a node of one kind with special, and any other with usual.
// It writes with special the values that fit it.
func either[T any](kind nodeKind, special codec[T], fits func(T) bool, usual codec[T]) codec[T] {
	return codec[T]{
		read: func(r *reader, n *node) T {
			if n.kind == kind {
				return special.read(r, n)
			}
			return usual.read(r, n)
		},
		write: func(value T) *yaml.Node {
			if fits(value) {
				return special.write(value)
			}
			return usual.write(value)
		},
		schema: schema{AnyOf: []schema{special.schema, usual.schema}},
	}
}

// convert makes a codec of T from that of the form which T takes in the file.
func convert[F, T any](form codec[F], from func(F) T, to func(T) F) codec[T] {
	return codec[T]{
		read:   func(r *reader, n *node) T { return from(form.read(r, n)) },
		write:  func(value T) *yaml.Node { return form.write(to(value)) },
		schema: form.schema,
	}
}

func pointer[T any](c codec[T]) codec[*T] {
	return convert(c, func(value T) *T { return &value }, func(p *T) T { return *p })
}

func list[T any](item codec[T]) codec[[]T] {
	return codec[[]T]{
		read: func(r *reader, n *node) []T {
			if !r.is(n, listNode) || len(n.items) == 0 {
				return nil
			}
			values := make([]T, len(n.items))
			for i, child := range n.items {
				values[i] = item.readAt(r, strconv.Itoa(i), child)
			}
			return values
		},
		write: func(values []T) *yaml.Node {
			y := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
			for _, value := range values {
				y.Content = append(y.Content, item.write(value))
			}
			return y
		},
		schema: schema{Type: types{"array"}, Items: &item.schema},
	}
}

// pair is a list of two values, which example shows.
func pair[T, A, B any](example string, a codec[A], b codec[B], parts func(*T) (*A, *B)) codec[T] {
	return codec[T]{
		read: func(r *reader, n *node) (value T) {
			if len(n.items) != 2 {
				r.failf(n, "expected a list of two, such as %s", example)
				return value
			}
			first, second := parts(&value)
			*first, *second = a.read(r, n.items[0]), b.read(r, n.items[1])
			return value
		},
		write: func(value T) *yaml.Node {
			first, second := parts(&value)
			return &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle, Content: []*yaml.Node{a.write(*first), b.write(*second)}}
		},
		schema: schema{Type: types{"array"}, Items: &schema{AnyOf: []schema{a.schema, b.schema}}, MinItems: 2, MaxItems: 2},
	}
}

// named is a mapping whose keys are users' names, in the order written.
func named[T any](item codec[T], name func(*T) *string) codec[[]T] {
	return codec[[]T]{
		read: func(r *reader, n *node) []T {
			if !r.is(n, mapNode) || len(n.entries) == 0 {
				return nil
			}
			values := make([]T, len(n.entries))
			for i, e := range n.entries {
				values[i] = item.readAt(r, e.key.text, e.value)
				*name(&values[i]) = e.key.text
			}
			return values
		},
		write: func(values []T) *yaml.Node {
			y := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
			for i := range values {
				y.Content = append(y.Content, yamlText(*name(&values[i])), item.write(values[i]))
			}
			return y
		},
		schema: schema{Type: types{"object", "null"}, AdditionalProperties: &item.schema},
	}
}

// dictionary is a mapping whose order means nothing.
func dictionary[V any](value codec[V]) codec[map[string]V] {
	type item struct {
		key   string
		value V
	}
	items := named(
		convert(value, func(v V) item { return item{value: v} }, func(i item) V { return i.value }),
		func(i *item) *string { return &i.key })
	return convert(items,
		func(items []item) (m map[string]V) {
			if len(items) > 0 {
				m = make(map[string]V, len(items))
			}
			for _, i := range items {
				m[i.key] = i.value
			}
			return m
		},
		func(m map[string]V) (items []item) {
			for _, key := range slices.Sorted(maps.Keys(m)) {
				items = append(items, item{key, m[key]})
			}
			return items
		})
}
