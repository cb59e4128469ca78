"""Time import, export, sync, upload, the profile, replay and the inspector, on two sizes that differ tenfold.

    python benchmarks/features.py [SMALL_SIZE]

SMALL_SIZE is a number of messages or paragraphs: at least 200, and 2,000 by default.
The text and the vectors are synthetic, so model time is excluded.
"""

import csv
import io
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import docx
from fastapi.testclient import TestClient
from synthetic_data import embed_texts, generate_dialogue, generate_sentence, open_store
from timing import measure_median_seconds, measure_seconds, print_time_ratio

from memory_engine import Memory, Policy
from memory_engine.evaluation.bench import benchmark
from memory_engine.evaluation.datasets import Question, RecallSet
from memory_engine.evaluation.replay import Replay
from memory_engine.evaluation.setups import Setup
from memory_engine.evaluation.usage import iter_sessions, measure_usage
from memory_engine.importers import export_records, import_files, write_export
from memory_engine.server import create_app

Timings = Iterator[tuple[str, float]]

MESSAGES_PER_SESSION = PARAGRAPHS_PER_DOCUMENT = 20
STATEMENT_PREFIXES = ("I am allergic to ", "I love ", "My friend is called ", "Never recommend ", "I own a ")


def create_client(memory: Memory) -> TestClient:
    return TestClient(
        create_app(memory), headers={"Authorization": f"Bearer {memory.keys.add('default')[1]}"}
    )


