"""What each precision loses on a CPU: bench/run quality --sts FILE

FILE is the test split of the STS Benchmark, as CSV with no header: two sentences, and their similarity.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import common
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from common import print_table, read_table, run_job
from scipy.stats import spearmanr


def run(texts: list[str], model: str, precision: str, *flags: str) -> pa.Table:
    with tempfile.TemporaryDirectory() as folder:
        source = common.write_table(pa.table({"text": texts}), Path(folder, "in.jsonl"))
        output = Path(folder, "out.parquet")
        run_job(source, output, model, "--device=cpu", f"--precision={precision}", *flags)
        return pyarrow.parquet.read_table(output)


def embeddings(args: argparse.Namespace) -> None:
    with args.sts.open(newline="") as file:
        first, second, scores = zip(*csv.reader(file), strict=True)
    texts, rows = [*first, *second], []

    def embed(texts: list[str], precision: str, *flags: str) -> np.ndarray:
        return np.array(run(texts, args.embedder, precision, "--normalize", *flags)["embedding"].to_pylist())

    vectors = {precision: embed(texts, precision) for precision in ["fp32", *args.encoder_precisions.split(",")]}
    for precision, got in vectors.items():
        correlation = spearmanr(np.multiply(*np.split(got, 2)).sum(1), np.array(scores, float)).statistic
        cosines = (got * vectors["fp32"]).sum(1)
        moved = np.abs(embed(texts[::10], precision, "--slice-tokens=1") - got[::10]).max()
        rows.append([precision, f"{correlation:.4f}", f"{cosines.mean():.5f}", f"{cosines.min():.5f}", f"{moved:.0e}"])
    print_table([args.embedder, "STS-B", "mean cosine with fp32", "least", "alone against in a batch"], rows)


def next_words(args: argparse.Namespace) -> None:
    """Cuts real texts after a word, and asks for one more token."""
    cuts = []
    for i, text in enumerate(read_table(args.data / "long.jsonl")["text"].to_pylist()):
        if len(words := text.split()) > (count := 8 + i % 16):
            cuts.append((" ".join(words[:count]), words[count]))
    prompts, following = zip(*cuts, strict=True)
    chosen, rows = {}, []
    for precision in ["fp32", "int8", "int4"]:
        table = run(list(prompts), args.generator, precision, "--no-chat-template", "--max-new-tokens=1")
        chosen[precision] = np.array([token.strip() for token in table["output"].to_pylist()])
        right = [
            bool(token) and word.startswith(token) for token, word in zip(chosen[precision], following, strict=True)
        ]
        rows.append([precision, f"{np.mean(chosen[precision] == chosen['fp32']):.1%}", f"{np.mean(right):.1%}"])
    print_table([f"{args.generator}, {len(prompts)} texts", "fp32's token", "the start of the real next word"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sts", type=Path, help="without it, only the generator is measured")
    parser.add_argument("--encoder-precisions", default="int8", help="add bf16 on a CPU with AVX-512")
    parser.add_argument("--embedder", default=common.EMBEDDER)
    parser.add_argument("--generator", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="empty for none")
    parser.add_argument("--data", type=Path, default=common.DATA)
    args = parser.parse_args()
    if args.sts:
        embeddings(args)
    if args.generator:
        next_words(args)


if __name__ == "__main__":
    main()
