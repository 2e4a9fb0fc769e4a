"""The flags of `stoker run`, as keyword arguments. The program checks their values."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypedDict

Location = str | os.PathLike[str]


class FileOptions(TypedDict, total=False):
    """Those that mean nothing for a table."""

    input_format: str
    encoding: str
    separator: str
    escape: Literal["quote", "backslash"]
    unpack_limit: int
    format: str
    keep: list[str]
    raw_cells: bool
    rows_per_file: int
    overwrite: bool
    update: bool


class Options(FileOptions, total=False):
    """`stoker run --help` describes each one: `max_length` is `--max-length` there."""

    model: Location
    name: str
    task: Literal["embed", "classify", "ner", "qa", "rerank", "generate", "raw"]
    onnx: Location
    cache: Location
    adapter: Location
    upstream: str

    column: str
    pair_column: str
    template: str
    messages_column: str
    image_column: str
    limit: int

    attribution: bool
    fixed_vectors: bool
    as_: str
    usage: bool

    prefix: str
    prompt_name: str
    max_length: int
    long: Literal["truncate", "error"]
    split: int
    overlap: int

    query: str
    normalize: bool
    dimensions: int
    top_k: int
    raw_scores: bool
    max_answer_length: int
    allow_no_answer: bool
    aggregation: Literal["none", "simple", "first", "average", "max"]
    stride: int

    choices: list[str]
    hypothesis: str
    multi_label: bool
    json_schema: Mapping[str, Any] | Location

    system: str
    no_chat_template: bool
    stop: str | list[str]
    temperature: float
    top_p: float
    seed: int
    source_language: str
    target_language: str
    max_new_tokens: int
    min_new_tokens: int
    num_beams: int
    length_penalty: float
    repetition_penalty: float
    no_repeat_ngram_size: int
    strip: str

    max_pixels: int
    min_pixels: int

    device: str
    precision: Literal["fp32", "fp16", "bf16", "int8", "int4"]
    threads: int
    slice_tokens: int
    slice_timeout: str
    cache_memory: int | str
    onnxruntime: Location
    upstream_concurrency: int
    batch_tokens: int
    max_queue_depth: int
    no_dedupe: bool
    window: int
    keep_going: bool


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


NAMES = {flag(name): name for name in Options.__annotations__}


def check(names: Iterable[str]) -> None:
    for name in names:
        if name not in NAMES.values():
            hint = "".join(f": did you mean {near!r}?" for near in get_close_matches(name, NAMES.values(), 1))
            raise TypeError(f"run() has no option {name!r}{hint}")


def location(path: Location) -> str:
    return os.path.expanduser(path)


def arguments(options: Mapping[str, Any], folder: Path) -> list[str]:
    """Writes to the folder what the program reads only from a file."""
    words = []
    values: list[Any]
    for name, value in options.items():
        several = isinstance(value, Iterable) and not isinstance(value, str)
        if name == "json_schema" and isinstance(value, Mapping):
            values = [folder / "schema.json"]
            values[0].write_text(json.dumps(value), encoding="utf-8")
        elif name == "choices" and several:
            values = [json.dumps([str(choice) for choice in value])]
        elif name == "keep" and several:
            values = [str(column).replace(",", r"\,") for column in value] or [""]
        elif name == "stop" and several:
            values = list(value)
        elif several:
            raise TypeError(f"{name} takes one value, not a {type(value).__name__}")
        elif name in ("model", "adapter", "cache", "onnxruntime", "json_schema"):
            values = [location(value)]
        else:
            values = [value]
        words += [f"{flag(name)}={each}" for each in values]
    return words


def respell(message: str) -> str:
    """Names options as the caller does."""
    return re.sub(r"(?<![\w\"-])--[a-z-]+", lambda m: f"`{NAMES[m[0]]}`" if m[0] in NAMES else m[0], message)
