package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/slab"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/data/table/unpack"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/messages"
)

const (
	// filesInFlight bounds the outputs that are held while their rows are out.
	filesInFlight = 32
	// lookInterval is the rows between two looks at the context and updates of the meter.
	lookInterval = 256
	// smallRowBytes is the most that a row may keep in memory, and still share a slab.
	smallRowBytes = 2048
)

// row travels through the client with its text. A nil row ends a file.
type row struct {
	record *table.Record
	input  *input
	sum    uint32
	// passage has the values of [passageColumns], if the row is one.
	passage []messages.Value
	// known is the outcome of a row that is not sent: one that failed here, or was replayed.
	known    *journal.Entry
	replayed bool
	// In an update, earlier may have the row's result by its key, and checkpointed is the entry that a checkpoint has in its place.
	earlier      *earlier
	key          journal.Key
	checkpointed *journal.Entry
	reused       bool
	// unread says that a cell could not be read, whose error names the line itself.
	unread   bool
	customID *string
}

// reader is the half of a job that takes hold of the output files and sends their rows, in order.
type reader struct {
	*attempt
	// images is nil unless the rows have them. Then every row passes through it.
	images *imageReader
	// rows counts those of the outputs, and unsplit those of the inputs.
	rows, unsplit int64
	// size is that of all inputs, or 0 if one is a pipe; passed is that of the finished targets.
	size, passed int64
	// lastRead is the latest file whose rows have all been sent.
	lastRead *outputFile
	skipped  tally
	waited   time.Duration
	small    slab.Of[row]
}

func (r *reader) readAll(ctx context.Context) error {
	defer close(r.files)
	if !slices.ContainsFunc(r.inputs, (*input).pipe) {
		r.size = sizeOf(r.inputs)
	}
	for _, t := range r.targets {
		if err := r.readTarget(ctx, t); err != nil {
			// A fault in one shard is no reason to lose the ones before it.
			if r.lastRead != nil {
				select {
				case <-r.lastRead.committed:
				case <-ctx.Done():
				}
			}
			return err
		}
		r.passed += sizeOf(t.inputs)
	}
	if r.images != nil {
		r.images.close()
	} else {
		r.run.CloseSend()
	}
	r.meter.setRead(r.rows, 1)
	return nil
}

func sizeOf(inputs []*input) (size int64) {
	for _, in := range inputs {
		size += in.Size
	}
	return size
}

func (r *reader) readTarget(ctx context.Context, t *target) error {
	var rows rowSource
	var options table.WriteOptions
	var passOver int64
	part := 0
	for more := true; more; part++ {
		file, done, err := r.claim(ctx, t, part)
		if err != nil {
			return err
		}
		if done != nil {
			r.skip(done)
			passOver, more = passOver+done.Rows, done.More
			continue
		}
		if rows == nil {
			if rows, options, err = r.openRows(ctx, t); err == nil {
				defer rows.close()
			}
		}
		if file.options = options; err == nil {
			err = r.handOver(ctx, file, rows, passOver)
		}
		if err != nil {
			r.release(file)
			return err
		}
		if more, err = r.sendFile(ctx, file, rows); err != nil {
			return err
		}
		r.lastRead, passOver = file, 0
	}
	return r.removePartsFrom(ctx, t, part)
}

// claim takes hold of one of a target's files, or returns the record that shows it to be done.
func (r *reader) claim(ctx context.Context, t *target, part int) (_ *outputFile, done *journal.Record, err error) {
	file := &outputFile{location: r.fileOf(t, part), target: t, committed: make(chan struct{})}
	if r.stream {
		return file, nil, nil
	}
	if l := t.found[part]; l != nil && !r.Update && l.isDone(t.identityWith(r.fingerprint)) && !l.state.Untidy {
		return nil, l.state.Finished, nil
	}
	if err := r.Root.checkOutput(file.location); err != nil {
		return nil, nil, err
	}
	if file.journal, err = journal.Open(ctx, file.location); err != nil {
		return nil, nil, err
	}
	if done, err = r.begin(ctx, t, file); err != nil || done != nil {
		r.release(file)
	}
	return file, done, err
}

// begin judges the file again, now that no other producer can change it.
func (r *reader) begin(ctx context.Context, t *target, file *outputFile) (done *journal.Record, err error) {
	l := leftover{location: file.location, state: file.journal.Found()}
	if l.file, err = statIfThere(ctx, file.location); err == nil {
		err = l.readFooter(ctx, t)
	}
	if err == nil && l.state.HasWork() {
		_, r.fingerprint, err = r.run.Schema(ctx)
	}
	if err != nil {
		return nil, err
	}
	identity := t.identityWith(r.fingerprint)
	switch file.identity = identity; {
	case r.Update && t.earlier == nil:
		err = r.recallEarlier(ctx, t, file.journal.TempDir())
	case r.Update:
	case l.isDone(identity):
		if l.inFooter {
			file.journal.Discard()
		}
		return l.state.Finished, nil
	default:
		err = l.refusal(identity, r.Overwrite)
	}
	if err != nil {
		return nil, err
	}
	if err := file.journal.Begin(identity, r.run.ID()); err != nil {
		return nil, err
	}
	if l.state.HasWork() {
		file.replay = file.journal.Replay(ctx)
	}
	return nil, nil
}

