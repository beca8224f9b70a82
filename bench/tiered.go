package main

import (
	"context"
	"path/filepath"
	"time"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/sqlite"
)

// node is a scheduler with what is to be closed after it.
type node struct {
	*tiered.Scheduler
	closers []func()
}

func newNode(cfg tiered.Config, jobs ...tiered.Job) *node {
	n := &node{Scheduler: must(tiered.New(cfg))}
	check(n.Register(jobs...))
	return n
}

// onFile returns a scheduler on the SQLite file in dir.
func onFile(ctx context.Context, dir string, cfg tiered.Config, jobs ...tiered.Job) *node {
	store := must(sqlite.Open(ctx, filepath.Join(dir, "tiered.db")))
	cfg.Store = store
	return newNode(cfg, jobs...).then(func() { store.Close() })
}

// onNewFile returns a scheduler on a SQLite file that goes when it is closed.
func onNewFile(ctx context.Context, jobs ...tiered.Job) *node {
	dir, remove := tempDir()
	return onFile(ctx, dir, tiered.Config{}, jobs...).then(remove)
}

func (n *node) then(closer func()) *node {
	n.closers = append(n.closers, closer)
	return n
}

func (n *node) start(ctx context.Context) *node {
	check(n.Start(ctx))
	return n
}

func (n *node) close() {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	err := n.Shutdown(ctx)
	for _, closer := range n.closers {
		closer()
	}
	check(err)
}

func (n *node) run(ctx context.Context, job string) error {
	_, err := n.Run(ctx, job)
	return err
}

func (n *node) submitAndWait(ctx context.Context, job string) error {
	id, err := n.Submit(ctx, job)
	if err != nil {
		return err
	}
	return n.Wait(ctx, id)
}

// count returns how many runs the store lists for the filter.
func (n *node) count(ctx context.Context, f tiered.RunFilter) (runs int) {
	for _, err := range n.Runs(ctx, f) {
		check(err)
		runs++
	}
	return runs
}
