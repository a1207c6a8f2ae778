package policy

import "github.com/weir/weir/pkg/job"

// withBackground keeps background flows from a policy and its guard, and serves them, oldest job
// first, when nothing else waits.
type withBackground struct {
	foreground, background Policy
	urgent                 int
}

func (p *withBackground) Add(t *Task) {
	if t.Step.Flow.Background {
		p.background.Add(t)
		return
	}
	p.urgent++
	p.foreground.Add(t)
}

func (p *withBackground) Remove(t *Task) {
	if t.Step.Flow.Background {
		p.background.Remove(t)
		return
	}
	p.urgent--
	p.foreground.Remove(t)
}

func (p *withBackground) Next(now job.Time) *Task {
	if p.urgent > 0 {
		return p.foreground.Next(now)
	}
	return p.background.Next(now)
}
