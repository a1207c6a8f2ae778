package policy_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/policy"
	"github.com/weir/weir/pkg/qos"
)

// BenchmarkDecision times one Add, Next and Remove at a steady backlog, with a guard. Its jobs are
// those of three flows, or each have a target of their own, or a graph of their own.
func BenchmarkDecision(b *testing.B) {
	specs := []string{"fifo", "lifo", "lis", "priority", "deadline", "shares", "marginal-cost", "marginal-cost:ordered=true", "lookahead"}
	for _, jobs := range []string{"flows", "targets", "graphs"} {
		for _, text := range specs {
			for _, backlog := range []int{4, 1_000, 1_000_000} {
				b.Run(fmt.Sprintf("%s/%s/%d", jobs, text, backlog), func(b *testing.B) {
					spec := must(policy.Parse(text))
					spec.Guard = time.Hour
					q := newSteadyQueue(spec, jobs, backlog)
					for b.Loop() {
						q.decide()
					}
				})
			}
		}
	}
}

type steadyQueue struct {
	policy policy.Policy
	// kinds are taken in turn.
	kinds []jobKind
	order uint64
	now   job.Time
	free  *policy.Task
}

type jobKind struct {
	step   *policy.Step
	target time.Duration
}

func newSteadyQueue(spec policy.Spec, jobs string, backlog int) *steadyQueue {
	flows := []*job.Flow{
		{Name: "quick", Target: 200 * time.Millisecond, Priority: 1},
		{Name: "slow", Target: 2 * time.Second},
		{Name: "priced", Cost: qos.Convex{Scale: 1e-9, Power: 2}},
	}
	random := rand.New(rand.NewPCG(1, 1))
	// spread is up to ten times more or less.
	spread := func(d time.Duration) time.Duration {
		return time.Duration(float64(d) * math.Pow(10, 2*random.Float64()-1))
	}
	var shared []*policy.Step
	for _, f := range flows {
		shared = append(shared, chain(f, 5*time.Millisecond, 8*time.Millisecond))
	}
	q := &steadyQueue{policy: spec.New(policy.Setting{Workers: 1, Rate: func(string) float64 { return 30 }})}
	for range 1 << 16 {
		k := jobKind{step: shared[random.IntN(len(shared))]}
		switch k.target = k.step.Flow.Target; jobs {
		case "targets":
			k.target = spread(k.target)
		case "graphs":
			k.step = chain(k.step.Flow, spread(5*time.Millisecond), spread(8*time.Millisecond))
		}
		q.kinds = append(q.kinds, k)
	}
	for range backlog {
		q.add(new(policy.Task))
	}
	q.free = new(policy.Task)
	for range 50_000 {
		q.decide()
	}
	return q
}

func (q *steadyQueue) add(t *policy.Task) {
	k := q.kinds[q.order%uint64(len(q.kinds))]
	q.order++
	q.now = q.now.Add(time.Millisecond)
	*t = newTask(k.step, q.order, q.now, k.target)
	q.policy.Add(t)
}

func (q *steadyQueue) decide() {
	q.add(q.free)
	q.free = q.policy.Next(q.now)
	q.policy.Remove(q.free)
}
