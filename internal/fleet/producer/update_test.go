package producer

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/internal/testenv"
)

func updating(j Job) Job { return with(j, func(f *Flags) { f.Update = true }) }

// updates runs a job with --update, and holds it to computing so many rows.
func (f *fleet) updates(j Job, computed int64) Summary {
	f.t.Helper()
	before := f.model.computed.Load()
	summary := f.run(updating(j))
	equal(f.t, "rows computed for "+j.Output, f.model.computed.Load()-before, computed)
	return summary
}

func TestAnUpdateComputesOnlyWhatIsNewChangedOrFailed(t *testing.T) {
	f := parrotFleet(t)
	for _, c := range []struct {
		output string
		keep   []string
	}{{"o.jsonl.gz", nil}, {"o.csv", []string{"id"}}, {"o.parquet", []string{"id"}}} {
		j := with(job(c.output, "in.csv"), func(f *Flags) { f.Keep, f.As = c.keep, "m" })
		write(t, "in.csv", "id,text\n1,=one\n2,two\n3\n4,four\n5,five\n6,\n")
		f.updates(j, 5)
		stamp, err := os.Stat("in.csv")
		must(t, err)
		write(t, "in.csv", "id,text\n5,five\n1,=one\n2,TWO\n3,x\n6,\n7,ab\n")
		must(t, os.Chtimes("in.csv", stamp.ModTime(), stamp.ModTime()))
		summary := f.updates(j, 3)
		equal(t, "rows, reused and failed", []int64{summary.Rows, summary.ReusedRows, summary.Failed}, []int64{6, 3, 0})
		equal(t, "tokens when nothing has changed", f.updates(j, 0).Tokens, 0)

		fresh := updating(with(j, func(f *Flags) { f.Output = "fresh/" + c.output }))
		f.run(fresh)
		equal(t, c.output, read(t, c.output), read(t, fresh.Output))
	}
	equal(t, "files in .stoker", len(tree(t, ".stoker")), 2)
}

func TestAnUpdateOfDocumentsSurvivesAKill(t *testing.T) {
	f := newFleet(t, "bert-embed")
	for _, name := range []string{"a", "b", "c"} {
		write(t, "docs/"+name+".md", prose(name, 150))
	}
	j := updating(documents("out.jsonl", 40, 4))
	f.run(j)
	old := read(t, "out.jsonl")
	must(t, os.Remove("docs/a.md"))
	write(t, "docs/c.md", prose("c", 149)+"A parcel was lost.")
	f.interrupt(j, 1, func() bool { return len(tree(t, ".stoker")) > 3 })
	equal(t, "the old output is whole", read(t, "out.jsonl") == old, true)
	if summary := f.run(j); summary.Tokens == 0 || summary.Tokens > 2*40 {
		t.Errorf("%d tokens were computed for an edit to one sentence", summary.Tokens)
	}
	f.run(documents("fresh.jsonl", 40, 4))
	requireSamePassages(t, jsonRows[passageRow](t, "out.jsonl"), jsonRows[passageRow](t, "fresh.jsonl"))
}

func TestAnUpdateOfAnOutputThatHasNoManifest(t *testing.T) {
	f := newFleet(t, "bert-embed")
	write(t, "in.csv", numbered(0, 20))
	ids := func(output string) Job {
		return with(job(output, "in.csv"), func(f *Flags) { f.Keep = []string{"id"} })
	}
	for _, j := range []Job{job("o.parquet", "in.csv"), job("o.csv", "in.csv"), ids("ids.jsonl"), with(job("short.jsonl", "in.csv"), func(f *Flags) { f.Dimensions = 2 })} {
		f.run(j)
	}
	write(t, "in.csv", numbered(1, 20))
	f.updates(job("o.parquet", "in.csv"), 1)
	equal(t, "reused rows", f.updates(job("o.csv", "in.csv"), 1+mostWitnesses).ReusedRows, 19)
	f.fails(updating(job("short.jsonl", "in.csv")), "another model or other options", "--overwrite")
	f.fails(updating(ids("ids.jsonl")), "do not say what the model read", "--overwrite")
	f.updates(overwriting(ids("ids.jsonl")), 20)

	// A manifest is not taken for that of an output whose rows have been moved.
	lines := slices.Collect(strings.Lines(read(t, "ids.jsonl")))
	slices.Reverse(lines)
	write(t, "ids.jsonl", strings.Join(lines, ""))
	f.fails(updating(ids("ids.jsonl")), "has been changed since")
	write(t, "mine.csv", numbered(0, 3))
	f.fails(updating(job("mine.csv", "in.csv")), `no column "embedding"`)
}

