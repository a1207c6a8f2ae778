package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
)

var burstyLength = flag.Duration("bursty", 20*time.Second, "time over which the jobs of one bursty run arrive")

// step is a task of the bursty workload's chain. Server a is the busiest, with 10 ms a job.
type step struct {
	Server string  `json:"server"`
	MS     float64 `json:"ms"`
}

var burstySteps = []step{{"a", 5}, {"b", 8}, {"a", 5}}

const interactiveMS, batchMS = 200, 2000

type arrival struct {
	AtMS     float64 `json:"at_ms"`
	TargetMS float64 `json:"target_ms"`
}

// burstyArrivals loads server a to 90%. Of the jobs, 45% come in batch bursts of 50, one at a random
// moment of each period, and the rest in interactive clusters of mean 2.5.
func burstyArrivals(seed uint64) []arrival {
	const jobMS, load, batchShare, burst, cluster = 10, 0.9, 0.45, 50, 2.5
	random, span := rand.New(rand.NewPCG(seed, 0)), millis(*burstyLength)
	jobs := int(load * span / jobMS)
	bursts := int(batchShare * float64(jobs) / burst)
	var all []arrival
	for i := range bursts {
		all = append(all, slices.Repeat([]arrival{{(float64(i) + random.Float64()) * span / float64(bursts), batchMS}}, burst)...)
	}
	for at := random.Float64() * span; len(all) < jobs; {
		if all = append(all, arrival{at, interactiveMS}); random.Float64() < 1/cluster {
			at = random.Float64() * span
		}
	}
	slices.SortStableFunc(all, func(a, b arrival) int { return cmp.Compare(a.AtMS, b.AtMS) })
	return all
}

func burstySuite(ctx context.Context) error {
	bull := func(order string) func(context.Context) ([]float64, error) {
		return misses(func(ctx context.Context, arrivals []arrival) ([]float64, error) {
			return runBullMQ(ctx, bullRequest{Mode: "bursty", Order: order, Steps: burstySteps, Arrivals: arrivals})
		})
	}
	return contest{title: "Bursty load of 90%", columns: []string{"% past 200 ms, interactive", "% past 2 s, batch"}, rows: []row{
		{"Weir", "nothing but targets", misses(weirBursty)},
		{"BullMQ, defaults", "", bull("default")},
		{"BullMQ, by class", "a priority for each flow, and one task fetched ahead", bull("class")},
		{"BullMQ, by deadline", "each job's deadline as its priority, and one task fetched ahead", bull("deadline")},
	}}.run(ctx)
}

// misses measures a system that gives each job's delay in ms. Each round has arrivals of its own.
func misses(run func(context.Context, []arrival) ([]float64, error)) func(context.Context) ([]float64, error) {
	seed := uint64(0)
	return func(ctx context.Context) ([]float64, error) {
		seed++
		arrivals := burstyArrivals(seed)
		delays, err := run(ctx, arrivals)
		jobs, missed := map[float64]float64{}, map[float64]float64{}
		for i, delay := range delays {
			target := arrivals[i].TargetMS
			if jobs[target]++; delay > target {
				missed[target]++
			}
		}
		return []float64{100 * missed[interactiveMS] / jobs[interactiveMS], 100 * missed[batchMS] / jobs[batchMS]}, err
	}
}

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

func weirBursty(ctx context.Context, arrivals []arrival) ([]float64, error) {
	var (
		began    time.Time
		delays   = make([]float64, len(arrivals))
		tasks    []weir.Task
		handlers = weir.Handlers{}
	)
	for i, s := range burstySteps {
		t := weir.Task{Name: fmt.Sprint("t", i), Server: s.Server, Handler: fmt.Sprint("t", i)}
		if i > 0 {
			t.After = []string{tasks[i-1].Name}
		}
		tasks = append(tasks, t)
		handlers[t.Handler] = weir.Func(func(_ context.Context, job int) (int, error) {
			// The runtime's own sleep is coarser than the wait that BullMQ's handlers use.
			for left := syscall.NsecToTimespec(int64(duration(s.MS))); syscall.Nanosleep(&left, &left) == syscall.EINTR; {
				continue
			}
			delays[job] = millis(time.Since(began)) - arrivals[job].AtMS
			return job, nil
		})
	}
	flow := func(targetMS float64) string { return "within" + strconv.Itoa(int(targetMS)) }
	p := &weir.Pipeline{Flows: []weir.Flow{
		{Name: flow(interactiveMS), Target: duration(interactiveMS), Tasks: tasks},
		{Name: flow(batchMS), Target: duration(batchMS), Tasks: tasks},
	}}
	return withRig(func(r *rig) ([]float64, error) {
		service, err := r.weir(ctx, p, syncEachSecond, handlers)
		if err != nil {
			return nil, err
		}
		began = time.Now()
		group, ctx := errgroup.WithContext(ctx)
		for job := 0; job < len(arrivals) && ctx.Err() == nil; job++ {
			time.Sleep(time.Until(began.Add(duration(arrivals[job].AtMS))))
			group.Go(func() error {
				_, err := service.Run(ctx, weir.Job{Flow: flow(arrivals[job].TargetMS), Data: job})
				return err
			})
		}
		return delays, group.Wait()
	})
}
