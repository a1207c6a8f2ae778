package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
)

// Jobs go in batches from several goroutines, each of which waits for the results of its batch.
const weirSubmitters, weirBatch = 8, 1000

var doNothing = weir.Func(func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })

// flow gives task i the server that the function names.
func (s shape) flow(name string, server func(task int) int) weir.Flow {
	f := weir.Flow{Name: name}
	for i, needs := range s.needs {
		t := weir.Task{Name: fmt.Sprint("t", i), Server: fmt.Sprint("s", server(i)), Handler: "work"}
		for _, need := range needs {
			t.After = append(t.After, f.Tasks[need].Name)
		}
		f.Tasks = append(f.Tasks, t)
	}
	return f
}

// layout places a shape's tasks on servers.
type layout struct {
	name   string
	server func(task int) int
}

var (
	// With a server for each task, every step waits for a commit.
	apart = layout{"Weir, a server a task", func(task int) int { return task }}
	// One server is like the one queue that each peer has. A task may then start while its parent is being committed.
	together = layout{"Weir, one server", func(int) int { return 0 }}
)

func (s shape) pipeline(l layout) *weir.Pipeline {
	return &weir.Pipeline{Flows: []weir.Flow{s.flow(s.name, l.server)}}
}

// weir runs all roles in this process, against brokers in processes of their own.
func (r *rig) weir(ctx context.Context, p *weir.Pipeline, s storage, handlers weir.Handlers) (*weir.Service, error) {
	nc, _, err := r.jetStream(ctx, s)
	if err != nil {
		return nil, err
	}
	service, err := weir.Start(ctx, p, weir.Config{Conn: nc, Replicas: s.replicas, Handlers: handlers, Grace: time.Millisecond})
	if err == nil {
		r.onClose(func() { _ = service.Close() }) // every result has been checked
	}
	return service, err
}

// weirJobs makes the jobs with the given numbers, of each flow in turn.
func weirJobs(p *weir.Pipeline, from, to int, data weir.Value) []weir.Job {
	jobs, boxed := make([]weir.Job, 0, to-from), any(data)
	for i := from; i < to; i++ {
		jobs = append(jobs, weir.Job{Flow: p.Flows[i%len(p.Flows)].Name, ID: "job-" + strconv.Itoa(i), Data: boxed})
	}
	return jobs
}

var weirPayload = weir.Value{Bytes: []byte(payload), Binary: true}

func weirThroughput(p *weir.Pipeline, s storage, batch int) batchRun {
	return func(ctx context.Context, jobs int) (time.Duration, error) {
		return withRig(func(r *rig) (time.Duration, error) {
			service, err := r.weir(ctx, p, s, weir.Handlers{"work": doNothing})
			if err != nil {
				return 0, err
			}
			var taken atomic.Int64
			began := time.Now()
			group, running := errgroup.WithContext(ctx)
			for range weirSubmitters {
				group.Go(func() error {
					for {
						to := int(taken.Add(int64(batch)))
						if to-batch >= jobs {
							return nil
						}
						// There is an error unless every job has completed.
						if _, err := service.RunAll(running, weirJobs(p, to-batch, min(to, jobs), weirPayload)); err != nil {
							return err
						}
					}
				})
			}
			if err := group.Wait(); err != nil {
				return 0, err
			}
			return time.Since(began), checkReport(ctx, service, jobs, jobs*len(p.Flows[0].Tasks))
		})
	}
}

func checkReport(ctx context.Context, service *weir.Service, jobs, tasks int) error {
	report, err := service.Report(ctx)
	if err == nil && (int(report.Jobs.Completed) != jobs || int(report.Tasks.Completed) != tasks) {
		err = fmt.Errorf("the collector counts %d jobs and %d tasks, not %d and %d", report.Jobs.Completed, report.Tasks.Completed, jobs, tasks)
	}
	return err
}

func (l layout) latency(ctx context.Context) ([]float64, error) {
	return withRig(func(r *rig) ([]float64, error) {
		p, progress := chain.pipeline(l), newProgress(chain, 1)
		p.Flows[0].Tasks[len(chain.needs)-1].Handler = "last"
		last := weir.Func(func(context.Context, struct{}) (struct{}, error) {
			progress.reached <- struct{}{}
			return struct{}{}, nil
		})
		service, err := r.weir(ctx, p, syncEachSecond, weir.Handlers{"work": doNothing, "last": last})
		if err != nil {
			return nil, err
		}
		return idleLatency(ctx, progress, func(job int) error {
			_, err := service.Submit(ctx, weirJobs(p, job, job+1, weirPayload)[0])
			return err
		})
	})
}
