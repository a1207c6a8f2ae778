package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStream starts brokers, and returns once they can hold a stream.
func (r *rig) jetStream(ctx context.Context, s storage) (*nats.Conn, jetstream.JetStream, error) {
	url, err := r.brokers(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	nc, err := nats.Connect(url, nats.Timeout(time.Minute))
	if err != nil {
		return nil, nil, err
	}
	r.onClose(nc.Close)
	js, err := jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(1<<20))
	if err != nil {
		return nil, nil, err
	}
	err = eventually(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PROBE", Replicas: s.replicas})
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return nc, js, js.DeleteStream(ctx, "PROBE")
}

// queueWindow is the number of jobs that are in the work queue at once.
const queueWindow = 2000

// workQueue has one acknowledged message for each task. A worker publishes the next task and
// acknowledges its own, and waits for neither.
type workQueue struct {
	*progress
	js     jetstream.JetStream
	stream jetstream.Stream
	fail   context.CancelCauseFunc
}

func (r *rig) workQueue(ctx context.Context, p *progress, s storage, fail context.CancelCauseFunc) (_ *workQueue, err error) {
	q := &workQueue{progress: p, fail: fail}
	if _, q.js, err = r.jetStream(ctx, s); err != nil {
		return nil, err
	}
	q.stream, err = q.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "QUEUE", Subjects: []string{"task"}, Retention: jetstream.WorkQueuePolicy, Replicas: s.replicas,
	})
	if err != nil {
		return nil, err
	}
	consumer, err := q.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "workers", MaxAckPending: 4 * queueWindow, AckWait: time.Hour})
	if err != nil {
		return nil, err
	}
	consuming, err := consumer.Consume(q.work, jetstream.PullMaxMessages(queueWindow))
	if err != nil {
		return nil, err
	}
	r.onClose(consuming.Stop)
	return q, nil
}

func (q *workQueue) publish(job, task int) {
	data := binary.BigEndian.AppendUint32(make([]byte, 0, 5+len(payload)), uint32(job))
	if _, err := q.js.PublishAsync("task", append(append(data, byte(task)), payload...)); err != nil {
		q.fail(err)
	}
}

func (q *workQueue) work(m jetstream.Msg) {
	job := int(binary.BigEndian.Uint32(m.Data()))
	q.ran(job, int(m.Data()[4]), func(next int) { q.publish(job, next) })
	if err := m.Ack(); err != nil {
		q.fail(err)
	}
}

func (q *workQueue) checkEmpty(ctx context.Context) error {
	info, err := q.stream.Info(ctx)
	if err == nil && info.State.Msgs > 0 {
		err = fmt.Errorf("%d tasks have not been acknowledged", info.State.Msgs)
	}
	return err
}

func queueThroughput(s shape, st storage) batchRun {
	return func(ctx context.Context, jobs int) (time.Duration, error) {
		return withRig(func(r *rig) (time.Duration, error) {
			ctx, fail := context.WithCancelCause(ctx)
			defer fail(nil)
			q, err := r.workQueue(ctx, newProgress(s, jobs), st, fail)
			if err != nil {
				return 0, err
			}
			began := time.Now()
			for job := range jobs + queueWindow {
				if job >= queueWindow {
					if err := q.await(ctx, 1); err != nil {
						return 0, err
					}
				}
				if job < jobs {
					q.publish(job, 0)
				}
			}
			err = eventually(ctx, func() error { return q.checkEmpty(ctx) })
			return time.Since(began), err
		})
	}
}

func queueLatency(ctx context.Context) ([]float64, error) {
	return withRig(func(r *rig) ([]float64, error) {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		q, err := r.workQueue(ctx, newProgress(chain, idleWarmUp+idleJobs), syncEachSecond, fail)
		if err != nil {
			return nil, err
		}
		return idleLatency(ctx, q.progress, func(job int) error {
			q.publish(job, 0)
			return nil
		})
	})
}
