package messages

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

const maxJobBytes = 128 << 10

// Job is a published job: "model", "input", "output", optionally "id", and any other flag of
// `producer submit` under its name with underscores, such as "max_length".
type Job map[string]any

// UnmarshalJSON gives each number as a float64, except a whole one that this would round, such as a large seed. That is an int64.
func (j *Job) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*map[string]any)(j))
	var written map[string]json.RawMessage
	_ = json.Unmarshal(data, &written) // it fails only if the above did
	for key, text := range written {
		const exact = 1 << 53
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil && (n > exact || n < -exact) {
			(*j)[key] = n
		}
	}
	return err
}

// DecodeJob reads untrusted bytes in either format. It checks no key but the version. With an error
// it still returns the keys that it could read, so that the job can fail under its id.
func DecodeJob(data []byte) (job Job, err error) {
	if err = unmarshal(data, &job, false); err == nil {
		// The job is kept as JSON, which cannot hold all that msgpack can.
		_, err = json.Marshal(job)
	}
	if _, isObject := job["json_schema"].(map[string]any); isObject && err == nil {
		// A map has lost the order of the schema's properties, so it is kept as text.
		var spelled struct {
			Schema JSONText `json:"json_schema"`
		}
		err = unmarshal(data, &spelled, false)
		job["json_schema"] = string(spelled.Schema)
	}
	switch {
	case err != nil:
		return job, fmt.Errorf("cannot read the job: %w", err)
	case len(data) > maxJobBytes:
		return job, fmt.Errorf("the job has %d bytes, and the limit is %d: name its inputs by folder or glob", len(data), maxJobBytes)
	}
	return job, newerVersion(data, Version)
}

// JobState is where a published job is in its life.
type JobState string

// The states of a job. It never leaves the last three, except that one which is done fails if it is
// published again when its output is gone.
const (
	Queued    JobState = "queued"
	Running   JobState = "running"
	Done      JobState = "done"
	Failed    JobState = "failed"
	Cancelled JobState = "cancelled"
)

// Ended reports whether the state is final.
func (s JobState) Ended() bool { return s != Queued && s != Running }

// JobStatus is a published job's entry in the key-value bucket, as JSON.
type JobStatus struct {
	Version int      `json:"version"`
	ID      string   `json:"id"`
	State   JobState `json:"state"`
	// Error says why the job failed. Rows that fail do not fail a job.
	Error string `json:"error,omitempty"`
	// Warning tells of a different job that was published under the same id, and ignored.
	Warning string    `json:"warning,omitempty"`
	Job     Job       `json:"job,omitempty"`
	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`

	// Rows counts the rows written so far, and FailedRows those that failed in finished shards.
	Rows       int64 `json:"rows"`
	FailedRows int64 `json:"failed_rows"`
	// Progress is from 0 to 1, and gives every shard the same weight.
	Progress   float64 `json:"progress"`
	Shards     int     `json:"shards"`
	ShardsDone int     `json:"shards_done"`
	// Active has the shards that were begun and are not finished, by number.
	Active map[int]*ShardStatus `json:"active,omitempty"`
	// Summary is the report of the shards that are finished.
	Summary json.RawMessage `json:"summary,omitempty"`

	// Plan is a digest of the list of shards, and Finished has a bit for each. They are for servers.
	Plan     string `json:"plan,omitempty"`
	Finished []byte `json:"finished,omitempty"`
	// Fingerprint is that of the model which every shard must use: the first that any of them met.
	Fingerprint string `json:"fingerprint,omitempty" since:"2"`
}

// ShardStatus is the state of one output of a job.
type ShardStatus struct {
	// Server is empty while the shard waits for one, after its last was stopped or it gave way to others.
	Server string `json:"server,omitempty"`
	// Run is the server's run on the bus.
	Run      string  `json:"run,omitempty"`
	Rows     int64   `json:"rows"`
	Progress float64 `json:"progress"`
	// Waiting says what holds the shard up.
	Waiting string `json:"waiting,omitempty"`
	// Takeovers counts the servers that have died holding the shard since it last advanced.
	Takeovers int `json:"takeovers,omitempty"`
	// Beside says that the rest of the shard's list does not wait for it. It is for servers.
	Beside bool `json:"beside,omitempty" since:"2"`
}

// Shard is the part of a job that makes one output.
type Shard struct {
	Number int `json:"number"`
	// Input is the file of a shard whose job writes a folder, and Name its path within that job's
	// input. A job that writes one file is one shard, which has neither.
	Input string `json:"input,omitempty"`
	Name  string `json:"name,omitempty"`
	// HasGap says that the parts which earlier jobs left of the shard's output are not numbered from 0 in a row.
	HasGap bool `json:"has_gap,omitempty" since:"2"`
	// Limit is what the shards before it leave of a job's limit on rows.
	Limit int64 `json:"limit,omitempty" since:"2"`
}

// ShardList is a message on the shards queue, as JSON. A server runs the first shard, and queues the rest.
type ShardList struct {
	Version int     `json:"version"`
	Shards  []Shard `json:"shards"`
}
