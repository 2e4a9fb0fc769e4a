package producer

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/fleet/journal"
)

var updateKey, overwriteKey = option.Key("update"), option.Key("overwrite").Is(true)

// earlier is what a target's files held before an update.
type earlier struct {
	*journal.Recall
	rows int64
	// inputs names those that gave the rows, unless some file does not say.
	inputs   map[string]bool
	doubtful bool
}

// checkUpdate refuses an output that cannot be read back.
func (p *plan) checkUpdate(context.Context) error {
	switch {
	case !p.Update:
	case p.stream:
		return usagef("%s needs an output that it can read again: give -o a file or a folder", updateKey)
	case p.targets[0].format.Kind == table.NPY:
		return usagef("%s cannot tell which rows a .npy file holds: write Parquet, with %s", updateKey, option.Key("fixed_vectors"))
	}
	return nil
}

// changeSince says why results that were made so are not those that the job would make of the same rows.
func changeSince(made, now journal.Identity) error {
	made.Input, made.Reading, made.Options = now.Input, now.Reading, maps.Clone(made.Options)
	delete(made.Options, "limit")
	return made.Difference(now)
}

// updateRefusal is [leftover.refusal] for an update, which takes any change in the input.
func (l *leftover) updateRefusal(identity journal.Identity, overwrite bool) error {
	if overwrite || (l.file != nil && l.file.IsDir) {
		return l.refusal(identity, overwrite)
	}
	made := l.made
	if made == nil && l.state.Finished == nil && l.state.HasWork() {
		made = &l.state.Identity
	}
	if made != nil {
		if change := changeSince(*made, identity); change != nil {
			return cannotUpdate(l.location, option.Errorf("since it was written %w", change))
		}
	}
	return nil
}

type unusableOutput struct{ error }

func (e unusableOutput) Spell(s option.Spelling) string { return s.Of(e.error) }

func cannotUpdate(location string, reason error) error {
	return unusableOutput{option.Errorf("cannot update %s: %w; write to another output, or add %s once to compute it all again", location, reason, overwriteKey)}
}

// recallEarlier reads all of a target's files before the first is replaced, since rows move between parts.
func (a *attempt) recallEarlier(ctx context.Context, t *target, scratchDir string) (err error) {
	e := &earlier{inputs: map[string]bool{}}
	if e.Recall, err = journal.NewRecall(scratchDir, a.Samples()); err != nil {
		return err
	}
	t.earlier = e
	for _, part := range slices.Sorted(maps.Keys(t.found)) {
		l := *t.found[part]
		if l.file, err = statIfThere(ctx, l.location); l.file != nil && err == nil && l.file.Size > 0 {
			err = a.recallFile(ctx, t, &l)
		}
		if err != nil && (!a.Overwrite || !errors.As(err, new(unusableOutput))) {
			return err
		}
	}
	return e.Seal()
}

func (a *attempt) recallFile(ctx context.Context, t *target, l *leftover) error {
	schema, fingerprint, err := a.run.Schema(ctx)
	if err != nil {
		return err
	}
	h, err := l.readHistory(ctx, t.format, true)
	defer h.close()
	if err != nil {
		return err
	}
	if l.made = h.identity; l.made == nil && a.Overwrite {
		return nil
	} else if err := l.updateRefusal(t.identityWith(fingerprint), false); err != nil {
		return err
	}
	options := a.writeOptions(t, nil)
	a.setSchema(&options, schema)
	old := &oldOutput{plan: a.plan, results: table.NewResults(options), leading: options.Leading, history: h}
	if err := old.open(ctx, t, *l.file); err != nil {
		return err
	}
	defer old.close()
	var witnesses []oldRow
	for {
		row, err := old.next(ctx)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if t.earlier.rows++; row.Outcome.Values == nil {
			continue
		}
		if h.identity == nil && len(witnesses) < mostWitnesses {
			witnesses = append(witnesses, row)
		}
		if err := t.earlier.Add(row.key, &row.Entry); err != nil {
			return err
		}
	}
	if t.earlier.doubtful = t.earlier.doubtful || h.manifest == nil; h.manifest != nil {
		for _, name := range h.manifest.Inputs {
			t.earlier.inputs[name] = true
		}
	}
	return a.crossCheck(ctx, l.location, witnesses)
}

// settle spares a row that is about to be sent, if the checkpoint or the earlier output has its result. By now it has its image.
func settle(next *client.Row) error {
	r := next.Data.(*row)
	if r == nil || r.earlier == nil || next.Skip {
		return nil
	}
	r.key, r.sum = keyOf(next.Text, next.Pair, next.Image), crc32.Update(r.sum, castagnoli, next.Image)
	entry, err := r.earlier.Find(r.key)
	if err != nil {
		return fmt.Errorf("cannot read back an earlier result: %w", err)
	}
	if r.checkpointed != nil && r.checkpointed.Input == r.sum {
		entry, r.replayed = r.checkpointed, true
	}
	if r.known, r.reused = entry, entry != nil && !r.replayed; entry != nil {
		*next = client.Row{Skip: true, Data: r, Size: next.Size + entry.Size()}
	}
	return nil
}

// refuseEmpty keeps an export that went wrong from deleting rows. all says that no input has had any.
func (p *plan) refuseEmpty(t *target, in *input, all bool) error {
	if e := t.earlier; e == nil || e.rows == 0 || p.Overwrite || (!all && !e.doubtful && !e.inputs[in.Name]) {
		return nil
	}
	return option.Errorf("%s has no rows, so %s is left as it is: if they are meant to go, add %s once", in, t.location, overwriteKey)
}

func (p *plan) closeEarlier() {
	for _, t := range p.targets {
		if t.earlier != nil {
			t.earlier.Close()
		}
	}
}
