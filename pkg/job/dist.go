package job

import (
	"fmt"
	"math"
	"time"
)

// DistKind names a family of distributions.
type DistKind uint8

// The families of a [Dist]. Their numbers are stored, and never change.
const (
	Constant    DistKind = iota // always Mean
	Exponential                 // Mean
	Uniform                     // Min and Max
	Lognormal                   // Mean, and Shape as the sigma of the logarithm
	Pareto                      // Mean and Shape
)

// Dist is a distribution of task times. The zero Dist is always 0s.
type Dist struct {
	Kind           DistKind
	Mean, Min, Max time.Duration
	Shape          float64
}

// Exactly is the distribution that always gives d.
func Exactly(d time.Duration) Dist { return Dist{Mean: d} }

// Average is the distribution's mean, whatever its kind.
func (d Dist) Average() time.Duration {
	if d.Kind == Uniform {
		return d.Min + (d.Max-d.Min)/2
	}
	return d.Mean
}

// Support gives the least and the greatest draw. If bounded is false there is no greatest.
func (d Dist) Support() (least, greatest time.Duration, bounded bool) {
	switch {
	case d.Kind == Uniform:
		return d.Min, d.Max, true
	case d.Kind == Constant, d.Mean == 0, d.Kind == Lognormal && d.Shape == 0:
		return d.Mean, d.Mean, true
	}
	return d.Quantile(0), 0, false
}

// Quantile is the time that a fraction p of draws fall below, for p in [0, 1).
// It is at most [MaxDuration].
func (d Dist) Quantile(p float64) time.Duration {
	ns := float64(d.Mean)
	switch d.Kind {
	case Constant:
		return d.Mean
	case Exponential:
		ns *= -math.Log(1 - p)
	case Uniform:
		return min(d.Min+time.Duration(p*float64(d.Max-d.Min)+0.5), d.Max)
	case Lognormal:
		if d.Shape == 0 {
			return d.Mean
		}
		ns *= math.Exp(d.Shape*math.Sqrt2*math.Erfinv(2*p-1) - d.Shape*d.Shape/2)
	case Pareto:
		ns *= (d.Shape - 1) / d.Shape * math.Pow(1-p, -1/d.Shape)
	}
	return time.Duration(min(ns+0.5, float64(MaxDuration)))
}

// Validate reports why d is not a distribution with a finite mean.
func (d Dist) Validate() error {
	const maxSigma = 10
	for _, t := range [...]time.Duration{d.Mean, d.Min, d.Max} {
		if err := checkDuration(t); err != nil {
			return err
		}
	}
	switch {
	case d.Kind > Pareto:
		return fmt.Errorf("has the unknown kind %d", d.Kind)
	case d.Kind == Uniform && d.Min > d.Max:
		return fmt.Errorf("min is %v, which is more than max, %v", d.Min, d.Max)
	case d.Kind == Lognormal && !(d.Shape >= 0 && d.Shape <= maxSigma):
		return fmt.Errorf("sigma is %v, but must be from 0 to %d", d.Shape, maxSigma)
	case d.Kind == Pareto && (!(d.Shape > 1) || math.IsInf(d.Shape, 0)):
		return fmt.Errorf("shape is %v, but must be a finite number above 1, or there is no mean", d.Shape)
	}
	return nil
}