func (r *reader) skip(done *journal.Record) {
	r.skipped.add(done)
	r.rows += done.Rows
	r.meter.resumed.Add(done.Rows)
	r.meter.done.Add(done.Rows)
	if done.Failed < done.Rows {
		r.anySucceeded.Store(true)
	}
}

// handOver moves the cursor past the rows of skipped parts, and queues the file for the writer.
func (r *reader) handOver(ctx context.Context, file *outputFile, rows rowSource, passOver int64) error {
	for ; passOver > 0 && ctx.Err() == nil; passOver-- {
		if more, err := rows.more(ctx); err != nil {
			return err
		} else if !more {
			return fmt.Errorf("the input has fewer rows than the parts before %s: delete those and run the job again", file.location)
		}
		rows.take()
	}
	defer func(since time.Time) { r.waited += time.Since(since) }(time.Now())
	select {
	case r.files <- file:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// sendFile sends one file's rows, and reports whether the cursor has more.
func (r *reader) sendFile(ctx context.Context, file *outputFile, rows rowSource) (more bool, err error) {
	replay := newReplay(file.replay)
	defer replay.stop()
	for count := int64(0); ; count++ {
		if count%lookInterval == 0 {
			if ctx.Err() != nil {
				return false, context.Cause(ctx)
			}
			share := shareOf(float64(r.passed+rows.position()), float64(r.size))
			if total := r.meter.unsplit.Load(); total > 0 && r.skipped.files == 0 {
				share = shareOf(float64(r.unsplit), float64(total))
			}
			r.meter.setRead(r.rows, share)
		}
		if more, err = rows.more(ctx); err != nil {
			if r.resumable() && !errors.Is(err, unpack.ErrLimit) && !errors.As(err, new(splitError)) && !r.Update {
				err = option.Errorf("%w; if you change the file or the flags, run the job again with %s", err, overwriteKey)
			}
			return false, err
		}
		if !more || (count == r.RowsPerFile && count > 0) {
			file.more = more
			return more, r.send(ctx, client.Row{Skip: true, Data: (*row)(nil)}, "")
		}
		next := rows.take()
		if next.size > 0 { // of a row's passages, only the last has one
			r.unsplit++
		}
		if err := r.sendRow(ctx, next, replay, file.target.earlier); err != nil {
			return false, err
		}
		r.rows++
	}
}

func (r *reader) sendRow(ctx context.Context, it item, replay *replay, earlier *earlier) error {
	record, from, text, pair, image, rowErr, location := it.record, it.from, it.text, it.pair, it.image, it.err, ""
	if imageList := from.input.imageList; imageList != nil {
		location, image.path = imageList.locations[record.Line()-1], "" // its version covers the names
	} else if r.images != nil && rowErr == nil && image.file == nil {
		location, rowErr = locateImage(image.path, from.input)
	}
	entry, err := replay.next()
	var next *row
	if it.size <= smallRowBytes && it.passage == nil && entry == nil && earlier == nil {
		next = r.small.New()
	} else {
		next = new(row)
	}
	*next = row{record: record, input: from.input, sum: checksum(text, pair, image.path+string(image.file)), unread: it.unread, passage: it.passage}
	next.customID = from.customID(record)
	switch {
	case err != nil:
		return fmt.Errorf("cannot read the checkpoint: %w", err)
	case earlier != nil:
		next.earlier, next.checkpointed = earlier, entry
	case entry != nil && entry.Input == next.sum:
		next.known, next.replayed = entry, true
	case entry != nil && !r.Overwrite:
		return option.Errorf("cannot resume, since the input has changed (line %d of %s): restore it to go on, or add %s",
			record.Line(), from.input, overwriteKey)
	case entry != nil:
		replay.stop()
	}
	if rowErr != nil && next.known == nil {
		next.known = &journal.Entry{Outcome: messages.Outcome{Error: rowErr.Error()}}
	}
	if next.known != nil {
		return r.send(ctx, client.Row{Skip: true, Data: next, Size: it.size + next.known.Size()}, "")
	}
	sent := client.Row{Text: text, Pair: pair, Image: image.file, Data: next, Size: it.size}
	if r.Samples() {
		sent.Draw = it.draw()
	}
	return r.send(ctx, sent, location)
}

func (r *reader) send(ctx context.Context, next client.Row, image string) error {
	if r.images != nil {
		return r.images.add(ctx, next, image)
	}
	if err := settle(&next); err != nil {
		return err
	}
	return r.run.Send(ctx, next)
}

// removePartsFrom deletes the parts that an earlier, longer job wrote past this one's last.
func (r *reader) removePartsFrom(ctx context.Context, t *target, first int) error {
	for part, l := range t.found {
		if part < first || (l.state.Run == "" && !l.inFooter && l.made == nil) {
			continue
		}
		if r.Update { // its rows may be in the new parts now
			select {
			case <-r.lastRead.committed:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if err := r.removeOutput(ctx, l.location, (r.Overwrite || r.Update) && (l.state.Sealed || l.made != nil)); err != nil {
			return err
		}
	}
	return nil
}
