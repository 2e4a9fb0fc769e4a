package table

import (
	"cmp"
	"maps"
	"slices"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/cell"
	"github.com/stoker/stoker/internal/data/table/columnar"
)

// plan is an output's columns: the inputs' that it carries, then the results and the extras.
type plan struct {
	WriteOptions
	carried []carried
	byKey   map[string]int
	// added names the results, "error" and the attribution.
	added   []string
	renamed []Rename
	// partial is set if later rows may bring other keys and types.
	partial bool
	// unseen lists the kept keys that no row has had yet.
	unseen []string
	// inFolders lists the partition columns that the output's path holds instead.
	inFolders []string
}

// carried is an input column in the output.
type carried struct {
	name, key string
	sources   []source
	// stored is the column's type in Parquet output.
	stored columnar.Input
}

type source struct {
	layout *Layout
	index  int
}

func (s source) input() columnar.Input {
	if s.layout.parquet != nil && s.index < s.layout.own() {
		return s.layout.parquet.Input(s.index)
	}
	return columnar.Input{Shape: s.layout.shape(s.index)}
}

func newPlan(opts WriteOptions) (*plan, error) {
	p := &plan{WriteOptions: opts, byKey: map[string]int{}}
	for _, layout := range opts.Inputs {
		if p.partial = p.partial || layout.partial; !layout.json {
			if err := p.joinFixed(layout); err != nil {
				return nil, err
			}
		}
	}
	if err := p.joinJSON(); err != nil {
		return nil, err
	}
	p.carried = slices.DeleteFunc(p.carried, func(c carried) bool { return p.omits(c.key) })
	p.reindex()
	taken := slices.Collect(maps.Keys(p.byKey))
	if opts.InPartitions && opts.Format.Kind == Parquet {
		taken = append(taken, p.leavePartitionsOut()...)
	}
	for i := range p.carried {
		c := &p.carried[i]
		if c.name != c.key && (opts.Format.Kind == JSONLines || opts.Format.Kind == Parquet) {
			p.noteRename(c.name, c.key)
		}
		if err := c.checkDurations(); err != nil && opts.Format.Kind != NPY {
			return nil, err
		}
		if opts.Format.Kind == Parquet {
			if err := c.chooseType(opts.Inputs); err != nil {
				return nil, err
			}
		}
	}
	p.added = opts.addedNames()
	p.added = p.avoid(taken)
	return p, nil
}

// addedNames are those of the results, "error" and the attribution, unless an input has taken them.
func (o WriteOptions) addedNames() (names []string) {
	for _, column := range o.Schema {
		names = append(names, column.Name)
	}
	if names = append(names, "error"); o.Attribution {
		names = append(names, "worker", "device", "batch")
	}
	for i := o.Leading; i < len(names) && o.As != ""; i++ {
		names[i] = o.As + "_" + names[i]
	}
	return names
}

// joinFixed adds an input whose columns are known. Where it lacks one of the others', its rows have nulls.
func (p *plan) joinFixed(layout *Layout) error {
	if len(layout.keys) == 0 {
		return nil
	}
	var kept []int
	for _, name := range p.Keep {
		column, err := layout.Column(name)
		switch {
		case err == nil:
			kept = append(kept, column.index)
		case len(matches(layout.names, name)) > 0 || !slices.ContainsFunc(p.Inputs, func(l *Layout) bool { return len(matches(l.keys, name)) > 0 }):
			return option.Errorf("%s: %s: %w", option.Key("keep"), cmp.Or(layout.name, "the input"), err)
		}
	}
	if p.Keep == nil {
		for i := range layout.keys {
			kept = append(kept, i)
		}
	}
	placed := make([]bool, len(layout.keys))
	for _, slot := range p.slots(layout.header) {
		if slot >= 0 {
			placed[slot] = true
		}
	}
	for _, i := range kept {
		if !placed[i] {
			p.carry(layout.names[i], layout.keys[i])
		}
		placed[i] = true
	}
	return nil
}

// joinJSON adds the keys of all JSON inputs, and then notes where each input has each column.
func (p *plan) joinJSON() error {
	fixed := len(p.carried)
	all := newJSONLayout("")
	for _, layout := range p.Inputs {
		for _, key := range layout.keys {
			if layout.json && all.shapes[key] == nil {
				all.keys, all.shapes[key] = append(all.keys, key), layout.shapes[key]
			}
		}
	}
	all.names = all.keys
	keys := all.keys
	if p.Keep != nil {
		keys = nil
		for _, name := range p.Keep {
			column, err := all.Column(name)
			switch {
			case fixed > 0 && (err != nil || len(all.keys) == 0 || slices.ContainsFunc(p.carried, func(c carried) bool { return cell.SameName(c.key, name) })):
			case err == nil:
				keys = append(keys, column.key)
			case p.partial && len(matches(all.keys, name)) == 0:
				keys, p.unseen = append(keys, name), append(p.unseen, name)
			default:
				return option.Errorf("%s: %w", option.Key("keep"), err)
			}
		}
	}
	for _, key := range keys {
		_, taken := p.byKey[key]
		standsIn := func(c carried) bool { return cell.SameName(c.key, key) && all.shapes[c.key] == nil }
		if !taken && !slices.ContainsFunc(p.carried[:fixed], standsIn) {
			p.carry(key, key)
		}
	}
	if p.Keep != nil {
		p.orderAsKept()
	}
	for _, layout := range p.Inputs {
		for i, slot := range p.slots(layout.header) {
			if slot >= 0 {
				p.carried[i].sources = append(p.carried[i].sources, source{layout, slot})
			}
		}
	}
	return nil
}

