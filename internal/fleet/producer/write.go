package producer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/messages"
)

const (
	// hopelessRows is how many rows may fail, before any has succeeded, until the job stops.
	hopelessRows = 1000
	shownErrors  = 5
	// streamDelay is the longest that an idle writer keeps rows from the reader of a pipe.
	streamDelay = 200 * time.Millisecond
)

var errHopeless = errors.New("every row is failing")

// outputFile passes from the reader, which takes hold of it, to the writer, which lets go.
type outputFile struct {
	location string
	target   *target
	// journal is nil for a stream. It gets no rows unless the input can be read again.
	journal  *journal.Journal
	replay   iter.Seq2[journal.Entry, error]
	options  table.WriteOptions
	identity journal.Identity
	// more is set before the row that ends the file is sent.
	more      bool
	committed chan struct{}
	// The rest are the writer's. manifest is nil unless the job updates, and appending is set by the first row that was not replayed.
	manifest  *manifestWriter
	appending bool
}

// writer is the half of a job that writes the outputs and their journals.
type writer struct {
	*attempt
	journaled       bool
	written         tally
	resumed, reused int64
	freshFailures   int64
	guarded         int64
	renamed         []table.Rename
	errors          []RowError
	// finishReason is the place of that column among the results, or -1.
	finishReason int
	shapes       table.Shapes
	// workersHave is the model's fingerprint.
	workersHave string

	// impatient has ended, so that Next with it never waits.
	impatient context.Context
	// started is when a worker first answered; waited is the time spent waiting for rows since.
	started time.Time
	waited  time.Duration
	// flushDue is zero while a stream has all the rows that were written.
	flushDue time.Time
}

func (w *writer) writeAll(ctx context.Context) error {
	impatient, cancel := context.WithCancel(ctx)
	cancel()
	w.impatient, w.journaled, w.shapes = impatient, w.resumable(), table.Shapes{}
	schema, fingerprint, err := w.run.Schema(ctx)
	if w.workersHave = fingerprint; err != nil {
		return err
	}
	for _, notice := range w.run.Notices() {
		w.announce(notice)
	}
	w.finishReason = slices.Index(schema, messages.Column{Name: messages.FinishReasonColumn, Type: messages.TextColumn})
	for w.started = time.Now(); ; {
		since := time.Now()
		file, ok := <-w.files
		if w.waited += time.Since(since); !ok {
			return nil
		}
		file.options.Shapes, file.identity.Fingerprint = w.shapes, fingerprint
		if w.setSchema(&file.options, schema); file.journal != nil {
			file.journal.SetFingerprint(fingerprint)
		}
		err := w.writeFile(ctx, file)
		if errors.Is(err, errHopeless) && file.journal != nil {
			file.journal.Discard()
		}
		if w.release(file); err != nil {
			return err
		}
		if close(file.committed); w.Update && !file.more {
			file.target.earlier.Close()
		}
	}
}

func (p *plan) setSchema(options *table.WriteOptions, results []messages.Column) {
	if options.Schema = results; p.Split > 0 {
		options.Schema, options.Leading = slices.Concat(passageColumns, results), len(passageColumns)
	}
}

func (w *writer) writeFile(ctx context.Context, file *outputFile) error {
	if err := w.Root.checkOutput(file.location); err != nil {
		return err
	}
	out, err := w.create(ctx, file)
	if err != nil {
		return err
	}
	// This comes before the journal's last write, which a full disk then has room for.
	defer out.Abort()
	counted := &countingWriter{Writer: out}
	if w.isScreen(file.location) {
		counted.Writer = NewConsole(out)
	}
	if w.Update {
		if file.manifest, err = newManifestWriter(file.journal.TempDir()); err != nil {
			return err
		}
		defer file.manifest.file.Close()
		if file.options.Format.Kind != table.Parquet {
			counted.Writer = io.MultiWriter(out, file.manifest.output)
		}
	}
	rows, err := table.NewWriter(counted, file.options)
	if err != nil {
		return err
	}
	defer rows.Abandon()
	record := journal.Record{Keep: w.manyFiles() || w.Shard != nil}
	if in := file.target.inputs[0]; w.folder && !in.gathered() {
		record.Folder, record.Input = w.folderOf(in), in.Name
	}
	for {
		output, err := w.next(ctx, rows)
		if err != nil {
			return err
		}
		if output.Data.(*row) == nil {
			break
		}
		if err := w.writeRow(file, rows, &output, &record); err != nil {
			return err
		}
	}
	record.More = file.more
	file.moveToFooter(&record, rows)
	manifest, err := w.addNotes(file, rows)
	if err != nil {
		return err
	}
	if err := rows.Close(); err != nil {
		return err
	}
	if err := w.Root.checkOutput(file.location); err != nil {
		return err
	}
	record.Size = counted.count
	switch {
	case file.journal == nil:
		err = out.Commit()
	case manifest != nil && file.options.Format.Kind != table.Parquet:
		err = file.journal.Commit(record, func() error {
			return commitWithManifest(ctx, out, file.location, manifestName(record.Size, file.manifest.output), manifest)
		})
	default:
		err = file.journal.Commit(record, out.Commit)
	}
	if err != nil {
		return err
	}
	w.written.add(&record)
	w.guarded += rows.Guarded()
	w.renamed = union(w.renamed, rows.Renamed())
	return nil
}

