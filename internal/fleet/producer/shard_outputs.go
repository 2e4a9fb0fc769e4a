package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/messages"
)

// ErrOutputWrong marks what [CheckOutputs] has found, as opposed to a failure to look.
var ErrOutputWrong = errors.New("the job's output is not as it was written")

// CheckOutputs makes sure that a job whose shards are all done has the files of its summary, from one
// model. isSame says whether the job still divides as it did. If not, its inputs have changed since, and
// no longer tell which files are its own.
func CheckOutputs(ctx context.Context, job Job, s *Summary, isSame func([]messages.Shard) bool) error {
	if err := job.confine(); err != nil {
		return err
	}
	p, err := newPlan(ctx, job, cmp.Or(job.Reading, FirstReading)) // only the first release forgets it
	if err != nil || !isSame(p.shards()) {
		return checkAnyOutput(ctx, &plan{Job: job})
	}
	if p.manyFiles() {
		err = p.listLeftovers(ctx)
	} else {
		err = p.targets[0].statWhole(ctx)
	}
	if err != nil {
		return err
	}
	var files atomic.Int64
	err = inParallel(ctx, 2*filesInFlight, p.targets, func(ctx context.Context, t *target) error {
		part := 0
		for t.found[part] != nil && t.found[part].file != nil {
			part++
		}
		if files.Add(int64(part)); part == 0 || p.goesOn(ctx, t, part-1) {
			return fmt.Errorf("%w: %s is gone", ErrOutputWrong, p.fileOf(t, part))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if written := s.WrittenFiles + s.SkippedFiles; int(files.Load()) < written {
		return fmt.Errorf("%w: parts of %s are gone", ErrOutputWrong, p.Output)
	}
	return p.checkOneModel(ctx)
}

// goesOn tells a part whose next was deleted from the last of a job that is shorter than an earlier one.
func (p *plan) goesOn(ctx context.Context, t *target, part int) bool {
	l := t.found[part]
	return p.RowsPerFile > 0 && p.readState(ctx, t, l) == nil && l.state.Finished != nil && l.state.Finished.More
}

func checkAnyOutput(ctx context.Context, p *plan) error {
	if err := p.classifyOutput(ctx); err != nil {
		return err
	}
	location := p.fileOf(&target{location: p.Output}, 0)
	file, err := statIfThere(ctx, location)
	gone := file == nil
	if p.folder {
		var files []bucket.Info
		files, err = bucket.Walk(ctx, p.Output)
		location, gone = p.Output, len(files) == 0
	}
	if gone && err == nil {
		return fmt.Errorf("%w: %s is gone", ErrOutputWrong, location)
	}
	return err
}

// checkOneModel reads the records, since a released server finishes shards without noting their model
// in the job's status. An output whose record is gone tells nothing.
func (p *plan) checkOneModel(ctx context.Context) error {
	_ = inParallel(ctx, 2*filesInFlight, p.targets, func(ctx context.Context, t *target) error {
		_ = p.readState(ctx, t, t.found[0])
		return nil
	})
	var first *leftover
	for _, t := range p.targets {
		if l := t.found[0]; l.state.Identity.Fingerprint != "" {
			if first = cmp.Or(first, l); l.state.Identity.Fingerprint != first.state.Identity.Fingerprint {
				return fmt.Errorf("%w: %s and %s come from different models", ErrOutputWrong, first.location, l.location)
			}
		}
	}
	return context.Cause(ctx)
}
