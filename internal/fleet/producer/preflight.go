package producer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/fleet/journal"
)

// checkedTargets bounds the shards whose columns are checked before a job starts.
const checkedTargets = 64

// leftover is what earlier jobs left at one output file's name.
type leftover struct {
	location string
	// file is nil if there is none.
	file  *bucket.Info
	state journal.State
	// inFooter says that the state is from the file itself.
	inFooter bool
	// made says with which model and options the file was, if an update can tell.
	made *journal.Identity
}

// preflight refuses a job that cannot succeed, as far as that shows without a model.
func (p *plan) preflight(ctx context.Context) error {
	if err := p.checkNothingIsRead(ctx); err != nil {
		return err
	}
	if err := p.chooseColumn(ctx); err != nil {
		return err
	}
	if err := p.judgeAll(""); err != nil && (!p.Estimate || p.Update) {
		return err
	}
	todo := slices.DeleteFunc(slices.Clone(p.targets), func(t *target) bool {
		first := t.found[0]
		return first != nil && first.isDone(t.identity)
	})
	return inParallel(ctx, 4, todo[:min(len(todo), checkedTargets)], p.checkColumns)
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

func (p *plan) leftovers() iter.Seq2[*target, *leftover] {
	return func(yield func(*target, *leftover) bool) {
		for _, t := range p.targets {
			for _, part := range slices.Sorted(maps.Keys(t.found)) {
				if !yield(t, t.found[part]) {
					return
				}
			}
		}
	}
}

func (p *plan) findLeftovers(ctx context.Context) (err error) {
	switch t := p.targets[0]; {
	case p.stream:
	case p.Shard != nil && p.Shard.Input != "" && p.RowsPerFile > 0 && !p.Shard.HasGap:
		err = p.probeParts(ctx, t)
	case p.manyFiles() && (p.Shard == nil || p.RowsPerFile > 0): // each of many shards must not list the folder
		err = p.listLeftovers(ctx)
	default:
		err = t.statWhole(ctx)
	}
	if err != nil {
		return err
	}
	var all []*leftover
	targets := map[*leftover]*target{}
	for t, l := range p.leftovers() {
		all, targets[l] = append(all, l), t
	}
	// All the leases of a dead producer run out in one wait.
	return inParallel(ctx, 2*filesInFlight, all, func(ctx context.Context, l *leftover) error { return p.readState(ctx, targets[l], l) })
}

func (p *plan) readState(ctx context.Context, t *target, l *leftover) (err error) {
	if err = p.Root.checkOutput(l.location); err == nil {
		l.state, err = journal.Inspect(ctx, l.location)
	}
	if err == nil {
		err = l.readFooter(ctx, t)
	}
	if err == nil && p.Update && l.file != nil && !l.file.IsDir {
		var h history
		h, err = l.readHistory(ctx, t.format, false)
		l.made = h.identity
		h.close()
	}
	return err
}

// listLeftovers lists each output folder once, however many shards go into it.
func (p *plan) listLeftovers(ctx context.Context) error {
	folders := map[string]map[string]*target{}
	for _, t := range p.targets {
		dir := bucket.Dir(t.location)
		if folders[dir] == nil {
			folders[dir] = map[string]*target{}
		}
		folders[dir][bucket.Base(t.location)] = t
	}
	return inParallel(ctx, 16, slices.Sorted(maps.Keys(folders)), func(ctx context.Context, dir string) error {
		files, err := bucket.List(ctx, dir)
		if err != nil {
			return err
		}
		journals, err := journal.Outputs(ctx, dir)
		note := func(name string, file *bucket.Info) {
			targetName, part, ok := p.partOf(name)
			if t := folders[dir][targetName]; ok && t != nil {
				t.found[part] = &leftover{location: p.fileOf(t, part), file: file}
			}
		}
		for _, name := range journals {
			note(name, nil)
		}
		for _, file := range files {
			note(file.Name, &file)
		}
		return err
	})
}

// statWhole finds what is at the name of an output that has no parts.
func (t *target) statWhole(ctx context.Context) (err error) {
	t.found[0] = &leftover{location: t.location}
	t.found[0].file, err = statIfThere(ctx, t.location)
	return err
}

func statIfThere(ctx context.Context, location string) (*bucket.Info, error) {
	info, err := bucket.Stat(ctx, location)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return &info, err
}

// checkNothingIsRead refuses to write to an input, under any of its names.
func (p *plan) checkNothingIsRead(ctx context.Context) error {
	byVersion := map[string][]*input{}
	for _, in := range p.inputs {
		byVersion[in.Version] = append(byVersion[in.Version], in)
		for _, file := range in.documents {
			byVersion[file.Version] = append(byVersion[file.Version], &input{Info: file})
		}
	}
	isInput := func(file *bucket.Info) bool {
		return file != nil && file.Version != "" &&
			slices.ContainsFunc(byVersion[file.Version], func(in *input) bool { return bucket.Same(in.Location, file.Location) })
	}
	for _, l := range p.leftovers() {
		if isInput(l.file) {
			return usagef("the output %s is also an input: write to another name or folder", l.location)
		}
	}
	return p.checkReport(ctx, isInput)
}

func (p *plan) judgeAll(fingerprint string) error {
	for t, l := range p.leftovers() {
		refusal := l.refusal
		if p.Update {
			refusal = l.updateRefusal
		}
		if err := refusal(t.identityWith(fingerprint), p.Overwrite); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) identityWith(fingerprint string) journal.Identity {
	identity := t.identity
	identity.Fingerprint = fingerprint
	return identity
}

// isIntact reports whether the file is the one that its record describes.
func (l *leftover) isIntact() bool {
	return l.state.Finished != nil && l.file != nil && l.file.Size == l.state.Finished.Size
}

func (l *leftover) isDone(identity journal.Identity) bool {
	return l.isIntact() && l.state.Identity.Difference(identity) == nil
}

// refusal says why a job with this identity may neither skip, resume nor write the file.
func (l *leftover) refusal(identity journal.Identity, overwrite bool) error {
	change := l.state.Identity.Difference(identity)
	unfinished := l.state.Finished == nil && l.state.HasWork()
	switch {
	case l.file != nil && l.file.IsDir:
		return fmt.Errorf("%s is a folder, so no output can have that name", l.location)
	case overwrite || l.isDone(identity):
		return nil
	case l.isIntact():
		return option.Errorf("%s exists, and since it was written %w: add %s to replace it", l.location, change, overwriteKey)
	case unfinished && change != nil:
		return option.Errorf("cannot resume %s, since %w: restore that to go on, or add %s to start again",
			l.location, change, overwriteKey)
	case l.file != nil && (!unfinished || !l.state.Sealed):
		return option.Errorf("%s exists: add %s to replace it", l.location, overwriteKey)
	}
	return nil
}

// checkColumns reads the headers of a target's inputs, except those that can be read only once.
func (p *plan) checkColumns(ctx context.Context, t *target) error {
	var layouts []*table.Layout
	for _, in := range t.inputs {
		if in.pipe() {
			continue
		}
		s, err := p.open(ctx, in)
		if err != nil {
			return err
		}
		layouts = append(layouts, s.Layout())
		s.close()
	}
	if len(layouts) == 0 {
		return nil
	}
	return p.writeOptions(t, layouts).Check()
}
