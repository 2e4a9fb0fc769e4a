// Package journal is a job's checkpoint: the outcomes of one output file's rows, in input order.
//
// An output's journal is the folder .stoker/NAME beside it, on disk or in a bucket, and holds
// numbered segments that are created once and never changed. One producer holds it at a time.
package journal

import (
	"context"
	"maps"
	"slices"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
)

const (
	folderName    = ".stoker"
	segmentSuffix = ".segment"
)

// Identity is everything that an output's content depends on.
type Identity struct {
	// Input is a digest of the input files' names, sizes and versions.
	Input string `json:"input"`
	// Options has the value of each flag that was given, by the flag's name.
	Options map[string]string `json:"options,omitempty"`
	// Fingerprint identifies the model, and is empty until a worker has answered. Model is only for people.
	Fingerprint string `json:"fingerprint,omitempty"`
	Model       string `json:"model,omitempty"`
	// Reading numbers the rules by which the input is read. The first release had none.
	Reading int `json:"reading,omitempty"`
}

// Difference says in words how now differs from id, or is nil. An unknown fingerprint matches any.
func (id Identity) Difference(now Identity) (changes error) {
	add := func(format string, args ...any) {
		if changes != nil {
			format, args = "%w, and "+format, append([]any{changes}, args...)
		}
		changes = option.Errorf(format, args...)
	}
	if id.Input != now.Input {
		add("the input has changed")
	}
	flags := slices.AppendSeq(slices.Collect(maps.Keys(id.Options)), maps.Keys(now.Options))
	slices.Sort(flags)
	for _, flag := range slices.Compact(flags) {
		if before, after := id.Options[flag], now.Options[flag]; before != after {
			add("%s was %s and is now %s", option.KeyOf(flag), orUnset(before), orUnset(after))
		}
	}
	switch {
	case id.Fingerprint == now.Fingerprint || id.Fingerprint == "" || now.Fingerprint == "":
	case id.Model == now.Model:
		add("the model %s has changed (its weights, config, task or precision)", id.Model)
	default:
		add("the model has changed from %s to %s", id.Model, now.Model)
	}
	if changes == nil && id.Reading != now.Reading {
		add("another release of stoker has read the input in its own way")
	}
	return changes
}

func orUnset(value string) string {
	if value == "" {
		return "not set"
	}
	return value
}

// Record describes a committed output.
type Record struct {
	Size      int64 `json:"size"`
	Rows      int64 `json:"rows"`
	Failed    int64 `json:"failed"`
	Truncated int64 `json:"truncated"`
	// CutOff counts the generated outputs that reached the most new tokens.
	CutOff int64 `json:"cut_off,omitempty"`
	// Folder and Input say which shard it was made from, if it is one of a folder of outputs.
	Folder string `json:"folder,omitempty"`
	Input  string `json:"input,omitempty"`
	// More says that the input goes on in a further part.
	More bool `json:"more,omitempty"`
	// Keep leaves the record in place, so that a rerun can skip the output.
	Keep bool `json:"keep,omitempty"`
}

// State is how far the latest producer of an output came. It is zero if there has been none.
type State struct {
	Identity Identity `json:"identity"`
	// Producer names that producer's host and process, and Run its run on the broker.
	Producer string `json:"producer"`
	Run      string `json:"run"`
	// Rows have their outcomes in the journal, unless segments were damaged.
	Rows int64 `json:"rows"`
	// Sealed says that the output was about to get its final name, so a file of that name is ours.
	Sealed bool `json:"sealed,omitempty"`
	// Finished is set once the output has its final name.
	Finished *Record `json:"finished,omitempty"`

	// Untidy says that a producer died between finishing and cleaning up. Open and Close finish that.
	Untidy bool `json:"-"`
}

// HasWork reports whether starting afresh would lose anything.
func (s *State) HasWork() bool { return s.Rows > 0 || s.Sealed }

// Outputs gives the names of the files in dir that have a journal or a record.
func Outputs(ctx context.Context, dir string) ([]string, error) {
	folders, err := bucket.List(ctx, bucket.Join(dir, folderName))
	names := make([]string, len(folders))
	for i, folder := range folders {
		names[i] = folder.Name
	}
	return names, err
}

// Inspect reads an output's state and changes nothing. It returns [ErrHeld] while a live producer
// has the output. In a bucket, telling the living from the dead takes a few seconds.
func Inspect(ctx context.Context, output string) (State, error) {
	c, err := look(ctx, Folder(output))
	if err == nil && c.locked {
		err = probeLock(ctx, c.dir)
	}
	return c.state, c.explain(output, err)
}

// Folder is where an output's journal is kept.
func Folder(output string) string {
	return bucket.Join(bucket.Dir(output), folderName, bucket.Base(output))
}
