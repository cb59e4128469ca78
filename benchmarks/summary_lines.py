"""Print a seeded sample of summary and fact lines from five chat sets, to be read for junk.

    python benchmarks/summary_lines.py DATA_DIRECTORY [--half first] [--count 40]

The heads are trained on the first half of each set. `--half` defaults to the second, the test split.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from context_targets import Json, read_chats, select_half, store_session
from profile_targets import read_longmemeval_sessions, read_sharegpt_chats

from memory_engine import Memory, Settings

MAX_CHATS_PER_SET = 60


def read_chat_sets(directory: Path, half: str) -> dict[str, list[list[Json]]]:
    split = "tuning" if half == "first" else "reporting"
    return {
        "longmemeval": [chat for chats in read_longmemeval_sessions(directory, split) for chat in chats],
        "beam": [
            [{"role": message["role"], "content": message["content"]} for message in session]
            for history in select_half(read_chats(directory / "beam.jsonl.gz"), half)
            for _, session in groupby(history, lambda message: message["session"])
        ],
        "sharegpt-zh": read_sharegpt_chats(directory, split),
        "taubench-airline": select_half(read_chats(directory / "taubench-airline.jsonl.gz"), half),
        "crosswoz": select_half(read_chats(directory / "crosswoz.jsonl.gz"), half),
    }


def iter_lines(chats: Sequence[list[Json]]) -> Iterator[str]:
    settings = Settings(embedder=None, background=False, summary_after_rounds=1, raw_rounds=1)
    with Memory(":memory:", settings) as memory:
        for index, messages in enumerate(chats):
            chat, _ = store_session(memory, str(index), messages)
            yield from (f"{line.section} | {line.text}" for line in chat.summary().lines)
            yield from (f"{fact.kind} {fact.value} | {fact.speaker}: {fact.words}" for fact in chat.facts())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--half", choices=["first", "second"], default="second")
    parser.add_argument("--count", type=int, default=40, help="lines per set")
    arguments = parser.parse_args()
    generator = random.Random(0)
    for name, all_chats in read_chat_sets(arguments.data_directory, arguments.half).items():
        chats = generator.sample(all_chats, min(MAX_CHATS_PER_SET, len(all_chats)))
        lines = list(iter_lines(chats))
        print(f"# {name}: {len(lines)} lines from {len(chats)} chats")
        print(*generator.sample(lines, min(arguments.count, len(lines))), sep="\n")


if __name__ == "__main__":
    main()
