package producer

import (
	"context"
	"fmt"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/messages"
)

// Split divides a job into shards, one for each output, that can run anywhere and in any order. Each
// must be given the reading that it returns. If the job has one already, Split does not read what earlier jobs left.
func Split(ctx context.Context, job Job) (_ []messages.Shard, _ Reading, err error) {
	var p *plan
	if job.Reading == 0 {
		p, err = planWithLeftovers(ctx, job)
	} else {
		p, err = newPlan(ctx, job, job.Reading)
	}
	if err != nil {
		return nil, 0, err
	}
	// A shard sees only its own file, so here is where they are all held to one default column.
	if p.selection.names[0] == "" && len(p.targets) > 1 {
		if err = p.chooseColumn(ctx); err == nil {
			err = inParallel(ctx, 4, p.inputs, p.tryOpen)
		}
		if err != nil {
			return nil, 0, err
		}
	}
	if job.Reading != 0 && p.folder && p.RowsPerFile > 0 {
		err = p.listLeftovers(ctx)
	}
	return p.shards(), p.reading, err
}

func (p *plan) shards() []messages.Shard {
	shards := make([]messages.Shard, len(p.targets))
	for i, t := range p.targets {
		if shards[i].Number = i; p.folder && !t.inputs[0].gathered() {
			shards[i].Input, shards[i].Name = t.inputs[0].Location, t.inputs[0].Name
			shards[i].HasGap, shards[i].Limit = t.hasGap(), t.limit
		}
	}
	return shards
}

// findShard stands in for findInputs when the job's one input is known already.
func (p *plan) findShard(ctx context.Context, format table.Format) error {
	if err := p.Root.check(p.Shard.Input); err != nil {
		return err
	}
	file, err := bucket.Stat(ctx, p.Shard.Input)
	if err != nil {
		return fmt.Errorf("cannot find the input: %w", err)
	}
	file.Name = p.Shard.Name
	return p.addInput(&input{Info: file, format: format}, true)
}
