package main

import (
	"os"
	"runtime/debug"
)

// limitMemory has the collector keep a job near a fixed size, instead of twice whatever is live: the
// window, plus results that wait, remembered repeats and the output's buffers.
func limitMemory(windowMB int) {
	const besidesWindowMB, defaultWindowMB = 128, 64
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(besidesWindowMB+max(windowMB, defaultWindowMB)) << 20)
	}
}
