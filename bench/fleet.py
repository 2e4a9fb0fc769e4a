"""Measures the fleet itself, as separate processes on a real broker: bench/run fleet [PART...]"""

import csv
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import common
import psutil
from common import BIN, CLASSIFIER, DATA, EMBEDDER, ROOT, print_table
from processes import Fleet, memory

TINY = str(ROOT / "testdata" / "models" / "bert-classify")
# The device of a simulated worker costs nothing, and takes a batch whole, as a GPU does.
FREE = ("--free", "--slice-tokens=131072")


def texts(name: str) -> list[str]:
    return common.read_table(DATA / name)["text"].to_pylist()


def rows_file(folder: Path, rows: int, source: str = "short.csv", distinct: bool = False) -> Path:
    """A CSV file that goes round the source's texts. Their row numbers can make them distinct."""
    path = folder / f"{rows}-{Path(source).stem}-{distinct}.csv"
    if not path.exists():
        with path.open("w", newline="") as file:
            numbered = zip(range(rows), itertools.cycle(texts(source)))
            csv.writer(file).writerows(
                itertools.chain([("id", "text")], ((i, f"{i} {text}" if distinct else text) for i, text in numbered))
            )
    return path


def free_fleet(folder: Path, model: str | Path, *worker_flags: str) -> Fleet:
    fleet = Fleet(folder, model)
    fleet.service("preprocessor", "preprocessor")
    fleet.service("worker", "simworker", *FREE, *worker_flags)
    return fleet


def stopped(folder: Path) -> None:
    """With no worker, the queues stay at their marks and the producer stops reading."""
    with Fleet(folder, EMBEDDER) as fleet:
        fleet.service("preprocessor", "preprocessor")
        source = rows_file(folder, 1_000_000, distinct=True)
        producer = fleet.submit(source, folder / "out.parquet")
        rows = []
        for second in (2, 4, 6):
            time.sleep(2)
            depths = [count for name, count in sorted(fleet.streams().items()) if "RESULTS" not in name]
            read = next(file.position for file in psutil.Process(producer.pid).open_files() if file.path == str(source))
            rows.append([f"{second} s", *map(str, depths), f"{read:,} of {source.stat().st_size:,}"])
        print_table(["with no worker", "batches", "chunks", "bytes read"], rows)


def flat(folder: Path) -> None:
    """Peak memory, the store and the time, by the size of the job and with one batch late."""
    rows = []
    late = ("--late-row=100000", "--late-by=10s")
    for title, count, model, suffix, flags in [
        ("1 million rows", 1_000_000, TINY, ".csv", ()),
        ("10 million rows", 10_000_000, TINY, ".csv", ()),
        ("1 million, a batch 10 s late", 1_000_000, TINY, ".csv", late),
        ("1 million 384-float embeddings, a batch 10 s late", 1_000_000, EMBEDDER, ".parquet", late),
    ]:
        with free_fleet(folder, model, *flags) as fleet:
            report = fleet.job(
                rows_file(folder, count, distinct=True), suffix, *(["--max-length=16"] if model == TINY else [])
            )
            peaks = [
                f"{fleet.peaks[name] / 1e6:.0f} MB"
                for name in ("producer", "preprocessor", "worker", "broker", "store")
            ]
            rows.append([title, f"{report['seconds']:.1f} s", *peaks])
    print_table(["job", "time", "producer", "preprocessor", "worker", "broker", "store"], rows)


def native(folder: Path) -> None:
    """A real worker's resident memory over 100,000 batches of changing shapes."""
    samples = []
    with Fleet(folder, TINY) as fleet:
        fleet.service("preprocessor", "preprocessor", "--batch-tokens=1")
        worker = fleet.service("worker", "gpuworker")

        def watch() -> None:
            samples.append((fleet.metric("worker", "stoker_messages_total"), memory(worker, "VmRSS")))

        fleet.job(rows_file(folder, 100_000), ".csv", "--no-dedupe", watch=watch)
    marks = [min(samples, key=lambda sample: abs(sample[0] - mark)) for mark in (10_000, 25_000, 50_000, 100_000)]
    print_table(
        ["batches", *(f"{count:,.0f}" for count, _ in marks)],
        [["worker's memory", *(f"{size / 1e6:.1f} MB" for _, size in marks)]],
    )


