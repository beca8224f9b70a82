package tiered

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// Event is something that happened on this node. Only the fields that concern its
// Kind are set.
type Event struct {
	Kind     EventKind `json:"kind"`
	Time     time.Time `json:"time"`
	RunID    RunID     `json:"run,omitzero"`
	Job      string    `json:"job,omitzero"`
	Task     string    `json:"task,omitzero"`
	Schedule string    `json:"schedule,omitzero"`
	State    State     `json:"state,omitzero"`
	Attempt  int       `json:"attempt,omitzero"`
	Done     int64     `json:"done,omitzero"`
	Total    int64     `json:"total,omitzero"`
	Error    string    `json:"error,omitzero"`
	Missed   int       `json:"missed,omitzero"` // how many slots, for SlotsMissed
	Lost     int       `json:"lost,omitzero"`   // how many events, for EventsLost
}

// EventKind says what an [Event] tells of.
type EventKind string

// The kinds of event.
const (
	RunQueued       EventKind = "run.queued"
	RunStarted      EventKind = "run.started" // or resumed
	RunLate         EventKind = "run.late"
	RunEnded        EventKind = "run.ended"
	TaskStarted     EventKind = "task.started"  // once for each attempt
	TaskRetrying    EventKind = "task.retrying" // an attempt failed, and the task goes on
	TaskProgress    EventKind = "task.progress"
	TaskEnded       EventKind = "task.ended"
	ScheduleChanged EventKind = "schedule.changed" // added, edited, paused or resumed
	ScheduleRemoved EventKind = "schedule.removed"
	SlotsMissed     EventKind = "schedule.missed"
	EventsLost      EventKind = "events.lost" // the subscriber was too slow, or panicked
)

// maxBacklog is how far a subscriber may fall behind.
const maxBacklog = 1 << 15

// notice is an Event in a form that is quick to make under the lock.
type notice struct {
	kind        EventKind
	time        int64
	record      *store.Run // only its fields that never change are read
	task        *shape
	parent      *taskContext
	state       store.State
	attempt     int32
	done, total int64
	text        string
}

type subscriber struct {
	deliver func(Event)
	stopped atomic.Bool

	// Scheduler.mu guards the rest.
	backlog []notice
	spare   []notice // the batch that was delivered last, for reuse
	lost    int
	idle    chan struct{} // closed when its goroutine ends; nil while it has none
}

// Subscribe calls f with each event, in order, from a goroutine of its own, until
// stop is called. A slow or panicking subscriber never stalls a task: it loses
// events, and an [EventsLost] event tells it how many. Use [Hooks] or a [Trigger]
// for what must not be lost.
func (s *Scheduler) Subscribe(f func(Event)) (stop func()) {
	sub := &subscriber{deliver: f}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f != nil {
		s.subscribers = append(s.subscribers, sub)
	}
	return func() {
		sub.stopped.Store(true)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = slices.DeleteFunc(s.subscribers, func(other *subscriber) bool { return other == sub })
	}
}

func (s *Scheduler) emitRun(kind EventKind, record *store.Run, state store.State, failure string) {
	if len(s.subscribers) > 0 {
		s.publish(kind, notice{time: s.now(), record: record, state: state, text: failure})
	}
}

func (s *Scheduler) emitTask(kind EventKind, f *frame, i int32) {
	if len(s.subscribers) > 0 {
		s.publishTask(kind, f, i)
	}
}

func (s *Scheduler) publishTask(kind EventKind, f *frame, i int32) {
	rec, d := &f.records[i], f.detail(i)
	s.publish(kind, notice{
		time: f.run.now(), record: f.run.record, task: &f.plan.shapes[i], parent: f.parent,
		state: rec.state, attempt: rec.attempts, done: d.Done, total: d.Total, text: d.Error,
	})
}

func (s *Scheduler) emitSchedule(kind EventKind, sc *store.Schedule, missed int64) {
	if len(s.subscribers) > 0 {
		s.publish(kind, notice{time: s.now(), record: &store.Run{Job: sc.Job, Schedule: sc.Name}, done: missed})
	}
}

func (s *Scheduler) publish(kind EventKind, n notice) {
	n.kind = kind
	for _, sub := range s.subscribers {
		switch last := len(sub.backlog) - 1; {
		case sub.lost > 0 || last >= maxBacklog:
			sub.lost++
		case kind == TaskProgress && last > 1000 && sub.backlog[last].kind == kind && sub.backlog[last].task == n.task && sub.backlog[last].record == n.record:
			sub.backlog[last] = n // newer progress says all that the older did
		default:
			sub.backlog = append(sub.backlog, n)
		}
		if sub.idle == nil {
			sub.idle = make(chan struct{})
			go s.serve(sub, sub.spare, 0)
		}
	}
}

// serve delivers batch, then the number lost after it, then the backlog.
func (s *Scheduler) serve(sub *subscriber, batch []notice, lost int) {
	done, k := false, 0
	defer func() {
		if !done { // Goexit: the event in hand is lost
			go s.serve(sub, batch[min(k+1, len(batch)):], lost+min(len(batch)-k, 1))
		}
	}()
	for {
		for k = 0; k < len(batch) && !sub.stopped.Load(); k++ {
			if !s.safely(func() { sub.deliver(s.event(&batch[k])) }) {
				lost++
			}
		}
		if n := lost; n > 0 && !sub.stopped.Load() {
			lost = 0
			s.safely(func() { sub.deliver(Event{Kind: EventsLost, Time: time.Now().In(s.location), Lost: n}) })
		}
		clear(batch)
		s.mu.Lock()
		batch, sub.backlog, lost, sub.lost = sub.backlog, batch[:0], sub.lost, 0
		if done = len(batch)+lost == 0; done {
			close(sub.idle)
			sub.idle, sub.spare = nil, batch
		}
		s.mu.Unlock()
		if done {
			return
		}
	}
}

func (s *Scheduler) event(n *notice) Event {
	e := Event{
		Kind: n.kind, Time: s.timeOf(n.time), RunID: RunID(n.record.ID), Job: n.record.Job, Schedule: n.record.Schedule,
		State: State(n.state.String()), Attempt: int(n.attempt), Done: n.done, Total: n.total, Error: n.text,
	}
	switch {
	case n.kind == SlotsMissed:
		e.Done, e.Missed = 0, int(n.done)
	case n.parent != nil:
		e.Task = n.parent.path(n.parent.i) + "/" + n.task.name
	case n.task != nil:
		e.Task = n.task.name
	}
	return e
}

// flushEvents lets subscribers take their last events. One of them may be the
// caller, so it does not wait for long.
func (s *Scheduler) flushEvents(ctx context.Context) {
	var busy []chan struct{}
	s.mu.Lock()
	for _, sub := range s.subscribers {
		if sub.idle != nil {
			busy = append(busy, sub.idle)
		}
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	for _, idle := range busy {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}
