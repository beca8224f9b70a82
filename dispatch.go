package tiered

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// Dispatch submits one run of another job for each parameter, and waits for them,
// holding no worker or pool slot. In a cluster that spreads one task's work over
// machines. It returns the runs' IDs, in the order of params, and an error that
// wraps those of the runs that did not succeed. Past the job's MaxQueued it waits
// for room. It needs a started scheduler.
//
// When the task runs again it adopts those runs, knowing them by job and
// parameters, and reruns the ones that failed. Canceling its run cancels them. If
// a shutdown suspends the task, Dispatch returns [ErrShutdown], as [Fork] does.
func Dispatch[P any](ctx context.Context, job string, params ...P) ([]RunID, error) {
	c := taskOf(ctx)
	switch {
	case c == nil:
		return nil, errNoTask
	case len(params) > maxChildren:
		return nil, errorf(ErrInvalid, "Dispatch was given %d parameters; the limit is %d", len(params), maxChildren)
	}
	d := &dispatch{s: c.run.s, c: c, a: c.materialize(), job: job, params: make([][]byte, len(params))}
	for i, p := range params {
		var err error
		if d.params[i], err = encodeValue("Dispatch's parameters", p); err != nil {
			return nil, fmt.Errorf("%w (at index %d)", err, i)
		}
	}
	if err := persevere(ctx, d.check); err != nil || len(params) == 0 {
		return nil, err
	}
	return d.run(ctx)
}

// dispatch is one call of Dispatch.
type dispatch struct {
	s      *Scheduler
	c      *taskContext
	a      *attempt
	job    string
	limit  int
	front  chan struct{} // the job's
	params [][]byte
	keys   []string // a child's unique key is how it is adopted
	ids    []RunID
	room   waiter // stands for its wait for room, in its run's awaits
	failed map[RunID]error
}

