package producer

import (
	"context"
	"fmt"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

var numbers = message.NewPrinter(language.English)

// rate keeps two digits of one as slow as a generator's on a CPU.
func rate(rowsPerSecond float64) string {
	if 0 < rowsPerSecond && rowsPerSecond < 10 {
		return fmt.Sprintf("%.2g rows/s", rowsPerSecond)
	}
	return numbers.Sprintf("%.0f rows/s", rowsPerSecond)
}

func count[T int | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return numbers.Sprintf("%d %s", n, noun)
}

// lines are the summary for a person.
func (s *Summary) lines() []string {
	destination := s.Output
	if destination == standardStream {
		destination = "standard output"
	}
	lines := []string{numbers.Sprintf("%s to %s in %.1f s (%s): %d failed, %d truncated",
		count(s.Rows, "row"), destination, s.Seconds, rate(s.RowsPerSecond), s.Failed, s.Truncated)}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, numbers.Sprintf(format, args...))
		}
	}
	add(s.CutOff > 0, "%s cut off before the model finished (finish_reason is length): raise --max-new-tokens", count(s.CutOff, "output"))
	for _, notice := range s.Notices {
		add(true, "note: %s", notice)
	}
	add(s.WrittenFiles != 1 || s.SkippedFiles > 0, "%s written, %d skipped as already done", count(s.WrittenFiles, "file"), s.SkippedFiles)
	add(s.ResumedRows > 0, "%s resumed from an earlier run", count(s.ResumedRows, "row"))
	add(s.ReusedRows > 0, "%s kept from the earlier output, %d new or changed", count(s.ReusedRows, "row"), s.Rows-s.ReusedRows-s.ResumedRows)
	add(s.RemovedFiles > 0, "%s deleted, whose input is gone", count(s.RemovedFiles, "file"))
	add(s.DeduplicatedRows > 0, "%s not computed again", count(s.DeduplicatedRows, "repeated row"))
	add(s.GuardedCells > 0, "%s guarded with an apostrophe, since a spreadsheet would run formulas (--raw-cells turns that off)", count(s.GuardedCells, "cell"))
	for _, rename := range s.RenamedColumns {
		add(true, "column %q is written as %q, to keep the columns' names apart", rename.From, rename.To)
	}
	add(s.OutputTokens > 0, "%s, %s", count(s.InputTokens, "input token"), count(s.OutputTokens, "output token"))
	add(s.Tokens > 0 && s.OutputTokens == 0, "%s, %.1f%% padding", count(s.Tokens, "token"), 100*s.PaddingShare)
	for _, w := range s.Workers {
		add(true, "worker %s on %s: %s, %.0f%% busy", w.ID, w.Device, count(w.Rows, "row"), 100*w.BusyShare)
	}
	add(len(s.Workers) > 0, "bottleneck: %s (%s)", s.Bottleneck, s.Advice)
	for _, e := range s.FirstErrors {
		add(true, "failed: %s", e)
	}
	unshown := s.Failed - int64(len(s.FirstErrors))
	noun := "failed row"
	if len(s.FirstErrors) > 0 {
		noun = "other " + noun
	}
	add(unshown > 0, "%s: see the output's error column", count(unshown, noun))
	return lines
}

// present shows the summary and writes the report.
func (p *plan) present(ctx context.Context, s *Summary) error {
	if console := p.terminal(); console != nil {
		fmt.Fprintln(console, strings.Join(s.lines(), "\n  "))
	} else {
		p.Logger.Info(strings.Join(s.lines(), "; "), zap.Int64("rows", s.Rows), zap.Int64("failed", s.Failed))
	}
	return p.writeReport(ctx, s)
}
