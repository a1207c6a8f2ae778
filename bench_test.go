package weir_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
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

var chainJob = weir.Job{Flow: "chain", Data: json.RawMessage(`"` + strings.Repeat("x", 98) + `"`)}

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

// BenchmarkPages is the time to answer with 1,000,000 jobs behind: half have completed, and half wait.
func BenchmarkPages(b *testing.B) {
	const half, atOnce = 500_000, 20_000
	p := testenv.StartText(b, `{keep: {jobs: 1000000}, flows: {
		done: {tasks: {t: {server: quick, time: 0s}}},
		rare: {tasks: {t: {server: quick, time: 0s}}},
		waiting: {tasks: {t: {server: stuck, time: 1h}}}}}`, nil)
	must(p.Run(b.Context(), weir.Job{Flow: "rare", ID: "oldest"}))
	must(p.Submit(b.Context(), weir.Job{Flow: "waiting", ID: "waiting"}))
	for range half / atOnce {
		must(p.RunAll(b.Context(), slices.Repeat([]weir.Job{{Flow: "done", Data: chainJob.Data}}, atOnce)))
		must(p.SubmitAll(b.Context(), slices.Repeat([]weir.Job{{Flow: "waiting", Data: chainJob.Data}}, atOnce)))
	}
	for _, page := range [][2]string{
		{"jobs/oldest", `"completed"`}, {"jobs/waiting", `"pending"`}, {"jobs", `"pending"`}, {"jobs?state=completed", `"done"`},
		{"jobs?state=failed", `"jobs":[]`}, {"jobs?flow=rare", `"oldest"`}, {"report", `"admitted":1000002`},
	} {
		b.Run(page[0], func(b *testing.B) {
			for b.Loop() {
				answer := httptest.NewRecorder()
				p.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/v1/"+page[0], nil))
				if !strings.Contains(answer.Body.String(), page[1]) {
					b.Fatalf("got %.300s", answer.Body)
				}
			}
		})
	}
}
