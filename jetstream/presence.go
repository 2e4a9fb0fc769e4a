package jetstream

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/messages"
)

const (
	presenceBucket  = "STOKER_SERVICES"
	presenceSubject = "$KV." + presenceBucket + "."
	presenceTTL     = 5 * time.Second
)

// Totals is the work that a participant has done since it started.
type Totals struct {
	Rows, Messages int64
	Busy           time.Duration
	Progress       float64
}

// Announce keeps a participant on the roster, with rates worked out from its totals, until the
// returned function is called. A broker that is away only delays it.
func (b *Bus) Announce(ctx context.Context, self messages.Presence, totals func() Totals) (withdraw func()) {
	self.Version = messages.Version
	self.Host, _ = os.Hostname() // only shown to people
	key := strings.Join([]string{string(self.Role), self.Name, self.ID}, ".")
	var bucket natsjs.KeyValue
	put := func(ctx context.Context) {
		if self.Limit = ""; self.Role != messages.JobRole {
			if limit := b.Limited(); limit != nil {
				self.Limit = limit.Error()
			}
		}
		value, err := json.Marshal(self)
		if bucket == nil && err == nil {
			bucket, err = b.presences(ctx)
		}
		if err == nil {
			_, err = bucket.Put(ctx, key, value)
		}
		if limit := asLimit(err); limit != nil {
			b.warn("join the roster", limit)
		}
		if err != nil {
			bucket = nil
		}
	}
	put(ctx)

	ctx, stop := context.WithCancel(ctx)
	var loop sync.WaitGroup
	loop.Go(func() {
		before, then := totals(), time.Now()
		for backoff.Sleep(ctx, time.Second) == nil {
			now, seconds := totals(), time.Since(then).Seconds()
			self.Rows, self.Progress = now.Rows, now.Progress
			self.RowsPerSecond = float64(now.Rows-before.Rows) / seconds
			self.MessagesPerSecond = float64(now.Messages-before.Messages) / seconds
			self.BusyShare = min(1, (now.Busy-before.Busy).Seconds()/seconds)
			before, then = now, time.Now()
			put(ctx)
		}
	})
	return func() {
		stop()
		loop.Wait()
		if bucket != nil {
			ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
			defer cancel()
			_ = bucket.Delete(ctx, key) // it expires anyway
		}
	}
}

func (b *Bus) presences(ctx context.Context) (natsjs.KeyValue, error) {
	config := natsjs.KeyValueConfig{Bucket: presenceBucket, TTL: presenceTTL, Storage: natsjs.MemoryStorage}
	bucket, err := b.bucket(ctx, noteSize, config)
	if asLimit(err) == nil {
		return bucket, err
	}
	config.Storage = natsjs.FileStorage // some accounts have no memory
	return b.bucket(ctx, noteSize, config)
}
