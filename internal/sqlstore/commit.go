package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/tiered-go/tiered/internal/store"
)

// Commit implements store.Store.
func (s *Store) Commit(ctx context.Context, b *store.Batch) error {
	if err := s.adopt(ctx); err != nil {
		return err
	}
	w := s.unsure
	if w != nil {
		took, err := s.tookEffect(ctx, w)
		if err != nil {
			return unsure(err)
		}
		s.unsure = nil
		if took {
			s.deliver(ctx, w, b)
			return nil
		}
	}
	// A transaction with no receipt can simply be repeated, but until that works it
	// may still have taken effect.
	doubt := w != nil && w.receipt == 0

	w = s.newWork(ctx, s.self(), b.Now)
	err := s.write(ctx, func(tx Tx) error {
		if w.tx = tx; isHop(b) {
			return w.hop(b.Changes)
		}
		return w.commit(b)
	})
	if err == nil {
		s.deliver(ctx, w, b)
		return nil
	}
	if doubt && !errors.Is(err, store.ErrRefused) {
		err = unsure(err)
	}
	if errors.Is(err, store.ErrUnsure) {
		s.unsure = w
	}
	return err
}

func unsure(err error) error {
	if errors.Is(err, store.ErrUnsure) || errors.Is(err, store.ErrClosed) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrUnsure, err)
}

// ReceiptPrefix and a node's name make the name of its row in tiered_counter.
const ReceiptPrefix = "commit:"

// sign writes the receipt by which tookEffect knows the transaction.
func (w *work) sign() {
	w.receipt = rand.Int64() | 1
	w.tx.Query(`INSERT INTO tiered_counter (name, value) VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET value = excluded.value`, nil, ReceiptPrefix+w.node, w.receipt)
}

// tookEffect writes the receipt's row rather than read it, and so waits for the
// first try if that is still under way.
func (s *Store) tookEffect(ctx context.Context, w *work) (took bool, err error) {
	if w.receipt == 0 {
		return false, nil
	}
	err = s.write(ctx, func(tx Tx) error {
		tx.Query(`INSERT INTO tiered_counter AS c (name, value) VALUES ($1, 0)
			ON CONFLICT (name) DO UPDATE SET value = c.value RETURNING value`,
			func(r Row) { took = r.Int(0) == w.receipt }, ReceiptPrefix+w.node)
		return nil
	})
	return took, err
}

func (w *work) commit(b *store.Batch) error {
	if w.shared != nil {
		w.sign()
	}
	if err := w.load(b.Changes, b.Claims); err != nil {
		return err
	}
	w.effects.Jobs = slices.Clone(b.Jobs)
	w.results = make([]result, len(b.Changes))
	for i, c := range b.Changes {
		w.change(c, &w.results[i])
	}
	w.number()
	w.writeRuns()
	w.writeTasks()
	if err := w.claim(b); err != nil {
		return err
	}
	if err := w.finish(); err != nil {
		return err
	}
	if w.receipt == 0 && w.wrote {
		w.sign()
	}
	return nil
}

func isHop(b *store.Batch) bool {
	return len(b.Jobs) == 0 && len(b.Claims) == 0 && !slices.ContainsFunc(b.Changes, func(c *store.Change) bool {
		return c.Op != store.Save || len(c.Drop) > 0 || c.Suspicion != nil || c.Cancel || c.Late ||
			c.Hold != "" || len(c.Cursors) > 0 || c.Schedule != nil || len(c.Add) > 0
	})
}

// hop saves tasks and nothing else. Doing that twice does no harm, so it leaves no
// receipt. On a shared database the statement checks the epochs too, which spares
// the round trip that would fetch them.
func (w *work) hop(changes []*store.Change) error {
	w.results = make([]result, len(changes))
	if len(changes) == 0 {
		return nil
	}
	ids := make([]any, len(changes))
	at := make(map[Place][]int, len(changes))
	for i, c := range changes {
		ids[i], w.results[i].err = int64(c.Run), store.ErrStale
		p := Place{Run: c.Run, Epoch: c.Epoch}
		at[p] = append(at[p], i)
	}
	w.tx.Bulk(`SELECT id, epoch FROM tiered_run WHERE id IN ({rows}) AND +stage <= 5`+w.lock("id"), "i", ids, func(r Row) {
		for _, i := range at[Place{Run: store.RunID(r.Int(0)), Epoch: r.Int(1)}] {
			w.results[i].err = nil
		}
	})
	sql, types := fencedTasksSQL, "i"+taskTypes
	if w.shared == nil {
		sql, types = tasksSQL, taskTypes
		if err := w.tx.Flush(); err != nil {
			return err
		}
	}
	rows := w.rows(sql, types)
	for i, c := range changes {
		if w.shared == nil && w.results[i].err != nil {
			continue
		}
		for _, t := range latest(c.Tasks) {
			if w.shared != nil {
				rows.values = append(rows.values, c.Epoch)
			}
			w.addTask(rows, c.Run, &t)
		}
	}
	rows.send()
	return w.err
}

// deliver fills in the batch's outputs, once they are known to be true.
func (s *Store) deliver(ctx context.Context, w *work, b *store.Batch) {
	if len(b.Jobs) > 0 {
		s.declare(b.Jobs)
	}
	for i, c := range b.Changes {
		res := &w.results[i]
		if c.Err = res.err; c.Err != nil {
			continue
		}
		for k, got := range res.adds {
			a := &c.Add[k]
			a.Run.ID, a.Duplicate = 0, got.duplicate
			if got.run != nil {
				a.Run.ID = got.run.ID
			}
			if got.run != nil && !got.duplicate {
				a.Run.Epoch, a.Run.State = firstEpoch, store.Waiting
			}
		}
		if c.Schedule != nil && !c.Remove {
			c.Schedule.Run, c.Schedule.Ended = res.newest.id(), res.ended
		}
	}
	for i := range w.claims {
		got, c := &w.claims[i], &b.Claims[i]
		c.More, c.Full, c.Next = got.more, got.full, got.next
		c.Runs = slices.Grow(c.Runs, len(got.runs))
		for _, r := range got.runs {
			c.Runs = append(c.Runs, store.Claimed{Run: &r.Run, Tasks: r.stored})
		}
	}
	w.committed()
	if w.ended > 0 {
		s.pruneAfter(ctx, w)
	}
}
