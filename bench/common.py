"""What the benchmarks share: where things are, an offline network, and measuring a process."""

import fcntl
import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data" / "text"
BIN = Path(os.environ.get("STOKER_BENCH_BIN", ROOT / "bin"))
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CORES = len(os.sched_getaffinity(0))

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    INFINITY_ANONYMOUS_USAGE_STATS="0",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
)


def cpu_features() -> list[str]:
    """Those that decide which kernels run."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return [name for name in ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_tile") if name in flags]


def is_offline() -> bool:
    return "STOKER_BENCH_OFFLINE" in os.environ


def go_offline() -> None:
    """Runs this program again in a network namespace that has only loopback."""
    if not is_offline():
        os.environ.update(STOKER_BENCH_OFFLINE="1", HF_HUB_OFFLINE="1")
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH14x", b"lo", up))


def model_folder(model: str, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model).resolve()
    return Path(
        snapshot_download(model, allow_patterns=["*.json", "vocab.txt", *patterns], ignore_patterns=["openvino/*"])
    )


def warm_caches(model: str | Path, *flags: str) -> None:
    """Fetches the model and ONNX Runtime and builds the graph, as a user's first job does."""
    job = [BIN / "stoker", "run", ROOT / "examples" / "reviews.csv", "-o", "-", "--model", model, "--log-level=error"]
    subprocess.run([*map(str, job), *flags], check=True, stdout=subprocess.DEVNULL)


def read_table(path: Path) -> pa.Table:
    if path.suffix == ".jsonl":
        return pyarrow.json.read_json(path)
    return pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True))


def write_table(table: pa.Table, path: Path) -> Path:
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        pyarrow.csv.write_csv(table, path)
    return path


@dataclass
class Measured:
    seconds: float
    peak_bytes: int


def measure(command: Sequence[str | Path], log: Path) -> Measured:
    """Runs a command to its end. Memory is the proportional set size of all its processes."""
    started, peak = time.time(), 0
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in [watched, *watched.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    if process.returncode != 0:
        sys.exit(f"{command} failed:\n{log.read_text()[-3000:]}")
    return Measured(time.time() - started, peak)


def run_job(source: Path, output: Path, model: str | Path, *flags: str, program: Path = BIN / "stoker") -> dict:
    """Returns the job's report, which it keeps beside the output, with the whole process as "measured"."""
    report = output.with_suffix(".json")
    job: list[str | Path] = [program, "run", source, "-o", output, "--overwrite", "--model", model, "--report", report]
    measured = measure([*job, *flags], output.with_suffix(".log"))
    return json.loads(report.read_text()) | {"measured": measured}


class GPUWatch:
    """Samples the driver's own figure for the share of time in which the first GPU runs a kernel."""

    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        query = ["--id=0", "--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=50"]
        self.process = subprocess.Popen(["nvidia-smi", *query], stdout=self.log)
        self.samples: list[tuple[float, float]] = []

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
        with self.log:
            self.log.seek(0)
            for when, percent in (line.split(",") for line in self.log if line.endswith("\n")):
                self.samples.append((datetime.strptime(when, "%Y/%m/%d %H:%M:%S.%f").timestamp(), float(percent) / 100))

    def busy_share(self, start: float, end: float) -> float:
        return statistics.mean(share for when, share in self.samples if start <= when <= end)


def spread(rates: list[float]) -> str:
    """The median, and half of the range."""
    if not rates:
        return "-"
    median = statistics.median(rates)
    return f"{median:,.{0 if median >= 100 else 1}f}" + (
        f" ±{(max(rates) - min(rates)) / 2 / median:.0%}" if len(rates) > 1 else ""
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|")
    print(flush=True)
