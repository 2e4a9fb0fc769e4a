package producer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/fleet/journal"
)

// Summary describes a finished job. Its JSON is the report, whose fields docs/jobs.md explains.
type Summary struct {
	Output string `json:"output"`
	// Rows, Failed, Truncated and CutOff count over all the outputs, whichever run wrote them.
	Rows      int64 `json:"rows"`
	Failed    int64 `json:"failed"`
	Truncated int64 `json:"truncated"`
	CutOff    int64 `json:"cut_off"`
	// ResumedRows came from a checkpoint or lie in skipped files.
	ResumedRows      int64 `json:"resumed_rows"`
	DeduplicatedRows int64 `json:"deduplicated_rows"`
	WrittenFiles     int   `json:"written_files"`
	SkippedFiles     int   `json:"skipped_files"`
	// ReusedRows came from the output that an update replaced, and RemovedFiles counts the outputs of shards that are gone.
	ReusedRows   int64 `json:"reused_rows"`
	RemovedFiles int   `json:"removed_files"`

	Seconds       float64  `json:"seconds"`
	RowsPerSecond float64  `json:"rows_per_second"`
	Tokens        int64    `json:"tokens"`
	InputTokens   int64    `json:"input_tokens"`
	OutputTokens  int64    `json:"output_tokens"`
	PaddingShare  float64  `json:"padding_share"`
	Workers       []Worker `json:"workers"`
	// Bottleneck is reading, preprocessors, workers or writing.
	Bottleneck string `json:"bottleneck"`
	Advice     string `json:"advice"`

	GuardedCells   int64          `json:"guarded_cells"`
	RenamedColumns []table.Rename `json:"renamed_columns"`
	FirstErrors    []RowError     `json:"first_errors"`
	Notices        []string       `json:"notices"`
	LeftOut        []string       `json:"left_out,omitempty"`

	Provenance *Provenance `json:"provenance"`
}

// Worker is one replica's part in a job.
type Worker struct {
	ID        string  `json:"id"`
	Device    string  `json:"device"`
	Rows      int64   `json:"rows"`
	BusyShare float64 `json:"busy_share"`
}

// RowError is a failed row.
type RowError struct {
	Input string `json:"input"`
	Line  int64  `json:"line"`
	Error string `json:"error"`

	namesLine bool
}

func (e RowError) String() string {
	if e.namesLine {
		return fmt.Sprintf("%s, %s", e.Input, e.Error)
	}
	return fmt.Sprintf("%s, line %d: %s", e.Input, e.Line, e.Error)
}

// tally adds up finished files.
type tally struct {
	files                           int
	rows, failed, truncated, cutOff int64
}

func (t *tally) add(r *journal.Record) {
	*t = tally{t.files + 1, t.rows + r.Rows, t.failed + r.Failed, t.truncated + r.Truncated, t.cutOff + r.CutOff}
}

func summarize(r *reader, w *writer, stats client.Stats, took timings) Summary {
	s := Summary{
		Output: w.Output, Rows: r.skipped.rows + w.written.rows,
		Failed: r.skipped.failed + w.written.failed, Truncated: r.skipped.truncated + w.written.truncated,
		ResumedRows: r.skipped.rows + w.resumed, DeduplicatedRows: stats.Deduplicated, ReusedRows: w.reused,
		WrittenFiles: w.written.files, SkippedFiles: r.skipped.files,
		Seconds: took.whole.Seconds(), RowsPerSecond: float64(w.written.rows-w.resumed-w.reused) / took.whole.Seconds(),
		Tokens: stats.Tokens, PaddingShare: shareOf(float64(stats.Padding), float64(stats.Tokens+stats.Padding)),
		InputTokens: stats.Tokens, OutputTokens: stats.OutputTokens,
		CutOff: r.skipped.cutOff + w.written.cutOff, GuardedCells: w.guarded,
		// A report has empty lists, never null.
		Workers: []Worker{}, RenamedColumns: union(w.renamed), FirstErrors: append([]RowError{}, w.errors...),
		Notices: union(w.notices, w.run.Notices()), LeftOut: w.leftOut[:min(len(w.leftOut), leftOutInReport)],
	}
	s.Provenance = w.provenance(w.workersHave, w.shapingOptions())
	for _, worker := range stats.Workers {
		s.Workers = append(s.Workers, Worker{worker.ID, worker.Device, worker.Rows, shareOf(worker.Busy, took.span)})
	}
	s.Bottleneck, s.Advice = bottleneck(stats, took, option.ForJob(w.Root != nil))
	return s
}