def feed(folder: Path) -> None:
    """Rows a second with real tokenizers and a model that costs nothing: the median of three."""
    rows = []
    for title, model, count, suffix in [
        ("classify, CSV to CSV", CLASSIFIER, 1_000_000, ".csv"),
        ("384-float embeddings into Parquet", EMBEDDER, 300_000, ".parquet"),
        ("384-float embeddings into JSON Lines", EMBEDDER, 300_000, ".jsonl"),
    ]:
        with free_fleet(folder, model) as fleet:
            reports = [fleet.job(rows_file(folder, count), suffix, "--no-dedupe") for _ in range(3)]
        rows.append([title, f"{statistics.median(r['rows_per_second'] for r in reports):,.0f} rows/s"])
    with free_fleet(folder, CLASSIFIER) as fleet:
        process = psutil.Process(fleet.processes["preprocessor"].pid)
        before = sum(process.cpu_times()[:2])
        tokens = fleet.job(rows_file(folder, 100_000, "long.jsonl"), ".csv", "--no-dedupe", "--keep=id")["tokens"]
        rows.append(
            [
                "a preprocessor on long text",
                f"{tokens / (sum(process.cpu_times()[:2]) - before):,.0f} tokens a CPU-second",
            ]
        )
    print_table(["feed", "rate"], rows)


def costs(folder: Path) -> None:
    """CPU time for each row in each role, from which the size of a larger fleet follows."""
    rows = []
    for title, model, count, source, suffix in [
        ("short rows, classify", CLASSIFIER, 1_000_000, "short.csv", ".csv"),
        ("short rows, embed", EMBEDDER, 300_000, "short.csv", ".parquet"),
        ("long rows, embed", EMBEDDER, 100_000, "long.jsonl", ".parquet"),
    ]:
        with free_fleet(folder, model) as fleet:
            services = [psutil.Process(fleet.processes[name].pid) for name in ("preprocessor", "worker", "broker")]
            path = rows_file(folder, count, source)
            before = [sum(psutil.Process().cpu_times()[2:4]), *(sum(p.cpu_times()[:2]) for p in services)]
            fleet.job(path, suffix, "--no-dedupe")
            after = [sum(psutil.Process().cpu_times()[2:4]), *(sum(p.cpu_times()[:2]) for p in services)]
        rows.append([title, *(f"{(b - a) / count * 1e6:.1f} µs" for a, b in zip(before, after, strict=True))])
    print_table(["CPU a row", "producer", "preprocessor", "worker, model aside", "broker"], rows)


def overhead(folder: Path) -> None:
    """The fleet against a bare loop over the same engine, and two one-thread workers against one: three rounds."""
    source = rows_file(folder, 3000)
    plain = folder / "texts"
    plain.write_text("\0".join(common.read_table(source)["text"].to_pylist()))
    rates, busy = defaultdict(list), defaultdict(list)
    for _ in range(3):
        bare = subprocess.check_output([BIN / "measure", "bare", plain, "--model", EMBEDDER, "--log-level=error"])
        rates["a bare loop"].append(float(bare))
        for title, workers, flags in [
            ("the fleet", 1, ()),
            ("one one-thread worker", 1, ("--threads=1",)),
            ("two one-thread workers", 2, ("--threads=1",)),
        ]:
            with Fleet(folder, EMBEDDER) as fleet:
                fleet.service("preprocessor", "preprocessor")
                for i in range(workers):
                    fleet.service(f"worker{i}", "gpuworker", *flags)
                report = fleet.job(source, ".parquet", "--no-dedupe")
            rates[title].append(report["rows_per_second"])
            busy[title].append(min(w["busy_share"] for w in report["workers"]))
    print_table(
        ["all-MiniLM-L6-v2, short rows", "rows/s", "least busy share"],
        ([t, common.spread(rates[t]), f"{statistics.median(busy[t]):.1%}" if busy[t] else "-"] for t in rates),
    )


def scaling(folder: Path) -> None:
    """Worker processes that sleep for a GPU's time, 16,384 tokens in a second."""
    rows = []
    with Fleet(folder, TINY) as fleet:
        fleet.service("preprocessor", "preprocessor", "--batch-tokens=4096")
        started = 0
        for workers in (1, 4, 16, 64):
            for i in range(started, workers):
                fleet.service(f"worker{i}", "simworker", *FREE, "--threads=1", "--token-delay=61us")
            started = workers
            rate = fleet.job(rows_file(folder, 16000 * workers), ".csv", "--no-dedupe", "--max-length=16")[
                "rows_per_second"
            ]
            rows.append([str(workers), f"{rate:,.0f}", f"{rate / workers:,.0f}"])
    print_table(["simulated workers", "rows/s", "for each"], rows)


def startup(folder: Path) -> None:
    """The whole life of a ten-row job, with the model cached: the median of seven."""
    reports = (common.run_job(rows_file(folder, 10), folder / "ten.jsonl", EMBEDDER) for _ in range(7))
    seconds = statistics.median(report["measured"].seconds for report in reports)
    print_table(["job", "time"], [["ten rows, stoker run", f"{seconds:.2f} s"]])


def main() -> None:
    parts = {part.__name__: part for part in (startup, stopped, flat, native, feed, costs, overhead, scaling)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit("\n".join([str(__doc__), *(f"  {name:9} {part.__doc__}" for name, part in parts.items())]))
    if not common.is_offline():
        for model in (EMBEDDER, CLASSIFIER):
            common.warm_caches(model)
    common.go_offline()
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
