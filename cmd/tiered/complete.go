package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/client"
	"github.com/tiered-go/tiered/internal/plain"
)

// maxChoices bounds what one completion fetches.
const maxChoices = 50

// source lists what may come next on a command line. It has no use for an error: the shell
// then offers nothing.
type source func(ctx context.Context, c *client.Client, args []string, prefix string) []string

// complete offers what the server knows.
func (a *app) complete(from source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (choices []string, _ cobra.ShellCompDirective) {
		if c, err := a.connect(); err == nil {
			ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
			defer cancel()
			choices = slices.DeleteFunc(from(ctx, c, args, prefix), func(name string) bool {
				// Some shells expand what they are offered, so a name with such characters is left out.
				return !strings.HasPrefix(name, prefix) || plain.Line(name) != name || strings.ContainsAny(name, "$`<>")
			})
		}
		return choices, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

// first completes only a command's first argument.
func first(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			complete = cobra.NoFileCompletions
		}
		return complete(cmd, args, prefix)
	}
}

func oneOf(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func (a *app) jobFlag(cmd *cobra.Command, job *string, usage string) {
	cmd.Flags().StringVar(job, "job", "", usage)
	completeFlag(cmd, "job", a.complete(jobNames))
}

func jobNames(ctx context.Context, c *client.Client, _ []string, _ string) (names []string) {
	jobs, _ := c.Jobs(ctx)
	for _, job := range jobs {
		names = append(names, job.Name)
	}
	return names
}

func scheduleNames(ctx context.Context, c *client.Client, _ []string, prefix string) (names []string) {
	for sc, err := range c.Schedules(ctx, prefix) {
		if err != nil || len(names) == maxChoices {
			break
		}
		names = append(names, sc.Name)
	}
	return names
}

func runsThenTasks(ctx context.Context, c *client.Client, args []string, _ string) (choices []string) {
	if len(args) == 0 {
		for run, err := range c.Runs(ctx, tiered.RunFilter{}) {
			if err != nil || len(choices) == maxChoices {
				break
			}
			choices = append(choices, count(run.ID))
		}
	} else if id, err := parseRunID(args[0]); err == nil {
		run, _ := c.Status(ctx, id)
		for _, t := range run.Tasks {
			choices = append(choices, t.Name)
		}
	}
	return choices
}
