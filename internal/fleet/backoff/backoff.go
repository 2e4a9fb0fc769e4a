// Package backoff paces the loops that poll.
package backoff

import (
	"context"
	"time"
)

// Poll is the pause before the next look at a queue that has been full for so long. A queue that
// drains fast is seen within 10 ms, which keeps a GPU fed. Looking that often at one that drains slowly
// would only take CPU time from the workers beside it.
func Poll(full time.Duration) time.Duration {
	return min(max(full/4, 10*time.Millisecond), 250*time.Millisecond)
}

// Sleep returns early, with the cause, if ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
