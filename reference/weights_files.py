"""Saves a few tensors in each weight format, with their values, for internal/model/weights's tests.

Run from the top of the checkout: python reference/weights_files.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import save_torch_state_dict

OUT = Path("internal/model/weights/testdata")


class RunsCode:
    def __reduce__(self) -> tuple[Any, ...]:
        return print, ("pickled code ran",)


def folder(name: str) -> Path:
    (OUT / name).mkdir(parents=True)
    return OUT / name


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    matrix = torch.randn(4, 6)
    awkward = torch.tensor([0.0, -1.5, 6e-8, -3e-5, 65504.0, 0.1])  # fp16's subnormals and its largest value
    tensors = torch.nn.Linear(3, 2).state_dict()
    tensors.update(
        matrix=matrix,
        tied=matrix,
        transposed=matrix.t(),
        rows=matrix[1:3],
        columns=matrix[1:, 1::2],
        parameter=torch.nn.Parameter(torch.randn(3)),
        scalar=torch.tensor(2.5),
        fp16=awkward.half(),
        bf16=awkward.bfloat16(),
        fp64=awkward.double(),
        position_ids=torch.arange(5).expand(1, -1),
    )
    copies = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}

    torch.save(tensors, folder("zip") / "pytorch_model.bin")
    torch.save(tensors, folder("legacy") / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    save_torch_state_dict(copies, folder("zip-sharded"), max_shard_size=250, safe_serialization=False)
    save_torch_state_dict(copies, folder("safetensors"))
    save_torch_state_dict(copies, folder("safetensors-sharded"), max_shard_size=250)
    torch.save({"weight": RunsCode()}, folder("code") / "pytorch_model.bin")
    torch.save({"model": {"matrix": matrix}, "epoch": 3}, folder("nested") / "pytorch_model.bin")

    expected = {
        name: {"shape": list(tensor.shape), "values": tensor.float().flatten().tolist()}
        for name, tensor in copies.items()
        if tensor.is_floating_point()
    }
    (OUT / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
