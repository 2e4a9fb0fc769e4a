package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// A size is the max_bytes that a stream gets in an account that requires one. It is reserved, so it
// is the lesser of a number of bytes and one of so many shares of the account's storage.
type size struct{ bytes, shares int64 }

var (
	// Flow control keeps a queue well below this.
	queueSize  = size{256 << 20, 8}
	recordSize = size{64 << 20, 32}
	noteSize   = size{1 << 20, 64}
)

// create makes a stream with no size, and then with one if the account requires that.
func create[T any](ctx context.Context, b *Bus, s size, storage natsjs.StorageType, with func(maxBytes int64) (T, error)) (T, error) {
	const maxBytesRequired = 10113
	made, err := with(0)
	if refusal := new(natsjs.APIError); !errors.As(err, &refusal) || refusal.ErrorCode != maxBytesRequired {
		return made, err
	}
	account, err := b.js.AccountInfo(ctx)
	if err != nil {
		return made, err
	}
	// A tier's limits are for one replica, and an account's for all together.
	limits, copies := account.Limits, int64(b.config.Replicas)
	if tier, ok := account.Tiers[fmt.Sprint("R", b.config.Replicas)]; ok {
		limits, copies = tier.Limits, 1
	}
	total, each := limits.MaxStore, limits.StoreMaxStreamBytes
	if storage == natsjs.MemoryStorage {
		total, each = limits.MaxMemory, limits.MemoryMaxStreamBytes
	}
	orAny := func(limit int64) int64 { return cmp.Or(max(limit, 0), s.bytes) }
	return with(min(s.bytes, orAny(total/copies/s.shares), orAny(each)))
}

func (b *Bus) createStream(ctx context.Context, s size, config natsjs.StreamConfig) (natsjs.Stream, error) {
	return create(ctx, b, s, config.Storage, func(maxBytes int64) (natsjs.Stream, error) {
		if config.MaxBytes = maxBytes; maxBytes > 0 {
			config.Discard = natsjs.DiscardNew
		}
		return b.js.CreateStream(ctx, config)
	})
}

func (b *Bus) bucket(ctx context.Context, s size, config natsjs.KeyValueConfig) (natsjs.KeyValue, error) {
	bucket, err := b.js.KeyValue(ctx, config.Bucket)
	if errors.Is(err, natsjs.ErrBucketNotFound) {
		return create(ctx, b, s, config.Storage, func(maxBytes int64) (natsjs.KeyValue, error) {
			config.Replicas, config.MaxBytes = b.config.Replicas, maxBytes
			return b.js.CreateKeyValue(ctx, config)
		})
	}
	return bucket, err
}