func shareOf[T float64 | time.Duration](part, whole T) float64 {
	if whole <= 0 {
		return 0
	}
	return min(float64(part)/float64(whole), 1)
}

// Add counts a shard into the summary of its job, which has now taken elapsed.
func (s *Summary) Add(shard *Summary, elapsed time.Duration) {
	before := *s
	s.Output, s.Seconds = shard.Output, max(elapsed.Seconds(), shard.Seconds, before.Seconds)
	s.Rows, s.Failed, s.Truncated = s.Rows+shard.Rows, s.Failed+shard.Failed, s.Truncated+shard.Truncated
	s.CutOff, s.ReusedRows, s.Provenance = s.CutOff+shard.CutOff, s.ReusedRows+shard.ReusedRows, cmp.Or(s.Provenance, shard.Provenance)
	s.ResumedRows, s.DeduplicatedRows = s.ResumedRows+shard.ResumedRows, s.DeduplicatedRows+shard.DeduplicatedRows
	s.WrittenFiles, s.SkippedFiles = s.WrittenFiles+shard.WrittenFiles, s.SkippedFiles+shard.SkippedFiles
	s.Tokens, s.GuardedCells = s.Tokens+shard.Tokens, s.GuardedCells+shard.GuardedCells
	s.InputTokens, s.OutputTokens = s.Tokens, s.OutputTokens+shard.OutputTokens
	s.RowsPerSecond = float64(s.Rows-s.ResumedRows-s.ReusedRows) / s.Seconds
	positions := before.positions() + shard.positions()
	s.PaddingShare = shareOf(positions-float64(s.Tokens), positions)

	s.FirstErrors = append(append([]RowError{}, s.FirstErrors...), shard.FirstErrors...)
	s.FirstErrors = s.FirstErrors[:min(len(s.FirstErrors), shownErrors)]
	s.RenamedColumns, s.Notices = union(s.RenamedColumns, shard.RenamedColumns), union(s.Notices, shard.Notices)

	s.LeftOut = append(s.LeftOut, shard.LeftOut...) // documents are one shard

	s.Workers = []Worker{}
	var busy float64
	for _, part := range []*Summary{&before, shard} {
		for _, worker := range part.Workers {
			i := slices.IndexFunc(s.Workers, func(w Worker) bool { return w.ID == worker.ID })
			if i < 0 {
				i, s.Workers = len(s.Workers), append(s.Workers, Worker{ID: worker.ID, Device: worker.Device})
			}
			share := worker.BusyShare * part.Seconds / s.Seconds
			s.Workers[i].Rows += worker.Rows
			s.Workers[i].BusyShare, busy = min(1, s.Workers[i].BusyShare+share), busy+share
		}
	}
	slices.SortFunc(s.Workers, func(a, b Worker) int { return cmp.Compare(a.ID, b.ID) })
	// Shards that run side by side each see only their own part of the workers' time.
	if s.Bottleneck, s.Advice = shard.Bottleneck, shard.Advice; busy > saturated*float64(len(s.Workers)) {
		s.Bottleneck, s.Advice = "workers", addWorkers
	}
}

// union has each item once, in order of first appearance. It is never nil, as a report's lists are not.
func union[T comparable](lists ...[]T) []T {
	items := []T{}
	for _, item := range slices.Concat(lists...) {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// positions counts tokens and padding.
func (s *Summary) positions() float64 {
	if s.Tokens == 0 {
		return 0
	}
	return float64(s.Tokens) / (1 - s.PaddingShare)
}
