package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// timed returns the nanoseconds that f takes, after collecting earlier garbage.
func timed(f func()) float64 {
	runtime.GC()
	began := time.Now()
	f()
	return float64(time.Since(began))
}

// repeat calls f for a fifth of a second, and returns how often and the
// nanoseconds for each call. That is long enough to pay for its garbage.
func repeat(f func()) (calls int, each float64) {
	const span = 200 * time.Millisecond
	began := time.Now()
	for batch := 1; time.Since(began) < span; batch = calls/8 + 1 {
		for range batch {
			f()
		}
		calls += batch
	}
	return calls, float64(time.Since(began)) / float64(calls)
}

func memStats() (m runtime.MemStats) {
	runtime.ReadMemStats(&m)
	return m
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool takes two to empty
	return float64(memStats().HeapAlloc)
}

func rusage() (u syscall.Rusage) {
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return u
}

func cpuTime() float64 {
	u := rusage()
	return float64(u.Utime.Nano() + u.Stime.Nano())
}

// spread calls f with each number below n, from so many goroutines.
func spread(goroutines, n int, f func(i int) error) error {
	var g errgroup.Group
	for first := range goroutines {
		g.Go(func() error {
			for i := first; i < n; i += goroutines {
				if err := f(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

func await[T any](ctx context.Context, c <-chan T) T {
	select {
	case v := <-c:
		return v
	case <-ctx.Done():
		panic(failure{ctx.Err()})
	}
}

// arrivals notes when the first and the last of some tasks began.
type arrivals struct {
	want        int64
	count       atomic.Int64
	first, last chan time.Time
}

func newArrivals(n int) *arrivals {
	return &arrivals{want: int64(n), first: make(chan time.Time, 1), last: make(chan time.Time, 1)}
}

func (a *arrivals) task(context.Context) error {
	n := a.count.Add(1)
	if n == 1 {
		a.first <- time.Now()
	}
	if n == a.want {
		a.last <- time.Now()
	}
	return nil
}

// tempDir returns a new folder, and the function that deletes it.
func tempDir() (string, func()) {
	dir := must(os.MkdirTemp("", "tiered-bench-"))
	return dir, func() { os.RemoveAll(dir) }
}

// peakMemory returns the most bytes that this process has had resident.
func peakMemory() float64 {
	// On Linux, rusage would count the parent's memory from before the exec.
	if status, err := os.ReadFile("/proc/self/status"); err == nil {
		_, line, _ := strings.Cut(string(status), "VmHWM:")
		var kib float64
		must(fmt.Sscan(line, &kib))
		return kib * 1024
	}
	return float64(rusage().Maxrss) // bytes, on macOS
}
