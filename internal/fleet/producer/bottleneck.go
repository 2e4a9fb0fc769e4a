package producer

import (
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
)

// timings are the job's whole time, the span since a worker first answered, and the time for
// which the reader and the writer were not waiting for the fleet or for each other.
type timings struct{ whole, span, reading, writing time.Duration }

const (
	saturated  = 0.6
	addWorkers = "add workers or faster devices"
)

// bottleneck names the stage that was busy for most of the job. The preprocessors' time is not
// known here: they are the limit when every other stage spent much of its time waiting.
func bottleneck(stats client.Stats, took timings, spelling option.Spelling) (stage, advice string) {
	const longEnough = time.Second
	var working time.Duration
	for _, worker := range stats.Workers {
		working += worker.Busy / time.Duration(len(stats.Workers))
	}
	busiest := max(working, took.reading, took.writing)
	switch {
	case took.span >= longEnough && shareOf(busiest, took.span) < saturated && stats.WindowWait > stats.QueueWait:
		return "reading", "raise " + spelling.Of(option.Key("window")) + ", since reading waited for earlier rows while workers were idle"
	case took.span >= longEnough && shareOf(busiest, took.span) < saturated:
		return "preprocessors", "add preprocessors or give them more cores, unless other jobs had the workers"
	case busiest == working || shareOf(working, took.span) > 0.9:
		stage, advice = "workers", addWorkers
	case busiest == took.writing:
		stage, advice = "writing", "write Parquet or to faster storage, or split the input among several producers"
	default:
		stage, advice = "reading", "read from faster storage, or split the input among several producers"
	}
	if took.span < longEnough {
		advice = "nothing to add for so short a job"
	}
	return stage, advice
}
