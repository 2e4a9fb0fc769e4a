package jetstream

import (
	"testing"

	"github.com/stoker/stoker/messages"
)

func TestAChangeIsMadeAgainIfAnotherCameBetween(t *testing.T) {
	bus := queueOf(t).bus
	update := func(change func(*messages.JobStatus)) *messages.JobStatus {
		status, err := bus.UpdateJob(t.Context(), "job", &messages.JobStatus{}, change)
		check(t, err)
		return status
	}
	rivals := 2 // the first makes the status, and the second changes it
	status := update(func(status *messages.JobStatus) {
		if rivals--; rivals >= 0 {
			update(func(status *messages.JobStatus) { status.Rows += 10 })
		}
		status.Rows++
	})
	if status.Rows != 21 {
		t.Fatalf("the changes add up to %d", status.Rows)
	}
}
