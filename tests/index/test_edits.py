"""An edit or a deletion recomputes only the chunks and the profile statements that it affects."""

import random
from datetime import UTC

import pytest

from tests.support.embedders import fake_embedder
from tests.support.index_internals import (
    assert_same_index,
    describe_scope_index,
    generate_text,
    record_classified_turns,
)
from tests.support.internals import record_summarized_turns, run_session_batch
from tests.support.messages import make_small_talk, make_user_message


def compute_fresh_chunks(memory, chat):
    copy = memory.user("copy").session(str(len(memory.user("copy").sessions())))
    copy.add({"role": "user", "content": message.content, "at": message.at} for message in chat.messages())
    assert memory.flush() == ()
    turn_by_copy_turn = {index: message.turn for index, message in enumerate(chat.messages(), 1)}
    return [(turn_by_copy_turn[first], turn_by_copy_turn[last]) for first, last in copy.chunks()]


@pytest.mark.parametrize(("chunking", "database"), [("semantic", "sqlite"), ("fixed", "postgresql")])
def test_chunks_after_changes_equal_those_of_a_new_import(open_memory, request, chunking, database):
    options = (
        {"database_url": request.getfixturevalue("postgres").create_schema()}
        if database == "postgresql"
        else {}
    )
    memory = open_memory("store" if options else ":memory:", background=False, chunking=chunking, **options)
    rng, chat = random.Random(0), memory.user("alice").session("s")
    chat.add(make_user_message(generate_text(rng)) for _ in range(100))
    arguments = memory, "alice", ["parcel"], UTC, fake_embedder(["parcel"])[0]
    for _ in range(5):
        assert memory.flush() == ()
        for _ in range(3):
            describe_scope_index(*arguments, use_cache=True)
            message_id = rng.choice(chat.messages()).id
            if rng.random() < 0.6:
                chat.edit(message_id, rng.choice([generate_text(rng), generate_text(rng), " "]))
            else:
                chat.forget_message(message_id)
        expected_chunks = compute_fresh_chunks(memory, chat)
        assert chat.chunks() == expected_chunks
        assert_same_index(
            describe_scope_index(*arguments, use_cache=True),
            describe_scope_index(*arguments, use_cache=False),
        )


def test_flush_waits_until_every_later_boundary_has_moved(open_memory):
    memory = open_memory(background=False, chunking="fixed")
    chat = memory.user("alice").session("s")
    messages = chat.add([make_user_message("word " * 60)] * 301)
    memory.flush()
    chat.forget_message(messages[0].id)
    assert memory.flush() == ()
    assert chat.chunks() == [(turn, turn + 2) for turn in range(2, 302, 3)]


def test_later_passages_keep_their_chunks_after_an_edit(open_memory):
    memory = open_memory(background=False, chunking="fixed")
    chat = memory.user("alice").session("s")
    messages = chat.add(make_user_message(f"parcel {number:03} " * 27) for number in range(60))
    memory.flush()
    chunks = chat.chunks()
    chat.edit(messages[0].id, "The kettle is broken.")
    assert chat.chunks() == chunks[1:]
    hits = chat.search("kettle")
    assert (hits[0].text, hits.degraded) == ("The kettle is broken.", ())


def test_profile_after_edits_skips_the_unchanged_turns(open_memory, monkeypatch):
    memory = open_memory(background=False, embedder=None)
    user, chat = memory.user("alice"), memory.user("alice").session("s")
    messages = chat.add([*make_small_talk(600), make_user_message("Thanks. I am allergic to peanuts.")])
    memory.flush()
    chat.edit(messages[400].id, "I am a vegetarian.")
    chat.edit(messages[0].id, "I live in Lisbon.")
    chat.undo()
    chat.add(make_user_message("I work as a nurse."))
    memory.flush()
    expected_texts = ["I live in Lisbon.", "I am a vegetarian.", "I work as a nurse."]
    assert [entry.text for entry in user.profile.list()] == expected_texts

    chat.edit(messages[2].id, "I am allergic to cats.")
    turns = record_classified_turns(monkeypatch)
    memory.flush()
    assert min(turns) == 3 and len(turns) < 200
    assert "I am allergic to cats." in [entry.text for entry in user.profile.list()]


def test_prompts_do_not_repeat_derivation_while_the_job_catches_up(open_memory, monkeypatch):
    memory = open_memory(background=False, embedder=None)
    chat = memory.user("alice").session("s")
    chat.add([make_user_message("I want to move my harpsichord."), *make_small_talk(500)])
    assert "summary" in chat.context("Hi").degraded
    run_session_batch(memory)
    turns = record_summarized_turns(monkeypatch)
    assert "summary" in chat.context("Hi").degraded and not turns
    memory.flush()
    context = chat.context("Hi")
    assert not context.degraded and "harpsichord" in context.summary
