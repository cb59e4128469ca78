"""Time large stores against small ones.

    python benchmarks/scale.py WORK_DIRECTORY {users,workers,scope,changes,session,edit} [--size N]

The text and its vectors are synthetic, in a few hundred clusters. Queries use the real model. Each store is
built once and cached in WORK_DIRECTORY, so run the command twice to measure memory without the build.
"""

import argparse
import resource
import shutil
import string
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import psutil
from interfaces import run_server
from timing import measure_median_seconds, measure_seconds, print_time_ratio

from memory_engine import Memory, Session, Settings, User, load_embedder
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.storage import meta
from memory_engine.storage.database import Database

DEFAULT_SIZES = {
    "users": 10_000,
    "workers": 10_000,
    "scope": 100_000,
    "changes": 100_000,
    "session": 10_000,
    "edit": 20_000,
}
MESSAGES_PER_USER = 100
TOPIC_COUNT, DIMENSION = 300, 384

_rng = np.random.default_rng(0)
WORDS = np.array(
    ["".join(_rng.choice(list(string.ascii_lowercase), _rng.integers(3, 9))) for _ in range(30_000)]
)
CENTROIDS = _rng.standard_normal((TOPIC_COUNT, DIMENSION), np.float32)
NOISE = _rng.standard_normal((2, 4096, DIMENSION), np.float32)


def generate_sentences(seed: int, length: int = 16) -> Iterator[str]:
    """Yield sentences of Zipf-distributed words. The first word is a topic, which lasts six sentences."""
    rng = np.random.default_rng(seed)
    while True:
        topic = WORDS[-1 - rng.integers(TOPIC_COUNT)]
        for words in WORDS[(len(WORDS) ** rng.random((6, length))).astype(int) - 1].tolist():
            yield f"{topic} {' '.join(words)}."


def generate_messages(seed: int) -> Iterator[dict[str, Any]]:
    return (
        {"role": ("user", "assistant")[i % 2], "content": text}
        for i, text in enumerate(generate_sentences(seed))
    )


def generate_queries(query_count: int = 200) -> list[str]:
    return [
        f"what about {' '.join(text.split()[:5])}?"
        for text in islice(generate_sentences(1_000_000), 0, 6 * query_count, 6)
    ]


