package report

import (
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/pkg/qos"
)

// The evidence that a verdict needs.
const (
	// A window needs minArrivals, and must last minLifetimes times as long as a job that never
	// waits, because a pipeline that is filling up looks like one that grows.
	minArrivals  = 100
	minLifetimes = 4
	// minWindow is the shortest recent part of a service's life that is judged on its own.
	minWindow = time.Minute
	// A run that takes burstDrain times as long to drain as to arrive is one burst.
	burstDrain = 25

	// Growth is at least minGrowth jobs, as steady as minSteadiness, and some standard deviations
	// more than chance gives. Recent windows need more, because there are many to try.
	minGrowth       = 16
	minSteadiness   = 2.5
	wholeDeviations = 3
	laterDeviations = 4
	// A recent window must also pass, by overPast times, the peak of the pastWindows before it.
	overPast    = 1.5
	pastWindows = 32

	// A server is overloaded from this load on.
	fullLoad = 0.99
)

// judge gives the verdict on h up to end.
func (r *Recorder) judge(h *history, end time.Duration) Stability {
	whole := h.window(0, end)
	if reason := r.tooShort(whole); reason != "" {
		return Stability{Verdict: Inconclusive, Reason: reason}
	}
	if w := r.steadiestGrowth(h, whole); w != nil {
		return r.explain(w)
	}
	s, load := r.busiest(h.window(end/2, end))
	switch overloaded := load > 1/fullLoad; {
	case whole.drained(), whole.levelled() && !overloaded:
		return Stability{Verdict: Bounded, Reason: fmt.Sprintf("the backlog peaked at %s and shows no lasting growth", jobs(h.MaxPending))}
	case overloaded:
		return Stability{Verdict: Inconclusive, Reason: fmt.Sprintf(
			"server %q was lately offered %s of its capacity, but a burst or chance could explain that", s.Name, percent(load))}
	}
	return Stability{Verdict: Inconclusive, Reason: "the backlog rose, but a burst or chance could explain that"}
}

// tooShort says why a window cannot be judged, or returns "".
func (r *Recorder) tooShort(w *window) string {
	admitted := float64(w.before.Gaps.Count) + w.arrivals()
	lifetime := ratio(r.OwnTime, admitted)
	for _, s := range r.Servers {
		// Handlers may declare no time. Count one attempt here, for the share of jobs that come here.
		lifetime = max(lifetime, min(s.meanWork(), ratio(s.Load.Work, admitted)))
	}
	switch {
	case admitted == 0:
		return "no job has arrived"
	case w.arrivals() < minArrivals:
		return fmt.Sprintf("only %s arrived, and a verdict takes %d", jobs(w.gaps.Count), minArrivals)
	case w.span() == 0, r.Final != nil && (r.History.Clock-w.to)/burstDrain > w.span():
		return "the jobs arrived in one burst"
	case float64(w.span()) < minLifetimes*lifetime:
		return fmt.Sprintf("jobs arrived for only %v, and one takes about %v", roughly(w.span()), roughly(time.Duration(lifetime)))
	}
	return ""
}

// steadiestGrowth tries ever shorter windows that end where whole does, and returns the one in
// which the backlog grows most steadily, or nil. A run that is over is judged on half of it or more.
func (r *Recorder) steadiestGrowth(h *history, whole *window) (best *window) {
	if r.grows(whole, wholeDeviations) {
		best = whole
	}
	shortest := minWindow
	if r.Final != nil {
		shortest = max(whole.to/10*4, 1)
	}
	for span := whole.to / 10 * 7; span >= shortest; span = span / 10 * 7 {
		w := h.window(whole.to-span, whole.to)
		if best != nil && w.steadiness() <= best.steadiness() || r.tooShort(w) != "" || !r.grows(w, laterDeviations) {
			continue
		}
		past := min(span, w.from/pastWindows+1) * pastWindows
		if _, earlier := h.cut(w.from-past, past, 2); w.peak(0, parts) > overPast*float64(earlier[0].Peak) {
			best = w
		}
	}
	return best
}

