"""Compares stoker's text generation with transformers' and CTranslate2's, file in to file out: bench/run generate"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from difflib import SequenceMatcher
from pathlib import Path

import common
import pyarrow as pa
from common import BIN, ROOT, measure, model_folder, print_table, read_table, run_job, spread

REFERENCE = "transformers-fp32"
CONTENDERS = f"{REFERENCE},stoker-fp32,ctranslate2-fp32,stoker-int8,ctranslate2-int8"
# Ours, the peer, and how many times as fast ours should be.
TARGETS = [
    ("stoker-fp32", REFERENCE, 2.5),
    ("stoker-fp32", "ctranslate2-fp32", 1.3),
    ("stoker-int8", "ctranslate2-int8", 1.3),
]


def convert(model: Path) -> Path:
    """CTranslate2's own copy of the model, kept beside the programs. It quantizes as it loads."""
    converted = BIN.parent / "ctranslate2" / "-".join(model.parts[-3:])
    if not (converted / "model.bin").exists():
        converter = [sys.executable, "-m", "ctranslate2.converters.transformers", "--force"]
        subprocess.run([*converter, f"--model={model}", f"--output_dir={converted}"], check=True)
    return converted


def run_stoker(args: argparse.Namespace, source: Path, output: Path, *flags: str) -> dict:
    settings = [f"--prefix={args.prefix}", f"--num-beams={args.beams}", f"--max-new-tokens={args.max_new_tokens}"]
    return run_job(source, output, args.model, "--device=cpu", "--raw-cells", *settings, *flags)


def run(args: argparse.Namespace, contender: str, source: Path, output: Path) -> float:
    """Returns the seconds that the job took, without loading the model."""
    if contender.startswith("stoker-"):
        precision = contender.removeprefix("stoker-")
        return run_stoker(args, source, output, "--no-dedupe", "--precision", precision)["seconds"]
    settings = json.dumps(vars(args), default=str)
    peer: list[str | Path] = [sys.executable, ROOT / "bench" / "generate_peers.py", contender, settings, source, output]
    measure(peer, output.with_suffix(".log"))
    return json.loads(output.with_suffix(".json").read_text())["seconds"]


def read_outputs(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row["output"] for row in csv.DictReader(file)]


def check(contender: str, outputs: list[str], reference: list[str]) -> list[str]:
    """In int8 one changed token changes the rest of its row, so the texts need only be alike and no shorter."""
    pairs = list(zip(outputs, reference, strict=True))
    same = statistics.mean(got == want for got, want in pairs)
    alike = statistics.mean(SequenceMatcher(None, got, want, autojunk=False).ratio() for got, want in pairs)
    length = sum(map(len, outputs)) / sum(map(len, reference))
    said = [f"{same:.1%}", f"{alike:.1%}", f"{length:.1%}"]
    if alike < 0.85 or length < 0.95 or (contender == "stoker-fp32" and same < 0.99):
        sys.exit(f"{contender} disagrees with {REFERENCE}: the same, alike and length are {said}")
    return said


def compare(args: argparse.Namespace, contenders: list[str], folder: Path) -> None:
    source = common.write_table(read_table(args.data / "short.csv").slice(0, args.rows), folder / "short.csv")
    rows = len(read_table(source))
    rates: dict[str, list[float]] = defaultdict(list)
    agreement = {}
    for contender in contenders * args.rounds:
        output = folder / f"{contender}.csv"
        rates[contender].append(rows / run(args, contender, source, output))
        agreement[contender] = check(contender, read_outputs(output), read_outputs(folder / f"{REFERENCE}.csv"))
        print(f"{contender}: {rates[contender][-1]:,.1f} rows/s", file=sys.stderr)
    print_table(
        [f"{rows:,} rows of short.csv, {args.beams} beam(s)", "rows/s", "the same text", "characters alike", "length"],
        ([c, spread(rates[c]), *agreement[c]] for c in contenders),
    )
    print_table(
        ["", "times as fast", "target"],
        (
            [f"{ours} against {peer}", f"{statistics.median(rates[ours]) / statistics.median(rates[peer]):.2f}", f"{x}"]
            for ours, peer, x in TARGETS
            if ours in contenders and peer in contenders
        ),
    )


def show_dedupe(args: argparse.Namespace, folder: Path) -> None:
    """Without dedupe every row costs about the same, so an even sample of the shards gives its rate."""
    every = pa.concat_tables(read_table(shard).select(["text"]) for shard in sorted((args.data / "shards").iterdir()))
    step = max(1, len(every) // args.shard_rows)
    sample = common.write_table(every.take(list(range(0, len(every), step))), folder / "sample.csv")
    outputs = [folder / "plain.csv", folder / "deduplicated.csv"]
    plain = run_stoker(args, sample, outputs[0], "--no-dedupe")
    deduplicated = run_stoker(args, args.data / "shards", outputs[1])
    computed, copied = map(read_outputs, outputs)
    if statistics.mean(a == b for a, b in zip(computed, copied[::step], strict=True)) < 0.99:
        sys.exit("dedupe changed the outputs")
    print_table(
        ["stoker-fp32 on the shards", "rows", "computed", "rows/s", "gain"],
        (
            [
                name,
                f"{report['rows']:,}",
                f"{report['rows'] - report['deduplicated_rows']:,}",
                f"{report['rows_per_second']:,.0f}",
                f"{report['rows_per_second'] / plain['rows_per_second']:.1f}",
            ]
            for name, report in [("--no-dedupe", plain), ("with dedupe", deduplicated)]
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", default=CONTENDERS, help=f"{REFERENCE} always runs")
    parser.add_argument("--rows", type=int, default=1000, help="of short.csv")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--shard-rows", type=int, default=320, help="to run without dedupe; 0 skips the shards")
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--batch", type=int, default=64, help="rows in transformers' batch")
    parser.add_argument("--batch-tokens", type=int, default=1024, help="in CTranslate2's batch")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prefix", default="translate English to German: ")
    parser.add_argument("--data", type=Path, default=common.DATA)
    args = parser.parse_args()
    contenders = list(dict.fromkeys([REFERENCE, *args.contenders.split(",")]))
    args.model = model_folder(args.model, "model.safetensors")
    if any(c.startswith("ctranslate2-") for c in contenders):
        args.converted = convert(args.model)
    if not common.is_offline():
        for ours in (c for c in contenders if c.startswith("stoker-")):
            flags = ["--precision", ours.removeprefix("stoker-"), "--device=cpu", "--max-new-tokens=1"]
            common.warm_caches(args.model, *flags)
    common.go_offline()

    with tempfile.TemporaryDirectory() as folder:
        compare(args, contenders, Path(folder))
        if args.shard_rows:
            show_dedupe(args, Path(folder))


if __name__ == "__main__":
    main()
