package alert_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/alert"
)

func (b *inbox) digests() []alert.Message {
	return slices.DeleteFunc(b.all(), func(m alert.Message) bool { return m.Kind != alert.Digest })
}

func TestTheDigestCoversEachDayOnce(t *testing.T) {
	bubble(t, func(t *testing.T, box *inbox) {
		// A bubble's clock starts at midnight on 1 January.
		secondDay := func() bool { return time.Now().Day() == 2 }
		takes := func(first, then time.Duration) func(context.Context) error {
			return func(context.Context) error {
				if secondDay() {
					time.Sleep(then)
				} else {
					time.Sleep(first)
				}
				return nil
			}
		}
		cfg := box.config()
		cfg.Digest = "0 0 * * *"
		r := start(t, cfg,
			fickle("etl"), fickle("idle"),
			tiered.Job{Name: "slower", Cron: "30 */6 * * *", LateAfter: 2 * time.Minute, Run: takes(time.Minute, 3*time.Minute)},
			tiered.Job{Name: "steady", Cron: "30 */6 * * *", Run: takes(time.Millisecond, 5*time.Millisecond)},
			tiered.Job{Name: "overnight", Run: takes(26*time.Hour, 0)},
			tiered.Job{Name: "overruns", Cron: "1-4 12 2 * *", Run: takes(0, 150*time.Second)},
		)
		_, err := r.Submit(t.Context(), "overnight")
		require.NoError(t, err)
		after(25 * time.Hour)
		r.fail("etl")
		r.pass("etl")
		after(23 * time.Hour)

		digests := box.digests()
		require.Len(t, digests, 2)
		assert.Equal(t, "Digest: 8 runs", digests[0].Subject())
		assert.Equal(t, "Digest: 14 runs, 1 failure, 4 late runs, 1 slot dropped", digests[1].Subject())
		assert.Equal(t, []alert.JobDigest{
			{Job: "etl", Counts: alert.Counts{Runs: 2, Failures: 1}},
			{Job: "slower", Counts: alert.Counts{Runs: 4, Late: 4}, Median: 3 * time.Minute, Usual: time.Minute, Slower: true},
			{Job: "overruns", Counts: alert.Counts{Runs: 3, Missed: 1}, Median: 150 * time.Second},
			{Job: "overnight", Counts: alert.Counts{Runs: 1}, Median: 26 * time.Hour},
			{Job: "steady", Counts: alert.Counts{Runs: 4}, Median: 5 * time.Millisecond, Usual: time.Millisecond},
		}, digests[1].Jobs)
		for _, text := range []string{digests[1].Text(), digests[1].HTML()} {
			assert.Contains(t, text, "took 3m0s, up from 1m0s")
			assert.Contains(t, text, "overruns")
		}
	})
}

func TestTheDigestCountsARunThatNeverStartedAsADroppedSlot(t *testing.T) {
	bubble(t, func(t *testing.T, box *inbox) {
		cfg := box.config()
		cfg.Digest = "0 8 * * *"
		r := start(t, cfg, tiered.Job{
			Name: "etl", MaxConcurrent: 1,
			Schedules: []tiered.Schedule{{Cron: "0 2 * * *", MaxLate: time.Minute}},
			Run: func(ctx context.Context) error {
				if tiered.Info(ctx).Time.Hour() == 0 {
					time.Sleep(3 * time.Hour) // past the slot's MaxLate
				}
				return nil
			},
		})
		for _, crowded := range []bool{true, true, false, false} {
			if crowded {
				_, err := r.Submit(t.Context(), "etl")
				require.NoError(t, err)
			}
			after(24 * time.Hour)
		}
		var counts []alert.Counts
		for _, m := range box.digests() {
			counts = append(counts, m.Counts)
		}
		assert.Equal(t, []alert.Counts{{Runs: 1, Missed: 1}, {Runs: 1, Missed: 1}, {Runs: 1}, {Runs: 1}}, counts)
	})
}

func TestTheDigestNamesASenderThatIsDownAndStaysShort(t *testing.T) {
	bubble(t, func(t *testing.T, box *inbox) {
		gone := &inbox{refuse: func(alert.Message) error { return tiered.Permanent(assert.AnError) }}
		r := start(t, alert.Config{To: map[string]alert.Sender{"inbox": box, "gone": gone}, Digest: "@daily"}, fickle("zz"))
		for i := range 60 {
			require.NoError(t, r.Register(fickle(fmt.Sprint("job-", i))))
			r.pass(fmt.Sprint("job-", i))
		}
		r.fail("zz")
		after(48 * time.Hour)

		digests := box.digests()
		require.Len(t, digests, 2)
		first := digests[0]
		require.Len(t, first.Jobs, 50)
		assert.Equal(t, []string{"tiered-alert.to.gone", "zz"}, []string{first.Jobs[0].Job, first.Jobs[1].Job})
		assert.Equal(t, alert.Counts{Runs: 62, Failures: 2}, first.Counts)
		assert.Contains(t, first.Text(), "12 jobs not listed")
	})
}
