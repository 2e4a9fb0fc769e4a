"""Saves the tiny T5 checkpoints under testdata/models, each a complete model folder.

Run from the top of the checkout, with transformers 5 and then with transformers 4: python reference/t5_models.py
A folder that exists is kept. Delete it to make it anew, and then rerun t5_expected.py.

A T5 with random weights repeats one token for ever. So each is trained for some seconds to copy a phrase: long enough
to end at varied lengths, and too short to be sure of itself, which leaves beams and penalties something to change.
"""

import random
import zlib
from typing import Any

import torch
import transformers
from fixtures import ROOT, save_tokenizer
from tiny_models import POSITIONS, TEXT, unigram

SIZE = {"d_model": 16, "d_kv": 8, "num_heads": 3, "d_ff": 32, "num_layers": 2, "dropout_rate": 0.0}
UNTIED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
FEW_BUCKETS = {"relative_attention_num_buckets": 12, "relative_attention_max_distance": 20}
# Each has the major version of transformers that saves it, its model type and its settings.
MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "t5": ("5", "t5", {}),
    "flan-t5": ("5", "t5", UNTIED | {"num_decoder_layers": 3}),
    "mt5": ("5", "mt5", UNTIED | FEW_BUCKETS),
    "t5-v4": ("4", "t5", UNTIED | {"feed_forward_proj": "gated-silu", "num_layers": 1, "num_decoder_layers": 2}),
}
WORDS = " ".join(TEXT[:6]).split()


def make_tokenizer() -> Any:
    if (ROOT / "t5").exists():
        fast = transformers.T5TokenizerFast  # type: ignore[attr-defined]  # transformers 5 has it only as an alias
        return fast(tokenizer_file=str(ROOT / "t5/tokenizer.json"), extra_ids=0)
    return transformers.T5Tokenizer(vocab=unigram(["<pad>", "</s>", "<unk>"], 200), extra_ids=0)


def phrase(rng: random.Random, longest: int) -> str:
    start = rng.randrange(len(WORDS) - longest)
    return " ".join(WORDS[start : start + rng.randint(1, longest)])


def train(model: Any, tokenizer: Any, rng: random.Random) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(200):
        batch = tokenizer([phrase(rng, 5) for _ in range(24)], padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()


def save(name: str, tokenizer: Any) -> None:
    version, model_type, settings = MODELS[name]
    seed = zlib.crc32(name.encode())
    torch.manual_seed(seed)
    # As in the published models, the table has more rows than the tokenizer has tokens.
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer) + 4, decoder_start_token_id=0, **(SIZE | settings)
    )
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if "tie_word_embeddings" in settings:
        model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.shared.weight))
    train(model, tokenizer, random.Random(seed))
    model.save_pretrained(ROOT / name, **({"safe_serialization": False} if version == "4" else {}))
    tokenizer.backend_tokenizer.no_padding()
    save_tokenizer(tokenizer, ROOT / name)


def main() -> None:
    tokenizer = make_tokenizer()
    tokenizer.model_max_length = POSITIONS
    for name, (version, _, _) in MODELS.items():
        if transformers.__version__.startswith(version) and not (ROOT / name).exists():
            save(name, tokenizer)


if __name__ == "__main__":
    main()
