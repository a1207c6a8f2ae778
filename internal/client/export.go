package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/weir/weir/internal/api"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/record"
	"github.com/weir/weir/pkg/msg"
)

// Export writes the ended jobs that are still kept as a trace, and returns their number.
// The filter's Limit, unless it is 0, keeps to that many of the latest.
func (c *Client) Export(ctx context.Context, w io.Writer, f api.Filter) (int, error) {
	jobs, err := c.ended(ctx, f)
	if err != nil {
		return 0, err
	}
	slices.SortFunc(jobs, func(a, b *ledger.Job) int {
		return cmp.Or(cmp.Compare(a.Arrived, b.Arrived), cmp.Compare(a.Seq, b.Seq))
	})
	trace := record.NewTrace(w, record.Unknown)
	for _, j := range jobs {
		trace.Add(j)
	}
	return len(jobs), trace.Close(nil)
}

// ended fetches the jobs that passed the gate and have ended.
func (c *Client) ended(ctx context.Context, f api.Filter) (jobs []*ledger.Job, err error) {
	var decoder msg.Decoder
	for most := f.Limit; ; {
		if f.Limit = api.MaxPage; most != 0 {
			f.Limit = min(most-len(jobs), api.MaxPage)
		}
		page, err := ask[api.History](ctx, c, api.Question{Op: api.OpHistory, Filter: f})
		if err != nil {
			return nil, err
		}
		records, err := decoder.Decode(nil, page.Records)
		if err != nil {
			return nil, fmt.Errorf("reading the histories of ended jobs: %w", err)
		}
		jobs = append(jobs, slices.DeleteFunc(ledger.Rebuild(records), func(j *ledger.Job) bool { return j.Round == nil })...)
		if f.After = page.Next; page.Next == "" || most != 0 && len(jobs) >= most {
			return jobs, nil
		}
	}
}
