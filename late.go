package tiered

import (
	"errors"
	"log/slog"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// lateWatch finds a job's late runs. It asks the store, since they may be waiting
// on disk, or running on a node that has died.
type lateWatch struct {
	alarm    alarm
	sweeping chore
}

// watchLate has the job's runs looked at no later than the given time.
func (s *Scheduler) watchLate(j *job, at int64) {
	if j.LateAfter > 0 {
		s.wakeIn(&j.late.alarm, min(time.Duration(at-s.now()), longestSleep), func() {
			s.inBackground(&j.late.sweeping, func() error { return s.sweepLate(j) })
		})
	}
}

func (s *Scheduler) sweepLate(j *job) error {
	for {
		records, err := s.store.Overdue(s.background, j.Name, 100)
		if err != nil || len(records) == 0 {
			return ignoreClosed(storeError(err))
		}
		var entries []*entry
		for i := range records {
			s.lock()
			deadline := saturatingAdd(records[i].Due, j.LateAfter)
			onTime := deadline > s.now()
			if onTime {
				s.watchLate(j, deadline)
			}
			s.unlock()
			if onTime {
				break
			}
			e, err := s.markLate(&records[i])
			if err != nil {
				return err
			}
			entries = append(entries, e)
		}
		if len(entries) == 0 {
			return nil
		}
		if err := s.commit(s.background, entries...); err != nil && !errors.Is(err, store.ErrStale) {
			return ignoreClosed(err)
		}
	}
}

func (s *Scheduler) markLate(record *store.Run) (*entry, error) {
	status, err := s.Status(s.background, RunID(record.ID))
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	status.Late = true
	e := new(entry)
	e.Op, e.Run, e.Job, e.Late = store.Flag, record.ID, record.Job, true
	e.then = func() {
		if e.Err != nil {
			return
		}
		if r := s.live[RunID(record.ID)]; r != nil && s.durable {
			r.record.Late = true
		}
		s.reportLate(record, record.State)
	}
	s.lock()
	defer s.unlock()
	s.trigger(e, record, originOf(record).Trace, func(on Outcome) bool { return on == OnLate }, func() RunStatus { return status })
	return e, nil
}

func (s *Scheduler) reportLate(record *store.Run, state store.State) {
	s.emitRun(RunLate, record, state, "")
	s.logLater(slog.LevelWarn, "run is late", "job", record.Job, "run", RunID(record.ID), "due", s.timeOf(record.Due))
}

// ignoreClosed is for background work, which has nothing to try again once the
// store is closed or the scheduler has stopped.
func ignoreClosed(err error) error {
	if errors.Is(err, store.ErrClosed) || errors.Is(err, ErrShutdown) {
		return nil
	}
	return err
}
