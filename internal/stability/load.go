package stability

import (
	"math"

	"github.com/weir/weir/pkg/job"
)

// reached gives a layer above 0 for each task that a job runs in a round. Tasks with instances are
// taken to succeed.
func reached(j *job.Job, round int) []int {
	return j.Graph.LayersWhere(func(from int, e job.Edge) bool {
		if j.Graph.Task(from).Each != nil {
			return e.Met("")
		}
		return e.Met(ending(j, lastAttempt(j, job.Attempt{Round: round, Task: from})))
	})
}

// likelihoods is [shape.chances], but for those that a sample of jobs shows to be too high.
func (g shape) likelihoods() []float64 {
	const mostJobs, mostEdges, deviations = 4000, 200_000, 4
	edges, branches := g.Len(), false
	for i := range g.Len() {
		edges, branches = edges+len(g.Dependants(i)), branches || g.mayFail(i) || len(g.Task(i).When) > 0
	}
	chance := g.chances()
	if !branches {
		return chance
	}
	jobs, ran := min(mostJobs, mostEdges/edges+1), make([]float64, g.Len())
	for seed := range jobs {
		for i, layer := range reached(&job.Job{Graph: g.Graph, Seed: uint64(seed)}, 0) {
			ran[i] += float64(min(layer, 1))
		}
	}
	for i, p := range chance {
		if n := float64(jobs); ran[i] < n*p-deviations*math.Sqrt(n*p*(1-p)) {
			chance[i] = ran[i] / n
		}
	}
	return chance
}

// meanTime is how long an attempt takes on average, if it ends at its timeout.
func meanTime(t *job.Task) float64 {
	const points = 256
	if _, greatest := support(t.Time); t.Timeout == 0 || greatest <= float64(t.Timeout) {
		return float64(t.Mean())
	}
	sum := 0.0
	for k := range points {
		// The steps shrink towards the tail, which holds much of the mean.
		from, to := math.Pow(float64(k)/points, 4), math.Pow(float64(k+1)/points, 4)
		sum += (to - from) * cut(t, float64(t.Time.Quantile(1-(from+to)/2)))
	}
	return min(sum, cut(t, float64(t.Mean())))
}

// doesAllCharged reports whether a flow's jobs do all the work that the gate charges them for.
func (g shape) doesAllCharged() bool {
	for i, chance := range g.likelihoods() {
		if t := g.Task(i); chance < 1 || meanTime(t) < float64(t.Mean()) {
			return false
		}
	}
	return true
}
