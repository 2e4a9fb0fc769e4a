"""Compares stoker with transformers on images, file in to file out, on the same cores: bench/run vision"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import common
import pyarrow as pa
import torch
import transformers
from common import CORES, model_folder, print_table, read_table, run_job, spread, write_table
from PIL import ImageOps
from transformers.image_utils import load_image

CLASSIFIER, GENERATOR = "google/vit-base-patch16-224", "HuggingFaceTB/SmolVLM-256M-Instruct"
# transformers drops an alpha channel and clips 16 bits, so it would be looking at another picture.
UNLIKE = {"alpha.png", "gray16.png"}
# Width over height, taken in turn.
SHAPES = [3 / 2, 1 / 3, 5 / 2, 2 / 3, 3, 2 / 5]
PROMPTS = ["Describe this image in detail.", "What is in this image?", "Write a caption for this image."]

Rows = list[dict[str, str]]
# A contender turns an input file into one answer for each row, and gives the seconds that took after its start-up.
Contender = Callable[[Path], tuple[list[str], float]]


def stoker(model: Path, column: str, *flags: str) -> Contender:
    def run(source: Path) -> tuple[list[str], float]:
        output = source.with_name("out.jsonl")
        report = run_job(source, output, model, "--image-column=image", "--no-dedupe", *flags)
        return read_table(output)[column].to_pylist(), report["seconds"]

    return run


def peer(compute: Callable[[Rows], list[str]]) -> Contender:
    def run(source: Path) -> tuple[list[str], float]:
        started, table = time.time(), read_table(source)
        with torch.inference_mode():
            answers = compute(table.to_pylist())
        write_table(table.append_column("answer", pa.array(answers)), source.with_name("out.jsonl"))
        return answers, time.time() - started

    return run


def race(title: str, rows: Rows, folder: Path, contenders: dict[str, Contender], rounds: int, least: float) -> None:
    """The first contender is the reference. Every other in fp32 must give its answer on the least share of rows."""
    source = write_table(pa.Table.from_pylist(rows), folder / "rows.jsonl")
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    same: dict[str, int] = {}
    reference: list[str] = []
    for _, (name, run) in itertools.product(range(rounds), contenders.items()):
        answers, seconds = run(source)
        reference = reference or answers
        same[name] = sum(got == want for got, want in zip(answers, reference, strict=True))
        rates[name].append(60 * len(rows) / seconds)
        print(f"{name}: {seconds:.1f} s, {same[name]} of {len(rows)} answers the same", file=sys.stderr)
        if "int8" not in name and same[name] < least * len(rows):
            sys.exit(f"{name} disagrees with the reference:\n{answers}\n{reference}")
    base = statistics.median(next(iter(rates.values())))
    print_table(
        [f"{title}, {len(rows)} rows", "rows a minute", "speed", "same answers"],
        ([name, spread(r), f"{statistics.median(r) / base:.2f}x", str(same[name])] for name, r in rates.items()),
    )


def photos(args: argparse.Namespace) -> list[Path]:
    return sorted(
        path.resolve() for path in args.images.iterdir() if path.suffix != ".jsonl" and path.name not in UNLIKE
    )


def classify(args: argparse.Namespace, model: Path, folder: Path) -> None:
    processor = transformers.AutoImageProcessor.from_pretrained(model)
    network = transformers.AutoModelForImageClassification.from_pretrained(model, dtype=torch.float32)
    with torch.inference_mode():
        network(**processor(load_image(str(photos(args)[0])), return_tensors="pt"))

    def collate(rows: Rows) -> torch.Tensor:
        return processor([load_image(row["image"]) for row in rows], return_tensors="pt")["pixel_values"]

    def loop(rows: Any) -> list[str]:
        batches = torch.utils.data.DataLoader(rows, args.batch, num_workers=CORES, collate_fn=collate)
        return [network.config.id2label[int(i)] for pixels in batches for i in network(pixels).logits.argmax(-1)]

    contenders = {"PyTorch DataLoader loop": peer(loop)}
    contenders |= {f"stoker-{p}": stoker(model, "label", "--precision", p) for p in args.precisions.split(",")}
    rows = [{"image": str(path)} for path in itertools.islice(itertools.cycle(photos(args)), args.classify_rows)]
    race(CLASSIFIER, rows, folder, contenders, args.rounds, least=1)


def shaped_rows(args: argparse.Namespace, folder: Path) -> Rows:
    """Photos cut to different shapes. They are saved as PNG, which every decoder reads alike."""
    rows = []
    distinct = [path for path in photos(args) if not path.match("Landscape_[2-8].jpg")]  # one photo, turned eight ways
    for i in range(args.generate_rows):
        path, shape, prompt = distinct[i % len(distinct)], SHAPES[i % len(SHAPES)], PROMPTS[i % len(PROMPTS)]
        size = round(900 * min(1, shape)), round(900 / max(1, shape))
        ImageOps.fit(load_image(str(path)), size).save(folder / f"{i}.png")
        rows.append({"image": str(folder / f"{i}.png"), "prompt": prompt})
    return rows


def generate(args: argparse.Namespace, published: Path, folder: Path) -> None:
    model = folder / "smolvlm"
    model.mkdir()
    for path in published.iterdir():
        if path.name == "preprocessor_config.json":
            settings = json.loads(path.read_text()) | {"size": {"longest_edge": args.longest_edge}}
            (model / path.name).write_text(json.dumps(settings))
        else:
            (model / path.name).symlink_to(path)
    processor = transformers.AutoProcessor.from_pretrained(model, padding_side="left")
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    network: Any = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32)
    network.generate(**processor(text="warm up", return_tensors="pt"), max_new_tokens=2)

    def loop(size: int, rows: Rows) -> list[str]:
        answers = []
        for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
            turns = [
                [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": r["prompt"]}]}] for r in batch
            ]
            texts = processor.apply_chat_template(turns, add_generation_prompt=True)
            images = [[load_image(row["image"])] for row in batch]
            inputs = processor(images=images, text=texts, padding=True, return_tensors="pt")
            tokens = network.generate(**inputs, max_new_tokens=args.max_new_tokens)[:, inputs["input_ids"].shape[1] :]
            answers += processor.batch_decode(tokens, skip_special_tokens=True)
        return answers

    contenders = {f"transformers, batches of {size}": peer(partial(loop, size)) for size in (1, args.batch)}
    flags = ["--column=prompt", f"--max-new-tokens={args.max_new_tokens}"]
    contenders |= {f"stoker-{p}": stoker(model, "output", "--precision", p, *flags) for p in args.precisions.split(",")}
    race(GENERATOR, shaped_rows(args, folder), folder, contenders, args.rounds, least=0.75)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", default="classify,generate")
    parser.add_argument("--precisions", default="fp32", help="of stoker, such as fp32,int8")
    parser.add_argument("--classify-rows", type=int, default=72)
    parser.add_argument("--generate-rows", type=int, default=12)
    parser.add_argument("--longest-edge", type=int, default=1024, help="SmolVLM's own is 2048: up to 17 tiles")
    parser.add_argument("--max-new-tokens", type=int, default=128)
    parser.add_argument("--batch", type=int, default=8, help="rows in a peer's batch")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--images", type=Path, default=common.DATA.parent / "images")
    args = parser.parse_args()
    known = {"classify": (classify, CLASSIFIER), "generate": (generate, GENERATOR)}
    chosen = [known[name] for name in args.workloads.split(",")]
    models = [model_folder(model, "model.safetensors", "merges.txt") for _, model in chosen]
    if not common.is_offline():
        common.warm_caches(common.ROOT / "testdata" / "models" / "bert-classify")  # fetches ONNX Runtime
    common.go_offline()
    for (workload, _), model in zip(chosen, models, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            workload(args, model, Path(folder))


if __name__ == "__main__":
    main()
