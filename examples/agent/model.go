package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

const maxTranscriptBytes = 1 << 20

var orderNumber = regexp.MustCompile(`(?i)order (\d+)`)

// serveModel stands in for a language model's API, with a few fixed rules.
func serveModel(w http.ResponseWriter, r *http.Request) {
	var t transcript
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxTranscriptBytes)).Decode(&t); err != nil || t.Question == "" {
		http.Error(w, "the body must be a transcript with a question", http.StatusBadRequest)
		return
	}
	if next, answer := think(t); answer != "" {
		t.Outcome, t.Answer = "done", answer
	} else {
		t.Outcome, t.Calls = "more", append(t.Calls, next)
	}
	_ = json.NewEncoder(w).Encode(t) // This fails only if the caller has gone.
}

// think gives an answer, or else the next call to make.
func think(t transcript) (next call, answer string) {
	order := orderNumber.FindStringSubmatch(t.Question)
	if order == nil {
		return call{}, "I can help with any order."
	}
	if len(t.Calls) == 0 {
		return call{Tool: "find_order", Argument: order[1]}, ""
	}
	result := t.Calls[len(t.Calls)-1].Result
	if parcel, shipped := strings.CutPrefix(result, "parcel "); shipped {
		return call{Tool: "track_parcel", Argument: parcel}, ""
	}
	return call{}, fmt.Sprintf("Order %s is %s.", order[1], result)
}
