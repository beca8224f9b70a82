package tiered

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiered-go/tiered/internal/memstore"
	"github.com/tiered-go/tiered/internal/store"
	"github.com/tiered-go/tiered/internal/workers"
)

// Config sets up a [Scheduler]. The zero Config keeps everything in memory.
type Config struct {
	// Workers is how many tasks run at once in this process; 0 means 256.
	Workers int
	// Pools are further limits, shared by all jobs.
	Pools map[string]Pool
	// Store makes runs and schedules durable; nil keeps them in memory.
	Store Store
	// Location is the zone of schedules that name none; nil means [time.Local].
	Location *time.Location
	// Logger gets failures, and successes at the Debug level; nil means [slog.Default].
	Logger *slog.Logger
	// Middleware goes around each attempt, the first outermost.
	Middleware []Middleware
	// Hooks see each run and each commit.
	Hooks []Hooks
	// ShutdownTimeout is how long Serve gives Shutdown; 0 means 20 s.
	ShutdownTimeout time.Duration
	// RecoveryDelay is how long after Start interrupted runs wait before they resume.
	RecoveryDelay time.Duration
	Retention     Retention
}

// Scheduler runs jobs. Every method is safe to call from any goroutine, task or
// subscriber, and all work before Start, though queued runs and schedules wait for it.
type Scheduler struct {
	// These never change.
	workers         int
	pools           map[string]*pool
	store           store.Store
	durable         bool
	cluster         store.Cluster
	location        *time.Location
	log             *slog.Logger
	middleware      func(context.Context) error // nil for none
	hooks           hookSet
	shutdownTimeout time.Duration
	recoveryDelay   time.Duration
	base            time.Time       // the origin of clock
	background      context.Context // of the scheduler's own reads; it ends when no run is left at shutdown
	stopBackground  context.CancelFunc
	idle            chan struct{} // closed when the state becomes stopped
	done            chan struct{} // closed once every goroutine has returned too

	group errgroup.Group // every goroutine but the subscribers'; see spawn
	calls sync.Pool
	debug atomic.Bool  // the logger takes Debug
	skew  atomic.Int64 // added to the wall clock, which tests can step in no other way

	// mu guards the rest, and all that changes in jobs, pools, runs and frames. One
	// lock makes every transition atomic; it is held for tens of nanoseconds a task.
	// No user code runs under it: see later.
	mu       sync.Mutex
	state    lifecycle
	clock    int64  // monotonic nanoseconds, as last read
	offset   int64  // the wall clock less clock
	busy     int    // workers held by tasks
	waiting  int    // tasks that wait for a worker
	coming   int    // workers that are about to look for a task
	watching bool   // one of those stands by
	starts   uint64 // of attempts and repairs
	ready    workers.Queue[*job, *frame]
	opened   []int32 // latches that flow has yet to act on
	flowing  bool
	after    []func() // see later
	outward  bool     // after has user code
	spawned  int      // goroutines in group

	jobs        map[string]*job
	live        map[RunID]*run
	waiters     map[RunID]*waiter
	elsewhere   map[RunID]struct{} // waited on, and perhaps ended on another node
	rechecking  chore
	recent      recentRuns
	recalling   chore
	journal     journal
	recovery    recovery
	schedules   timetable
	triggers    triggerIndex
	catalog     catalog
	subscribers []*subscriber
	starting    chan struct{} // closed when the Start in progress returns
	watchesLate bool          // some job has a LateAfter
	forced      bool          // a Shutdown ran out of time
}

type lifecycle uint8

const (
	created lifecycle = iota
	started
	draining
	stopped
)

// New returns a scheduler that is not started. It starts no goroutine.
func New(c Config) (*Scheduler, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	s := &Scheduler{
		workers:         cmp.Or(c.Workers, 256),
		pools:           map[string]*pool{},
		store:           c.Store,
		location:        cmp.Or(c.Location, time.Local),
		log:             cmp.Or(c.Logger, slog.Default()),
		hooks:           newHookSet(c.Hooks),
		shutdownTimeout: cmp.Or(c.ShutdownTimeout, 20*time.Second),
		recoveryDelay:   c.RecoveryDelay,
		base:            time.Now(),
		idle:            make(chan struct{}),
		done:            make(chan struct{}),
		jobs:            map[string]*job{},
		live:            map[RunID]*run{},
		waiters:         map[RunID]*waiter{},
		triggers:        triggerIndex{},
		schedules:       newTimetable(),
		journal:         newJournal(),
	}
	s.offset = s.base.UnixNano()
	var err error
	if s.middleware, err = chain(c.Middleware); err != nil {
		return nil, err
	}
	if c.Store == nil {
		s.store = memstore.New()
	}
	// The store may send a notice before Attach returns.
	s.mu.Lock()
	defer s.mu.Unlock()
	traits, err := s.store.Attach(store.Options{
		Runs: cmp.Or(c.Retention.Runs, 100_000), Age: cmp.Or(c.Retention.Age, 30*24*time.Hour),
		Workers: s.workers, Logger: s.log, Notify: s.notified,
	})
	if err != nil {
		return nil, storeError(err)
	}
	s.durable, s.cluster = traits.Durable, traits.Cluster
	s.background, s.stopBackground = context.WithCancel(context.Background())
	for name, limits := range c.Pools {
		s.pools[name] = newPool(name, limits, s.cluster != nil)
	}
	return s, nil
}

