package journal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A checkpoint is the state after some message of the log, stored under that message's sequence.
// That state is the same whoever works it out, so any process may store one and trim up to it.
// The latest is never deleted.

// transferTimeout limits the upload or download of one checkpoint or value.
const transferTimeout = 2 * time.Minute

// SaveCheckpoint stores what write writes as the state after message seq, and returns its size.
func (l *Log) SaveCheckpoint(ctx context.Context, seq uint64, write func(io.Writer) error) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	seqs, err := l.listCheckpoints(ctx)
	if err != nil {
		return 0, err
	}
	if len(seqs) > 0 && seqs[len(seqs)-1] >= seq {
		return 0, nil
	}
	chunk := min(l.maxBody(), 512<<10)
	in, out := io.Pipe()
	defer in.Close()
	go func() {
		buffered := bufio.NewWriterSize(out, chunk)
		err := write(buffered)
		out.CloseWithError(errors.Join(err, buffered.Flush()))
	}()
	meta := jetstream.ObjectMeta{Name: strconv.FormatUint(seq, 10), Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunk)}}
	info, err := l.checkpoints.Put(ctx, meta, in)
	if err != nil {
		return 0, err
	}
	// The one before stays, for any process that is reading it now.
	for _, old := range seqs[:max(len(seqs)-1, 0)] {
		if err := l.deleteObject(ctx, kindCheckpoints, strconv.FormatUint(old, 10)); err != nil {
			return 0, err
		}
	}
	return int64(info.Size), nil
}

// LoadCheckpoint passes the latest checkpoint to read, if it is of message atLeast or a later one.
// read may be called again if the transfer fails.
func (l *Log) LoadCheckpoint(ctx context.Context, atLeast uint64, read func(io.Reader) error) (found bool, err error) {
	err = l.persist(ctx, "reading the checkpoint", func(limited context.Context) error {
		seqs, err := l.listCheckpoints(limited)
		if found = len(seqs) > 0 && seqs[len(seqs)-1] >= atLeast; err != nil || !found {
			return err
		}
		latest := seqs[len(seqs)-1]
		info, err := l.info(limited)
		if err != nil {
			return err
		}
		if info.State.LastSeq < latest {
			return fmt.Errorf("%w: it ends at message %d, but there is a checkpoint of message %d", ErrLost, info.State.LastSeq, latest)
		}
		ctx, cancel := context.WithTimeout(ctx, transferTimeout)
		defer cancel()
		object, err := l.checkpoints.Get(ctx, strconv.FormatUint(latest, 10))
		if err != nil {
			return err
		}
		defer object.Close()
		return read(object)
	})
	return found, err
}

func (l *Log) listCheckpoints(ctx context.Context) ([]uint64, error) {
	objects, err := listObjects(ctx, l.checkpoints)
	var seqs []uint64
	for _, object := range objects {
		if seq, err := strconv.ParseUint(object.Name, 10, 64); err == nil {
			seqs = append(seqs, seq)
		}
	}
	slices.Sort(seqs)
	return seqs, err
}

// Trim removes the messages up to a position that a checkpoint covers, but for each slot's last.
// from is the position of the trim before, if known, and saves work on slots that have not moved.
func (l *Log) Trim(ctx context.Context, from, to Position) error {
	oldest := to.Seq
	for _, tail := range to.Tails {
		oldest = min(oldest, tail.Seq)
	}
	// A sequence of 1 would trim nothing, and the broker takes 0 to mean everything.
	if oldest > 1 {
		if err := l.stream.Purge(ctx, jetstream.WithPurgeSequence(oldest)); err != nil {
			return err
		}
	}
	for _, slot := range slices.Sorted(maps.Keys(to.Tails)) {
		if last := to.Tails[slot].Seq; last > oldest && last > from.Tails[slot].Seq {
			if err := l.stream.Purge(ctx, jetstream.WithPurgeSubject(slot), jetstream.WithPurgeSequence(last)); err != nil {
				return err
			}
		}
	}
	return nil
}
