package qos_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/pkg/qos"
)

const ms = time.Millisecond

var (
	sigmoid = qos.Sigmoid{Max: 100_000, Midpoint: 150 * ms, Width: 10 * ms}
	points  = qos.Points{{Delay: 100 * ms, Cost: 5}, {Delay: 200 * ms, Cost: 5}, {Delay: 1200 * ms, Cost: 55}}
)

func TestCostAndSlope(t *testing.T) {
	for _, c := range []struct {
		curve          qos.Curve
		x, cost, slope float64
	}{
		{qos.Linear{Slope: 5, Offset: 100}, 20, 200, 5},
		{qos.Linear{Offset: 1}, 20, 1, 0},
		{qos.Convex{Scale: 0.005, Power: 3}, 100, 5000, 150},
		{qos.Convex{Scale: 2, Power: 2}, 0, 0, 0},
		{qos.Convex{Scale: 2, Power: 1}, 0, 0, 2},
		{qos.Concave{Scale: 3, Base: 10, Slope: 9, Offset: 10}, 10, 6, 0.27 / math.Ln10},
		{sigmoid, 150, 50_000, 2500},
		{sigmoid, 150 + 10*math.Log(3), 75_000, 1875},
		{sigmoid, 150 - 10*math.Log(3), 25_000, 1875},
		{points, 0, 5, 0},
		{points, 150, 5, 0},
		{points, 200, 5, 0.05},
		{points, 700, 30, 0.05},
		{points, 1200, 55, 0},
		{points, 1e9, 55, 0},
		{qos.Default(0), 42, 42, 1},
		{qos.Default(200 * ms), 200, 0.5, 1.0 / 80},
		{qos.Default(1), 1e-6, 0.5, 250_000},
	} {
		cost, slope := c.curve.Cost(c.x), math.Exp(c.curve.LogSlope(c.x))
		if err := qos.Validate(c.curve); err != nil || !near(cost, c.cost) || !near(slope, c.slope) {
			t.Errorf("%#v at %v: cost %v and slope %v, want %v and %v; %v", c.curve, c.x, cost, slope, c.cost, c.slope, err)
		}
	}
}

func near(got, want float64) bool { return math.Abs(got-want) <= 1e-12*math.Abs(want) }

func TestTheSlopeOfASigmoidOrdersJobsLongPastIt(t *testing.T) {
	const hour = 3_600_000
	if step := sigmoid.LogSlope(hour) - sigmoid.LogSlope(hour+10); !(math.Abs(step-1) < 1e-6) {
		t.Errorf("one width changes the log of the slope by %v, want 1", step)
	}
}

// drawCurve gives curves whose numbers come from size.
func drawCurve(t *rapid.T, size *rapid.Generator[float64], span *rapid.Generator[int64]) qos.Curve {
	x := func() float64 { return size.Draw(t, "number") }
	d := func() time.Duration { return time.Duration(span.Draw(t, "duration")) }
	switch rapid.IntRange(0, 4).Draw(t, "kind") {
	case 0:
		return qos.Linear{Slope: x(), Offset: x()}
	case 1:
		return qos.Convex{Scale: x(), Power: 1 + x()}
	case 2:
		return qos.Concave{Scale: x(), Base: 1 + x(), Slope: x(), Offset: x()}
	case 3:
		return qos.Sigmoid{Max: x(), Midpoint: d(), Width: d()}
	}
	c := qos.Points{{Delay: d(), Cost: -x()}}
	for i := range rapid.IntRange(1, 3).Draw(t, "segments") {
		c = append(c, qos.Point{Delay: c[i].Delay + d(), Cost: c[i].Cost + x()})
	}
	return c
}

func TestTheSlopeIntegratesToTheCost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCurve(t, rapid.Float64Range(0.5, 4), rapid.Int64Range(int64(5*ms), int64(20*ms)))
		const steps, end = 20_000, 50.0
		area := 0.0
		for i := range steps {
			area += math.Exp(c.LogSlope((float64(i)+0.5)*end/steps)) * end / steps
		}
		if rise := c.Cost(end) - c.Cost(0); !(math.Abs(area-rise) <= 2e-3*rise) {
			t.Fatalf("%#v rises by %v, and its slope adds up to %v", c, rise, area)
		}
	})
}

func TestAValidCurveIsFiniteAndNeverFalls(t *testing.T) {
	size := rapid.OneOf(rapid.Float64Range(0, 10), rapid.SampledFrom([]float64{0, 1e-300, 1e200, 1e308}))
	rapid.Check(t, func(t *rapid.T) {
		c := rapid.Custom(func(t *rapid.T) qos.Curve {
			for {
				if c := drawCurve(t, size, rapid.Int64Range(1, 1e15)); qos.Validate(c) == nil {
					return c
				}
			}
		}).Draw(t, "curve")
		early := qos.Millis(time.Duration(rapid.Int64Min(0).Draw(t, "delay")))
		late := max(early, qos.Millis(time.Duration(rapid.Int64Min(0).Draw(t, "later"))))
		if a, b := c.Cost(early), c.Cost(late); !(a <= b) || math.IsInf(a, 0) || math.IsInf(b, 0) || !(c.LogSlope(early) < math.Inf(1)) {
			t.Fatalf("cost %v at %v and %v at %v, log slope %v", a, early, b, late, c.LogSlope(early))
		}
	})
}

func TestPointsDoNotFallAtACorner(t *testing.T) {
	for n := range 2000 {
		corner := time.Duration(n+1) * 1_000_003
		c := qos.Points{{Delay: 999_983, Cost: 0.1}, {Delay: corner, Cost: 0.7}}
		if x := qos.Millis(corner); c.Cost(math.Nextafter(x, 0)) > c.Cost(x) {
			t.Fatalf("%v falls at %v", c, x)
		}
	}
}

func TestValidateSaysWhatIsWrong(t *testing.T) {
	for want, c := range map[string]qos.Curve{
		"there is no curve":          nil,
		"the curve is a *qos.Linear": &qos.Linear{Slope: 1},
		"slope is -1":                qos.Linear{Slope: -1},
		"the cost of no delay":       qos.Linear{Offset: math.NaN()},
		"the cost of a long":         qos.Convex{Scale: 1, Power: 30},
		"power is 0.5":               qos.Convex{Scale: 1, Power: 0.5},
		"scale is +Inf":              qos.Convex{Scale: math.Inf(1), Power: 2},
		"base is 1":                  qos.Concave{Base: 1, Offset: 1},
		"offset is 0":                qos.Concave{Base: 2},
		"the slope overflows":        qos.Concave{Scale: 1e200, Base: 2, Slope: 1e200, Offset: 1},
		"the slope overflows;":       qos.Sigmoid{Max: 1e308, Width: 1},
		"width is 0s":                qos.Sigmoid{Max: 1},
		"midpoint is -1ns":           qos.Sigmoid{Width: 1, Midpoint: -1},
		"max is -1":                  qos.Sigmoid{Width: 1, Max: -1},
		"points needs at least":      points[:1],
		"point 1 needs":              qos.Points{{Delay: -1}, {}},
		"there are 1001 points":      make(qos.Points, 1001),
		"point 2 is at 0s":           qos.Points{{}, {}},
		"the cost falls from 1":      qos.Points{{Cost: 1}, {Delay: 1}},
		"the slope up to point 2":    qos.Points{{}, {Delay: 1, Cost: 1e308}},
	} {
		if err := qos.Validate(c); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%#v: got %v, want %s", c, err, want)
		}
	}
}
