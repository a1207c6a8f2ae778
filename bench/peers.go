package main

import (
	"context"
	"slices"
)

const queueName = "Work queue"

func throughputSuite(ctx context.Context) error {
	for _, s := range []shape{chain, diamond} {
		rows := append(brokerRows(s, syncEachSecond),
			row{"River", riverLoses, tasksPerSecond(len(s.needs), riverThroughput(s))},
			row{"BullMQ", bullLoses, tasksPerSecond(len(s.needs), bullThroughput(s))},
		)
		if err := (contest{"Throughput of a " + s.name, []string{"tasks/s"}, rows, queueName}).run(ctx); err != nil {
			return err
		}
	}
	return nil
}

func durableSuite(ctx context.Context) error {
	for _, s := range []shape{chain, diamond} {
		for _, c := range []contest{
			{title: "A " + s.name + ", with a sync on each commit", rows: brokerRows(s, syncEachCommit)},
			{title: "A " + s.name + ", with three replicas", rows: brokerRows(s, threeReplicas)},
		} {
			c.columns, c.base = []string{"tasks/s"}, queueName
			if err := c.run(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// brokerRows are the systems that run on NATS.
func brokerRows(s shape, st storage) []row {
	tasks := len(s.needs)
	rows := []row{
		{together.name, st.loses, tasksPerSecond(tasks, weirThroughput(s.pipeline(together), st, weirBatch))},
		{apart.name, st.loses, tasksPerSecond(tasks, weirThroughput(s.pipeline(apart), st, weirBatch))},
		{queueName, st.loses, tasksPerSecond(tasks, queueThroughput(s, st))},
	}
	if s.name == chain.name {
		rows = append(rows, row{"Bare frames", st.loses, tasksPerSecond(tasks, framesThroughput(st))})
	}
	return rows
}

func latencySuite(ctx context.Context) error {
	quantiles := func(measure func(context.Context) ([]float64, error)) func(context.Context) ([]float64, error) {
		return func(ctx context.Context) ([]float64, error) {
			times, err := measure(ctx)
			if err != nil {
				return nil, err
			}
			slices.Sort(times)
			return []float64{quantile(times, 0.5), quantile(times, 0.99)}, nil
		}
	}
	return contest{"Idle latency of a chain, up to the call of its last handler", []string{"p50 ms", "p99 ms"}, []row{
		{together.name, syncEachSecond.loses, quantiles(together.latency)},
		{apart.name, syncEachSecond.loses, quantiles(apart.latency)},
		{queueName, syncEachSecond.loses, quantiles(queueLatency)},
		{"River", "a power cut loses 0.6 s", quantiles(riverLatency)},
		{"BullMQ", bullLoses, quantiles(bullLatency)},
	}, "BullMQ"}.run(ctx)
}
