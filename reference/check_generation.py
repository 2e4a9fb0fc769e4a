"""Compares `stoker run` with transformers' generate on the real data beside the checkout, greedy and with 4 beams.

Run from the top of the checkout: python reference/check_generation.py --stoker bin/stoker [MODEL...]
Exits with 1 if under 99% of a case's rows have the same text and finish reason, or if a difference is no near tie.
A near tie is shown by the reference itself: it gives stoker's text once its scores are nudged by at most 1e-4.
The reference's outputs are cached, as they take most of the time.
"""

import hashlib
import itertools
import json
import random
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from checks import new_parser, read, run_stoker

MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
FILES = {"short.csv": (500, "translate English to German: "), "long.jsonl": (100, "summarize: ")}
NUDGES, TRIES = [1e-6, 1e-5, 1e-4], 16
BATCH = 32

# The text, and why it ended.
Output = list[str]


@dataclass(frozen=True)
class Case:
    model: str
    prefix: str
    num_beams: int
    max_length: int
    max_new_tokens: int

    def flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items() if name != "model"]


@cache
def load(model: str) -> tuple[Any, Any]:
    return transformers.AutoTokenizer.from_pretrained(model), transformers.AutoModelForSeq2SeqLM.from_pretrained(model)


def generate(case: Case, texts: list[str], nudge: float = 0) -> list[Output]:
    tokenizer, network = load(case.model)
    prompts = [case.prefix + text for text in texts]
    inputs = tokenizer(prompts, padding=True, truncation=True, max_length=case.max_length, return_tensors="pt")
    nudges: Any = [lambda _, scores: scores + torch.empty_like(scores).uniform_(-nudge, nudge)] if nudge else []
    rows = network.generate(
        **inputs,
        num_beams=case.num_beams,
        max_new_tokens=case.max_new_tokens,
        logits_processor=transformers.LogitsProcessorList(nudges),
    )
    return [
        [tokenizer.decode(ids, skip_special_tokens=True), "stop" if tokenizer.eos_token_id in ids else "length"]
        for ids in rows.tolist()
    ]


def reference(case: Case, texts: list[str], folder: Path) -> list[Output]:
    path = folder / hashlib.sha256(repr((case, texts, transformers.__version__)).encode()).hexdigest()
    if not path.exists():
        outputs = [row for i in range(0, len(texts), BATCH) for row in generate(case, texts[i : i + BATCH])]
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(outputs))
    return json.loads(path.read_text())


def least_nudge(case: Case, text: str, output: Output) -> float | None:
    torch.manual_seed(0)
    return next((nudge for nudge in NUDGES if output in generate(case, [text] * TRIES, nudge)), None)


def check(binary: str, case: Case, name: str, texts: list[str], wanted: list[Output]) -> bool:
    rows = run_stoker(binary, case.model, [{"text": text} for text in texts], case.flags())
    nudges = []
    for text, row, want in zip(texts, rows, wanted, strict=True):
        if (got := [row["output"], row["finish_reason"]]) != want:
            nudges.append(least_nudge(case, text, got))
            verdict = f"a tie within {nudges[-1]}" if nudges[-1] else "NO NEAR TIE"
            print(f"{verdict} on {text[:80]!r}\n  stoker:       {got}\n  transformers: {want}", file=sys.stderr)
    same, cut = len(texts) - len(nudges), sum(reason == "length" for _, reason in wanted)
    cells = [case.model, name, case.num_beams, len(texts), cut, same, sum(map(bool, nudges)), nudges.count(None)]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return same >= 0.99 * len(texts) and all(nudges)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/stoker-reference")
    parser.add_argument("--max-length", type=int, default=160)
    parser.add_argument("--max-new-tokens", type=int, default=28)
    parser.add_argument("--share", type=float, default=1, help="of the rows, for a quicker check")
    args = parser.parse_args()
    print("| model | file | beams | rows | cut off | the same | near ties | other |", "| --- " * 8 + "|", sep="\n")
    results = []
    for model, beams, (name, (count, prefix)) in itertools.product(args.models, [1, 4], FILES.items()):
        rows = random.Random(0).sample(read(args.shared / "data/text" / name), max(1, round(count * args.share)))
        texts = sorted((row["text"] for row in rows), key=len)
        case = Case(model, prefix, beams, args.max_length, args.max_new_tokens)
        results.append(check(args.stoker, case, name, texts, reference(case, texts, args.cache)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
