package report

import (
	"testing"
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/msg"
	"github.com/weir/weir/pkg/qos"
)

// mixedRun leaves jobs in every state.
func mixedRun(t testing.TB, origin job.Time) *rig {
	f := chain(t, "shop", 10*ms, "api", "db")
	f.Target, f.AllowedMisses, f.Cost = 50*ms, 0.01, qos.Linear{Slope: 2}
	r := newRig(f)
	r.origin = origin
	r.apply(&msg.Status{Server: "api", Policy: "fifo", Workers: 2, MaxQueue: 7})

	onTime := r.submit(f, 0)
	r.apply(r.outcome(onTime, 0, 0, 0, 10*ms), r.outcome(onTime, 1, 10*ms, 40*ms, 50*ms))

	late := r.accept(f, 100*ms)
	retried := r.outcome(late, 0, 130*ms, 130*ms, 140*ms)
	retried.Label, retried.Retry = job.Failed, origin.Add(150*ms)
	r.apply(&msg.Inject{Seq: late, Order: late, At: origin.Add(130 * ms)}, retried,
		r.outcome(late, 0, 150*ms, 150*ms, 160*ms), r.outcome(late, 1, 160*ms, 160*ms, 170*ms))

	failure := r.outcome(r.submit(f, 190*ms), 0, 190*ms, 190*ms, 200*ms)
	failure.Label = job.Failed
	r.apply(failure, &msg.Cancel{Seq: r.accept(f, 200*ms), At: origin.Add(201 * ms)}, &msg.Reject{Flow: "shop", Count: 3, Missed: 3})
	r.submit(f, 210*ms) // overdue at 300ms
	r.accept(f, 250*ms) // just at its target then
	r.apply(&msg.Status{Server: "api", Policy: "fifo", Workers: 2, Queue: 1, MaxQueue: 2, Running: 2})
	return r
}

func TestTotals(t *testing.T) {
	got := mixedRun(t, 0).report(300 * ms)
	want := Jobs{Admitted: 6, Rejected: 3, Completed: 2, Failed: 1, Cancelled: 1, Pending: 2, AtGate: 1, Overdue: 1}
	equal(t, "jobs", got.Jobs, want)
	equal(t, "tasks", got.Tasks, Tasks{Completed: 4, Failed: 1, Retried: 1, WorkMS: 60})
	equal(t, "elapsed", got.ElapsedMS, 200)
	equal(t, "cost", got.Cost, 120)
	equal(t, "peak", got.Stability.MaxPendingJobs, 2)

	f := got.Flows["shop"]
	equal(t, "the flow's jobs", f.Jobs, want)
	equal(t, "late, failed, rejected and overdue", f.Missed, 6)
	equal(t, "miss rate", f.MissRate, 6.0/7)
	equal(t, "mean and max", [2]float64{f.Delay.Mean, f.Delay.Max}, [2]float64{60, 70})
	equal(t, "gate wait", f.GateWait, Wait{Mean: 7.5, Max: 30})
	equal(t, "oldest", f.OldestPendingMS, 90)
	equal(t, "first task", f.Tasks[0], TaskTime{Name: "t0", Server: "api", Completed: 2, DeclaredMS: 10, MeasuredMS: 10})

	api := got.Servers["api"]
	equal(t, "status", [4]int{api.Workers, api.Queue, api.MaxQueue, api.Running}, [4]int{2, 1, 7, 2})
	equal(t, "policy", api.Policy, "fifo")
	equal(t, "utilization", api.Utilization, 0.1)
	equal(t, "queue wait", got.Servers["db"].QueueWait, Wait{Mean: 15, Max: 30})
	equal(t, "links", len(got.Links), 1)
	equal(t, "link", got.Links[0], Link{"api", "db"})
	equal(t, "warning", got.Warnings[0], `flow "shop" missed its target for 85.7% of jobs, and 1% are allowed`)
}

func TestTheClocksOriginDoesNotShow(t *testing.T) {
	unix := job.Time(time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC).UnixNano())
	equal(t, "report", mixedRun(t, unix).json(t, 300*ms), mixedRun(t, 0).json(t, 300*ms))
}
