package sqlite_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/internal/store"
)

// These tests have more rows than the store handles in one transaction.

func TestEveryInterruptedRunIsRecovered(t *testing.T) {
	const runs = 2100
	path := newPath(t)
	d := attach(t, path, store.Options{})
	require.Len(t, d.claim(runs, adds(runs, newRun)), runs)
	require.NoError(t, d.Close())

	queues, err := open(t, path).Queues(t.Context())
	require.NoError(t, err)
	require.Len(t, queues, 1)
	assert.Equal(t, []int{runs, 0}, []int{queues[0].Waiting, queues[0].Running})
}

func TestRunsThatFallDueTogetherAreAllClaimedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const runs = 1100
		d := attach(t, newPath(t), store.Options{})
		require.Empty(t, d.claim(runs, adds(runs, func() *store.Run {
			r := newRun()
			r.NotBefore = r.Due + int64(time.Hour)
			return r
		})))
		time.Sleep(time.Hour)
		var last store.RunID
		for more := true; more; {
			b := &store.Batch{Claims: []store.Claim{{Job: "job", Max: 2 * runs}}}
			d.commit(b)
			for _, c := range b.Claims[0].Runs {
				last++
				require.Equal(t, last, c.Run.ID)
			}
			more = b.Claims[0].More
		}
		assert.EqualValues(t, runs, last)
	})
}

func TestAHugeRunIsPrunedWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		d := attach(t, path, store.Options{Runs: 1})
		require.NoError(t, d.Start(t.Context()))
		changes := ends(d.claim(2, adds(2, newRun)))
		for n := 2; n <= 4500; n++ {
			changes[0].Tasks = append(changes[0].Tasks, doneTask(n))
		}
		d.claim(0, changes)
		time.Sleep(2 * time.Second)
		assert.Equal(t, "2", newApplication(t, path).text(`SELECT group_concat(DISTINCT run) FROM tiered_task`))
	})
}