def time_import_export(work_directory: Path, size: int, rng: random.Random) -> Timings:
    chats = [generate_dialogue(rng, MESSAGES_PER_SESSION) for _ in range(size // MESSAGES_PER_SESSION)]
    (work_directory / "chats.jsonl").write_text(
        "".join(f"{json.dumps({'messages': chat})}\n" for chat in chats)
    )
    with (work_directory / "chats.csv").open("w", newline="") as file:
        rows = ((index, m["role"], m["content"]) for index, chat in enumerate(chats) for m in chat)
        csv.writer(file).writerows([("session", "role", "content"), *rows])
    with open_store(work_directory / "store", background=False) as memory:
        for name in ("chats.jsonl", "chats.csv"):
            yield (
                f"Import {name}",
                measure_seconds(partial(import_files, memory, work_directory / name, user=name)),
            )
        yield (
            "Import the same file again",
            measure_seconds(partial(import_files, memory, work_directory / name, user=name)),
        )
        yield "Index both", measure_seconds(memory.flush)
        records = export_records(memory, tenant="default", user=name)
        yield "Export one", measure_seconds(partial(write_export, records, work_directory / "export.jsonl"))
        yield "Back up both", measure_seconds(partial(memory.backup, work_directory / "copy"))
        yield "`stats`", measure_seconds(lambda: measure_usage(list(iter_sessions(memory, None, name))))
        yield "Forget one user", measure_seconds(memory.user(name).forget)


def time_knowledge_base(work_directory: Path, size: int, rng: random.Random) -> Timings:
    (directory := work_directory / "documents").mkdir()
    for index in range(size // PARAGRAPHS_PER_DOCUMENT):
        paragraphs = "\n\n".join(generate_sentence(rng) for _ in range(PARAGRAPHS_PER_DOCUMENT))
        (directory / f"{index}.md").write_text(f"# Article {index}\n\n{paragraphs}\n")
    queries = [generate_sentence(rng, 6) for _ in range(20)]
    with open_store(work_directory / "store", background=False) as memory:
        knowledge_base = memory.tenant("default").knowledge
        yield "Sync a new directory", measure_seconds(partial(knowledge_base.sync, directory))
        memory.flush()
        yield "Search it", measure_median_seconds(knowledge_base.search, queries)
        yield (
            "Search it by metadata",
            measure_median_seconds(partial(knowledge_base.search, where={"team": {"$ne": "a"}}), queries),
        )
        (directory / "0.md").write_text(generate_sentence(rng))
        yield "Sync after one edit", measure_seconds(partial(knowledge_base.sync, directory))
        yield "The next search", measure_seconds(partial(knowledge_base.search, queries[0]))


def time_upload(work_directory: Path, size: int, rng: random.Random) -> Timings:
    paragraphs = [generate_sentence(rng) for _ in range(size // 10)]
    document, word_file = docx.Document(), io.BytesIO()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    document.save(word_file)
    content_by_name = {
        "a.md": "\n\n".join(paragraphs).encode(),
        "a.html": "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs).encode(),
        "a.csv": "".join(f"{index},{text}\n" for index, text in enumerate(["text", *paragraphs])).encode(),
        "a.docx": word_file.getvalue(),
    }
    with open_store(work_directory / "store", background=False) as memory:
        client = create_client(memory)

        def upload_file(name: str) -> None:
            response = client.post("/v1/documents/files", files={"file": (name, content_by_name[name])})
            assert not response.raise_for_status().json()["failed"]

        for name in content_by_name:
            yield f"Upload a tenth as {Path(name).suffix}", measure_seconds(partial(upload_file, name))


def time_profile(work_directory: Path, size: int, rng: random.Random) -> Timings:
    statements = [
        {"role": "user", "content": rng.choice(STATEMENT_PREFIXES) + generate_sentence(rng, 2)}
        for _ in range(size // 10)
    ]
    queries = [generate_sentence(rng, 6) for _ in range(20)]
    with open_store(work_directory / "store", background=False) as memory:
        user = memory.user("a")
        user.session("old").add(statements)
        yield "Index and profile a tenth as statements", measure_seconds(memory.flush)
        entries = user.profile.list()
        yield "List the profile", measure_seconds(user.profile.list)
        yield "`context` with it", measure_median_seconds(user.session("new").context, queries)
        yield "Delete one entry", measure_seconds(partial(user.profile.delete, entries[0].id))
        yield "The next `context`", measure_seconds(partial(user.session("new").context, queries[0]))


def time_long_session(work_directory: Path, size: int, rng: random.Random) -> Timings:
    with open_store(work_directory / "store", background=False) as memory:
        memory.user("a").session("long").add(generate_dialogue(rng, size))
        memory.user("b").session("short").add(generate_dialogue(rng, size // 20))
        memory.flush()
        replay = Replay(memory, "b", "short", embedder=embed_texts)
        yield (
            "Replay a twentieth",
            measure_seconds(lambda: list(replay.between(Policy(), Policy(mode="window")))),
        )
        client = create_client(memory)

        def open_timeline(_: int) -> None:
            for path in ("/v1/session", "/v1/messages"):
                client.get(path, params={"user": "a", "session": "long"}).raise_for_status()

        def request_context(text: str) -> None:
            client.post(
                "/v1/context", json={"user": "a", "session": "long", "query": text}
            ).raise_for_status()

        yield "The inspector's timeline of one session", measure_median_seconds(open_timeline, range(3))
        yield (
            "The inspector's prompt",
            measure_median_seconds(request_context, [generate_sentence(rng, 6) for _ in range(20)]),
        )


def time_bench_command(work_directory: Path, size: int, rng: random.Random) -> Timings:
    messages = [
        m | {"id": str(i), "session": str(i // MESSAGES_PER_SESSION)}
        for i, m in enumerate(generate_dialogue(rng, size))
    ]
    queries = [Question(m["content"][:40], (m["id"],)) for m in messages[::100]]
    sets = [RecallSet("synthetic", messages, [], queries)]
    yield (
        "`bench`, a question to 100 messages",
        measure_seconds(lambda: benchmark(sets, [Setup(embedder=embed_texts)])),
    )


def main(small_size: int = 2000) -> None:
    for run_benchmark in (
        time_import_export,
        time_knowledge_base,
        time_upload,
        time_profile,
        time_long_session,
        time_bench_command,
    ):
        timings = []
        for size in (200, small_size, 10 * small_size):  # The first size is a warm-up.
            with tempfile.TemporaryDirectory() as work_directory:
                timings.append(dict(run_benchmark(Path(work_directory), size, random.Random(0))))
        for label, small_seconds in timings[1].items():
            print_time_ratio(label, timings[2][label], small_seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
