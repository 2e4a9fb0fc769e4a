package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// ErrLimit means that the broker's disk is full, or that its account or server is at a limit, which the error names.
var ErrLimit = errors.New("the broker is at a limit")

// limitPatience is how long a limit may take to pass by itself, as a queue drains or a run ends.
const limitPatience = 3 * time.Second

// This code and those of cures are from nats-server's errors.json. The client library names few of them.
const storeFailed = 10077

var cures = map[natsjs.ErrorCode]string{
	10002: "raise the account's max_file, or delete streams",
	10023: "raise the server's max_file_store, or free space on its disk",
	10026: "raise the account's max_consumers, or delete consumers",
	10027: "raise the account's max_streams, or delete streams",
	10028: "raise the account's max_mem or the server's max_memory_store",
	10047: "raise the account's max_file or the server's max_file_store, or delete streams",
	10054: "raise the stream's max_msg_size",
	10120: "give the account limits for streams with this many --replicas",
	10122: "raise the account's disk_max_stream_bytes",
	10153: "shorten --abandon-after",
}

// asLimit explains an error that a limit caused, and is nil for any other.
func asLimit(err error) error {
	var refusal *natsjs.APIError
	if errors.Is(err, ErrLimit) {
		return err
	} else if !errors.As(err, &refusal) {
		return nil
	}
	cure := cures[refusal.ErrorCode]
	switch {
	case diskRefused(err), says(err, "error creating store"):
		cure = "free space on its disk"
	case says(err, "insufficient storage"):
		cure = cures[10047]
	case refusal.ErrorCode == storeFailed && says(err, "maximum bytes exceeded"):
		cure = "raise the stream's max_bytes"
	case cure == "":
		return nil
	}
	return fmt.Errorf("%w: %s (code %d); %s", ErrLimit, refusal.Description, refusal.ErrorCode, cure)
}

// says reads a refusal's description, for the causes that share a code with others and have no type in the client library.
// A test holds the phrases to the server's.
func says(err error, phrases ...string) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(refusal.Description, phrase) })
}

func diskRefused(err error) bool {
	return says(err, syscall.ENOSPC.Error(), "quota exceeded", syscall.EFBIG.Error(), syscall.EROFS.Error(), syscall.EIO.Error())
}

// Limited is the [ErrLimit] that the bus is waiting out, or nil. See [Config.OutwaitLimits].
func (b *Bus) Limited() (limit error) {
	b.limits.Range(func(_, err any) bool {
		limit = err.(error)
		return false
	})
	return limit
}

// othersAreRunning reports whether another run holds a share of the account, which it will give back.
func (b *Bus) othersAreRunning(ctx context.Context, run string) (found bool) {
	for info := range b.js.ListStreams(ctx).Info() {
		other, isRun := strings.CutPrefix(info.Config.Name, resultsStream)
		found = found || (isRun && other != run && info.State.Consumers > 0)
	}
	return found
}
