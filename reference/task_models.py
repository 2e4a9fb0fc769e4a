"""Saves testdata/models/st-* and onnx-*, from the tiny checkpoints of tiny_models.py.

Run from the top of the checkout, and then run task_expected.py:
    python reference/task_models.py        with transformers 5 and sentence-transformers 5.4 or later
    python reference/task_models.py old    with transformers 4 and sentence-transformers before 5.4
"""

import csv
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import sentence_transformers as st
import torch
import transformers
from fixtures import ROOT, one_line
from sentence_transformers import models  # type: ignore[attr-defined]

EXAMPLE = Path("examples/custom-head")
PROMPTS = {"query": "query: ", "passage": "The passage says "}
TOKENIZER = ["tokenizer.json", "tokenizer_config.json"]


def fresh(name: str, source: str = "", files: list[str] | None = None) -> Path:
    folder = ROOT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in files or []:
        shutil.copy(ROOT / source / file, folder)
    return folder


def save(model: Any, name: str) -> None:
    folder = fresh(name)
    model.save(str(folder), create_model_card=False)
    (folder / "README.md").unlink(missing_ok=True)  # an older CrossEncoder writes one regardless
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(one_line(json.loads(tokenizer.read_text())))


def save_old() -> None:
    assert st.__version__ < "5.4" and transformers.__version__ < "5"
    pooling = models.Pooling(16, pooling_mode_max_tokens=True, pooling_mode_mean_tokens=True, include_prompt=False)
    modules = [models.Transformer(str(ROOT / "bert-embed"), 32), pooling, models.Dense(32, 12), models.Normalize()]
    save(st.SentenceTransformer(modules=modules, prompts=PROMPTS), "st-old")
    save(st.CrossEncoder(str(ROOT / "bert-rerank"), activation_fn=torch.nn.Tanh()), "st-old-cross")
    for source, name in (("modernbert-embed", "st-old-modernbert"), ("roberta-classify", "st-old-nli")):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(ROOT / source, folder, dirs_exist_ok=True)
            config = Path(folder, "tokenizer_config.json")
            config.write_text(config.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))
            save((st.CrossEncoder if "classify" in source else st.SentenceTransformer)(folder), name)


def save_new() -> None:
    assert st.__version__ >= "5.4" and transformers.__version__ >= "5"
    modules = [
        models.Transformer(str(ROOT / "roberta-embed"), max_seq_length=32),
        models.Pooling(16, pooling_mode=("lasttoken", "mean"), include_prompt=False),
        models.Dense(32, 20, activation_function=torch.nn.GELU(), use_residual=True),
        models.Dense(20, 12, bias=False, activation_function=None),
        models.Normalize(),
    ]
    save(st.SentenceTransformer(modules=modules, prompts=PROMPTS, default_prompt_name="query"), "st-new")
    cross = st.CrossEncoder(str(ROOT / "bert-rerank"), activation_fn=torch.nn.Identity(), prompts=PROMPTS)
    save(cross, "st-new-cross")


