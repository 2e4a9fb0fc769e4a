"""How transformers is asked about an image, for the scripts that compare stoker with it."""

from pathlib import Path
from typing import Any

import transformers
from PIL import Image


def load_processor(folder: Path) -> Any:
    """It resizes with Pillow, as the models were trained, and not with torchvision."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    processor.tokenizer.padding_side = "left"
    return processor


def prepare(processor: Any, images: list[Image.Image], prompts: list[str]) -> Any:
    """Each row is one user turn: the image, then the text. PaliGemma has no chat template."""
    texts = ["<image>" + prompt for prompt in prompts]
    if processor.chat_template:
        turns = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": p}]}] for p in prompts]
        texts = processor.apply_chat_template(turns, add_generation_prompt=True)
    inputs = processor(images=[[image] for image in images], text=texts, padding=True, return_tensors="pt")
    inputs.pop("labels", None)
    return inputs
