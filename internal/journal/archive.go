package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/pkg/msg"
)

// Archive stores a body of histories, and returns the messages that hold it. It needs no fence:
// a copy that no record in the log refers to is never read.
func (l *Log) Archive(ctx context.Context, failed bool, epoch uint64, body []byte) (messages []uint64, err error) {
	for len(body) > 0 {
		n := min(len(body), l.maxBody())
		frame := msg.Frame{Epoch: epoch, Number: uint64(len(messages)), Kind: msg.Part, Body: body[:n]}
		if body = body[n:]; len(body) == 0 {
			frame.Kind = msg.Commit
		}
		data := frame.Append(make([]byte, 0, n+msg.FrameOverhead))
		err := l.persist(ctx, "writing to the archive", func(ctx context.Context) error {
			ack, err := l.js.Publish(ctx, l.Subjects.Archive(failed), data)
			if err == nil {
				messages = append(messages, ack.Sequence)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return messages, nil
}

// ReadArchive returns the records that were archived, or [ErrGone].
func (l *Log) ReadArchive(ctx context.Context, a *msg.Archived) ([]msg.Record, error) {
	var body []byte
	for _, seq := range a.Messages {
		m, err := l.archives[a.Failed].GetMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			err = ErrGone
		}
		if err != nil {
			return nil, fmt.Errorf("reading message %d of the archive: %w", seq, err)
		}
		frame, err := msg.ParseFrame(m.Data)
		if err != nil {
			return nil, fmt.Errorf("reading message %d of the archive: %w", seq, err)
		}
		body = append(body, frame.Body...)
	}
	return new(msg.Decoder).Decode(nil, body)
}

// TrimArchive removes an archive's messages before the given one.
func (l *Log) TrimArchive(ctx context.Context, failed bool, before uint64) error {
	if before <= 1 {
		return nil
	}
	return l.archives[failed].Purge(ctx, jetstream.WithPurgeSequence(before))
}
