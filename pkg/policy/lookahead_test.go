package policy

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/qos"
)

var bentCurves = []qos.Curve{
	qos.Convex{Scale: 0.005, Power: 3},
	qos.Concave{Scale: 1, Base: 2, Slope: 0.1, Offset: 1},
	qos.Sigmoid{Max: 100, Midpoint: 150 * time.Millisecond, Width: 10 * time.Millisecond},
	qos.Points{{Delay: 50 * time.Millisecond}, {Delay: 100 * time.Millisecond, Cost: 1}, {Delay: 200 * time.Millisecond, Cost: 1}, {Delay: 220 * time.Millisecond, Cost: 5}},
}

// twoHops is the slope that lookahead gives to the first of two steps of a flow with 25 jobs a second.
func twoHops(c qos.Curve) slope {
	const ms = time.Millisecond
	flow := &job.Flow{Cost: c}
	step := &Step{Flow: flow, Mean: 20 * ms, Remaining: 10 * ms, Next: &Step{Flow: flow, Mean: 10 * ms}}
	return newLookahead(Spec{}, Setting{Rate: func(string) float64 { return 25 }}).(*indexed).slope(step, c, 0)
}

func TestLookaheadIsTheExpectedSlope(t *testing.T) {
	// The stays are 1/(μ − λ), and their sum has the density of a difference of two exponentials.
	const first, second, dr = 40.0, 40.0 / 3, 0.05
	for _, c := range bentCurves {
		s := twoHops(c)
		for _, age := range []float64{0, 30, 90, 140, 170, 400, 5000} {
			want := 0.0
			for r := dr / 2; r < 20*first; r += dr {
				want += math.Exp(c.LogSlope(age+r)) * (math.Exp(-r/first) - math.Exp(-r/second)) / (first - second) * dr
			}
			if got := math.Exp(s.at(age * 1e6)); !(math.Abs(got-want) <= 0.1*want) {
				t.Errorf("%T at %v ms: %.4g, want %.4g", c, age, got, want)
			}
		}
	}
}

func TestLookaheadChoosesAsAScanWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range bentCurves {
		step := &Step{Flow: &job.Flow{Cost: c}, Mean: 5 * time.Millisecond}
		p := newLookahead(Spec{}, Setting{}).(*indexed)
		s, held := p.slope(step, c, 0), map[*Task]float64{}
		const now = job.Time(time.Second)
		var arrived job.Time
		for order := range uint64(300) {
			arrived = min(arrived.Add(time.Duration(random.IntN(8))*time.Millisecond), now)
			task := &Task{Step: step, Order: order, Arrived: arrived}
			held[task] = s.at(float64(now - arrived))
			p.Add(task)
		}
		for len(held) > 0 {
			chosen := p.Next(now)
			for task, index := range held {
				if index > held[chosen] || index == held[chosen] && task.Before(chosen) {
					t.Fatalf("%T: chose job %d at %v over job %d at %v", c, chosen.Order, held[chosen], task.Order, index)
				}
			}
			p.Remove(chosen)
			delete(held, chosen)
		}
	}
}

func TestTablesOfExtremeCurvesAreSmallAndOrdered(t *testing.T) {
	for _, c := range append([]qos.Curve{
		unitSigmoid, qos.Convex{Scale: 1e-300, Power: 23}, qos.Concave{Scale: 1, Base: 2, Slope: 1e100, Offset: 1e-100},
		qos.Points{{}, {Delay: 1, Cost: 1e100}, {Delay: math.MaxInt64, Cost: 2e100}},
	}, bentCurves[0], bentCurves[1], bentCurves[3]) {
		for _, mean := range []float64{0, 1e-12, 1, 1e18} {
			table := newTable(c, 0, [2]float64{mean, mean / 2})
			if len(table.x) > 2000 || len(table.peaks) == 0 || len(table.peaks) > 8 {
				t.Errorf("%v, mean %v: %d nodes and %d peaks", c, mean, len(table.x), len(table.peaks))
			}
			for i, log := range table.log {
				if !(log < math.Inf(1)) || i > 0 && table.x[i] < table.x[i-1] {
					t.Fatalf("%v, mean %v: node %d is %v at %v", c, mean, i, log, table.x[i])
				}
			}
		}
	}
}

func TestEmptyPoliciesKeepLittle(t *testing.T) {
	p := newMarginalCost(Spec{}, Setting{}).(*indexed)
	const tasks = 1000
	for i := range tasks {
		p.Add(&Task{Order: uint64(i), Deadline: job.Never, Step: &Step{Flow: &job.Flow{}, Mean: time.Duration(i)}})
	}
	for range tasks {
		p.Remove(p.Next(0))
	}
	if len(p.pools)+len(p.lanes)+p.standings.Len() > 0 || len(p.exact) > exactLanes {
		t.Errorf("%d pools, %d lanes, %d standings and %d exact lanes are left", len(p.pools), len(p.lanes), p.standings.Len(), len(p.exact))
	}
}
