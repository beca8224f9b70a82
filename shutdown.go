package tiered

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// settleTime is how long Shutdown waits for what is quick unless it is stuck:
// subscribers taking their last events, and canceled tasks reaching the store.
const settleTime = time.Second

// Shutdown fires no more schedules, takes no more outside work, and returns once
// the scheduler has stopped. It may be called any number of times.
//
// In memory it lets accepted runs finish, with what they start, and cancels and
// logs those that are not yet due. On a durable store it lets running tasks finish
// and leaves the rest for the next start; a task that waits in [Fork] or
// [Dispatch] is suspended, and entered again then.
//
// When ctx ends, Shutdown cancels the tasks and returns an error that names them;
// on a durable store it first gives them up to a second to return. Given a task's
// context, it begins the shutdown and returns nil.
func (s *Scheduler) Shutdown(ctx context.Context) error {
	s.lock()
	if s.state < draining {
		s.drain()
	}
	s.unlock()
	if c := s.callerOf(ctx); c != nil {
		return nil
	}
	select {
	case <-s.done:
		s.flushEvents(ctx)
		return nil
	case <-ctx.Done():
	}

	s.lock()
	names := s.force()
	s.unlock()
	if s.durable || len(names) == 0 {
		select {
		case <-s.done:
			if len(names) == 0 {
				return nil
			}
		case <-time.After(settleTime):
		}
	}
	if len(names) == 0 {
		return fmt.Errorf("tiered: shutdown ran out of time while waiting for the store: %w", ctx.Err())
	}
	const most = 50
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("%d more", len(names)-most))
	}
	return fmt.Errorf("tiered: shutdown ran out of time and canceled %s: %w", strings.Join(names, ", "), ctx.Err())
}

func (s *Scheduler) drain() {
	wasStarted := s.state == started
	s.state = draining
	s.stopSchedules()
	go s.finishShutdown()
	if !s.durable {
		s.journal.keepClaiming = wasStarted
		s.cancelQueued(!wasStarted)
		return
	}
	s.later(s.store.Drain)
	for _, r := range s.live {
		if !r.inner {
			s.leave(r)
		}
	}
	s.dismissWaiters(func(w *waiter) bool { return s.live[w.id] == nil && (w.task == nil || w.job == nil) })
}

// force cancels everything, and names what was unfinished.
func (s *Scheduler) force() (names []string) {
	s.forced, s.journal.keepClaiming = true, false
	for _, id := range slices.Sorted(maps.Keys(s.live)) {
		r := s.live[id]
		known := len(names)
		r.top.walk(func(f *frame) {
			for i := range f.records {
				if rec := &f.records[i]; rec.state == store.Running || !s.durable && rec.phase == delayed {
					names = append(names, fmt.Sprintf("task %q of job %q (run %d)", f.path(int32(i)), r.job.Name, id))
				}
			}
		})
		if s.durable {
			s.cutOff(r, ErrShutdown)
			continue
		}
		if len(names) == known {
			names = append(names, fmt.Sprintf("run %d of job %q", id, r.job.Name))
		}
		s.cancelRun(r, ErrShutdown)
	}
	if s.durable {
		s.dismissWaiters(func(w *waiter) bool { return s.live[w.id] == nil })
	} else if n := s.cancelQueued(true); n > 0 {
		names = append(names, fmt.Sprintf("%d queued runs", n))
	}
	return names
}

// cancelQueued ends the runs that wait in memory, where nothing outlives the
// scheduler: all of them, or those that are not yet due. Unless the shutdown was
// forced, a due run that Run waits for is left to finish.
func (s *Scheduler) cancelQueued(all bool) (n int) {
	s.flush()
	for record, err := range s.records(s.background, store.Filter{State: store.Waiting}) {
		if err != nil { // memory neither blocks nor fails
			break
		}
		if record.NotBefore > s.now() || all && (s.forced || !record.Held) {
			s.logLater(slog.LevelWarn, "run canceled by shutdown before it started",
				"job", record.Job, "run", RunID(record.ID), "due", time.Unix(0, record.Due))
			_, rows, _ := s.store.Run(s.background, record.ID, true)
			s.enqueue(s.cancellation(record, rows, ErrShutdown))
			if n++; n%pageSize == 0 { // or a long queue is held twice over
				s.flush()
			}
		}
	}
	s.flush()
	return n
}

// checkIdle stops a draining scheduler once it has nothing left to do.
func (s *Scheduler) checkIdle() {
	if len(s.live) > 0 || s.journal.dirty || s.journal.writing || s.starting != nil || s.hasWork() {
		return
	}
	if !s.durable {
		// Tasks and triggers may have queued runs that nothing will take.
		s.journal.keepClaiming = false
		for n := 1; n > 0; {
			n = s.cancelQueued(true)
		}
	}
	if s.spawned == 0 && len(s.live) == 0 && !s.outward {
		s.state = stopped
		s.dismissWaiters(func(*waiter) bool { return true })
		s.stopAlarms()
		s.later(func() { close(s.idle) })
	}
	s.stopBackground()
}

func (s *Scheduler) stopAlarms() {
	s.journal.lazy.stop()
	s.recovery.alarm.stop()
	for _, j := range s.jobs {
		j.due.stop()
		j.late.alarm.stop()
	}
	for _, p := range s.pools {
		p.alarm.stop()
	}
}

// finishShutdown is the one goroutine that outlasts the others.
func (s *Scheduler) finishShutdown() {
	<-s.idle
	_ = s.group.Wait() // no goroutine returns an error
	s.store.Detach()
	close(s.done)
}
