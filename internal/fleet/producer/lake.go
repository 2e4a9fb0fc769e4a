package producer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/table"
)

// lake is a table format whose log says which of its files and rows count. Stoker reads no such
// log, so it refuses the table.
type lake struct {
	name, export string
	// log is the folder in the table's own, and holds is part of the name of a file in it, if it takes that to tell.
	log, holds string
	// data matches the folders between the table's and a file.
	data *regexp.Regexp
}

var lakes = []lake{
	{"a Delta", "deltalake", "_delta_log", "", regexp.MustCompile(`^(([^/]+=[^/]*|[^/]{2}|_[^/]+)/)*$`)},
	{"an Iceberg", "pyiceberg", "metadata", ".metadata.json", regexp.MustCompile(`^data/`)},
	{"a Hudi", "hudi", ".hoodie", "hoodie.properties", regexp.MustCompile(``)},
}

// hiveTransaction matches the folders in which Hive keeps each version of a transactional table.
var hiveTransaction = regexp.MustCompile(`(^|/)(base_0\d{6}|(delete_)?delta_0\d{6}_\d{7})(_v?\d+)*/`)

// refuseLakes looks above each Parquet file, since a glob or the shell may have reached into a table.
func (p *plan) refuseLakes(ctx context.Context, inputs []*input) error {
	type place struct {
		lake *lake
		dir  string
	}
	var places []place
	seen := map[place]bool{}
	for _, in := range inputs {
		if hiveTransaction.MatchString(in.Location) {
			return misreading{fmt.Errorf("%s is in a transactional Hive table, whose folders also hold old rows: export it to plain Parquet with Hive or Spark", in)}
		}
		dir, err := bucket.Abs(in.Location)
		if err != nil || in.format.Kind != table.Parquet || in.pipe() {
			continue
		}
		// Of thousands of partitions, the first shows whether they are tables themselves.
		everywhere := len(places) == 0
		for below := ""; dir != bucket.Dir(dir); below = bucket.Base(dir) + "/" + below {
			if dir = bucket.Dir(dir); !everywhere && strings.Contains(bucket.Base(dir), "=") {
				continue
			}
			for i := range lakes {
				if at := (place{&lakes[i], dir}); !seen[at] && at.lake.data.MatchString(below) {
					places, seen[at] = append(places, at), true
				}
			}
		}
	}
	return inParallel(ctx, 16, places, func(ctx context.Context, at place) error {
		log := bucket.Join(at.dir, at.lake.log)
		if p.Root.check(log) != nil {
			return nil
		}
		found, err := at.lake.isLog(ctx, log)
		if found {
			return misreading{fmt.Errorf("%s is %s table, whose files can hold deleted and old rows: export it to plain Parquet with Spark or Python's %s, and read that",
				at.dir, at.lake.name, at.lake.export)}
		}
		// Credentials are often good for the input's own folder alone.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil
		}
		return err
	})
}

func (l *lake) isLog(ctx context.Context, location string) (bool, error) {
	info, err := bucket.Stat(ctx, location)
	if !info.IsDir || l.holds == "" {
		return info.IsDir, err
	}
	files, err := bucket.List(ctx, location)
	return slices.ContainsFunc(files, func(file bucket.Info) bool { return strings.Contains(file.Name, l.holds) }), err
}

// refuseSavedDataset keeps the notes that datasets' save_to_disk writes from being taken for its rows.
func refuseSavedDataset(files []bucket.Info) error {
	arrow := map[string]bool{}
	for _, file := range files {
		if path.Ext(file.Name) == ".arrow" {
			arrow[bucket.Dir(file.Location)] = true
		}
	}
	for _, file := range files {
		if dir := bucket.Dir(file.Location); path.Base(file.Name) == "state.json" && arrow[dir] {
			return fmt.Errorf("%s is a Hugging Face dataset in Arrow files, which stoker cannot read: save it with load_from_disk(…).to_parquet(…)", dir)
		}
	}
	return nil
}
