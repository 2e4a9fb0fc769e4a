package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

var sampleImages = []string{"photo.png", "small.png", "square.png", "tall.png", "wide.png"}

// promptFlags read the file that writePrompts makes.
var promptFlags = []string{"--image-column", "image_path", "--column", "prompt", "--max-new-tokens=6"}

// imageFolder is a copy of the sample images.
func imageFolder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range sampleImages {
		must(t, os.WriteFile(filepath.Join(dir, name), readFile(t, filepath.Join(testenv.Root(), "testdata", "images", name)), 0o600))
	}
	return dir
}

func promptOf(row int) string { return fmt.Sprint("What is in picture ", row, "?") }

func writePrompts(t *testing.T, dir string, paths ...string) string {
	t.Helper()
	var lines []byte
	for i, path := range paths {
		line, _ := json.Marshal(map[string]string{"image_path": path, "prompt": promptOf(i)})
		lines = append(append(lines, line...), '\n')
	}
	input := filepath.Join(dir, "prompts.jsonl")
	must(t, os.WriteFile(input, lines, 0o600))
	return input
}

// requireErrors takes a part of each row's error, or "" for a row that must succeed.
func requireErrors(t *testing.T, rows []map[string]any, want ...string) {
	t.Helper()
	if len(rows) != len(want) {
		t.Fatalf("got %d rows, want %d", len(rows), len(want))
	}
	for i, row := range rows {
		if reason, _ := row["error"].(string); !strings.Contains(reason, want[i]) || (reason == "") != (want[i] == "") {
			t.Errorf("row %d is %v, want the error %q", i, row, want[i])
		}
	}
}

func TestEachFamilyAnswersPromptsAboutImagesInAJobAsInRequests(t *testing.T) {
	t.Parallel()
	dir := imageFolder(t)
	must(t, os.WriteFile(filepath.Join(dir, "broken.png"), readFile(t, filepath.Join(dir, "photo.png"))[:200], 0o600))
	paths := append(slices.Clone(sampleImages), "broken.png", "missing.png")
	input := writePrompts(t, dir, paths...)
	f := newFleet(t)
	for _, family := range []string{"paligemma", "llava-next", "qwen2-vl", "smolvlm"} {
		f.model = testenv.Tiny(family)
		output := scratch(t, "answers.jsonl")
		start(t, command("stoker", append([]string{"run", input, "--model", f.model, "-o", output}, promptFlags...)...)).exits(3, "2 failed", "cut off")
		rows := readJSONLines(t, output)
		requireErrors(t, rows, "", "", "", "", "", "image", "no such file")

		// Each row alone gives what it gave in a batch of mixed shapes.
		worker := f.worker()
		for i, path := range paths[:6] {
			reply, err := f.infer(messages.Request{
				Texts: []string{promptOf(i)}, Images: [][]byte{readFile(t, filepath.Join(dir, path))}, Options: messages.Options{MaxNewTokens: 6},
			})
			must(t, err)
			if got := reply.Outcomes[0]; got.Error != rows[i]["error"] && (got.Error != "" || got.Values[0].Text != rows[i]["output"]) {
				t.Errorf("%s: a request gave %+v, and the job %v", family, got, rows[i])
			}
		}
		worker.kill()
	}
}

func TestAFolderOfImagesGivesTheSameLabelsFromDiskABucketAndJSON(t *testing.T) {
	server, f, dir := buckettest.S3(t), newFleet(t), imageFolder(t)
	f.model = testenv.Tiny("vit-classify")
	must(t, os.WriteFile(filepath.Join(dir, "README.md"), nil, 0o600))
	upload(t, dir, server.URL+"/photos")
	want := readJSONLines(t, undisturbed(t, dir, f.model))

	f.preprocessor()
	f.worker()
	f.submit(server.URL+"/photos/", "-o", server.URL+"/labels.jsonl").exits(0, "reading 5 images", "left out 1 file")
	got := readOutput(t, server.URL+"/labels.jsonl")
	var files [][]byte
	for i, name := range sampleImages {
		if got[i]["path"] != server.URL+"/photos/"+name || want[i]["path"] != filepath.Join(dir, name) {
			t.Fatalf("row %d is %v, and from disk %v", i, got[i], want[i])
		}
		for _, row := range []map[string]any{got[i], want[i]} {
			delete(row, "path")
			delete(row, "error")
		}
		files = append(files, readFile(t, filepath.Join(dir, name)))
	}
	requireSameRows(t, got, want)

	requireSameRows(t, f.ask(map[string]any{"images": files}), want)
}

// noisePNG does not compress, so its file has more than a megabyte.
func noisePNG(t *testing.T) []byte {
	t.Helper()
	noise := image.NewGray(image.Rect(0, 0, 1100, 1100))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	var file bytes.Buffer
	must(t, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, noise))
	return file.Bytes()
}

