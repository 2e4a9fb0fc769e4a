package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const (
	reportInterval = time.Second
	// A shard that this many servers die holding, with no row gained, is taken to be what kills them.
	maxTakeovers = 10
	// A shard that has been held up for this many reports in a row gives way to any that is queued.
	// That is long enough for an autoscaler to see its chunks.
	defaultPatience = 10
)

var errGaveWay = errors.New("the shard gave way to others")

// shardRun is one server's turn at a shard.
type shardRun struct {
	*Server
	// seen is the job's status when the turn began.
	seen   *messages.JobStatus
	job    producer.Job
	number int
	// rest has the shards behind this one in its list, until they are queued.
	rest    []messages.Shard
	hasRest bool
	news    chan report
	// look says how the shard is doing here.
	look atomic.Pointer[func() messages.ShardStatus]
}

// newShardRun is for the first of a list's shards.
func newShardRun(s *Server, seen *messages.JobStatus, job producer.Job, list []messages.Shard) *shardRun {
	r := &shardRun{Server: s, seen: seen, job: job, number: list[0].Number, rest: list[1:], hasRest: len(list) > 1, news: make(chan report, 1)}
	r.job.Shard, r.job.Report, r.job.Watch, r.job.Pin = &list[0], "", r.watch, r.pin
	return r
}

// runShard returns the job's status once the shard is finished, by whichever server, or the job has ended.
// After errGaveWay the shard must be queued again.
func (r *shardRun) runShard(ctx context.Context) (*messages.JobStatus, error) {
	status, err := r.update(ctx, r.seen, r.claim)
	if err != nil || r.isOver(status) {
		return status, err
	}
	if status.Active[r.number].Takeovers >= maxTakeovers {
		err = fmt.Errorf("%d servers in turn died holding shard %d: read their logs, and give them more memory or fewer --shards", maxTakeovers, r.number)
		return r.failed(ctx, err)
	}

	r.passOn(ctx, status)
	running, stop := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	var heldUpBy string
	reporting.Go(func() {
		defer stop()
		heldUpBy = r.report(running)
	})
	summary, err := r.run(running)
	over := running.Err() != nil
	stop()
	reporting.Wait()
	switch {
	case ctx.Err() != nil:
		r.handBack(ctx, "its server was stopped, and no other has taken it yet")
		return nil, ctx.Err()
	case err == nil:
		return r.update(ctx, r.seen, func(status *messages.JobStatus) { r.record(status, &summary) })
	case heldUpBy != "":
		r.handBack(ctx, heldUpBy)
		return nil, errGaveWay
	case over:
		return r.refresh(ctx, r.seen)
	}
	return r.failed(ctx, err)
}

func (r *shardRun) failed(ctx context.Context, reason error) (*messages.JobStatus, error) {
	if err := r.fail(ctx, r.seen, reason); err != nil {
		return nil, err
	}
	return r.refresh(ctx, r.seen)
}

// run outwaits a rival. A server that was only silent for a while still has the shard, and then the
// output's own lock or lease decides which of the two goes on.
func (r *shardRun) run(ctx context.Context) (producer.Summary, error) {
	for {
		summary, err := producer.Run(ctx, r.Conn, r.job)
		if !errors.Is(err, journal.ErrHeld) && !errors.Is(err, journal.ErrTakenOver) && !errors.Is(err, client.ErrCancelled) {
			return summary, err
		}
		r.look.Store(new(func() messages.ShardStatus { return messages.ShardStatus{Waiting: err.Error()} }))
		if backoff.Sleep(ctx, reportInterval) != nil {
			return summary, ctx.Err()
		}
	}
}

func (r *shardRun) watch(run string, progress func() (rows int64, share float64)) {
	r.look.Store(new(func() messages.ShardStatus {
		now := messages.ShardStatus{Server: r.id, Run: run}
		now.Rows, now.Progress = progress()
		for _, role := range []messages.Role{messages.PreprocessorRole, messages.WorkerRole} {
			if len(r.Roster.Present(role, r.job.Name)) == 0 {
				now.Waiting = fmt.Sprintf("no %s serves %s", role, r.job.Name)
			}
		}
		return now
	}))
}

// pin holds all of a job's shards to one model, as a run holds its rows.
func (r *shardRun) pin(ctx context.Context, fingerprint string) error {
	status, err := r.update(ctx, r.seen, func(status *messages.JobStatus) { status.Fingerprint = cmp.Or(status.Fingerprint, fingerprint) })
	if err != nil || cmp.Or(status.Fingerprint, fingerprint) == fingerprint {
		return err
	}
	return option.Errorf("%w: the job began with %s, and %s is now %s (other weights, config, task or precision); "+
		"publish it again under a new id, with the first model served, or with %s to redo it all with this one",
		client.ErrModelChanged, status.Fingerprint, r.job.Name, fingerprint, option.Key("overwrite").Is(true))
}

