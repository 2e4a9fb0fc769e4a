"""Compares this build with another of stoker, task by task, in outputs and in speed: bench/run release OTHER-STOKER"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import common
from common import BIN, CLASSIFIER, EMBEDDER, print_table, read_table, run_job, spread

TOLERANCE = 1e-4
# Each has a model, a file, how many of its rows to take, and flags.
JOBS: dict[str, tuple[str, str, int, list[str]]] = {
    "embeddings": (EMBEDDER, "text/short.csv", 2000, []),
    "labels": (CLASSIFIER, "text/short.csv", 600, []),
    "NER": ("dslim/bert-base-NER", "text/ner.jsonl", 150, []),
    "T5": (
        "google-t5/t5-small",
        "text/short.csv",
        250,
        ["--prefix=translate English to German: ", "--max-new-tokens=64"],
    ),
    "ViT": ("google/vit-base-patch16-224", "images/prompts.jsonl", 16, ["--image-column=image_path"]),
    "SmolVLM": (
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "images/prompts.jsonl",
        2,
        ["--image-column=image_path", "--column=prompt", "--max-new-tokens=16"],
    ),
}


def distance(a: Any, b: Any) -> float:
    """The largest difference between numbers, or infinity if anything else differs."""
    if isinstance(a, dict) and isinstance(b, dict) and list(a) == list(b):
        return distance(list(a.values()), list(b.values()))
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return max(map(distance, a, b), default=0)
    if isinstance(a, float | int) and isinstance(b, float | int):
        return abs(a - b)
    return 0 if a == b else float("inf")


def compare(args: argparse.Namespace, name: str, folder: Path) -> list[str]:
    model, file, count, flags = JOBS[name]
    rows = read_table(args.data / file).to_pylist()
    if file.startswith("images"):
        rows = [row | {"image_path": str(args.data.resolve() / "images" / row["image_path"])} for row in rows]
    if name == "SmolVLM":  # the narrowest image has the fewest tiles
        rows.sort(key=lambda row: Path(row["image_path"]).stem not in ("tall", "wide"))
    source, output = folder / "in.jsonl", folder / "out.jsonl"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows[:count]))
    rates, outputs = defaultdict(list), {}
    for build in [args.other, BIN / "stoker"] * args.rounds:
        report = run_job(source, output, model, *flags, "--device=cpu", "--no-dedupe", program=build)
        rates[build].append(60 * report["rows_per_second"])
        outputs[build] = [json.loads(line) for line in output.read_text().splitlines()]
    theirs, ours = rates.values()
    if (largest := distance(*outputs.values())) > TOLERANCE:
        sys.exit(f"{name}: the outputs differ by {largest}")
    return [
        name,
        spread(theirs),
        spread(ours),
        f"{statistics.median(ours) / statistics.median(theirs):.2f}x",
        f"{largest:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--jobs", default=",".join(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=common.DATA.parent)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = (compare(args, name, Path(folder)) for name in args.jobs.split(","))
        print_table(["rows a minute", "the other", "this", "", "largest difference"], rows)


if __name__ == "__main__":
    main()
