package stability_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/jobtest"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/sim"
	"github.com/weir/weir/internal/stability"
	"github.com/weir/weir/internal/stability/worst"
	"github.com/weir/weir/internal/trace"
	"github.com/weir/weir/internal/workload"
	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/pipeline"
	"github.com/weir/weir/pkg/policy"
)

var scale = flag.Int("scale", 1, "try so many times as many random pipelines")

func seeds(n int) int {
	if testing.Short() {
		return n / 5
	}
	return n * *scale
}

type dice struct{ *rand.Rand }

func roll(seed int) dice { return dice{rand.New(rand.NewPCG(uint64(seed), 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(most time.Duration) time.Duration {
	return time.Duration(d.IntN(int(most/ms)+1)) * ms
}

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

// plainPipeline has constant times, and AND and OR dependencies.
func (d dice) plainPipeline(feedForward bool) *pipeline.Pipeline {
	p := &pipeline.Pipeline{Name: "random"}
	for i := range 1 + d.IntN(4) {
		p.Servers = append(p.Servers, pipeline.Server{Name: fmt.Sprint("s", i), Workers: pick(d, 1, 1, 2, 5)})
	}
	for i := range 1 + d.IntN(3) {
		f := pipeline.Flow{Name: fmt.Sprint("f", i), Priority: d.IntN(3), Target: d.upTo(100 * ms)}
		for k := range 1 + d.IntN(5) {
			t := pipeline.Task{Name: fmt.Sprint("t", k), Server: pick(d, p.Servers...).Name, Time: job.Exactly(ms + d.upTo(pick(d, ms, 9*ms)))}
			if d.oneIn(4) {
				t.Delay = d.upTo(8 * ms)
			}
			for _, before := range f.Tasks {
				if feedForward && before.Server >= t.Server || d.oneIn(3) {
					continue
				}
				if d.oneIn(2) {
					t.After = append(t.After, before.Name)
				} else {
					t.AfterAny = append(t.AfterAny, []string{before.Name})
				}
			}
			f.Tasks = append(f.Tasks, t)
		}
		p.Flows = append(p.Flows, f)
	}
	return p
}

// realPipeline has any of what the plain model lacks.
func (d dice) realPipeline() *pipeline.Pipeline {
	p := d.plainPipeline(d.oneIn(2))
	guarded := !d.oneIn(3)
	for i := range p.Servers {
		s := &p.Servers[i]
		s.Policy = pick(d, "fifo:", "lifo:", "lis:", "priority:", "deadline:", "shares:", "auto:", "lookahead:preempt=2ms,", "marginal-cost:preempt=1ms,")
		if guarded {
			s.Policy += fmt.Sprintf("guard=%v,", ms+d.upTo(30*ms))
		}
		if s.Policy = s.Policy[:len(s.Policy)-1]; d.oneIn(8) {
			s.Limit = pipeline.Limit{Count: 1 + d.IntN(20), Per: ms + d.upTo(20*ms)}
		}
	}
	if d.oneIn(4) {
		p.Overhead = pipeline.Overhead{Hop: d.upTo(20 * ms), Dispatch: d.upTo(2*ms) / 2}
	}
	if d.oneIn(6) {
		for _, from := range p.Servers {
			for _, to := range p.Servers {
				if from.Name != to.Name {
					p.Links = append(p.Links, pipeline.Link{From: from.Name, To: to.Name, Latency: d.upTo(200 * ms)})
				}
			}
		}
	}
	for i := range p.Flows {
		p.Flows[i].Background = i > 0 && d.oneIn(4)
		d.complicate(&p.Flows[i])
	}
	return p
}

func (d dice) complicate(f *pipeline.Flow) {
	for i := range f.Tasks {
		switch t := &f.Tasks[i]; d.IntN(24) {
		case 0:
			t.Time = job.Dist{Kind: job.Uniform, Min: t.Time.Mean, Max: 2 * t.Time.Mean}
		case 1:
			t.Time.Kind, t.Timeout = job.Exponential, pick(d, 0, 2*t.Time.Mean)
		case 2:
			t.Time = job.Dist{}
		case 3:
			t.Handler = "h"
		case 4:
			t.Handler, t.Time = "h", job.Dist{Kind: job.Uniform, Max: t.Time.Mean}
		case 5:
			t.Outcomes, t.Retries, t.Backoff = []job.Outcome{{Label: "ok", Weight: 1}, {Label: job.Failed, Weight: 2}}, d.IntN(3), ms+d.upTo(20*ms)
		case 6, 7:
			if len(t.After) > 0 {
				t.Each = &job.Each{Of: t.After[0], Max: 6, Count: pick(d, nil, &job.Range{Max: 6})}
			}
		case 8:
			t.Outcomes = []job.Outcome{{Label: "more", Weight: 4}, {Label: "done", Weight: 1}}
			f.Repeat = &job.Repeat{While: job.Condition{Task: t.Name, Label: "more"}, Max: 3}
		case 9:
			t.Time.Mean *= 10
		}
	}
}

// bound gives a pipeline a burst of one or a few of its largest jobs.
func (d dice) bound(p *pipeline.Pipeline, rate float64) {
	largest := ms
	for _, f := range p.Flows {
		work := map[string]time.Duration{}
		for _, t := range f.Tasks {
			work[t.Server] += max(t.Time.Mean, t.Time.Max)
			largest = max(largest, work[t.Server])
		}
	}
	p.Bound = &pipeline.Bound{Rate: rate, Burst: largest * time.Duration(pick(d, 1, 1, 2, 8))}
}

// fitful is jobs of random flows, in bursts.
type fitful struct {
	flows []*job.Flow
	gap   time.Duration
}

func (w fitful) Open(seed uint64, start job.Time) workload.Feed {
	d, at, left := roll(int(seed)), job.Time(0), 100
	return workload.Timed(start, func() (job.Job, error) {
		if left--; left < 0 {
			return job.Job{}, io.EOF
		}
		if d.oneIn(3) {
			at = at.Add(d.upTo(6 * w.gap))
		}
		j := pick(d, w.flows...).NewJob("", at)
		j.Seed = d.Uint64()
		return j, nil
	})
}

// worstTrace is the trace that a short search writes, read back from its file.
func worstTrace(t *testing.T, p *pipeline.Pipeline, flows []*job.Flow, d dice) workload.Workload {
	t.Helper()
	found := must(worst.Search(t.Context(), p, worst.Options{Objective: pick(d, worst.Delay, worst.Backlog), Jobs: 60, Tries: 10, Seed: d.Uint64()}))(t)
	var text bytes.Buffer
	path := filepath.Join(t.TempDir(), "worst.jsonl")
	if err := errors.Join(found.WriteTrace(t.Context(), &text), os.WriteFile(path, text.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	file := must(trace.Open(t.Context(), []string{path}, trace.Options{}))(t)
	t.Cleanup(func() { _ = file.Close() })
	return must(workload.NewReplay(file, flows, workload.Edit{}))(t)
}

// witness tries to break guarantees, and keeps for each how often it tried and how near it came.
type witness struct {
	runs    map[string]int
	nearest map[string]float64
}

func newWitness() witness { return witness{map[string]int{}, map[string]float64{}} }

func (w witness) try(t *testing.T, r *stability.Result, config sim.Config) {
	t.Helper()
	delay, queue, background := 0.0, 0, false
	config.Observe = func(e ledger.Event) {
		if e.Kind == ledger.Attempted && !e.Job.Flow.Background {
			delay = max(delay, float64(e.Outcome().Finished-e.Round.Injected)/float64(ms))
		}
		background = background || e.Job != nil && e.Job.Flow.Background
	}
	for _, s := range must(sim.Run(t.Context(), config))(t).Report.Servers {
		queue = max(queue, s.MaxQueue)
	}
	for _, g := range r.Guarantees {
		used := 0.0
		if g.DelayBoundMS != nil && delay > 0 {
			used = delay / *g.DelayBoundMS
		}
		if g.QueueBound != nil && queue > 0 && !background {
			used = max(used, float64(queue)/float64(*g.QueueBound))
		}
		if used > 1+1e-6 {
			t.Fatalf("seed %d: a delay of %v ms or a queue of %d breaks %s\n%s\n%s", config.Seed, delay, queue, g.Name, r.Text(), must(config.Pipeline.Marshal())(t))
		}
		w.runs[g.Name]++
		w.nearest[g.Name] = max(w.nearest[g.Name], used)
	}
}

// attack tries fitful jobs through the gate, the greedy adversary, and now and then a search.
func (w witness) attack(t *testing.T, p *pipeline.Pipeline, r *stability.Result, seed int) {
	t.Helper()
	d, flows := roll(seed), must(p.Define())(t)
	loads := []workload.Workload{fitful{flows, d.upTo(20 * ms)}}
	if saturated, err := workload.Saturate(p, 0, 0); err == nil {
		loads = append(loads, must(workload.Generate(saturated, flows, workload.Extent{Jobs: 150}))(t))
		if d.oneIn(6) {
			loads = append(loads, worstTrace(t, p, flows, d))
		}
	}
	for _, load := range loads {
		w.try(t, r, sim.Config{Pipeline: p, Flows: flows, Workload: load, Seed: uint64(seed)})
	}
}

func (w witness) saw(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		t.Logf("%s: %d runs, the nearest at %.1f%% of its bound", name, w.runs[name], 100*w.nearest[name])
		if w.runs[name] == 0 && !testing.Short() {
			t.Errorf("%s was never put to the test", name)
		}
	}
}

func TestNoArrivalsThroughTheGateBreakAGuarantee(t *testing.T) {
	w := newWitness()
	for seed := range seeds(300) {
		d := roll(seed)
		p := d.realPipeline()
		d.bound(p, pick(d, 0.02, 0.1, 0.3, 0.6, 0.9, 1))
		if r := must(stability.Check(p))(t); r.Verdict == stability.Stable {
			w.attack(t, p, r, seed)
		}
	}
	w.saw(t, "A", "B", "C", "C'", "E", "Theorem 3")
}

func TestFeedForwardAtFullRateKeepsItsQueuesUnderEveryPolicyThatDoesNotPreempt(t *testing.T) {
	w := newWitness()
	for seed := range seeds(15) {
		for _, name := range policy.Names() {
			d := roll(seed)
			p := d.plainPipeline(true)
			if p.Policy = name; name == "shares" {
				continue
			}
			d.bound(p, 1)
			r := must(stability.Check(p))(t)
			if r.Verdict != stability.Stable || r.QueueBound == nil {
				t.Fatalf("seed %d has no queue bound:\n%s", seed, r.Text())
			}
			w.attack(t, p, r, seed)
		}
	}
	w.saw(t, "Theorem 3", "C'")
}

func TestNoTraceBreaksTheGuaranteeThatItWasGiven(t *testing.T) {
	w := newWitness()
	for seed := range seeds(200) {
		d := roll(seed)
		p := d.realPipeline()
		flows := must(p.Define())(t)
		if d.oneIn(3) {
			d.bound(p, 0.3)
		}
		subject := stability.Subject{Pipeline: p, Flows: flows, Trace: fitful{flows, d.upTo(50 * ms)}, Seed: uint64(seed)}
		if p.Bound == nil {
			subject.Rate = pick(d, 0, 0.05, 0.5, 1)
		}
		w.try(t, must(stability.Examine(t.Context(), subject))(t), sim.Config{Pipeline: p, Flows: flows, Workload: subject.Trace, Seed: subject.Seed})
	}
	w.saw(t, "B", "C", "C'", "E", "Theorem 3")
}

func TestPeriodicArrivalsKeepTheGuaranteeThatTheyImply(t *testing.T) {
	w := newWitness()
	for seed := range seeds(200) {
		d := roll(seed)
		p := d.realPipeline()
		for i := range p.Flows {
			p.Flows[i].Arrivals = &pipeline.Arrivals{Process: pipeline.Periodic, Gap: 5*ms + d.upTo(100*ms), Initial: pick(d, 0, 10), Batch: d.IntN(3)}
		}
		flows := must(p.Define())(t)
		load := must(workload.Generate(p, flows, workload.Extent{Jobs: 100}))(t)
		w.try(t, must(stability.Check(p))(t), sim.Config{Pipeline: p, Flows: flows, Workload: load, Seed: uint64(seed)})
	}
	w.saw(t, "B", "C", "C'", "E", "Theorem 3")
}

// breaks runs a trace through the simulator, against whatever guarantee it is given.
func breaks(t *testing.T, c jobtest.Case, script jobtest.Script, rate float64) {
	t.Helper()
	r := must(stability.Examine(t.Context(), stability.Subject{Pipeline: c.Pipeline, Flows: c.Flows, Trace: script, Rate: rate}))(t)
	newWitness().try(t, r, sim.Config{Pipeline: c.Pipeline, Flows: c.Flows, Workload: script})
}

// alike writes the tasks t0, t1 and so on, each with the keys given for its number.
func alike(n int, keys func(i int) string) string {
	var tasks []string
	for i := range n {
		tasks = append(tasks, fmt.Sprintf("t%d: {%s}", i, keys(i)))
	}
	return strings.Join(tasks, ", ")
}

// The later job's tasks pause one another. Then one of them goes on whenever a short task of the
// older job has used up the limit.
func TestPausedTasksThatGoOnAtTheLimitBreakNoGuarantee(t *testing.T) {
	older := alike(8, func(i int) string { return "server: x, delay: 201ms, time: " + [...]string{"100us", "20ms"}[i/4] })
	later := alike(4, func(i int) string { return fmt.Sprintf("server: x, time: 20ms, delay: %dms", 8-2*i) })
	c := jobtest.Parse(t, "servers: {x: {limit: 1/1ms, policy: 'deadline:preempt=1h,guard=1ms'}}\n"+
		"flows: {older: {tasks: {"+older+"}}, later: {tasks: {"+later+"}}}")
	breaks(t, c, jobtest.Script{c.Job("older", "1", 0, ""), c.Job("later", "2", job.Time(191*ms), "")}, 1)
}

// The gate never charges for the instances, so they cannot make up for the other tasks' dispatch.
func TestInstancesThatAreSkippedBreakNoGuarantee(t *testing.T) {
	short := alike(20, func(int) string { return "server: y, time: 100us" })
	c := jobtest.Parse(t, "bound: {rate: 0.75, burst: 12ms}\npolicy: lis\noverhead: {dispatch: 1ms}\nflows: {f: {tasks: {"+short+`,
  a: {server: x, time: 10ms, outcomes: {hit: 1, miss: 0}}, b: {server: y, time: 10ms, when: {a: miss}, each: {of: a, max: 10}}}}}`)
	var script jobtest.Script
	for i := range 400 {
		script = append(script, c.Job("f", fmt.Sprint(i), 0, ""))
	}
	breaks(t, c, script, 0)
}
