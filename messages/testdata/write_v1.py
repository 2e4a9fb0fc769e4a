"""Writes the fixtures that pin format version 1, with an encoder other than stoker's.

Run it with msgpack installed: python messages/testdata/write_v1.py. A file in v1/ never changes once released.
"""

import base64
import json
import struct
from pathlib import Path
from typing import Any

import msgpack

DTYPES = {"bool": "?", "uint8": "B", "int32": "i", "int64": "q", "float16": "e", "float32": "f", "float64": "d"}


def tensor(dtype: str, shape: list[int], values: list[Any]) -> dict[str, Any]:
    return {"dtype": dtype, "shape": shape, "data": struct.pack(f"<{len(values)}{DTYPES[dtype]}", *values)}


OPTIONS = {
    "prefix": "q: ",
    "prompt_name": "query",
    "max_length": 128,
    "long": "error",
    "normalize": False,
    "dimensions": 2,
    "top_k": 1,
    "raw_scores": True,
    "aggregation": "first",
    "stride": 0,
    "max_new_tokens": 32,
    "min_new_tokens": 0,
    "num_beams": 4,
    "length_penalty": 0.5,
    "repetition_penalty": 1.25,
    "no_repeat_ngram_size": 0,
    "strip": "[^a-z]+",
    "max_pixels": 200704,
    "min_pixels": 3136,
}
HEADER = {"run": "r1", "model": "org/model", "options": OPTIONS, "rows": [7, 3]}
SCHEMA: list[dict[str, Any]] = [
    {"name": "label", "type": "text"},
    {"name": "score", "type": "number"},
    {"name": "embedding", "type": "tensor", "dtype": "float32", "rank": 1},
    {"name": "scores", "type": "scores"},
    {"name": "entities", "type": "entities"},
]
CELLS: dict[str, Any] = {
    "label": "spam",
    "score": 0.75,
    "embedding": tensor("float32", [2], [0.5, -2]),
    "scores": [{"label": "spam", "score": 0.75}],
    "entities": [{"label": "LOC", "text": "Köln", "start": 3, "end": 7, "score": 0.5}],
}
ORIGIN = {"worker": "host-abcde", "device": "cuda:0", "batch": "b1"}
JOB = {"id": "nightly", "model": "org/model", "input": ["gs://b/in/*.csv"], "output": "gs://b/out/", "max_length": 128}
FILE_FLAGS = {
    "input_format": "csv",
    "encoding": "windows-1252",
    "separator": ";",
    "column": "body",
    "pair_column": "answer",
    "image_column": "path",
    "template": "{title}",
    "format": "parquet",
    "keep": ["id"],
    "raw_cells": True,
    "rows_per_file": 1000,
    "attribution": True,
    "overwrite": True,
    "report": "report.json",
    "no_dedupe": True,
    "window": 16,
    "keep_going": True,
}
FULL_JOB = {**JOB, "name": "model", **FILE_FLAGS, **OPTIONS}
SHARD = {"server": "host-fghij", "run": "r1", "rows": 500, "progress": 0.5, "waiting": "no worker", "takeovers": 1}
REQUEST = {"model": "org/model", "texts": ["in Köln", ""], "pairs": ["a", "b"], "options": OPTIONS, "timeout_ms": 500}
IMAGES = [b"\x89PNG", b"\xff\xd8\xff"]
NOTICES = ["sampling is not followed"]
FAILURE = {"error": {"code": "overloaded", "message": "try again"}}


def reply(**cells: Any) -> dict[str, Any]:
    return {
        "results": [{**CELLS, **cells, "truncated": True}, {"error": "too long"}],
        "schema": SCHEMA,
        "model": "org/model",
        "fingerprint": "f1",
        "notices": NOTICES,
        "origin": ORIGIN,
        "tokens": 9,
        "queue_seconds": 0.125,
        "compute_seconds": 0.25,
    }