def embed_synthetic(texts: list[str]) -> Any:
    topics = [zlib.crc32(text.partition(" ")[0].encode()) % TOPIC_COUNT for text in texts]
    checksums = np.array([zlib.crc32(text.encode()) for text in texts])
    return CENTROIDS[topics] + 0.5 * (NOISE[0, checksums % 4096] + NOISE[1, checksums // 4096 % 4096])


def build_store(directory: Path, sizes: dict[str, int], per_session: int) -> Path:
    """Build the store unless it exists, and return its directory. `sizes` maps users to message counts."""
    if not (marker_path := directory / "built").exists():
        with Memory(
            directory, Settings(embedder=DEFAULT_EMBEDDER, background=False), embedder=embed_synthetic
        ) as memory:
            existing_users = set(memory.tenant("default").users())
            for name in (name for name in sizes if name not in existing_users):
                source = islice(generate_messages(zlib.crc32(name.encode())), sizes[name])
                for session in count():
                    if not memory.user(name).session(str(session)).add(islice(source, per_session)):
                        break
            assert memory.flush() == ()
        # With only the model's name recorded, the store accepts both the synthetic and the real embedder.
        with closing(Database(directory, None, 0)) as database, database.write_transaction() as connection:
            meta.set_value(connection, "embedder", DEFAULT_EMBEDDER)
        marker_path.touch()
    return directory


def time_warm_search(user: User) -> float:
    user.session("any").prefetch()
    return measure_median_seconds(user.search, generate_queries())


def build_multi_user_store(work_directory: Path, size: int) -> Path:
    return build_store(
        work_directory / f"users-{size}", dict.fromkeys(map(str, range(size)), MESSAGES_PER_USER), 50
    )


def measure_worker_memory(work_directory: Path, size: int) -> None:
    """Print the workers' proportional set size, which counts a shared page once."""
    with Memory(store := build_multi_user_store(work_directory, size)) as memory:
        secret = memory.keys.add("default")[1]
    with run_server(str(store), "--workers", "4") as connection:

        def post_search(job: tuple[int, str]) -> None:
            url, body = (
                f"http://{connection.host}:{connection.port}/v1/search",
                {"user": str(job[0]), "query": job[1]},
            )
            httpx.post(
                url, json=body, headers={"Authorization": f"Bearer {secret}"}, timeout=120
            ).raise_for_status()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(post_search, enumerate(generate_queries(500))))
        sizes = [child.memory_full_info().pss // 2**20 for child in psutil.Process().children(recursive=True)]
    print(f"Four workers and their parent, after 500 users' searches: {sum(sizes)} MB, {sorted(sizes)}")


def time_users(work_directory: Path, size: int) -> None:
    store = build_multi_user_store(work_directory, size)
    with Memory(build_store(work_directory / "one-user", {"0": MESSAGES_PER_USER}, 50)) as memory:
        single_user_seconds = time_warm_search(memory.user("0"))
    with Memory(store) as memory:
        memory.warmup()
        print_time_ratio(
            f"One user's `search` among {size:,}, against alone",
            time_warm_search(memory.user("0")),
            single_user_seconds,
        )
        print(f"Peak memory before Chroma opens: {get_peak_megabytes():.0f} MB")
        routes: list[str] = []
        cold_seconds = measure_median_seconds(
            lambda job: routes.append(memory.user(str(job[0])).search(job[1]).route),
            enumerate(generate_queries(100), 1),
        )
        print_time_ratio(
            f"A user's first search (by {', '.join(sorted(set(routes)))}), against a warm one",
            cold_seconds,
            single_user_seconds,
        )
        print(f"Peak memory at the end: {get_peak_megabytes():.0f} MB")


def time_scope(work_directory: Path, size: int) -> None:
    store = build_store(work_directory / f"scope-{size}", {"small": 1000, "large": size}, 100)
    with Memory(store) as memory:
        memory.warmup()
        print(
            f"Loading the large scope: {measure_seconds(memory.user('large').session('any').prefetch):.1f} s"
        )
        large_scope_seconds = time_warm_search(memory.user("large"))
        print_time_ratio(
            f"`search` in {size:,} passages, against 1,000",
            large_scope_seconds,
            time_warm_search(memory.user("small")),
        )
    topic_queries = list(islice(generate_sentences(7), 0, 300, 6))
    top_hits = []
    for route in ("auto", "chroma"):
        settings = Settings(embedder=DEFAULT_EMBEDDER, vector_search=route, cache_bytes=10**10)
        with Memory(store, settings, embedder=embed_synthetic) as memory:
            (user := memory.user("large")).session("any").prefetch()
            top_hits.append(
                [
                    {hit.message_ids for hit in user.search(text, limit=20, threshold=0)}
                    for text in topic_queries
                ]
            )
            print(
                f"By {route}, without the model: {measure_median_seconds(user.search, topic_queries) * 1000:.1f} ms, "
                f"{user.stats().chunks:,} chunks"
            )
    print(
        f"Their top 20 overlap by {np.mean([len(a & b) / len(a) for a, b in zip(*top_hits, strict=True)]):.3f}"
    )


def time_changes(work_directory: Path, size: int) -> None:
    """Print the process's CPU time for the first search of a large scope, and for one after each change."""
    store = build_store(work_directory / f"scope-{size}", {"small": 1000, "large": size}, 100)
    queries, sentences = iter(generate_queries(400)), generate_sentences(8)
    with (
        tempfile.TemporaryDirectory(dir=work_directory) as directory,
        Memory(shutil.copytree(store, Path(directory, "store")), Settings(background=False)) as memory,
    ):
        memory.warmup()
        user = memory.user("large")

        def time_search() -> float:
            start = time.process_time()
            user.search(next(queries))
            return time.process_time() - start

        first_seconds = time_search()
        warm_seconds = median([time_search() for _ in range(200)][100:])
        print_time_ratio(
            f"First `search` in {size:,} passages, against a warm one", first_seconds, warm_seconds
        )
        changes: dict[str, Callable[[Session], object]] = {
            "edit": lambda chat: chat.edit(chat.messages()[-9].id, next(sentences)),
            "undo": lambda chat: chat.undo(),
            "forget_message": lambda chat: chat.forget_message(chat.messages()[50].id),
            "forget": lambda chat: chat.forget(),
            "facts.delete": lambda _: user.facts.delete(user.facts.add("Prefers mail").id),
        }
        sessions = (user.session(str(number)) for number in count(0, max(size // 3000, 1)))
        for name, change in changes.items():
            durations = []
            for chat in islice(sessions, 3):
                change(chat)
                durations.append(time_search())
            print_time_ratio(f"`search` after `{name}`, against a warm one", median(durations), warm_seconds)


def time_session(work_directory: Path, size: int) -> None:
    def time_round_trip(length: int) -> float:
        with Memory(build_store(work_directory / f"session-{length}", {"a": length}, length)) as memory:
            chat, queries = memory.user("a").session("0"), generate_queries(40)
            chat.prefetch()
            duration = measure_median_seconds(
                lambda text: (chat.add({"role": "user", "content": text}), chat.context(text)), queries
            )
            for _ in queries:
                chat.undo()
            memory.flush()
        return duration

    load_embedder(DEFAULT_EMBEDDER).calibrate_similarity()
    print_time_ratio(
        f"`add` then `context` at message {size:,}, against 100", time_round_trip(size), time_round_trip(100)
    )


def time_early_edit(work_directory: Path, size: int) -> None:
    """Print the process's CPU time for an edit of a session's fifth message, and for what follows it."""

    def time_steps(length: int) -> dict[str, float]:
        store, seconds_by_step = build_store(work_directory / f"session-{length}", {"a": length}, length), {}
        with (
            tempfile.TemporaryDirectory(dir=work_directory) as directory,
            Memory(shutil.copytree(store, Path(directory, "store")), Settings(background=False)) as memory,
        ):
            chat, queries = memory.user("a").session("0"), generate_queries(3)
            chat.prefetch()
            chat.context(queries[0])
            steps: dict[str, Callable[[], object]] = {
                "edit": partial(chat.edit, chat.messages(limit=5)[-1].id, "I like tea."),
                "search": partial(chat.search, queries[1]),
                "context": partial(chat.context, queries[2]),
                "flush": memory.flush,
            }
            for name, run_step in steps.items():
                start = time.process_time()
                run_step()
                seconds_by_step[name] = time.process_time() - start
        return seconds_by_step

    baseline = time_steps(size // 10)
    for name, seconds in time_steps(size).items():
        print_time_ratio(f"`{name}` among {size:,} messages, against {size // 10:,}", seconds, baseline[name])


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("benchmark", choices=list(DEFAULT_SIZES))
    parser.add_argument("--size", type=int)
    arguments = parser.parse_args()
    runs = {
        "users": time_users,
        "workers": measure_worker_memory,
        "scope": time_scope,
        "changes": time_changes,
        "session": time_session,
        "edit": time_early_edit,
    }
    runs[arguments.benchmark](arguments.work_directory, arguments.size or DEFAULT_SIZES[arguments.benchmark])


if __name__ == "__main__":
    main()
