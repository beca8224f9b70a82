package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/sqlite"
)

// programs are what the test binary can be in another process, given a file's path.
var programs = map[string]func(ctx context.Context, path string) error{}

func TestMain(m *testing.M) {
	name := os.Getenv("TIERED_TEST_PROGRAM")
	if name == "" {
		os.Exit(m.Run())
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := programs[name](ctx, os.Args[1])
	cancel()
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func program(t *testing.T, name, path string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, path)
	cmd.Env = append(os.Environ(), "TIERED_TEST_PROGRAM="+name)
	return cmd
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "tiered.db") }

func open(t testing.TB, path string) *sqlite.Store {
	t.Helper()
	s, err := sqlite.Open(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

var quiet = slog.New(slog.DiscardHandler)

func nothing(context.Context) error { return nil }

// scheduler returns one that is not started, and is shut down with the test.
func scheduler(t *testing.T, cfg tiered.Config, jobs ...tiered.Job) *tiered.Scheduler {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = quiet
	}
	s, err := tiered.New(cfg)
	require.NoError(t, err)
	require.NoError(t, s.Register(jobs...))
	t.Cleanup(func() { assert.NoError(t, s.Shutdown(context.WithoutCancel(t.Context()))) })
	return s
}

func start(t *testing.T, cfg tiered.Config, jobs ...tiered.Job) *tiered.Scheduler {
	t.Helper()
	s := scheduler(t, cfg, jobs...)
	require.NoError(t, s.Start(t.Context()))
	return s
}

// connect opens the file as an application would.
func connect(path string) (*sql.DB, error) {
	return sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)")
}

type application struct {
	*sql.DB
	t *testing.T
}

func newApplication(t *testing.T, path string) application {
	t.Helper()
	db, err := connect(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return application{db, t}
}

func (a application) exec(query string, args ...any) {
	a.t.Helper()
	_, err := a.ExecContext(a.t.Context(), query, args...)
	require.NoError(a.t, err)
}

func (a application) text(query string, args ...any) (s string) {
	a.t.Helper()
	require.NoError(a.t, a.QueryRowContext(a.t.Context(), query, args...).Scan(&s))
	return s
}