def strip_traces(path: Path) -> None:
    """The exporter notes each node's source file, which is large and of no use elsewhere."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    path.write_bytes(model.SerializeToString())


def export(name: str, source: str, auto: Any, file: str, types: dict[str, torch.dtype], outputs: list[str]) -> None:
    path = fresh(name, source, [*TOKENIZER, "config.json"]) / file
    path.parent.mkdir(exist_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT / source)
    sample = tokenizer(["one", "and a longer one"], padding=True, return_tensors="pt", return_token_type_ids=True)
    torch.onnx.export(
        auto.from_pretrained(ROOT / source).eval(),
        (),
        path,
        kwargs={name: sample[name].to(dtype) for name, dtype in types.items()},
        output_names=outputs,
        dynamic_shapes={name: {0: "rows", 1: "length"} for name in types},
        external_data=file.startswith("onnx/"),
    )
    strip_traces(path)


def save_exports() -> None:
    usual = dict.fromkeys(["input_ids", "attention_mask"], torch.int64)
    typed = usual | {"token_type_ids": torch.int64}
    narrow = {"input_ids": torch.int32, "attention_mask": torch.bool, "token_type_ids": torch.int32}
    sequence, token = transformers.AutoModelForSequenceClassification, transformers.AutoModelForTokenClassification
    hidden = ["last_hidden_state", "pooler_output"]
    export("onnx-embed", "roberta-embed", transformers.AutoModel, "onnx/model.onnx", usual, hidden)
    export("onnx-classify", "bert-classify", sequence, "model.onnx", narrow, ["logits"])
    export("onnx-rerank", "bert-rerank", sequence, "ranker.onnx", typed, ["logits"])
    export("onnx-ner", "xlm-roberta-ner", token, "model.onnx", usual, ["logits"])


# Graphs simple enough for a test to know their answers.
IDS = "int64[rows, length] input_ids"
AS_FLOAT = "x = Cast<to = 1>(input_ids)"
AXES = "one = Constant<value_ints = [1]>()  two = Constant<value_ints = [2]>()"
GRAPHS = {
    "shapes": f"""({IDS}, float16[rows, length] attention_mask, int32[rows, length] position_ids)
        => (int64[rows, length] ids, float16[rows] count, int16[rows, length] positions, bool[rows, length, length] same) {{
        {AXES}
        ids = Identity(input_ids)
        count = ReduceSum<keepdims = 0>(attention_mask, one)
        positions = Cast<to = 5>(position_ids)
        down = Unsqueeze(input_ids, two)  across = Unsqueeze(input_ids, one)  same = Equal(down, across) }}""",
    "unmasked": f"({IDS}) => (float[rows, 1] logits) {{ {AXES} {AS_FLOAT} logits = ReduceMean(x, one) }}",
    "fixed": f"(int64[1, 8] input_ids) => (float[1, 1] logits) {{ {AXES} {AS_FLOAT} logits = ReduceMax(x, one) }}",
    "pixels": f"({IDS}, float[rows, 3] pixel_values) => (float[rows, 3] logits) {{ logits = Identity(pixel_values) }}",
    "loss": f"""({IDS}) => (float loss, float[rows, 1] logits) {{
        {AXES} {AS_FLOAT} loss = ReduceMax<keepdims = 0>(x)  logits = ReduceMax(x, one) }}""",
    "pooled": f"""({IDS}) => (float[rows, 1] sentence_embedding) {{
        {AXES} {AS_FLOAT} most = ReduceMax(x, one)  sentence_embedding = Sign(most) }}""",
    # The logarithm of (tokens - 3): NaN for the empty text, and minus infinity for one token.
    "log": f"""({IDS}, float[rows, length] attention_mask) => (float[rows, 1] logits) {{
        {AXES} three = Constant<value_float = 3.0>()
        count = ReduceSum(attention_mask, one)  less = Sub(count, three)  logits = Log(less) }}""",
}


def save_graphs() -> None:
    folder = fresh("onnx-odd", "mpnet-embed", TOKENIZER)
    for name, text in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {name} {text}')
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, folder / f"{name}.onnx")


def save_custom_head() -> None:
    sys.path.insert(0, str(EXAMPLE))
    import export as example
    from tiny_models import randomize

    folder = fresh("onnx-custom-head")
    with (EXAMPLE / "products.csv").open() as file:
        texts = ["{title} | {brand} | {description}".format(**row) for row in csv.DictReader(file)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT / "distilbert-ner", model_max_length=512)
    config = transformers.AutoConfig.from_pretrained(ROOT / "distilbert-ner", max_position_embeddings=512)
    with tempfile.TemporaryDirectory() as base:
        transformers.AutoModel.from_config(config).save_pretrained(base)
        tokenizer.save_pretrained(base)
        trained = torch.nn.DataParallel(example.ProductClassifier(base)).eval()
        randomize(trained, folder.name)
        example.export(trained, base, folder)
    for path in folder.glob("*.onnx"):
        strip_traces(path)
    with (folder / "expected.jsonl").open("w") as file, torch.no_grad():
        for text in texts:
            row = tokenizer(text, truncation=True, max_length=200, return_tensors="pt")
            logits = trained({"ids": row["input_ids"], "mask": row["attention_mask"]})[0]
            best = {"label": example.LABELS[logits.argmax()], "score": logits.softmax(0).max().item()}
            cut = len(tokenizer(text)["input_ids"]) > 200
            print(json.dumps({"text": text, "logits": logits.tolist(), **best, "truncated": cut}), file=file)


if __name__ == "__main__":
    torch.manual_seed(0)
    for step in [save_old] if sys.argv[1:] == ["old"] else [save_new, save_exports, save_graphs, save_custom_head]:
        step()
