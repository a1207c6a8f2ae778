package qos

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sort"
	"time"
)

// Linear is Slope·x + Offset: every millisecond costs the same.
type Linear struct{ Slope, Offset float64 }

// Cost implements [Curve].
func (c Linear) Cost(ms float64) float64 { return c.Slope*ms + c.Offset }

// LogSlope implements [Curve].
func (c Linear) LogSlope(float64) float64 { return math.Log(c.Slope) }

func (c Linear) validate() error { return atLeastZero("slope", c.Slope) }

// Convex is Scale·x^Power, with Power ≥ 1: the later a job is, the more each millisecond costs.
type Convex struct{ Scale, Power float64 }

// Cost implements [Curve].
func (c Convex) Cost(ms float64) float64 { return c.Scale * math.Pow(ms, c.Power) }

// LogSlope implements [Curve].
func (c Convex) LogSlope(ms float64) float64 {
	if c.Power == 1 {
		return math.Log(c.Scale)
	}
	return math.Log(c.Scale*c.Power) + (c.Power-1)*math.Log(ms)
}

func (c Convex) validate() error {
	if !finite(c.Power) || c.Power < 1 {
		return fmt.Errorf("power is %v, but must be 1 or more; for a curve that flattens use the type concave", c.Power)
	}
	return atLeastZero("scale", c.Scale)
}

// Concave is Scale·log_Base(Slope·x + Offset): the first milliseconds cost the most.
type Concave struct{ Scale, Base, Slope, Offset float64 }

// Cost implements [Curve].
func (c Concave) Cost(ms float64) float64 {
	return c.Scale * math.Log(c.Slope*ms+c.Offset) / math.Log(c.Base)
}

// LogSlope implements [Curve].
func (c Concave) LogSlope(ms float64) float64 {
	return math.Log(c.Scale * c.Slope / (math.Log(c.Base) * (c.Slope*ms + c.Offset)))
}

func (c Concave) validate() error {
	return cmp.Or(atLeastZero("scale", c.Scale), above("base", c.Base, 1),
		atLeastZero("slope", c.Slope), above("offset", c.Offset, 0))
}

// Sigmoid is Max / (1 + e^((Midpoint − x)/Width)): a soft deadline at Midpoint.
type Sigmoid struct {
	Max             float64
	Midpoint, Width time.Duration
}

// Cost implements [Curve].
func (c Sigmoid) Cost(ms float64) float64 { return c.Max / (1 + math.Exp(-c.widthsPast(ms))) }

// LogSlope implements [Curve].
func (c Sigmoid) LogSlope(ms float64) float64 {
	z := math.Abs(c.widthsPast(ms))
	return math.Log(c.Max/Millis(c.Width)) - z - 2*math.Log1p(math.Exp(-z))
}

func (c Sigmoid) widthsPast(ms float64) float64 { return (ms - Millis(c.Midpoint)) / Millis(c.Width) }

func (c Sigmoid) validate() error {
	switch {
	case c.Width <= 0:
		return fmt.Errorf("width is %v, but must be above 0", c.Width)
	case c.Midpoint < 0:
		return fmt.Errorf("midpoint is %v, but must be 0 or more", c.Midpoint)
	}
	return atLeastZero("max", c.Max)
}

// Point is one corner of a [Points] curve.
type Point struct {
	Delay time.Duration
	Cost  float64
}

// Points joins its points with straight lines, and is flat before the first and after the last.
type Points []Point

// Cost implements [Curve].
func (c Points) Cost(ms float64) float64 {
	from, to, slope := c.segment(ms)
	// Rounding must not carry the line above the next corner, from where it would fall.
	return min(from.Cost+slope*(ms-Millis(from.Delay)), to.Cost)
}

// LogSlope implements [Curve]. At a corner it is that of the line to the right.
func (c Points) LogSlope(ms float64) float64 {
	_, _, slope := c.segment(ms)
	return math.Log(slope)
}

func (c Points) segment(ms float64) (from, to Point, slope float64) {
	next := sort.Search(len(c), func(i int) bool { return Millis(c[i].Delay) > ms })
	if next == 0 || next == len(c) {
		end := c[max(next-1, 0)]
		return end, end, 0
	}
	from, to = c[next-1], c[next]
	return from, to, (to.Cost - from.Cost) / Millis(to.Delay-from.Delay)
}

func (c Points) validate() error {
	if len(c) < 2 {
		return errors.New("points needs at least two points")
	}
	// Policies look at every point when they decide.
	const most = 1000
	if len(c) > most {
		return fmt.Errorf("there are %d points, and the limit is %d", len(c), most)
	}
	for i, p := range c {
		switch {
		case p.Delay < 0 || !finite(p.Cost):
			return fmt.Errorf("point %d needs a delay of 0 or more and a finite cost", i+1)
		case i == 0:
		case p.Delay <= c[i-1].Delay:
			return fmt.Errorf("point %d is at %v, but must come after %v", i+1, p.Delay, c[i-1].Delay)
		case p.Cost < c[i-1].Cost:
			return fmt.Errorf("the cost falls from %v to %v at point %d", c[i-1].Cost, p.Cost, i+1)
		case !finite((p.Cost - c[i-1].Cost) / Millis(p.Delay-c[i-1].Delay)):
			return fmt.Errorf("the slope up to point %d overflows", i+1)
		}
	}
	return nil
}
