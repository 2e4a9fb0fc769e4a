// Package jobs runs published jobs. Any number of servers share them, a shard at a time.
package jobs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// serverRole is on the roster for each server that runs shards.
const serverRole messages.Role = "server"

// Flags say what published jobs may touch, and how many run at once. Zero means the default.
type Flags struct {
	DataRoot []string `group:"Published jobs" placeholder:"PATH" help:"The folder or bucket URL, or several, under which jobs may read and write. Without it none is run here."`
	Shards   uint     `group:"Published jobs" placeholder:"N" help:"The most outputs that this server works on at once (default: 32)."`

	MaxUnpackLimit uint `group:"Published jobs" placeholder:"MB" help:"The highest unpack_limit that a job may ask for (default: 128)."`
}

// Config describes a server.
type Config struct {
	Conn   *nats.Conn
	Bus    *jetstream.Bus
	Roster *jetstream.Roster
	// Root is nil for a server that only takes jobs in, for others to run.
	Root producer.Root
	// Shards and MaxUnpackLimit are as in [Flags], and Replicas and AbandonAfter as in [jetstream.Config].
	Shards         uint
	MaxUnpackLimit uint
	Replicas       int
	AbandonAfter   time.Duration
	Logger         *zap.Logger
	// LimitMemory is as in [producer.Job], for each shard.
	LimitMemory bool
}

// Server is ready to run: a job that is published from now on is kept.
type Server struct {
	Config
	id       string
	shards   *jetstream.Queue
	patience int
	reports  reports
}

// New makes the streams.
func New(ctx context.Context, config Config) (*Server, error) {
	s := &Server{Config: config, id: service.NewID(), shards: config.Bus.Shards(), patience: defaultPatience}
	s.reports.running = map[*shardRun]bool{}
	if err := s.Bus.EnsureJobs(ctx); err != nil {
		return nil, err
	}
	return s, s.shards.Ensure(ctx)
}

// Run works until ctx ends, and then saves the checkpoints of its shards and hands them back.
func (s *Server) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Bus.TakeJobs(ctx, s.takeIn) })
	if s.Root != nil {
		self := messages.Presence{Role: serverRole, Name: "jobs", ID: s.id}
		defer s.Bus.Announce(ctx, self, func() jetstream.Totals { return jetstream.Totals{} })()
		group.Go(func() error {
			s.reportAll(ctx)
			return nil
		})
		group.Go(func() error {
			return s.shards.Consume(ctx, jetstream.Consumer{Slots: cmp.Or(int(s.Shards), 32), Handle: s.handle})
		})
		group.Go(func() error {
			s.mend(ctx)
			return nil
		})
	}
	return group.Wait()
}

// takeIn gives a message a status, under its own id or else the token, and queues its planning.
func (s *Server) takeIn(ctx context.Context, token string, data []byte) error {
	id := token
	job, invalid := messages.DecodeJob(data)
	if chosen, _ := job["id"].(string); jetstream.CheckName(chosen) == nil {
		id = chosen
	}
	if invalid != nil {
		job = nil
	}
	status, err := s.Bus.UpdateJob(ctx, id, &messages.JobStatus{State: messages.Queued, Job: job}, func(status *messages.JobStatus) {
		if !sameJob(status.Job, job) {
			status.Warning = "a different job was published under this id, and was ignored: give it an id of its own"
		}
	})
	if err == nil && status.State == messages.Done && sameJob(status.Job, job) {
		return s.shards.Publish(ctx, id, jetstream.Message{ID: recheckID + "-" + token + stamp(status)})
	}
	if err != nil || status.State != messages.Queued || !sameJob(status.Job, job) {
		return s.dropIfUnreadable(id, err)
	}
	if invalid == nil {
		_, invalid = s.parse(status)
	}
	if invalid != nil {
		return s.dropIfUnreadable(id, s.fail(ctx, status, invalid))
	}
	if s.Root == nil {
		s.Logger.Info("a job is queued for a server that has a --data-root, which this one has not", zap.String("job", id))
	}
	return s.queuePlan(ctx, status)
}

// stamp ends the ids of a job's messages. It tells them from those of an earlier job with the same
// id, whose status was deleted.
func stamp(status *messages.JobStatus) string {
	return "-" + strconv.FormatInt(status.Created.UnixNano(), 10)
}

// sameJob compares as JSON, since msgpack has many types of number.
func sameJob(a, b messages.Job) bool {
	first, _ := json.Marshal(a) // DecodeJob has checked that this works
	second, _ := json.Marshal(b)
	return len(a)+len(b) == 0 || bytes.Equal(first, second)
}

func (s *Server) handle(ctx context.Context, d *jetstream.Delivery) error {
	status, err := s.Bus.Job(ctx, d.Run)
	if err == nil && status.State == messages.Done && strings.HasPrefix(d.ID, recheckID) && strings.HasSuffix(d.ID, stamp(status)) {
		return s.dropIfUnreadable(d.Run, s.recheck(ctx, status))
	}
	if err != nil || status.State.Ended() || !strings.HasSuffix(d.ID, stamp(status)) {
		return s.dropIfUnreadable(d.Run, err)
	}
	job, err := s.parse(status)
	if err == nil {
		err = s.holdToLimit(&job)
	}
	var contents string
	if err == nil {
		contents, err = readFiles(ctx, &job)
	}
	switch {
	case err != nil:
		err = s.fail(ctx, status, err)
	case strings.HasPrefix(d.ID, planID):
		err = s.plan(ctx, status, job, contents)
	case !strings.HasSuffix(status.Plan, contents):
		err = s.fail(ctx, status, errFilesChanged)
	default:
		err = s.runList(ctx, status, job, d.Data)
	}
	return s.dropIfUnreadable(d.Run, err)
}

// dropIfUnreadable keeps a status that was deleted or overwritten from ending the server.
func (s *Server) dropIfUnreadable(id string, err error) error {
	if errors.Is(err, jetstream.ErrNoSuchJob) || errors.Is(err, messages.ErrMalformed) {
		s.Logger.Warn("dropping the work of a job that has no status", zap.String("job", id), zap.Error(err))
		return nil
	}
	return err
}

// update changes the status of a job that has not ended. A later job of the same id is no such job.
func (s *Server) update(ctx context.Context, seen *messages.JobStatus, change func(*messages.JobStatus)) (*messages.JobStatus, error) {
	status, err := s.Bus.UpdateJob(ctx, seen.ID, nil, func(status *messages.JobStatus) {
		if status.Created.Equal(seen.Created) && !status.State.Ended() {
			change(status)
		}
	})
	if err == nil && !status.Created.Equal(seen.Created) {
		return nil, jetstream.ErrNoSuchJob
	}
	return status, err
}

// refresh reads a status again.
func (s *Server) refresh(ctx context.Context, seen *messages.JobStatus) (*messages.JobStatus, error) {
	return s.update(ctx, seen, func(*messages.JobStatus) {})
}

// fail ends a job, unless the reason is only that this server is stopping, or that another has
// started the job since it was seen.
func (s *Server) fail(ctx context.Context, seen *messages.JobStatus, reason error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	status, err := s.update(ctx, seen, func(status *messages.JobStatus) {
		if status.State == seen.State {
			status.State, status.Error, status.Active = messages.Failed, fmt.Sprintf("%.2000s", option.InJob.Of(reason)), nil
		}
	})
	if err == nil && status.State == messages.Failed {
		s.Logger.Warn("a job has failed", zap.String("job", seen.ID), zap.Error(reason))
	}
	return err
}
