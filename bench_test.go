package weir_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

const chain = `
flows:
  chain:
    tasks:
      a: {server: s1, handler: nothing}
      b: {server: s2, handler: nothing, after: [a]}
      c: {server: s3, handler: nothing, after: [b]}
servers: {s1: {workers: 64}, s2: {workers: 64}, s3: {workers: 64}}
`

var chainJob = weir.Job{Flow: "chain", Data: weir.Value{Bytes: json.RawMessage(`"` + strings.Repeat("x", 98) + `"`)}}

func startChain(b *testing.B) *testenv.Pipeline {
	b.Helper()
	nothing := weir.Func(func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	p := testenv.StartText(b, chain, weir.Handlers{"nothing": nothing})
	b.ReportAllocs()
	b.ResetTimer()
	return p
}

// BenchmarkRunAll is jobs with 100-byte payloads through three Go handlers, each checked as complete.
func BenchmarkRunAll(b *testing.B) {
	jobs := slices.Repeat([]weir.Job{chainJob}, 20_000)
	p := startChain(b)
	for left := b.N; left > 0; left -= len(jobs) {
		if _, err := p.RunAll(b.Context(), jobs[:min(left, len(jobs))]); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
	b.StopTimer()
}

// BenchmarkRunParallel is the same, from many callers that each run one job at a time.
func BenchmarkRunParallel(b *testing.B) {
	p := startChain(b)
	b.SetParallelism(1000)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := p.Run(b.Context(), chainJob); err != nil {
				b.Error(err)
			}
		}
	})
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
	b.StopTimer()
}

// BenchmarkRunIdle is the time from submitting one job to having its result.
func BenchmarkRunIdle(b *testing.B) {
	p := startChain(b)
	var took []time.Duration
	for b.Loop() {
		began := time.Now()
		if _, err := p.Run(b.Context(), chainJob); err != nil {
			b.Fatal(err)
		}
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2].Microseconds()), "p50-µs")
	b.ReportMetric(float64(took[len(took)*99/100].Microseconds()), "p99-µs")
}
