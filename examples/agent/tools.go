package main

import (
	"cmp"
	"context"
)

// transcript is all that has been said about one question. Each round passes it to the next.
type transcript struct {
	Question string `json:"question"`
	// Calls are the model's requests for tools. The last has no result until act has run.
	Calls []call `json:"calls,omitempty"`
	// Outcome is "more" or "done", and becomes the label of the task "think".
	Outcome string `json:"outcome,omitempty"`
	Answer  string `json:"answer,omitempty"`
}

type call struct {
	Tool     string `json:"tool"`
	Argument string `json:"argument"`
	Result   string `json:"result,omitempty"`
}

// tools stands in for the shop's systems: a result for each tool and argument.
var tools = map[string]map[string]string{
	"find_order":   {"17": "parcel P-204", "23": "being packed"},
	"track_parcel": {"P-204": "out for delivery"},
}

// act makes the calls that the model has asked for. What goes wrong is a result too, for the model to read.
func act(_ context.Context, t transcript) (transcript, error) {
	for i, c := range t.Calls {
		if c.Result == "" {
			t.Calls[i].Result = cmp.Or(tools[c.Tool][c.Argument], "unknown")
		}
	}
	return t, nil
}
