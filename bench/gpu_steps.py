"""The steps of bench/gpu. Each goes on after another has failed, so that one run shows everything."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_models
import pyarrow.parquet
import torch
from common import BIN, ROOT, GPUWatch, print_table
from gpu_models import Row, Workload

# The tests' expected values were recorded from transformers on PyTorch.
TESTS = {
    "model/graph": ["EncodersOnGPU", "LlamasOnGPU", "ImageModelsOnGPU"],
    "compute/generate": ["OnGPU"],
    "compute/task": ["OnGPU", "Placed"],
}
SHRANK = "steps are smaller for now"


class Bench:
    def __init__(self, rehearsal: bool, work: Path) -> None:
        self.rehearsal, self.work, self.faults = rehearsal, work, list[str]()
        self.device = "cpu" if rehearsal else "cuda"
        self.card = "the stand-in" if rehearsal else torch.cuda.get_device_name()

    def judge(self, what: str, passed: bool, computed: bool = True) -> str:
        """The stand-in computes nothing, so there a check of computed values must fail."""
        if passed == (self.rehearsal and computed):
            self.faults.append(what)
        return "passed" if passed else "FAILED"

    def test(self, package: str, pattern: str) -> list[str]:
        command = [f"{BIN / Path(package).name}.test", "-test.v", f"-test.run={pattern}", "-test.timeout=4m"]
        done = subprocess.run(command, cwd=ROOT / "internal" / package, capture_output=True, text=True, check=False)
        counts = [len(re.findall(rf"^ *--- {end}", done.stdout, re.MULTILINE)) for end in ("PASS", "FAIL", "SKIP")]
        if not self.rehearsal and done.returncode or not any(counts[:2]):
            print(done.stdout[-3000:], done.stderr[-2000:], file=sys.stderr)
            self.faults.append(pattern)
        # A whole test skips for want of a GPU. One of its cases may, for want of a real model.
        passed = done.returncode == 0 and "\n--- SKIP" not in done.stdout
        return [f"{package}: {pattern}", *map(str, counts), self.judge(pattern, passed, pattern != "Placed")]

    def values(self) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            rows = list(pool.map(lambda job: self.test(*job), [(p, t) for p, tests in TESTS.items() for t in tests]))
        rows.append(self.test("compute/engine", "TestGPU"))  # alone, since it fills the card
        print_table([f"against transformers, on {self.card}", "passed", "failed", "skipped", ""], rows)

    def run_stoker(self, w: Workload, rows: list[Row], *flags: str, **env: str) -> tuple[dict, str, list]:
        """The report, the log and the results. The report is empty if the job failed."""
        source, output, report = (self.work / name for name in ("in.jsonl", "out.parquet", "report.json"))
        source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        job = ["run", source, "-o", output, "--overwrite", "--model", w.folder, "--device=cuda:0", "--report", report]
        if w.new_tokens:
            job += [f"--min-new-tokens={w.new_tokens}", f"--max-new-tokens={w.new_tokens}"]
        if w.reads_images:
            job += ["--image-column=image", "--column=text"]
        command = [*map(str, [BIN / "stoker", *job]), f"--cache={self.work}", *flags]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, check=False, timeout=240)
        if done.returncode != 0:
            return {}, done.stderr, []
        results = pyarrow.parquet.read_table(output)["output" if w.new_tokens else "embedding"].to_pylist()
        return json.loads(report.read_text()) | {"ended": report.stat().st_mtime}, done.stderr, results

    def measure(self, w: Workload) -> list[str]:
        model = gpu_models.make_model(w, self.work, self.device)
        rows = gpu_models.make_rows(w, self.work)
        theirs, vectors = gpu_models.run_pytorch(w, model, rows[: w.peer_rows])
        del model
        torch.cuda.empty_cache()
        watch = GPUWatch()
        report, log, results = self.run_stoker(w, rows, *(["--cache-memory=100"] if self.rehearsal else []))
        watch.stop()
        if not report:
            raise RuntimeError(log[-3000:])
        agreement = ""
        if vectors is not None:
            least = float(torch.cosine_similarity(torch.tensor(results[: len(vectors)]), vectors).min())
            agreement = f"cosine {least:.4f}: {self.judge(w.name, least > 0.999)}"
        busy = watch.busy_share(report["ended"] - max(report["seconds"], 0.2), report["ended"])
        ours = report["rows_per_second"]
        return [
            w.name,
            f"{w.rows:,}",
            f"{ours:,.0f}",
            f"{theirs:,.0f}",
            f"{ours / theirs:.1f}x",
            f"{busy:.0%}",
            agreement,
        ]

    def speed(self) -> None:
        rows = []
        for w in gpu_models.workloads(self.rehearsal):
            try:
                rows.append(self.measure(w))
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                self.faults.append(w.name)
        print_table([f"rows/s in fp16, on {self.card}", "rows", "stoker", "PyTorch", "", "GPU busy", ""], rows)

    def memory(self) -> None:
        """Leaves the job less and less of the card, until a step runs out. Its vectors must still be the same."""
        w = gpu_models.workloads(self.rehearsal)[0]
        w.rows, flag = min(w.rows, 4000), "--batch-tokens=131072"
        gpu_models.make_model(w, self.work / "memory", self.device)
        rows = gpu_models.make_rows(w, self.work)
        _, _, want = self.run_stoker(w, rows, flag)
        for left in [64, 32, 16] if self.rehearsal else [3000, 2200, 1700, 1400]:
            taken = None
            torch.cuda.empty_cache()
            if not self.rehearsal:
                taken = torch.empty(torch.cuda.mem_get_info()[0] - (left << 20), dtype=torch.uint8, device="cuda")
            report, log, got = self.run_stoker(w, rows, flag, DRY_CUDA_MEMORY=str(left))
            del taken
            if SHRANK in log or not report:
                break
        survived = self.judge("running out of memory", SHRANK in log and len(got) == len(rows), computed=False)
        if survived != "passed":
            print(log[-3000:], file=sys.stderr)
        same = bool(got) and float(torch.cosine_similarity(torch.tensor(got), torch.tensor(want)).min()) > 0.999
        print_table(
            [f"with {left} MB of {self.card}", ""],
            [
                ["a step ran out of memory, and the job ended", survived],
                ["the same vectors", self.judge("vectors", same)],
            ],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", default=["values", "speed", "memory"])
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, which is slower
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(args.rehearse, Path(work))
        for step in args.steps:
            started = time.time()
            try:
                {"values": bench.values, "speed": bench.speed, "memory": bench.memory}[step]()
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                bench.faults.append(step)
            print(f"{step} took {time.time() - started:.0f} s\n", flush=True)
    if bench.faults:
        sys.exit(f"Not as they should be: {', '.join(dict.fromkeys(bench.faults))}")
    if args.rehearse:
        print("Every step ran. The stand-in computes nothing, so its values fail, and its rates mean nothing.")


if __name__ == "__main__":
    main()
