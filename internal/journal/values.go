package journal

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/pkg/job"
)

// InlineBytes is the size of the largest value that goes in the log itself. Every process reads
// the whole log, so larger ones are stored aside, first, and passed by name.
const InlineBytes = 16 << 10

// Values is the store of large payloads and outputs.
type Values struct{ store jetstream.ObjectStore }

// Store returns v as it should go in the log.
func (s *Values) Store(ctx context.Context, v job.Value) (job.Value, error) {
	if v.Stored || len(v.Bytes) <= InlineBytes {
		return v, nil
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	name := rand.Text()
	if _, err := s.store.PutBytes(ctx, name, v.Bytes); err != nil {
		return job.Value{}, fmt.Errorf("storing a value of %d bytes (see limits.value_bytes): %w", len(v.Bytes), err)
	}
	return job.Value{Bytes: []byte(name), Binary: v.Binary, Stored: true}, nil
}

// Load returns v with its bytes, or [ErrGone].
func (s *Values) Load(ctx context.Context, v job.Value) (job.Value, error) {
	if !v.Stored {
		return v, nil
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	bytes, err := s.store.GetBytes(ctx, string(v.Bytes))
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		err = ErrGone
	}
	if err != nil {
		return job.Value{}, fmt.Errorf("loading a stored value: %w", err)
	}
	return job.Value{Bytes: bytes, Binary: v.Binary}, nil
}

// StoredValue describes one value in the store.
type StoredValue struct {
	Name  string
	Bytes int64
	At    time.Time
}

// List describes the stored values, oldest first.
func (s *Values) List(ctx context.Context) ([]StoredValue, error) {
	objects, err := listObjects(ctx, s.store)
	values := make([]StoredValue, len(objects))
	for i, o := range objects {
		values[i] = StoredValue{Name: o.Name, Bytes: int64(o.Size), At: o.ModTime}
	}
	slices.SortFunc(values, func(a, b StoredValue) int { return a.At.Compare(b.At) })
	return values, err
}

// DeleteValue removes a stored value.
func (l *Log) DeleteValue(ctx context.Context, name string) error {
	return l.deleteObject(ctx, kindValues, name)
}

func listObjects(ctx context.Context, store jetstream.ObjectStore) ([]*jetstream.ObjectInfo, error) {
	objects, err := store.List(ctx)
	if errors.Is(err, jetstream.ErrNoObjectsFound) {
		return nil, nil
	}
	return objects, err
}

// deleteObject purges an object's chunks and description. The client's own Delete leaves a marker
// for ever, and needs room to write it, which a full store does not have.
func (l *Log) deleteObject(ctx context.Context, kind, name string) error {
	store := l.checkpoints
	if kind == kindValues {
		store = l.Values.store
	}
	info, err := store.GetInfo(ctx, name)
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	stream, err := l.js.Stream(ctx, bucketStream(kind, l.Name))
	if err != nil {
		return err
	}
	prefix := "$O." + info.Bucket
	if err := stream.Purge(ctx, jetstream.WithPurgeSubject(prefix+".C."+info.NUID)); err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(prefix+".M."+base64.URLEncoding.EncodeToString([]byte(name))))
}
