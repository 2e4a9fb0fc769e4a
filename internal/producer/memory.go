package producer

import (
	"os"
	"runtime/debug"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/messages"
)

// limitMemory has the collector keep a job near a fixed size, instead of twice whatever is live: the
// window, plus results that wait, remembered repeats, the output's buffers and images read ahead.
func limitMemory(window int64, parts messages.Parts) {
	limit := 128<<20 + max(window, client.DefaultWindow(parts))
	if parts.Image {
		limit += messages.MaxImageBytes
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
	}
}
