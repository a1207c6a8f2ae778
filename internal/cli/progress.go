package cli

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Work that ends within one period shows no progress.
const (
	barPeriod = 250 * time.Millisecond
	logPeriod = 5 * time.Second
)

// progress shows how far long work has come: as a bar on a terminal, and elsewhere in the log.
type progress struct {
	// done and total may be set from any goroutine. A total below 1 is unknown.
	done, total atomic.Int64
	// stop takes the progress off the screen. It may be called again.
	stop func()
}

// showProgress starts to show work such as "simulating", counted in units such as "jobs".
func (a *app) showProgress(work, units string) *progress {
	p := &progress{stop: func() {}}
	if a.quiet {
		return p
	}
	began, period := time.Now(), logPeriod
	show := func() { a.log.Info().Int64(units, p.done.Load()).Int64("of", max(p.total.Load(), 0)).Msg(work) }
	if a.stderr.terminal {
		period, show = barPeriod, func() { a.stderr.setStatus(work + " " + bar(p.done.Load(), p.total.Load(), units, time.Since(began))) }
	}
	stopped := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for tick := time.Tick(period); ; show() {
			select {
			case <-tick:
			case <-stopped:
				return
			}
		}
	})
	p.stop = sync.OnceFunc(func() {
		close(stopped)
		showing.Wait()
		a.stderr.setStatus("")
	})
	return p
}

func (p *progress) set(done, total int64) {
	p.done.Store(done)
	p.total.Store(total)
}

func bar(done, total int64, units string, elapsed time.Duration) string {
	const width = 20
	elapsed = elapsed.Truncate(time.Second)
	if total < 1 {
		return fmt.Sprintf("%d %s, %v", done, units, elapsed)
	}
	share := min(float64(done)/float64(total), 1)
	return fmt.Sprintf("[%-*s] %3.0f%%  %d of %d %s, %v", width, strings.Repeat("=", int(share*width)), 100*share, done, total, units, elapsed)
}
