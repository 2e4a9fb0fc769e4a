package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/internal/model/fingerprint"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const (
	planID = "plan"
	// recheckID is the work of a finished job that was published again.
	recheckID = "recheck"
	// A job's shards are dealt into this many lists, each of which has at most one shard queued.
	// So a job of thousands of shards takes turns with those published after it. Each server
	// beyond the first lets as many more run: see [shardRun.passOn].
	listsPerJob = 8
)

func (s *Server) queuePlan(ctx context.Context, status *messages.JobStatus) error {
	return s.shards.Publish(ctx, status.ID, jetstream.Message{ID: planID + stamp(status)})
}

// plan finds a job's shards and queues them. If a server dies meanwhile, the next does it again.
func (s *Server) plan(ctx context.Context, status *messages.JobStatus, job producer.Job, contents string) error {
	shards, reading, err := producer.Split(ctx, job)
	if err == nil && status.State == messages.Queued {
		err = producer.Check(ctx, job)
	}
	var lists []jetstream.Message
	if err == nil {
		lists, err = s.deal(status, shards)
	}
	if err != nil {
		return s.fail(ctx, status, err)
	}
	digest := planDigest(shards) + readingMarks[reading] + contents
	status, err = s.update(ctx, status, func(status *messages.JobStatus) {
		if status.State == messages.Queued {
			status.State, status.Plan, status.Shards, status.Finished = messages.Running, digest, len(shards), make([]byte, (len(shards)+7)/8)
		}
	})
	switch {
	case err != nil || status.State.Ended():
		return err
	case status.Plan != digest:
		return s.fail(ctx, status, errFilesChanged)
	}
	return s.shards.Publish(ctx, status.ID, lists...)
}

var errFilesChanged = errors.New("the job's files have changed since it started: publish it again under a new id")

// readFiles reads the options that the job gives as files. Each shard does, so the plan ends in this digest of them.
func readFiles(ctx context.Context, job *producer.Job) (string, error) {
	files := job.Files
	if err := job.ReadFiles(ctx, job.Root); err != nil || len(files) == 0 {
		return "", err
	}
	contents := map[string]string{}
	for o := range option.All(&job.Flags) {
		if files[o.Key] != "" {
			contents[string(o.Key)] = o.Value.String()
		}
	}
	return "-" + fingerprint.Of(contents), nil
}

// readingMarks follow a plan's digest, so that every shard reads its input as the others have.
var readingMarks = map[producer.Reading]string{producer.FirstReading: "", producer.CurrentReading: "+2"}

// readingOf is zero for a job that has not been planned.
func readingOf(status *messages.JobStatus) producer.Reading {
	switch {
	case status.Plan == "":
		return 0
	case strings.Contains(status.Plan, readingMarks[producer.CurrentReading]):
		return producer.CurrentReading
	}
	return producer.FirstReading
}

// planDigest is kept in a running job's status, which a later release may take over.
func planDigest(shards []messages.Shard) string {
	return fingerprint.ListOf("[]messages.Shard", shards, func(s messages.Shard) fingerprint.Text {
		return fingerprint.Record("messages.Shard", "Number Input Name", s.Number, s.Input, s.Name)
	}).Digest()
}

func (s *Server) deal(status *messages.JobStatus, shards []messages.Shard) (lists []jetstream.Message, err error) {
	for first := range min(len(shards), listsPerJob) {
		var list []messages.Shard
		for i := first; i < len(shards); i += listsPerJob {
			list = append(list, shards[i])
		}
		message := listMessage(status, list)
		if limit := s.Bus.MaxPayload(); len(message.Data) > limit && limit > 0 {
			return nil, fmt.Errorf("the list of the job's %d files is too long for the broker's max_payload: raise it, or publish several jobs", len(shards))
		}
		lists = append(lists, message)
	}
	return lists, nil
}

// listMessage is named by its first shard, so that a list which is queued twice is kept once.
func listMessage(status *messages.JobStatus, shards []messages.Shard) jetstream.Message {
	data, _ := json.Marshal(messages.ShardList{Version: messages.Version, Shards: shards}) // it has only plain fields
	return jetstream.Message{ID: strconv.Itoa(shards[0].Number) + stamp(status), Data: data}
}

// runList runs a list's first shard, and sends the rest to the back of the queue.
func (s *Server) runList(ctx context.Context, status *messages.JobStatus, job producer.Job, data []byte) error {
	var list messages.ShardList
	err := json.Unmarshal(data, &list)
	if list.Version > messages.Version {
		return messages.ErrNewerVersion
	}
	if err != nil || len(list.Shards) == 0 || list.Shards[0].Number < 0 || list.Shards[0].Number >= status.Shards {
		return fmt.Errorf("%w: it is not a list of the job's shards", messages.ErrMalformed)
	}
	r := newShardRun(s, status, job, list.Shards)
	status, err = r.runShard(ctx)
	if errors.Is(err, errGaveWay) {
		// The id must be new, since the message in hand keeps its own until it is acknowledged.
		message := listMessage(r.seen, list.Shards[:1+len(r.rest)])
		message.ID = fmt.Sprintf("%d-%d%s", r.number, time.Now().UnixNano(), stamp(r.seen))
		return s.shards.Publish(ctx, r.seen.ID, message)
	}
	if err != nil || status.State.Ended() {
		return err
	}
	if status.ShardsDone == status.Shards {
		return s.finish(ctx, status, job)
	}
	return r.queueRest(ctx)
}
