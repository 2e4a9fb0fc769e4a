import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pandas as pd
import pytest
import stoker
from conftest import COMMANDS, ROOT, TEXTS, tiny
from stoker._options import NAMES


def test_files_give_the_output_and_a_report(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: Any) -> None:
    monkeypatch.chdir(tmp_path)
    Path("-in.csv").write_text('"a,b",c,text\n1,2,' + "long " * 300 + "\n")
    model, output = tiny("bert-classify"), tmp_path / "out.csv"
    with pytest.warns(stoker.StokerWarning, match="2 of 2 rows were longer than the model reads"):
        assert stoker.run(["-in.csv", "./-in.csv"], output, model=model, keep=["a,b"], report="report.json") is output
    assert list(pd.read_csv(output)) == ["a,b", "label", "score", "error"]
    assert json.loads(Path("report.json").read_text())["rows"] == 2
    assert "2/2" in capsys.readouterr().err
    with pytest.raises(stoker.JobError, match="`overwrite`"):
        stoker.run("-in.csv", "out.csv", model=model, overwrite=False, progress=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("options", "kind", "says"),
    [
        ({"column": "txet"}, stoker.JobError, r'^the table: there is no column "txet" \(did you mean "text"\?\)'),
        ({"colum": "text"}, TypeError, "did you mean 'column'"),
        ({"column": ["id", "text"]}, TypeError, "one value"),
        ({"model": "./nothing"}, stoker.JobError, "nothing"),
        ({"max_length": 0}, stoker.UsageError, "^`max_length` must be at least 1[^\n]*$"),
        ({"overlap": 3}, stoker.UsageError, "`overlap` needs `split`"),
        ({"normalize": False}, stoker.JobError, "`normalize`"),
        ({"keep": ["id"]}, stoker.UsageError, "applies to files"),
        ({"errors": "coerce"}, stoker.UsageError, "coerce"),
        ({"report": "/no/such/report.json"}, stoker.UsageError, "no folder"),
        ({"output": "out.csv"}, TypeError, "leave out `output`"),
        ({"data": TEXTS}, TypeError, "make a table"),
        ({"data": pd.Series(TEXTS)}, TypeError, "to_frame"),
    ],
)
def test_a_mistake_is_an_exception(options: dict[str, Any], kind: type[Exception], says: str) -> None:
    given: dict[str, Any] = {"data": pd.DataFrame({"id": [1], "text": ["a"]}), "model": tiny("bert-classify")}
    with pytest.raises(kind, match=says):
        stoker.run(**given | options)


def test_the_options_are_the_flags() -> None:
    listed = subprocess.check_output([COMMANDS / "stoker", "__complete", "run", "--"], text=True)
    flags = {line.split("\t")[0] for line in listed.splitlines()}
    others = "help version log-level output report progress-every estimate no-normalize"
    assert set(NAMES) == {flag for flag in flags if flag[2:] not in others.split() and not flag.endswith("-file")} | {
        "--rows-per-file"
    }


def test_an_option_with_a_few_values_has_all_of_the_flags() -> None:
    for flag, name in NAMES.items():
        if get_origin(kind := stoker.Options.__annotations__[name]) is Literal:
            listed = subprocess.check_output([COMMANDS / "stoker", "__complete", "run", flag, ""], text=True)
            assert list(get_args(kind)) == listed.split()


def test_every_program_is_a_command() -> None:
    for program in ("stoker", "producer", "preprocessor", "gpuworker"):
        assert subprocess.check_output([COMMANDS / program, "version"], text=True).startswith(program + " ")


@pytest.mark.filterwarnings("ignore::stoker.StokerWarning")
def test_the_manuals_examples_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    # A folder wins over a hub id.
    for model, stand_in in {
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "bert-classify",
        "sentence-transformers/all-MiniLM-L6-v2": "bert-embed",
        "HuggingFaceTB/SmolLM2-135M-Instruct": "llama-generate",
        "google-t5/t5-small": "t5",
    }.items():
        Path(model).parent.mkdir()
        Path(model).symlink_to(tiny(stand_in))
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text())
    Path("manual.py").write_text("".join(blocks))
    names = runpy.run_path("manual.py")
    assert len(names["labelled"]) == len(names["vectors"]) == len(names["embedded"]) == 40


# It says when rows have been computed, and then when it has been interrupted.
INTERRUPTED = """
import os, sys, stoker, stoker._job
stoker._job.advance = lambda bar, rows: rows > 1000 and print("running", flush=True)
try:
    stoker.run("in.txt", "out.csv", model=sys.argv[1], progress=False)
except KeyboardInterrupt:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        print("interrupted, with no child left")
"""


# A terminal and Jupyter signal the whole group, and an IDE only Python.
@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["group", "python"])
def test_ctrl_c_stops_the_program_which_saves_its_checkpoint(tmp_path: Path, send: Any) -> None:
    (tmp_path / "in.txt").write_text("".join(f"parcel number {i} is late\n" for i in range(200_000)))
    command = [sys.executable, "-c", INTERRUPTED, str(tiny("bert-classify"))]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as python:
        assert python.stdout is not None and python.stdout.readline() == "running\n"
        send(python.pid, signal.SIGINT)
        assert python.stdout.read().endswith("interrupted, with no child left\n")
    assert not (tmp_path / "out.csv").exists()
    assert any((tmp_path / ".stoker/out.csv").iterdir())
