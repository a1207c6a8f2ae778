package injector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nuid"

	"github.com/weir/weir/internal/journal"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/internal/workload"
	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/msg"
)

var (
	// ErrInvalid means that a submission can never be accepted as it is.
	ErrInvalid = errors.New("invalid job")
	// ErrUnknownFlow means that the pipeline has no such flow.
	ErrUnknownFlow = errors.New("unknown flow")
	// ErrState means that a job is not in a state that allows a cancel or a retry.
	ErrState = errors.New("wrong state")
	// ErrInDoubt means that what was asked may or may not be done, and is safe to ask again.
	ErrInDoubt = errors.New("the request is not known to be stored")
	// ErrNotInCharge is the ErrInDoubt of an injector that has stopped, or been replaced.
	ErrNotInCharge = fmt.Errorf("%w, as this injector is no longer in charge", ErrInDoubt)
)

// maxHeaderBytes limits the keys and values of a job's headers together.
const maxHeaderBytes = 16 << 10

// Submission is a job that someone wants run.
type Submission struct {
	// ID makes the submission idempotent. If it is empty the job gets a new one.
	ID, Flow, Key string
	// Data must be valid JSON unless it is Binary. If it is larger than journal.InlineBytes it
	// must have been stored.
	Data    job.Value
	Headers map[string]string
	// Target and Priority replace the flow's, if they are set.
	Target   time.Duration
	Priority *int
	// Arrived and Origin are for a job from a source. Any other arrives as it is submitted.
	Arrived job.Time
	Origin  *msg.Origin
	// Fault, if set, is why the job has been turned away already. It becomes the receipt's error.
	Fault error
}

// Receipt is the answer to a submission.
type Receipt struct {
	ID string
	// Known is set if a job had the id already, so that nothing was added.
	Known bool
	// Err is a *bound.Refusal, or wraps ErrInvalid, ErrUnknownFlow or ErrInDoubt.
	Err error
}

// Submit puts jobs to the gate, in order, and calls done once those that were accepted are durable.
// done must not block. Submit itself blocks while the log is behind.
func (t *term) Submit(ctx context.Context, batch []Submission, done func([]Receipt)) {
	receipts := make([]Receipt, len(batch))
	jobs := make([]*msg.Job, len(batch))
	for i := range batch {
		receipts[i].ID = batch[i].ID
		jobs[i], receipts[i].Err = t.newJob(&batch[i])
	}
	if t.outbox.Len() >= maxUncommitted && t.writer.Refusal() == nil {
		_ = t.outbox.Flush(ctx) // if it failed, so will this batch
	}

	t.replica.Lock()
	t.now = max(t.now, t.log.Clock.Now())
	durable := true
	for i, j := range jobs {
		if j != nil {
			receipts[i] = t.offer(j)
			durable = durable && !t.unseen[j.ID]
		}
	}
	if t.pump.Gate.Waiting() > 0 {
		t.nudge()
	}
	t.replica.Unlock()
	switch refusal := t.writer.Refusal(); {
	case durable:
		done(receipts)
	case refusal != nil: // the wait may be long, and the submitter should know why
		done(inDoubt(receipts, fmt.Errorf("%w, as the broker cannot store anything now: %w", ErrInDoubt, refusal)))
	default:
		t.outbox.Then(func(err error) {
			if err != nil {
				inDoubt(receipts, ErrNotInCharge)
			}
			done(receipts)
		})
	}
}

// inDoubt gives err to the jobs that were accepted, and are not known to be durable.
func inDoubt(receipts []Receipt, err error) []Receipt {
	for i := range receipts {
		receipts[i].Err = cmp.Or(receipts[i].Err, err)
	}
	return receipts
}

// offer puts a job to the gate, unless its id is known. The lock is held.
func (t *term) offer(j *msg.Job) Receipt {
	if t.known(j.ID) {
		return Receipt{ID: j.ID, Known: true}
	}
	return Receipt{ID: j.ID, Err: t.accept(j)}
}

func (t *term) known(id string) bool {
	_, known := t.replica.Index.Find(id)
	return known || t.unseen[id]
}

// accept is admit for a job that counts as rejected if it is refused.
func (t *term) accept(j *msg.Job) error {
	err := t.admit(j)
	if err != nil && !errors.Is(err, ErrNotInCharge) {
		r := workload.Rejection(&j.Job, t.now)
		if sum := t.refused[r.Flow]; sum != nil {
			r.Count, r.Missed = r.Count+sum.Count, r.Missed+sum.Missed
		}
		t.refused[r.Flow] = r
	}
	return err
}

func (t *term) admit(j *msg.Job) error {
	if t.closed || t.writer.Context().Err() != nil {
		return ErrNotInCharge
	}
	j.Arrived = min(cmp.Or(j.Arrived, t.now), t.now)
	refusal := t.noRoom(j.Data.Stored)
	if refusal == nil {
		refusal = t.pump.Offer(j, t.now)
	}
	if refusal != nil {
		return refusal
	}
	t.unseen[j.ID] = true
	return nil
}

