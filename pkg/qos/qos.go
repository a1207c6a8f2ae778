// Package qos holds the cost curves that say how much a job's delay hurts.
//
// A curve maps a delay in milliseconds to a cost. It never falls, and lower is better.
package qos

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Curve is one of [Linear], [Convex], [Concave], [Sigmoid] and [Points].
// The set is closed because curves are stored with the jobs that they price.
type Curve interface {
	// Cost is the cost of a delay of ms milliseconds, for ms ≥ 0.
	Cost(ms float64) float64
	// LogSlope is the natural logarithm of the derivative of Cost, and -Inf where Cost is flat.
	// Policies compare logarithms because the slopes themselves underflow at ages of seconds.
	LogSlope(ms float64) float64

	validate() error
}

// horizonMS is the longest delay that a time.Duration holds. A valid curve is finite up to it.
const horizonMS = float64(math.MaxInt64) / 1e6

// Validate reports why c is not a usable curve: it falls, or gives NaN or infinity.
func Validate(c Curve) error {
	switch c.(type) {
	case Linear, Convex, Concave, Sigmoid, Points:
	case nil:
		return errors.New("there is no curve")
	default: // a pointer to a curve, or a type that embeds one, could not be stored
		return fmt.Errorf("the curve is a %T, but must be a value of one of this package's types", c)
	}
	if err := c.validate(); err != nil {
		return err
	}
	// Curves never fall, so the two ends bound every value between them.
	if !finite(c.Cost(0)) {
		return errors.New("the cost of no delay is not a finite number")
	}
	if !finite(c.Cost(horizonMS)) {
		return errors.New("the cost of a long delay overflows; use a smaller scale or power")
	}
	if !(c.LogSlope(0) < math.Inf(1)) {
		return errors.New("the slope overflows; use a smaller scale or max")
	}
	return nil
}

// Default is the curve of a flow that states none: a sigmoid of height 1 at the target and a
// tenth of it wide or, for a target of 0, the delay itself.
func Default(target time.Duration) Curve {
	if target <= 0 {
		return Linear{Slope: 1}
	}
	return Sigmoid{Max: 1, Midpoint: target, Width: max(target/10, 1)}
}

// Millis converts a duration to the unit that curves take.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func atLeastZero(key string, x float64) error {
	if !finite(x) || x < 0 {
		return fmt.Errorf("%s is %v, but must be a finite number of 0 or more, so that cost never falls", key, x)
	}
	return nil
}

func above(key string, x, floor float64) error {
	if !finite(x) || x <= floor {
		return fmt.Errorf("%s is %v, but must be a finite number above %v", key, x, floor)
	}
	return nil
}
