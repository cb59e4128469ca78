"""Time search, context and the profile over HTTP and MCP relative to the library call, measured at the client.

python benchmarks/interfaces.py DATA_DIRECTORY
"""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

from mcp import Client, StdioServerParameters
from timing import print_time_ratio

from memory_engine import Memory
from memory_engine.evaluation.datasets import read_sets, store_recall_set

CLI_ARGUMENTS = ["-m", "memory_engine.cli"]


@contextmanager
def run_server(store: str, *options: str) -> Iterator[http.client.HTTPConnection]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, *CLI_ARGUMENTS, "serve", "--store", store, "--port", str(port), *options]
    ) as server:
        try:
            while server.poll() is None:
                time.sleep(0.5)
                with suppress(OSError):
                    (connection := http.client.HTTPConnection("127.0.0.1", port)).request("GET", "/ready")
                    if connection.getresponse().status == 200:
                        break
            yield http.client.HTTPConnection("127.0.0.1", port)
        finally:
            server.terminate()


async def compare_interfaces(
    memory: Memory, connection: http.client.HTTPConnection, secret: str, session: str, questions: list[str]
) -> None:
    user = memory.user("default")

    async def send_request(path: str, **body: Any) -> None:
        """Send a POST request, or a GET request if `body` is empty."""
        headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
        payload = json.dumps({"user": user.id} | body) if body else None
        connection.request("POST" if body else "GET", path, payload, headers)
        response = connection.getresponse()
        assert response.read() and response.status == 200

    async def call_library(call: Callable[..., object], *arguments: Any, **options: Any) -> None:
        call(*arguments, **options)

    arguments = [*CLI_ARGUMENTS, "mcp", "--store", str(memory.path), "--session", session]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    ) as mcp:

        async def call_tool(name: str, **tool_arguments: Any) -> None:
            assert not (await mcp.call_tool(name, tool_arguments)).is_error

        calls: dict[tuple[str, str], Callable[[str], Awaitable[object]]] = {
            ("search", "library"): lambda text: call_library(user.search, text, unit="message"),
            ("search", "HTTP"): lambda text: send_request("/v1/search", query=text, unit="message"),
            ("search", "MCP"): lambda text: call_tool("search", query=text),
            ("context", "library"): lambda text: call_library(
                user.session(session).context, text, budget=2000
            ),
            ("context", "HTTP"): lambda text: send_request(
                "/v1/context", session=session, query=text, budget=2000
            ),
            ("context", "MCP"): lambda text: call_tool("context", query=text, budget=2000),
            ("profile", "library"): lambda _: call_library(user.profile.list),
            ("profile", "HTTP"): lambda _: send_request(f"/v1/profile?user={user.id}&limit=50"),
            ("profile", "MCP"): lambda _: call_tool("list_profile", limit=50),
        }
        durations = defaultdict(list)
        for start in range(0, len(questions), 25):  # Interleaved, so that load spikes affect all equally.
            for key, call in calls.items():
                for text in questions[start : start + 25]:
                    started_at = time.perf_counter()
                    await call(text)
                    durations[key].append(time.perf_counter() - started_at)
    for (operation, interface), samples in durations.items():
        if interface != "library":
            print_time_ratio(
                f"`{operation}` over {interface}, against the library",
                median(samples),
                median(durations[operation, "library"]),
            )


def main() -> None:
    history = next(read_sets(Path(sys.argv[1], "locomo.jsonl.gz")))
    with tempfile.TemporaryDirectory() as store, Memory(store) as memory:
        store_recall_set(history, memory.user("default"))
        memory.flush()
        secret = memory.keys.add("default")[1]
        session, questions = history.messages[-1]["session"], [q.text for q in history.questions]
        with run_server(store) as connection:
            asyncio.run(compare_interfaces(memory, connection, secret, session, questions))


if __name__ == "__main__":
    main()
