"""Runs `stoker run` over the real data beside the checkout, and compares each row with Hugging Face's libraries.

Run from the top of the checkout: python reference/check_models.py --stoker bin/stoker [--rows N] [MODEL...]
Every model reads all of tricky-text.jsonl, and a seeded sample of N rows shared evenly among the other files.
Exits with 1 if a label or span differs, or a value is off by more than 1e-4.
"""

import random
import sys
from pathlib import Path

import numpy as np
from checks import TOLERANCE, new_parser, read, run_stoker, split
from fixtures import Row
from task_reference import REAL_MODELS, TASKS

FILES = ["short.csv", "mixed.csv", "long.jsonl", "multilingual.jsonl", "ner.jsonl"]


def sample(shared: Path, count: int | None) -> list[Row]:
    rows = read(shared / "cases/tricky-text.jsonl")
    for name in FILES:
        every = read(shared / "data/text" / name)
        rows += every if count is None else random.Random(0).sample(every, min(len(every), count // len(FILES)))
    # A row with no question of its own is paired with the row before it.
    return [{"text": row["text"], "query": row.get("question", rows[i - 1]["text"])} for i, row in enumerate(rows)]


def check(binary: str, model: str, rows: list[Row]) -> bool:
    task, options = REAL_MODELS[model]
    flags = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    texts, pairs = [row["text"] for row in rows], []
    if task == "rerank":
        texts, pairs = [row["query"] for row in rows], texts
        flags += ["--column", "query", "--pair-column", "text"]
    ours, theirs = run_stoker(binary, model, rows, flags), TASKS[task](model, texts, pairs, options)
    differences, unlike = [0.0], 0
    for row, got, want in zip(rows, ours, theirs, strict=True):
        (exact, numbers), (wanted_exact, wanted_numbers) = split(got), split(want)
        if exact == wanted_exact:
            differences.append(float(np.max(np.abs(np.subtract(numbers, wanted_numbers)))))
        else:
            unlike += 1
        if exact != wanted_exact or not differences[-1] <= TOLERANCE:
            print(f"{model} differs on {row['text'][:80]!r}", file=sys.stderr)
    largest = np.max(differences)
    print(f"| {model} | {len(rows)} | {unlike} | {largest:.1e} |", flush=True)
    return bool(unlike == 0 and largest <= TOLERANCE)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("models", nargs="*", default=list(REAL_MODELS), metavar="MODEL")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--rows", type=int, help="default: every row")
    args = parser.parse_args()
    rows = sample(args.shared, args.rows)
    print("| model | rows | other labels or spans | largest difference |\n| --- | --- | --- | --- |")
    results = [check(args.stoker, model, rows) for model in args.models]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
