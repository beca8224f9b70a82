package tiered

import (
	"context"
	"sync"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// Hooks let telemetry follow runs and commits; [Middleware] sees attempts. Unlike
// events they are never dropped, so the scheduler waits for them: keep them quick.
// A nil field costs nothing.
type Hooks struct {
	// Trace returns text to keep with a new run, as [RunStatus.Trace]. It gets the
	// context given to Run, Submit or Dispatch or, for a triggered run, the one
	// that RunStart returned for its cause. The first that is not empty counts.
	Trace func(ctx context.Context) string
	// RunStart is called when a run begins or resumes on this node, before its first
	// attempt. The context that it returns must derive from ctx; its values reach
	// every attempt. run has no Tasks.
	RunStart func(ctx context.Context, run RunStatus) context.Context
	// RunEnd is called once for each RunStart, with that context. The state is
	// Waiting if the run has left this node unfinished. A run that ends without
	// having begun gets both calls then.
	RunEnd func(ctx context.Context, run RunStatus)
	// Commit is called after each commit to a durable store, and holds up the next:
	// it must not call the scheduler.
	Commit func(took time.Duration, err error)
}

type hookSet struct {
	list                  []Hooks
	traces, runs, commits bool
}

func newHookSet(list []Hooks) (set hookSet) {
	for _, h := range list {
		set.list = append(set.list, h)
		set.traces = set.traces || h.Trace != nil
		set.runs = set.runs || h.RunStart != nil || h.RunEnd != nil
		set.commits = set.commits || h.Commit != nil
	}
	return set
}

// maxTrace is well above a W3C traceparent with its tracestate.
const maxTrace = 2 << 10

func (s *Scheduler) hookTrace(ctx context.Context) (trace string) {
	for _, h := range s.hooks.list {
		if h.Trace != nil && trace == "" {
			s.safely(func() { trace = h.Trace(ctx) })
		}
	}
	return clip(trace, maxTrace)
}

// hookedRun puts off RunStart from when a run begins, which is under the lock, to
// when it is first needed.
type hookedRun struct {
	s      *Scheduler
	once   sync.Once
	record store.Run
	ctx    *context.Context // the run's, which start replaces
	trace  string           // for the runs that it triggers
}

func (s *Scheduler) hookRun(r *run) {
	if s.hooks.runs {
		r.hooked = &hookedRun{s: s, record: *r.record, ctx: &r.top.ctx}
	}
}

func (h *hookedRun) start() {
	h.once.Do(func() {
		h.record.State, h.record.Finished, h.record.Error = store.Running, 0, ""
		status := h.s.header(&h.record)
		for _, hooks := range h.s.hooks.list {
			if hooks.RunStart != nil {
				h.s.safely(func() {
					if ctx := hooks.RunStart(*h.ctx, status); ctx != nil {
						*h.ctx = ctx
					}
				})
			}
		}
		h.trace = h.s.hookTrace(*h.ctx)
	})
}

// hookEnd calls RunEnd once mu is released. h is nil if the run never began.
func (s *Scheduler) hookEnd(h *hookedRun, record *store.Run) {
	if !s.hooks.runs {
		return
	}
	if h == nil {
		h = &hookedRun{s: s, record: *record, ctx: new(context.Background())}
	}
	s.callOut(func() {
		h.start()
		status := s.header(record)
		for _, hooks := range s.hooks.list {
			if hooks.RunEnd != nil {
				s.safely(func() { hooks.RunEnd(*h.ctx, status) })
			}
		}
	})
}

func (s *Scheduler) hookCommit(commit func() error) error {
	if !s.hooks.commits {
		return commit()
	}
	began := time.Now()
	err := commit()
	took := time.Since(began)
	for _, h := range s.hooks.list {
		if h.Commit != nil {
			s.safely(func() { h.Commit(took, err) })
		}
	}
	return err
}
