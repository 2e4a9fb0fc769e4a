package producer

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
)

// input is one input file, standard input, or all the images or documents that a job has in place of those.
type input struct {
	bucket.Info
	format     table.Format
	imageList  *imageList
	documents  []bucket.Info
	partitions []table.Partition
	reading    Reading
	// heavy is set once opening it has taken much memory.
	heavy atomic.Bool
}

// pipe reports whether the input can be read only once.
func (in *input) pipe() bool { return in.Version == "" }

// gathered reports whether the input's rows are files.
func (in *input) gathered() bool { return in.imageList != nil || in.documents != nil }

func (in *input) String() string {
	if in.Location == standardStream {
		return "standard input"
	}
	return in.Location
}

func (p *plan) findInputs(ctx context.Context) (err error) {
	var forced table.Format
	if p.InputFormat == batchFormat {
		forced.Kind = table.JSONLines
	} else if p.InputFormat != imagesFormat && p.InputFormat != documentsFormat {
		if forced, err = parseFormat("input_format", p.InputFormat); err != nil {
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
	if p.InputFormat == documentsFormat {
		return p.addDocuments(found)
	}
	if p.readsImages(found) {
		return p.addImageList(found)
	}
	for i, pattern := range p.Input {
		before := len(p.inputs)
		for _, file := range found[i] {
			if err := p.addInput(&input{Info: file, format: forced}, file.Location == pattern); err != nil {
				return err
			}
		}
		if len(p.inputs) == before {
			return option.Errorf("%s has no file whose name tells its format: say what they are with %s, such as documents for a row from each", pattern, option.Key("input_format"))
		}
		if p.reading != FirstReading {
			if err := cmp.Or(refuseSavedDataset(found[i]), p.refuseLakes(ctx, p.inputs[before:]), p.dropToolsOwn(pattern, before)); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropToolsOwn takes such files out of the inputs that a pattern has added, from first on.
func (p *plan) dropToolsOwn(pattern string, first int) error {
	var dropped []string
	kept := slices.DeleteFunc(p.inputs[first:], func(in *input) bool {
		own := in.Location != pattern && isToolsOwn(pattern, in.Name)
		if own {
			dropped = append(dropped, in.Location)
		}
		return own
	})
	if p.inputs = p.inputs[:first+len(kept)]; dropped == nil {
		return nil
	}
	notice := fmt.Sprintf("left out %s named as a tool's own, such as %s; to read one, name it as an input", count(len(dropped), "file"), dropped[0])
	if p.notices = append(p.notices, notice); len(kept) == 0 {
		return misreading{fmt.Errorf("%s has no table: %s", pattern, notice)}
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
			return usagef("%w, or give %s", err, option.Key("input_format"))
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

// isToolsOwn reports whether a file that a folder or glob found is a tool's own, and no part of the
// table: Spark, Hive and pyarrow hide every name that starts with an underscore. A glob can ask for those.
func isToolsOwn(pattern, name string) bool {
	names := strings.Split(name, "/")
	if base := path.Base(name); base == "dataset_info.json" || base == "dataset_infos.json" {
		return true
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasPrefix(name, "_") && !strings.Contains(name, "=") && !slices.ContainsFunc(strings.Split(pattern, "/"), func(segment string) bool {
			matched, _ := path.Match(segment, name)
			return matched && strings.HasPrefix(segment, "_")
		})
	})
}
