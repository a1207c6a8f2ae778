package stability

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/render"
	"github.com/weir/weir/pkg/job"
)

// Unreachable is a target that a job misses even if it is alone in the pipeline.
type Unreachable struct {
	Flow     string  `json:"flow"`
	TargetMS float64 `json:"target_ms"`
	// LeastMS is a delay that no schedule can better.
	LeastMS float64 `json:"least_ms"`
	Reason  string  `json:"reason"`
}

// shortest is the least time that a task holds up its dependants, whatever is drawn.
func shortest(g shape, i int) time.Duration {
	t := g.Task(i)
	if t.Each != nil {
		list := i
		for g.EachOf(list) >= 0 {
			list = g.EachOf(list)
		}
		if count := g.FanOut(list).Count; count != nil && (count.Min == 0 || count.Max > t.Each.Max) {
			return 0
		}
	}
	least, _ := support(t.Time)
	return time.Duration(cut(t, least))
}

// checkTarget notes a flow's first target that is below its longest path or its work on one server.
func (s *system) checkTarget(g shape, servers []*server, target time.Duration, takes func(i int) time.Duration) {
	if target <= 0 || slices.ContainsFunc(s.unreachable, func(u Unreachable) bool { return u.Flow == g.flow.Name }) {
		return
	}
	overhead := s.Pipeline.Overhead
	holds := func(i int) time.Duration {
		if g.Task(i).Each != nil && takes(i) == 0 {
			return 0
		}
		return takes(i) + overhead.Dispatch
	}
	needed, answers := g.needed()
	least := float64(g.CriticalPath(func(i int) time.Duration {
		if !answers && !needed[i] || g.Task(i).Each != nil && takes(i) == 0 {
			return -g.Task(i).Delay // It may not run, and then it does not wait either.
		}
		return holds(i)
	}))
	reason := "its longest path takes " + render.Millis(least/millisecond)
	work := make([]float64, len(servers))
	for i := range needed {
		if needed[i] {
			work[g.ServerOf(i)] += float64(holds(i))
		}
	}
	for k, at := range servers {
		if spread := work[k] / at.workers(); spread > least {
			least = spread
			reason = fmt.Sprintf("it has %s of work for the %s of server %q", render.Millis(work[k]/millisecond), render.Plural(at.Workers, "worker"), at.Name)
		}
	}
	if least += float64(overhead.Hop); least > float64(target) {
		s.unreachable = append(s.unreachable, Unreachable{g.flow.Name, float64(target) / millisecond, least / millisecond, reason})
	}
}

// needed marks tasks that every job runs before its answer, if it completes. answers is true if
// that always comes from the result.
func (g shape) needed() (needed []bool, answers bool) {
	needed = make([]bool, g.Len())
	if g.Result() < 0 || !g.alwaysReaches(g.Result()) {
		// A job can complete after a failure only if it has another way to go.
		forks := len(g.Sets()) > g.Len() || g.Result() >= 0 || slices.ContainsFunc(g.Shape().Tasks, func(t job.Task) bool { return len(t.When) > 0 })
		sure := func(from int, e job.Edge) bool {
			return e.When == "" && (!forks || !g.mayFail(from) && g.Task(from).Each == nil)
		}
		var before []bool
		if g.Result() >= 0 {
			before = g.needs(g.Result())
		}
		for i, layer := range g.LayersWhere(sure) {
			needed[i] = layer > 0 && (before == nil || before[i])
		}
		return needed, false
	}
	return g.needs(g.Result()), true
}

// alwaysReaches reports whether no branch can rule out a task. It says no if there are too many to try.
func (g shape) alwaysReaches(task int) bool {
	const mostWays = 256
	ways, stride := 1, make([]int, g.Len())
	for i := range g.Len() {
		if stride[i] = ways; slices.ContainsFunc(g.Dependants(i), func(e job.Edge) bool { return e.When != "" }) {
			if ways *= max(len(g.Task(i).Outcomes), 1); ways > mostWays {
				return false
			}
		}
	}
	for way := range ways {
		layers := g.LayersWhere(func(from int, e job.Edge) bool {
			outcomes := g.Task(from).Outcomes
			return e.When == "" || e.When != job.Failed && outcomes[way/stride[from]%len(outcomes)].Label == e.When
		})
		if layers[task] == 0 {
			return false
		}
	}
	return true
}

// needs marks a task, and tasks that must end before it can run.
func (g shape) needs(task int) []bool {
	needed := make([]bool, g.Len())
	for open := []int{task}; len(open) > 0; {
		i := open[len(open)-1]
		if open = open[:len(open)-1]; needed[i] {
			continue
		}
		if needed[i] = true; len(g.SetsOf(i)) == 1 {
			open = append(open, g.SetsOf(i)[0].Needs...)
		}
	}
	return needed
}
