package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// Stuck returns an [ErrLimit] if the broker has failed to write the queue to its disk.
func (q *Queue) Stuck(ctx context.Context) error {
	if err := q.bus.probe(ctx, q.stream); diskRefused(err) {
		return asLimit(err)
	}
	return nil
}

const deleteMessage = "STREAM.MSG.DELETE."

// probe asks a stream to remove what it does not have. After one failed write, a stream answers no publisher
// until it is made again or its server restarts, however much space is freed. Only a removal is told why.
func (b *Bus) probe(ctx context.Context, stream string) error {
	// A purge would put off a queue's redeliveries, but is all that a bucket allows.
	request, body := deleteMessage, fmt.Sprintf(`{"seq":%d,"no_erase":true}`, int64(math.MaxInt64))
	if strings.HasPrefix(stream, bucketStream) {
		request, body = "STREAM.PURGE.", `{"filter":"stoker.nothing"}`
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The client's own DeleteMsg keeps only the text of a refusal.
	reply, err := b.conn.RequestWithContext(ctx, b.domain.apiPrefix()+request+stream, []byte(body))
	if err != nil {
		return err
	}
	var answer struct{ Error *natsjs.APIError }
	if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == nil {
		return err
	}
	return answer.Error
}

// whyUnanswered replaces the error of a write that timed out with the disk's, if there is one.
// kept says that stoker never makes the stream again, since it has the only copy of what it holds.
func (b *Bus) whyUnanswered(ctx context.Context, stream string, kept bool, err error) error {
	if !timedOut(err) || ctx.Err() != nil {
		return err
	}
	switch cause := b.probe(ctx, stream); {
	case diskRefused(cause) && kept:
		return fmt.Errorf("%w, and restart it", asLimit(cause))
	case diskRefused(cause):
		return asLimit(cause)
	}
	return err
}

// dropIfStuck deletes a stream that a full disk has stopped. Producers send their rows again.
func (b *Bus) dropIfStuck(ctx context.Context, name string, err error) error {
	if !diskRefused(err) {
		return err
	}
	b.log.Warn("remaking a stream that the broker could not write", zap.String("stream", name), zap.Error(err))
	return ignoreMissing(b.js.DeleteStream(ctx, name))
}
