"""Runs one peer over a file, for generate.py: generate_peers.py PEER SETTINGS INPUT OUTPUT

SETTINGS is JSON. The output is CSV, and beside it goes a .json with the seconds from reading to having written.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from common import CORES, read_table, write_table

Generate = Callable[[list[str]], list[str]]


def with_transformers(settings: SimpleNamespace) -> Generate:
    """Batches of rows sorted by their number of tokens."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(settings.model)
    network = AutoModelForSeq2SeqLM.from_pretrained(settings.model)

    def generate(prompts: list[str]) -> list[str]:
        rows = tokenizer(prompts, truncation=True).input_ids
        order, outputs = np.argsort([-len(row) for row in rows]), []
        for start in range(0, len(rows), settings.batch):
            batch = tokenizer.pad({"input_ids": [rows[i] for i in order[start : start + settings.batch]]})
            ids = network.generate(
                **batch.convert_to_tensors("pt"), num_beams=settings.beams, max_new_tokens=settings.max_new_tokens
            )
            outputs += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return [outputs[i] for i in np.argsort(order)]

    return generate


def with_ctranslate2(settings: SimpleNamespace, compute_type: str) -> Generate:
    """As its performance tips advise: a worker for each core, and one call that it sorts and cuts by tokens."""
    import ctranslate2
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(settings.model)
    translator = ctranslate2.Translator(
        settings.converted, compute_type=compute_type, inter_threads=CORES, intra_threads=1
    )

    def generate(prompts: list[str]) -> list[str]:
        results = translator.translate_batch(
            [encoding.tokens for encoding in tokenizer(prompts, truncation=True).encodings],
            max_batch_size=settings.batch_tokens,
            batch_type="tokens",
            beam_size=settings.beams,
            max_decoding_length=settings.max_new_tokens,
            min_decoding_length=0,
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    return generate


PEERS: dict[str, Callable[[SimpleNamespace], Generate]] = {
    "transformers-fp32": with_transformers,
    "ctranslate2-fp32": lambda settings: with_ctranslate2(settings, "float32"),
    "ctranslate2-int8": lambda settings: with_ctranslate2(settings, "int8"),
}


def main() -> None:
    peer, settings = sys.argv[1], SimpleNamespace(**json.loads(sys.argv[2]))
    source, target = map(Path, sys.argv[3:])
    generate = PEERS[peer](settings)
    generate([settings.prefix + "warm up"] * 8)
    started = time.time()
    table = read_table(source)
    outputs = generate([settings.prefix + text for text in table["text"].to_pylist()])
    write_table(table.append_column("output", pa.array(outputs)), target)
    target.with_suffix(".json").write_text(json.dumps({"seconds": time.time() - started}))


if __name__ == "__main__":
    main()
