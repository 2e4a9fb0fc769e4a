"""Compares DeBERTa with ONNX Runtime on the model's own export, and BART with CTranslate2: bench/run families deberta|bart

Each contender reads the same rows in fp32 on every core. Loading the model is not timed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import pyarrow as pa
from common import BIN, CORES, model_folder, print_table, read_table, run_job, spread
from generate import convert

DEBERTA, BART = "cross-encoder/nli-deberta-v3-xsmall", "facebook/bart-large-cnn"
SOURCE_TOKENS, NEW_TOKENS = 128, 48
# A contender gives its seconds, and each row's label or summary.
Contender = Callable[[list[str]], tuple[float, list[str]]]


def with_stoker(model: Path, column: str, flags: list[str], texts: list[str]) -> tuple[float, list[str]]:
    with tempfile.TemporaryDirectory() as work:
        source = common.write_table(pa.table({"text": texts}), Path(work, "in.jsonl"))
        output = Path(work, "out.jsonl")
        report = run_job(source, output, model, "--device=cpu", "--onnx=none", "--no-dedupe", *flags)
        return report["seconds"], read_table(output)[column].to_pylist()


def export(model: Path) -> Path:
    """PyTorch's own export of the model, kept beside the programs."""
    path = BIN.parent / "exports" / "-".join(model.parts[-3:]) / "model.onnx"
    if not path.exists():
        import torch
        import transformers

        path.parent.mkdir(parents=True, exist_ok=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        sample = dict(tokenizer(["a", "a longer text"], padding=True, return_tensors="pt", return_token_type_ids=False))
        network = transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()
        shapes = {name: {0: "rows", 1: "length"} for name in sample}
        torch.onnx.export(network, (), path, kwargs=sample, dynamic_shapes=shapes, verbose=False)
    return path


def with_onnxruntime(model: Path, batch: int, lanes: int, texts: list[str]) -> tuple[float, list[str]]:
    """Batches of rows sorted by length, on one session that has the cores, or on a thread for each core."""
    import onnxruntime
    import tokenizers

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = CORES // lanes
    session = onnxruntime.InferenceSession(export(model), settings)
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.enable_truncation(512)
    tokenizer.no_padding()
    labels = json.loads((model / "config.json").read_text())["id2label"]

    def classify(rows: list[list[int]]) -> Any:
        mask = np.arange(max(map(len, rows))) < np.array([[len(row)] for row in rows])
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)
        return session.run(None, {"input_ids": ids, "attention_mask": mask.astype(np.int64)})[0].argmax(1)

    classify([[1, 2]])
    started = time.time()
    rows = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    order = np.argsort([-len(row) for row in rows])
    with ThreadPoolExecutor(lanes) as pool:
        best = np.concatenate(
            list(pool.map(classify, ([rows[i] for i in order[at : at + batch]] for at in range(0, len(rows), batch))))
        )
    return time.time() - started, [labels[str(label)] for label in best[np.argsort(order)]]


def with_ctranslate2(model: Path, beams: int, texts: list[str]) -> tuple[float, list[str]]:
    """A worker for each core, and a batch for each worker. The first token is forced, as the model's settings ask."""
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.enable_truncation(SOURCE_TOKENS)
    translator = ctranslate2.Translator(
        str(convert(model)), compute_type="float32", inter_threads=CORES, intra_threads=1
    )
    translator.translate_batch([["<s>", "</s>"]] * CORES, max_batch_size=1, beam_size=1, max_decoding_length=2)
    started = time.time()
    results = translator.translate_batch(
        [encoding.tokens for encoding in tokenizer.encode_batch(texts)],
        target_prefix=[["<s>"]] * len(texts),
        max_batch_size=min(32, -(-len(texts) // CORES)),
        beam_size=beams,
        length_penalty=2,
        no_repeat_ngram_size=3,
        min_decoding_length=NEW_TOKENS - 1,  # stoker's last token is the forced end
        max_decoding_length=NEW_TOKENS - 1,
    )
    ids = [[tokenizer.token_to_id(token) for token in result.hypotheses[0]] for result in results]
    return time.time() - started, tokenizer.decode_batch(ids)


def compare(title: str, texts: list[str], contenders: dict[str, Contender], rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    outputs = {}
    for name, run in list(contenders.items()) * rounds:
        seconds, outputs[name] = run(texts)
        rates[name].append(len(texts) / seconds)
        print(f"{name}: {rates[name][-1]:,.3f} rows/s", file=sys.stderr)
    ours = statistics.median(rates["stoker"])
    print_table(
        [f"{title}, {len(texts):,} rows", "rows/min", "stoker is times as fast", "rows with stoker's result"],
        (
            [
                name,
                spread([60 * rate for rate in rates[name]]),
                f"{ours / statistics.median(rates[name]):.2f}",
                f"{statistics.mean(a == b for a, b in zip(outputs[name], outputs['stoker'], strict=True)):.0%}",
            ]
            for name in contenders
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=["deberta", "bart"])
    parser.add_argument("--rows", type=int, help="default: 400 of mixed.csv for deberta, 8 of long.jsonl for bart")
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    deberta = args.family == "deberta"
    model = model_folder(DEBERTA if deberta else BART, "model.safetensors", "merges.txt")
    if not common.is_offline():
        common.warm_caches(model, "--onnx=none", "--limit=1", *([] if deberta else ["--max-new-tokens=2"]))
    common.go_offline()

    table = read_table(common.DATA / ("mixed.csv" if deberta else "long.jsonl"))
    texts = table["text"].to_pylist()[: args.rows or (400 if deberta else 8)]
    contenders: dict[str, Contender]
    if deberta:
        contenders = {
            "stoker": partial(with_stoker, model, "label", []),
            "ONNX Runtime, batches of 32": partial(with_onnxruntime, model, 32, 1),
            "ONNX Runtime, batches of 4 on each core": partial(with_onnxruntime, model, 4, CORES),
        }
    else:
        limits = [f"--max-length={SOURCE_TOKENS}", f"--max-new-tokens={NEW_TOKENS}", f"--num-beams={args.beams}"]
        contenders = {
            "stoker": partial(with_stoker, model, "output", limits),
            "CTranslate2": partial(with_ctranslate2, model, args.beams),
        }
    compare(DEBERTA if deberta else f"{BART} with {args.beams} beam(s)", texts, contenders, args.rounds)


if __name__ == "__main__":
    main()
