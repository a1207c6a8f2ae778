package record

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/estimate"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/msg"
)

// maxLearned limits the tasks whose times are learned.
const maxLearned = 100_000

// replay gives the graph and the script with which an emulated job does what j did.
func (t *Trace) replay(j *ledger.Job) (*job.Graph, []job.Step, error) {
	var script []job.Step
	shape, changed := j.Graph.Shape(), false
	for r := range rounds(j) {
		for i := range r.outcomes {
			task := shape.Tasks[i]
			foldRetries(&task, j, r, i)
			if step, ok := t.step(j, r, i, &task); ok {
				script = append(script, step)
			}
			if task.Handled && j.Graph.Task(i).Mean() == 0 {
				task.Expect = t.learn(taskName{j.Flow.Name, task.Name}, r.outcomes[i])
			}
			if was := &shape.Tasks[i]; task.Expect != was.Expect || task.Delay != was.Delay || task.Retries != was.Retries {
				if !changed {
					shape.Tasks, changed = slices.Clone(shape.Tasks), true
				}
				shape.Tasks[i] = task
			}
		}
	}
	if !changed {
		return j.Graph, script, nil
	}
	g, err := job.NewGraph(shape)
	return g, script, err
}

// foldRetries makes up for a script, in which all attempts of a task end alike. A task that failed
// for good gets the attempts that it had. One that succeeded in the end waits out its backoffs
// first. That cannot be said of one instance, or one round, among several.
func foldRetries(task *job.Task, j *ledger.Job, r *round, i int) {
	end := r.end(i)
	switch {
	case end == nil, task.Each != nil, j.Graph.Shape().Repeat != nil:
	case end.Failed():
		task.Retries = min(len(r.outcomes[i])-1, job.MaxRetries)
	default:
		for _, o := range r.outcomes[i] {
			if o.Retry != 0 {
				task.Delay = min(task.Delay+clamp(o.Retry.Sub(o.Finished)), job.MaxDuration)
			}
		}
	}
}

// step says what a task did in a round. A task that has not ended gets what it would have drawn,
// or no time at all if its job was cancelled. A skipped one gets no step.
func (t *Trace) step(j *ledger.Job, r *round, i int, task *job.Task) (s job.Step, ok bool) {
	end := r.end(i)
	first := job.Attempt{Round: int(r.number), Task: i, Number: 1}
	s = job.Step{Round: int(r.number - firstRound(j)), Task: i, Times: make([]time.Duration, 1)}
	if task.Each != nil {
		s.Times = make([]time.Duration, r.instances(j.Graph, i))
	}
	switch {
	case end != nil:
	case !r.isLast(j), j.State == ledger.Failed:
		return s, false
	case j.State != ledger.Cancelled:
		for first.Instance = range s.Times {
			s.Times[first.Instance] = j.Takes(first)
		}
		first.Instance = 0
		s.Label, s.Elements = j.Label(first), j.Elements(first)
		return s, true
	}
	for _, o := range r.outcomes[i] {
		// What an earlier run of the job did takes no time in this one.
		if instance := int(max(o.Instance, 0)); o.Attempt > 0 && o.Seq == j.Seq && instance < len(s.Times) {
			s.Times[instance] = clamp(s.Times[instance] + clamp(o.Work-t.Dispatch))
		}
	}
	if end != nil {
		finish(&s, j.Graph, task, end)
	}
	return s, true
}

// finish adds how a task ended to its step.
func finish(s *job.Step, g *job.Graph, task *job.Task, end *msg.Outcome) {
	if task.MayEnd(end.Label) {
		s.Label = end.Label
	}
	if end.Failed() {
		// Every attempt of the replay fails, so they share the work.
		for i := range s.Times {
			s.Times[i] /= time.Duration(task.Retries + 1)
		}
	}
	if each := g.FanOut(s.Task); each != nil {
		// A list that is too long fails the fan-out, as an output that is no list did.
		if s.Elements = int(end.Elements); s.Elements < 0 {
			s.Elements = each.Max + 1
		}
	}
}

// learn gives the time that a node would have learned. It has two digits, so that jobs share shapes.
func (t *Trace) learn(name taskName, outcomes []*msg.Outcome) time.Duration {
	mean := t.learned[name]
	if mean == nil {
		if mean = new(estimate.Mean); len(t.learned) < maxLearned {
			t.learned[name] = mean
		}
	}
	for _, o := range outcomes {
		if o.Attempt > 0 && !o.Failed() {
			mean.Add(float64(clamp(o.Work - t.Dispatch)))
		}
	}
	learned, unit := time.Duration(mean.Or(0)), time.Nanosecond
	for learned/unit >= 100 {
		unit *= 10
	}
	return clamp(learned.Round(unit))
}

func clamp(d time.Duration) time.Duration { return min(max(d, 0), job.MaxDuration) }
