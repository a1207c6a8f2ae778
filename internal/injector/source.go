package injector

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/weir/weir/internal/bound"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/journal"
	"github.com/weir/weir/internal/values"
	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/msg"
	"github.com/weir/weir/pkg/pipeline"
)

// The headers with which a source's message sets its job's fields, and the one that its job gains.
const (
	headerKey      = "Weir-Key"
	headerTarget   = "Weir-Target"
	headerPriority = "Weir-Priority"
	headerSubject  = "Weir-Subject"
)

const (
	// sourceBatch and sourceBytes limit the messages that a source has read ahead.
	sourceBatch, sourceBytes = 1024, 16 << 20
	// A paused source looks for room again within these times.
	shortestPause, longestPause = time.Millisecond, 50 * time.Millisecond
	// sourceRetry is the wait after trouble with a source, and sourceWarn spaces the log lines about it.
	sourceRetry, sourceWarn = 500 * time.Millisecond, 30 * time.Second
)

// source turns the messages of one subject into jobs of one flow.
type source struct {
	*term
	pipeline.Source
	flow string
}

// startSources reads each flow's source until ctx is done. It returns once the plain subjects
// are being listened to, as their messages do not wait.
func (t *term) startSources(ctx context.Context, background *sync.WaitGroup) error {
	for _, f := range t.Pipeline.Flows {
		if f.Source == nil {
			continue
		}
		s := &source{term: t, Source: *f.Source, flow: f.Name}
		if s.Stream != "" {
			background.Go(func() { s.keepReading(ctx) })
			continue
		}
		sub, err := s.subscribe()
		if err != nil {
			return fmt.Errorf("the source of flow %q: %w", f.Name, err)
		}
		background.Go(func() { s.listen(ctx, sub) })
	}
	return nil
}

// subscribe joins a queue group, so that a former injector that is still connected takes no copy.
func (s *source) subscribe() (*nats.Subscription, error) {
	const heldMessages, heldBytes = 65_536, 64 << 20
	sub, err := s.log.Conn.QueueSubscribeSync(s.Subject, s.consumerName())
	if err != nil {
		return nil, err
	}
	return sub, errors.Join(sub.SetPendingLimits(heldMessages, heldBytes), s.log.Conn.Flush())
}

// listen makes a job of each message on a plain subject. Messages that come while the source is
// paused are held, up to a limit past which the connection drops them and says so.
func (s *source) listen(ctx context.Context, sub *nats.Subscription) {
	defer func() { _ = sub.Unsubscribe() }() // fails only if the connection is closed
	for ctx.Err() == nil {
		m, err := sub.NextMsgWithContext(ctx)
		if errors.Is(err, nats.ErrSlowConsumer) {
			continue
		}
		if err == nil {
			err = s.take(ctx, []submission{s.parse(m.Subject, m.Header, m.Data)})
		}
		if err != nil && clock.Sleep(ctx, sourceRetry) {
			s.log.Logger.Warn().Err(err).Str("flow", s.flow).Msg("a message of the flow's source may have been lost")
		}
	}
}

// consumerName is the same for every injector of the pipeline.
func (s *source) consumerName() string {
	return fmt.Sprintf("weir_%d_%s_%s", len(s.log.Name), s.log.Name, msg.Token(s.flow))
}

// parse reads a message. One that cannot be read gets a Fault, and so becomes a failed job
// that shows the message as it was.
func (s *source) parse(subject string, header nats.Header, body []byte) submission {
	sub := submission{Flow: s.flow, Headers: map[string]string{}, Origin: &msg.Origin{}}
	for key, lines := range header {
		sub.Headers[key] = strings.Join(lines, ", ")
	}
	sub.Headers[headerSubject] = subject
	err := sub.read(header, body)
	if err == nil {
		err = sub.validateFields()
	}
	if err != nil {
		sub.Key, sub.Target, sub.Priority = "", 0, nil
		sub.Data = job.Value{Bytes: body[:min(len(body), job.MaxValueBytes)], Binary: true}
		if sub.validateFields() != nil {
			sub.Headers = nil
		}
		sub.Origin.Fault = "the source's message cannot be read: " + err.Error()
	}
	return sub
}

