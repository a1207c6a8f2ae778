package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
)

// Jobs arrive every arrivalMS on average, and load each of their three servers to 80%.
const arrivalMS, serviceMS = 10, 8

// tandem is a pipeline of separate lines of three M/M/1 queues. A job goes round its line until it
// has done that many tasks.
func tandem(lines, tasks int) string {
	var text strings.Builder
	text.WriteString("policy: fifo\nflows:\n")
	for line := range lines {
		fmt.Fprintf(&text, "  f%d:\n    arrivals: {type: poisson, mean: %dms}\n    tasks:\n", line, arrivalMS*tasks/3)
		for i, after := 0, ""; i < tasks; i, after = i+1, fmt.Sprint("t", i) {
			fmt.Fprintf(&text, "      t%d: {server: s%d, time: {type: exponential, mean: %dms}, after: [%s]}\n", i, 3*line+i%3, serviceMS, after)
		}
	}
	return text.String()
}

func simulate(text string) batchRun {
	return func(ctx context.Context, jobs int) (time.Duration, error) {
		p, err := weir.Parse(text)
		if err != nil {
			return 0, err
		}
		began := time.Now()
		report, err := weir.Simulate(ctx, p, weir.Simulation{Jobs: jobs, Seed: 1})
		if err == nil && int(report.Jobs.Completed) != jobs {
			err = fmt.Errorf("%d of %d jobs completed", report.Jobs.Completed, jobs)
		}
		return time.Since(began), err
	}
}

func simSuite(ctx context.Context) error {
	const bare = "Bare event loop"
	return contest{"Simulating three queues in a row", []string{"tasks/s"}, []row{
		{"Weir", "with its whole report", tasksPerSecond(3, simulate(tandem(1, 3)))},
		{bare, "FIFO, and only the mean delay", tasksPerSecond(3, bareLoop)},
	}, bare}.run(ctx)
}

// bareLoop is the least that simulates the tandem, event by event.
func bareLoop(_ context.Context, jobs int) (time.Duration, error) {
	// An event is the end of a server's task or, for server -1, an arrival.
	type event struct {
		at     float64
		server int
	}
	var (
		began  = time.Now()
		random = rand.New(rand.NewPCG(1, 2))
		events = []event{{0, -1}} // the latest first
		queues [3][]float64       // when each job arrived
		delay  float64
	)
	schedule := func(now, mean float64, server int) {
		e, i := event{now + mean*random.ExpFloat64(), server}, len(events)
		for i > 0 && events[i-1].at < e.at {
			i--
		}
		events = slices.Insert(events, i, e)
	}
	for left := jobs; len(events) > 0; {
		e := events[len(events)-1]
		events = events[:len(events)-1]
		arrived := e.at
		if e.server < 0 {
			if left--; left > 0 {
				schedule(e.at, arrivalMS, -1)
			}
		} else if arrived, queues[e.server] = queues[e.server][0], queues[e.server][1:]; len(queues[e.server]) > 0 {
			schedule(e.at, serviceMS, e.server)
		}
		if next := e.server + 1; next == len(queues) {
			delay += e.at - arrived
		} else if queues[next] = append(queues[next], arrived); len(queues[next]) == 1 {
			schedule(e.at, serviceMS, next)
		}
	}
	const exact = 3 / (1.0/serviceMS - 1.0/arrivalMS)
	if mean := delay / float64(jobs); jobs > 1e6 && math.Abs(mean/exact-1) > 0.1 {
		return 0, fmt.Errorf("the mean delay is %.1f ms, and should be %.1f ms", mean, exact)
	}
	return time.Since(began), nil
}
