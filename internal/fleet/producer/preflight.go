package producer

import (
	"context"
	"slices"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/table"
)

// checkedTargets bounds the shards whose columns are checked before a job starts.
const checkedTargets = 64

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
