"""Measure how often the prompt of a new session holds what a request depends on.

    python benchmarks/profile_targets.py DATA_DIRECTORY prefeval ikat locomo [--split tuning]
    python benchmarks/profile_targets.py DATA_DIRECTORY cases --cases benchmarks/data/profile_test_cases.tsv
    python benchmarks/profile_targets.py DATA_DIRECTORY core links latency

Every prompt has default settings and a budget of 2,000 tokens, with and without the profile. `core` prints
the always-present entries of the users of six sets, to be read. `links` counts wrong and right
supersessions. The tuning split is the first half of a set (LoCoMo: its even histories), and the reporting split is the rest.

A cases file is TSV with the columns user, kind, statement, expected, question, earlier_statement and
earlier_value. Each statement is a dated session among real chats, which are Chinese if the user's name starts
with "zh-". A case passes if the prompt contains `expected`, and the earlier statement only before it.
"""

import argparse
import csv
import gzip
import json
import random
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby, pairwise, product
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from memory_engine import Context, Memory, Settings, User
from memory_engine.extraction.classifier import DURABLE_LABELS, read_examples

BUDGET = 2000
START_TIME = datetime(2025, 1, 6, 9, tzinfo=UTC)
MAX_CHAT_MESSAGES = 12

type Json = dict[str, Any]


@dataclass(frozen=True)
class Question:
    """A request in a new session. `score` returns the fraction of its evidence that a context contains."""

    user: User
    group: str
    text: str
    now: datetime
    score: Callable[[Context], float]
    evidence: str
    history: Sequence[Json] = ()


def read_records(path: Path) -> list[Json]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file] if ".jsonl" in path.suffixes else json.load(file)


