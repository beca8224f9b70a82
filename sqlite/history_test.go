package sqlite_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/internal/store"
)

func TestTheFileStopsGrowing(t *testing.T) {
	job := tiered.Job{Name: "job"}
	for i := range 20 { // more than are deleted with their run
		job.Tasks = append(job.Tasks, tiered.Task{Name: fmt.Sprint("task-", i), Run: nothing})
	}
	params := tiered.WithParams(strings.Repeat("x", 3000))
	for name, begin := range map[string]func(*testing.T, tiered.Config, ...tiered.Job) *tiered.Scheduler{"started": start, "never started": scheduler} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				s, app := begin(t, tiered.Config{Store: open(t, path), Retention: tiered.Retention{Runs: 5}}, job), newApplication(t, path)
				var pages []int
				for range 3 {
					for range 140 {
						_, err := s.Run(t.Context(), "job", params)
						require.NoError(t, err)
					}
					time.Sleep(2 * time.Second)
					n, err := strconv.Atoi(app.text(`PRAGMA page_count`))
					require.NoError(t, err)
					pages = append(pages, n)
				}
				assert.Less(t, pages[2], pages[0]*5/4, "%v", pages)
			})
		})
	}
}

func TestAKeyOutlivesItsRunUntilAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := inbox(t, tiered.Config{Retention: tiered.Retention{Runs: 1, Age: 5 * time.Minute}}, tiered.Job{Name: "job", Run: nothing})
		submit := func(key string) tiered.RunID {
			id, err := s.Submit(t.Context(), "job", tiered.WithUniqueKey(key))
			require.NoError(t, err)
			time.Sleep(2 * time.Second)
			return id
		}
		first := submit("first")
		submit("second")
		_, err := s.Status(t.Context(), first)
		assert.ErrorIs(t, err, tiered.ErrNotFound)
		time.Sleep(4 * time.Minute)
		assert.Equal(t, first, submit("first"))
		time.Sleep(3 * time.Minute)
		assert.Greater(t, submit("first"), first+1)
	})
}

// The index on time has a block for each 4,096 IDs, and few matches are found in
// another way than many.
func TestLongHistoryIsFilteredByTime(t *testing.T) {
	const runs = 9000
	path := newPath(t)
	d := attach(t, path, store.Options{})
	epoch := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }
	second := func(id int) int {
		if id > 8500 && id%100 == 0 { // a backfill
			return id - 8500
		}
		return id
	}
	id := 0
	d.claim(0, adds(runs, func() *store.Run {
		id++
		r := newRun()
		r.Time = at(second(id)).UnixNano()
		return r
	}))
	d.Detach()

	s := scheduler(t, tiered.Config{Store: d.Store})
	for _, c := range []struct{ from, to, before int }{{50, 250, runs + 1}, {50, 2500, runs + 1}, {3000, 8300, 8250}, {9500, 9600, runs + 1}} {
		var want, got []int
		for id := c.before - 1; id > 0; id-- {
			if c.from <= second(id) && second(id) < c.to {
				want = append(want, id)
			}
		}
		for r, err := range s.Runs(t.Context(), tiered.RunFilter{Job: "job", From: at(c.from), To: at(c.to), Before: tiered.RunID(c.before)}) {
			require.NoError(t, err)
			got = append(got, int(r.ID))
		}
		assert.Equal(t, want, got, "%+v", c)
	}
}

func TestCronKeepsItsSlotOverARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		slots := make(chan string, 100)
		live := func(d time.Duration) {
			st := open(t, path)
			s := start(t, tiered.Config{Store: st, Location: time.UTC}, tiered.Job{Name: "job", Cron: "* * * * *", Run: func(ctx context.Context) error {
				slots <- tiered.Info(ctx).Time.Format("15:04")
				return nil
			}})
			time.Sleep(d)
			require.NoError(t, s.Shutdown(t.Context()))
			require.NoError(t, st.Close())
		}
		time.Sleep(time.Second)
		live(time.Minute)
		live(time.Second)
		time.Sleep(time.Hour)
		live(time.Minute)
		close(slots)
		var got []string
		for slot := range slots {
			got = append(got, slot)
		}
		assert.Equal(t, []string{"00:01", "01:01", "01:02"}, got)
	})
}
