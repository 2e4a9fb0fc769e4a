"""Train a tiny T5 that tidies payees' names, save it as simpletransformers does, and record what it predicts.

Run with transformers 4, which simpletransformers needs: python reference/simpletransformers_folder.py
It writes testdata/models/t5-simpletransformers and integration/testdata/payees.json.
"""

import json
import random
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizer_tiny import T5_IDS, sentencepiece_model

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "testdata/models/t5-simpletransformers"
PREFIX, STRIP = "normalize: ", "[^A-Za-z0-9 '-]+"
WORDS = {word: word.title() for word in ["ACME", "BAKERY", "CITY", "DOCK", "FUEL", "HOTEL", "NORTH", "PRINT", "TAXI"]}
WORDS |= {"LTD": "Ltd.", "&": "&", "CAFE": "Café", "O'NEIL": "O'Neil", "CO-OP": "Co-op", "24": "24"}
# Those of T5Args that predict reads, at their defaults but for max_length, and a few that it does not.
MODEL_ARGS: dict[str, Any] = {
    "model_class": "T5Model",
    "model_type": "t5",
    "model_name": "t5-small",
    "do_sample": False,
    "early_stopping": True,
    "length_penalty": 2.0,
    "max_length": 6,
    "max_seq_length": 128,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "skip_special_tokens": True,
    "top_k": None,
    "top_p": None,
    "eval_batch_size": 8,
    "fp16": True,
    "preprocess_inputs": True,
}


def payees(draw: random.Random, count: int) -> list[str]:
    return [" ".join(draw.sample(list(WORDS), draw.randint(1, 5))) for _ in range(count)]


def tidy(payee: str) -> str:
    return " ".join(WORDS[word] for word in payee.split())


def make_tokenizer(draw: random.Random) -> Any:
    texts = [line for payee in payees(draw, 300) for line in (PREFIX + payee, tidy(payee))] + ["GJQSVWZ 01356789"]
    options = T5_IDS | {"character_coverage": 1, "hard_vocab_limit": False}
    with tempfile.NamedTemporaryFile(suffix=".model") as file:
        Path(file.name).write_bytes(sentencepiece_model(texts, vocab_size=110, **options))
        return transformers.T5Tokenizer(file.name, extra_ids=2, legacy=True)


def train(tokenizer: Any, draw: random.Random) -> Any:
    sizes: dict[str, Any] = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_heads": 4, "num_layers": 1, "dropout_rate": 0}
    config = transformers.T5Config(vocab_size=len(tokenizer) + 3, num_decoder_layers=2, **sizes)
    config.decoder_start_token_id = 0
    model: Any = transformers.T5ForConditionalGeneration(config)
    steps = 900
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.02, total_steps=steps)
    for _ in range(steps):
        rows = payees(draw, 32)
        prompts, targets = [PREFIX + row for row in rows], [tidy(row) for row in rows]
        batch = tokenizer(prompts, text_target=targets, padding=True, return_tensors="pt")
        batch.labels[batch.labels == tokenizer.pad_token_id] = -100
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return model.eval()


def predict(tokenizer: Any, model: Any, texts: list[str], num_beams: int) -> list[dict[str, str]]:
    """The call that simpletransformers' T5Model.predict makes."""
    settings = {key: MODEL_ARGS[key] for key in ["length_penalty", "early_stopping", "repetition_penalty"]}
    inputs = tokenizer([PREFIX + text for text in texts], padding=True, return_tensors="pt")
    rows = model.generate(**inputs, num_beams=num_beams, max_new_tokens=MODEL_ARGS["max_length"], **settings).tolist()
    outputs = tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=True)
    return [
        {
            "output": output,
            "stripped": re.sub(STRIP, "", output),
            "finish_reason": "stop" if tokenizer.eos_token_id in ids else "length",
        }
        for output, ids in zip(outputs, rows, strict=True)
    ]


def main() -> None:
    if not transformers.__version__.startswith("4."):
        raise SystemExit("this needs transformers 4")
    torch.manual_seed(0)
    draw = random.Random(0)
    tokenizer = make_tokenizer(draw)
    model = train(tokenizer, draw)
    shutil.rmtree(FOLDER, ignore_errors=True)
    model.save_pretrained(FOLDER, safe_serialization=False)
    tokenizer.save_pretrained(FOLDER)
    (FOLDER / "model_args.json").write_text(json.dumps(MODEL_ARGS))

    model.config.num_layers = model.config.num_decoder_layers  # generate sizes its cache by the first
    # The slow class also trims what it decodes. The fast one does not, and is what transformers 5 keeps.
    tokenizer = transformers.T5TokenizerFast.from_pretrained(FOLDER)
    texts = sorted(set(payees(draw, 130)))
    rows = zip(texts, predict(tokenizer, model, texts, 1), predict(tokenizer, model, texts, 3), strict=True)
    lines = [json.dumps({"text": text, "greedy": greedy, "beams": beams}) for text, greedy, beams in rows]
    expected = ROOT / "integration/testdata/payees.json"
    expected.parent.mkdir(exist_ok=True)
    expected.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
