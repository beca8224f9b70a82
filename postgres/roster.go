package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tiered-go/tiered/internal/sqlstore"
	"github.com/tiered-go/tiered/internal/store"
)

// plan is one version of a job, as some node declared it.
type plan struct {
	// kind is a hash of the declaration. It is the kind of the River jobs of the runs
	// that came from a node with this plan, so that a fetch can pass over them.
	kind, job   string
	tasks       []byte // a JSON array of their names, sorted
	declaration []byte
	limit       int // MaxConcurrent, in this node's own plans
}

// anyPlan is the kind of a run from a node that lacks its job.
const anyPlan = "run"

// declaration is how a store.Job is kept.
type declaration struct {
	Name          string   `json:"name"`
	MaxConcurrent int      `json:"maxConcurrent"`
	MaxQueued     int      `json:"maxQueued"`
	Tasks         []string `json:"tasks"`
	Spec          []byte   `json:"spec"`
}

func newPlan(job store.Job) plan {
	p := plan{job: job.Name, limit: job.MaxConcurrent}
	p.declaration, _ = json.Marshal(declaration(job)) // strings, numbers and bytes always encode
	p.tasks, _ = json.Marshal(slices.Sorted(slices.Values(job.Tasks)))
	p.kind = digest(string(p.declaration))
	return p
}

// covers reports whether p has every task of q.
func (p plan) covers(q plan) bool {
	if slices.Equal(p.tasks, q.tasks) {
		return true
	}
	var has, needs []string
	if json.Unmarshal(p.tasks, &has) != nil || json.Unmarshal(q.tasks, &needs) != nil {
		return false
	}
	return !slices.ContainsFunc(needs, func(task string) bool {
		_, found := slices.BinarySearch(has, task)
		return !found
	})
}

// roster is which plans the nodes that take runs have. It never changes once loaded,
// except for what allowed remembers, which only commits use.
type roster struct {
	stamp int64
	plans map[string][]plan   // by job: all that are known, of dead nodes too
	nodes map[string]int      // by kind: how many nodes take runs with it
	kinds map[string][]string // by kind: what allowed returned
}

// rosterStamp changes when a node starts or stops taking runs, or declares a job.
const rosterStamp = `(SELECT coalesce(sum(hashint8extended(revision, 0) >> 20), 0)::bigint FROM tiered_node WHERE phase = 'live' AND taking)`

func (s *session) loadRoster(t *tx) error {
	r := &roster{plans: map[string][]plan{}, nodes: map[string]int{}, kinds: map[string][]string{}}
	// The stamp comes first: if the rest is newer, that only causes another load.
	t.Query(`SELECT `+rosterStamp, func(row sqlstore.Row) { r.stamp = row.Int(0) })
	t.Query(`SELECT unnest(plans), count(*) FROM tiered_node WHERE phase = 'live' AND taking GROUP BY plans`,
		func(row sqlstore.Row) { r.nodes[row.Text(0)] += int(row.Int(1)) })
	t.Query(`SELECT kind, job, tasks FROM tiered_plan`, func(row sqlstore.Row) {
		p := plan{kind: row.Text(0), job: row.Text(1), tasks: row.Bytes(2)}
		r.plans[p.job] = append(r.plans[p.job], p)
	})
	if err := t.Flush(); err != nil {
		return err
	}
	s.roster.Store(r)
	return nil
}

// takers returns how many nodes take runs of a job, and at least 1.
func (r *roster) takers(job string) int {
	n := 0
	for _, p := range r.plans[job] {
		n += r.nodes[p.kind]
	}
	return max(n, 1)
}

// allowed returns the kinds of run that a node with a plan may take, or nil for all.
// It leaves a run with tasks that it lacks to a live node that has them.
func (r *roster) allowed(own plan) []string {
	kinds, known := r.kinds[own.kind]
	if known {
		return kinds
	}
	plans := r.plans[own.job]
	for _, p := range plans {
		if own.covers(p) || !slices.ContainsFunc(plans, func(q plan) bool { return r.nodes[q.kind] > 0 && q.covers(p) }) {
			kinds = append(kinds, p.kind)
		}
	}
	if len(kinds) == len(plans) {
		kinds = nil
	} else {
		kinds = append(kinds, anyPlan, own.kind)
	}
	r.kinds[own.kind] = kinds
	return kinds
}