// persevere repeats a step for as long as the store fails, which is no fault of the
// task's. Keys make that safe.
func persevere(ctx context.Context, step func(context.Context) error) error {
	for {
		err := step(ctx)
		is := func(kind error) bool { return errors.Is(err, kind) }
		if err == nil || slices.ContainsFunc([]error{ErrInvalid, ErrNotFound, ErrNotStarted, ErrShutdown, store.ErrClosed}, is) {
			return err
		}
		if err := sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
}

// check refuses what could never end. checkWait knows only this node's runs, so
// this goes by ancestry, which holds in a cluster too.
func (d *dispatch) check(ctx context.Context) error {
	j, remote, err := d.s.findJob(ctx, d.job)
	if err != nil {
		return err
	}
	var room int
	if j != nil {
		room, d.limit, d.front = j.MaxConcurrent, max(j.MaxQueued, 0), j.front
	} else {
		room, d.limit, d.front = remote.MaxConcurrent, max(remote.MaxQueued, 0), remote.front
	}
	record := d.c.run.record
	if originOf(record).Depth >= maxChain {
		return errorf(ErrInvalid, "task %q cannot Dispatch: the limit is a chain of %d runs", d.c.path(d.c.i), maxChain)
	}
	for job, parent := record.Job, record.Parent; room > 0; {
		if job == d.job {
			if room--; room == 0 {
				return errorf(ErrInvalid, "task %q would wait for ever: the runs that wait for it fill the MaxConcurrent of job %q", d.c.path(d.c.i), d.job)
			}
		}
		if parent == 0 {
			break
		}
		above, _, err := d.s.read(ctx, RunID(parent), false)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		job, parent = above.Job, above.Parent
	}
	return d.s.checkTaken(ctx, d.job)
}

func (d *dispatch) run(ctx context.Context) ([]RunID, error) {
	s, c, a := d.s, d.c, d.a
	secret := IdempotencyKey(ctx)
	sums := make([][sha256.Size]byte, len(d.params))
	for i, p := range d.params {
		sums[i] = sha256.Sum256(slices.Concat([]byte(secret+d.job+"\x00"), p))
	}
	if _, _, err := enter(ctx); err != nil {
		return nil, err
	}
	if err := s.mayBranch(c, a); err != nil {
		s.unlock()
		return nil, err
	}
	if a.dispatched == nil {
		a.dispatched = map[[sha256.Size]byte]int{}
	}
	counts := make([]int, len(sums))
	for i, sum := range sums {
		counts[i] = a.dispatched[sum]
		a.dispatched[sum]++
	}
	c.run.dispatched = true
	s.park(c, a)
	s.unlock()
	for i, sum := range sums {
		d.keys = append(d.keys, fmt.Sprintf("dispatch-%x-%d", sum[:16], counts[i]))
	}

	err := persevere(ctx, d.submit)
	if err == nil {
		err = persevere(ctx, d.wait)
	}
	s.lock()
	canceled := c.run.canceled && !c.run.lost
	if s.durable && s.state >= draining && errors.Is(err, ErrShutdown) && c.running() {
		err = s.suspend(c, a)
	}
	s.unpark(c, a)
	if canceled {
		_ = s.cancelChildren(s.background, c.run.id) // to be prompt; the run's end makes sure
	}
	if err == nil {
		err = d.summary()
	}
	return d.ids, err
}

// submit queues the children in order, in as few commits as the queue's room allows.
func (d *dispatch) submit(ctx context.Context) error {
	s, parent := d.s, d.c.run.record
	origin := &store.Origin{
		Zone: originOf(parent).Zone, ParentTask: d.c.path(d.c.i), Trace: s.hookTrace(ctx),
		Depth: originOf(parent).Depth + 1, Wildcard: originOf(parent).Wildcard,
	}
	defer d.needRoom(false) //nolint:errcheck // only a wait can be refused
	// Calls that wait for room stand in line, and only the one in front keeps asking.
	join := d.front // nil while this one is in front
	stepAside := func() {
		if join == nil {
			<-d.front
			join = d.front
		}
	}
	defer stepAside()
	for window, pause := pageSize, time.Millisecond; len(d.ids) < len(d.params); {
		first := len(d.ids)
		entries := make([]*entry, min(window, len(d.params)-first))
		for k := range entries {
			record := blankRun(d.job)
			record.Params, record.Key, record.Parent, record.Origin, record.Time = d.params[first+k], d.keys[first+k], parent.ID, origin, parent.Time
			entries[k] = adding(record, d.limit)
		}
		room, err := d.commit(ctx, entries)
		if err != nil {
			return err
		}
		if err := d.adopt(ctx, entries); err != nil {
			return err
		}
		accepted := len(d.ids) - first
		window = min(max(2*accepted, 1), pageSize)
		if accepted > 0 {
			pause = time.Millisecond
			stepAside()
			continue
		}
		if err := d.needRoom(true); err != nil {
			return err
		}
		var poll <-chan time.Time // since another node may make the room
		if join == nil {
			poll = time.After(pause)
		} else {
			room = nil
		}
		select {
		case join <- struct{}{}:
			join = nil
		case <-room:
		case <-poll:
			pause = min(2*pause, 250*time.Millisecond)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// needRoom lets checkWait know whether the task waits for room in the job's queue.
func (d *dispatch) needRoom(needs bool) error {
	s, r := d.s, d.c.run
	s.lock()
	defer s.unlock()
	if r.endAwait(&d.room); !needs {
		return nil
	}
	d.room.target = s.jobs[d.job]
	s.beginAwait(r, &d.room)
	return s.checkWait(d.c, 0, d.room.target)
}

func adding(record *store.Run, limit int) *entry {
	e := new(entry)
	e.add[0] = store.Add{Run: record, Limit: limit}
	e.Add = e.add[:]
	return e
}

// commit returns a channel that is closed when this node next takes a run of the job.
func (d *dispatch) commit(ctx context.Context, entries []*entry) (room <-chan struct{}, err error) {
	s := d.s
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.lock()
	j := s.jobs[d.job]
	if err = s.accepts(d.c); err == nil && s.durable && s.state >= draining {
		err = ErrShutdown
	}
	if err == nil && j != nil && len(d.ids) == 0 && d.c.records[d.c.i].attempts == 1 {
		err = s.checkWait(d.c, 0, j)
	}
	if err != nil {
		s.mu.Unlock()
		return nil, err
	}
	if j != nil {
		if j.room == nil {
			j.room = make(chan struct{})
		}
		room = j.room
	}
	for _, e := range entries {
		stamp(e.add[0].Run, s.now())
		s.enqueue(e)
	}
	if err := s.await(ctx, entries...); err != nil && !errors.Is(err, store.ErrFull) {
		return nil, err
	}
	return room, nil
}

// adopt takes the IDs of the children that are queued, up to the first that is not,
// and reruns those of an earlier attempt that did not succeed.
func (d *dispatch) adopt(ctx context.Context, entries []*entry) error {
	var earlier []RunID
	for _, e := range entries {
		if e.Err == nil && e.add[0].Duplicate {
			earlier = append(earlier, RunID(e.add[0].Run.ID))
		}
	}
	records, err := d.readSettled(ctx, earlier)
	if err != nil {
		return err
	}
	first := len(d.ids)
	defer func() { d.link(d.ids[first:], records) }()
	for _, e := range entries {
		if errors.Is(e.Err, store.ErrFull) {
			return nil
		} else if e.Err != nil {
			return e.verdict(1)
		}
		id := RunID(e.add[0].Run.ID)
		if record := records[id]; e.add[0].Duplicate && record == nil {
			d.keys[len(d.ids)] += "+" // it has passed out of history, and its outcome with it
			return nil
		} else if record != nil && record.State.Ended() && record.State != store.Succeeded {
			// ErrInvalid means that it is under way again, or had nothing left to do.
			if err := d.s.Rerun(ctx, id); err != nil && !errors.Is(err, ErrInvalid) {
				return err
			}
		}
		d.ids = append(d.ids, id)
	}
	return nil
}

// readSettled reads earlier children once those that are being canceled have ended.
// A run does not wait for that before it ends, so its rerun may come sooner.
func (d *dispatch) readSettled(ctx context.Context, ids []RunID) (map[RunID]*store.Run, error) {
	for s := d.s; ; {
		s.mu.Lock() // first, since history in memory learns of a cancel only at the end
		k := slices.IndexFunc(ids, func(id RunID) bool { r := s.live[id]; return r != nil && r.canceled && !r.lost })
		s.mu.Unlock()
		if k < 0 {
			records, err := s.readMany(ctx, ids)
			k = slices.IndexFunc(ids, func(id RunID) bool { r := records[id]; return r != nil && r.Canceled && !r.State.Ended() })
			if k < 0 || err != nil {
				return records, err
			}
		}
		if err := d.waitOne(ctx, ids[k]); err != nil {
			return nil, err
		}
	}
}

// link shows the children with their task. If one of the adopted has succeeded since
// the attempt before this began, the run has got further, whatever crashed.
func (d *dispatch) link(ids []RunID, adopted map[RunID]*store.Run) {
	c, s, err := enter(d.c)
	if err != nil {
		return
	}
	defer s.unlock()
	detail := c.edit(c.i)
	for _, child := range adopted {
		if c.run.suspicion.Crashes > 0 && child.State == store.Succeeded && child.Finished > lastFailure(detail).Started {
			s.progressed(c.run)
		}
	}
	for _, id := range ids[:min(len(ids), max(keptRuns-len(detail.Runs), 0))] {
		detail.Runs = append(detail.Runs, store.RunID(id))
		s.touch(c.frame, c.i)
	}
}

// keptRuns bounds TaskStatus.Runs. RunFilter.Parent finds them all.
const keptRuns = 10_000

// wait waits for a page of children at a time, on the last that is unfinished:
// by when that ends, most of the others have.
func (d *dispatch) wait(ctx context.Context) error {
	d.failed = map[RunID]error{}
	for page := range slices.Chunk(d.ids, pageSize) {
		for unfinished := slices.Clone(page); len(unfinished) > 0; {
			records, err := d.s.readMany(ctx, unfinished)
			if err != nil {
				return err
			}
			unfinished = slices.DeleteFunc(unfinished, func(id RunID) bool {
				switch record := records[id]; {
				case record == nil:
					d.failed[id] = errorf(ErrNotFound, "run %d has passed out of history", id)
				case !record.State.Ended():
					return false
				case record.State != store.Succeeded:
					d.failed[id] = d.s.storedError(ctx, record)
				}
				return true
			})
			if len(unfinished) > 0 {
				if err := d.waitOne(ctx, unfinished[len(unfinished)-1]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// waitOne returns an error only if the run has not ended.
func (d *dispatch) waitOne(ctx context.Context, id RunID) error {
	err := d.s.Wait(ctx, id)
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if record, _, readErr := d.s.read(ctx, id, false); readErr == nil && record.State.Ended() {
		return nil
	}
	if d.s.cluster != nil && errors.Is(err, ErrNotStarted) { // between two deploys
		return sleep(ctx, time.Second)
	}
	return err
}

func (d *dispatch) summary() error {
	if len(d.failed) == 0 {
		return nil
	}
	var texts []string
	var causes []error
	for _, id := range d.ids {
		if err := d.failed[id]; err != nil {
			causes = append(causes, err)
			if len(texts) < 3 {
				texts = append(texts, strings.TrimPrefix(err.Error(), "tiered: "))
			}
		}
	}
	return &wordedError{fmt.Sprintf("%d of %d runs of job %q did not succeed: %s", len(d.failed), len(d.ids), d.job, strings.Join(texts, "; ")), causes}
}
