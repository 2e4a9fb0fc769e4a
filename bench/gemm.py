"""The machine's fp32 matrix-product limit, and the arithmetic that a workload needs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from common import CORES
from transformers import AutoTokenizer


def limit() -> float:
    """Operations a second with every core multiplying by packed weights, at the best of a few shapes."""
    random = np.random.default_rng(0)
    return max(rate(random, *shape) for shape in [(384, 384, 1536), (384, 1536, 384), (1024, 1024, 1024)])


def rate(random: np.random.Generator, rows: int, inner: int, columns: int) -> float:
    weights = onnx.numpy_helper.from_array(random.standard_normal((inner, columns), np.float32), "w")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "gemm", [x], [y], [weights])
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 20)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    feed = {"x": random.standard_normal((rows, inner), np.float32)}

    def one_core(_: int) -> float:
        ends, seconds = time.perf_counter() + 1, []
        while (started := time.perf_counter()) < ends:
            session.run(None, feed)
            seconds.append(time.perf_counter() - started)
        # The fastest product is the limit; the others were slowed by something else.
        return 2 * rows * inner * columns / min(seconds)

    with ThreadPoolExecutor(CORES) as pool:
        return sum(pool.map(one_core, range(CORES)))


def operations(model: Path, texts: list[str]) -> float:
    """The multiplications and additions in an embedder's matrix products, with no padding."""
    config = json.loads((model / "config.json").read_text())
    longest = json.loads((model / "sentence_bert_config.json").read_text())["max_seq_length"]
    encoded = AutoTokenizer.from_pretrained(model)(texts, truncation=True, max_length=longest)
    lengths = np.array([len(ids) for ids in encoded["input_ids"]], dtype=float)
    width = config["hidden_size"]
    each_token = 8 * width * width + 4 * width * config["intermediate_size"] + 4 * width * lengths
    return float(config["num_hidden_layers"] * (lengths * each_token).sum())
