package producer

import (
	"math"
	"testing"
	"time"
)

func TestShardsAddUpToOneSummary(t *testing.T) {
	var job Summary
	job.Add(&Summary{Rows: 10, Failed: 1, Seconds: 2, Tokens: 50, PaddingShare: 0.5, Workers: []Worker{{ID: "a", Rows: 10, BusyShare: 0.5}}}, 2*time.Second)
	job.Add(&Summary{Rows: 30, ResumedRows: 20, Seconds: 4, Tokens: 100, Bottleneck: "preprocessors", Workers: []Worker{{ID: "a", Rows: 10, BusyShare: 0.5}}}, 4*time.Second)
	if job.Rows != 40 || job.Failed != 1 || job.RowsPerSecond != 5 || math.Abs(job.PaddingShare-0.25) > 1e-9 ||
		len(job.Workers) != 1 || job.Workers[0] != (Worker{ID: "a", Rows: 20, BusyShare: 0.75}) || job.Bottleneck != "workers" {
		t.Fatalf("got %+v", job)
	}
}
