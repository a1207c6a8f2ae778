package policy_test

import (
	"cmp"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/report"
	"github.com/weir/weir/internal/sim"
	"github.com/weir/weir/internal/workload"
	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/pipeline"
	"github.com/weir/weir/pkg/qos"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func paper(name string) *pipeline.Pipeline {
	return must(pipeline.Load("../../examples/paper/" + name + ".yaml"))
}

func oneServer(load float64) *pipeline.Pipeline {
	p := paper("one-server")
	for _, f := range p.Flows {
		f.Arrivals.Gap = time.Duration(float64(200*time.Millisecond) / load)
	}
	return p
}

func twoServers(slope float64) *pipeline.Pipeline {
	p := paper("two-servers")
	p.Flow("local1").Cost = qos.Linear{Slope: slope, Offset: 100}
	p.Flow("local2").Cost = qos.Linear{Slope: slope, Offset: 100}
	return p
}

// load makes a workload for a pipeline's flows.
type load func(p *pipeline.Pipeline, flows []*job.Flow) workload.Workload

func generated(jobs int) load {
	return func(p *pipeline.Pipeline, flows []*job.Flow) workload.Workload {
		return must(workload.Generate(p, flows, workload.Extent{Jobs: jobs}))
	}
}

func simulate(t *testing.T, p *pipeline.Pipeline, spec string, l load, seed uint64) *report.Report {
	t.Helper()
	p.Policy = spec
	flows := must(p.Define())
	result, err := sim.Run(t.Context(), sim.Config{Pipeline: p, Flows: flows, Workload: l(p, flows), Seed: seed})
	if err != nil {
		t.Fatal(err)
	}
	return result.Report
}

// targets has two flows with the same tasks, and nothing but a target to tell them apart.
func targets() *pipeline.Pipeline {
	return must(pipeline.Parse("targets.yaml", []byte(`
flows:
  interactive:
    target: 200ms
    tasks: &tasks
      in:   {server: a, time: 5ms}
      work: {server: b, time: 8ms, after: [in]}
      out:  {server: a, time: 5ms, after: [work]}
  batch: {target: 2s, tasks: *tasks}
`)))
}

// bursts loads the busiest server of targets for two minutes. 45% of the jobs are batch: 50 at once,
// at a random time in each of equal periods. The rest come at random times, in clusters of geometric
// size with a mean of 2.5. The number of jobs is fixed, so that each seed has the same load.
type bursts struct {
	flows []*job.Flow
	load  float64
}

func bursty(utilization float64) load {
	return func(_ *pipeline.Pipeline, flows []*job.Flow) workload.Workload { return bursts{flows, utilization} }
}

func (b bursts) Open(seed uint64, start job.Time) workload.Feed {
	const length, work, batchShare, batchSize, clusterSize = 2 * time.Minute, 10 * time.Millisecond, 0.45, 50, 2.5
	random := rand.New(rand.NewPCG(seed, 0))
	total := int(math.Round(b.load * float64(length/work)))
	var jobs []job.Job
	arrive := func(f *job.Flow, n int, from, within time.Duration) {
		at := job.Time(from).Add(time.Duration(random.Int64N(int64(within))))
		for range n {
			jobs = append(jobs, f.NewJob("", at))
		}
	}
	periods := time.Duration(math.Round(batchShare * float64(total) / batchSize))
	for i := range periods {
		arrive(b.flows[1], batchSize, i*length/periods, length/periods)
	}
	for len(jobs) < total {
		n := 1
		for random.Float64() >= 1/clusterSize {
			n++
		}
		arrive(b.flows[0], min(n, total-len(jobs)), 0, length)
	}
	slices.SortStableFunc(jobs, func(a, b job.Job) int { return cmp.Compare(a.Arrived, b.Arrived) })
	return workload.Timed(start, func() (j job.Job, err error) {
		if len(jobs) == 0 {
			return j, io.EOF
		}
		j, jobs = jobs[0], jobs[1:]
		return j, nil
	})
}

// misses is the percentage of interactive and of batch jobs that miss their target.
type misses struct{ interactive, batch float64 }

func (m misses) mean() float64 { return (m.interactive + m.batch) / 2 }

// missed averages over seeds. Only the policy "priority" is told which flow matters more.
func missed(t *testing.T, spec string, l load, seeds int) (m misses) {
	t.Helper()
	p := targets()
	if spec == "priority" {
		p.Flow("interactive").Priority = 1
	}
	for seed := range seeds {
		r := simulate(t, p, spec, l, uint64(seed+1))
		m.interactive += 100 * r.Flows["interactive"].MissRate / float64(seeds)
		m.batch += 100 * r.Flows["batch"].MissRate / float64(seeds)
	}
	return m
}
