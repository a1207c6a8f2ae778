package main

import (
	"context"
	"fmt"

	"github.com/weir/weir"
)

// scalingSuite makes one thing at a time ten times as large. A job is a chain round three servers.
func scalingSuite(ctx context.Context) error {
	const base = "3 servers, 3 tasks a job"
	type size struct {
		name               string
		jobs, lines, tasks int
	}
	sizes := []size{
		{base, 50_000, 1, 3},
		{"10 times the jobs", 500_000, 1, 3},
		{"30 servers", 50_000, 10, 3},
		{"300 servers", 50_000, 100, 3},
		{"30 tasks a job", 50_000, 1, 30},
		{"300 tasks a job", 5_000, 1, 300},
	}
	live := contest{title: "Scaling, live, with all jobs submitted at once", columns: []string{"µs a task"}, base: base}
	simulated := contest{title: "Scaling, simulated", columns: []string{"µs a task"}, base: base}
	for _, s := range sizes {
		cost := func(run batchRun, jobs int) row {
			return row{s.name, fmt.Sprint(jobs, " jobs"), func(ctx context.Context) ([]float64, error) {
				took, err := run(ctx, jobs)
				return []float64{1000 * millis(took) / float64(jobs*s.tasks)}, err
			}}
		}
		live.rows = append(live.rows, cost(weirThroughput(lines(s.lines, s.tasks), syncEachSecond, s.jobs/weirSubmitters), s.jobs))
		simulated.rows = append(simulated.rows, cost(simulate(tandem(s.lines, s.tasks)), 2*s.jobs))
	}
	if err := live.run(ctx); err != nil {
		return err
	}
	return simulated.run(ctx)
}

// lines is a tandem whose tasks have handlers.
func lines(n, tasks int) *weir.Pipeline {
	p, long := &weir.Pipeline{}, shape{needs: make([][]int, tasks)}
	for i := 1; i < tasks; i++ {
		long.needs[i] = []int{i - 1}
	}
	for line := range n {
		p.Flows = append(p.Flows, long.flow(fmt.Sprint("f", line), func(task int) int { return 3*line + task%3 }))
	}
	return p
}
