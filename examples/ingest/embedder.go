package main

import (
	"encoding/json"
	"hash/crc32"
	"math"
	"net/http"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"
)

const (
	callsPerSecond = 50
	maxPageBytes   = 1 << 20
)

// embedder stands in for an embedding API. Like a real one, it answers 429 past its rate.
type embedder struct {
	limiter           *rate.Limiter
	answered, refused atomic.Int64
}

// embedded is the API's answer.
type embedded struct {
	Embedding vector `json:"embedding"`
}

func newEmbedder() *embedder {
	return &embedder{limiter: rate.NewLimiter(callsPerSecond, callsPerSecond)}
}

func (e *embedder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !e.limiter.Allow() {
		e.refused.Add(1)
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too many calls", http.StatusTooManyRequests)
		return
	}
	var call struct{ Input string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxPageBytes)).Decode(&call); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	e.answered.Add(1)
	_ = json.NewEncoder(w).Encode(embedded{embedding(call.Input)}) // This fails only if the caller has gone.
}

type vector [256]float64

func (v vector) dot(w vector) (sum float64) {
	for i := range v {
		sum += v[i] * w[i]
	}
	return sum
}

// embedding counts a text's words by their hashes, and scales the counts to length 1.
func embedding(text string) (v vector) {
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		v[crc32.ChecksumIEEE([]byte(word))%uint32(len(v))]++
	}
	length := max(1, math.Sqrt(v.dot(v)))
	for i := range v {
		v[i] /= length
	}
	return v
}
