"""Saves the tiny random-weight image models under testdata/models, and the images under testdata/images.

Run from the top of the checkout: python reference/vision_models.py
A folder that exists is kept. Delete it to make it anew, and then run vision_expected.py.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from fixtures import ROOT
from picture_templates import TEMPLATES
from PIL import Image
from tiny_models import PRINTABLE, byte_bpe, randomize, trained
from tokenizers import models, pre_tokenizers, trainers

IMAGES = Path("testdata/images")
SHAPES = {"wide": (53, 22), "tall": (19, 61), "square": (40, 40), "small": (9, 7), "photo": (64, 48)}

TILE, PATCH = 16, 4
TOWER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": TILE, "patch_size": PATCH}
DECODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
DECODER |= {"intermediate_size": 40, "max_position_embeddings": 512}
LABELS = {"id2label": dict(enumerate(["cat", "cup", "rocket"])), "label2id": {"cat": 0, "cup": 1, "rocket": 2}}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
MERGES = 40
# With these, every row of vision_expected.py has an output of its own, and some stop before the limit.
SEEDS = {"paligemma": 0, "llava-next": 14, "qwen2-vl": 8, "smolvlm": 18}


def save_images() -> None:
    """Blotches of colour, so that no patch looks like another after a resize."""
    IMAGES.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for name, (width, height) in SHAPES.items():
        blotches = Image.fromarray(rng.integers(0, 256, (height // 4 + 2, width // 4 + 2, 3), dtype=np.uint8))
        blotches.resize((width, height), Image.Resampling.NEAREST).save(IMAGES / f"{name}.png", optimize=True)


def save_model(auto: Any, config: Any, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    model = auto.from_config(config)
    randomize(model, f"{folder.name}{SEEDS.get(folder.name, '')}")
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() > 3:  # the patches must not drown their positions
                parameter *= 2 * parameter[0].numel() ** -0.5
            elif "embed_tokens" in name:  # loud enough to vary the outputs, unless each token would predict itself
                parameter *= 0.15 if config.model_type == "paligemma" else 4
        if model.can_generate():
            model.lm_head.weight[model.generation_config.eos_token_id] *= 2
    model.to(dtype).save_pretrained(folder)


def vit(folder: Path, classify: bool) -> None:
    """The embedder's images are not square, and its attention has no biases."""
    height, width = (TILE, TILE) if classify else (TILE, TILE + PATCH)
    settings: dict[str, Any] = LABELS if classify else {"image_size": [height, width], "qkv_bias": False}
    config = transformers.AutoConfig.for_model("vit", **TOWER | settings, intermediate_size=40)
    save_model(transformers.AutoModelForImageClassification if classify else transformers.AutoModel, config, folder)
    transformers.ViTImageProcessorPil(size={"height": height, "width": width}).save_pretrained(folder)


def dinov2(folder: Path, classify: bool) -> None:
    """Its positions are for a larger image than the crop. The classifier has the giant model's SwiGLU."""
    settings: dict[str, Any] = LABELS | {"use_swiglu_ffn": True} if classify else {}
    config = transformers.AutoConfig.for_model("dinov2", **TOWER | {"image_size": 7 * PATCH} | settings)
    save_model(transformers.AutoModelForImageClassification if classify else transformers.AutoModel, config, folder)
    crop = {"height": TILE, "width": TILE}
    transformers.BitImageProcessorPil(size={"shortest_edge": 18}, crop_size=crop, **IMAGENET).save_pretrained(folder)


def piece_bpe(special: list[str]) -> dict[str, Any]:
    """A vocabulary in SentencePiece's manner, with bytes to fall back on."""
    trainer = trainers.BpeTrainer(
        vocab_size=len(PRINTABLE) + MERGES, initial_alphabet=PRINTABLE, limit_alphabet=95, show_progress=False
    )
    model = trained(models.BPE(), trainer, pre_tokenizers.Metaspace())
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    return {"vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": [tuple(m) for m in model["merges"]]}


def byte_tokenizer(kind: Any, special: list[str], **roles: str) -> Any:
    tokenizer = kind(**byte_bpe(["<|endoftext|>", "<|im_start|>", *special]), **roles)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", *special]})
    return tokenizer


def decoder(tokenizer: Any, **settings: Any) -> dict[str, Any]:
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    return DECODER | ids | {"vocab_size": len(tokenizer)} | settings


