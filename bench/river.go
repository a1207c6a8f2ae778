package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// River has no graphs, so a worker inserts the next task. It does so in the fastest way: in batches
// with COPY, apart from its own completion. A crash between the two loses the rest of the job.
const riverLoses = "a crash of the worker can lose the rest of a job; a power cut loses 0.6 s"

const riverBatch = 2000

type riverTask struct {
	Job     int    `json:"job"`
	Task    int    `json:"task"`
	Payload string `json:"payload"`
}

func (riverTask) Kind() string { return "task" }

type riverRun struct {
	*progress
	client *river.Client[pgx.Tx]
	pool   *pgxpool.Pool
}

// river starts a client with one queue, which is quicker than one for each task. release is called
// by a worker, for each task that follows its own.
func (r *rig) river(ctx context.Context, p *progress, cooldown time.Duration, release func(riverTask)) (*riverRun, error) {
	url, err := r.postgres(ctx)
	if err != nil {
		return nil, err
	}
	run := &riverRun{progress: p}
	if run.pool, err = pgxpool.New(ctx, url); err != nil {
		return nil, err
	}
	r.onClose(run.pool.Close)
	if err := eventually(ctx, func() error { return run.pool.Ping(ctx) }); err != nil {
		return nil, err
	}
	driver, quiet := riverpgxv5.New(run.pool), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverTask]) error {
		p.ran(job.Args.Job, job.Args.Task, func(next int) { release(riverTask{job.Args.Job, next, job.Args.Payload}) })
		return nil
	}))
	run.client, err = river.NewClient(driver, &river.Config{
		Workers: workers, Logger: quiet, FetchCooldown: cooldown, FetchPollInterval: max(cooldown, 20*time.Millisecond),
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverBatch}},
	})
	if err != nil {
		return nil, err
	}
	r.onClose(func() { _ = run.client.StopAndCancel(context.Background()) }) // its database is about to go
	return run, run.client.Start(context.WithoutCancel(ctx))
}

// insertAll inserts tasks as they come, as many at once as are there.
func (run *riverRun) insertAll(ctx context.Context, tasks <-chan riverTask) error {
	for {
		var batch []river.InsertManyParams
		for len(batch) == 0 || len(batch) < riverBatch && len(tasks) > 0 {
			select {
			case t := <-tasks:
				batch = append(batch, river.InsertManyParams{Args: t})
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if _, err := run.client.InsertManyFast(ctx, batch); err != nil {
			return err
		}
	}
}

func (run *riverRun) checkCompleted(ctx context.Context, tasks int) error {
	var open, all int
	err := run.pool.QueryRow(ctx, "SELECT count(*) FILTER (WHERE state <> 'completed'), count(*) FROM river_job").Scan(&open, &all)
	if err == nil && (open > 0 || all != tasks) {
		err = fmt.Errorf("%d of %d tasks are complete, not %d", all-open, all, tasks)
	}
	return err
}

// riverThroughput stops the clock at the last handler, and does not wait for River to store that.
func riverThroughput(s shape) batchRun {
	return func(ctx context.Context, jobs int) (time.Duration, error) {
		return withRig(func(r *rig) (time.Duration, error) {
			ctx, fail := context.WithCancelCause(ctx)
			defer fail(nil)
			tasks := make(chan riverTask, jobs*len(s.needs))
			run, err := r.river(ctx, newProgress(s, jobs), 10*time.Millisecond, func(t riverTask) { tasks <- t })
			if err != nil {
				return 0, err
			}
			began := time.Now()
			for job := range jobs {
				tasks <- riverTask{Job: job, Payload: payload}
			}
			go func() { fail(run.insertAll(ctx, tasks)) }()
			if err := run.await(ctx, jobs); err != nil {
				return 0, err
			}
			return time.Since(began), eventually(ctx, func() error { return run.checkCompleted(ctx, cap(tasks)) })
		})
	}
}

func riverLatency(ctx context.Context) ([]float64, error) {
	return withRig(func(r *rig) (_ []float64, err error) {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		var run *riverRun
		insert := func(t riverTask) {
			if _, err := run.client.Insert(ctx, t, nil); err != nil {
				fail(err)
			}
		}
		if run, err = r.river(ctx, newProgress(chain, idleWarmUp+idleJobs), river.FetchCooldownMin, insert); err != nil {
			return nil, err
		}
		return idleLatency(ctx, run.progress, func(job int) error {
			insert(riverTask{Job: job, Payload: payload})
			return nil
		})
	})
}