// kinds returns a function that gives each of some runs its kind: the plan of the
// node where it last ran, or else this node's.
func (s *session) kinds(t *tx, runs []sqlstore.Place) (func(sqlstore.Place) string, error) {
	type origin struct{ node, job string }
	kinds := map[origin]string{}
	var rows []any
	for _, run := range runs {
		o := origin{run.Node, run.Job}
		if _, seen := kinds[o]; seen {
			continue
		}
		kinds[o] = anyPlan
		if p, ok := s.plan(run.Job); ok {
			kinds[o] = p.kind
		}
		if o.node != "" && o.node != s.lease.Load().name {
			rows = append(rows, o.node, o.job)
		}
	}
	var err error
	if len(rows) > 0 {
		t.Bulk(`SELECT o.node, o.job, p.kind FROM (`+sqlstore.RowsToken+`) o (node, job) JOIN tiered_node n ON n.name = o.node
			JOIN tiered_plan p ON p.kind = ANY(n.plans) AND p.job = o.job`, "tt", rows,
			func(r sqlstore.Row) { kinds[origin{r.Text(0), r.Text(1)}] = r.Text(2) })
		err = t.Flush()
	}
	return func(run sqlstore.Place) string { return kinds[origin{run.Node, run.Job}] }, err
}

// catalog is a query for the plans that count: for each job, that of the newest node
// that takes runs, or else of the newest that did within a day.
const catalog = `SELECT DISTINCT ON (p.job) p.job, p.declaration
	FROM (SELECT plans, bool_or(phase = 'live' AND taking) AS live, max(since) AS since FROM tiered_node
		WHERE started AND seen > now() - interval '1 day' GROUP BY plans) n
	JOIN tiered_plan p ON p.kind = ANY(n.plans) ORDER BY p.job, n.live DESC, n.since DESC`

// Catalog implements store.Cluster.
func (s *session) Catalog(ctx context.Context) ([]store.Job, error) {
	var declarations [][]byte
	err := s.db.Read(ctx, func(t sqlstore.Tx) error {
		t.Query(catalog, func(r sqlstore.Row) { declarations = append(declarations, r.Bytes(1)) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	jobs := make([]store.Job, len(declarations))
	for i, text := range declarations {
		var d declaration
		if err := json.Unmarshal(text, &d); err != nil {
			return nil, fmt.Errorf("reading the catalog of jobs: %w", err)
		}
		jobs[i] = store.Job(d)
	}
	return jobs, nil
}

// Nodes implements store.Cluster.
func (s *session) Nodes(ctx context.Context) ([]store.Node, error) {
	self := s.lease.Load()
	_ = self.await(ctx) // so that a new node lists itself; without a lease, it lists the others
	var nodes []store.Node
	err := s.db.Read(ctx, func(t sqlstore.Tx) error {
		runs, jobs := map[string]int{}, map[string]string{}
		t.Query(`SELECT node, count(*) FROM tiered_run WHERE `+sqlstore.IsRunning+` GROUP BY node`, func(r sqlstore.Row) { runs[r.Text(0)] = int(r.Int(1)) })
		t.Query(`SELECT kind, job FROM tiered_plan`, func(r sqlstore.Row) { jobs[r.Text(0)] = r.Text(1) })
		t.Query(`SELECT name, taking::int, workers, `+nanos("since")+`, `+nanos("seen")+`, array_to_string(plans, ' ') FROM tiered_node
			WHERE phase = 'live' AND seen + lease > now() ORDER BY name`, func(r sqlstore.Row) {
			n := store.Node{Name: r.Text(0), Started: r.Int(1) == 1, Workers: int(r.Int(2)), Since: r.Int(3), Seen: r.Int(4)}
			n.Self, n.Runs = n.Name == self.name, runs[n.Name]
			for kind := range strings.FieldsSeq(r.Text(5)) {
				n.Jobs = append(n.Jobs, jobs[kind])
			}
			slices.Sort(n.Jobs)
			nodes = append(nodes, n)
		})
		return nil
	})
	return nodes, err
}
