// Agent answers questions about a shop's orders. They come from a stream, and each goes round
// between a model and its tools until there is an answer to publish.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir"
)

//go:embed agent.yaml
var pipelineFile string

type question struct{ conversation, text string }

func main() {
	log.SetFlags(0)
	questions := []question{
		{"chat-1", "Where is order 17?"},
		{"chat-1", "Thanks!"},
		{"chat-2", "Has order 23 shipped?"},
		{"chat-3", "What about order 99?"},
	}
	if err := run(context.Background(), questions, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, questions []question, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	modelAPI := httptest.NewServer(http.HandlerFunc(serveModel))
	defer modelAPI.Close()
	nc, stop, err := startBroker()
	if err != nil {
		return err
	}
	defer stop()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	answers, err := createStreams(ctx, js)
	if err != nil {
		return err
	}

	// Those who ask know nothing of Weir, which need not even be running.
	for _, q := range questions {
		if err := ask(ctx, js, q); err != nil {
			return err
		}
	}

	pipeline, err := weir.Parse(pipelineFile)
	if err = errors.Join(err, os.Setenv("MODEL_URL", modelAPI.URL)); err != nil {
		return err
	}
	service, err := weir.Start(ctx, pipeline, weir.Config{Conn: nc, Handlers: weir.Handlers{"act": weir.Func(act)}})
	if err != nil {
		return err
	}
	defer service.Close()

	for range questions {
		answer, err := answers.Next(jetstream.FetchContext(ctx))
		if err != nil {
			return fmt.Errorf("waiting for an answer: %w", err)
		}
		fmt.Fprintf(out, "%s: %s\n", answer.Subject(), answer.Data())
	}
	return nil
}

// createStreams returns a reader of the answers.
func createStreams(ctx context.Context, js jetstream.JetStream) (jetstream.Consumer, error) {
	for name, subject := range map[string]string{"QUESTIONS": "questions.>", "ANSWERS": "answers.>"} {
		if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}}); err != nil {
			return nil, err
		}
	}
	return js.CreateConsumer(ctx, "ANSWERS", jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: time.Minute})
}

func ask(ctx context.Context, js jetstream.JetStream, q question) error {
	body, err := json.Marshal(transcript{Question: q.text})
	if err != nil {
		return err
	}
	_, err = js.PublishMsg(ctx, &nats.Msg{Subject: "questions." + q.conversation, Header: nats.Header{"Weir-Key": {q.conversation}}, Data: body})
	return err
}

// startBroker stands in for the NATS that a shop would have already.
func startBroker() (nc *nats.Conn, stop func(), err error) {
	dir, err := os.MkdirTemp("", "agent-")
	if err != nil {
		return nil, nil, err
	}
	broker, err := server.NewServer(&server.Options{JetStream: true, StoreDir: dir, DontListen: true, NoSigs: true})
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	broker.Start()
	stop = func() {
		nc.Close()
		broker.Shutdown()
		os.RemoveAll(dir)
	}
	if nc, err = nats.Connect("", nats.InProcessServer(broker)); err != nil {
		stop()
		return nil, nil, err
	}
	return nc, stop, nil
}