// addNotes returns the file's manifest, if it is to have one.
func (w *writer) addNotes(file *outputFile, rows *table.Writer) (_ *io.SectionReader, err error) {
	provenance := w.provenance(file.identity.Fingerprint, file.target.identity.Options)
	text, _ := json.Marshal(provenance) // its options are JSON already
	if rows.Notes.Provenance = string(text); file.manifest != nil {
		rows.Notes.Manifest, err = file.manifest.finish(provenance)
	}
	return rows.Notes.Manifest, err
}

func (w *writer) create(ctx context.Context, file *outputFile) (bucket.Writer, error) {
	switch {
	case file.location == standardStream:
		return standardOutput{w.Stdout}, nil
	case file.journal == nil:
		return bucket.Create(ctx, file.location, "")
	}
	return bucket.Create(ctx, file.location, file.journal.TempDir())
}

// next reads the clock only when it has to wait.
func (w *writer) next(ctx context.Context, rows *table.Writer) (client.Output, error) {
	output, err := w.run.Next(w.impatient)
	if err == nil {
		return output, nil
	}
	defer func(since time.Time) { w.waited += time.Since(since) }(time.Now())
	if !w.flushDue.IsZero() {
		brief, cancel := context.WithDeadline(ctx, w.flushDue)
		defer cancel()
		if output, err = w.run.Next(brief); err == nil {
			return output, nil
		}
		w.flushDue = time.Time{}
		if err := rows.Flush(); err != nil {
			return output, err
		}
	}
	return w.run.Next(ctx)
}

func (w *writer) writeRow(file *outputFile, rows *table.Writer, output *client.Output, record *journal.Record) error {
	r := output.Data.(*row)
	entry := journal.Entry{Outcome: output.Outcome, Origin: output.Origin}
	if r.known != nil {
		entry = *r.known
	}
	if entry.Input = r.sum; !w.Attribution {
		entry.Origin = messages.Origin{}
	}
	if r.replayed {
		w.resumed++
		w.meter.resumed.Add(1)
	} else if r.reused {
		w.reused++
	}
	if file.manifest != nil {
		file.manifest.add(r, entry.Outcome.Truncated)
	}
	// An update can replay rows after one that it has computed, and a journal has no gaps.
	if file.appending = file.appending || !r.replayed; file.appending && w.journaled {
		if err := file.journal.Append(record.Rows, &entry); err != nil {
			return err
		}
	}
	if err := w.put(rows, r, &entry); err != nil {
		return err
	}
	if w.stream && w.flushDue.IsZero() {
		w.flushDue = time.Now().Add(streamDelay)
	}
	record.Rows++
	w.meter.done.Add(1)
	if entry.Outcome.Truncated {
		record.Truncated++
	}
	if entry.Outcome.Error != "" {
		record.Failed++
		return w.noteFailure(r, entry.Outcome.Error)
	}
	if w.finishReason >= 0 && entry.Outcome.Values[w.finishReason].Text == messages.FinishLength {
		record.CutOff++
	}
	if !w.anySucceeded.Load() {
		w.anySucceeded.Store(true)
	}
	return nil
}

func (w *writer) noteFailure(r *row, reason string) error {
	if len(w.errors) < shownErrors {
		failure := RowError{Input: r.input.String(), Line: r.record.Line(), Error: reason, namesLine: r.unread}
		if documents := r.input.documents; documents != nil {
			failure.Input, failure.Line, failure.namesLine = documents[failure.Line-1].Location, 1, true
		}
		w.errors = append(w.errors, failure)
	}
	if !r.replayed {
		w.freshFailures++
	}
	if w.freshFailures < hopelessRows || w.KeepGoing || w.anySucceeded.Load() {
		return nil
	}
	return option.Errorf("%w, so the job stopped after %d of them (%s writes them all); the first was %s",
		errHopeless, hopelessRows, option.Key("keep_going"), w.errors[0])
}

type countingWriter struct {
	io.Writer
	count int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.count += int64(n)
	return n, err
}

type standardOutput struct{ io.Writer }

func (standardOutput) Commit() error { return nil }
func (standardOutput) Abort()        {}

func (p *plan) put(rows *table.Writer, r *row, entry *journal.Entry) error {
	if !p.selection.requests {
		outcome := entry.Outcome
		if r.passage != nil {
			outcome.Values = slices.Concat(r.passage, outcome.Values)
		}
		return rows.Write(r.record, outcome, entry.Origin)
	}
	line, err := openai.OutputLine(r.customID, r.record.Line(), entry.Outcome, entry.Origin)
	if err != nil {
		return fmt.Errorf("a worker's answer to line %d is not JSON: %w", r.record.Line(), err)
	}
	return rows.WriteLine(line)
}
