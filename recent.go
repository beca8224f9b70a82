package tiered

import "time"

// recentRuns remembers what this node has just queued on a durable store, so that
// the Wait which follows a Submit need not read the run back: that was a third of
// their cost. It may forget anything. Scheduler.mu guards it.
type recentRuns struct{ byID *[1 << 14]recentRun }

type recentRun struct {
	id  RunID
	at  int64  // by Scheduler.clock
	job string // empty once it has ended
}

// recentFor bounds how long news of an end on another node can have been missed.
const recentFor = int64(time.Second)

func (r *recentRuns) place(id RunID) *recentRun {
	if r.byID == nil {
		r.byID = new([1 << 14]recentRun)
	}
	return &r.byID[uint64(id)%uint64(len(r.byID))]
}

func (r *recentRuns) queued(id RunID, job string, clock int64) {
	if at := r.place(id); at.id != id { // or the news of its end came first
		*at = recentRun{id, clock, job}
	}
}

func (r *recentRuns) ended(id RunID) { *r.place(id) = recentRun{id: id} }

// unfinished returns the run's job, or "" if it may have ended.
func (r *recentRuns) unfinished(id RunID, clock int64) string {
	if at := r.place(id); at.id == id && clock-at.at < recentFor {
		return at.job
	}
	return ""
}
