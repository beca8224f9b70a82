package postgres

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tiered-go/tiered/internal/store"
)

// Every Wait for a queued run looks it up once. One round trip each would cost more
// than running them does, so the lookups that gather during one read share the next.
type lookups struct {
	turn chan struct{} // holds a token for each read in progress

	mu   sync.Mutex
	open *lookup // not yet begun
}

// lookup is one read of several runs.
type lookup struct {
	ids  []store.RunID
	done chan struct{}
	runs []store.Run // by falling ID
	err  error
}

const lookupAtOnce = 1000 // the most that a store.Filter takes

// Run implements store.Store.
func (n *node) Run(ctx context.Context, id store.RunID, tasks bool) (store.Run, []store.Task, error) {
	if tasks {
		return n.Store.Run(ctx, id, true)
	}
	n.lookups.mu.Lock()
	l := n.lookups.open
	if l == nil || len(l.ids) == lookupAtOnce {
		l = &lookup{done: make(chan struct{})}
		n.lookups.open = l
		go n.lookUp(l)
	}
	l.ids = append(l.ids, id)
	n.lookups.mu.Unlock()

	select {
	case <-ctx.Done():
		return store.Run{}, nil, ctx.Err()
	case <-l.done:
	}
	i, found := slices.BinarySearchFunc(l.runs, id, func(r store.Run, id store.RunID) int { return cmp.Compare(id, r.ID) })
	if !found {
		return store.Run{}, nil, cmp.Or(l.err, store.ErrNotFound)
	}
	return l.runs[i], nil, nil
}

// lookUp serves many callers, so it ends with the store and not with one of them.
func (n *node) lookUp(l *lookup) {
	defer close(l.done)
	n.lookups.turn <- struct{}{}
	defer func() { <-n.lookups.turn }()
	n.lookups.mu.Lock()
	if n.lookups.open == l {
		n.lookups.open = nil
	}
	n.lookups.mu.Unlock()
	l.runs, l.err = n.Runs(n.db.open, store.Filter{IDs: l.ids, Limit: len(l.ids)})
}
