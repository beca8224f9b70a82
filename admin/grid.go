package admin

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/internal/wire"
)

// gridTasks is the most rows that a grid has.
const gridTasks = 200

// grids remembers the columns of each job's last grid, since reading all the tasks of every
// run again is most of what a grid costs, and an ended run stays as it is.
type grids struct {
	last sync.Map // job name to *columns, which are not changed once stored
}

type columns struct {
	tasks []wire.GridTask
	cells map[ending][]*wire.GridCell
}

// ending names one end of a run; a rerun makes another.
type ending struct {
	run      tiered.RunID
	finished int64
}

func (g *grids) known(job string, tasks []wire.GridTask) map[ending][]*wire.GridCell {
	if last, ok := g.last.Load(job); ok && slices.Equal(last.(*columns).tasks, tasks) {
		return last.(*columns).cells
	}
	return nil
}

type gridQuery struct {
	Name   pathName     `path:"name"`
	Before tiered.RunID `query:"before" minimum:"0" doc:"Only runs with a lower ID."`
	Limit  int          `query:"limit" minimum:"1" maximum:"100" default:"25"`
}

func (a *api) grid(ctx context.Context, in *gridQuery) (*reply[wire.Grid], error) {
	plan, err := a.s.Job(ctx, in.Name.text)
	if err != nil {
		return nil, err
	}
	page, err := a.runPage(ctx, tiered.RunFilter{Job: plan.Name, Before: in.Before}, in.Limit)
	if err != nil {
		return nil, err
	}
	shown := plan.Tasks[:min(len(plan.Tasks), gridTasks)]
	grid := wire.Grid{MoreTasks: len(plan.Tasks) - len(shown), Runs: []wire.GridRun{}, Next: page.Next}
	rows := make(map[string]int, len(shown))
	for i, t := range shown {
		grid.Tasks, rows[t.Name] = append(grid.Tasks, wire.GridTask{Name: t.Name, Group: t.Group, Tier: t.Tier}), i
	}
	known, kept := a.grids.known(plan.Name, grid.Tasks), map[ending][]*wire.GridCell{}
	for _, run := range page.Runs {
		cells := known[endingOf(run)]
		if cells == nil || !run.State.Ended() {
			if run, err = a.s.Status(ctx, run.ID); errors.Is(err, tiered.ErrNotFound) {
				continue // pruned since it was listed
			} else if err != nil {
				return nil, err
			}
			cells = gridCells(run, rows)
		}
		if run.State.Ended() {
			kept[endingOf(run)] = cells
		}
		run.Tasks, run.Params, run.Error = nil, nil, clip(run.Error)
		grid.Runs = append(grid.Runs, wire.GridRun{RunStatus: run, Cells: cells})
	}
	a.grids.last.Store(plan.Name, &columns{grid.Tasks, kept})
	return ok(grid)
}

func endingOf(run tiered.RunStatus) ending { return ending{run.ID, run.Finished.UnixNano()} }

func gridCells(run tiered.RunStatus, rows map[string]int) []*wire.GridCell {
	cells := make([]*wire.GridCell, len(rows))
	for _, t := range run.Tasks {
		row, shown := rows[t.Name]
		if !shown || t.Parent != "" {
			continue
		}
		var took time.Duration
		switch {
		case t.Started.IsZero():
		case t.State == tiered.Running:
			took = time.Since(t.Started)
		case !t.Finished.IsZero():
			took = t.Finished.Sub(t.Started)
		}
		cells[row] = &wire.GridCell{State: t.State, Attempts: t.Attempts, Millis: float64(took.Microseconds()) / 1000}
	}
	return cells
}