// orderAsKept moves a column that the first input lacked to its place.
func (p *plan) orderAsKept() {
	rank := func(c carried) int {
		return append(append(matches(p.Keep, c.key), matches(p.Keep, c.name)...), 0)[0]
	}
	slices.SortStableFunc(p.carried, func(a, b carried) int { return rank(a) - rank(b) })
	p.reindex()
}

func (p *plan) reindex() {
	clear(p.byKey)
	for i, c := range p.carried {
		p.byKey[c.key] = i
	}
}

// leavePartitionsOut returns their names, which a result must avoid all the same.
func (p *plan) leavePartitionsOut() []string {
	for _, layout := range p.Inputs {
		p.inFolders = append(p.inFolders, layout.keys[layout.own():]...)
	}
	p.carried = slices.DeleteFunc(p.carried, func(c carried) bool { return slices.Contains(p.inFolders, c.key) })
	p.reindex()
	return p.inFolders
}

func (p *plan) omits(key string) bool { return p.Keep == nil && slices.Contains(p.Omit, key) }

func (p *plan) carry(name, key string) {
	p.byKey[key] = len(p.carried)
	p.carried = append(p.carried, carried{name: name, key: key})
}

// slots gives, for each carried column, its place among a header's cells, or -1.
func (p *plan) slots(h *header) []int {
	slots := slices.Repeat([]int{-1}, len(p.carried))
	var inexact []int
	for i, key := range h.keys {
		if at, ok := p.byKey[key]; ok {
			slots[at] = i
		} else {
			inexact = append(inexact, i)
		}
	}
	for _, i := range inexact {
		for at, c := range p.carried {
			if slots[at] < 0 && cell.SameName(c.key, h.keys[i]) {
				slots[at] = i
				break
			}
		}
	}
	return slots
}

// fixedSlots is slots for a format that cannot add a column after its first row.
func (p *plan) fixedSlots(rec *Record) ([]int, error) {
	slots := p.slots(rec.header)
	placed := make([]bool, len(rec.header.keys))
	for i, key := range rec.header.keys {
		placed[i] = slices.Contains(p.inFolders, key) || p.omits(key)
	}
	for _, slot := range slots {
		if slot >= 0 {
			placed[slot] = true
		}
	}
	if i := slices.Index(placed, false); i >= 0 && p.Keep == nil {
		return nil, option.Errorf("line %d brings the new key %q after the output's columns were fixed: %s", rec.line, rec.header.keys[i], lateCure)
	}
	return slots, nil
}

var (
	lateCure = option.Textf("read the input from a file, write JSON Lines, or pick columns with %s", option.Key("keep"))
	typeCure = option.Textf("leave it out with %s, write JSON Lines, or write to a folder, which gets an output for each input", option.Key("keep"))
)

// avoid returns the added columns' names, with a suffix on those that an input has taken.
// Case does not set names apart, since DuckDB and other SQL engines ignore it.
func (p *plan) avoid(keys []string) []string {
	taken := func(name string) bool { return len(matches(keys, name)) > 0 }
	names := slices.Clone(p.added)
	for i, name := range p.added {
		for taken(names[i]) || slices.Contains(names[:i], names[i]) || (names[i] != name && slices.Contains(names[i+1:], names[i])) {
			names[i] += "_pred"
		}
		if names[i] != name {
			p.noteRename(name, names[i])
		}
	}
	return names
}

func (p *plan) noteRename(from, to string) {
	if rename := (Rename{from, to}); !slices.Contains(p.renamed, rename) {
		p.renamed = append(p.renamed, rename)
	}
}

// extras returns the texts that follow a row's results. An empty one is null.
func (p *plan) extras(row *outputRow, storage *[4]string) []string {
	*storage = [4]string{row.outcome.Error, row.origin.Worker, row.origin.Device, row.origin.Batch}
	return storage[:len(p.added)-len(p.Schema)]
}

func (c *carried) chooseType(inputs []*Layout) error {
	for i, s := range c.sources {
		if next := s.input(); !c.stored.Join(next) {
			rule := ""
			if next.IsParquet() != c.sources[i-1].input().IsParquet() {
				rule = ", and only Parquet's text and integers join with another format"
			}
			return option.Errorf("%s and %s cannot go into one Parquet file, since column %q is %s in one and %s in the other%s: %s",
				c.sources[i-1].layout.name, s.layout.name, c.key, c.stored, next, rule, typeCure)
		}
	}
	lacking := -len(c.sources)
	for _, layout := range inputs {
		if len(layout.keys) > 0 {
			lacking++
		}
	}
	if lacking > 0 {
		c.stored.AllowNulls()
	}
	return nil
}

// checkDurations refuses counts of different units, which no output could tell apart.
func (c *carried) checkDurations() error {
	timed := slices.DeleteFunc(slices.Clone(c.sources), func(s source) bool { return s.input().DurationUnits() == "" })
	for _, s := range timed {
		if first, units := timed[0].input().DurationUnits(), s.input().DurationUnits(); units != first {
			return option.Errorf("column %q has durations in %s in %s, and in %s in %s: save them in one unit, leave it out with %s, or write to a folder",
				c.key, first, timed[0].layout.name, units, s.layout.name, option.Key("keep"))
		}
	}
	return nil
}
