package sqlite_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/sqlite"
)

func init() {
	programs["open"] = func(ctx context.Context, path string) error {
		s, err := sqlite.Open(ctx, path)
		if err != nil {
			return err
		}
		return s.Close()
	}
}

func TestOneSchedulerPerFile(t *testing.T) {
	path := newPath(t)
	st := open(t, path)
	s := start(t, tiered.Config{Store: st}, tiered.Job{Name: "job", Run: nothing})

	link := filepath.Join(t.TempDir(), "link.db")
	require.NoError(t, os.Symlink(path, link))
	for _, name := range []string{path, link} {
		_, err := sqlite.Open(t.Context(), name)
		assert.ErrorContains(t, err, "in use by another scheduler")
	}
	out, err := program(t, "open", path).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(out), "in use by another scheduler")
	_, err = tiered.New(tiered.Config{Store: st})
	assert.ErrorContains(t, err, "in use by another scheduler")

	_, err = s.Run(t.Context(), "job")
	assert.NoError(t, err, "the first is undisturbed")
	require.NoError(t, s.Shutdown(t.Context()))
	require.NoError(t, st.Close())
	out, err = program(t, "open", path).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestOpenLeavesAForeignFileAsItWas(t *testing.T) {
	database := func(statements string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			app := newApplication(t, path)
			app.exec(statements)
			require.NoError(t, app.Close())
		}
	}
	text := func(content string) func(*testing.T, string) {
		return func(t *testing.T, path string) { require.NoError(t, os.WriteFile(path, []byte(content), 0o600)) }
	}
	for name, c := range map[string]struct {
		make func(*testing.T, string)
		want string
	}{
		"text":           {text(strings.Repeat("dear diary\n", 500)), "not a SQLite database"},
		"a word":         {text("hello"), "not a SQLite database"},
		"one byte":       {text("x"), "not a SQLite database"},
		"our table name": {database(`CREATE TABLE Tiered_Runs (mine)`), "has a Tiered_Runs that tiered did not create"},
		"our versions":   {database(`CREATE TABLE tiered_version (mine)`), "has a tiered_version that tiered did not create"},
		"UTF-16":         {database(`PRAGMA encoding = 'UTF-16le'; CREATE TABLE mine (n)`), "needs UTF-8"},
		"newer": {func(t *testing.T, path string) {
			require.NoError(t, open(t, path).Close())
			database(`INSERT INTO tiered_version (version_id, is_applied) VALUES (99, 1)`)(t, path)
		}, "format 99, from a newer version of tiered"},
		"cut short": {func(t *testing.T, path string) {
			require.NoError(t, open(t, path).Close())
			require.NoError(t, os.Truncate(path, 5000))
		}, "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			c.make(t, path)
			before, err := os.ReadFile(path)
			require.NoError(t, err)
			for range 2 { // the first try must free its lock
				_, err = sqlite.Open(t.Context(), path)
				assert.ErrorContains(t, err, c.want)
			}
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(before, after), "the file has changed")
		})
	}
}

func TestOpenExplainsABadPath(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		"":                                    "path is needed",
		":memory:":                            "leave Config.Store nil",
		dir:                                   "it is a folder",
		filepath.Join(dir, "missing", "a.db"): "missing does not exist; create it first",
	} {
		_, err := sqlite.Open(t.Context(), path)
		assert.ErrorContains(t, err, want)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestSharesAFileWithAnApplication(t *testing.T) {
	path := newPath(t)
	app := newApplication(t, path)
	app.exec(`PRAGMA user_version = 7; CREATE TABLE runs (n); CREATE TABLE tiered_prices (n); CREATE TABLE goose_db_version (version_id);
		INSERT INTO runs VALUES ('mine'); INSERT INTO goose_db_version VALUES (20240101)`)
	_, err := scheduler(t, tiered.Config{Store: open(t, path)}, tiered.Job{Name: "job", Run: nothing}).Run(t.Context(), "job")
	require.NoError(t, err)
	assert.Equal(t, "mine 7 20240101 succeeded", app.text(`SELECT n || ' ' || user_version || ' ' || version_id || ' ' || state
		FROM runs, pragma_user_version, goose_db_version, tiered_runs`))
}

func TestWaitsForAnApplicationsTransaction(t *testing.T) {
	path := newPath(t)
	s := start(t, tiered.Config{Store: open(t, path)}, tiered.Job{Name: "job", Run: nothing})
	tx, err := newApplication(t, path).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.Exec(`CREATE TABLE mine (n)`)
	require.NoError(t, err)
	committed := make(chan error, 1)
	time.AfterFunc(300*time.Millisecond, func() { committed <- tx.Commit() }) // many busy timeouts
	_, err = s.Run(t.Context(), "job")
	assert.NoError(t, err)
	assert.NoError(t, <-committed)
}

func TestCloseUnderALiveSchedulerIsLikeACrash(t *testing.T) {
	path := newPath(t)
	st := open(t, path)
	began, closed := make(chan struct{}), make(chan struct{})
	s, err := tiered.New(tiered.Config{Store: st, Logger: quiet})
	require.NoError(t, err)
	require.NoError(t, s.Register(tiered.Job{Name: "job", Run: func(context.Context) error { close(began); <-closed; return nil }}))
	require.NoError(t, s.Start(t.Context()))
	id, err := s.Submit(t.Context(), "job")
	require.NoError(t, err)
	<-began
	require.NoError(t, st.Close())
	close(closed)

	_, err = s.Submit(t.Context(), "job")
	assert.ErrorContains(t, err, "closed")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	assert.NotErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
	assert.NoError(t, start(t, tiered.Config{Store: open(t, path)}, tiered.Job{Name: "job", Run: nothing}).Wait(t.Context(), id))
}

func TestAValueOverTheLimitFailsOnlyItsOwnCall(t *testing.T) {
	s := start(t, tiered.Config{Store: open(t, newPath(t))}, tiered.Job{Name: "echo", Run: func(ctx context.Context) error {
		v, err := tiered.Params[string](ctx)
		if err != nil {
			return err
		}
		return tiered.SetResult(ctx, v)
	}})
	largest := strings.Repeat("x", 1<<20-len(`""`))
	_, err := s.Submit(t.Context(), "echo", tiered.WithParams(largest+"x"))
	assert.ErrorIs(t, err, tiered.ErrInvalid)
	id, err := s.Run(t.Context(), "echo", tiered.WithParams(largest))
	require.NoError(t, err)
	status, err := s.Status(t.Context(), id)
	require.NoError(t, err)
	assert.Len(t, status.Tasks[0].Result, 1<<20)
}
