package main

import (
	"context"
	"time"

	"github.com/weir/weir"
)

// policiesSuite has two flows with different targets, and one worker a server, so that each policy
// has thousands of tasks to choose from.
func policiesSuite(ctx context.Context) error {
	c := contest{title: "Policies, live", columns: []string{"tasks/s"}, base: "fifo"}
	for _, policy := range []string{"fifo", "lifo", "lis", "priority", "deadline", "marginal-cost", "lookahead", "shares", "auto"} {
		p := &weir.Pipeline{Policy: policy, Flows: []weir.Flow{chain.flow("interactive", apart.server), chain.flow("batch", apart.server)}}
		p.Flows[0].Target, p.Flows[0].Priority, p.Flows[1].Target = 200*time.Millisecond, 1, 2*time.Second
		c.rows = append(c.rows, row{name: policy, measure: tasksPerSecond(len(chain.needs), weirThroughput(p, syncEachSecond, weirBatch))})
	}
	return c.run(ctx)
}
