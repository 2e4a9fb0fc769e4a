"""What the scripts that write test data share. It works with transformers 4 and 5."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path("testdata/models")
Row = dict[str, Any]


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """With tokenizer.json on one line, to keep it small."""
    tokenizer.save_pretrained(folder)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def one_line(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def line_each(items: Iterable[Any]) -> str:
    """A JSON list in which a changed item is a changed line."""
    return "[\n" + ",\n".join(map(one_line, items)) + "\n]"
