package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/tiered-go/tiered"
)

const (
	interruptedRuns = 10_000
	waitingRuns     = 1_000_000

	// submitters is how many goroutines fill a store, so that commits gather.
	submitters = 1000
)

func queueSuite(b *bench) {
	b.measure("resume", func(ctx context.Context) {
		var all []float64
		first := medianOf(3, func() float64 {
			first, last := resume(ctx)
			all = append(all, last)
			return first
		})
		b.atMost("resume 10,000 killed runs: from Open to the first task", first, 1e9, duration)
		b.note("  to the last", duration(median(all)))
	})
	b.measure("a million waiting runs", func(ctx context.Context) { longQueue(ctx, b) })
}

func twoSteps(first, second task) tiered.Job {
	return tiered.Job{Name: "job", Tasks: []tiered.Task{{Name: "first", Tier: 1, Run: first}, {Name: "second", Tier: 2, Run: second}}}
}

// playVictim gets every run into its second task, says so, and waits to be killed.
func playVictim(ctx context.Context, dir string) {
	stuck := newArrivals(interruptedRuns)
	n := onFile(ctx, dir, tiered.Config{Workers: interruptedRuns}, twoSteps(noop, func(ctx context.Context) error {
		defer func() { <-ctx.Done() }()
		return stuck.task(ctx)
	})).start(ctx)
	submit(ctx, n, interruptedRuns)
	await(ctx, stuck.last)
	fmt.Println("stuck")
	<-ctx.Done()
}

func submit(ctx context.Context, n *node, runs int) {
	check(spread(submitters, runs, func(int) error {
		_, err := n.Submit(ctx, "job")
		return err
	}))
}

func resume(ctx context.Context) (first, last float64) {
	dir, remove := tempDir()
	defer remove()
	victim := child(ctx, "victim", dir)
	out := must(victim.StdoutPipe())
	check(victim.Start())
	_, err := bufio.NewReader(out).ReadString('\n')
	check(victim.Process.Kill())
	_ = victim.Wait() // it reports the kill
	check(err)

	repeated, resumed := newArrivals(0), newArrivals(interruptedRuns)
	began := time.Now()
	// Each resumed run logs a line, which is to be formatted but not shown.
	cfg := tiered.Config{Logger: slog.New(slog.NewTextHandler(io.Discard, nil))}
	n := onFile(ctx, dir, cfg, twoSteps(repeated.task, resumed.task))
	defer n.close()
	n.start(ctx)
	first, last = float64(await(ctx, resumed.first).Sub(began)), float64(await(ctx, resumed.last).Sub(began))
	expect("finished tasks that ran again", repeated.count.Load(), 0)
	return first, last
}

func longQueue(ctx context.Context, b *bench) {
	const drained = 20_000
	dir, remove := tempDir()
	defer remove()
	started := newArrivals(drained)
	job := tiered.Job{Name: "job", Run: started.task, MaxQueued: waitingRuns}
	before := liveHeap()
	func() {
		n := onFile(ctx, dir, tiered.Config{}, job)
		defer n.close()
		b.note("Submit a million runs that wait", rate("runs")(timed(func() { submit(ctx, n, waitingRuns) })/waitingRuns))
		b.atMost("  the heap grows by", max(0, liveHeap()-before), 16<<20, size)
		_, err := n.Submit(ctx, "job")
		expect("one more is refused", err != nil, true)
	}()

	began := time.Now()
	n := onFile(ctx, dir, tiered.Config{}, job)
	defer n.close()
	n.start(ctx)
	first := await(ctx, started.first)
	b.note("  after a restart: from Open to the first task", duration(float64(first.Sub(began))))
	b.note("  working it off", rate("runs")(float64(await(ctx, started.last).Sub(first))/drained))
	b.atMost("  the heap meanwhile", max(0, liveHeap()-before), 16<<20, size)
}
