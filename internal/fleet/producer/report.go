package producer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/journal"
)

// checkReport refuses a report that would replace something that the job reads or writes.
func (p *plan) checkReport(ctx context.Context, isInput func(*bucket.Info) bool) error {
	if p.Report == "" || p.Report == standardStream {
		return nil
	}
	key := option.Key("report")
	report, err := statIfThere(ctx, p.Report)
	var image bool
	if err == nil && report != nil && report.Size > 0 && p.selection.parts.Image {
		image, err = mayBeImage(ctx, *report)
	}
	switch {
	case err != nil:
		return option.Errorf("cannot use %s: %w", key, err)
	case report != nil && report.IsDir:
		return usagef("%s %s is a folder", key, p.Report)
	case isInput(report) || p.writesTo(p.Report):
		return usagef("%s %s is also an input or an output: give it a name of its own", key, p.Report)
	case image:
		return usagef("%s %s is no earlier report, and could be an input image: give it a name of its own", key, p.Report)
	}
	return nil
}

// mayBeImage goes by the content, since any row may name the file, in any spelling or through a link.
func mayBeImage(ctx context.Context, file bucket.Info) (bool, error) {
	content, err := bucket.Open(ctx, file)
	if err != nil {
		return false, err
	}
	defer content.Close()
	var first [1]byte
	_, err = io.ReadFull(content, first[:])
	return first[0] != '{', err
}

// writesTo covers the parts that the job has yet to number, its checkpoints, and links to what exists.
func (p *plan) writesTo(location string) bool {
	for _, l := range p.leftovers() {
		if bucket.Same(l.location, location) {
			return true
		}
	}
	_, part, isPart := p.partOf(bucket.Base(location))
	return bucket.Same(p.Output, location) || slices.ContainsFunc(p.targets, func(t *target) bool {
		checkpoints := bucket.Dir(journal.Folder(t.location))
		return (isPart && bucket.Same(p.fileOf(t, part), location)) || bucket.Same(checkpoints, bucket.Dir(bucket.Dir(location)))
	})
}

func (j *Job) writeReport(ctx context.Context, s any) error {
	if j.Report == "" {
		return nil
	}
	report, err := json.MarshalIndent(s, "", "  ")
	if report = append(report, '\n'); err == nil && j.Report == standardStream {
		_, err = NewConsole(j.Stdout).Write(report)
	} else if err == nil {
		err = bucket.WriteFile(ctx, j.Report, report)
	}
	if err != nil {
		return fmt.Errorf("the output is complete, but the report cannot be written: %w", err)
	}
	return nil
}

// WriteReport writes the report of a job whose shards are all done, if it asked for one.
func WriteReport(ctx context.Context, job Job, s *Summary) error {
	if err := job.confine(); err != nil {
		return err
	}
	return job.writeReport(ctx, s)
}
