package report

import (
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/msg"
)

// server is the stored state of one server.
type server struct {
	Name    string `json:"name"`
	Policy  string `json:"policy"`
	Workers int    `json:"workers"`
	// Reported is true once the server's own Status has replaced what the pipeline file says.
	Reported bool `json:"reported"`
	Queue    int  `json:"queue"`
	MaxQueue int  `json:"max_queue"`
	Running  int  `json:"running"`

	Failed    int64 `json:"failed"`
	Retried   int64 `json:"retried"`
	QueueWait waits `json:"queue_wait"`
	Load      load  `json:"load"`
	// These sum products of each attempt's work and weight.
	WorkSquares   float64 `json:"work_squares"`
	WeightSquares float64 `json:"weight_squares"`
	WorkByWeight  float64 `json:"work_by_weight"`
	// Newest is the latest injection among the jobs that it has served.
	Newest job.Time `json:"newest"`
	// Ahead is the meter's level at AheadAt, as of the last checkpoint.
	Ahead   time.Duration `json:"ahead"`
	AheadAt job.Time      `json:"ahead_at"`

	index int
	// oldestFirst is true if the policy is LIS or has a guard, so that it is stable below capacity.
	oldestFirst bool
	mayStarve   bool
}

// load holds running totals, whose differences describe a span of time.
type load struct {
	// Offered is the weight of admitted jobs' tasks, and Settled of those that ended or never will run.
	Offered float64 `json:"offered"`
	Settled float64 `json:"settled"`
	Work    float64 `json:"work"`
	Waited  float64 `json:"waited"`
}

func (l load) since(earlier load) load {
	return load{l.Offered - earlier.Offered, l.Settled - earlier.Settled, l.Work - earlier.Work, l.Waited - earlier.Waited}
}

// offeredWork scales the offered weight by the work that settled weight has brought. That takes
// in wrong estimates, retries, skipped branches, fan-out and further rounds.
func (l load) offeredWork() float64 {
	if l.Settled <= 0 {
		return l.Offered
	}
	return l.Offered * ratio(l.Work, l.Settled)
}

func (s *server) setPolicy(policy string) {
	name, options, _ := strings.Cut(policy, ":")
	s.Policy = policy
	s.oldestFirst = name == "lis" || name == "auto" || strings.Contains(options, "guard=")
	s.mayStarve = !s.oldestFirst && name != "fifo"
}

func (s *server) update(status *msg.Status) {
	if status.Policy != s.Policy {
		s.setPolicy(strings.ToValidUTF8(status.Policy, "\uFFFD"))
	}
	s.Reported, s.Workers, s.Queue, s.Running = true, max(status.Workers, 1), status.Queue, status.Running
	s.MaxQueue = max(s.MaxQueue, status.MaxQueue, status.Queue)
}

func (s *server) attempted(o *msg.Outcome, weight float64) {
	work, wait := float64(max(o.Work, 0)), max(o.Started.Sub(o.Active), 0)
	s.QueueWait.add(wait)
	s.Load.Work += work
	s.Load.Waited += float64(wait)
	s.WorkSquares += work * work
	s.WeightSquares += weight * weight
	s.WorkByWeight += work * weight
	switch {
	case o.Retry != 0:
		s.Retried++
	case o.Failed():
		s.Failed++
	}
}

// meanWork is the mean time of an attempt.
func (s *server) meanWork() float64 { return ratio(s.Load.Work, float64(s.QueueWait.Count)) }

// variability is that of the times of attempts, less what their weights explain.
func (s *server) variability() float64 {
	return max(ratio(s.WorkSquares*s.WeightSquares, s.WorkByWeight*s.WorkByWeight)-1, 0)
}

// share is the part of the workers' time, over a span, that work takes.
func (s *server) share(work float64, span time.Duration) float64 {
	return ratio(work, float64(s.Workers)*float64(span))
}

func (s *server) report(elapsed, arriving time.Duration) Server {
	return Server{
		Policy: s.Policy, Workers: s.Workers,
		Utilization: min(s.share(s.Load.Work, elapsed), 1),
		OfferedLoad: s.share(s.Load.offeredWork(), arriving),
		Queue:       s.Queue, MaxQueue: s.MaxQueue, Running: s.Running,
		Tasks: Tasks{
			Completed: s.QueueWait.Count - s.Failed - s.Retried, Failed: s.Failed, Retried: s.Retried,
			WorkMS: millis(s.Load.Work),
		},
		QueueWait: s.QueueWait.report(),
	}
}

// marks remembers every server's load at a few past instants, ever further apart, so that a
// verdict can speak of any recent span.
type marks struct {
	Taken []mark `json:"taken"`
	// Arrivals counts those since the last mark.
	Arrivals int `json:"arrivals"`
}

type mark struct {
	At    time.Duration `json:"at"`
	Loads []load        `json:"loads"`
}

// tick notes an arrival. Marks are rare enough that their cost for each arrival is constant.
func (m *marks) tick(now time.Duration, servers []*server) {
	const (
		leastArrivals = 32
		// Marks are at least this many times closer than the first arrival, or than minWindow.
		resolution = 8
	)
	if m.Arrivals++; m.Arrivals < leastArrivals+4*len(servers) {
		return
	}
	if n := len(m.Taken); n > 0 && now-m.Taken[n-1].At <= min(now, minWindow)/resolution {
		return
	}
	// A mark is spare if the gap that it would leave is shorter than the time since.
	var loads []load
	for i := len(m.Taken) - 2; i > 0; i-- {
		if next := m.Taken[i+1].At; next-m.Taken[i-1].At < now-next {
			loads = m.Taken[i].Loads[:0]
			m.Taken = slices.Delete(m.Taken, i, i+1)
		}
	}
	for _, s := range servers {
		loads = append(loads, s.Load)
	}
	m.Taken, m.Arrivals = append(m.Taken, mark{now, loads}), 0
}

// within returns the mark nearest to a window's start, among those before its last quarter.
// The first arrival counts as a mark with no load.
func (m *marks) within(from, to time.Duration) (nearest mark) {
	for _, taken := range m.Taken {
		if taken.At < to-(to-from)/4 && (taken.At-from).Abs() < (nearest.At-from).Abs() {
			nearest = taken
		}
	}
	return nearest
}

func (m mark) of(s *server) load {
	if s.index < len(m.Loads) {
		return m.Loads[s.index]
	}
	return load{}
}
