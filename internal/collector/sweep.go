package collector

import (
	"context"
	"time"

	"github.com/weir/weir/internal/journal"
	"github.com/weir/weir/pkg/job"
)

const (
	sweepCheckEvery = 2 * time.Second
	sweepEvery      = 10 * time.Minute
	// unclaimedFor protects a value that has been stored and whose record is still on its way.
	unclaimedFor = time.Hour
	// Past crowded, the values of completed jobs make way, oldest first, until only roomy is used.
	crowded, roomy = 0.4, 0.25
)

// sweep deletes the large values that no job refers to any more.
func (t *term) sweep(ctx context.Context) {
	var swept time.Time
	for journal.Sleep(ctx, sweepCheckEvery) {
		usage, err := t.log.ValueUsage(ctx)
		if err == nil && usage.Bytes > 0 && (usage.Over(crowded) || time.Since(swept) > sweepEvery) {
			swept, err = time.Now(), t.sweepOnce(ctx, usage)
		}
		if err != nil && ctx.Err() == nil {
			t.log.Log.Debug().Err(err).Msg("large values could not be swept")
		}
	}
}

func (t *term) sweepOnce(ctx context.Context, usage journal.Usage) error {
	stored, err := t.log.Values.List(ctx)
	if err != nil {
		return err
	}
	if err := t.replica.Sync(ctx); err != nil {
		return err
	}
	needed, makeWay := t.references(), usage.Over(crowded)
	for _, v := range stored {
		need, referred := needed[v.Name]
		expired := !referred && t.log.Clock.Wall().Sub(job.Time(v.At.UnixNano())) > unclaimedFor
		if expired || referred && !need && makeWay && usage.Over(roomy) {
			if err := t.log.DeleteValue(ctx, v.Name); err != nil {
				return err
			}
			usage.Bytes -= v.Bytes
		}
	}
	return nil
}

// references maps the name of each value that a job refers to, to whether it may yet be needed to
// run a task. That holds for pending jobs, and for failed ones, which can be retried.
func (t *term) references() map[string]bool {
	t.replica.Lock()
	defer t.replica.Unlock()
	needed := map[string]bool{}
	t.replica.Index.Values(false, func(name string) { needed[name] = false })
	t.replica.Index.Values(true, func(name string) { needed[name] = true })
	for j := range t.replica.Ledger.All {
		for name := range j.StoredValues {
			needed[name] = true
		}
	}
	return needed
}
