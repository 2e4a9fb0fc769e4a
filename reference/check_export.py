"""Checks the export command in stoker's refusals: runs it as printed, then compares the graph with the reference.

Run from the top of the checkout: python reference/check_export.py --stoker bin/stoker --exporter VENV/bin
VENV is another environment, with what the refusal says to install: optimum needs transformers 4.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers as st
import torch
import transformers
from checks import TOLERANCE, new_parser, run_stoker, split
from fixtures import ROOT
from sentence_transformers import models  # type: ignore[attr-defined]
from task_expected import TEXTS
from task_reference import TASKS
from tiny_models import SIZE, randomize


def save_electra(folder: Path, auto: Any) -> None:
    """An architecture that stoker does not build."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT / "bert-embed")
    config = transformers.ElectraConfig(vocab_size=len(tokenizer), embedding_size=8, num_labels=3, **SIZE)
    model = auto.from_config(config)
    randomize(model, "electra")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_layer_norm(folder: Path) -> None:
    """A module that stoker does not know, in the format that optimum's sentence-transformers reads."""
    shutil.copytree(ROOT / "st-old", folder)
    modules = folder / "modules.json"
    modules.write_text(modules.read_text().replace("models.Normalize", "models.LayerNorm"))
    (folder / "3_Normalize").mkdir(exist_ok=True)
    models.LayerNorm(12).save(str(folder / "3_Normalize"))
    assert type(st.SentenceTransformer(str(folder))[-1]).__name__ == "LayerNorm"


def check(stoker: str, exporter: str, task: str, folder: Path) -> bool:
    command = [stoker, "run", "-", "-o", "-", "--model", str(folder)]
    refusal = subprocess.run(command, input='{"text": "a"}\n', capture_output=True, text=True, check=False).stderr
    [export] = [line for line in refusal.replace("\\n", "\n").splitlines() if "optimum-cli" in line]
    environment = os.environ | {"PATH": exporter + os.pathsep + os.environ["PATH"]}
    subprocess.run(export, shell=True, cwd=folder.parent, env=environment, check=True, capture_output=True)
    flags = ["--onnx", str(folder.parent / "exported/model.onnx")]
    ours = [split(row) for row in run_stoker(stoker, str(folder), [{"text": text} for text in TEXTS], flags)]
    theirs = [split(row) for row in TASKS[task](str(folder), TEXTS, [], {})]
    same = all(a[0] == b[0] and np.allclose(a[1], b[1], 0, TOLERANCE) for a, b in zip(ours, theirs, strict=True))
    print("same" if same else "DIFFERENT", export, flush=True)
    return same


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--exporter", required=True, help="the folder that holds optimum-cli")
    args = parser.parse_args()
    torch.manual_seed(0)
    results = []
    for task, auto in [
        ("embed", transformers.AutoModel),
        ("classify", transformers.AutoModelForSequenceClassification),
        ("ner", transformers.AutoModelForTokenClassification),
        ("embed", None),
    ]:
        with tempfile.TemporaryDirectory() as work:
            folder = Path(work, "my model")
            if auto:
                save_electra(folder, auto)
            else:
                save_layer_norm(folder)
            results.append(check(args.stoker, os.path.abspath(args.exporter), task, folder))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
