package producer

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/bucket"
	"github.com/stoker/stoker/internal/journal"
	"github.com/stoker/stoker/internal/table"
)

const standardStream = "-"

// plan is a job with its inputs found and its outputs named.
type plan struct {
	Job
	selection selection
	column    defaultColumn
	inputs    []*input
	targets   []*target
	// folder is set for -o DIR/, and stream for standard output, a pipe or a device.
	folder, stream bool
	// ignored lists the files in input folders that are not tables.
	ignored []string
	// notices are said as the job starts, and again in its summary.
	notices []string
}

// input is one input file, standard input, or all the images that a job has in place of those.
type input struct {
	bucket.Info
	format table.Format
	album  *album
}

// pipe reports whether the input can be read only once.
func (in *input) pipe() bool { return in.Version == "" }

func (in *input) String() string {
	if in.Location == standardStream {
		return "standard input"
	}
	return in.Location
}

// target is one output, which --rows-per-file makes a series of files.
type target struct {
	location string
	format   table.Format
	inputs   []*input
	// identity lacks the model's fingerprint.
	identity journal.Identity
	// found has what earlier jobs left, by the number of the part; a whole output is part 0.
	found map[int]*leftover
}

func newPlan(ctx context.Context, job Job) (*plan, error) {
	if job.Logger == nil {
		job.Logger = zap.NewNop()
	}
	if err := job.confine(); err != nil {
		return nil, err
	}
	if job.Output == "/dev/stdout" { // it may stand for a plain file, but nothing can be kept beside it
		job.Output = standardStream
	}
	p := &plan{Job: job}
	if err := p.checkUsage(); err != nil {
		return nil, err
	}
	if err := p.readOptions(&input{}).Check(); err != nil {
		return nil, usageError{err}
	}
	for _, step := range []func(context.Context) error{p.classifyOutput, p.findInputs, p.selectCells, p.nameTargets} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *plan) selectCells(context.Context) (err error) {
	p.selection, err = newSelection(&p.Flags)
	return err
}

func (p *plan) classifyOutput(ctx context.Context) error {
	if p.stream = p.Output == standardStream; p.stream {
		return nil
	}
	info, err := bucket.Stat(ctx, p.Output)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use the output: %w", err)
	}
	p.folder = info.IsDir || strings.HasSuffix(filepath.ToSlash(p.Output), "/")
	p.stream = err == nil && !info.IsDir && info.Version == ""
	if p.stream && p.RowsPerFile > 0 {
		return usagef("--rows-per-file cannot split %s, which is not a file", p.Output)
	}
	return nil
}

func (p *plan) findInputs(ctx context.Context) (err error) {
	var forced table.Format
	if p.InputFormat != imagesFormat {
		if forced, err = parseFormat("--input-format", p.InputFormat); err != nil {
			return err
		}
	}
	if p.Shard != nil && p.Shard.Input != "" {
		return p.findShard(ctx, forced)
	}
	found, err := p.expandInputs(ctx)
	if err != nil {
		return err
	}
	if p.readsAlbum(found) {
		return p.addAlbum(found)
	}
	for i, pattern := range p.Input {
		before := len(p.inputs)
		for _, file := range found[i] {
			if err := p.addInput(&input{Info: file, format: forced}, file.Location == pattern); err != nil {
				return err
			}
		}
		if len(p.inputs) == before {
			return fmt.Errorf("%s has no file whose name tells its format: say what they are with --input-format", pattern)
		}
	}
	return nil
}

// expandInputs lists the files that each input stands for.
func (p *plan) expandInputs(ctx context.Context) (found [][]bucket.Info, err error) {
	for i, pattern := range p.Input {
		files := []bucket.Info{{Location: standardStream}}
		if pattern != standardStream {
			if files, err = bucket.Expand(ctx, pattern); err != nil {
				return nil, fmt.Errorf("cannot find the input: %w", err)
			}
		} else if slices.Contains(p.Input[:i], standardStream) {
			return nil, usagef("standard input can be read only once")
		}
		for _, file := range files {
			if err := p.Root.check(file.Location); err != nil {
				return nil, err
			}
		}
		found = append(found, files)
	}
	return found, nil
}

// addInput takes a file that was named outright, or one from a folder or glob if it is a table.
func (p *plan) addInput(in *input, named bool) error {
	// Spark and others put _SUCCESS and _metadata beside their tables.
	marker := strings.HasPrefix(path.Base(in.Name), "_") && path.Ext(in.Name) == ""
	if !named && (marker || p.isEarlierOutput(in)) {
		return nil
	}
	if in.format.Kind == "" {
		var err error
		switch in.format, err = table.FormatOf(in.Location); {
		case err == nil:
		case in.pipe() && named:
			in.format.Kind = table.JSONLines
		case named:
			return usagef("%w, or give --input-format", err)
		default:
			p.ignored = append(p.ignored, in.Location)
			return nil
		}
	}
	p.inputs = append(p.inputs, in)
	return nil
}

