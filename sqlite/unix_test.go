//go:build unix

package sqlite_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/sqlite"
)

const nobody = 65534

func init() {
	programs["open unprivileged"] = func(ctx context.Context, path string) error {
		if os.Getuid() == 0 { // whom no file mode stops
			if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
				return err
			}
		}
		return programs["open"](ctx, path)
	}
	programs["fill the disk"] = fillTheDisk
}

func TestFilesArePrivateAndNamedLiterally(t *testing.T) {
	for _, name := range []string{"tiered.db", "my data?mode=ro&x=%20#1.db", "file:ünï.db", "touched.db"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if name == "touched.db" {
				require.NoError(t, os.WriteFile(name, nil, 0o644))
			}
			_, err := start(t, tiered.Config{Store: open(t, name)}, tiered.Job{Name: "job", Run: nothing}).Run(t.Context(), "job")
			require.NoError(t, err)
			entries, err := os.ReadDir(".")
			require.NoError(t, err)
			modes := map[string]os.FileMode{}
			for _, e := range entries {
				info, err := e.Info()
				require.NoError(t, err)
				modes[e.Name()] = info.Mode()
			}
			assert.Equal(t, map[string]os.FileMode{name: 0o600, name + "-lock": 0o600, name + "-shm": 0o600, name + "-wal": 0o600}, modes)
		})
	}
}

func TestOpenExplainsWhatIsReadOnly(t *testing.T) {
	for name, c := range map[string]struct {
		exists     bool
		file, fold os.FileMode
	}{
		"an empty folder":      {false, 0, 0o555},
		"a folder with a file": {true, 0o666, 0o555},
		"the file":             {true, 0o444, 0o777},
		"the file, to us":      {true, 0o464, 0o777},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			dir := filepath.Dir(path)
			if c.exists {
				require.NoError(t, open(t, path).Close())
				require.NoError(t, errors.Join(os.Chmod(path, c.file), os.Chmod(path+"-lock", 0o666)))
			}
			require.NoError(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, c.fold)))
			defer os.Chmod(dir, 0o700) //nolint:errcheck // removing the folder reports it
			out, err := program(t, "open unprivileged", path).CombinedOutput()
			assert.Error(t, err)
			assert.Regexp(t, "folder must be.* writable", string(out))
		})
	}
}

// fillTheDisk lets no file grow between the two tasks of a run, prints what Health
// says, and makes room again.
func fillTheDisk(ctx context.Context, path string) error {
	var room syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &room); err != nil {
		return err
	}
	st, err := sqlite.Open(ctx, path)
	if err != nil {
		return err
	}
	defer st.Close()
	s, err := tiered.New(tiered.Config{Store: st, Logger: quiet})
	if err != nil {
		return err
	}
	err = s.Register(tiered.Job{Name: "job", Tasks: []tiered.Task{
		{Name: "fill", Run: func(context.Context) error {
			fmt.Println("fill")
			return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Max: room.Max})
		}},
		{Name: "next", Tier: 1, Run: func(context.Context) error { fmt.Println("next"); return nil }},
	}})
	if err := errors.Join(err, s.Start(ctx)); err != nil {
		return err
	}
	id, err := s.Submit(ctx, "job")
	if err != nil {
		return err
	}
	for err == nil {
		time.Sleep(10 * time.Millisecond)
		err = errors.Join(s.Health(ctx), ctx.Err())
	}
	fmt.Println(err)
	return errors.Join(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &room), s.Wait(ctx, id), s.Shutdown(ctx))
}

func TestWorkResumesWhenTheDiskHasRoom(t *testing.T) {
	path := newPath(t)
	out, err := program(t, "fill the disk", path).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, "^fill\n.*out of space.*\nnext\n$", string(out))
	assert.Equal(t, "succeeded ok", newApplication(t, path).text(`SELECT state || ' ' || integrity_check FROM tiered_runs, pragma_integrity_check`))
}
