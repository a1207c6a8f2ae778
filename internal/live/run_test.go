package live

import (
	"testing"

	"github.com/rs/zerolog"

	"github.com/weir/weir/internal/workload"
	"github.com/weir/weir/pkg/pipeline"
)

const chain = `
limits: {pending_jobs: 20000}
flows:
  chain:
    arrivals: {type: greedy}
    tasks:
      a: {server: s1, time: 0s}
      b: {server: s2, time: 0s, after: [a]}
      c: {server: s3, time: 0s, after: [b]}
`

func generated(tb testing.TB, file string, jobs int) Config {
	tb.Helper()
	p, err := pipeline.Parse("test.yaml", []byte(file))
	if err != nil {
		tb.Fatal(err)
	}
	flows, err := p.Define()
	if err != nil {
		tb.Fatal(err)
	}
	load, err := workload.Generate(p, flows, workload.Extent{Jobs: jobs})
	if err != nil {
		tb.Fatal(err)
	}
	return Config{Pipeline: p, Flows: flows, Workload: load, Seed: 1, Log: zerolog.New(zerolog.NewTestWriter(tb)).Level(zerolog.InfoLevel)}
}

func TestRunCompletesEveryJob(t *testing.T) {
	result, err := Run(t.Context(), generated(t, chain, 5000), nil)
	if err != nil {
		t.Fatal(err)
	}
	if r := result.Report; r.Jobs.Completed != 5000 || r.Tasks.Completed != 15000 || r.Jobs.Pending != 0 {
		t.Errorf("got %+v and %+v, want 5000 jobs and 15000 tasks completed", r.Jobs, r.Tasks)
	}
}

// BenchmarkChain is a three-task chain of 0s tasks on three servers, over the embedded broker.
func BenchmarkChain(b *testing.B) {
	result, err := Run(b.Context(), generated(b, chain, b.N), nil)
	if err != nil {
		b.Fatal(err)
	}
	if got := result.Report.Jobs.Completed; got != int64(b.N) {
		b.Fatalf("%d of %d jobs completed", got, b.N)
	}
	b.ReportMetric(3*float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
}
