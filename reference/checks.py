"""What the scripts that compare `stoker run` with Hugging Face's libraries share."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fixtures import Row

TOLERANCE = 1e-4


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--stoker", default="stoker", help="the program to check")
    return parser


def read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)) if path.suffix == ".csv" else [json.loads(line) for line in file]


def run_stoker(binary: str, model: str, rows: list[Row], flags: list[str]) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [binary, "run", str(source), "-o", str(output), "--model", model, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{model}: stoker exited with {done.returncode}\n{done.stderr}")
        return read(output)


def split(row: Row) -> tuple[list[Any], list[float]]:
    """What must be identical, and what must be close."""
    entities = [
        e if isinstance(e, list) else [e["label"], e["start"], e["end"], e["score"]] for e in row.get("entities", [])
    ]
    numbers = [*row.get("embedding", []), row.get("score", 0), *(entity[3] for entity in entities)]
    return [row.get("label"), len(numbers), *(entity[:3] for entity in entities)], numbers
