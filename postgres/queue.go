package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"

	"github.com/tiered-go/tiered/internal/sqlstore"
	"github.com/tiered-go/tiered/internal/store"
)

// A run has a River job, with the same ID, exactly while it waits for any node to
// take it. Each job has a queue of its own. The River job is inserted, fetched and
// deleted in the transactions that move the run, under the lock of the run's job,
// so the two never disagree and River has nothing to rescue.
//
// We call River's fetch ourselves. Its producers would fetch a fixed number ahead
// for each queue, whatever the free workers and MaxConcurrent, and poll each queue
// from each node.

// admitted is the scheduled time of every River job whose run is due, which makes
// River order them by priority and ID alone. A delayed run has its own time until a
// claim finds that it has come.
var admitted = time.Unix(0, 0)

const (
	priorityLive = iota + 1
	priorityBackfill
)

// patience is how long a node leaves runs to its peers before it takes more than
// its share, on top of the time that they need to hear of them.
const patience = 100 * time.Millisecond

func inQueue(p sqlstore.Place) bool { return p.State == store.Waiting && !p.Held }

// enqueue gives runs their River jobs.
func (s *session) enqueue(t *tx, runs []sqlstore.Place) error {
	if len(runs) == 0 {
		return nil
	}
	kindOf, err := s.kinds(t, runs)
	if err != nil {
		return err
	}
	jobs := make([]*riverdriver.JobInsertFastParams, len(runs))
	for i, run := range runs {
		job := &riverdriver.JobInsertFastParams{
			ID: new(int64(run.Run)), Queue: s.queues.add(run.Job), Kind: kindOf(run), State: rivertype.JobStateAvailable,
			Priority: priorityLive, ScheduledAt: &admitted, MaxAttempts: 1,
		}
		if run.Backfill {
			job.Priority = priorityBackfill
		}
		if run.NotBefore > 0 {
			job.ScheduledAt, job.EncodedArgs = new(delayedTo(run.NotBefore)), fmt.Appendf(nil, `{"notBefore":%d}`, run.NotBefore)
		}
		jobs[i] = job
		t.mark(run.Run, true)
	}
	_, err = t.river().JobInsertFastMany(t.ctx, &riverdriver.JobInsertFastManyParams{Jobs: jobs, Schema: s.db.Schema})
	return err
}

// delayedTo is a time to the microsecond that River keeps, and after admitted.
func delayedTo(nanos int64) time.Time { return time.UnixMicro(max(nanos/1000, 1)) }

// dequeue deletes the River jobs of runs.
func (t *tx) dequeue(runs []store.RunID) {
	if len(runs) == 0 {
		return
	}
	ids := make([]int64, len(runs))
	for i, run := range runs {
		ids[i] = int64(run)
		t.mark(run, false)
	}
	t.Query(`DELETE FROM river_job WHERE id = ANY($1)`, nil, ids)
}

func (t *tx) mark(run store.RunID, queued bool) {
	if t.queued == nil {
		t.queued = map[store.RunID]bool{}
	}
	t.queued[run] = queued
}

// withdraw deletes the River jobs that runs had before they moved.
func (t *tx) withdraw(moves []sqlstore.Move) {
	var runs []store.RunID
	for _, m := range moves {
		if _, done := t.queued[m.From.Run]; !done && inQueue(m.From) {
			runs = append(runs, m.From.Run)
		}
	}
	t.dequeue(runs)
}

// settle makes the queue agree with moves, and returns the queues that have gained runs.
func (s *session) settle(t *tx, moves []sqlstore.Move) (gained []string, err error) {
	t.withdraw(moves)
	var runs []sqlstore.Place
	for _, m := range moves {
		if !inQueue(m.To) {
			continue
		}
		if gained = append(gained, s.queues.add(m.To.Job)); !t.queued[m.To.Run] {
			runs = append(runs, m.To)
		}
	}
	return gained, s.enqueue(t, runs)
}

// depths asks, for each of some queues, how many runs it has admitted, up to a
// limit, and when its next delayed run is due.
const depths = `SELECT q.n, sum((SELECT count(*) FROM (SELECT ` + lane + ` = 'epoch' LIMIT q.most) a))::bigint,
	min((SELECT (j.args->>'notBefore')::bigint ` + lane + ` > 'epoch' ORDER BY j.scheduled_at LIMIT 1))
	FROM (` + sqlstore.RowsToken + `) q (n, name, most), (VALUES (1), (2)) p (priority) GROUP BY q.n`

// lane follows River's index as far as the scheduled time.
const lane = `FROM river_job j WHERE j.state = 'available' AND j.queue = q.name AND j.priority = p.priority AND j.scheduled_at`

const admit = `UPDATE river_job SET scheduled_at = 'epoch' WHERE state = 'available' AND queue = $1 AND priority = $2
	AND scheduled_at > 'epoch' AND scheduled_at <= $3 AND (args->>'notBefore')::bigint <= $4`

