"""Sends a request and a job to a running fleet, over NATS alone.

    pip install nats-py msgpack
    stoker up --model sentence-transformers/all-MiniLM-L6-v2 --data-root examples
    python examples/python/submit.py all-minilm-l6-v2 reviews.csv reviews.parquet

The job's paths are the server's: under its --data-root, or relative to it. NATS_URL names another broker.
"""

import array
import asyncio
import json
import os
import sys
import uuid

import msgpack
import nats
from nats.aio.client import Client


async def infer(connection: Client, model: str, texts: list[str]) -> None:
    answer = await connection.request(f"stoker.infer.{model}", msgpack.packb({"texts": texts}), timeout=30)
    reply = msgpack.unpackb(answer.data)
    if "error" in reply:
        sys.exit(reply["error"]["message"])
    for text, result in zip(texts, reply["results"], strict=True):
        if "embedding" in result:
            vector = array.array("f", result["embedding"]["data"])  # or numpy.frombuffer
            result = f"{len(vector)} values, starting with {vector[0]:.4f}"
        print(f"{text}: {result}")
    print("computed by {worker} on {device}".format(**reply["origin"]))


async def run_job(connection: Client, model: str, source: str, output: str) -> None:
    jetstream = connection.jetstream()
    job_id = uuid.uuid4().hex
    job = {"id": job_id, "model": model, "input": [source], "output": output}
    await jetstream.publish("stoker.jobs", msgpack.packb(job))

    statuses = await jetstream.key_value("STOKER_JOBS")
    async for entry in await statuses.watch(job_id):
        if entry is None or not entry.value:
            continue
        status = json.loads(entry.value)
        print(f"job {job_id} is {status['state']}: {status['rows']} rows")
        if status["state"] == "done":
            return
        if status["state"] in ("failed", "cancelled"):
            sys.exit(status.get("error", "cancelled"))


async def main(model: str, source: str, output: str) -> None:
    async with await nats.connect(os.environ.get("NATS_URL", "nats://127.0.0.1:4222")) as connection:
        await infer(connection, model, ["Where is my card?", "Thank you."])
        await run_job(connection, model, source, output)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
