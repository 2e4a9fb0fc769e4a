"""Compares stoker with its peers, file in to file out, on the same model, cores and files: bench/run compare"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import common
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from common import ROOT, measure, model_folder, print_table, read_table, run_job, spread

REFERENCE = "pytorch-fp32"
CONTENDERS = {
    "cpu": "stoker-fp32,stoker-int8,pytorch-fp32,openvino-fp32,openvino-int8,onnx-fp32,onnx-int8,fastembed,infinity,ray"
    + (",stoker-bf16,pytorch-bf16,openvino-bf16" if "avx512_bf16" in common.cpu_features() else ""),
    "cuda": "stoker-fp16,pytorch-fp16",
}
EMBEDDING_ONLY = {"onnx-fp32", "onnx-int8", "fastembed"}
NEED_OLDER_PYTHON = {"onnx-fp32", "onnx-int8", "infinity"}
WORKLOADS = {"short": "short.csv", "mixed": "mixed.csv", "long": "long.jsonl", "classifier": "short.csv"}


@dataclass
class Workload:
    name: str
    model: Path
    path: Path
    rows: int
    reference: np.ndarray | None = None


@dataclass
class Record:
    """One contender's runs, by workload."""

    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    gpu_busy: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    reports: dict[str, dict] = field(default_factory=dict)
    agreement: dict[str, str] = field(default_factory=dict)
    startups: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def model_for(args: argparse.Namespace, workload: str) -> Path:
    return model_folder(args.classifier if workload == "classifier" else args.embedder, "model.safetensors")


def sample(table: pa.Table, share: float, batch: int) -> pa.Table:
    """Keeps whole batches of the sorted file, so that a peer pads a part of it no more than it pads all of it."""
    if share >= 1:
        return table.take(np.arange(round(len(table) * share)) % len(table))
    order = np.argsort([-len(text) for text in table["text"].to_pylist()], kind="stable")
    batches = len(table) // batch
    kept = max(1, round(batches * share))
    starts = ((np.arange(kept) + 0.5) * batches / kept).astype(int) * batch
    return table.take(np.sort(np.concatenate([order[start : start + batch] for start in starts])))


def make_workloads(args: argparse.Namespace, folder: Path) -> list[Workload]:
    workloads = []
    for name in args.workloads.split(","):
        table = read_table(args.data / WORKLOADS[name])
        # The classifier costs four times as much for each row.
        table = sample(table, args.share / (4 if name == "classifier" else 1), int(args.batch))
        path = common.write_table(table, folder / (name + Path(WORKLOADS[name]).suffix))
        workloads.append(Workload(name, model_for(args, name), path, len(table)))
    return workloads


def run(contender: str, device: str, workloads: list[Workload], record: Record) -> None:
    """A peer does all of one model's workloads in one process, and stoker starts anew for each."""
    log = workloads[0].path.with_name("log")
    outputs = [w.path.with_name(f"{w.name}-{contender}.parquet") for w in workloads]
    embedding = workloads[0].name != "classifier"
    gpu = common.GPUWatch() if device == "cuda" else None
    if contender.startswith("stoker-"):
        flags = ["--precision", contender.removeprefix("stoker-"), "--device", device, "--no-dedupe"]
        flags += [] if embedding else ["--top-k", "2"]
        reports = [run_job(w.path, output, w.model, *flags) for w, output in zip(workloads, outputs, strict=True)]
        runs = [report["measured"] for report in reports]
        startup = runs[-1].seconds - reports[-1]["seconds"]
    else:
        python = os.environ["STOKER_BENCH_OLDER_PYTHON"] if contender in NEED_OLDER_PYTHON else sys.executable
        paths = [path for w, output in zip(workloads, outputs, strict=True) for path in (w.path, output)]
        launched = time.time()
        runs = [measure([python, ROOT / "bench" / "peers.py", contender, workloads[0].model, device, *paths], log)]
        startup = json.loads(outputs[0].with_suffix(".json").read_text())["started"] - launched
    if gpu:
        gpu.stop()
    if embedding:
        record.startups.append(startup)
        record.peak_bytes = max(record.peak_bytes, *(r.peak_bytes for r in runs))
    for w, output in zip(workloads, outputs, strict=True):
        record.reports[w.name] = json.loads(output.with_suffix(".json").read_text())
        record.rates[w.name].append(w.rows / record.reports[w.name]["seconds"])
        if gpu:
            ended = output.with_suffix(".json").stat().st_mtime
            record.gpu_busy[w.name].append(gpu.busy_share(ended - record.reports[w.name]["seconds"], ended))
        values = read_values(output, w)
        if w.reference is None:
            w.reference = values
        record.agreement[w.name] = check(contender, w, values)
        print(
            f"{contender} on {w.name}: {record.rates[w.name][-1]:,.1f} rows/s, {record.agreement[w.name]}",
            file=sys.stderr,
        )


