"""Runs `stoker run` over the images beside the checkout with published models, and compares with transformers.

Run from the top of the checkout: python reference/check_vision.py --stoker bin/stoker [classify] [embed] [generate]
Exits with 1 if a top label or a generated text differs, or an embedding's cosine is under 0.999.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from checks import new_parser, read, run_stoker
from fixtures import Row
from huggingface_hub import snapshot_download
from picture_images import load
from vision_reference import load_processor, prepare

MAX_NEW_TOKENS = 32


def encode(args: argparse.Namespace, name: str, auto: Any, rows: list[Row]) -> tuple[list[Row], torch.Tensor, Any]:
    """stoker's rows, then the reference's first output for all of them, and the model's config."""
    ours = run_stoker(args.stoker, name, rows, ["--image-column=image_path", "--precision", args.precision])
    model = auto.from_pretrained(name, dtype=torch.float32)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return ours, model(**processor([load(row["image_path"]) for row in rows], return_tensors="pt"))[0], model.config


def classify(args: argparse.Namespace, rows: list[Row]) -> bool:
    name = "google/vit-base-patch16-224"
    ours, logits, config = encode(args, name, transformers.AutoModelForImageClassification, rows)
    scores, labels = logits.softmax(-1).max(-1)
    same = sum(row["label"] == config.id2label[int(label)] for row, label in zip(ours, labels, strict=True))
    largest = (torch.tensor([row["score"] for row in ours]) - scores).abs().max()
    print(f"{name}: the same label on {same} of {len(rows)} images, with scores within {largest:.1e}")
    return same == len(rows)


def embed(args: argparse.Namespace, rows: list[Row]) -> bool:
    name = "facebook/dinov2-small"
    ours, states, _ = encode(args, name, transformers.AutoModel, rows)
    cosines = torch.cosine_similarity(torch.tensor([row["embedding"] for row in ours]), states[:, 0])
    worst = Path(rows[int(cosines.argmin())]["image_path"]).name
    print(
        f"{name}: over {len(rows)} images the mean cosine is {cosines.mean():.6f}, the least {cosines.min():.6f} ({worst})"
    )
    return bool(cosines.min() >= 0.999)


def generate(args: argparse.Namespace, rows: list[Row]) -> bool:
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    rows = [row for row in rows if Path(row["image_path"]).name in args.describe.split(",")]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for path in Path(snapshot_download(name, allow_patterns=["*.json", "merges.txt", "*.safetensors"])).iterdir():
            (folder / path.name).symlink_to(path)
        path = folder / "preprocessor_config.json"
        settings = json.loads(path.read_text()) | {"size": {"longest_edge": args.longest_edge}}
        path.unlink()
        path.write_text(json.dumps(settings))
        flags = ["--image-column=image_path", "--column=prompt", f"--max-new-tokens={MAX_NEW_TOKENS}"]
        ours = run_stoker(args.stoker, temporary, rows, [*flags, "--precision", args.precision])
        processor = load_processor(folder)
        model: Any = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    same = 0
    for row in ours:
        inputs = prepare(processor, [load(row["image_path"])], [row["prompt"]])
        tokens = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS)[0, inputs["input_ids"].shape[1] :]
        text = processor.decode(tokens, skip_special_tokens=True)
        same += text == row["output"]
        print(f"{row['image_path']}\n  stoker:       {row['output']!r}\n  transformers: {text!r}", file=sys.stderr)
    print(f"{name}: the same text on {same} of {len(rows)} images")
    return 0 < same == len(rows)


def main() -> None:
    checks = {check.__name__: check for check in (classify, embed, generate)}
    parser = new_parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(checks), metavar="TASK")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--images", type=Path, default=Path("../shared/data/images"))
    parser.add_argument("--describe", default="chelsea.png,tall.png,text.png", help="the images for generate")
    parser.add_argument("--longest-edge", type=int, default=1024, help="SmolVLM's own is 2048: up to 17 tiles")
    args = parser.parse_args()
    rows = [
        row | {"image_path": str(args.images.resolve() / row["image_path"])}
        for row in read(args.images / "prompts.jsonl")
    ]
    with torch.no_grad():
        results = [checks[task](args, rows) for task in args.tasks]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
