"""Records what Pillow and the Hugging Face processors give, for the tests of internal/model/picture.

Run: python reference/picture_expected.py [--shapes N]
It needs the hub and ../shared. Pixels and ids are kept as digests, but for the few pixels of the files that it makes.
"""

import argparse
import base64
import hashlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import picture_images
import torch
import transformers
from huggingface_hub import snapshot_download
from picture_models import BIT, PUBLISHED, Variant, encoder, smolvlm
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
TESTDATA = ROOT / "internal/model/picture/testdata"
SHARED = ROOT.parent / "shared/data/images"
HUB = ["google/vit-base-patch16-224", "facebook/dinov2-small", "HuggingFaceTB/SmolVLM-256M-Instruct"]

SHAPES = [(1, 1), (3, 2), (42, 70), (224, 224), (336, 672), (641, 479), (333, 1000), (1500, 200), (13, 1400), (900, 4)]
PROMPTS = ["What is this?", "", " spaces and a newline \n", "Größe? 猫 🐈", "a <b>tag</b> and {{ braces }}"]
RESIZES = [(64, 48, 17, 13), (17, 13, 64, 48), (50, 7, 9, 31), (9, 200, 8, 11), (30, 20, 30, 9), (30, 21, 45, 21)]
RESIZES += [(1, 1, 5, 4), (7, 5, 1, 1), (40, 60, 30, 40), (40, 60, 30, 39), (12, 12, 6, 8)]
ODD = {
    "padded crop": encoder("dinov2-embed", 4, **BIT, size=13, crop_size={"height": 16, "width": 20}, resample=0),
    "feature extractor": encoder("vit-embed", 4, feature_extractor_type="ViTFeatureExtractor", size=[12, 8]),
    "not normalized": encoder("vit-embed", 4, size=8, do_normalize=False, rescale_factor=0.5, resample=4),
    "not split": smolvlm(16, 3, 4, 4, do_image_splitting=False, image_mean=0.25),
    "smaller than a tile": smolvlm(16, 1, 4, 4),
}


def digest(values: Any, dtype: Any) -> str:
    return hashlib.sha256(np.asarray(values).astype(dtype).tobytes()).hexdigest()[:10]


def save(name: str, records: list[dict[str, Any]]) -> None:
    (TESTDATA / name).write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def record_files() -> None:
    shutil.rmtree(TESTDATA / "files", ignore_errors=True)
    (TESTDATA / "files").mkdir(parents=True)
    readable = dict([*picture_images.kinds(), *picture_images.orientations()])
    for name, data in [*readable.items(), *picture_images.unsupported()]:
        (TESTDATA / "files" / name).write_bytes(data)
    records = []
    for name, data in readable.items():
        image = picture_images.load(io.BytesIO(data))
        records.append({"name": name, "size": image.size, "pixels": base64.b64encode(image.tobytes()).decode()})
    save("files.jsonl", records)


def record_resizes() -> None:
    records = []
    for resample in range(6):
        for sizes in RESIZES:
            resized = picture_images.generated(*sizes[:2]).resize(sizes[2:], resample)
            records.append({"filter": resample, "sizes": sizes, "pixels": digest(resized, np.uint8)})
    save("resizes.jsonl", records)


