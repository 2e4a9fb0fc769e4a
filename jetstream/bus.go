// Package jetstream holds stoker's subjects and streams, and the rules by which work is published
// and consumed so that none is lost.
//
// A program that sends rows or jobs needs only [Connect], [ModelName] and the client package. A [Bus]
// and its [Queue] values are for writing a role: a producer, a preprocessor or a worker.
package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

const (
	requestTimeout = 2 * time.Second
	retryPause     = 100 * time.Millisecond
)

// Config tunes the streams and consumers that a [Bus] makes.
type Config struct {
	// Replicas is the number of servers that keep each stream. The default is 1.
	Replicas int
	// AckWait is how long a silent service keeps a message before another gets it. Zero leaves an
	// existing consumer as it is, and gives a new one 30 seconds.
	AckWait time.Duration
	// AbandonAfter is how long a run outlives its producer. The default is 10 minutes.
	AbandonAfter time.Duration
	Logger       *zap.Logger
}

// Bus is stoker's view of a NATS server. It is safe for concurrent use.
type Bus struct {
	conn   *nats.Conn
	js     natsjs.JetStream
	config Config
	log    *zap.Logger

	mu         sync.Mutex
	lastWarned time.Time
	seenAlive  map[string]time.Time
}

// New checks that the connected server is recent enough.
func New(conn *nats.Conn, config Config) (*Bus, error) {
	var major, minor int
	version := conn.ConnectedServerVersion()
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && major == 2 && minor < 12 {
		return nil, fmt.Errorf("the broker is nats-server %s, and stoker needs 2.12 or later: upgrade it, or use `stoker up`", version)
	}
	js, err := natsjs.New(conn, natsjs.WithDefaultTimeout(requestTimeout))
	if err != nil {
		return nil, err
	}
	config.Replicas = max(config.Replicas, 1)
	if config.AbandonAfter == 0 {
		config.AbandonAfter = 10 * time.Minute
	}
	if config.Logger == nil {
		config.Logger = zap.NewNop()
	}
	return &Bus{conn: conn, js: js, config: config, log: config.Logger, seenAlive: map[string]time.Time{}}, nil
}

// MaxPayload is the size of the largest message that the server takes.
func (b *Bus) MaxPayload() int { return int(b.conn.MaxPayload()) }

// retry repeats attempt until it succeeds, ctx ends, or it fails in a way that waiting cannot mend.
func (b *Bus) retry(ctx context.Context, what string, attempt func() error) error {
	for started := time.Now(); ; {
		err := attempt()
		if err == nil || errors.Is(err, ErrRunGone) {
			return err
		}
		if err := b.hopeless(err); err != nil {
			return err
		}
		if time.Since(started) > requestTimeout && ctx.Err() == nil {
			b.warn(what, err)
		}
		if err := sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

func (b *Bus) hopeless(err error) error {
	const replicasNeedCluster = 10074
	var refusal *natsjs.APIError
	enabled, _ := b.conn.ConnectedServerJetStream()
	switch {
	case b.conn.IsClosed():
		return nats.ErrConnectionClosed
	case errors.Is(err, nats.ErrMaxPayload):
		return err
	case errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount),
		errors.Is(err, nats.ErrNoResponders) && b.conn.IsConnected() && !enabled:
		return errors.New("the broker has JetStream turned off: start nats-server with -js, and enable it for this account")
	case errors.As(err, &refusal) && refusal.ErrorCode == replicasNeedCluster:
		return fmt.Errorf("--replicas %d needs a cluster, and the broker is a single server", b.config.Replicas)
	}
	return nil
}

// warn reports trouble with the broker, at most every ten seconds.
func (b *Bus) warn(what string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.lastWarned) > 10*time.Second {
		b.lastWarned = time.Now()
		b.log.Warn("cannot "+what+" yet; trying again", zap.Error(err))
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
