// Package service holds what preprocessors and workers do alike: admitting messages, isolating the
// rows that kill them, publishing results and being monitored.
package service

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// Env is where a service runs, and which model it serves there.
type Env struct {
	Bus *jetstream.Bus
	// Name is the model's name on the bus.
	Name string
	// Source is the model's hub id, absolute folder or bucket URL. A hub model has the Revision that
	// was asked for, and the Commit that it resolved to.
	Source, Revision, Commit string
	Monitor                  *Monitor
	Logger                   *zap.Logger
}

// Preparer is the half of a task that turns rows into features. It is safe for concurrent use.
type Preparer interface {
	Task() string
	// Fingerprint covers the tokenizer and the preprocessing.
	Fingerprint() string
	// For refuses options and parts that the task cannot follow. What it returns fails only single rows.
	For(options messages.Options, parts batch.Parts) (func(batch.Source) (batch.Prepared, error), error)
	// Splitter is For for a run that asks where its rows' passages are.
	Splitter(options messages.Options, parts batch.Parts) (func(context.Context, batch.Source) (messages.Tensor, error), error)
	// Probe is a row that costs next to nothing, and the options to run it with, for checking a device.
	Probe() (messages.Options, batch.Prepared, error)
}

var outsideID = regexp.MustCompile(`[^a-z0-9-]`)

// NewID names a service by its host and a few random characters.
func NewID() string {
	host, _ := os.Hostname() // the random part is enough
	host, _, _ = strings.Cut(host, ".")
	return outsideID.ReplaceAllString(strings.ToLower(host+"-"+rand.Text()[:5]), "-")
}

// Presence is the start of what a service announces.
func (e *Env) Presence(role messages.Role, id string) messages.Presence {
	return messages.Presence{Role: role, ID: id, Name: e.Name, Model: e.Source, Revision: e.Commit}
}

// Serves checks the model that a job named. A bare name takes whatever is served under it.
func (e *Env) Serves(named string) error {
	source := strings.TrimRight(e.Source, "/")
	if named = strings.TrimRight(named, "/"); named == source {
		return nil
	}
	id, revision, _ := strings.Cut(named, "@")
	sameModel := !strings.Contains(id, "/") || (e.Commit != "" && strings.EqualFold(id, source))
	sameRevision := revision == "" || revision == e.Revision || (revision == "main" && e.Revision == "" && e.Commit != "") ||
		(len(revision) >= 7 && strings.HasPrefix(e.Commit, revision))
	if sameModel && sameRevision {
		return nil
	}
	if e.Commit != "" {
		source += "@" + e.Commit
	}
	return fmt.Errorf("the job names %s, but %q on this bus is %s; serve the job's model under another --name, "+
		"or submit with --model %s to take what is served", named, e.Name, source, e.Name)
}

// Serve consumes a queue until ctx ends or a handler fails, and sweeps abandoned runs meanwhile.
func (e *Env) Serve(ctx context.Context, queue *jetstream.Queue, consumer jetstream.Consumer) error {
	consumer.Alone = isSuspect
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return queue.Consume(ctx, consumer) })
	group.Go(func() error {
		for backoff.Sleep(ctx, e.Bus.SweepInterval()) == nil {
			if err := e.Bus.Sweep(ctx); err != nil {
				e.Logger.Debug("cannot sweep abandoned runs", zap.Error(err))
			}
		}
		return nil
	})
	return group.Wait()
}
