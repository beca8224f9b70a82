package sqlite_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
)

var fixture = flag.String("fixture", "", "write a database of the current format to this file, gzipped, and test that")

// The runs of a fixture.
const (
	finished tiered.RunID = iota + 1
	failed
	interrupted
	waiting
)

// orderJob has a task that sets a cursor and a result, and then the given one.
func orderJob(reserved *atomic.Int32, charge, repair func(context.Context) error) tiered.Job {
	return tiered.Job{Name: "order", MaxConcurrent: 1, Tasks: []tiered.Task{
		{Name: "reserve", Run: func(ctx context.Context) error {
			reserved.Add(1)
			n, _, err := tiered.Cursor[int](ctx, "count")
			tiered.Logger(ctx).Info("reserved")
			return errors.Join(err, tiered.SetCursor(ctx, "count", n+1), tiered.SetResult(ctx, n+1))
		}},
		{Name: "charge", Tier: 1, Run: charge, Repair: repair},
	}}
}

func writeFixture(t *testing.T) {
	path := newPath(t)
	s := start(t, tiered.Config{Store: open(t, path)}, orderJob(new(atomic.Int32), func(ctx context.Context) error {
		switch tiered.Info(ctx).RunID {
		case failed:
			return errors.New("card declined")
		case interrupted:
			err := tiered.SetCheckpoint(ctx, "halfway")
			<-t.Context().Done()
			return err
		}
		return nil
	}, nothing))
	for _, key := range []string{"finished", "failed", "interrupted", "waiting"} {
		_, err := s.Submit(t.Context(), "order", tiered.WithUniqueKey(key), tiered.WithParams(key))
		require.NoError(t, err)
		synctest.Wait()
	}
	require.NoError(t, s.AddSchedule(t.Context(), tiered.Schedule{Name: "nightly", Job: "order", Cron: "0 2 * * *", Zone: "UTC", Params: "night"}))
	app := newApplication(t, path)
	app.exec(insert, "invoice", `1`, "inbox")
	app.exec(`VACUUM INTO ?`, path+".copy") // as a crash now would leave it

	data, err := os.ReadFile(path + ".copy")
	require.NoError(t, err)
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, err = z.Write(data)
	require.NoError(t, errors.Join(err, z.Close(), os.WriteFile(*fixture, packed.Bytes(), 0o644)))
}

func TestOpensTheFirstFormat(t *testing.T) {
	name := "testdata/format1.db.gz"
	if *fixture != "" {
		synctest.Test(t, writeFixture)
		name = *fixture
	}
	packed, err := os.ReadFile(name)
	require.NoError(t, err)
	z, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	data, err := io.ReadAll(z)
	require.NoError(t, err)
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o600))

	// A bubble's clock starts at the time when the fixture was made.
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		var reserved atomic.Int32
		var repaired []string
		s := start(t, tiered.Config{Store: open(t, path)}, tiered.Job{Name: "invoice", Run: nothing}, orderJob(&reserved, nothing, func(ctx context.Context) error {
			at, _, err := tiered.Checkpoint[string](ctx)
			repaired = append(repaired, at)
			return err
		}))
		assert.NoError(t, s.Wait(ctx, finished))
		assert.ErrorContains(t, s.Wait(ctx, failed), "card declined")
		assert.NoError(t, s.Wait(ctx, interrupted))
		assert.NoError(t, s.Wait(ctx, waiting))
		assert.Equal(t, []string{"halfway"}, repaired)
		assert.EqualValues(t, 1, reserved.Load(), "only the waiting run reserves")

		status, err := s.Status(ctx, waiting)
		require.NoError(t, err)
		assert.Equal(t, `"waiting"`, string(status.Params))
		assert.Equal(t, "4", string(status.Tasks[0].Result), "the cursor counts on")
		lines, err := s.Logs(ctx, finished, "reserve")
		require.NoError(t, err)
		require.Len(t, lines, 1)
		assert.Equal(t, "reserved", lines[0].Text)
		id, err := s.Submit(ctx, "order", tiered.WithUniqueKey("finished"))
		require.NoError(t, err)
		assert.Equal(t, finished, id)
		sc, err := s.Schedule(ctx, "nightly")
		require.NoError(t, err)
		assert.WithinDuration(t, time.Date(2000, 1, 1, 2, 0, 0, 0, time.UTC), sc.Next, 0)
		pause()
		assert.Equal(t, "succeeded", newApplication(t, path).text(`SELECT state FROM tiered_runs WHERE key = 'inbox'`))
	})
}
