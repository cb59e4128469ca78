"""Hooks, session expiry, and message edit, deletion and undo."""

import asyncio
import dataclasses
import time
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest

from memory_engine import InputError, NotFoundError
from tests.support.messages import make_assistant_message, make_small_talk, make_user_message


def record_events(memory):
    events = []
    for kind in ("create", "update", "trim", "destroy"):
        memory.on(kind, events.append)
    return events


def test_hooks_fire_across_session_lifecycle(open_memory):
    memory = open_memory(window_rounds=2)
    events, chat = record_events(memory), memory.tenant("acme").user("alice").session("chat")
    chat.add(make_small_talk(2))
    for _ in range(2):
        chat.add(make_user_message("And then?", id="once"))
    chat.forget()
    event_turns = [(event.kind, [message.turn for message in event.messages]) for event in events]
    assert event_turns == [
        ("create", []),
        ("update", [1, 2, 3, 4]),
        ("update", [5]),
        ("trim", [1, 2]),
        ("destroy", []),
    ]
    assert {(event.tenant, event.user, event.session) for event in events} == {("acme", "alice", "chat")}


def test_trim_hook_fires_once_per_message_in_order(open_memory):
    memory = open_memory(mode="window", budget=300)
    events, chat = record_events(memory), memory.user("alice").session("chat")
    for message in make_small_talk(30):
        chat.add(message)
    trimmed = [message.turn for event in events if event.kind == "trim" for message in event.messages]
    assert len(trimmed) > 30 and trimmed == list(range(1, len(trimmed) + 1))
    assert len(trimmed) < chat.context().window_turns[0] <= len(trimmed) + 3


def test_full_mode_trims_by_max_messages_only(open_memory):
    memory = open_memory(mode="full", window_rounds=1, max_messages=4)
    events, chat = record_events(memory), memory.user("alice").session("chat")
    chat.add(make_small_talk(3))
    assert [message.turn for message in events[-1].messages] == [1, 2]


def test_hook_errors_and_mutations_are_isolated(memory, chat, caplog):
    def mutate_and_raise(event):
        event.messages[0].metadata["seen"] = True
        raise RuntimeError(event.messages[0].text)

    memory.on("update", mutate_and_raise)
    events = record_events(memory)
    (stored,) = chat.add(make_user_message("A private matter."))
    assert stored.metadata == chat.messages()[0].metadata == events[-1].messages[0].metadata == {}
    assert "mutate_and_raise raised RuntimeError" in caplog.text and "private" not in caplog.text
    with pytest.raises(dataclasses.FrozenInstanceError):
        events[-1].session = "other"
    with pytest.raises(InputError, match="delete"):
        memory.on("delete", print)
    with pytest.raises(InputError, match="synchronous function"):
        memory.on("update", asyncio.sleep)


def test_hooks_fire_only_in_writing_instance(open_memory):
    observer, writer = open_memory("store"), open_memory("store")
    events = record_events(observer)
    writer.user("alice").session("chat").add(make_user_message("Hello."))
    observer.flush()
    assert events == []


def test_expiry_erases_only_configured_tenants(open_memory, tmp_path):
    memory = open_memory("store")
    memory.tenant("acme").configure(expire_after=timedelta(days=30))
    expiring, permanent = (memory.tenant(name).user("alice").session("chat") for name in ("acme", "other"))
    expiring.add(make_user_message("The zebrafinch order is A8812-X.", at="2001-01-01"))
    permanent.add(make_user_message("Hello."))
    events, now = record_events(memory), datetime.now(UTC)
    assert memory.expire(now + timedelta(days=29)) == 0
    assert memory.expire(now + timedelta(days=31)) == 1
    assert [(event.kind, event.tenant) for event in events] == [("destroy", "acme")]
    assert expiring.messages() == expiring.facts() == [] and permanent.messages()
    memory.flush()
    assert not any(b"zebrafinch" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_idle_session_is_evicted_from_cache(open_memory):
    memory = open_memory(counter=(counter := Mock(side_effect=len)), cache_idle=0.2, mode="window")
    chat = memory.user("alice").session("chat")
    chat.add(make_small_talk(1))
    memory.flush()

    def is_history_recounted():
        counter.reset_mock()
        chat.context("Hi")
        return "Assistant:" in str(counter.call_args_list)

    assert is_history_recounted()
    assert any(time.sleep(0.5) or is_history_recounted() for _ in range(40))


@pytest.fixture
def summarized_chat(memory, chat):
    chat.add(
        [
            make_user_message("I want to sell my piano for $900.", id="offer"),
            make_assistant_message("Noted."),
            *make_small_talk(12),
        ]
    )
    memory.flush()
    assert "piano" in chat.context("piano", window_rounds=1).to_text() and chat.summary().through
    return chat


def dump_derived_text(chat):
    context = chat.context("What do I sell?", window_rounds=1, threshold=0)
    return f"{context.to_text()} {chat.summary()} {chat.facts()} {chat.search('sell', threshold=0, limit=99)}"


@pytest.mark.parametrize("flushed", [False, True])
def test_edit_updates_chunks_facts_and_summary(memory, summarized_chat, flushed):
    edited = summarized_chat.edit("offer", "I want to sell my cello for $400.")
    assert not flushed or memory.flush() == ()
    assert (edited.id, edited.turn) == ("offer", 1)
    assert "piano" not in dump_derived_text(summarized_chat) and "$900" not in dump_derived_text(
        summarized_chat
    )
    assert [fact.value for fact in summarized_chat.facts()] == ["$400"] and summarized_chat.search("cello")
    assert "cello" in summarized_chat.context("Hi", mode="summary", window_rounds=1).summary


def test_forget_message_updates_chunks_facts_and_summary(memory, summarized_chat):
    summarized_chat.forget_message("offer")
    memory.flush()
    assert "piano" not in dump_derived_text(summarized_chat) and "$900" not in dump_derived_text(
        summarized_chat
    )
    assert summarized_chat.messages()[0].turn == 2
    with pytest.raises(NotFoundError, match="offer"):
        summarized_chat.edit("offer", "Back again.")


def test_undo_removes_last_message(memory, summarized_chat):
    before = summarized_chat.context("Hi", window_rounds=1).to_text()
    (added,) = summarized_chat.add(make_user_message("Call me on 415-555-0134."))
    memory.flush()
    assert "415-555-0134" in dump_derived_text(summarized_chat)
    assert summarized_chat.undo().id == added.id
    assert summarized_chat.context("Hi", window_rounds=1).to_text() == before
    assert summarized_chat.add(make_user_message("Never mind."))[0].turn == added.turn
    assert "415-555-0134" not in dump_derived_text(summarized_chat)
    assert memory.user("alice").session("none").undo() is None
