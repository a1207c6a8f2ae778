package testenv_test

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/testenv"
)

func storeOneMessage(t *testing.T, nc *nats.Conn, replicas int) {
	t.Helper()
	js, _ := jetstream.New(nc)
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Replicas: replicas}); err != nil {
		t.Fatal(err)
	}
	if _, err := js.Publish(t.Context(), "S", []byte("kept")); err != nil {
		t.Fatal(err)
	}
}

func wantOneMessage(t *testing.T, nc *nats.Conn) {
	t.Helper()
	js, _ := jetstream.New(nc)
	ack, err := js.Publish(t.Context(), "S", nil, jetstream.WithRetryAttempts(40))
	if err != nil || ack.Sequence != 2 {
		t.Fatalf("the next message got %+v, %v; want sequence 2", ack, err)
	}
}

func TestRestartKeepsPortAndData(t *testing.T) {
	b := testenv.NewBroker(t)
	storeOneMessage(t, b.Connect(), 1)
	b.Stop()
	if nc, err := nats.Connect(b.URL()); err == nil {
		nc.Close()
		t.Fatal("a stopped broker took a client")
	}
	b.Restart()
	wantOneMessage(t, b.Connect())
}

func TestClusterOutlivesItsLeader(t *testing.T) {
	c := testenv.NewCluster(t, 3)
	if want := c.Broker(0).URL() + "," + c.Broker(1).URL() + "," + c.Broker(2).URL(); c.URL() != want {
		t.Errorf("the cluster is at %s, want %s", c.URL(), want)
	}
	storeOneMessage(t, c.Connect(), 3)
	first := c.Leader("S")
	first.Stop()
	if c.Leader("S").URL() == first.URL() {
		t.Fatal("a stopped broker still leads")
	}
	first.Restart()
	wantOneMessage(t, c.Leader("S").Connect())
}
