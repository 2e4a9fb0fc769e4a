"""The peer of online.py: BentoML with adaptive batching, around each model's usual Python library."""

import os
from typing import Any

import bentoml

MODEL, WORKERS = os.environ["BENCH_MODEL"], int(os.environ["BENCH_WORKERS"])


@bentoml.service(workers=WORKERS, logging={"access": {"enabled": False}}, metrics={"enabled": False})
class Peer:
    def __init__(self) -> None:
        import torch

        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // WORKERS))
        if "NER" in MODEL:
            from transformers import pipeline

            self.tagger = pipeline("token-classification", MODEL, aggregation_strategy="simple", device="cpu")
        else:
            from sentence_transformers import SentenceTransformer

            self.embedder = SentenceTransformer(MODEL, device="cpu")

    @bentoml.api(batchable=True, max_batch_size=32)
    def infer(self, texts: list[str]) -> list[dict[str, Any]]:
        if "NER" not in MODEL:
            return [{"embedding": vector} for vector in self.embedder.encode(texts).tolist()]
        # Sorted into small batches, as sentence-transformers does by itself, the texts need little padding.
        order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
        found = dict(zip(order, self.tagger([texts[i] for i in order], batch_size=8), strict=True))
        return [{"entities": [{**e, "score": float(e["score"])} for e in found[i]]} for i in range(len(texts))]
