"""Compares stoker with CTranslate2 and llama-server on a language model, on the same cores: bench/run language

Labelling puts each row behind one instruction of 250 tokens, and takes 4. Writing reads about 50 tokens, and writes 64.
The peers are given tokenized prompts, and have read the instruction before the clock starts. stoker goes from file to file.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import Any

import common
import llama_cpp
import pyarrow as pa
from common import BIN, CORES, model_folder, print_table, read_table, run_job, spread
from generate import convert, read_outputs

PEERS = {"ctranslate2": 1.5, "llama-server": 1.0}
REFERENCE = "ctranslate2-fp32"
TOPICS = {
    "card": "ordering, activating, replacing or losing a physical or virtual card, and a forgotten or blocked PIN",
    "transfer": "sending money to another account or receiving it, however late, pending or declined it is",
    "top-up": "adding money to the account by card, cheque, cash or bank transfer, and the limits on doing so",
    "cash": "taking money out of a cash machine, a wrong amount from one, or a card that it has kept",
    "payment": "a purchase in a shop or online that failed, was charged twice, or is not recognised",
    "refund": "getting money back from a merchant, or a refund that has not appeared on the statement",
    "exchange": "foreign currencies, the rates at which they are changed, and the fees for changing them",
    "identity": "proving who the customer is, or where their money has come from",
    "account": "opening or closing an account, personal details, age limits, and the countries that are served",
}
INSTRUCTION = (
    "You sort the messages that customers send to a bank. Read the message, and decide which one topic fits it best.\n"
    + "".join(f"- {topic}: {meaning}.\n" for topic, meaning in TOPICS.items())
    + "Answer with the name of the topic alone."
)
WRITING_INSTRUCTION = "You answer the customers of a bank. Write a full, polite and helpful reply to the message."


@dataclass
class Job:
    name: str
    system: str
    new_tokens: int
    # CTranslate2 gets the fastest of these sizes of batch.
    batches: tuple[int, ...]
    texts: list[str]
    prompts: list[list[int]]


def run_stoker(args: argparse.Namespace, job: Job, precision: str, _: Any) -> tuple[float, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = (
            common.write_table(pa.table({"text": job.texts}), Path(folder, "in.csv")),
            Path(folder, "out.csv"),
        )
        flags = [f"--system={job.system}", f"--min-new-tokens={job.new_tokens}", f"--max-new-tokens={job.new_tokens}"]
        flags += ["--device=cpu", f"--precision={precision}", "--no-dedupe", "--raw-cells"]
        return run_job(source, output, args.model, *flags)["seconds"], read_outputs(output)


def run_ctranslate2(args: argparse.Namespace, job: Job, precision: str, tokenizer: Any) -> tuple[float, list[str]]:
    """As its performance tips advise: a worker for each core, one call that it sorts, and a static prompt."""
    import ctranslate2

    kind = {"fp32": "float32"}.get(precision, precision)
    generator = ctranslate2.Generator(str(args.converted), compute_type=kind, inter_threads=CORES, intra_threads=1)
    prompts = [tokenizer.convert_ids_to_tokens(ids) for ids in job.prompts]
    shared = commonprefix(prompts)
    rest = [prompt[len(shared) :] for prompt in prompts]
    settings = {"static_prompt": shared, "include_prompt_in_result": False, "max_length": job.new_tokens}
    settings["suppress_sequences"] = [[tokenizer.eos_token]]
    generator.generate_batch(rest[: 2 * CORES], max_batch_size=1, **settings | {"max_length": 1})
    seconds = {}
    for batch in args.batches or job.batches:
        started = time.time()
        results = generator.generate_batch(rest, max_batch_size=batch, **settings)
        seconds[batch] = time.time() - started
        print(f"  in batches of {batch}: {len(rest) / seconds[batch]:.2f} rows/s", file=sys.stderr)
    texts = tokenizer.batch_decode([result.sequences_ids[0] for result in results], skip_special_tokens=True)
    return min(seconds.values()), texts


def run_llama_server(args: argparse.Namespace, job: Job, precision: str, tokenizer: Any) -> tuple[float, list[str]]:
    port = 18080  # in a network of our own

    def complete(prompt: list[int], **more: int) -> list[int]:
        body = {"prompt": prompt, "n_predict": job.new_tokens, "temperature": 0, "samplers": ["top_k"], "top_k": 1}
        body |= {"logit_bias": [[tokenizer.eos_token_id, False]], "cache_prompt": True, "return_tokens": True, **more}
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as reply:
            return json.load(reply)["tokens"]

    context = max(map(len, job.prompts)) + job.new_tokens + 8
    flags = ["--port", port, "--threads", CORES, "--parallel", args.slots, "--ctx-size", context * args.slots]
    command = map(str, [args.server, "--model", args.gguf[precision], *flags, *args.server_flags.split()])
    with subprocess.Popen([*command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            with ThreadPoolExecutor(2 * args.slots) as pool:
                shared = list(commonprefix(job.prompts))  # type: ignore[arg-type]
                list(pool.map(lambda slot: complete(shared, id_slot=slot, n_predict=1), range(args.slots)))
                started = time.time()
                outputs = list(pool.map(complete, job.prompts))
                return time.time() - started, tokenizer.batch_decode(outputs, skip_special_tokens=True)
        finally:
            server.kill()


RUN = {"ctranslate2": run_ctranslate2, "llama-server": run_llama_server, "stoker": run_stoker}


def make_jobs(args: argparse.Namespace, tokenizer: Any) -> list[Job]:
    every = read_table(args.data / "short.csv")["text"].to_pylist()
    jobs = []
    for name, system, new_tokens, batches, rows in [
        ("labelling", INSTRUCTION, 4, (2, 4, 8, 16), 2 * args.rows),
        ("writing", WRITING_INSTRUCTION, 64, (16, 32, 64), args.rows),
    ]:
        texts = [text.strip() for text in every[:: len(every) // rows][:rows]]
        turns = [[{"role": "system", "content": system}, {"role": "user", "content": text}] for text in texts]
        prompts = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        jobs.append(Job(name, system, new_tokens, batches, texts, prompts))
    return [job for job in jobs if job.name in args.jobs.split(",")]


def compare(args: argparse.Namespace, job: Job, contenders: list[str], tokenizer: Any) -> None:
    rates: dict[str, list[float]] = defaultdict(list)
    outputs = {}
    for contender in contenders * args.rounds:
        program, precision = contender.rsplit("-", 1)
        seconds, outputs[contender] = RUN[program](args, job, precision, tokenizer)
        rates[contender].append(len(job.texts) / seconds)
        print(f"{job.name}, {contender}: {rates[contender][-1]:.2f} rows/s", file=sys.stderr)

    def same(contender: str) -> float:
        pairs = zip(outputs[contender], outputs.get(REFERENCE, outputs[contenders[0]]), strict=True)
        return statistics.mean(got == want for got, want in pairs)

    def against(contender: str) -> str:
        program, precision = contender.rsplit("-", 1)
        if program not in PEERS or not (ours := rates.get(f"stoker-{precision}")):
            return ""
        return f"{statistics.median(ours) / statistics.median(rates[contender]):.2f} (target {PEERS[program]})"

    shared, mean = len(commonprefix(job.prompts)), statistics.mean(map(len, job.prompts))  # type: ignore[arg-type]
    title = f"{job.name}: {len(job.texts)} rows of {mean:.0f} tokens, {shared} of them shared, and {job.new_tokens} new"
    print_table(
        [title, "rows/s", "the same text", "stoker is this many times as fast"],
        ([c, spread(rates[c]), f"{same(c):.0%}", against(c)] for c in contenders),
    )
    if {REFERENCE, "stoker-fp32"} <= set(contenders) and same("stoker-fp32") < 0.95:
        sys.exit(f"stoker-fp32 disagrees with {REFERENCE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", default=",".join(f"{name}-{p}" for p in ("fp32", "int8") for name in RUN))
    parser.add_argument("--jobs", default="labelling,writing")
    parser.add_argument("--rows", type=int, default=128, help="for writing; labelling has twice as many")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--batches", type=int, nargs="+", help="other sizes of batch to try for CTranslate2")
    parser.add_argument("--slots", type=int, default=16, help="llama-server's parallel slots")
    parser.add_argument("--server-flags", default="", help="further flags for llama-server")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=common.DATA)
    args = parser.parse_args()
    contenders = args.contenders.split(",")
    args.model = model_folder(args.model, "model.safetensors", "merges.txt")
    if any(c.startswith("ctranslate2-") for c in contenders):
        args.converted = convert(args.model)
    if any(c.startswith("llama-server-") for c in contenders):
        work = BIN.parent / "llama.cpp"
        args.server, name = llama_cpp.build(work), args.model.name
        args.gguf = {p: llama_cpp.convert(args.model, work / f"{name}-{p}.gguf", p == "int8") for p in ("fp32", "int8")}
    if not common.is_offline():
        for ours in (c.removeprefix("stoker-") for c in contenders if c.startswith("stoker-")):
            common.warm_caches(args.model, "--precision", ours, "--device=cpu", "--max-new-tokens=1")
    common.go_offline()

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    for job in make_jobs(args, tokenizer):
        compare(args, job, contenders, tokenizer)


if __name__ == "__main__":
    main()