func (r *Recorder) grows(w *window, deviations float64) bool {
	if w.growth < minGrowth || w.steadiness() < minSteadiness || !w.stillRising() {
		return false
	}
	// At full load a backlog is a random walk, whose variance for each job is the variability of
	// the gaps between arrivals plus that of the work.
	const leastVariability = 0.05
	busiest, _ := r.busiest(w)
	variability := func(s *server) float64 {
		return max(w.gaps.variability()+max(r.JobWork.variability(), s.variability()), leastVariability)
	}
	chance := deviations * math.Sqrt(w.arrivals()*variability(busiest))

	// Each other server fills up to the queue that its load explains, by Kingman's formula, and no
	// faster than such a walk. Running tasks are no backlog at all.
	start := r.Marks.within(w.from, w.to)
	for _, s := range r.Servers {
		chance += float64(s.Running)
		if load := r.loadSince(start, w, s); s != busiest && load > 0 {
			visits := min(float64(s.QueueWait.Count+int64(s.Queue)), w.arrivals())
			queue := math.Sqrt(visits * variability(s))
			if load < 1 {
				queue = min(queue, variability(s)/2*load*load/(1-load))
			}
			chance += queue
		}
	}
	return w.growth > chance
}

func (r *Recorder) loadSince(start mark, w *window, s *server) float64 {
	return s.share(s.Load.since(start.of(s)).offeredWork(), w.to-start.At)
}

// busiest is the server with the highest offered load in a window, which has arrivals before its end.
func (r *Recorder) busiest(w *window) (*server, float64) {
	start := r.Marks.within(w.from, w.to)
	return r.most(func(s *server) float64 { return r.loadSince(start, w, s) })
}

// most is the first server with the highest measure.
func (r *Recorder) most(measure func(*server) float64) (best *server, highest float64) {
	for _, s := range r.Servers {
		if m := measure(s); best == nil || m > highest {
			best, highest = s, m
		}
	}
	return best, highest
}

// explain finds the cause and the place of the growth in w.
func (r *Recorder) explain(w *window) Stability {
	out := Stability{Verdict: Growing, GrowthPerSecond: w.growth / w.span().Seconds(), SinceMS: qos.Millis(w.from)}
	s, load := r.busiest(w)
	queued := r.mostQueued(w)
	var why string
	switch {
	case float64(w.last().AtGate-w.before.AtGate) > float64(w.last().Pending-w.before.Pending)/2:
		out.Cause = Gate
		why = fmt.Sprintf("at the gate: jobs arrive faster than they are let in, and offer server %q %s of its capacity", s.Name, percent(load))
	case load >= fullLoad:
		out.Cause = Overload
		why = fmt.Sprintf("from overload: server %q is offered %s of its capacity", s.Name, percent(load))
	case r.orderMatters():
		out.Cause, s = Scheduling, queued
		why = fmt.Sprintf("from scheduling: no server is offered over %s of its capacity, yet tasks pile up at %q under %s; lis or a guard prevents this",
			percent(load), s.Name, s.Policy)
	default:
		out.Cause, s = Overload, queued
		why = fmt.Sprintf("from overload: server %q falls behind though its workers have time; look for a stopped node, a limit or overhead", s.Name)
	}
	out.Server, out.Reason = s.Name, fmt.Sprintf("the backlog grows by %s, %s", jobRate(out.GrowthPerSecond), why)
	return out
}

// mostQueued is the server where tasks have waited longest in all, or still wait. A server that
// has stopped says nothing, so one that is offered tasks and ends none comes first.
func (r *Recorder) mostQueued(w *window) *server {
	start := r.Marks.within(w.from, w.to)
	s, _ := r.most(func(s *server) float64 {
		load := s.Load.since(start.of(s))
		if load.Offered > 0 && load.Settled <= 0 && s.Queue == 0 {
			return math.Inf(1)
		}
		return load.Waited + float64(s.Queue)*float64(w.span())/2
	})
	return s
}

// orderMatters reports whether the order of service can make a backlog grow below capacity.
// It cannot in a feed-forward topology, or if every server puts old jobs first.
func (r *Recorder) orderMatters() bool {
	for _, s := range r.Servers {
		if !s.oldestFirst {
			return r.hasCycle()
		}
	}
	return false
}

func jobs(n int64) string {
	if n == 1 {
		return "1 job"
	}
	return fmt.Sprintf("%d jobs", n)
}

func jobRate(perSecond float64) string {
	switch {
	case perSecond >= 1:
		return figure(perSecond) + " jobs a second"
	case perSecond*60 >= 1:
		return figure(perSecond*60) + " jobs a minute"
	}
	return figure(perSecond*3600) + " jobs an hour"
}
