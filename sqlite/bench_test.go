package sqlite_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/internal/store"
	"github.com/tiered-go/tiered/sqlite"
)

// A direct is a store driven without a scheduler, to time the store alone.
type direct struct {
	*sqlite.Store
	t testing.TB
}

func attach(t testing.TB, path string, o store.Options) direct {
	d := direct{open(t, path), t}
	_, err := d.Attach(o)
	require.NoError(t, err)
	d.commit(&store.Batch{Jobs: []store.Job{{Name: "job"}}})
	return d
}

func (d direct) commit(b *store.Batch) {
	b.Now = time.Now().UnixNano()
	if err := d.Commit(d.t.Context(), b); err != nil {
		d.t.Fatal(err)
	}
	for _, c := range b.Changes {
		if c.Err != nil {
			d.t.Fatal(c.Err)
		}
	}
}

func newRun() *store.Run {
	now := time.Now().UnixNano()
	return &store.Run{Job: "job", Time: now, Due: now, Nonce: [2]uint64{uint64(now), uint64(now)}}
}

func adds(n int, run func() *store.Run) []*store.Change {
	changes := make([]*store.Change, n)
	for i := range changes {
		changes[i] = &store.Change{Add: []store.Add{{Run: run(), Limit: 1 << 30}}}
	}
	return changes
}

func (d direct) claim(n int, changes []*store.Change) []store.Claimed {
	b := &store.Batch{Changes: changes, Claims: []store.Claim{{Job: "job", Max: n}}}
	d.commit(b)
	return b.Claims[0].Runs
}

func doneTask(n int) store.Task {
	now := time.Now().UnixNano()
	return store.Task{N: int32(n), Name: "task", State: store.Succeeded, Attempts: 1, Started: now, Finished: now}
}

func ends(runs []store.Claimed) []*store.Change {
	changes := make([]*store.Change, len(runs))
	for i, c := range runs {
		changes[i] = &store.Change{Op: store.End, Run: c.Run.ID, Epoch: c.Run.Epoch, Job: c.Run.Job, Tasks: []store.Task{doneTask(1)},
			Outcome: store.Outcome{State: store.Succeeded, Finished: time.Now().UnixNano()}}
	}
	return changes
}

func perSecond(b *testing.B, each int, unit string) {
	b.ReportMetric(float64(b.N*each)/b.Elapsed().Seconds(), unit+"/s")
}

func BenchmarkBareCommit(b *testing.B) {
	db, err := sql.Open("sqlite", newPath(b)+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)")
	require.NoError(b, err)
	defer db.Close()
	_, err = db.Exec(`CREATE TABLE t (n)`)
	require.NoError(b, err)
	insert, err := db.Prepare(`INSERT INTO t VALUES (1)`)
	require.NoError(b, err)
	defer insert.Close()
	for b.Loop() {
		_, err := insert.Exec()
		require.NoError(b, err)
	}
}

func BenchmarkSaveTasks(b *testing.B) {
	for _, size := range []int{1, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			d := attach(b, newPath(b), store.Options{})
			r := d.claim(1, adds(1, newRun))[0].Run
			tasks, n := make([]store.Task, size), 0
			for b.Loop() {
				for i := range tasks {
					n++
					tasks[i] = doneTask(n)
				}
				d.commit(&store.Batch{Changes: []*store.Change{{Op: store.Save, Run: r.ID, Epoch: r.Epoch, Job: r.Job, Tasks: tasks}}})
			}
			perSecond(b, size, "tasks")
		})
	}
}

func BenchmarkRuns(b *testing.B) {
	const size = 256
	for name, backlog := range map[string]int{"claimed when added": 0, "queued first": 4 * size} {
		b.Run(name, func(b *testing.B) {
			d := attach(b, newPath(b), store.Options{})
			require.NoError(b, d.Start(b.Context()))
			d.claim(0, adds(backlog, newRun))
			var runs []store.Claimed
			for b.Loop() {
				runs = d.claim(size, append(ends(runs), adds(size, newRun)...))
			}
			perSecond(b, size, "runs")
		})
	}
}

func BenchmarkSchedules(b *testing.B) {
	const stored, due = 100_000, 10_000
	d := attach(b, newPath(b), store.Options{})
	changes := make([]*store.Change, stored)
	for i := range changes {
		spec := &store.Spec{Cron: "0 * * * *", Params: fmt.Appendf(nil, `{"user":%d}`, i)}
		changes[i] = &store.Change{Schedule: &store.Schedule{Name: fmt.Sprint("user-", i), Job: "job", Version: 1, Spec: spec}}
	}
	d.commit(&store.Batch{Changes: changes})
	for name, f := range map[string]store.ScheduleFilter{
		"list all": {Limit: stored}, "page": {After: "user-5", Limit: 100}, "search in vain": {Contains: "nobody", Limit: 100},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := d.Schedules(b.Context(), f)
				require.NoError(b, err)
			}
		})
	}
	b.Run("fire 10000", func(b *testing.B) {
		for b.Loop() {
			for _, c := range changes[:due] {
				r := newRun()
				c.Version, c.Add, r.Schedule = c.Schedule.Version, []store.Add{{Run: r}}, c.Schedule.Name
				c.Schedule.Version++
				c.Schedule.Mark = r.Time
			}
			d.commit(&store.Batch{Changes: changes[:due]})
		}
	})
}

// BenchmarkMillion has a million runs that have ended, or that wait.
func BenchmarkMillion(b *testing.B) {
	const million, size = 1_000_000, 2000
	for _, state := range []store.State{store.Succeeded, store.Waiting} {
		b.Run(state.String(), func(b *testing.B) {
			d := attach(b, newPath(b), store.Options{})
			start, n := time.Now().Add(-million*time.Second).UnixNano(), int64(0)
			slot := func(n int64) int64 { return start + n*int64(time.Second) }
			for range million / size {
				changes := adds(size, func() *store.Run {
					r := newRun()
					r.Schedule, r.Time = "tick", slot(n)
					n++
					return r
				})
				if state == store.Waiting {
					d.claim(0, changes)
				} else {
					d.claim(0, ends(d.claim(size, changes)))
				}
			}
			measure := func(name string, fn func() error) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						require.NoError(b, fn())
					}
				})
			}
			for name, f := range map[string]store.Filter{
				"all": {}, "job": {Job: "job"}, "old page": {Job: "job", Before: 1000}, "state": {State: state}, "rare state": {State: store.Failed},
				"schedule": {Schedule: "tick"}, "schedule of another job": {Schedule: "tick", Job: "other"}, "key": {Key: "key"},
				"late": {Late: true}, "parent": {Parent: 1}, "an old minute": {Job: "job", From: slot(1000), To: slot(1060)},
				"the old half": {Job: "job", To: slot(million / 2)}, "the new half, rare": {State: store.Failed, From: slot(million / 2)},
			} {
				f.Limit = 100
				measure("list "+name, func() error { _, err := d.Runs(b.Context(), f); return err })
			}
			measure("queues", func() error { _, err := d.Queues(b.Context()); return err })
			measure("overdue", func() error { _, err := d.Overdue(b.Context(), "job", 100); return err })
			measure("add, claim and end", func() error { d.claim(0, ends(d.claim(1, adds(1, newRun)))); return nil })
			if state.Ended() {
				// A commit waits for one step of pruning at most.
				d.Detach()
				_, err := d.Attach(store.Options{Runs: 1})
				require.NoError(b, errors.Join(err, d.Start(b.Context())))
				measure("add while pruning", func() error { d.claim(0, adds(1, newRun)); return nil })
			}
		})
	}
}