def select_split[T](items: Sequence[T], split: str) -> Sequence[T]:
    return items[: len(items) // 2] if split == "tuning" else items[len(items) // 2 :]


def store_messages(user: User, messages: Sequence[Json]) -> None:
    for session, group in groupby(messages, lambda message: message["session"]):
        fields = ("id", "role", "name", "content", "at")
        user.session(session).add(
            {key: message[key] for key in fields if key in message} for message in group
        )


def score_texts(texts: Sequence[str], context: Context) -> float:
    prompt = " ".join(context.to_text().split())
    return mean(" ".join(text.split()) in prompt for text in texts)


def score_message_ids(ids: Sequence[str], context: Context) -> float:
    """Count only the window and recall, since a profile entry is a part of its message."""
    return mean(message_id in context.message_ids for message_id in ids)


def load_recall_set(memory: Memory, name: str, arguments: argparse.Namespace) -> Iterator[Question]:
    records = read_records(arguments.data_directory / f"{name}.jsonl.gz")
    is_locomo = name == "locomo"
    selected = (
        records[arguments.split != "tuning" :: 2] if is_locomo else select_split(records, arguments.split)
    )
    for record in selected[: arguments.users]:
        user = memory.tenant(name).user(str(record["id"]))
        store_messages(user, record["messages"])
        text_by_id = {message["id"]: message["content"] for message in record["messages"]}
        now = datetime.fromisoformat(record["messages"][-1]["at"]) + timedelta(days=1)
        for question in record["questions"]:
            if texts := question.get("expected") or [text_by_id[key] for key in question["evidence"]]:
                score = (
                    partial(score_message_ids, question["evidence"])
                    if is_locomo
                    else partial(score_texts, texts)
                )
                yield Question(
                    user, name, question["text"], now, score, " | ".join(texts), question.get("history", ())
                )


def read_longmemeval_sessions(directory: Path, split: str) -> list[list[list[Json]]]:
    """Return each user's sessions. Users share sessions, so those of the tuning split are not reported on."""
    records = read_records(directory / "longmemeval-s-100.json.gz")
    tuning_ids = {key for record in select_split(records, "tuning") for key in record["haystack_session_ids"]}
    return [
        [
            [{"role": turn["role"], "content": turn["content"]} for turn in session]
            for key, session in zip(record["haystack_session_ids"], record["haystack_sessions"], strict=True)
            if split == "tuning" or key not in tuning_ids
        ]
        for record in select_split(records, split)
    ]


def read_sharegpt_chats(directory: Path, split: str) -> list[list[Json]]:
    roles = {"human": "user", "gpt": "assistant"}
    return [
        [
            {"role": roles[turn["from"]], "content": turn["value"]}
            for turn in record["conversations"]
            if turn["from"] in roles
        ]
        for record in select_split(json.loads((directory / "sharegpt-zh.json").read_text("utf-8")), split)
    ]


def read_real_chats(directory: Path, split: str) -> dict[str, list[list[Json]]]:
    """Return real conversations by language."""
    english = [
        session
        for record in select_split(read_records(directory / "longmemeval-s-100.json.gz"), split)[:8]
        for session in record["haystack_sessions"]
    ]
    bookings = select_split(read_records(directory / "crosswoz.jsonl.gz"), split)[:150]
    chinese = [record["messages"] for record in bookings] + read_sharegpt_chats(directory, split)
    return {"en": english, "zh": chinese}


def score_case(case: Json, context: Context) -> float:
    prompt = context.to_text().rpartition("\n\nUser: ")[0]  # without the question
    earlier = case.get("earlier_statement") or ""
    earlier_offset = prompt.rfind(earlier) if earlier else -1
    if earlier and earlier_offset < 0 and case["earlier_value"] not in case["statement"]:
        earlier_offset = prompt.find(case["earlier_value"])
    return float(prompt.rfind(case["expected"]) > earlier_offset)


def load_cases(memory: Memory, arguments: argparse.Namespace) -> Iterator[Question]:
    cases_by_user = defaultdict(list)
    with arguments.cases.open(encoding="utf-8-sig", newline="") as file:
        for case in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            cases_by_user[case["user"]].append(case)
    chats_by_language = read_real_chats(arguments.data_directory, arguments.split)
    for name, cases in list(cases_by_user.items())[: arguments.users]:
        language = "zh" if name.startswith("zh-") else "en"
        user, generator = memory.tenant("cases").user(name), random.Random(name)
        reply = {"role": "assistant", "content": "好的。" if language == "zh" else "Understood."}
        sessions = [
            (generator.uniform(0, 300), chat)
            for chat in generator.sample(chats_by_language[language], arguments.chats)
        ]
        for case in cases:
            day = generator.uniform(180 if case.get("earlier_statement") else 0, 300)
            sessions.append((day, [{"role": "user", "content": case["statement"]}, reply]))
            if case.get("earlier_statement"):
                sessions.append(
                    (
                        generator.uniform(0, 120),
                        [{"role": "user", "content": case["earlier_statement"]}, reply],
                    )
                )
        for index, (day, chat) in enumerate(sorted(sessions, key=lambda session: session[0])):
            user.session(f"s{index}").add(
                {
                    "role": turn["role"],
                    "content": turn["content"],
                    "at": START_TIME + timedelta(days=day, minutes=minute),
                }
                for minute, turn in enumerate(chat[:MAX_CHAT_MESSAGES])
            )
        for case in cases:
            text = case.get("question") or (
                "你都知道我些什么？" if language == "zh" else "What do you know about me?"
            )
            evidence = " -> ".join(filter(None, (case.get("earlier_statement"), case["statement"])))
            now = START_TIME + timedelta(days=365)
            yield Question(user, f"{case['kind']} {language}", text, now, partial(score_case, case), evidence)


def print_results(memory: Memory, questions: Sequence[Question], *, show_failures: bool) -> None:
    memory.flush()
    results: dict[tuple[str, bool], list[tuple[float, int]]] = defaultdict(list)
    for question in questions:
        session = question.user.session("new")
        session.add(message | {"at": question.now} for message in question.history)
        for uses_profile in (True, False):
            context = session.context(question.text, now=question.now, budget=BUDGET, profile=uses_profile)
            score = question.score(context)
            for group in {question.group, question.group.split()[0]}:
                results[group, uses_profile].append((score, context.tokens))
            if show_failures and uses_profile and score < 1:
                print(f"FAILED {question.group}: {question.evidence} <- {question.text}")
        if question.history:
            session.forget()
    print(f"{'':16}{'count':>6}{'profile':>9}{'tokens':>8}{'without':>9}{'tokens':>8}")
    for group in sorted({group for group, _ in results}):
        columns = [map(mean, zip(*results[group, flag], strict=True)) for flag in (True, False)]
        cells = "".join(f"{score:9.3f}{tokens:8.0f}" for score, tokens in columns)
        print(f"{group:16}{len(results[group, True]):6}{cells}")


def list_histories(directory: Path, split: str) -> dict[str, list[list[Json]]]:
    """Return the messages of each user, by data set. A chat of a set without histories is a user."""

    def join_sessions(sessions: Sequence[Sequence[Json]]) -> list[Json]:
        return [
            message | {"session": str(day), "at": START_TIME + timedelta(days=day)}
            for day, session in enumerate(sessions)
            for message in session
        ]

    def list_messages(name: str) -> list[list[Json]]:
        records = read_records(directory / f"{name}.jsonl.gz")
        selected = records[split != "tuning" :: 2] if name == "locomo" else select_split(records, split)
        return [record["messages"] for record in selected]

    return {
        "longmemeval": list(map(join_sessions, read_longmemeval_sessions(directory, split))),
        "beam": list_messages("beam"),
        "sharegpt-zh": [join_sessions([chat]) for chat in read_sharegpt_chats(directory, split)],
        "taubench-airline": [join_sessions([chat]) for chat in list_messages("taubench-airline")],
        "lifebench-zh": list_messages("lifebench-zh"),
        "locomo": list_messages("locomo"),
    }


def print_core_entries(memory: Memory, arguments: argparse.Namespace) -> None:
    """Print the distinct always-present entries, which the cache layout renders as a block of their own."""
    for name, histories in list_histories(arguments.data_directory, arguments.split).items():
        lines, entry_count = [], 0
        for index, messages in enumerate(histories[: arguments.users]):
            user = memory.tenant(name).user(str(index))
            store_messages(user, [message for message in messages if message["role"] == "user"])
            entry_count += len(user.profile.list())  # classifies every message, and embeds no passage
            english, chinese = (
                user.session("new").context(query, budget=BUDGET, max_hits=0, layout="cache").steps[0].text
                for query in ("Hello", "你好")
            )
            lines += english.splitlines()[1:-1] if english == chinese else []
        texts = dict.fromkeys(line.partition(": ")[2] for line in lines)
        print(
            f"# {name}: {len(texts)} always present, of {entry_count} entries", *texts, sep="\n", flush=True
        )


def print_link_rates(memory: Memory) -> None:
    """Print how often an update supersedes a statement, for each ordered pair in `profile_updates.tsv`."""
    with (Path(__file__).parent / "data" / "profile_updates.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    results = defaultdict(list)
    for index, (first, second) in enumerate(product(rows, repeat=2)):
        user, texts = memory.user(str(index)), (first["earlier"], second["later"])
        user.session("s").add({"role": "user", "content": text} for text in texts)
        entries = user.profile.list(include_superseded=True)
        subject = "same" if first["subject"] == second["subject"] else "other"
        language = "same" if texts[0].isascii() == texts[1].isascii() else "other"
        results[subject, language].append(any(entry.superseded_by for entry in entries))
    for (subject, language), flags in sorted(results.items()):
        print(f"{subject} subject, {language} language: {sum(flags)} of {len(flags)} superseded")


def print_latency() -> None:
    """Print the CPU time of `context` by profile size. Vectors are random, so that no model time is included."""

    def embed_randomly(texts: list[str]) -> list[Any]:
        return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts]

    texts = [text for label, text in read_examples("statements") if label in DURABLE_LABELS]
    with Memory(":memory:", Settings(background=False), embedder=embed_randomly) as memory:
        user = memory.user("user")
        for start, end in pairwise((0, 60, 600, 6000)):
            user.session(str(end)).add(
                # Each pass over the examples has its own speaker, so that it does not merge with the others.
                {"role": "user", "name": f"speaker{row // len(texts)}", "content": texts[row % len(texts)]}
                for row in range(start, end)
            )
            memory.flush()
            cells = []
            for uses_profile in (True, False):
                durations = []
                for index in range(40):
                    start_time = time.process_time()
                    user.session("new").context(
                        f"Suggest dinner number {index}.", budget=BUDGET, profile=uses_profile
                    )
                    durations.append(1000 * (time.process_time() - start_time))
                cells.append(f"{median(durations):.1f} ms")
            print(
                f"{len(user.profile.list(include_superseded=True))} entries: {cells[0]}, without the profile {cells[1]}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument(
        "targets", nargs="+", choices=("prefeval", "ikat", "locomo", "cases", "core", "links", "latency")
    )
    parser.add_argument("--split", choices=("tuning", "reporting"), default="reporting")
    parser.add_argument(
        "--cases", type=Path, default=Path(__file__).parent / "data" / "profile_test_cases.tsv"
    )
    parser.add_argument("--chats", type=int, default=15, help="real chats per user of the cases file")
    parser.add_argument("--users", type=int, help="the most users per set")
    parser.add_argument("--show-failures", action="store_true")
    arguments = parser.parse_args()
    for target in arguments.targets:
        if target == "latency":
            print_latency()
            continue
        with Memory(":memory:", Settings(background=False)) as memory:
            if target == "links":
                print_link_rates(memory)
                continue
            if target == "core":
                print_core_entries(memory, arguments)
                continue
            questions = (
                load_cases(memory, arguments)
                if target == "cases"
                else load_recall_set(memory, target, arguments)
            )
            print_results(memory, list(questions), show_failures=arguments.show_failures)


if __name__ == "__main__":
    main()
