package producer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/data/table/grid"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/messages"
)

// oldOutput reads an output's rows back, with the keys from its manifest, or else from its own columns.
type oldOutput struct {
	*plan
	history
	location string
	file     *countingReader
	rows     *table.Reader
	results  *table.Results
	leading  int
	keys     io.Reader
	picker   *picker
}

// oldRow has no values if it failed.
type oldRow struct {
	journal.Entry
	key        journal.Key
	text, pair string
}

func (o *oldOutput) open(ctx context.Context, t *target, info bucket.Info) error {
	file, err := bucket.Open(ctx, info)
	if err != nil {
		return err
	}
	o.location, o.file = info.Location, &countingReader{ReadCloser: file, ctx: ctx, at: file}
	options := table.ReadOptions{
		Format: t.format, Separator: map[table.Kind]string{table.CSV: ",", table.TSV: "tab"}[t.format.Kind], Escape: string(grid.Doubled),
		Wanted: o.results.Names(), RawCells: o.RawCells, Limit: o.UnpackLimit,
	}
	if o.folder {
		options.Partitions = t.inputs[0].partitions
	}
	if t.format.RandomAccess() {
		o.rows, err = table.OpenAt(o.file, info.Size, options)
	} else {
		o.rows, err = table.Open(o.file, options)
	}
	if err == nil {
		err = o.findKeys()
	}
	if err != nil {
		o.close()
		return o.explain(ctx, err)
	}
	return nil
}

func (o *oldOutput) explain(ctx context.Context, err error) error {
	return cmp.Or(context.Cause(ctx), cannotUpdate(o.location, err))
}

func (o *oldOutput) findKeys() (err error) {
	const unknown = "it was not written with %s, or has been changed since, and its columns do not say what the model read"
	wanted := o.selection
	switch {
	case o.manifest != nil:
		o.keys = o.manifest.readRows()
		return nil
	case wanted.parts.Image || (o.Split > 0 && wanted.parts.Pair):
		return option.Errorf(unknown, updateKey)
	case o.Split > 0:
		return nil
	case wanted.names[0] == "":
		wanted.names = append([]string{cmp.Or(o.column.only, grid.DefaultColumn)}, wanted.names[1:]...)
	}
	if o.picker, err = wanted.bind(o.rows.Layout()); err != nil {
		return option.Errorf(unknown+" (%w)", updateKey, err)
	} else if slices.ContainsFunc(o.picker.columns, o.results.Has) {
		return option.Errorf(unknown, updateKey)
	}
	return nil
}

var errNotItsManifest = errors.New("its rows are not as many as were written")

func (o *oldOutput) next(ctx context.Context) (row oldRow, _ error) {
	record, err := o.rows.Next()
	var listed [manifestRowBytes]byte
	if o.keys != nil && (err == nil || errors.Is(err, io.EOF)) {
		if _, listErr := io.ReadFull(o.keys, listed[:]); (err == nil) != (listErr == nil) {
			err = errNotItsManifest
		}
	}
	if errors.Is(err, io.EOF) {
		return row, err
	}
	var values []messages.Value
	var ok bool
	if err == nil {
		values, row.Origin, ok, err = o.results.Read(record)
	}
	switch {
	case err != nil:
		return row, o.explain(ctx, err)
	case !ok:
		return row, nil
	case o.keys != nil:
		row.key, row.Outcome.Truncated = journal.Key(listed[:]), listed[len(row.key)] != 0
	case o.picker == nil:
		row.text = values[0].Text
	default:
		if row.text, row.pair, _, err = o.picker.pick(record, CurrentReading); err != nil {
			return row, nil
		}
	}
	if row.Outcome.Values = values[o.leading:]; o.keys == nil {
		row.key = keyOf(row.text, row.pair, nil)
	}
	return row, nil
}

func (o *oldOutput) close() {
	if o.rows != nil {
		_ = o.rows.Close()
	}
	_ = o.file.Close()
}