class Reference:
    """A folder's processor, with its outputs rearranged as stoker's arrays."""

    def __init__(self, folder: Path, backend: str = "pil", **options: int) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.images = transformers.AutoImageProcessor.from_pretrained(folder, backend=backend, **options)
        self.processor = None
        if "vision_config" in self.config:
            self.processor = transformers.AutoProcessor.from_pretrained(folder)
            self.processor.image_processor = self.images
        self.rescale = self.images.rescale_factor if self.images.do_rescale else 1
        mean, std = (self.images.image_mean, self.images.image_std) if self.images.do_normalize else (0, 1)
        self.mean, self.std = np.broadcast_to(mean, 3), np.broadcast_to(std, 3)

    def text(self, prompt: str) -> str:
        """The prompt before its image token is expanded. PaliGemma's processor finishes its own."""
        if self.processor is None or not self.processor.chat_template:
            return "<image>" + prompt
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        return str(self.processor.apply_chat_template([turn], add_generation_prompt=True))

    def run(self, image: Image.Image, prompt: str) -> Any:
        if self.processor is None:
            return self.images(images=[image], return_tensors="pt")
        return self.processor(images=[[image]], text=[self.text(prompt)], return_tensors="pt")

    def pixels(self, inputs: Any) -> np.ndarray:
        """The normalized values, as the bytes that they were."""
        values = inputs["pixel_values"].numpy()
        if "image_grid_thw" in inputs:
            frames = values.reshape(len(values), 3, -1, self.images.patch_size, self.images.patch_size)
            assert (frames == frames[:, :, :1]).all()
            values = frames[:, :, 0]
        assert "pixel_attention_mask" not in inputs or inputs["pixel_attention_mask"].all()
        tiles = values.reshape(-1, *values.shape[-3:]).transpose(0, 2, 3, 1)
        return np.round((tiles * self.std + self.mean) / self.rescale).astype(np.uint8)

    def arrays(self, inputs: Any) -> Iterator[tuple[str, Any]]:
        if "input_ids" in inputs:
            yield "ids", inputs["input_ids"][0]
        yield "pixels", self.pixels(inputs)
        if "image_sizes" in inputs:
            yield "image_sizes", inputs["image_sizes"]
            yield "feature_order", self.feature_order(inputs)
        if "image_grid_thw" in inputs:
            yield "image_grid_thw", (grid := inputs["image_grid_thw"])
            places = np.indices(grid[0, 1:].tolist())
            yield "patch_positions", self.images.patchify(places, 1, self.images.merge_size, 1)[0]
            model = transformers.Qwen2VLModel.__new__(transformers.Qwen2VLModel)
            model.__dict__["config"] = transformers.Qwen2VLConfig()
            yield "positions", model.get_rope_index(inputs["input_ids"], inputs["mm_token_type_ids"], grid)[0][:, 0].T

    def feature_order(self, inputs: Any) -> Any:
        """The model packs features that are their own numbers."""
        tower = SimpleNamespace(**self.config["vision_config"])
        config = SimpleNamespace(vision_config=tower, image_grid_pinpoints=self.config["image_grid_pinpoints"])
        tiles, patches = inputs["pixel_values"].shape[1], (tower.image_size // tower.patch_size) ** 2
        numbers = torch.arange(tiles * patches).view(tiles, patches, 1)
        pack: Any = transformers.LlavaNextModel.pack_image_features
        packed, _ = pack(
            SimpleNamespace(config=config), [numbers], inputs["image_sizes"], "default", torch.tensor([-1])
        )
        return packed[0][:, 0]

    def summary(self, image: Image.Image, prompt: str, exact: bool) -> str:
        try:
            inputs = self.run(image, prompt)
        except ValueError as error:
            assert "aspect ratio" in str(error)
            return "refused"
        parts = []
        for name, values in self.arrays(inputs):
            content = digest(values, np.uint8 if name == "pixels" else "<i4") if exact or name != "pixels" else ""
            parts.append(f"{name}[{' '.join(map(str, values.shape))}]{content}")
        return " ".join(parts)


def record_model(name: str, folder: Path, shapes: list[Any], shared: bool, **options: int) -> dict[str, Any]:
    reference = Reference(folder, "pil", **options)
    rows: list[dict[str, Any]] = []
    for i, shape in enumerate(shapes):
        prompt = PROMPTS[i % len(PROMPTS)]
        want = reference.summary(picture_images.generated(*shape), prompt, exact=True)
        rows.append({"size": shape, "prompt": prompt, "want": want})
    for line in (SHARED / "prompts.jsonl").read_text().splitlines() if shared else []:
        row = json.loads(line)
        file = SHARED / row["image_path"]
        want = reference.summary(picture_images.load(file), row["prompt"], exact=file.suffix != ".jpg")
        rows.append({"shared": file.name, "want": want})
    pixels = {"rescale": reference.rescale, "mean": reference.mean.tolist(), "std": reference.std.tolist()}
    chat = reference.text(PROMPTS[2]) if reference.processor and reference.processor.chat_template else None
    return {"name": name, "options": options, "pixels": pixels, "chat": chat, "rows": rows}


def record_models(count: int) -> None:
    random = np.random.default_rng(0)
    small = [(1, 1), (12, 20), (16, 16), *np.exp(random.uniform(0.5, 5.5, (count, 2))).astype(int).tolist()]
    tiny = ["vit-embed", "dinov2-embed", "paligemma", "llava-next", "qwen2-vl", "smolvlm"]
    cases: list[tuple[str, Variant, list[Any], dict[str, int]]] = [
        *((name, Variant(name, {}), small, {}) for name in tiny),
        *((name, variant, small[:8], {}) for name, variant in ODD.items()),
        *((name, variant, SHAPES, {}) for name, variant in PUBLISHED.items()),
        ("most pixels", PUBLISHED["Qwen2-VL"], SHAPES, {"max_pixels": 50_000}),
        ("under the least", PUBLISHED["Qwen2-VL"], SHAPES, {"max_pixels": 1000}),
        ("both bounds", Variant("qwen2-vl", {}), small, {"min_pixels": 900, "max_pixels": 1500}),
    ]
    records = []
    for name, variant, shapes, options in cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = variant.write(Path(scratch) / "model")
            records.append(record_model(name, folder, shapes, name in PUBLISHED, **options) | variant._asdict())
    for name in HUB:
        folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.txt"], ignore_patterns=["*/*"]))
        records.append(record_model(name, folder, SHAPES[1::3], shared=False))
    save("models.jsonl", records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=20, help="how many random shapes each tiny checkpoint is given")
    args = parser.parse_args()
    record_files()
    record_resizes()
    record_models(args.shapes)


if __name__ == "__main__":
    main()
