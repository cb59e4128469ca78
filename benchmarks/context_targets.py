"""Measure whether exact values reach the prompt, with default settings.

    python benchmarks/context_targets.py DATA_DIRECTORY [--half first] [--only crosswoz]

The rules were tuned on the first half of each file. `--half` defaults to the second, the test split.
"""

import argparse
import gzip
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from memory_engine import Context, Memory, Message, Session, Settings

Json = dict[str, Any]
Outcome = tuple[str, bool]

BOOKING_FIELD = re.compile(r'"reservation_id": ?"([A-Z0-9]{6})"')
QUESTIONS = (
    "Where does booking {} stand?",
    "What is the status of reservation {}?",
    "What happened with {} in the end?",
)
VALUE = re.compile(r"[\d, ()-]{7,}|[\d.-]+[元分](?:以[上下])?")
VENUE_NAME_TEMPLATE = r"(?:推荐[您你]?|[去叫]|, ){0}|{0}(?:(?<=店)|(?<=店[)）])|的?(?:电话|地址|评分|周边))"
NEARBY_LIST = re.compile("(?:周边|周围|附近).{0,3}有(?:哪些|什么|啥|..[吗么])")
NOT_A_NAME = re.compile(r".|.*(?:型|免费|小时|\d[元分天号]|以上)")


def read_chats(file: Path) -> list[list[Json]]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [json.loads(line)["messages"] for line in lines]


def store_session(memory: Memory, user: str, messages: Sequence[Json]) -> tuple[Session, list[Message]]:
    """Store `messages` in a new session of `user`, without system messages or the data set's labels."""
    chat = memory.user(user).session("chat")
    dialogue_messages = [message for message in messages if message["role"] != "system"]
    added = chat.add(
        {key: value for key, value in message.items() if key != "values"} for message in dialogue_messages
    )
    memory.flush()
    return chat, added


def find_booking_ids(messages: Sequence[Message]) -> list[str]:
    return sorted({booking_id for message in messages for booking_id in BOOKING_FIELD.findall(message.text)})


def concatenate_chats(chats: Sequence[list[Json]]) -> Iterator[list[Json]]:
    joined: list[Json] = []
    for chat in chats:
        joined += [message for message in chat if message["role"] != "system"]
        if len(joined) >= 200:
            yield joined
            joined = []


def contains_mention(context: Context, message: Message, booking: str) -> bool:
    """Return whether a hit quotes the passage of `message` that contains `booking`. A fact does not count."""
    passages = (passage for hit in context.hits for passage in hit.passages)
    return any(passage.message_id == message.id and booking in passage.text for passage in passages)


def evaluate_latest_mentions(memory: Memory, chats: Sequence[list[Json]]) -> Iterator[Outcome]:
    for index, joined in enumerate(concatenate_chats(chats)):
        chat, messages = store_session(memory, f"joined-{index}", joined)
        for booking in find_booking_ids(messages):
            latest = next(message for message in reversed(messages) if booking in message.text)
            for question in QUESTIONS if len(messages) - latest.turn > 100 else ():
                context = chat.context(question.format(booking), budget=2000)
                yield "latest mention of an old booking", contains_mention(context, latest, booking)


def evaluate_user_booking_ids(memory: Memory, chats: Sequence[list[Json]]) -> Iterator[Outcome]:
    for index, raw_messages in enumerate(chats):
        chat, messages = store_session(memory, f"single-{index}", raw_messages)
        user_text = " ".join(message.text for message in messages if message.effective_role == "user")
        if user_booking_ids := [booking for booking in find_booking_ids(messages) if booking in user_text]:
            prompt = chat.context("which booking was this about?", budget=2000, window_rounds=2).to_text()
            yield "a booking id that the user gave", any(booking in prompt for booking in user_booking_ids)


def find_venue_names(chats: Sequence[list[Json]]) -> set[str]:
    """Return the values that are recommended, listed or asked about, since the labels do not mark names."""
    messages = [message for chat in chats for message in chat]
    return {
        value
        for message in messages
        for value in message["values"]
        if not (VALUE.fullmatch(value) or NOT_A_NAME.fullmatch(value))
        and re.search(VENUE_NAME_TEMPLATE.format(re.escape(value)), message["content"])
    }


def find_values_with_subjects(chat: Sequence[Json], names: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each phone, price and rating with its candidate subjects. A user's value is a constraint, with none.

    The labels have no subjects. A subject is a name in the same message, or in the latest message that has
    names, excluding lists of nearby venues.
    """
    latest: list[str] = []
    for previous, message in zip([None, *chat], chat, strict=False):
        message_names = [value for value in message["values"] if value in names]
        is_list = previous and message["role"] == "assistant" and NEARBY_LIST.search(previous["content"])
        if message_names and not is_list:
            latest = message_names
        for value in filter(VALUE.fullmatch, message["values"]):
            if value in message["content"]:
                yield value, [] if message["role"] == "user" else [*message_names, *latest]


def appears_with_subject(context: Context, value: str, subjects: Sequence[str]) -> bool:
    """Return whether `value` shares a line with a subject, or follows one in the window."""
    memory_block, _, window = context.to_text().rpartition("</memory_")
    stems = [subject.partition("(")[0].strip() for subject in subjects] or [""]
    lines = [line for line in memory_block.splitlines() if value in line]
    lines += [memory_block + window[: window.rindex(value) + 40]] if value in window else []
    return any(stem in line for stem in stems for line in lines)


def evaluate_exact_values(memory: Memory, chats: Sequence[list[Json]], names: set[str]) -> Iterator[Outcome]:
    for index, dialogue in enumerate(chat for chat in chats if len(chat) >= 20):
        chat, _ = store_session(memory, f"dialogue-{index}", dialogue)
        context = chat.context("帮我总结一下。", mode="summary", budget=400)
        for value, subjects in find_values_with_subjects(dialogue, names):
            yield "phones, prices and ratings present", value in context.to_text()
            yield "... and with their subjects", appears_with_subject(context, value, subjects)


def select_half(chats: list[list[Json]], half: str) -> list[list[Json]]:
    return chats[: len(chats) // 2] if half == "first" else chats[len(chats) // 2 :]


def print_results(outcomes: Iterator[Outcome]) -> None:
    results: dict[str, list[bool]] = {}
    for name, passed in outcomes:
        results.setdefault(name, []).append(passed)
    for name, values in results.items():
        print(f"{name:<40}{sum(values) / len(values):>7.1%}  ({sum(values)} of {len(values)})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=["first", "second"], default="second")
    parser.add_argument("--only", choices=["crosswoz", "taubench-airline"])
    arguments = parser.parse_args()
    if arguments.only != "taubench-airline":
        chats = read_chats(arguments.data / "crosswoz.jsonl.gz")
        # Summary mode never searches, so the embedder would only cost time.
        with Memory(":memory:", Settings(embedder=None, background=False)) as memory:
            print_results(
                evaluate_exact_values(memory, select_half(chats, arguments.half), find_venue_names(chats))
            )
    if arguments.only != "crosswoz":
        chats = select_half(read_chats(arguments.data / "taubench-airline.jsonl.gz"), arguments.half)
        with Memory(":memory:", Settings(background=False)) as memory:
            print_results(evaluate_latest_mentions(memory, chats))
            print_results(evaluate_user_booking_ids(memory, chats))


if __name__ == "__main__":
    main()