func TestRowsLargerThanAMessageOutliveABrokerAndAWorkerAndLeaveNothing(t *testing.T) {
	t.Parallel()
	dir := imageFolder(t)
	must(t, os.WriteFile(filepath.Join(dir, "noise.png"), noisePNG(t), 0o600))
	input := writePrompts(t, dir, slices.Repeat([]string{"noise.png", "square.png", "wide.png"}, 6)...)
	want := undisturbed(t, input, testenv.Tiny("smolvlm"), promptFlags...)
	// The noise is too large as a chunk for both, and a square's ten tiles are too large as a batch for the second.
	for _, maxPayload := range []string{"1MB", "8KB"} {
		t.Run(maxPayload, func(t *testing.T) {
			t.Parallel()
			broker := newServer(t, "max_payload: "+maxPayload)
			f := fleetOn(t, broker)
			f.model = testenv.Tiny("smolvlm")
			objects := func() (run string, bytes uint64) {
				for info := range f.js.ListStreams(context.Background()).Info() {
					if id, ok := strings.CutPrefix(info.Config.Name, "OBJ_STOKER_LARGE_"); ok {
						run, bytes = id, info.State.Bytes
					}
				}
				return run, bytes
			}
			awaitObject := func() {
				eventually(t, "a chunk waits in the object store, behind the one that asks for the schema", func() bool {
					_, bytes := objects()
					return bytes > 1<<20 && f.queue("CHUNKS").NumPending == 2
				})
			}
			output := scratch(t, "out.jsonl")
			args := append([]string{input, "-o", output}, promptFlags...)
			cancelled := f.submit(args...)
			awaitObject()
			run, _ := objects()
			f.operator("cancel", run).exits(0)
			cancelled.exits(1, "cancelled")
			f.awaitClean()

			job := f.submit(args...)
			awaitObject()
			broker.kill()
			must(t, os.RemoveAll(broker.store))
			broker.start(t)

			f.preprocessor()
			doomed := f.slowWorker(time.Hour)
			eventually(t, "the worker holds two batches", func() bool { return f.queue("BATCHES").NumAckPending >= 2 })
			doomed.kill()
			f.worker()
			job.exits(0, "sending them again")
			requireSameOutput(t, output, want)
			f.awaitClean()
		})
	}
}

func TestASmallSlowJobIsSharedAmongWorkers(t *testing.T) {
	t.Parallel()
	f, report := newFleet(t), scratch(t, "report.json")
	f.model = testenv.Tiny("vit-embed")
	f.slowWorker(time.Second)
	f.slowWorker(time.Second)
	f.preprocessor()
	f.submit(imageFolder(t), "-o", scratch(t, "out.parquet"), "--report", report).exits(0)
	if workers := readReport(t, report).Workers; len(workers) != 2 {
		t.Fatalf("the workers were %+v", workers)
	}
}

func TestAPublishedJobReadsOnlyImagesUnderItsRoot(t *testing.T) {
	server, f, root, outside := buckettest.S3(t), newFleet(t), imageFolder(t), imageFolder(t)
	f.model = testenv.Tiny("vit-classify")
	upload(t, outside, server.URL+"/inside")
	upload(t, outside, server.URL+"/outside")
	must(t, os.Symlink(outside, filepath.Join(root, "link")))
	writePrompts(t, root, "tall.png", server.URL+"/inside/tall.png", "../"+filepath.Base(outside)+"/tall.png", "link/tall.png",
		filepath.Join(outside, "tall.png"), server.URL+"/outside/tall.png", server.URL+"/inside/../outside/tall.png", server.URL+"-2/inside/tall.png",
		`.\tall.png`, `..\`+filepath.Base(outside)+`\tall.png`, `link\tall.png`)
	f.serve("--data-root", root, "--data-root", server.URL+"/inside")
	f.preprocessor()
	f.worker()

	f.publish("paths", `"input":"prompts.jsonl","output":"out.jsonl","image_column":"image_path"`)
	f.jobEnds("paths", messages.Done, "")
	const refused, climbs = "outside the server's --data-root", "has a .. in it"
	requireErrors(t, readJSONLines(t, filepath.Join(root, "out.jsonl")), "", "", climbs, "symbolic link", refused, refused, climbs, refused,
		"", climbs, "symbolic link")

	f.publish("folder", fmt.Sprintf(`"input":%q,"output":"labels/"`, server.URL+"/inside"))
	f.jobEnds("folder", messages.Done, "")
	requireErrors(t, readJSONLines(t, filepath.Join(root, "labels", "images.jsonl")), "", "", "", "", "")
	f.publish("pattern", `"input":"prompts.jsonl","output":"never.jsonl","strip":"[a-"`)
	f.jobEnds("pattern", messages.Failed, "regular expression")
}
