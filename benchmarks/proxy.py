"""Measure the CPU time that the proxy adds to a request, for a short and a long resent history.

The proxy runs in this process without an embedder or background jobs, and the upstream is an in-process stub,
so the figures cover parsing, history matching, keyword recall, prompt assembly and storage.

python benchmarks/proxy.py
"""

import asyncio
import json
import random
import tempfile
import time
from itertools import count
from statistics import median
from typing import Any

import httpx

from memory_engine import Memory, Settings
from memory_engine.server import Upstream, create_app

_REQUEST_COUNT = 20
_WORDS_PER_MESSAGE = 60
_RANDOM = random.Random(0)
_VOCABULARY = ["".join(_RANDOM.choices("abcdefghilmnoprstu", k=6)) for _ in range(5000)]
_USER_NUMBERS = count()


def create_message(role: str) -> dict[str, str]:
    return {"role": role, "content": " ".join(_RANDOM.choices(_VOCABULARY, k=_WORDS_PER_MESSAGE)) + "."}


def create_completion(_: httpx.Request) -> httpx.Response:
    return httpx.Response(200, json={"choices": [{"message": create_message("assistant")}]})


async def measure_requests(
    client: httpx.AsyncClient, memory: Memory, length: int, options: dict[str, Any]
) -> float:
    """Return the median CPU milliseconds of the requests that continue a chat of `length` messages."""
    history = [create_message(("user", "assistant")[index % 2]) for index in range(length)]
    user, durations = f"user{next(_USER_NUMBERS)}", []
    for _ in range(_REQUEST_COUNT + 1):
        history.append(create_message("user"))
        body = json.dumps({"model": "m", "user": user, "messages": history, "memory": options})
        start = time.process_time()
        response = await client.post("/v1/chat/completions", content=body)
        durations.append((time.process_time() - start) * 1000)
        history.append(response.raise_for_status().json()["choices"][0]["message"])
        memory.flush()
    return median(durations[1:])  # the first request stores the history


async def main() -> None:
    with (
        tempfile.TemporaryDirectory() as path,
        Memory(path, Settings(embedder=None, background=False)) as memory,
    ):
        upstream = Upstream("http://upstream.invalid/v1")
        upstream._client = httpx.AsyncClient(transport=httpx.MockTransport(create_completion))
        headers = {
            "Authorization": f"Bearer {memory.keys.add('default')[1]}",
            "Content-Type": "application/json",
        }
        transport = httpx.ASGITransport(create_app(memory, upstream))
        cases: dict[str, dict[str, Any]] = {
            "Memory off": {"use": "off"},
            "Session id": {"session": "chat"},
            "No session id": {},
            "Session id, budget 4,000": {"session": "chat", "budget": 4000},
        }
        print("| Request | From 10 messages | From 1,000 messages |\n|---|---|---|")
        async with httpx.AsyncClient(
            transport=transport, base_url="http://proxy.invalid", headers=headers
        ) as client:
            for label, options in cases.items():
                short, long = [
                    await measure_requests(client, memory, length, options) for length in (10, 1000)
                ]
                print(f"| {label} | {short:.1f} ms | {long:.1f} ms |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
