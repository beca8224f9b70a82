package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/tiered-go/tiered"
)

func forksSuite(b *bench) {
	for _, c := range []struct {
		name string
		fans []int
	}{{"100,000 children, flat", []int{100_000}}, {"100,000 leaves, 3 deep", []int{40, 50, 50}}} {
		inMemory, onDisk := "memory: "+c.name, "SQLite: "+c.name
		b.measure(inMemory, func(ctx context.Context) {
			t, m := newTree(c.fans), memoryCase{}
			b.compare(comparison{name: inMemory, unit: duration, goal: 1, rounds: 5},
				m.tiered(ctx, t.leaves, "tiered", ours, func() *node { return newNode(tiered.Config{}, t.job()) }),
				m.peer(t.leaves, "errgroups", func() error { return t.errgroups(ctx) }),
				m.peer(t.leaves, "limited errgroups", func() error { return t.limited(ctx) }))
		})
		b.measure(onDisk, func(ctx context.Context) {
			t, steps := newTree(c.fans), tiers(1, 3000).load()
			b.compare(comparison{name: onDisk, unit: rate("tasks"), goal: 20, rounds: 3},
				side{"tiered", ours, func() float64 {
					n := onNewFile(ctx, t.job())
					defer n.close()
					ns := timed(func() { check(n.start(ctx).submitAndWait(ctx, "job")) })
					t.leaves.verify(1)
					return ns / float64(t.leaves.len())
				}},
				side{"DBOS", peer, func() float64 { return timeDBOS(ctx, sqliteFiles{}, steps, 1) / float64(steps.len()) }})
		})
	}
	b.measure("a million children", func(ctx context.Context) {
		fork := func(children int) (ns, peak float64) {
			out := must(child(ctx, "forker", strconv.Itoa(children)).Output())
			must(fmt.Sscan(string(out), &ns, &peak))
			return ns / float64(children), peak
		}
		var peak float64
		few := medianOf(3, func() (ns float64) { ns, _ = fork(100_000); return ns })
		many := medianOf(3, func() (ns float64) { ns, peak = fork(999_999); return ns })
		b.atMost("a million children: the process's peak memory", peak, 500<<20, size)
		b.atMost("  time for each, over that of 100,000", many/few, linear, times)
	})
	for _, where := range []string{"memory", "SQLite"} {
		b.measure("values: "+where, func(ctx context.Context) {
			read, save := valueCosts(ctx, where == "SQLite", 10)
			readLarge, saveLarge := valueCosts(ctx, where == "SQLite", 100_000)
			b.atMost(fmt.Sprintf("%s: Result in a run of 100,000 (%s) over one of 10", where, duration(readLarge)), readLarge/read, linear, times)
			b.atMost(fmt.Sprintf("%s: SetCheckpoint likewise (%s)", where, duration(saveLarge)), saveLarge/save, linear, times)
		})
	}
}

// tree is the same nested work for Fork and for errgroup, built before the timing.
type tree struct {
	leaves                    *load
	forks, errgroups, limited task
}

func newTree(fans []int) tree { return grow(&load{}, fans) }

func grow(leaves *load, fans []int) tree {
	if len(fans) == 0 {
		leaf := leaves.newTask(0)
		return tree{leaves, leaf, leaf, leaf}
	}
	var children []tiered.Task
	var errgroups, limited []task
	for i := range fans[0] {
		t := grow(leaves, fans[1:])
		children = append(children, tiered.Task{Name: taskName(i), Run: t.forks})
		errgroups, limited = append(errgroups, t.errgroups), append(limited, t.limited)
	}
	return tree{
		leaves:    leaves,
		forks:     func(ctx context.Context) error { return tiered.Fork(ctx, children...) },
		errgroups: func(ctx context.Context) error { return errgroupTier(-1)(ctx, errgroups) },
		limited:   func(ctx context.Context) error { return errgroupTier(workers)(ctx, limited) },
	}
}

func (t tree) job() tiered.Job { return tiered.Job{Name: "job", Run: t.forks} }

// playForker forks so many children, then prints the nanoseconds that took and its
// peak resident memory, which includes the slice of tasks that it passed.
func playForker(ctx context.Context, arg string) {
	children := make([]tiered.Task, must(strconv.Atoi(arg)))
	ran := newArrivals(len(children))
	run := ran.task
	for i := range children {
		children[i] = tiered.Task{Name: taskName(i), Run: run}
	}
	n := newNode(tiered.Config{}, tiered.Job{Name: "job", Run: func(ctx context.Context) error { return tiered.Fork(ctx, children...) }})
	defer n.close()
	ns := timed(func() { check(n.run(ctx, "job")) })
	expect("children that ran", ran.count.Load(), ran.want)
	fmt.Println(ns, peakMemory())
}

// valueCosts times Result and SetCheckpoint in the last task of a run.
func valueCosts(ctx context.Context, onDisk bool, tasks int) (read, save float64) {
	job := tiered.Job{Name: "job", Tasks: make([]tiered.Task, tasks)}
	for i := range job.Tasks {
		job.Tasks[i] = tiered.Task{Name: taskName(i), Run: func(ctx context.Context) error { return tiered.SetResult(ctx, i) }}
	}
	job.Tasks[tasks-1] = tiered.Task{Name: "last", Tier: 1, Run: func(ctx context.Context) error {
		source := taskName(tasks / 2)
		cost := func(f func()) float64 {
			return medianOf(3, func() float64 {
				_, each := repeat(f)
				return each
			})
		}
		read = cost(func() { expect("the result", must(tiered.Result[int](ctx, source)), tasks/2) })
		save = cost(func() { check(tiered.SetCheckpoint(ctx, 7)) })
		return nil
	}}
	var n *node
	if onDisk {
		n = onNewFile(ctx, job)
	} else {
		n = newNode(tiered.Config{}, job)
	}
	defer n.close()
	check(n.run(ctx, "job"))
	return read, save
}