def save_generator(folder: Path, config: Any, processor: Any, dtype: torch.dtype = torch.bfloat16) -> None:
    save_model(transformers.AutoModelForImageTextToText, config, folder, dtype)
    processor.save_pretrained(folder)
    processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def paligemma(folder: Path) -> None:
    pieces = piece_bpe(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"])
    tokenizer, plain = (transformers.GemmaTokenizer(**pieces, add_bos_token=True) for _ in range(2))
    for each in (tokenizer, plain):
        each.add_special_tokens({"additional_special_tokens": ["<image>"]})
    config = transformers.PaliGemmaConfig(
        vision_config=TOWER | {"intermediate_size": 40, "vision_use_head": False},
        text_config=decoder(tokenizer, num_key_value_heads=1, head_dim=16),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vocab_size=len(tokenizer),
        projection_dim=DECODER["hidden_size"],
        hidden_size=DECODER["hidden_size"],
    )
    images = transformers.SiglipImageProcessorPil(
        size={"height": TILE, "width": TILE}, image_seq_length=(TILE // PATCH) ** 2
    )
    save_generator(folder, config, transformers.PaliGemmaProcessor(images, tokenizer))
    # The processor has added 1,152 location tokens, as it does whenever it is loaded.
    plain.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def llava_next(folder: Path) -> None:
    tokenizer = transformers.LlamaTokenizer(**piece_bpe(["<unk>", "<s>", "</s>"]), add_bos_token=True)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"], "pad_token": "<pad>"})
    grids = [[TILE * rows, TILE * columns] for rows, columns in [(1, 2), (2, 1), (2, 2), (3, 1), (1, 3)]]
    config = transformers.LlavaNextConfig(
        vision_config=TOWER | {"intermediate_size": 40, "num_hidden_layers": 3},
        text_config=decoder(tokenizer, model_type="mistral", sliding_window=None),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_grid_pinpoints=grids,
    )
    images = transformers.LlavaNextImageProcessorPil(
        size={"shortest_edge": TILE}, crop_size={"height": TILE, "width": TILE}, image_grid_pinpoints=grids
    )
    processor = transformers.LlavaNextProcessor(
        images,
        tokenizer,
        patch_size=PATCH,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATES["llava_next"],
    )
    save_generator(folder, config, processor, torch.float16)


def qwen2_vl(folder: Path) -> None:
    marks = {"vision_start": "vision_start", "vision_end": "vision_end", "image": "image_pad", "video": "video_pad"}
    special = ["<|im_end|>", *(f"<|{mark}|>" for mark in marks.values())]
    tokenizer = byte_tokenizer(transformers.Qwen2Tokenizer, special, eos_token="<|im_end|>")
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    tower = {"depth": 2, "embed_dim": 16, "num_heads": 2, "mlp_ratio": 2, "patch_size": PATCH}
    config = transformers.Qwen2VLConfig(
        vision_config=tower | {"hidden_size": DECODER["hidden_size"]},
        text_config=decoder(tokenizer, num_attention_heads=2, num_key_value_heads=1, rope_parameters=rope),
        **{f"{role}_token_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for role, mark in marks.items()},
    )
    images = transformers.Qwen2VLImageProcessorPil(patch_size=PATCH, size={"shortest_edge": 256, "longest_edge": 2048})
    videos = transformers.Qwen2VLVideoProcessor()
    processor = transformers.Qwen2VLProcessor(images, tokenizer, videos, chat_template=TEMPLATES["qwen2_vl"])
    save_generator(folder, config, processor)


def smolvlm(folder: Path) -> None:
    """As in the 2B model, the tile is not a whole number of patches."""
    tile = TILE + 2
    places = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
    special = ["<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>", *places]
    roles = {"bos_token": "<|im_start|>", "eos_token": "<end_of_utterance>", "pad_token": "<|endoftext|>"}
    tokenizer = byte_tokenizer(transformers.GPT2Tokenizer, special, **roles)
    config = transformers.Idefics3Config(
        vision_config=TOWER | {"intermediate_size": 40, "image_size": tile},
        text_config=decoder(tokenizer),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 3 * tile}, max_image_size={"longest_edge": tile}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATES["idefics3"])
    save_generator(folder, config, processor)


def main() -> None:
    save_images()
    for encoder in (vit, dinov2):
        for head in ("embed", "classify"):
            if not (folder := ROOT / f"{encoder.__name__}-{head}").exists():
                encoder(folder, head == "classify")
    for generator in (paligemma, llava_next, qwen2_vl, smolvlm):
        if not (folder := ROOT / generator.__name__.replace("_", "-")).exists():
            generator(folder)


if __name__ == "__main__":
    main()
