"""Computes a job as Hugging Face's own libraries do."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
import sentence_transformers
import tokenizers
import torch
import transformers
from fixtures import Row
from huggingface_hub import hf_hub_download


def embed(model: str, texts: list[str], _: list[str], options: Row) -> list[Row]:
    encoder = sentence_transformers.SentenceTransformer(model, device="cpu")
    if "max_length" in options:
        encoder.max_seq_length = options["max_length"]
    normalizes = type(encoder[-1]).__name__ == "Normalize"
    if options.get("normalize") is False and normalizes:
        del encoder[-1]
    vectors = encoder.encode(
        texts,
        batch_size=8,
        prompt=options.get("prefix"),
        prompt_name=options.get("prompt_name"),
        truncate_dim=options.get("dimensions"),
        normalize_embeddings=options.get("normalize", normalizes and "dimensions" in options),
    )
    return [{"embedding": vector} for vector in vectors]


def embed_onnx(model: str, texts: list[str], _: list[str], options: Row) -> list[Row]:
    """Mean pooling over a hub repository that has only a graph."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"), settings)
    tokenize = functools.partial(transformers.AutoTokenizer.from_pretrained(model), truncation=True)
    tokens = (session.run(None, dict(tokenize([text], return_tensors="np")))[0][0] for text in texts)
    return [{"embedding": np.mean(vectors, axis=0)} for vectors in tokens]


def pipeline(task: str, model: str, options: Row) -> Any:
    pipe = transformers.pipeline(task, model, device="cpu")  # type: ignore[call-overload]
    pipe.tokenizer.model_max_length = options.get("max_length", min(pipe.tokenizer.model_max_length, 512))
    return pipe


def classify(model: str, texts: list[str], pairs: list[str], options: Row) -> list[Row]:
    texts = [options.get("prefix", "") + text for text in texts]
    inputs = [{"text": [text], "text_pair": [pair]} for text, pair in zip(texts, pairs)] or texts
    ranked = pipeline("text-classification", model, options)(inputs, top_k=options.get("top_k", 1), truncation=True)
    return [scores[0] | ({"scores": scores} if "top_k" in options else {}) for scores in ranked]


def rerank(model: str, texts: list[str], pairs: list[str], options: Row) -> list[Row]:
    encoder = sentence_transformers.CrossEncoder(model, device="cpu", max_length=options.get("max_length"))
    scores = encoder.predict(
        list(zip(texts, pairs)), batch_size=8, prompt=options.get("prefix"), prompt_name=options.get("prompt_name")
    )
    return [{"score": float(score)} for score in scores]


def windows(tokenizer: Any, stride: int) -> Any:
    """Replaces the pipeline's first step, since encode() in tokenizers 0.23 loses a long text after two windows.

    post_process() still cuts a whole encoding into windows, as encode() did up to 0.22.
    """
    plain, cutting = (tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()) for _ in range(2))
    plain.post_processor = None
    plain.no_truncation()
    cutting.enable_truncation(tokenizer.model_max_length, stride=stride)
    for backend in (plain, cutting):
        backend.no_padding()

    def preprocess(text: str, **_: Any) -> Iterator[Row]:
        first = cutting.post_process(plain.encode(text))
        parts = [first, *first.overflowing]
        for part in parts:
            lists = {
                "input_ids": part.ids,
                "special_tokens_mask": part.special_tokens_mask,
                "offset_mapping": part.offsets,
            }
            yield {key: torch.tensor([value]) for key, value in lists.items()} | {
                "sentence": text,
                "is_last": part is parts[-1],
            }

    return preprocess


def ner(model: str, texts: list[str], _: list[str], options: Row) -> list[Row]:
    pipe = pipeline("token-classification", model, options)
    pipe.preprocess = windows(pipe.tokenizer, options.get("stride", pipe.tokenizer.model_max_length // 4))
    return [
        {"entities": [[e.get("entity_group") or e["entity"], e["start"], e["end"], float(e["score"])] for e in found]}
        for found in (pipe(text, aggregation_strategy=options.get("aggregation", "simple")) for text in texts)
    ]


TASKS: dict[str, Any] = {task.__name__: task for task in (embed, embed_onnx, classify, rerank, ner)}

# The hub models that are checked: each one's reference and job options.
REAL_MODELS: dict[str, tuple[str, Row]] = {
    "sentence-transformers/all-MiniLM-L6-v2": ("embed", {}),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("classify", {}),
    "sentence-transformers/all-mpnet-base-v2": ("embed", {}),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": ("embed", {}),
    "intfloat/e5-small-v2": ("embed", {"prefix": "query: "}),
    "FacebookAI/roberta-base": ("embed", {}),
    "FacebookAI/xlm-roberta-base": ("embed", {}),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("rerank", {}),
    "dslim/bert-base-NER": ("ner", {}),
    "Xenova/all-MiniLM-L6-v2": ("embed_onnx", {}),
}