def read_values(output: Path, workload: Workload) -> np.ndarray:
    table = pyarrow.parquet.read_table(output)
    if "scores" in table.column_names:
        labels = list(json.loads((workload.model / "config.json").read_text())["id2label"].values())
        rows = [sorted(row, key=lambda item: labels.index(item["label"])) for row in table["scores"].to_pylist()]
        return np.array([[item["score"] for item in row] for row in rows])
    column = table["embedding" if "embedding" in table.column_names else "values"]
    return np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks]).reshape(workload.rows, -1)


def check(contender: str, workload: Workload, values: np.ndarray) -> str:
    """stoker must meet its promises. A peer must only be computing the same thing, and its figure is shown."""
    reference = workload.reference
    assert reference is not None
    ours = contender.startswith("stoker-")
    if not contender.endswith(("int8", "16")):
        error = np.abs(values - reference).max()
        ok, said = error <= (1e-4 if ours else 1e-2), f"within {error:.0e}"
    elif workload.name == "classifier":
        same = (values.argmax(1) == reference.argmax(1)).mean()
        ok, said = same >= (0.99 if ours else 0.9), f"{same:.1%} of labels"
    else:
        cosines = (values * reference).sum(1) / np.linalg.norm(values, axis=1) / np.linalg.norm(reference, axis=1)
        ok = cosines.min() >= 0.999 if contender == "stoker-fp16" else cosines.mean() >= (0.99 if ours else 0.9)
        said = f"cosine {cosines.mean():.5f}, least {cosines.min():.5f}"
    if not ok:
        sys.exit(f"{contender} disagrees with the reference on {workload.name}: {said}")
    return said


def precision_of(contender: str) -> str:
    return contender.partition("-")[2] or "fp32"


def report(records: dict[str, Record], workloads: list[Workload], limits: list[float]) -> None:
    names = [w.name for w in workloads]
    print(f"{common.CORES} cores, with {', '.join(common.cpu_features()) or 'no AVX2'}\n")
    print_table(
        ["rows/s", *(f"{w.name} ({w.rows:,} rows)" for w in workloads), "start-up", "peak memory"],
        (
            [
                c,
                *(spread(r.rates[n]) for n in names),
                f"{statistics.median(r.startups or [0]):.1f} s",
                f"{r.peak_bytes / 1e6:,.0f} MB",
            ]
            for c, r in records.items()
        ),
    )
    print_table(
        ["against " + REFERENCE, *names], ([c, *(r.agreement.get(n, "-") for n in names)] for c, r in records.items())
    )

    def best(contenders: list[str], name: str) -> float:
        return max(
            (statistics.median(records[c].rates[name]) for c in contenders if records[c].rates[name]), default=np.nan
        )

    peers = [c for c in records if not c.startswith("stoker-")]
    rows = []
    for ours in (c for c in records if c not in peers):
        # int8 must also beat the peers' fp32, which is the faster on some CPUs.
        precisions = sorted({precision_of(ours)} | ({"fp32"} if ours == "stoker-int8" else set()))
        groups = {f"the fastest peer in {' or '.join(precisions)}": [c for c in peers if precision_of(c) in precisions]}
        groups |= {c: [c] for c in ("ray", REFERENCE) if c in peers}
        rows += [
            [f"{ours} against {title}", *(f"{best([ours], n) / best(group, n):.2f}x" for n in names)]
            for title, group in groups.items()
            if group
        ]
        reports = [records[ours].reports[n] for n in names]
        rows.append([f"{ours} padding", *(f"{r['padding_share']:.1%}" for r in reports)])
        rows.append([f"{ours} busy share", *(f"{r['workers'][0]['busy_share']:.1%}" for r in reports)])
    rows += [
        [f"{c} GPU busy", *(f"{statistics.median(r.gpu_busy[n]):.0%}" for n in names)]
        for c, r in records.items()
        if r.gpu_busy
    ]
    if limits and "stoker-fp32" in records:
        import gemm

        limit = statistics.median(limits)
        each_row = [
            gemm.operations(w.model, read_table(w.path)["text"].to_pylist()) / w.rows
            for w in workloads
            if w.name != "classifier"
        ]
        shares = [f"{best(['stoker-fp32'], n) * cost / limit:.0%}" for n, cost in zip(names, each_row, strict=False)]
        rows.append(
            [f"stoker-fp32 as a share of {limit / 1e9:.0f} GFLOP/s", *shares, *["-"] * (len(names) - len(shares))]
        )
    print_table(["", *names], rows)


