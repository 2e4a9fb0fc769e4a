"""Record what transformers' AutoTokenizer gives, for the tests of internal/model/tokenize.

Run: python reference/tokenizer_digests.py
It writes a short digest of each text's transcript to testdata/digests, and needs the hub and ../shared.

To compare other texts, or to see what is behind a digest, write whole transcripts instead:

    python reference/tokenizer_digests.py --transcripts /tmp/out --texts texts.jsonl [FOLDER...]
    go test ./internal/model/tokenize -run Transcripts -transcripts /tmp/out
"""

import argparse
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer

ROOT = Path(__file__).parent.parent
TESTDATA = ROOT / "internal/model/tokenize/testdata"
SHARED = [ROOT.parent / "shared/cases/tricky-text.jsonl", ROOT.parent / "shared/data/text/multilingual.jsonl"]
HUB_MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "dslim/bert-base-NER",
    "sentence-transformers/all-mpnet-base-v2",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolVLM-256M-Instruct",
]
# These are compared by ids alone, since some have no offsets in transformers. The last has SentencePiece's whole charsmap.
MODELS = ["clip", "deberta-classify", "m2m100", "marian", "mbart50", "siglip", "google/siglip-base-patch16-224"]
# Each run of this many texts is also joined into one, to cross the boundaries of stoker's chunks.
JOINED = 200


def read_texts(path: Path) -> list[str]:
    with path.open() as lines:
        texts = [json.loads(line)["text"] for line in lines]
    return texts + ["".join(texts[i : i + JOINED]) for i in range(0, len(texts), JOINED)]


def describe(encoding: Any, truncated: bool) -> str:
    columns = zip(encoding.ids, encoding.type_ids, encoding.offsets, encoding.special_tokens_mask)
    return "".join(f"{i}:{t}:{a}-{b}{'*' * special} " for i, t, (a, b), special in columns) + "…" * truncated


def decodings(tokenizer: Any, ids: list[int], size: int, seed: int) -> list[str]:
    """Decode a text's ids; two of every three, which breaks characters; and scattered ids, some past the vocabulary."""
    broken = [token for k, token in enumerate(ids) if k % 3]
    scattered = [(seed * 7919 + k * k * 104729) % (size + 8) for k in range(seed % 16)]
    return [tokenizer.decode(some, skip_special_tokens=True) for some in (ids, broken, scattered)]


def transcripts(source: str, texts: list[str]) -> Iterator[str]:
    """Yield a line for each text: whole, truncated, paired with the next, in windows, and decoded."""
    tokenizer: Any = AutoTokenizer.from_pretrained(source)
    # tokenizers 0.23 stops tokenizing at max_length even when asked for the overflow, so windows are cut by hand.
    finish, bare = (Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()) for _ in range(2))
    bare.post_processor = None
    for backend in finish, bare:
        backend.no_truncation()
        backend.no_padding()
    specials, pair_specials = (tokenizer.num_special_tokens_to_add(pair) for pair in (False, True))
    size = max(tokenizer.get_vocab().values()) + 1
    for i, text in enumerate(texts):
        limit, other = 8 + i * 7 % 61 + len(text) // 8, texts[(i + 1) % len(texts)]
        whole = tokenizer(text, verbose=False).encodings[0]
        cut = tokenizer(text, truncation=True, max_length=limit).encodings[0]
        pair = tokenizer([(text, other)], truncation=True, max_length=limit).encodings[0]
        tokens = bare.encode(text)
        pair_length = len(tokens) + len(bare.encode(other)) + pair_specials
        tokens.truncate(limit - specials, i % 5)
        windows = finish.post_process(tokens)
        parts = [describe(whole, False), describe(cut, len(whole) > limit), describe(pair, pair_length > limit)]
        parts += [describe(window, False) for window in [windows, *windows.overflowing]]
        yield "| ".join(parts + decodings(tokenizer, whole.ids, size, i))


def digest(line: str) -> str:
    return hashlib.sha256(line.encode()).hexdigest()[:6]


def write_id_digests(texts: list[str]) -> None:
    digests = {}
    for name in MODELS:
        tokenizer: Any = AutoTokenizer.from_pretrained(name if "/" in name else ROOT / "testdata/models" / name)
        # docs/tokenizers.md says that SigLIP differs for a text that spells one of these.
        spelled = tokenizer.all_special_tokens if "siglip" in name else []
        digests[name] = " ".join(
            "-" if any(token in text for token in spelled) else digest(json.dumps(tokenizer(text)["input_ids"]))
            for text in texts
        )
    (TESTDATA / "id-digests.json").write_text(json.dumps(digests, indent=0) + "\n")


def write_digests(name: str, source: str, files: list[Path]) -> None:
    digests = {}
    for path in files:
        lines = transcripts(source, read_texts(path))
        digests[path.name] = " ".join(map(digest, lines))
    (TESTDATA / "digests" / f"{name}.json").write_text(json.dumps(digests, indent=0) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--transcripts", type=Path)
    parser.add_argument("--texts", type=Path, default=TESTDATA / "random.jsonl")
    parser.add_argument("folders", nargs="*", type=Path, default=sorted((TESTDATA / "tokenizers").iterdir()))
    args = parser.parse_args()
    if args.transcripts:
        args.transcripts.mkdir(parents=True, exist_ok=True)
        for folder in args.folders:
            lines = list(transcripts(str(folder), read_texts(args.texts)))
            record = {"folder": str(folder.resolve()), "texts": str(args.texts.resolve()), "lines": lines}
            (args.transcripts / f"{folder.name}.json").write_text(json.dumps(record))
        return
    (TESTDATA / "digests").mkdir(exist_ok=True)
    for folder in args.folders:
        write_digests(folder.name, str(folder), [args.texts])
    write_id_digests(read_texts(args.texts))
    for model in HUB_MODELS:
        write_digests(model.replace("/", "--"), model, [args.texts, *SHARED])


if __name__ == "__main__":
    main()
