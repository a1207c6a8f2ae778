package policy

import (
	"math"

	"github.com/weir/weir/internal/pqueue"
	"github.com/weir/weir/pkg/job"
)

// lane is a queue of tasks so alike that the best of them can be found without looking at all.
type lane struct {
	tasks pqueue.Sorted[*Task]
	// The rest is the contest's: the lane's position, and its best task when it was last judged.
	position int
	slot     pqueue.Slot
	best     *Task
	judged   job.Time
	// kind is what the tasks have in common, if the policy is an [indexed] one.
	*kind
}

// contest finds the best task of many lanes whose order changes with time.
//
// While they are few it judges all at each decision. A crowd it keeps in a heap by their last
// standing, and judges again those that change, those that come to the top, and some others in turn.
// So a decision costs the same for any number, and a standing is at most len/reviews decisions old.
type contest struct {
	// judge returns the best task of a lane that has some, and its standing. The least wins.
	judge func(l *lane, now job.Time) (*Task, pqueue.Key)
	// lanes lists those that hold tasks.
	lanes []*lane
	// standings is empty, or has every lane.
	standings pqueue.Queue[*lane]
	turn      int
	now       job.Time
}

const (
	// fewLanes is the most lanes that are all judged at each decision.
	fewLanes = 32
	reviews  = 4
)

func (c *contest) add(l *lane, t *Task, rank int64) {
	if l.tasks.Len() == 0 {
		l.position, c.lanes = len(c.lanes), append(c.lanes, l)
	}
	t.lane, t.rank, c.now = l, rank, max(c.now, t.Active)
	l.tasks.Insert(t.key(rank), t)
	if c.standings.Len() > 0 {
		c.review(l)
	}
}

// remove returns the lane that held the task.
func (c *contest) remove(t *Task) *lane {
	l := t.lane
	l.tasks.Delete(t.key(t.rank))
	switch t.lane = nil; {
	case l.tasks.Len() == 0:
		end := len(c.lanes) - 1
		last := c.lanes[end]
		last.position, c.lanes[l.position] = l.position, last
		c.lanes[end], c.lanes = nil, c.lanes[:end]
		c.standings.Remove(&l.slot)
	case l.slot.Queued():
		c.review(l)
	}
	return l
}

func (c *contest) winner(now job.Time) *Task {
	c.now = now
	if len(c.lanes) > fewLanes {
		return c.ofCrowd()
	}
	for c.standings.Len() > 0 {
		c.standings.Pop()
	}
	if first := &c.lanes[0].tasks; len(c.lanes) == 1 && first.Len() == 1 {
		_, only := first.Min()
		return only
	}
	best, least := c.judge(c.lanes[0], now)
	for _, l := range c.lanes[1:] {
		if t, standing := c.judge(l, now); standing.Less(least) {
			best, least = t, standing
		}
	}
	return best
}

func (c *contest) ofCrowd() *Task {
	due := reviews
	if c.standings.Len() == 0 {
		due = len(c.lanes)
	}
	for range due {
		c.turn = (c.turn + 1) % len(c.lanes)
		c.review(c.lanes[c.turn])
	}
	_, top := c.standings.Min()
	for i := 0; i < fewLanes && top.judged != c.now; i++ {
		c.review(top)
		_, top = c.standings.Min()
	}
	return top.best
}

func (c *contest) review(l *lane) {
	best, standing := c.judge(l, c.now)
	l.best, l.judged = best, c.now
	c.standings.Remove(&l.slot)
	c.standings.Push(standing, l, &l.slot)
}

// standing orders tasks by an index, highest first, from its sign and the logarithm of its size.
func standing(t *Task, log float64, negative bool) pqueue.Key {
	const half = 1 << 62
	if negative {
		return t.key(half + ordinal(log)>>1)
	}
	return t.key(-half + ordinal(-log)>>1)
}

// ordinal maps numbers to integers in the same order.
func ordinal(x float64) int64 {
	size := int64(math.Float64bits(math.Abs(x)))
	if x < 0 {
		return -size
	}
	return size
}
