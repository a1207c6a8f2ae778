package stability

import "github.com/weir/weir/pkg/job"

// reached gives a layer above 0 for each task that a job runs in a round, by its draws.
func reached(j *job.Job, round int) []int {
	last, label := -1, ""
	return j.Graph.LayersWhere(func(from int, e job.Edge) bool {
		if from != last {
			last, label = from, labelOf(j, round, from)
		}
		return e.Met(label)
	})
}

// labelOf is how a task ends, if it runs.
func labelOf(j *job.Job, round, task int) string {
	a, of := job.Attempt{Round: round, Task: task}, j.Graph.EachOf(task)
	if of < 0 {
		return ending(j, lastAttempt(j, a))
	}
	n, fits := lengthOf(j, round, task)
	if !fits || labelOf(j, round, of) == job.Failed {
		return job.Failed
	}
	for a.Instance = range n {
		if ending(j, lastAttempt(j, a)) == job.Failed {
			return job.Failed
		}
	}
	return ""
}

func lastAttempt(j *job.Job, a job.Attempt) job.Attempt {
	for a.Number = 1; a.Number <= j.Graph.Task(a.Task).Retries && ending(j, a) == job.Failed; {
		a.Number++
	}
	return a
}

// ending is the label of an attempt, which fails if it runs into its timeout.
func ending(j *job.Job, a job.Attempt) string {
	if timeout := j.Graph.Task(a.Task).Timeout; timeout > 0 && j.Takes(a) > timeout {
		return job.Failed
	}
	return j.Label(a)
}

func roundsOf(j *job.Job) int {
	repeat, rounds := j.Graph.Shape().Repeat, 1
	for repeat != nil && rounds < repeat.Max {
		// A task with instances fails if any of them does, so it is taken to.
		a := lastAttempt(j, job.Attempt{Round: rounds - 1, Task: j.Graph.While()})
		if j.Graph.Task(a.Task).Each == nil && ending(j, a) != repeat.While.Label {
			break
		}
		rounds++
	}
	return rounds
}

func instancesOf(j *job.Job, round, task int) int {
	if j.Graph.EachOf(task) < 0 {
		return 1
	}
	if n, fits := lengthOf(j, round, task); fits {
		return n
	}
	return 0
}

// lengthOf is the length of the list that a task fans out over. It fits unless it is past a max.
func lengthOf(j *job.Job, round, task int) (n int, fits bool) {
	most := job.MaxInstances
	for ; j.Graph.EachOf(task) >= 0; task = j.Graph.EachOf(task) {
		most = min(most, j.Graph.Task(task).Each.Max)
	}
	n = j.Elements(lastAttempt(j, job.Attempt{Round: round, Task: task}))
	return n, n >= 0 && n <= most
}
