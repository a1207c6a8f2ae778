package main

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// shape is a job's graph: the tasks that each task needs. Each has a queue of its own, task 0 is
// the only one that needs none, and the last is the only one that none needs.
type shape struct {
	name  string
	needs [][]int
}

var (
	chain   = shape{"chain", [][]int{{}, {0}, {1}}}
	diamond = shape{"diamond", [][]int{{}, {0}, {0}, {1, 2}}}
)

// payload is what every job carries.
var payload = strings.Repeat("x", 100)

// progress follows jobs through a system that has no dependencies of its own. Joins are counted
// here in memory, which costs that system nothing, and which a crash would lose.
type progress struct {
	shape
	// met counts, by job and then task, the needs that have ended.
	met []atomic.Int32
	// reached gets a value as each job's last task runs.
	reached chan struct{}
}

func newProgress(s shape, jobs int) *progress {
	return &progress{shape: s, met: make([]atomic.Int32, jobs*len(s.needs)), reached: make(chan struct{}, jobs)}
}

// ran notes that a task has run, and calls release for each task that may now.
func (p *progress) ran(job, task int, release func(task int)) {
	if task == len(p.needs)-1 {
		p.reached <- struct{}{}
	}
	for next, needs := range p.needs {
		if slices.Contains(needs, task) && int(p.met[job*len(p.needs)+next].Add(1)) == len(needs) {
			release(next)
		}
	}
}

// await returns when the last tasks of that many more jobs have run.
func (p *progress) await(ctx context.Context, jobs int) error {
	for range jobs {
		select {
		case <-p.reached:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// An idle system gets idleJobs, one at a time, after idleWarmUp that do not count.
const (
	idleJobs, idleWarmUp = 500, 100
	idleGap              = 5 * time.Millisecond
)

// idleLatency gives the times, in ms, from submitting each job to the call of its last handler.
func idleLatency(ctx context.Context, p *progress, submit func(job int) error) ([]float64, error) {
	var (
		times     []float64
		submitted = make(chan error, 1)
	)
	for job := range idleWarmUp + idleJobs {
		time.Sleep(idleGap)
		began := time.Now()
		go func() { submitted <- submit(job) }()
		wait, cancel := context.WithTimeout(ctx, time.Minute)
		err := p.await(wait, 1)
		times = append(times, millis(time.Since(began)))
		if cancel(); err != nil {
			return nil, err
		}
		if err := <-submitted; err != nil {
			return nil, err
		}
	}
	return times[idleWarmUp:], nil
}