func (s *submission) read(header nats.Header, body []byte) (err error) {
	field := func(name string) string {
		for key, lines := range header {
			if strings.EqualFold(key, name) && len(lines) > 0 {
				return lines[0]
			}
		}
		return ""
	}
	s.Key = field(headerKey)
	if text := field(headerTarget); text != "" {
		if s.Target, err = time.ParseDuration(text); err != nil {
			return fmt.Errorf("%s is %.50q, but must be a duration with a unit, such as 200ms", headerTarget, text)
		}
	}
	if text := field(headerPriority); text != "" {
		priority, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("%s is %.50q, but must be a whole number", headerPriority, text)
		}
		s.Priority = &priority
	}
	if len(body) > job.MaxValueBytes {
		return fmt.Errorf("it is %d bytes long, and the limit is %d", len(body), job.MaxValueBytes)
	}
	switch media, _, _ := mime.ParseMediaType(field("Content-Type")); {
	case media == "", strings.HasSuffix(media, "/json"), strings.HasSuffix(media, "+json"):
		if s.Data, err = values.FromJSON(body); err != nil {
			return fmt.Errorf("%w; a message that is not JSON needs a Content-Type header", err)
		}
	case strings.HasPrefix(media, "text/") && utf8.Valid(body):
		s.Data = values.String(string(body))
	default:
		s.Data = job.Value{Bytes: body, Binary: true}
	}
	return nil
}

// take puts messages to the gate in order, and pauses while it has no room for the next.
// It does not wait for them to be durable.
func (s *source) take(ctx context.Context, batch []submission) error {
	jobs := make([]*msg.Job, len(batch))
	for i := range batch {
		bare := batch[i]
		bare.Data = job.Value{}
		var err error
		if jobs[i], err = s.newJob(&bare); err != nil {
			return err
		}
	}
	for storeAt := job.Time(0); ; {
		// Large payloads are stored again in a long pause, before the collector takes them for abandoned.
		if now := s.log.Clock.Wall(); now >= storeAt {
			storeAt = now.Add(journal.UnclaimedFor / 2)
			for i, j := range jobs {
				var err error
				if j.Data, err = s.log.Values.Store(ctx, batch[i].Data); err != nil {
					return err
				}
			}
		}
		n, err := s.offerInOrder(jobs)
		refusal, paused := errors.AsType[*bound.Refusal](err)
		if jobs, batch = jobs[n:], batch[n:]; !paused {
			return err
		}
		if !clock.Sleep(ctx, min(max(refusal.RetryAfter, shortestPause), longestPause)) {
			return ctx.Err()
		}
	}
}

// offerInOrder stops at the first job that is refused. Nothing is lost by that, so it is not counted.
func (s *source) offerInOrder(jobs []*msg.Job) (accepted int, err error) {
	s.replica.Lock()
	defer s.replica.Unlock()
	defer s.nudge()
	s.now = max(s.now, s.log.Clock.Now())
	for i, j := range jobs {
		if s.known(j.ID) {
			continue
		}
		// A backlog upstream must leave room for other flows.
		if l, limits := s.replica.Ledger, s.log.Limits; 2*(l.Len()+len(s.unseen)) > limits.PendingJobs || 2*l.Bytes() > limits.PendingBytes {
			return i, refuse("half of the room for pending jobs is used")
		}
		if refusal := s.pump.Gate.TooLarge(&j.Job); refusal != nil && j.Origin.Fault == "" {
			j.Origin.Fault = refusal.Reason
		}
		if err := s.admit(j); err != nil {
			return i, err
		}
	}
	return len(jobs), nil
}
