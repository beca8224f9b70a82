package client

import (
	"context"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/internal/wire"
)

type (
	// Overview has the scheduler's health and Stats, and the first few runs that are Failing,
	// Failed, Late, Running and Waiting, and the schedules that are Upcoming.
	Overview = wire.Overview
	// JobSummary has a job's Name, how many runs are Waiting and Running, whether it is
	// Failing, its LastSuccess and its Recent runs.
	JobSummary = wire.JobSummary
	// Grid has a job's Tasks and its recent Runs, each with one of its Cells for each task.
	Grid = wire.Grid
	// Session has the Name that the server knows the caller by, and whether that is ReadOnly.
	Session = wire.Session
)

// Overview answers "is anything wrong?". It may be up to three seconds old.
func (c *Client) Overview(ctx context.Context) (Overview, error) {
	return get[Overview](ctx, c, "/overview", nil)
}

// Stats describes the workers, pools, queues and nodes.
func (c *Client) Stats(ctx context.Context) (tiered.Stats, error) {
	return get[tiered.Stats](ctx, c, "/stats", nil)
}

// Health returns nil while the scheduler is started and its store works.
func (c *Client) Health(ctx context.Context) error {
	_, err := get[wire.Health](ctx, c, "/health", nil)
	return err
}

// Session says who the server takes the caller for. A wrong token is no error: SignedIn is false.
func (c *Client) Session(ctx context.Context) (Session, error) {
	return get[Session](ctx, c, "/session", nil)
}

// Jobs lists the jobs by name, with how each is doing. It may be up to three seconds old.
func (c *Client) Jobs(ctx context.Context) ([]JobSummary, error) {
	list, err := get[wire.JobList](ctx, c, "/jobs", nil)
	return list.Jobs, err
}

// Job returns a job's plan.
func (c *Client) Job(ctx context.Context, name string) (tiered.JobPlan, error) {
	path, err := named("job", name)
	if err != nil {
		return tiered.JobPlan{}, err
	}
	job, err := get[wire.Job](ctx, c, path, nil)
	if err != nil {
		return tiered.JobPlan{}, err
	}
	return job.Native()
}

// Grid returns the tasks of a job's last runs: at most 100 runs, and 25 for zero. It may be up
// to three seconds old.
func (c *Client) Grid(ctx context.Context, job string, runs int) (Grid, error) {
	path, err := named("job", job)
	if err != nil {
		return Grid{}, err
	}
	return get[Grid](ctx, c, path+"/grid", query{"limit": number(runs)})
}