func (c *Config) check() error {
	var found faults
	at := found.within("%s", "Config")
	if c.Workers < 0 {
		at.fault("Workers is %d; give a positive number, or leave it 0 for 256", c.Workers)
	}
	if c.Retention.Runs < 0 {
		at.fault("Retention.Runs is %d; give a positive number, or leave it 0 for 100,000", c.Retention.Runs)
	}
	at.notNegative("Retention.Age", c.Retention.Age)
	at.notNegative("ShutdownTimeout", c.ShutdownTimeout)
	at.notNegative("RecoveryDelay", c.RecoveryDelay)
	for _, name := range slices.Sorted(maps.Keys(c.Pools)) {
		p, at := c.Pools[name], at.within("pool %q", name)
		at.checkName(name)
		if p.Limit < 0 {
			at.fault("Limit is %d; give a positive number, or leave it 0 for no limit", p.Limit)
		}
		if p.Rate < 0 || math.IsNaN(p.Rate) || math.IsInf(p.Rate, 0) {
			at.fault("Rate is %v; give starts per second, or leave it 0 for no limit", p.Rate)
		}
	}
	return found.err()
}

// Start makes the scheduler fire schedules, take queued runs and resume
// interrupted ones. ctx bounds the start-up only. A second call does nothing, and
// a failed one may be repeated.
func (s *Scheduler) Start(ctx context.Context) error {
	s.mu.Lock()
	state, other := s.state, s.starting
	if state == created && other == nil {
		s.starting = make(chan struct{})
	}
	s.mu.Unlock()
	switch {
	case state == started:
		return nil
	case state != created:
		return ErrShutdown
	case other != nil:
		select {
		case <-other:
			return s.Start(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	if err := s.finishStart(s.prepare(ctx)); err != nil {
		return err
	}
	// This waits for the first claims, so that a Run which follows does not take the
	// place of an interrupted run. If it fails they are made all the same.
	_ = s.commit(ctx, &entry{})
	return nil
}

func (s *Scheduler) finishStart(err error) error {
	s.lock()
	defer s.unlock()
	close(s.starting)
	s.starting = nil
	if s.state != created {
		return ErrShutdown
	}
	if err != nil {
		for id := range s.waiters { // they counted on this start
			if s.live[id] == nil && s.cluster == nil {
				s.dismiss(id, func(w *waiter) bool { return w.job == nil }, ErrNotStarted)
			}
		}
		return err
	}
	s.state = started
	s.delayRecovery()
	for _, j := range s.jobs {
		s.lookForRuns(j)
	}
	s.recallInBackground()
	s.startSchedules()
	return nil
}

// prepare does the I/O of starting.
func (s *Scheduler) prepare(ctx context.Context) error {
	if err := s.commit(ctx, &entry{}); err != nil { // the jobs go first
		return err
	}
	if err := s.loadSchedules(ctx); err != nil {
		return err
	}
	if s.durable {
		soon, cancel := context.WithTimeout(ctx, longestRecall)
		s.recallAll(soon)
		cancel()
	}
	if err := s.loadCatalog(ctx, true); err != nil {
		return err
	}
	return storeError(s.store.Start(ctx))
}

// Serve starts the scheduler, waits for ctx to end or for Shutdown to be called,
// and shuts down within [Config.ShutdownTimeout]. It returns nil if that was clean.
func (s *Scheduler) Serve(ctx context.Context) error {
	err := s.Start(ctx)
	if err != nil && ctx.Err() == nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-s.schedules.ended:
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.shutdownTimeout)
	defer cancel()
	return s.Shutdown(ctx)
}

// lock takes mu, and brings the clocks up to date.
func (s *Scheduler) lock() {
	now := time.Now()
	clock := int64(now.Sub(s.base))
	offset := now.UnixNano() + s.skew.Load() - clock
	s.mu.Lock()
	s.clock = max(s.clock, clock)
	// A reading errs low, by the time between its two halves. Keeping the highest
	// makes now neither early nor jittery, until the wall clock is really set back.
	if offset > s.offset || offset < s.offset-int64(10*time.Millisecond) {
		s.offset = offset
	}
}

// now returns the wall clock as last read, in Unix nanoseconds.
func (s *Scheduler) now() int64 { return s.clock + s.offset }

// unlock releases mu, and sees to what the changes made under it call for: a
// commit, another worker, and user code.
func (s *Scheduler) unlock() {
	if s.journal.dirty {
		s.flush()
	}
	if s.state == draining {
		s.checkIdle()
	}
	if s.outward {
		s.handOff()
	}
	summon := s.coming == 0 && s.hasWork()
	if summon {
		s.coming++
		s.spawned++
	}
	if !summon && len(s.after) == 0 {
		s.mu.Unlock()
		return
	}
	var few [4]func()
	after := append(few[:0], s.after...)
	clear(s.after)
	s.after = s.after[:0]
	s.mu.Unlock()
	if summon {
		s.group.Go(s.work)
	}
	for _, f := range after {
		f()
	}
}

// later calls f, in order, once mu is released. f must not block.
func (s *Scheduler) later(f func()) { s.after = append(s.after, f) }

// callOut is later for user code.
func (s *Scheduler) callOut(f func()) {
	s.later(f)
	s.outward = true
}

// handOff gives user code, and what is to follow it, a goroutine of its own: it
// may be slow or call the scheduler, and this one may be the writer or a worker
// that counts as on its way.
func (s *Scheduler) handOff() {
	if s.outward = false; s.state == stopped {
		return
	}
	after := s.after
	s.after = nil
	s.spawn(func() {
		for _, f := range after {
			f()
		}
	})
}

// logLater logs once mu is released.
func (s *Scheduler) logLater(level slog.Level, message string, args ...any) {
	s.callOut(func() { s.safely(func() { s.log.Log(context.Background(), level, message, args...) }) })
}

// spawn starts a goroutine that Shutdown waits for. The count, kept under mu, is
// what stops errgroup's Go from racing with its Wait.
func (s *Scheduler) spawn(f func()) {
	if s.state == stopped {
		return
	}
	s.spawned++
	s.group.Go(func() error {
		defer func() {
			s.mu.Lock()
			s.spawned--
			s.unlock()
		}()
		f()
		return nil
	})
}

// chore is background work of which one instance runs at a time.
type chore struct{ running, again bool }

// inBackground runs do, and once more if it is asked for meanwhile. After an error
// it tries again each second, until shutdown.
func (s *Scheduler) inBackground(c *chore, do func() error) {
	c.again = true
	if c.running {
		return
	}
	c.running = true
	s.spawn(func() {
		s.mu.Lock()
		for c.again && s.background.Err() == nil {
			c.again = false
			s.mu.Unlock()
			err := do()
			if err != nil && s.background.Err() == nil {
				s.safely(func() { s.log.Warn("background work failed; trying again", "error", err) })
				_ = sleep(s.background, time.Second)
			}
			s.mu.Lock()
			c.again = c.again || err != nil
		}
		c.running = false
		s.mu.Unlock()
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// alarm calls a function under mu, after a delay.
type alarm struct {
	ring  func()
	timer *time.Timer
	at    int64 // by Scheduler.clock; 0 when it is not set
}

// longestSleep bounds a wait for a time on the wall clock, which may be set
// meanwhile: timers do not notice.
const longestSleep = time.Minute

// wakeIn sets the alarm, unless it is set to ring sooner. An alarm keeps the first
// ring that it is given.
func (s *Scheduler) wakeIn(a *alarm, d time.Duration, ring func()) {
	at := saturatingAdd(s.clock, max(d, 1))
	if a.at != 0 && a.at <= at || s.state == stopped {
		return
	}
	a.at = at
	if a.ring == nil {
		a.ring = func() {
			s.lock()
			defer s.unlock()
			if a.at != 0 && a.at <= s.clock+1 { // it was neither stopped nor set anew while this waited for mu
				a.at = 0
				ring()
			}
		}
	}
	switch d -= time.Since(s.base) - time.Duration(s.clock); {
	case d <= 0: // under synctest, a timer that is due as it is set can crash the race detector (go.dev/issue/78156)
		go a.ring()
	case a.timer == nil:
		a.timer = time.AfterFunc(d, a.ring)
	default:
		a.timer.Reset(d)
	}
}

func (a *alarm) stop() {
	if a.at = 0; a.timer != nil {
		a.timer.Stop()
	}
}

func saturatingAdd(t int64, d time.Duration) int64 {
	if t > 0 && int64(d) > math.MaxInt64-t {
		return math.MaxInt64
	}
	return t + int64(d)
}
