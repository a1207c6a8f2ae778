package main

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// frames is the limit of Weir's design. Each step of a chain copies fixed records to its own subject,
// with one fenced message in flight. Nothing is decoded, scheduled, indexed, reported or archived.
type frames struct {
	*progress
	js jetstream.JetStream
	// inboxes hold the frames that each writer has yet to copy. The first writer is the submitter.
	inboxes []chan []byte
}

const frameRecords = 2500

func (r *rig) frames(ctx context.Context, jobs int, s storage, fail context.CancelCauseFunc) (_ *frames, err error) {
	f := &frames{progress: newProgress(chain, jobs)}
	if _, f.js, err = r.jetStream(ctx, s); err != nil {
		return nil, err
	}
	stream, err := f.js.CreateStream(ctx, jetstream.StreamConfig{Name: "FRAMES", Subjects: []string{"*"}, Replicas: s.replicas})
	if err != nil {
		return nil, err
	}
	for writer := range len(chain.needs) + 1 {
		inbox := make(chan []byte, jobs/frameRecords+1)
		f.inboxes = append(f.inboxes, inbox)
		go func() { fail(f.write(ctx, strconv.Itoa(writer), inbox)) }()
	}
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, err
	}
	consuming, err := consumer.Consume(f.read, jetstream.PullMaxBytes(16<<20))
	if err != nil {
		return nil, err
	}
	r.onClose(consuming.Stop)
	return f, nil
}

func (f *frames) write(ctx context.Context, subject string, inbox <-chan []byte) error {
	for last := uint64(0); ; {
		select {
		case frame := <-inbox:
			ack, err := f.js.Publish(ctx, subject, frame, jetstream.WithExpectLastSequencePerSubject(last))
			if err != nil {
				return err
			}
			last = ack.Sequence
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *frames) read(m jetstream.Msg) {
	if writer, _ := strconv.Atoi(m.Subject()); writer+1 < len(f.inboxes) {
		f.inboxes[writer+1] <- m.Data()
		return
	}
	for range len(m.Data()) / len(payload) {
		f.reached <- struct{}{}
	}
}

func framesThroughput(s storage) batchRun {
	return func(ctx context.Context, jobs int) (time.Duration, error) {
		return withRig(func(r *rig) (time.Duration, error) {
			ctx, fail := context.WithCancelCause(ctx)
			defer fail(nil)
			f, err := r.frames(ctx, jobs, s, fail)
			if err != nil {
				return 0, err
			}
			full, began := make([]byte, frameRecords*len(payload)), time.Now()
			for left := jobs; left > 0; left -= frameRecords {
				f.inboxes[0] <- full[:min(left, frameRecords)*len(payload)]
			}
			err = f.await(ctx, jobs)
			return time.Since(began), err
		})
	}
}