// report keeps the status up to date, until ctx ends or the shard is no longer wanted. If the shard
// should give way first, it returns what holds it up.
func (r *shardRun) report(ctx context.Context) (heldUpBy string) {
	defer r.reports.join(r)()
	for heldUp := 0; ; {
		var latest report
		select {
		case <-ctx.Done():
			return ""
		case latest = <-r.news:
		}
		status, err := latest.status, latest.err
		if errors.Is(err, jetstream.ErrNoSuchJob) || (err == nil && r.isOver(status)) {
			return ""
		}
		if err == nil {
			r.passOn(ctx, status)
		}
		if heldUp++; err != nil || status.Active[r.number] == nil || status.Active[r.number].Waiting == "" {
			heldUp = 0
		} else if heldUp >= r.patience && r.othersAreQueued(ctx) {
			return status.Active[r.number].Waiting
		}
	}
}

// passOn queues the rest of the list while this shard still runs, if the status gives it leave. So a
// job's shards spread to further servers, and to those that start while it runs.
func (r *shardRun) passOn(ctx context.Context, status *messages.JobStatus) {
	if shard := status.Active[r.number]; shard != nil && shard.Beside {
		_ = r.queueRest(ctx) // the next report tries again, and so does the shard's end
	}
}

// queueRest may repeat what a server did before it died. The queue drops a list that it has, and a finished shard is skipped.
func (r *shardRun) queueRest(ctx context.Context) (err error) {
	if len(r.rest) > 0 {
		if err = r.shards.Publish(ctx, r.seen.ID, listMessage(r.seen, r.rest)); err == nil {
			r.rest = nil
		}
	}
	return err
}

// widen lets a shard run beside the rest of its list, while the job has fewer such than its servers allow.
func (r *shardRun) widen(status *messages.JobStatus, shard *messages.ShardStatus) {
	if shard.Beside || !r.hasRest {
		return
	}
	room := listsPerJob * (len(r.Roster.Present(serverRole, "")) - 1)
	for _, other := range status.Active {
		if other.Beside {
			room--
		}
	}
	shard.Beside = room > 0
}

// othersAreQueued is true only while every server is full, since one with a free slot pulls at once.
func (s *Server) othersAreQueued(ctx context.Context) bool {
	depth, err := s.shards.Depth(ctx)
	return err == nil && depth.Waiting > 0
}

func (r *shardRun) isFinished(status *messages.JobStatus) bool {
	return r.number/8 >= len(status.Finished) || status.Finished[r.number/8]&(1<<(r.number%8)) != 0
}

func (r *shardRun) isOver(status *messages.JobStatus) bool {
	return status.State.Ended() || r.isFinished(status)
}

func (r *shardRun) claim(status *messages.JobStatus) {
	if r.isFinished(status) {
		return
	}
	if status.Active == nil {
		status.Active = map[int]*messages.ShardStatus{}
	}
	if status.Active[r.number] == nil {
		status.Active[r.number] = new(messages.ShardStatus)
	}
	shard := status.Active[r.number]
	if shard.Server != "" {
		shard.Takeovers++
	}
	shard.Server, shard.Waiting = r.id, ""
	r.widen(status, shard)
}

func (r *shardRun) advance(status *messages.JobStatus) {
	shard, look := status.Active[r.number], r.look.Load()
	if shard == nil || look == nil {
		return
	}
	now := (*look)()
	if now.Run != "" {
		shard.Server, shard.Run = now.Server, now.Run
	}
	if shard.Server == r.id {
		shard.Waiting = now.Waiting
	}
	// A takeover counts its rows from the start again, as it replays the checkpoint.
	if now.Rows > shard.Rows {
		shard.Rows, shard.Progress, shard.Takeovers = now.Rows, now.Progress, 0
	}
	r.widen(status, shard)
}

// handBack tells the next server that this one did not die.
func (r *shardRun) handBack(ctx context.Context, waiting string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = r.update(ctx, r.seen, func(status *messages.JobStatus) { // at worst it counts as a takeover
		if shard := status.Active[r.number]; shard != nil && shard.Server == r.id {
			shard.Server, shard.Run, shard.Waiting = "", "", waiting
		}
	})
}

// record counts a shard once, however many servers finish it.
func (r *shardRun) record(status *messages.JobStatus, shard *producer.Summary) {
	if r.isFinished(status) {
		return
	}
	status.Finished[r.number/8] |= 1 << (r.number % 8)
	status.ShardsDone++
	delete(status.Active, r.number)
	summary := summaryOf(status)
	summary.Add(shard, time.Since(status.Created))
	status.Summary, _ = json.Marshal(summary) // its numbers are finite
	tally(status)
}

func summaryOf(status *messages.JobStatus) *producer.Summary {
	summary := new(producer.Summary)
	_ = json.Unmarshal(status.Summary, summary) // there is none before the first shard is finished
	return summary
}

func tally(status *messages.JobStatus) {
	summary, shards := summaryOf(status), float64(status.ShardsDone)
	status.Rows, status.FailedRows = summary.Rows, summary.Failed
	for _, shard := range status.Active {
		status.Rows, shards = status.Rows+shard.Rows, shards+shard.Progress
	}
	status.Progress = math.Round(1e4*shards/float64(status.Shards)) / 1e4
}