def draw(records: dict[str, Record], workloads: list[Workload], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "stoker", "font.family": "sans-serif"})
    figure, axes = pyplot.subplots(
        1, len(workloads), figsize=(3 * len(workloads) + 1, 3.4), sharey=True, squeeze=False, layout="constrained"
    )
    for axis, w in zip(axes[0], workloads, strict=True):
        rates = [statistics.median(r.rates[w.name] or [0]) for r in records.values()]
        bars = axis.barh(
            list(records), rates, color=["#d9541e" if c.startswith("stoker-") else "#8a94a0" for c in records]
        )
        axis.bar_label(bars, [f"{rate:,.0f}" if rate else "not run" for rate in rates], padding=2)
        axis.set(title=f"{w.name}, rows/s", xticks=[], xlim=(0, 1.25 * max(rates)))
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0][0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(CONTENDERS), default="cpu")
    parser.add_argument("--contenders", help=f"default: {CONTENDERS}")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    parser.add_argument("--share", type=float, default=1, help="of each file's rows; above 1 repeats them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", default="32", help="rows in a peer's batch")
    parser.add_argument("--data", type=Path, default=common.DATA)
    parser.add_argument("--embedder", default=common.EMBEDDER)
    parser.add_argument("--classifier", default=common.CLASSIFIER)
    parser.add_argument("--chart", type=Path, help="draw the rates into this .svg or .png")
    args = parser.parse_args()
    contenders = (args.contenders or CONTENDERS[args.device]).split(",")
    os.environ["STOKER_BENCH_BATCH"] = args.batch

    if "fastembed" in contenders:
        os.environ["STOKER_BENCH_ONNX"] = str(model_folder("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if not common.is_offline():
        for model in {model_for(args, name) for name in args.workloads.split(",")}:
            for ours in (c for c in contenders if c.startswith("stoker-")):
                common.warm_caches(model, "--precision", ours.removeprefix("stoker-"), "--device", args.device)
    common.go_offline()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = folder
        workloads = make_workloads(args, Path(folder))
        by_model = [[w for w in workloads if w.model == model] for model in dict.fromkeys(w.model for w in workloads)]
        records = {contender: Record() for contender in contenders}
        limits = []
        for group in by_model if REFERENCE not in records else []:
            run(REFERENCE, args.device, group, Record())
        for _ in range(args.rounds):
            if args.device == "cpu":
                import gemm

                limits.append(gemm.limit())
            for contender in sorted(contenders, key=lambda c: c != REFERENCE):
                for group in by_model:
                    if group[0].name != "classifier" or contender not in EMBEDDING_ONLY:
                        run(contender, args.device, group, records[contender])
        report(records, workloads, limits)
        if args.chart:
            draw(records, workloads, args.chart)


if __name__ == "__main__":
    main()
