package policy

import (
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/qos"
)

// newMarginalCost serves the highest μ·q′(T + ω): the cost that a job would add in the next moment,
// were it T old and ω from its end, for each unit of time that its task is expected to take.
func newMarginalCost(spec Spec, setting Setting) Policy {
	omega := serviceAhead
	switch spec.Options["feedback"] {
	case "none":
		omega = func(*Step, job.Time) time.Duration { return 0 }
	case "measured":
		omega = measuredAhead
	}
	if spec.Options["ordered"] == "true" {
		return newOrdered(spec, setting, omega)
	}
	p := newIndexed(spec, setting)
	p.ahead = omega
	p.slope = func(_ *Step, c qos.Curve, ahead time.Duration) slope { return plainSlope(c, ahead) }
	return p
}

func serviceAhead(s *Step, now job.Time) time.Duration {
	if heard := s.heard(now); heard != nil {
		return heard.Service
	}
	return s.Remaining
}

func measuredAhead(s *Step, now job.Time) time.Duration {
	if heard := s.heard(now); heard != nil {
		return heard.Measured
	}
	return s.Remaining
}
