package tiered

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiered-go/tiered/internal/store"
	"github.com/tiered-go/tiered/internal/workers"
)

// rankUnit is the resolution of ranks. Shorter tasks count as instant, so that
// noise does not shuffle them.
const rankUnit = int64(100 * time.Microsecond)

// durations is what a job has learned from its tasks' past successes.
type durations struct {
	usual []int64 // for each task, a moving average; 0 if unknown
	drift int64   // how far usual has moved since order was made
	order []workers.Item

	recalled atomic.Bool // from the store; the one field that needs no lock
}

func (d *durations) observe(task int32, took int64) {
	step := took - d.usual[task]
	if d.usual[task] != 0 {
		step /= 3
	}
	d.usual[task] += step
	d.drift += max(step, -step)
}

// ranked returns the plan's order with each task ranked by the longest path from
// its start to the run's end. It ranks anew only once the durations have moved by
// far more than that costs.
func (d *durations) ranked(p *plan) []workers.Item {
	if d.drift < rankUnit+int64(len(d.usual))*int64(2*time.Microsecond) {
		return d.order
	}
	d.drift, d.order = 0, slices.Clone(p.order)
	remaining := make([]int64, len(p.latches))
	for l := int32(len(p.latches)) - 1; l >= 0; l-- {
		for _, next := range p.followers(l) {
			remaining[l] = max(remaining[l], remaining[next])
		}
		gate := d.order[p.latches[l].lo:p.latches[l].hi]
		for i, item := range gate {
			path := d.usual[item.Index]/rankUnit + remaining[p.cell[item.Index]]
			gate[i].Rank = float32(path)
			remaining[l] = max(remaining[l], path)
		}
		slices.SortFunc(gate, func(a, b workers.Item) int {
			return cmp.Or(cmp.Compare(b.Rank, a.Rank), int(a.Index-b.Index))
		})
	}
	return d.order
}

// longestRecall is how long Start waits for past durations.
const longestRecall = 200 * time.Millisecond

func (s *Scheduler) recallInBackground() {
	if !s.durable {
		return
	}
	s.inBackground(&s.recalling, func() error {
		s.recallAll(s.background)
		return nil
	})
}

func (s *Scheduler) recallAll(ctx context.Context) {
	s.mu.Lock()
	jobs := slices.Collect(maps.Values(s.jobs))
	s.mu.Unlock()
	for _, j := range jobs {
		s.recall(ctx, j)
	}
}

// recall takes a job's durations from its last stored success, so that a nightly
// job is well ordered on the first night after a deploy too. Where that fails, the
// job does without, as on its first run.
func (s *Scheduler) recall(ctx context.Context, j *job) {
	if j.recalled.Load() || ctx.Err() != nil {
		return
	}
	last, err := s.store.Runs(ctx, store.Filter{Job: j.Name, State: store.Succeeded, Limit: 1})
	var rows []store.Task
	if len(last) > 0 {
		_, rows, err = s.store.Run(ctx, last[0].ID, true)
	}
	j.recalled.Store(err == nil)
	s.lock()
	defer s.unlock()
	for _, row := range rows {
		i, ok := j.plan.find(row.Name)
		if ok && row.Parent == 0 && row.State == store.Succeeded && j.usual[i] == 0 {
			j.observe(i, max(row.Finished-row.Started, 0))
		}
	}
}

// estimate returns when a running run should end: after its longest remaining
// path, or its remaining work spread over the workers or a pool, whichever is the
// latest. It returns 0 if nothing is known of the remaining tasks.
func (s *Scheduler) estimate(j *job, usual []int64, rows []store.Task, now int64) int64 {
	left := slices.Clone(usual)
	known := false
	work := map[string]int64{}
	for _, row := range rows {
		i, ok := j.plan.find(row.Name)
		if !ok || row.Parent != 0 {
			continue
		}
		d, elapsed := orNone(row.Detail), now-row.Started
		switch {
		case row.State.Ended():
			left[i] = 0
			continue
		case row.State == store.Waiting:
			left[i] += max(d.RetryAt-now, 0)
		case left[i] <= elapsed && 0 < d.Done && d.Done <= d.Total:
			left[i] = int64(float64(elapsed) * float64(d.Total-d.Done) / float64(d.Done))
		default:
			left[i] = max(left[i]-elapsed, 0)
		}
		known = known || usual[i] > 0 || left[i] > 0
		work[d.Pool] += left[i]
	}
	if !known {
		return 0
	}
	var longest, total int64
	j.plan.sweep(func(task, upstream int32) int64 {
		if upstream != none {
			left[task] += left[upstream]
		}
		longest = max(longest, left[task])
		return left[task]
	})
	for name, sum := range work {
		total += sum
		if p := s.pools[name]; p != nil && p.Limit > 0 {
			longest = max(longest, sum/int64(p.Limit))
		}
	}
	return now + max(longest, total/int64(s.workers))
}
