package producer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/journal"
)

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

// probeParts finds what earlier jobs left of a shard's parts. If each of many shards listed the
// folder that they share, the job's time would grow with the square of its files.
func (p *plan) probeParts(ctx context.Context, t *target) error {
	for from, to := 0, 1; ; from, to = to, 2*to {
		var batch []*leftover
		for part := from; part < to; part++ {
			batch = append(batch, &leftover{location: p.fileOf(t, part)})
		}
		var there sync.Map
		err := inParallel(ctx, 2*filesInFlight, batch, func(ctx context.Context, l *leftover) (err error) {
			if err := p.Root.checkOutput(l.location); err != nil {
				return err
			}
			l.file, err = statIfThere(ctx, l.location)
			found := l.file
			if found == nil && err == nil {
				found, err = statIfThere(ctx, journal.Folder(l.location))
			}
			if found != nil {
				there.Store(l, true)
			}
			return err
		})
		for i, l := range batch {
			if _, ok := there.Load(l); ok {
				t.found[from+i] = l
			}
		}
		if err != nil || t.found[to-1] == nil {
			return err
		}
	}
}

// hasGap reports whether probeParts could stop short of a part.
func (t *target) hasGap() bool {
	for part := range t.found {
		if part >= len(t.found) {
			return true
		}
	}
	return false
}
