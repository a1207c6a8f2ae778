package policy

import (
	"math"
	"time"

	"github.com/weir/weir/internal/pqueue"
	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/qos"
)

// ordered is marginal cost that never reorders a flow. It serves the oldest job of the flow whose
// whole queue gains most by moving up one place. With g(t) = q′(t + ω), m the time for one place and
// Tⱼ the age of the j-th task, that is
//
//	μ·[g(T₁) + g(T₁+m) + Σⱼ₌₂ (g(Tⱼ + j·m) − g(Tⱼ + (j−1)·m))]
//
// The head's step and target stand for the whole queue's.
type ordered struct {
	contest
	weights
	omega func(*Step, job.Time) time.Duration
	flows map[string]*lane
}

// exactPlaces is how many tasks of a queue have a term of their own. The rest share one.
const exactPlaces = 4

func newOrdered(spec Spec, setting Setting, omega func(*Step, job.Time) time.Duration) Policy {
	p := &ordered{weights: newWeights(spec, setting), omega: omega, flows: map[string]*lane{}}
	p.judge = p.head
	return p
}

func (p *ordered) Add(t *Task) {
	l := p.flows[t.Step.Flow.Name]
	if l == nil {
		l = &lane{}
		p.flows[t.Step.Flow.Name] = l
	}
	p.add(l, t, 0)
}

func (p *ordered) Remove(t *Task) {
	if l := p.remove(t); l.tasks.Len() == 0 && len(p.flows) > fewLanes {
		delete(p.flows, t.Step.Flow.Name)
	}
}

func (p *ordered) Next(now job.Time) *Task {
	if len(p.lanes) == 1 {
		_, head := p.lanes[0].tasks.Min()
		return head
	}
	return p.winner(now)
}

func (p *ordered) head(l *lane, now job.Time) (*Task, pqueue.Key) {
	key, head := l.tasks.Min()
	step, n := head.Step, l.tasks.Len()
	curve, omega, m := step.Flow.Curve(head.target()), p.omega(step, now), step.pace()/float64(time.Millisecond)
	// at is the argument of q′ for a task that is to wait for so many places.
	at := func(t *Task, places int) float64 {
		return qos.Millis(max(now.Sub(t.Arrived), 0)) + qos.Millis(omega) + float64(places)*m
	}
	sum := logSum{scale: math.Inf(-1)}
	sum.add(1, curve.LogSlope(at(head, 0)))
	sum.add(1, curve.LogSlope(at(head, 1)))
	for j := 2; j <= min(n, exactPlaces+1) && m > 0 && !level(curve); j++ {
		var t *Task
		key, t, _ = l.tasks.Above(key)
		low, high, times := at(t, j-1), at(t, j), 1.0
		if j > exactPlaces {
			// Taken to be evenly spread, the rest each add m times the mean rise of g over their span.
			_, last := l.tasks.Max()
			low, high = min(low, at(last, n-1)), max(high, at(last, n))
			times = float64(n-exactPlaces) * m / max(high-low, m)
		}
		sum.add(times, curve.LogSlope(high))
		sum.add(-times, curve.LogSlope(low))
	}
	log := p.weight(step) + p.pressure(step, now) + sum.log()
	return head, standing(head, log, sum.total < 0)
}

// logSum is total·e^scale: a sum of terms that are too small or large to be held as they are.
type logSum struct{ total, scale float64 }

// add adds times·e^log.
func (s *logSum) add(times, log float64) {
	switch {
	case math.IsInf(log, -1):
	case log > s.scale:
		s.total, s.scale = s.total*math.Exp(s.scale-log)+times, log
	default:
		s.total += times * math.Exp(log-s.scale)
	}
}

func (s *logSum) log() float64 { return s.scale + math.Log(math.Abs(s.total)) }
