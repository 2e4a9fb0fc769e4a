"""Image processors with the published models' sizes, on the tiny checkpoints' tokenizers.

They are laid out as transformers 4 saves them. The tiny checkpoints have the layout of transformers 5.
"""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from picture_templates import TEMPLATES

TINY = Path(__file__).resolve().parent.parent / "testdata/models"
REPLACED = ["preprocessor_config.json", "processor_config.json", "chat_template.jinja"]


class Variant(NamedTuple):
    """A tiny checkpoint, with other files for its processor if any are given. config.json's keys are merged."""

    tiny: str
    files: dict[str, dict[str, Any]]

    def write(self, folder: Path) -> Path:
        left_out = ["*.safetensors", *(REPLACED if self.files else [])]
        shutil.copytree(TINY / self.tiny, folder, ignore=shutil.ignore_patterns(*left_out))
        for name, settings in self.files.items():
            kept = json.loads((folder / name).read_text()) if name == "config.json" else {}
            (folder / name).write_text(json.dumps(kept | settings))
        return folder


def square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def encoder(tiny: str, patch_size: int, **settings: Any) -> Variant:
    return Variant(tiny, {"config.json": {"patch_size": patch_size}, "preprocessor_config.json": settings})


def generator(tiny: str, kind: str, config: dict[str, Any], outer: dict[str, Any], **settings: Any) -> Variant:
    outer = outer | {"processor_class": f"{kind}Processor"}
    settings = {"image_processor_type": f"{kind}ImageProcessor", "processor_class": f"{kind}Processor"} | settings
    files = {"config.json": config, "preprocessor_config.json": settings, "processor_config.json": outer}
    family = json.loads((TINY / tiny / "config.json").read_text())["model_type"]
    if family in TEMPLATES:
        files["chat_template.json"] = {"chat_template": TEMPLATES[family]}
    return Variant(tiny, files)


def tower(patch_size: int, **settings: Any) -> dict[str, Any]:
    return {"vision_config": {"patch_size": patch_size} | settings}


def smolvlm(tile: int, tiles: int, patch_size: int, tokens: int, **settings: Any) -> Variant:
    sizes = {"size": {"longest_edge": tiles * tile}, "max_image_size": {"longest_edge": tile}}
    return generator("smolvlm", "Idefics3", tower(patch_size), {"image_seq_len": tokens}, **sizes, **settings)


BIT = {
    "image_processor_type": "BitImageProcessor",
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
PINPOINTS = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
PUBLISHED = {
    "ViT": encoder("vit-classify", 16, size=224),
    "DINOv2": encoder("dinov2-embed", 14, **BIT, size={"shortest_edge": 256}, crop_size=square(224)),
    "PaliGemma": generator(
        "paligemma",
        "PaliGemma",
        tower(14),
        {},
        image_processor_type="SiglipImageProcessor",
        size=square(224),
        image_seq_length=256,
        do_convert_rgb=None,
    ),
    "LLaVA-NeXT": generator(
        "llava-next",
        "LlavaNext",
        tower(14, image_size=336) | {"image_grid_pinpoints": PINPOINTS},
        {"patch_size": 14, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"},
        size={"shortest_edge": 336},
        crop_size=square(336),
        image_grid_pinpoints=PINPOINTS,
        aspect_ratio_setting="anyres",
    ),
    "Qwen2-VL": generator("qwen2-vl", "Qwen2VL", tower(14), {}, min_pixels=3136, max_pixels=12845056),
    "SmolVLM": smolvlm(512, 4, 16, 64),
}