FIXTURES: dict[str, dict[str, Any]] = {
    "chunk.msgpack": {
        **HEADER,
        "parts": {"text": True, "pair": True, "image": True},
        "texts": ["in Köln", ""],
        "pairs": ["a", "b"],
        "images": IMAGES,
    },
    "batch.msgpack": {
        **HEADER,
        "preprocessing": "p1",
        "inputs": [
            {
                "name": "input_ids",
                "tensor": tensor("int32", [3, 2], [1, 2, 3, 0, 4, 0]),
                "row_splits": [0, 2, 3],
                "lengths": [2, 1, 1],
            },
            {"name": "pixels", "tensor": tensor("uint8", [3, 2], [0, 1, 2, 3, 4, 255]), "row_splits": [0, 1, 3]},
            *({"name": dtype, "tensor": tensor(dtype, [2], [0, 1])} for dtype in DTYPES),
        ],
        "extra": [b"\x01", b"\x02"],
        "truncated": [True, False],
        "loads": [196, 392],
    },
    "result.msgpack": {
        "run": "r1",
        "fingerprint": "f1",
        "schema": SCHEMA,
        "notices": NOTICES,
        "rows": [7, 3],
        "outcomes": [
            {"values": [{column["type"]: CELLS[column["name"]]} for column in SCHEMA], "truncated": True},
            {"error": "too long"},
        ],
        "origin": ORIGIN,
        "cost": {"tokens": 4, "padding": 2, "busy_seconds": 0.25},
    },
    "result.refusal.msgpack": {
        "run": "r1",
        "refusal": "the job names another model",
        "rows": [],
        "outcomes": [],
        "origin": {"worker": "host-abcde", "device": "", "batch": ""},
        "cost": {"tokens": 0, "padding": 0, "busy_seconds": 0.0},
    },
    "request.json": {**REQUEST, "images": [base64.b64encode(image).decode() for image in IMAGES]},
    "request.msgpack": {**REQUEST, "images": IMAGES},
    "reply.json": reply(embedding=[0.5, -2]),
    "reply.msgpack": reply(),
    "failure.json": FAILURE,
    "failure.msgpack": FAILURE,
    "description.json": {
        "model": "org/model",
        "revision": "c0ffee",
        "fingerprint": "f1",
        "task": "rerank",
        "precision": "fp32",
        "max_length": 512,
        "labels": ["LABEL_0"],
        "pooling": ["mean"],
        "images": True,
        "slice_tokens": 384,
        "max_requests": 256,
    },
    "presence.json": {
        "role": "worker",
        "id": "host-abcde",
        "name": "model",
        "model": "org/model",
        "host": "host",
        "revision": "c0ffee",
        "fingerprint": "f1",
        "task": "embed",
        "device": "cuda:0",
        "threads": 2,
        "images": True,
        "label": "out.csv",
        "progress": 0.5,
        "rows": 1000,
        "rows_per_second": 500,
        "messages_per_second": 2,
        "busy_share": 0.75,
    },
    "job.json": FULL_JOB,
    "job.msgpack": FULL_JOB,
    "shards.json": {"shards": [{"number": 8, "input": "gs://b/in/a.csv", "name": "a.csv"}]},
    "job-status.json": {
        "id": "nightly",
        "state": "running",
        "error": "cannot find the input",
        "warning": "a different job was ignored",
        "job": JOB,
        "created": "2026-01-02T03:04:05Z",
        "updated": "2026-01-02T03:04:09Z",
        "rows": 1500,
        "failed_rows": 1,
        "progress": 0.75,
        "shards": 2,
        "shards_done": 1,
        "active": {"1": SHARD},
        "summary": {"rows": 1000, "failed": 1},
        "plan": "0123abcd",
        "finished": "AQ==",
    },
}

for name, fields in FIXTURES.items():
    message, path = {"version": 1, **fields}, Path(__file__).parent / "v1" / name
    if name.endswith(".json"):
        path.write_text(json.dumps(message, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    else:
        path.write_bytes(msgpack.packb(message, use_single_float=True))
