package integration

import (
	"strings"
	"syscall"
	"testing"
	"time"
)

// within fails if what a promise bounds took longer.
func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	started := time.Now()
	eventually(t, what, done)
	if took := time.Since(started); took > limit {
		t.Fatalf("%s: took %s, over %s", what, took, limit)
	}
}

func TestATerminatedWorkersBatchIsTakenUpAtOnce(t *testing.T) {
	f, input, output := newFleet(t), writeRows(t, 50), scratch(t, "out.jsonl")
	f.preprocessor()
	stuck := f.slowWorker(time.Hour, "--ack-wait=1h")
	job := f.submit(input, "-o", output)
	eventually(t, "the batch is held", func() bool { q := f.queue("BATCHES"); return q.Delivered.Stream == 2 && q.NumAckPending == 1 })
	f.worker("--ack-wait=1h")
	stuck.signal(syscall.SIGTERM)
	within(t, 2*time.Second, "the other worker does the batch", func() bool { q := f.queue("BATCHES"); return q.Name != "" && q.NumAckPending == 0 })
	stuck.exits(0)
	job.exits(0)
	requireSameOutput(t, output, undisturbed(t, input, f.model))
}

func TestATerminatedPreprocessorOrProducerLosesNothing(t *testing.T) {
	t.Parallel()
	f, input, output := newFleet(t), writeRows(t, scenarioRows), scratch(t, "out.jsonl")
	first := f.preprocessor("--batch-tokens=1500", "--ack-wait=1h")
	f.preprocessor("--batch-tokens=1500", "--ack-wait=1h")
	f.slowWorker(batchDelay / 2)
	job := f.submit(input, "-o", output)
	f.midJob(job)
	first.signal(syscall.SIGTERM)
	first.exits(0)
	f.midJob(job)
	job.signal(syscall.SIGTERM)
	job.exits(1)
	f.awaitClean()
	f.submit(input, "-o", output).exits(0)
	requireSameOutput(t, output, undisturbed(t, input, f.model))
}

func TestABatchSlowerThanTheAckWaitRunsOnce(t *testing.T) {
	t.Parallel()
	f, input, output := newFleet(t), writeRows(t, 50), scratch(t, "out.jsonl")
	f.preprocessor()
	f.slowWorker(5*ackWait, "--ack-wait=2s")
	f.slowWorker(5*ackWait, "--ack-wait=2s")
	f.submit(input, "-o", output).exits(0)
	if q := f.queue("BATCHES"); q.Delivered.Consumer != q.Delivered.Stream || q.Config.AckWait != 2*time.Second {
		t.Fatalf("%d messages took %d deliveries", q.Delivered.Stream, q.Delivered.Consumer)
	}
	requireSameOutput(t, output, undisturbed(t, input, f.model))
}

func TestAWorkerThatJoinsMidJobGetsWorkAtOnce(t *testing.T) {
	f, input, output := newFleet(t), writeRows(t, 2000), scratch(t, "out.jsonl")
	f.preprocessor("--batch-tokens=1500")
	stuck := f.slowWorker(time.Hour)
	job := f.submit(input, "-o", output)
	eventually(t, "work waits", func() bool { q := f.queue("BATCHES"); return q.NumAckPending == 2 && q.NumPending > 0 })
	before := f.queue("BATCHES").Delivered.Stream
	f.worker()
	within(t, time.Second, "the new worker takes a batch", func() bool { return f.queue("BATCHES").Delivered.Stream > before })
	stuck.kill()
	job.exits(0)
	requireSameOutput(t, output, undisturbed(t, input, f.model))
}

func TestJobsTakeTurnsAndADeadOneHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	f, huge, small := newFleet(t), writeRows(t, 300000), writeRows(t, 300)
	want := undisturbed(t, small, f.model)
	f.flags = []string{"--abandon-after=3s"}
	f.preprocessor("--batch-tokens=1500")
	f.slowWorker(batchDelay / 2)
	hugeJob := f.submit(huge, "-o", scratch(t, "huge.jsonl"))
	f.midJob(hugeJob)

	runSmall := func() {
		output := scratch(t, "small.jsonl")
		job := f.submit(small, "-o", output)
		within(t, 20*time.Second, "the small job ends", func() bool { return !job.running() })
		job.exits(0)
		requireSameOutput(t, output, want)
	}
	runSmall()
	if !hugeJob.running() {
		t.Fatal("the huge job should still be running")
	}
	hugeJob.kill()
	runSmall()
	f.awaitClean()
}

func TestLostRowsAreSentAgainWhileLaterRowsStillFlow(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.preprocessor("--batch-tokens=1500")
	// At this pace the rows in the window would take longer than any wait here.
	job := f.submit(writeRows(t, 300000), "-o", "-")
	eventually(t, "batches wait", func() bool { return f.queue("BATCHES").NumPending >= 8 })
	stream, err := f.js.Stream(t.Context(), "STOKER_BATCHES_bert-embed")
	must(t, err)
	must(t, stream.Purge(t.Context()))
	f.slowWorker(batchDelay)
	job.logs("the broker lost some rows")
	eventually(t, "the first row is written", func() bool { return strings.HasPrefix(job.stdout.String(), `{"id":"0",`) })
}

func TestCancelEndsAJobAndItCanResume(t *testing.T) {
	t.Parallel()
	f, input, output := newFleet(t), writeRows(t, scenarioRows), scratch(t, "out.jsonl")
	f.preprocessor()
	job := f.submit(input, "-o", output).logs("waiting for a worker")
	fleet := f.status()
	if len(fleet.Models) != 1 || len(fleet.Models[0].Jobs) != 1 || !strings.Contains(strings.Join(fleet.Warnings, ""), "no worker serves it") {
		t.Fatalf("status is %+v", fleet)
	}
	id := fleet.Models[0].Jobs[0].ID
	f.operator("cancel", id).exits(0)
	job.exits(1, "cancelled")
	f.operator("cancel", id).exits(1, "there is no job")
	f.worker()
	f.awaitClean()
	f.submit(input, "-o", output).exits(0)
	requireSameOutput(t, output, undisturbed(t, input, f.model))
}

func TestARowThatKillsItsWorkerFailsAlone(t *testing.T) {
	t.Parallel()
	const deadly = 123
	f, input, output := newFleet(t), writeRows(t, 600), scratch(t, "out.jsonl")
	f.preprocessor("--batch-tokens=1500")
	job := f.submit(input, "-o", output)
	var worker *process
	eventually(t, "the job ends", func() bool {
		if worker == nil || !worker.running() {
			worker = start(t, f.command("simworker", "--ack-wait=500ms", "--deadly-row=123"))
		}
		return !job.running()
	})
	job.exits(3)
	got, want := readJSONLines(t, output), readJSONLines(t, undisturbed(t, input, f.model))
	for i, row := range got {
		if reason, failed := row["error"].(string); failed && strings.Contains(reason, "died") && row["embedding"] == nil {
			if i != deadly {
				t.Fatalf("row %d failed", i)
			}
			got[i] = want[i]
			requireSameRows(t, got, want)
			return
		}
	}
	t.Fatal("no row was blamed")
}
