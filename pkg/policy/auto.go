package policy

import (
	"slices"
	"time"

	"github.com/weir/weir/pkg/job"
)

// The guard of "auto" is long enough to leave all but starving jobs to the policy.
const (
	guardTargets = 20
	guardPaths   = 100
	defaultGuard = 10 * time.Minute
)

// Resolve replaces "auto" with the policy and the guard that it stands for among these flows:
// lookahead if one has a cost, else deadline if one has a target, else priority if one has that,
// else lis. Unless it is given, the guard is 20 times the largest target, else 100 times the longest
// critical path, else 10 minutes. Background flows count for none of this.
func (s Spec) Resolve(flows []*job.Flow) Spec {
	if s.Name != "auto" {
		return s
	}
	flows = slices.DeleteFunc(slices.Clone(flows), func(f *job.Flow) bool { return f.Background })
	switch {
	case slices.ContainsFunc(flows, func(f *job.Flow) bool { return f.Cost != nil }):
		s.Name = "lookahead"
	case slices.ContainsFunc(flows, func(f *job.Flow) bool { return f.Target > 0 }):
		s.Name = "deadline"
	case slices.ContainsFunc(flows, func(f *job.Flow) bool { return f.Priority != 0 }):
		s.Name, s.Preempt = "priority", 0
	default:
		s.Name, s.Preempt = "lis", 0
	}
	if s.Guard == 0 {
		s.Guard = autoGuard(flows)
	}
	return s
}

func autoGuard(flows []*job.Flow) time.Duration {
	var target, path time.Duration
	known := true
	for _, f := range flows {
		target = max(target, f.Target)
		if f.Graph == nil {
			known = false
			continue
		}
		path = max(path, f.Graph.CriticalPath(func(i int) time.Duration {
			t := f.Graph.Task(i)
			known = known && (t.Mean() > 0 || !t.Handled)
			return t.Mean()
		}))
	}
	guard := guardPaths * min(path, job.MaxDuration)
	switch {
	case target > 0:
		return guardTargets * min(target, job.MaxDuration)
	case guard == 0 || !known:
		// A path with a handler of unknown time may be of any length.
		return max(guard, defaultGuard)
	}
	return guard
}
