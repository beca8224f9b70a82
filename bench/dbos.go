package main

import (
	"context"
	"errors"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite" // DBOS reads SQLite's errors through it
)

// dbosTier runs the tasks as concurrent steps, or a lone one as a plain step.
func dbosTier(ctx dbos.Context, tier []task) error {
	step := func(t task) dbos.Step[bool] {
		return func(ctx context.Context) (bool, error) { return true, t(ctx) }
	}
	name := dbos.WithStepName("task") // or it looks the name up by reflection
	if len(tier) == 1 {
		_, err := dbos.RunAsStep(ctx, step(tier[0]), name)
		return err
	}
	outcomes := make([]<-chan dbos.StepOutcome[bool], len(tier))
	var err error
	for i, t := range tier {
		if outcomes[i], err = dbos.Go(ctx, step(t), name); err != nil {
			return err
		}
	}
	for _, outcome := range outcomes {
		err = errors.Join(err, (<-outcome).Err)
	}
	return err
}

// timeDBOS returns the nanoseconds for so many workflows, started directly: a
// DBOS queue would add its polling.
func timeDBOS(ctx context.Context, db database, l *load, runs int) float64 {
	cfg, release := db.dbos(ctx)
	defer release()
	cfg.AppName, cfg.ApplicationVersion, cfg.Logger = "bench", "1", quiet
	app := must(dbos.NewContext(ctx, cfg))
	defer func() { check(dbos.Shutdown(app, 10*time.Second)) }()

	jobs := [][][]task{tiers(warmUp, 1).load().merged(), l.merged()}
	workflow := func(ctx dbos.Context, job int) (bool, error) {
		for _, tier := range jobs[job] {
			if err := dbosTier(ctx, tier); err != nil {
				return false, err
			}
		}
		return true, nil
	}
	dbos.RegisterWorkflow(app, workflow)
	check(dbos.Launch(app))
	run := func(job int) error {
		handle, err := dbos.RunWorkflow(app, workflow, job)
		if err == nil {
			_, err = handle.GetResult()
		}
		return err
	}
	check(run(0)) // to warm up
	ns := timed(func() { check(spread(runs, runs, func(int) error { return run(1) })) })
	l.verify(runs)
	stored := must(dbos.ListWorkflows(app, dbos.WithFilterStatus(dbos.WorkflowStatusSuccess)))
	expect("DBOS's stored successes", len(stored), runs+1)
	return ns
}
