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
	if t.Each != nil && t.Each.Count != nil && t.Each.Count.Min == 0 {
		return 0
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
	least := float64(g.CriticalPath(holds))
	reason := "its longest path takes " + render.Millis(least/millisecond)
	work := make([]float64, len(servers))
	for i, needed := range g.needed() {
		if needed {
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

// needed marks tasks that every job runs before its answer, if none fails.
func (g shape) needed() []bool {
	needed := make([]bool, g.Len())
	if g.Result() < 0 {
		for i, layer := range g.LayersWhere(func(_ int, e job.Edge) bool { return e.When == "" }) {
			needed[i] = layer > 0
		}
		return needed
	}
	for open := []int{g.Result()}; len(open) > 0; {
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
