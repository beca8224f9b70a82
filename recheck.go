package tiered

import (
	"errors"
	"maps"
	"slices"

	"github.com/tiered-go/tiered/internal/store"
)

// recheck has the store asked whether a run that is waited on has ended elsewhere.
func (s *Scheduler) recheck(id RunID) {
	if s.waiters[id] == nil || s.live[id] != nil || s.cluster == nil {
		return
	}
	if s.elsewhere == nil {
		s.elsewhere = map[RunID]struct{}{}
	}
	s.elsewhere[id] = struct{}{}
	s.inBackground(&s.rechecking, func() error {
		s.mu.Lock()
		ids, own := slices.Collect(maps.Keys(s.elsewhere)), map[RunID]bool{}
		s.elsewhere = nil
		for _, id := range ids {
			for w := s.waiters[id]; w != nil; w = w.next {
				if w.asked = true; w.ctx != nil {
					own[id] = true
				}
			}
		}
		s.mu.Unlock()
		for chunk := range slices.Chunk(ids, pageSize) {
			if err := s.wakeEnded(chunk, own); err != nil {
				s.mu.Lock()
				for _, id := range ids {
					s.recheck(id)
				}
				s.mu.Unlock()
				return err
			}
		}
		return nil
	})
}

// wakeEnded ends the waits for those of the runs that have ended. So it does for the
// own runs, those of a Run call, that a lost lease has left to nobody.
func (s *Scheduler) wakeEnded(ids []RunID, own map[RunID]bool) error {
	records, err := s.readMany(s.background, ids)
	if err != nil {
		return err
	}
	verdicts := map[RunID]error{}
	for _, id := range ids {
		switch record := records[id]; {
		case record == nil:
			verdicts[id] = errorf(ErrNotFound, "run %d has passed out of history", id)
		case record.State.Ended():
			verdicts[id] = s.storedError(s.background, record)
		case own[id] && record.State == store.Waiting && !record.Held:
			if err := s.checkEnds(s.background, record); errors.Is(err, ErrNotStarted) || errors.Is(err, ErrShutdown) {
				verdicts[id] = err
			}
		}
	}
	s.lock()
	defer s.unlock()
	for id, err := range verdicts {
		if s.live[id] == nil {
			s.dismiss(id, func(w *waiter) bool { return w.asked }, err) // a later one may wait for a rerun
		}
	}
	return nil
}
