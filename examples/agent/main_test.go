package main

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestAnswers(t *testing.T) {
	t.Setenv("MODEL_URL", "")
	var out strings.Builder
	err := run(t.Context(), []question{
		{"a", "Where is order 17?"}, // three rounds
		{"a", "Thanks!"},            // one round, which must not overtake them
		{"b", ""},                   // the model refuses it
		{"b", "Has order 23 shipped?"},
		{"c", "And order 99?"},
	}, &out)
	if err != nil {
		t.Fatal(err)
	}

	got := map[string][]string{}
	for line := range strings.Lines(out.String()) {
		subject, answer, _ := strings.Cut(strings.TrimSpace(line), ": ")
		got[subject] = append(got[subject], answer)
	}
	want := map[string][]string{
		"answers.a": {"Order 17 is out for delivery.", "I can help with any order."},
		"answers.b": {"Sorry, I cannot answer that.", "Order 23 is being packed."},
		"answers.c": {"Order 99 is unknown."},
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %q, want %q", got, want)
	}
}
