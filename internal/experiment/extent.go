package experiment

import (
	"github.com/weir/weir/internal/workload"
)

// A default simulation has this many jobs, or fewer if they would have more than this many tasks.
const (
	defaultJobs  = 10_000
	defaultTasks = 500_000
)

// Extent is where generated load stops: as the spec says or else after a short run.
func (e *Experiment) Extent() workload.Extent {
	if e.spec.Extent != (workload.Extent{}) {
		return e.spec.Extent
	}
	return workload.Extent{Jobs: e.jobsWith(defaultTasks)}
}

// jobsWith is a number of jobs that have at most so many tasks, but at least one job.
func (e *Experiment) jobsWith(tasks int) int {
	jobs := defaultJobs
	for _, f := range e.Pipeline.Flows {
		perJob := 0
		for _, t := range f.Tasks {
			switch {
			case t.Each == nil:
				perJob++
			case t.Each.Count == nil:
				perJob += t.Each.Max
			default:
				perJob += t.Each.Count.Max
			}
		}
		if f.Arrivals != nil {
			jobs = min(jobs, tasks/max(perJob, 1))
		}
	}
	return max(jobs, 1)
}