// isEarlierOutput reports whether a file lies in an output folder that is inside its input folder.
func (p *plan) isEarlierOutput(in *input) bool {
	dir := in.Location
	for range strings.Count(in.Name, "/") {
		if dir = bucket.Dir(dir); p.folder && bucket.Same(dir, p.Output) {
			return true
		}
	}
	return false
}

func parseFormat(flag, value string) (table.Format, error) {
	if value == "" {
		return table.Format{}, nil
	}
	format, err := table.ParseFormat(value)
	if err != nil {
		return format, usagef("%s: %w", flag, err)
	}
	return format, nil
}

func (p *plan) nameTargets(context.Context) error {
	format, err := parseFormat("--format", p.Format)
	if err != nil {
		return err
	}
	if !p.folder {
		if format, err = p.formatOfFile(format); err != nil {
			return err
		}
		return p.addTarget(p.Output, format, p.inputs)
	}
	sources := map[string]*input{}
	for _, in := range p.inputs {
		if in.pipe() {
			return usagef("%s has no name to give its output in %s: give -o a file", in, p.Output)
		}
		own := format
		if own.Kind == "" {
			own = in.format.Output()
		}
		location := bucket.Join(p.Output, own.Rename(in.Name))
		if other := sources[location]; other != nil {
			return usagef("%s and %s would both be written to %s: run them as separate jobs, name the folder that holds both, or join them with -o FILE", other, in, location)
		}
		sources[location] = in
		if err := p.addTarget(location, own, []*input{in}); err != nil {
			return err
		}
	}
	return nil
}

// formatOfFile reconciles --format with the name of a single output.
func (p *plan) formatOfFile(asked table.Format) (table.Format, error) {
	named, err := table.FormatOf(p.Output)
	switch {
	case asked.Kind == "" && err != nil && p.stream:
		return table.Format{Kind: table.JSONLines}, nil
	case asked.Kind == "" && err != nil:
		return named, usagef("the name %s does not tell what to write: end it in .csv, .tsv, .jsonl or .parquet, or in / for a folder, or give --format", p.Output)
	case asked.Kind == "", asked == table.Format{Kind: named.Kind}:
		return named, nil
	case asked != named && named.CheckWritable() == nil:
		return named, usagef("--format %s contradicts the name %s", asked, p.Output)
	case asked.Kind == table.Parquet && p.Output == standardStream && isTerminal(p.Stdout):
		return asked, usagef("Parquet cannot be shown on a terminal: give -o a file, or redirect standard output")
	}
	return asked, nil
}

func (p *plan) addTarget(location string, format table.Format, inputs []*input) error {
	if err := format.CheckWritable(); err != nil {
		return usageError{err}
	}
	if err := p.Root.checkOutput(location); err != nil {
		return err
	}
	// Only base names count, so that a job can go on where its files are mounted at another path.
	digest := sha256.New()
	for _, in := range inputs {
		switch {
		case in.pipe():
			fmt.Fprintln(digest, rand.Text())
		case in.album != nil:
			fmt.Fprintln(digest, in.Version)
		default:
			fmt.Fprintf(digest, "%q %d %q\n", bucket.Base(in.Location), in.Size, in.Version)
		}
	}
	identity := journal.Identity{Input: fmt.Sprintf("%x", digest.Sum(nil)[:16]), Options: p.shapingOptions(), Model: p.Model}
	p.targets = append(p.targets, &target{location: location, format: format, inputs: inputs, identity: identity, found: map[int]*leftover{}})
	return nil
}

// shapingOptions are the flags that an output's content depends on, which a new flag is unless named here.
func (f *Flags) shapingOptions() map[string]string {
	options := map[string]string{}
	for name, value := range f.byKey() {
		if !slices.Contains([]string{"input", "output", "overwrite", "report", "no_dedupe", "window", "keep_going"}, name) {
			options[flagName(name)] = string(value)
		}
	}
	return options
}

// fileOf is the location of one of a target's files.
func (p *plan) fileOf(t *target, part int) string {
	if p.RowsPerFile == 0 {
		return t.location
	}
	stem := table.Stem(t.location)
	return fmt.Sprintf("%s-%05d%s", stem, part, t.location[len(stem):])
}

// partOf is the reverse of fileOf, for a file's name.
func (p *plan) partOf(name string) (targetName string, part int, ok bool) {
	if p.RowsPerFile == 0 {
		return name, 0, true
	}
	stem := table.Stem(name)
	dash := strings.LastIndexByte(stem, '-')
	part, err := strconv.Atoi(stem[dash+1:])
	if dash < 0 || err != nil || fmt.Sprintf("%05d", part) != stem[dash+1:] {
		return "", 0, false
	}
	return stem[:dash] + name[len(stem):], part, true
}

// manyFiles reports whether finished files keep a record, so that a rerun skips them.
func (p *plan) manyFiles() bool { return p.folder || p.RowsPerFile > 0 }
