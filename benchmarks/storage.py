"""Measure the store's disk, CPU and file descriptor usage, without a model.

python benchmarks/storage.py size|tenants|growth
"""

import argparse
import random
import resource
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import psutil
import psycopg
from synthetic_data import generate_dialogue, open_store
from timing import measure_seconds

from memory_engine import Memory
from memory_engine.core.policy import RedactionPreset

TEXTS = {
    "prose": "Parcel {} is late, and I paid $98.50 on March 3. ",
    "Chinese": "订单{}的退款还没有到账",
    "one word": "a",
    "digits": "{}-",
    "spaces": " ",
    "punctuation": "a.b@(1 ",
    "lines": "x\n",
}


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    started_at = time.process_time()
    call()
    return time.process_time() - started_at


def sum_file_sizes(directory: Path, pattern: str) -> int:
    return sum(file.stat().st_size for file in directory.glob(pattern) if file.is_file())


def measure_database_bytes(memory: Memory, directory: Path) -> int:
    if memory.settings.database_url is None:
        return sum_file_sizes(directory, "record.sqlite3")
    with psycopg.connect(memory.settings.database_url.get_secret_value()) as connection:
        sizes = connection.execute("SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables")
        return sum(size for (size,) in sizes)


def measure_size(directory: Path) -> None:
    """Print the bytes per message, and the time of one `add` and one `forget`, as the store grows."""
    rng, user_count = random.Random(0), 0
    with open_store(directory, background=False) as memory:
        for message_count in (10_000, 50_000):
            while user_count < message_count // 100:
                user_count += 1
                for session in "ab":
                    memory.user(str(user_count)).session(session).add(generate_dialogue(rng, 50))
                memory.flush()
            chunk_count, database_bytes = memory.stats().chunks, measure_database_bytes(memory, directory)
            print(
                f"{message_count:,} messages, {chunk_count:,} chunks: the database has {database_bytes / message_count:.0f} B per message"
            )
            print(
                f"  Chroma's directory: {sum_file_sizes(directory, 'chroma/**/*') / chunk_count:.0f} B per chunk"
            )
            chat = memory.user("brief").session("chat")
            adds = [
                measure_cpu_seconds(partial(chat.add, message)) for message in generate_dialogue(rng, 200)
            ]
            print(f"  add: {1000 * statistics.median(adds):.1f} ms of CPU")
            started_at = time.process_time()
            wall_seconds = measure_seconds(chat.forget)
            print(f"  forget: {wall_seconds:.2f} s, {time.process_time() - started_at:.2f} s of CPU")
            print(f"  the flush after it: {measure_cpu_seconds(memory.flush):.1f} s of CPU", flush=True)


def measure_tenants(directory: Path) -> None:
    """Write and search in 10,000 tenants, with a limit of 1,024 file descriptors."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    with open_store(directory, background=False) as memory:
        users = [memory.tenant(str(index)).user("alice") for index in range(10_000)]
        for index, user in enumerate(users):
            user.session("chat").add({"role": "user", "content": f"parcel {index}"})
        assert memory.flush() == ()
        routes: Counter[str] = Counter()
        for index, user in enumerate(users):
            hits = user.search("parcel", threshold=0)
            assert [hit.text for hit in hits] == [f"parcel {index}"]
            routes[hits.route] += 1
        print(f"Correct results by route: {dict(routes)}. Files open: {psutil.Process().num_fds()}.")


def measure_growth(directory: Path) -> None:
    """Print the CPU seconds of add, flush, search and context, for texts that differ tenfold in length."""

    def run_workload(memory: Memory, text: str) -> None:
        user = memory.user(str(time.time()))
        user.session("chat").add({"role": "user", "content": f"{text} end"})
        memory.flush()
        user.search(text)
        user.session("other").context(text, budget=2_000_000)

    with open_store(directory, background=False) as memory:
        memory.tenant("default").configure(redaction={"presets": get_args(RedactionPreset)})
        run_workload(memory, "warm")
        for kind, template in TEXTS.items():
            text = "".join(map(template.format, range(300_000 // len(template) + 1)))
            short, long = (
                measure_cpu_seconds(partial(run_workload, memory, text[:length]))
                for length in (30_000, 300_000)
            )
            print(f"{kind:12}{short:7.2f}{long:7.2f}  x{long / short:.1f}", flush=True)


def main() -> None:
    runs = {"size": measure_size, "tenants": measure_tenants, "growth": measure_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=runs)
    with tempfile.TemporaryDirectory() as directory:
        runs[parser.parse_args().run](Path(directory))


if __name__ == "__main__":
    main()
