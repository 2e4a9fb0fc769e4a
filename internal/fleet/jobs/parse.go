package jobs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/unpack"
	"github.com/stoker/stoker/internal/data/userjson"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// parse checks what it can of a job without looking at a file.
func (s *Server) parse(status *messages.JobStatus) (producer.Job, error) {
	var spec struct {
		producer.Flags
		Version int     `json:"version"`
		ID      *string `json:"id"`
		Model   string  `json:"model"`
		Name    string  `json:"name"`
	}
	// The decoder would take "ID" for "id", which takeIn did not, and the job could then run twice.
	for _, key := range slices.Sorted(maps.Keys(status.Job)) {
		if key != strings.ToLower(key) {
			return producer.Job{}, fmt.Errorf("cannot read the job: write the key %q in lower case", key)
		}
	}
	keys := maps.Clone(status.Job)
	if input, single := keys["input"].(string); single {
		keys["input"] = []string{input}
	}
	if err := spec.TakeFiles(keys); err != nil {
		return producer.Job{}, err
	}
	data, _ := json.Marshal(keys) // DecodeJob has checked that this works
	if err := userjson.Read(data, &spec, true); err != nil {
		return producer.Job{}, fmt.Errorf("cannot read the job: %w; its keys are id and the flags of `producer submit`, with underscores", err)
	}
	job := producer.Job{
		Flags: spec.Flags, Model: spec.Model, Name: cmp.Or(spec.Name, jetstream.ModelName(spec.Model)),
		Replicas: s.Replicas, AbandonAfter: s.AbandonAfter, Root: s.Root, LimitMemory: s.LimitMemory, Reading: readingOf(status),
		Logger: s.Logger.With(zap.String("job", status.ID)),
	}
	if job.Model == "" || len(job.Input) == 0 || job.Output == "" {
		return job, errors.New(`a job needs a "model", an "input" and an "output"`)
	}
	if spec.ID != nil {
		if err := jetstream.CheckName(*spec.ID); err != nil {
			return job, fmt.Errorf("the job's id: %w", err)
		}
	}
	return job, cmp.Or(option.CheckWritten(&job.Flags, keys), jetstream.CheckName(job.Name))
}

// holdToLimit keeps a job from taking more of a shared server's memory than its operator allows.
func (s *Server) holdToLimit(job *producer.Job) error {
	most := cmp.Or(unpack.Limit(s.MaxUnpackLimit), unpack.Default)
	if job.UnpackLimit = cmp.Or(job.UnpackLimit, min(most, unpack.Default)); job.UnpackLimit > most {
		return option.Errorf("%s is more than this server's --max-unpack-limit of %d: ask its operator to raise that", option.Key("unpack_limit").Is(job.UnpackLimit), most)
	}
	return nil
}