func TestAnUpdateRefusesWhatWouldLoseOrMixResults(t *testing.T) {
	f := newFleet(t, "bert-classify")

	f.services.Serve("other", testenv.Tiny("distilbert-classify"))
	for _, output := range []string{"o.csv", "o.parquet"} {
		write(t, "in/a.csv", numbered(0, 3))
		write(t, "in/b.csv", numbered(3, 3))
		write(t, "in/never.csv", "id,text\n")
		j := updating(job(output, "in"))
		f.run(j)
		f.updates(j, 0)
		old, another := read(t, output), j
		another.Model = "other"
		f.fails(another, "the model has changed", "--overwrite")
		requireError(t, Check(t.Context(), with(j, func(f *Flags) { f.TopK = 2 })), "--top-k was not set and is now 2")
		f.fails(with(j, func(f *Flags) { f.Limit = 1 }), "--limit")
		write(t, "in/b.csv", "")
		f.fails(j, "in/b.csv has no rows", "--overwrite")
		must(t, os.RemoveAll("in"))
		f.fails(j, "cannot find the input")
		equal(t, "the output is whole", read(t, output) == old, true)
	}
	write(t, "in.csv", numbered(0, 1))
	f.fails(updating(job("-", "in.csv")), "read again")
	f.fails(updating(job("o.npy", "in.csv")), "--fixed-vectors")
}

func TestAnUpdateDeletesOnlyItsOwnShardsThatAreGone(t *testing.T) {
	f := parrotFleet(t)
	for _, format := range []string{"parquet", "jsonl"} {
		for i, name := range []string{"in/a", "in/day=1/b", "in/c", "elsewhere/d"} {
			write(t, name+".csv", numbered(10*i, 3))
		}
		to := func(input string) Job { return with(job(format+"/", input), func(f *Flags) { f.Format = format }) }
		f.run(to("in"))
		f.run(to("elsewhere"))
		write(t, format+"/mine."+format, "not stoker's")
		equal(t, "files removed by a job of one shard", f.updates(to("in/a.csv"), 0).RemovedFiles, 0)
		must(t, os.RemoveAll("elsewhere"))
		must(t, os.RemoveAll("in/day=1"))
		equal(t, "files removed", f.updates(to("in"), 0).RemovedFiles, 1)
		left := slices.DeleteFunc(tree(t, format), func(name string) bool {
			return name == "day=1" || (format == "jsonl" && strings.HasPrefix(name, ".stoker/"))
		})
		equal(t, "files", fmt.Sprint(left), fmt.Sprintf("[a.%s c.%[1]s d.%[1]s mine.%[1]s]", format))
	}
}

func TestAnUpdateFollowsRowsBetweenPartsInABucket(t *testing.T) {
	f, server := parrotFleet(t), buckettest.GCS(t)
	j := with(job(server.URL+"/o.jsonl", "in.csv"), func(f *Flags) { f.RowsPerFile = 4 })
	write(t, "in.csv", numbered(0, 10))
	f.updates(j, 10)
	write(t, "in.csv", numbered(6, 5))
	equal(t, "rows", f.updates(j, 1).Rows, 5)
	parts, err := bucket.List(t.Context(), server.URL)
	must(t, err)
	equal(t, "parts", len(parts), 2)
}

func TestAnUpdateKnowsAnImageByItsBytes(t *testing.T) {
	f := parrotFleet(t)
	write(t, "a.png", "A")
	write(t, "b.png", "B")
	write(t, "in.jsonl", listOf("a.png", "b.png", "c.png"))
	f.updates(imageJob("o.jsonl", "in.jsonl"), 2)
	write(t, "b.png", "b")
	write(t, "c.png", "C")
	f.updates(imageJob("o.jsonl", "in.jsonl"), 2)
	requireOutputs(t, "o.jsonl", "A", "b", "C")
}

func TestProvenanceIsInTheReportAndInParquet(t *testing.T) {
	f := newFleet(t, "bert-classify")
	f.services.Serve("hub", testenv.Tiny("bert-classify"), func(e *service.Env) { e.Source, e.Commit = "org/hub", "abc1234" })
	write(t, "in.csv", numbered(0, 1))
	j := with(job("o.parquet", "in.csv"), func(f *Flags) { f.TopK, f.Report = 2, "report.json" })
	j.Model = "hub"
	f.run(j)
	want := fmt.Sprintf(`{"version":"","model":"org/hub","revision":"abc1234","fingerprint":%q,"options":{"top_k":2}}`, f.model.ModelFingerprint())
	output := read(t, "o.parquet")
	notes, err := table.ReadNotes(strings.NewReader(output), int64(len(output)))
	must(t, err)
	equal(t, "in Parquet", notes.Provenance, want)
	equal(t, "in the report", strings.Contains(strings.Join(strings.Fields(read(t, "report.json")), ""), `"provenance":`+want), true)
}

func TestSampledRowsKeepTheirText(t *testing.T) {
	f := newFleet(t, "llama-generate")
	j := with(job("o.jsonl", "in.csv"), func(f *Flags) { f.Temperature, f.MaxNewTokens = new(5.0), 4 })
	write(t, "in.csv", "text\nlate\nlate\n")
	f.updates(j, 2)
	before := results(t, "o.jsonl")
	write(t, "in.csv", "text\nlost\nlate\nlate\nlate\n")
	f.updates(j, 2)
	equal(t, "the rows that have moved", results(t, "o.jsonl")[1:3], before)
}
