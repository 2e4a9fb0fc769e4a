package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/messages"
)

// Roster follows who is present. It is safe for concurrent use.
type Roster struct {
	stop func()

	mu      sync.Mutex
	entries map[string]rosterEntry
}

type rosterEntry struct {
	messages.Presence
	heard time.Time
}

// Roster reads who is present now, and then listens to the announcements themselves, which unlike
// a key-value watcher needs no mending after the broker loses its store.
func (b *Bus) Roster(ctx context.Context) (*Roster, error) {
	r := &Roster{entries: map[string]rosterEntry{}}
	if b.domain.name != "" {
		r.stop = r.follow(context.WithoutCancel(ctx), b)
	} else if subscription, err := b.conn.Subscribe(presenceSubject+">", func(msg *nats.Msg) {
		r.record(strings.TrimPrefix(msg.Subject, presenceSubject), msg.Data)
	}); err == nil {
		r.stop = func() { _ = subscription.Unsubscribe() }
	} else {
		return nil, err
	}
	err := b.setUp(ctx, "list the services", func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return r.watch(ctx, b, false)
	})
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// follow is for a domain, since a bucket's own subjects do not cross a leaf node.
func (r *Roster) follow(ctx context.Context, b *Bus) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() {
		for ctx.Err() == nil {
			_ = r.watch(ctx, b, true) // the connection reports a broker that is away
			_ = backoff.Sleep(ctx, 5*retryPause)
		}
	})
	return func() {
		cancel()
		following.Wait()
	}
}

// watch records who is present, and if asked goes on until it hears nothing for a while.
func (r *Roster) watch(ctx context.Context, b *Bus, goOn bool) error {
	bucket, err := b.js.KeyValue(ctx, presenceBucket)
	if errors.Is(err, natsjs.ErrBucketNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	watcher, err := bucket.WatchAll(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Stop() }()
	for {
		select {
		case entry, open := <-watcher.Updates():
			if entry != nil {
				r.record(entry.Key(), entry.Value())
			} else if !open || !goOn {
				return nil
			}
		case <-time.After(presenceTTL / 2):
			return nil
		}
	}
}

func (r *Roster) record(key string, value []byte) {
	entry := rosterEntry{heard: time.Now()}
	err := json.Unmarshal(value, &entry.Presence)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil { // a withdrawal has no value
		delete(r.entries, key)
		return
	}
	r.entries[key] = entry
}

// Present lists those of one role, in order of model name and id. An empty name means any model.
func (r *Roster) Present(role messages.Role, name string) []messages.Presence {
	r.mu.Lock()
	defer r.mu.Unlock()
	var present []messages.Presence
	for key, entry := range r.entries {
		if time.Since(entry.heard) > presenceTTL {
			delete(r.entries, key)
		} else if entry.Role == role && (name == "" || entry.Name == name) {
			present = append(present, entry.Presence)
		}
	}
	slices.SortFunc(present, func(a, b messages.Presence) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return present
}

// Close stops listening.
func (r *Roster) Close() { r.stop() }