// measure returns the depth of each wanted job's queue and sets its Next, having
// admitted what is due.
func (s *session) measure(t *tx, now int64, wants []sqlstore.Want) ([]int, error) {
	depth := make([]int, len(wants))
	roster := s.roster.Load()
	var rows []any
	for i, w := range wants {
		rows = append(rows, int64(i), s.queues.add(w.Job), int64(min(w.Max, math.MaxInt32))*int64(roster.takers(w.Job))+1)
	}
	for again := false; ; again = true {
		t.Bulk(depths, "iti", rows, func(r sqlstore.Row) { depth[r.Int(0)], wants[r.Int(0)].Next = int(r.Int(1)), r.Int(2) })
		if err := t.Flush(); err != nil || again {
			return depth, err
		}
		for _, w := range wants {
			if w.Next != 0 && w.Next <= now {
				t.Query(admit, nil, s.queues.add(w.Job), priorityLive, delayedTo(now), now)
				t.Query(admit, nil, s.queues.add(w.Job), priorityBackfill, delayedTo(now), now)
			}
		}
		if t.batch.Len() == 0 {
			return depth, nil
		}
	}
}

// take fetches the runs that a commit claims.
func (s *session) take(ctx context.Context, t *tx, now int64, moves []sqlstore.Move, wants []sqlstore.Want) error {
	t.withdraw(moves)
	fresh := map[string][]sqlstore.Place{} // due, and not yet in the queue
	left := map[string]int{}               // runs of this node that the commit ends or releases
	for _, m := range moves {
		if m.From.State == store.Running && m.From.Node == s.committing.name {
			left[m.From.Job]++
		}
		if inQueue(m.To) && m.To.NotBefore <= now {
			m.To.NotBefore = 0
			fresh[m.To.Job] = append(fresh[m.To.Job], m.To)
		}
	}

	l := s.committing
	var roster roster
	l.check(t)
	t.Query(census, func(r sqlstore.Row) { roster = append(roster, program{digest: r.Text(0), nodes: int(r.Int(1))}) })
	room := s.room(t, now, wants)
	depth, err := s.measure(t, now, wants)
	if err != nil {
		return err
	}
	if !t.leased {
		return l.lapse(errBuried)
	}
	if err := s.loadRoster(t, roster); err != nil {
		return err
	}

	var taken []store.RunID
	for i := range wants {
		w := &wants[i]
		waiting := depth[i] + len(fresh[w.Job])
		n := min(room[i], s.share(w, waiting, l.running(w.Job)-left[w.Job], roster.takers(w.Job)))
		if depth[i] == 0 || n == 0 {
			// Nothing is ahead of the commit's own runs, so they need not wait in line.
			w.Direct, w.More = n, n == w.Max && waiting > n
			continue
		}
		if err := s.enqueue(t, fresh[w.Job]); err != nil {
			return err
		}
		own, _ := s.plan(w.Job)
		kinds, err := roster.allowed(t, own)
		if err != nil {
			return err
		}
		fetched, err := t.river().JobGetAvailable(ctx, &riverdriver.JobGetAvailableParams{
			Schema: s.db.Schema, Queue: s.queues.add(w.Job), Kind: kinds, Now: &admitted,
			MaxToLock: n, ClientID: l.name, MaxAttemptedBy: 1,
		})
		if err != nil {
			return err
		}
		for _, job := range fetched.Jobs {
			w.Runs = append(w.Runs, store.RunID(job.ID))
		}
		taken = append(taken, w.Runs...)
		w.More = len(w.Runs) == w.Max && waiting > w.Max
	}
	t.dequeue(taken)
	return nil
}

// room returns, filled in by the next flush, how many runs of each job may be taken.
// It leaves places under MaxConcurrent for the runs that other nodes hold: those are
// not in the queue, and a backlog there would keep their callers waiting for ever.
func (s *session) room(t *tx, now int64, wants []sqlstore.Want) []int {
	room := make([]int, len(wants))
	for i, w := range wants {
		room[i] = w.Max
		if own, _ := s.plan(w.Job); own.limit > 0 && w.Max > 0 {
			t.Query(`SELECT count(*) FROM (SELECT FROM tiered_run WHERE job = $1 AND `+sqlstore.IsHeld+` AND node <> $2 AND not_before <= $3 LIMIT $4) r`,
				func(r sqlstore.Row) { room[i] = max(0, min(w.Max, own.limit-w.Running-int(r.Int(0)))) }, w.Job, s.committing.name, now, own.limit)
		}
	}
	return room
}

// share returns how many of a job's waiting runs to take. The first node to ask
// would otherwise take all that it has workers for and leave its peers idle, so it
// stops at an even part, and comes back for whatever they leave.
func (s *session) share(w *sqlstore.Want, waiting, mine, takers int) int {
	n := min(w.Max, waiting)
	even := max(1, (w.Running+waiting+takers-1)/takers-mine)
	since, deferred := s.deferred[w.Job]
	wait := patience + time.Duration(takers)*staggerStep
	if s.db.PollOnly {
		wait += s.db.surveyEvery()
	}
	if n <= even || takers == 1 || deferred && time.Since(since) >= wait {
		delete(s.deferred, w.Job)
		return n
	}
	if !deferred {
		s.deferred[w.Job] = time.Now()
		job := w.Job
		s.after(wait, func() { s.Notify(store.Notice{Ready: []string{job}}) })
	}
	return even
}