func (in *Injector) newJob(s *Submission) (*msg.Job, error) {
	flow := in.flows[s.Flow]
	switch {
	case s.Fault != nil:
		return nil, s.Fault
	case s.Flow == "":
		return nil, fmt.Errorf("%w: flow is missing", ErrInvalid)
	case flow == nil:
		return nil, fmt.Errorf("%w %.100q%s", ErrUnknownFlow, s.Flow, suggest.Hint(s.Flow, slices.Sorted(maps.Keys(in.flows))))
	case flow.Graph == nil:
		return nil, fmt.Errorf("%w: flow %q has no tasks", ErrInvalid, s.Flow)
	}
	if err := s.validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	j := &msg.Job{Job: flow.NewJob(s.ID, s.Arrived), Origin: s.Origin}
	j.Key, j.Data, j.Headers, j.Seed, j.Target = s.Key, s.Data, s.Headers, rand.Uint64(), cmp.Or(s.Target, j.Target)
	if j.ID == "" {
		j.ID = nuid.Next()
	}
	if s.Priority != nil {
		j.Priority = *s.Priority
	}
	return j, nil
}

func (s *Submission) validate() error {
	if len(s.Data.Bytes) > journal.InlineBytes {
		return fmt.Errorf("a payload of %d bytes must be stored before it is submitted", len(s.Data.Bytes))
	}
	return s.validateFields()
}

func (s *Submission) validateFields() error {
	headers := 0
	for key, value := range s.Headers {
		headers += len(key) + len(value)
	}
	switch {
	case len(s.ID) > job.MaxNameBytes:
		return fmt.Errorf("the id is %d bytes long, and the limit is %d", len(s.ID), job.MaxNameBytes)
	case !utf8.ValidString(s.ID) || strings.ContainsFunc(s.ID, unicode.IsControl):
		return fmt.Errorf("the id %q is not printable text", s.ID)
	case len(s.Key) > job.MaxNameBytes:
		return fmt.Errorf("the key is %d bytes long, and the limit is %d", len(s.Key), job.MaxNameBytes)
	case s.Target < 0 || s.Target > job.MaxDuration:
		return fmt.Errorf("the target is %v, but must be from 0s to %v", s.Target, job.MaxDuration)
	case headers > maxHeaderBytes:
		return fmt.Errorf("the headers are %d bytes long, and the limit is %d", headers, maxHeaderBytes)
	}
	return nil
}

// Cancel ends a pending job, and returns once that is in the replica. A job that has been
// cancelled already is left as it is.
func (t *term) Cancel(ctx context.Context, id string) error {
	j, err := t.find(ctx, id)
	if err == nil && j.State == ledger.Pending {
		t.replica.Lock()
		t.now = max(t.now, t.log.Clock.Now())
		t.pump.Gate.Withdraw(j.Seq)
		t.outbox.Add(&msg.Cancel{Seq: j.Seq, At: t.now})
		t.replica.Unlock()
		t.nudge()
		j, err = t.find(ctx, id) // its last outcome may have come first
	}
	if err == nil && j.State != ledger.Cancelled {
		return fmt.Errorf("%w: job %q is %s, so it cannot be cancelled", ErrState, id, j.State)
	}
	return err
}

// Retry runs a failed or cancelled job again, from the tasks that did not succeed.
// A job whose retry is still pending is left as it is.
func (t *term) Retry(ctx context.Context, id string) error {
	j, err := t.find(ctx, id)
	switch {
	case err != nil:
		return err
	case j.State == ledger.Pending && j.Origin != nil && j.Origin.Run > 0:
		return nil
	case j.State == ledger.Pending, j.State == ledger.Completed:
		return fmt.Errorf("%w: job %q is %s, and only a failed or cancelled job can be retried", ErrState, id, j.State)
	case j.Origin != nil && j.Origin.Fault != "":
		return fmt.Errorf("%w: job %q never could run: %s", ErrState, id, j.Origin.Fault)
	}
	t.replica.Lock()
	t.now = max(t.now, t.log.Clock.Now())
	if place, known := t.replica.Index.Find(id); !t.unseen[id] && (!known || place.State == j.State) {
		err = t.accept(j.Retry(t.now))
	}
	t.replica.Unlock()
	if t.nudge(); err != nil {
		return err
	}
	return t.flush(ctx)
}

// find returns a job as of all that the term has written.
func (t *term) find(ctx context.Context, id string) (*ledger.Job, error) {
	if err := t.flush(ctx); err != nil {
		return nil, err
	}
	return t.replica.Find(ctx, id)
}

func (t *term) flush(ctx context.Context) error {
	if err := t.outbox.Flush(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrNotInCharge, err)
	}
	return nil
}
