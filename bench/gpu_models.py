"""Models of published sizes with random weights, and PyTorch's way through the same jobs, for bench/gpu."""

import json
import random
import shutil
import string
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from common import ROOT
from PIL import Image
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

sys.path.append(str(ROOT / "reference"))
from vision_reference import prepare

Row = dict[str, str]


@dataclass
class Workload:
    """A tiny model's folder gives the tokenizer, and its config is made large."""

    name: str
    tiny: str
    auto: Any
    sizes: dict[str, Any]
    # rows is stoker's number. PyTorch is timed on some of them, in batches.
    rows: int
    peer_rows: int
    batch: int
    tokens: tuple[int, int]
    new_tokens: int = 0
    folder: Path = field(init=False)

    @property
    def reads_images(self) -> bool:
        return "vision_config" in self.sizes


def workloads(small: bool) -> list[Workload]:
    def size(full: int, least: int) -> int:
        return least if small else full

    def stack(width: int, layers: int, inner: int, **more: int) -> dict[str, int]:
        shape = {
            "hidden_size": size(width, 128),
            "num_hidden_layers": size(layers, 2),
            "intermediate_size": size(inner, 512),
        }
        return shape | {"num_attention_heads": size(width, 128) // 64} | more

    def decoder(width: int, layers: int, inner: int, key_heads: int, vocabulary: int) -> dict[str, int]:
        more = {"num_key_value_heads": size(key_heads, 1), "vocab_size": size(vocabulary, 1000)}
        return stack(width, layers, inner, head_dim=64, max_position_embeddings=8192, **more)

    t5 = {"d_model": size(768, 128), "d_kv": 64, "d_ff": size(3072, 512), "num_heads": size(12, 2)}
    t5 |= {"num_layers": size(12, 2), "num_decoder_layers": size(12, 2), "vocab_size": size(32128, 1000)}
    tower = stack(768, 12, 3072, image_size=size(512, 64), patch_size=16)
    pictures = {"vision_config": tower, "text_config": decoder(576, 30, 1536, 3, 49280), "scale_factor": 4}
    auto = transformers
    every = [
        Workload(
            "BERT, base-size",
            "bert-embed",
            auto.AutoModel,
            stack(768, 12, 3072, max_position_embeddings=512),
            60000,
            10000,
            512,
            (20, 400),
        ),
        Workload("T5, base-size", "t5", auto.AutoModelForSeq2SeqLM, t5, 20000, 2048, 512, (10, 40), 24),
        Workload(
            "Llama, 1B",
            "llama-generate",
            auto.AutoModelForCausalLM,
            decoder(2048, 16, 8192, 8, 128256),
            8000,
            1024,
            256,
            (30, 70),
            64,
        ),
        Workload("SmolVLM, 256M", "smolvlm", auto.AutoModelForImageTextToText, pictures, 800, 128, 32, (10, 30), 32),
    ]
    for w in every if small else []:
        w.rows, w.peer_rows, w.batch = (8 if w.new_tokens else 600), 8, 4
    return every


def edit_json(path: Path, change: Callable[[dict], Any]) -> None:
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


def make_model(w: Workload, work: Path, device: str) -> Any:
    w.folder = work / w.tiny
    shutil.copytree(ROOT / "testdata" / "models" / w.tiny, w.folder)

    def enlarge(config: dict) -> None:
        for key, value in w.sizes.items():
            config[key] = config[key] | value if isinstance(value, dict) else value

    def retile(processor: dict) -> None:
        tile = w.sizes["vision_config"]["image_size"]
        processor["image_seq_len"] = (tile // 16 // w.sizes["scale_factor"]) ** 2
        processor["image_processor"] |= {"size": {"longest_edge": 2 * tile}, "max_image_size": {"longest_edge": tile}}

    edit_json(w.folder / "config.json", enlarge)
    edit_json(w.folder / "tokenizer_config.json", lambda settings: settings.update(model_max_length=512))
    if w.reads_images:
        edit_json(w.folder / "processor_config.json", retile)
    elif w.new_tokens:  # the prompt is then the text alone
        (w.folder / "chat_template.jinja").unlink(missing_ok=True)
    torch.manual_seed(0)
    with torch.device(device):
        model = w.auto.from_config(transformers.AutoConfig.from_pretrained(w.folder), dtype=torch.float16).eval()
    model.save_pretrained(w.folder)
    return model.float() if device == "cpu" else model


def make_rows(w: Workload, work: Path) -> list[Row]:
    """Distinct texts, cut to their numbers of tokens, and distinct photos of several shapes."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(w.folder)
    draw, pixels = random.Random(0), np.random.default_rng(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8))) for _ in range(5000)]
    lengths = [draw.randint(*w.tokens) for _ in range(w.rows)]
    per_word = len(tokenizer(" ".join(words[:100]))["input_ids"]) / 100
    rows = [{"text": " ".join(draw.choices(words, k=round(length / per_word)))} for length in lengths]
    for i, row in enumerate(rows if w.reads_images else []):
        row["image"] = str(work / f"{i}.jpg")
        blotches = Image.fromarray(pixels.integers(0, 256, (12, 16, 3), dtype=np.uint8))
        blotches.resize(draw.choice([(640, 480), (480, 640), (800, 300)])).save(row["image"])
    return rows


def load_processor(folder: Path) -> Any:
    """AutoProcessor insists on torchvision, which must match the machine's PyTorch, and so cannot be packed."""
    return transformers.Idefics3Processor(
        Idefics3ImageProcessorPil.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder, padding_side="left"),
        image_seq_len=json.loads((folder / "processor_config.json").read_text())["image_seq_len"],
        chat_template=(folder / "chat_template.jinja").read_text(),
    )


@torch.inference_mode()
def run_pytorch(w: Workload, model: Any, rows: list[Row]) -> tuple[float, torch.Tensor | None]:
    """The rows a second in batches sorted by length, after one batch to warm up, and an encoder's vectors."""
    processor: Any = (
        load_processor(w.folder) if w.reads_images else transformers.AutoTokenizer.from_pretrained(w.folder)
    )
    if w.tiny == "llama-generate":
        processor.padding_side, processor.pad_token = "left", processor.pad_token or processor.eos_token

    def compute(batch: list[Row]) -> torch.Tensor:
        texts = [row["text"] for row in batch]
        if w.reads_images:
            inputs = prepare(processor, [Image.open(row["image"]) for row in batch], texts).to(model.dtype)
        else:
            inputs = processor(texts, padding=True, truncation=True, return_tensors="pt", return_token_type_ids=False)
        inputs = inputs.to(model.device)
        if w.new_tokens:
            return model.generate(**inputs, min_new_tokens=w.new_tokens, max_new_tokens=w.new_tokens).cpu()
        mask = inputs["attention_mask"].unsqueeze(-1)
        return ((model(**inputs)[0].float() * mask).sum(1) / mask.sum(1)).cpu()

    compute(rows[: w.batch])
    started = time.time()
    order = np.argsort([-len(row["text"]) for row in rows])
    results = [compute([rows[i] for i in order[at : at + w.batch]]) for at in range(0, len(rows), w.batch)]
    return len(rows) / (time.time() - started), None if w.new_tokens else torch.cat(results)[np.argsort(order)]
