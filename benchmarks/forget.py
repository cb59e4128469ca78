"""Measure `forget` of a small user in a large SQLite store, and another tenant's searches during it.

python benchmarks/forget.py DIRECTORY [--messages N]

The store is built in DIRECTORY on the first run, by copying the rows of 10,000 messages with SQL. Its Chroma
index is not built.
"""

import argparse
import random
import socket
import sqlite3
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn
from synthetic_data import generate_dialogue, generate_sentence, open_store
from timing import measure_seconds

from memory_engine import Memory
from memory_engine.server import create_app

SEED_MESSAGES = 10_000
WRITER_COUNT = 50
COPIED_TABLES = ("scopes", "sources", "entries", "passages", "vectors")
ID_COLUMNS = {"id", "scope_id", "source_id", "entry_id", "chunk"}
ID_OFFSET = 100_000


def build_store(directory: Path, message_count: int) -> None:
    rng = random.Random(0)
    with open_store(directory, background=False) as memory:
        for user in range(SEED_MESSAGES // 100):
            memory.user(str(user)).session("chat").add(generate_dialogue(rng, 100))

        def stop_when_embedded() -> None:
            if not memory.count_unembedded_passages():
                raise InterruptedError

        with suppress(InterruptedError):
            memory.flush(on_progress=stop_when_embedded)
    with closing(sqlite3.connect(directory / "record.sqlite3")) as connection:
        connection.execute("DELETE FROM index_queue")
        for copy in range(1, message_count // SEED_MESSAGES):
            for table in COPIED_TABLES:
                columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
                overrides = {name: f"{name} + {copy * ID_OFFSET}" for name in ID_COLUMNS}
                overrides["tenant"] = f"'copy{copy}'"
                values = ", ".join(overrides.get(name, f'"{name}"') for name in columns)
                connection.execute(
                    f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid < {ID_OFFSET} AND "
                    f"{'id' if 'id' in columns else 'scope_id'} < {ID_OFFSET}"
                )
            connection.commit()


def add_small_user(memory: Memory) -> Callable[[], None]:
    """Add a user with 20 messages, and return the function that forgets it."""
    user = memory.tenant("leaving").user("small")
    user.session("chat").add(generate_dialogue(random.Random(1), 20))
    return user.forget


def measure_delete_without_vacuum(memory: Memory, directory: Path) -> float:
    """Return the seconds of a deletion with `secure_delete` and a checkpoint only, which leaves stale copies."""
    add_small_user(memory)
    with closing(sqlite3.connect(directory / "record.sqlite3")) as connection:
        connection.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
        script = "DELETE FROM scopes WHERE tenant = 'leaving'; PRAGMA wal_checkpoint(TRUNCATE)"
        return measure_seconds(lambda: connection.executescript(script))


def measure_interference(
    label: str, memory: Memory, search: Callable[[str], object], write: Callable[[], object]
) -> None:
    """Print the duration of one `forget`, and the search latency before and during it."""
    rng = random.Random(2)

    def measure_search() -> float:
        time.sleep(0.01)
        query = generate_sentence(rng, 6)
        return measure_seconds(lambda: search(query))

    idle_seconds = statistics.median([measure_search() for _ in range(60)][10:])
    with ThreadPoolExecutor(WRITER_COUNT + 1) as executor:
        forget = executor.submit(measure_seconds, add_small_user(memory))
        time.sleep(0.05)
        writes = [executor.submit(write) for _ in range(WRITER_COUNT)]
        durations = [measure_search()]
        while not forget.done():
            durations.append(measure_search())
    for pending_write in writes:
        pending_write.result()
    median_seconds = statistics.median(durations)
    print(
        f"{label}: forget {forget.result():.2f} s. Search {idle_seconds * 1000:.1f} ms idle; during forget, median "
        f"{median_seconds * 1000:.1f} ms ({median_seconds / idle_seconds:.2f}x), maximum {max(durations) * 1000:.0f} ms"
    )


@contextmanager
def serve_store(memory: Memory) -> Iterator[httpx.Client]:
    """Serve `memory` on a loopback port, and yield a client with a key to the tenant "default"."""
    headers = {"Authorization": f"Bearer {memory.keys.add('default')[1]}"}
    server = uvicorn.Server(uvicorn.Config(create_app(memory), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--messages", type=int, default=1_000_000)
    arguments = parser.parse_args()
    if not Memory.exists(arguments.directory):
        build_store(arguments.directory, arguments.messages)
    with open_store(arguments.directory, background=False) as memory:
        megabytes = (arguments.directory / "record.sqlite3").stat().st_size / 1e6
        print(f"{memory.stats().messages:,} messages, {megabytes:.0f} MB")
        print(f"Deletion without VACUUM: {measure_delete_without_vacuum(memory, arguments.directory):.3f} s")
        forget, cpu_start = add_small_user(memory), time.process_time()
        print(f"forget alone: {measure_seconds(forget):.2f} s, {time.process_time() - cpu_start:.2f} s CPU")
        message = {"role": "user", "content": "Hello."}
        body = {"user": "writer", "session": "chat", "messages": [message]}
        measure_interference(
            "Library",
            memory,
            memory.user("0").search,
            lambda: memory.user("writer").session("chat").add(message),
        )
        # A client's overhead grows with its open connections, so the writers have their own.
        with (
            serve_store(memory) as client,
            httpx.Client(
                base_url=client.base_url, headers=client.headers, timeout=300, trust_env=False
            ) as write_client,
        ):
            measure_interference(
                "HTTP",
                memory,
                lambda query: client.post(
                    "/v1/search", json={"user": "0", "query": query}
                ).raise_for_status(),
                lambda: write_client.post("/v1/messages", json=body).raise_for_status(),
            )


if __name__ == "__main__":
    main()
