package producer

import (
	"context"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
)

const standardStream = "-"

// plan is a job with its inputs found and its outputs named.
type plan struct {
	Job
	// reading is that of the outputs that have none yet.
	reading   Reading
	selection selection
	column    defaultColumn
	inputs    []*input
	targets   []*target
	// folder is set for -o DIR/, and stream for standard output, a pipe or a device.
	folder, stream bool
	// ignored lists the files in input folders that are not tables.
	ignored []string
	// leftOut lists those that are not documents, in a job that reads such.
	leftOut []string
	// notices are said as the job starts, and again in its summary.
	notices []string
}

func newPlan(ctx context.Context, job Job, reading Reading) (*plan, error) {
	if job.Logger == nil {
		job.Logger = zap.NewNop()
	}
	if err := job.confine(); err != nil {
		return nil, err
	}
	if job.Output == "/dev/stdout" { // it may stand for a plain file, but nothing can be kept beside it
		job.Output = standardStream
	}
	p := &plan{Job: job, reading: reading}
	if err := p.CheckUsage(); err != nil {
		return nil, err
	}
	if err := p.readOptions(&input{}).Check(); err != nil {
		return nil, usageError{err}
	}
	for _, step := range []func(context.Context) error{p.classifyOutput, p.findInputs, p.selectCells, p.nameTargets, p.checkUpdate, p.shareLimit} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *plan) selectCells(context.Context) (err error) {
	p.selection, err = newSelection(&p.Flags)
	return err
}

func parseFormat(key option.Key, value string) (table.Format, error) {
	if value == "" {
		return table.Format{}, nil
	}
	format, err := table.ParseFormat(value)
	if err != nil {
		return format, usagef("%s: %w", key, err)
	}
	return format, nil
}

// inParallel returns the error of the earliest item that has one, so that a refusal is repeatable.
func inParallel[T any](ctx context.Context, limit int, items []T, do func(context.Context, T) error) error {
	failures := make([]error, len(items))
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := 0; i < len(items) && failed.Err() == nil; i++ {
		group.Go(func() error {
			failures[i] = do(ctx, items[i])
			return failures[i]
		})
	}
	if group.Wait() == nil {
		return context.Cause(ctx)
	}
	return failures[slices.IndexFunc(failures, func(err error) bool { return err != nil })]
}
