package weir_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gonum.org/v1/gonum/stat"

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
	// The overview is first, so that its slowest answer includes making a report and a guarantee.
	for _, page := range [][2]string{
		{"", "500,001"}, {"jobs", ">pending<"}, {"jobs?state=completed", ">done</td>"}, {"jobs?state=failed", "No failed jobs"},
		{"jobs?state=late", "No late jobs"}, {"jobs?flow=rare", ">oldest<"}, {"jobs?flow=rare&state=late", "No late jobs"},
		{"job?id=oldest", ">completed<"}, {"job?id=waiting", ">pending<"}, {"metrics", `weir_jobs_pending{flow="waiting",pipeline="pipeline"} 500001`},
		{"v1/jobs/oldest", `"completed"`}, {"v1/jobs/waiting", `"pending"`}, {"v1/jobs", `"pending"`}, {"v1/jobs?state=completed", `"done"`},
		{"v1/jobs?state=failed", `"jobs":[]`}, {"v1/jobs?flow=rare", `"oldest"`}, {"v1/report", `"admitted":1000002`},
	} {
		b.Run("/"+page[0], func(b *testing.B) {
			var slowest time.Duration
			for b.Loop() {
				began := time.Now()
				fetchPage(b, p, page[0], page[1])
				slowest = max(slowest, time.Since(began))
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}

func fetchPage(b *testing.B, p *testenv.Pipeline, path, want string) {
	answer := httptest.NewRecorder()
	p.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/"+path, nil))
	if answer.Code != http.StatusOK || !strings.Contains(answer.Body.String(), want) {
		b.Errorf("/%s gives %d, and lacks %q", path, answer.Code, want)
	}
}

// BenchmarkOpenDashboard is the throughput of a saturated pipeline while its overview and its list of jobs
// are each fetched every second, over that with no viewer. The browser's own work is not in it.
// An iteration has turns of closed, open, open and closed, so that drift favours neither.
func BenchmarkOpenDashboard(b *testing.B) {
	const turn, callers, atOnce = time.Second, 4, 500
	p := startChain(b)
	var done atomic.Int64
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(b.Context())
	defer load.Wait()
	defer stop()
	for range callers {
		load.Go(func() {
			for jobs := slices.Repeat([]weir.Job{chainJob}, atOnce); ctx.Err() == nil; done.Add(atOnce) {
				if _, err := p.RunAll(b.Context(), jobs); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	rate := func(open bool) float64 {
		before, began := done.Load(), time.Now()
		if open {
			fetchPage(b, p, "", "Targets")
			fetchPage(b, p, "jobs", ">chain</td>")
		}
		time.Sleep(turn - time.Since(began))
		return float64(done.Load()-before) / time.Since(began).Seconds()
	}
	rate(false) // to warm up
	var closed, open, ratios []float64
	for b.Loop() {
		c1, o1, o2, c2 := rate(false), rate(true), rate(true), rate(false)
		closed, open, ratios = append(closed, c1, c2), append(open, o1, o2), append(ratios, (o1+o2)/(c1+c2))
	}
	b.ReportMetric(stat.Mean(closed, nil), "closed-jobs/s")
	b.ReportMetric(stat.Mean(open, nil)/stat.Mean(closed, nil), "open/closed")
	b.ReportMetric(stat.StdErr(stat.StdDev(ratios, nil), float64(len(ratios))), "std-error")
}
