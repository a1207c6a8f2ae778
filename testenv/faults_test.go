package testenv_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

func TestAPipelineKeepsItsPromiseThroughFaultsAndACrash(t *testing.T) {
	t.Parallel()
	p, err := weir.Parse(`{name: sums, flows: {f: {tasks: {a: {server: s, handler: next}, b: {server: t, handler: next, after: [a]}}}}}`)
	if err != nil {
		t.Fatal(err)
	}
	broker, audit := testenv.NewAuditedBroker(t, p)
	start := func(url string) *weir.Service {
		nc, err := nats.Connect(url, nats.Timeout(time.Minute))
		if err != nil {
			t.Fatal(err)
		}
		service, err := weir.Start(t.Context(), p, weir.Config{
			Conn: nc, Grace: time.Millisecond, Logger: slog.New(slog.DiscardHandler),
			Handlers: weir.Handlers{"next": weir.Func(func(_ context.Context, n int) (int, error) { return n + 1, nil })},
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			nc.Close()
			_ = service.Close() // it has lost its broker
		})
		return service
	}
	proxy := testenv.NewProxy(t, broker, 1)
	first := start(proxy.URL())
	proxy.Set(testenv.Faults{Drop: 0.1, LoseAck: 0.1, Delay: 0.1, Duplicate: 0.1})
	var ids []string
	for proxy.Injected() < 20 {
		receipt, err := first.Submit(t.Context(), weir.Job{Flow: "f", Data: 40})
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, receipt.ID)
	}
	audit.Acknowledged(ids...)
	proxy.Crash()

	second := start(broker.URL())
	audit.Check()
	for _, id := range ids {
		if result, err := second.Wait(t.Context(), id); err != nil || result.Output.String() != "42" {
			t.Errorf("job %s gave %v, %v", id, result.Output, err)
		}
	}
}

func TestAPausedProxyHoldsTrafficUntilItResumes(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewBroker(t), 1)
	nc, err := nats.Connect(proxy.URL(), nats.Timeout(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	proxy.Pause()
	if nc.FlushTimeout(20*time.Millisecond) == nil {
		t.Error("the broker answered through a paused proxy")
	}
	proxy.Resume()
	if err := nc.FlushTimeout(time.Minute); err != nil {
		t.Error(err)
	}
}
