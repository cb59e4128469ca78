"""Stored segments and in-place updates give the results of an index that is built from the passages."""

import random
import time
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from rank_bm25 import BM25Plus

from memory_engine.index.segment_format import hash_terms
from memory_engine.text.terms import extract_terms
from tests.support.embedders import fake_embedder
from tests.support.index_internals import (
    WORDS,
    assert_same_index,
    describe_scope_index,
    generate_text,
    hide_segments,
    record_tokenized_texts,
    set_index_limits,
)
from tests.support.internals import get_scope_cache
from tests.support.messages import make_user_message

TIMEZONES = [UTC, ZoneInfo("Pacific/Kiritimati"), ZoneInfo("America/Los_Angeles")]


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    set_index_limits(monkeypatch, segment_size=4)


def add_user_messages(chat, *texts):
    return chat.add(map(make_user_message, texts))


def apply_random_change(rng, user):
    chat, sample = user.session(rng.choice("abc")), rng.random()
    if not (stored := chat.messages()) or sample < 0.45:
        chat.add(
            {
                "role": rng.choice(["user", "assistant"]),
                "name": rng.choice(["Ann", "Bo", "Cy", None]),
                "content": generate_text(rng),
                "at": 1_740_000_000 + rng.randint(0, 3) * 30_000,
                "metadata": {"n": rng.randint(0, 2)},
            }
            for _ in range(rng.randint(1, 5))
        )
    elif sample < 0.65:
        chat.edit(rng.choice(stored).id, generate_text(rng))
    elif sample < 0.8:
        chat.undo()
    elif sample < 0.9:
        chat.forget_message(rng.choice(stored).id)
    elif sample < 0.95:
        user.facts.delete(user.facts.add("Prefers mail").id)
    else:
        chat.forget()


@pytest.mark.parametrize(
    ("seed", "database"), [(0, "sqlite"), (1, "sqlite"), (2, "sqlite"), (3, "postgresql")]
)
def test_updated_and_stored_indexes_equal_a_fresh_one(open_memory, monkeypatch, request, seed, database):
    rng = random.Random(seed)
    options = (
        {"database_url": request.getfixturevalue("postgres").create_schema()}
        if database == "postgresql"
        else {}
    )
    memory = open_memory("store" if options else ":memory:", background=False, **options)
    user, query_vector = memory.user("alice"), fake_embedder(["kettle refund"])[0]
    add_user_messages(memory.user("bob").session("a"), *WORDS)
    for _ in range(40):
        for _ in range(rng.choice([1, 1, 3])):
            apply_random_change(rng, user)
            if rng.random() < 0.5:
                assert memory.flush() == ()
        arguments = memory, "alice", extract_terms(" ".join(WORDS)), rng.choice(TIMEZONES), query_vector
        with hide_segments(monkeypatch):
            expected = describe_scope_index(*arguments, use_cache=False)
        assert_same_index(describe_scope_index(*arguments, use_cache=True), expected)
        assert_same_index(describe_scope_index(*arguments, use_cache=False), expected)


def test_scores_equal_rank_bm25_after_changes_to_segments(open_memory):
    rng = random.Random(0)
    writer = open_memory("store", embedder=None, background=False)
    chat = writer.user("alice").session("s")
    add_user_messages(chat, *(" ".join(rng.choices(WORDS, k=rng.randint(1, 9))) for _ in range(30)))
    writer.flush()
    reader = open_memory("store", embedder=None, background=False).user("alice")
    for _ in range(5):
        messages = chat.messages()
        scores = BM25Plus([extract_terms(m.text) for m in messages], delta=0).get_scores(["kettl", "violin"])
        hits = reader.search("kettle violin", threshold=0, limit=100, unit="message")
        actual = {hit.message_ids[0]: hit.signals["bm25"] for hit in hits if hit.signals["bm25"]}
        assert actual == pytest.approx(
            {m.id: s for m, s in zip(messages, scores, strict=True) if s}, rel=1e-4
        )
        chat.edit(rng.choice(messages).id, "violin violin garden")
        chat.undo()


def test_searches_tokenize_only_unpacked_and_changed_passages(open_memory, monkeypatch):
    memory = open_memory(background=False)
    user, chat = memory.user("alice"), memory.user("alice").session("s")
    messages = add_user_messages(chat, *(f"parcel {number}" for number in range(41)))
    memory.flush()
    texts = record_tokenized_texts(monkeypatch)
    for change, expected_texts in [
        (lambda: None, ["parcel 40"]),
        (lambda: chat.edit(messages[5].id, "parcel lost"), ["parcel 5", "parcel lost"]),
        (chat.undo, ["parcel 40"]),
        (lambda: chat.forget_message(messages[9].id), ["parcel 9"]),
        (lambda: user.facts.delete(user.facts.add("Prefers mail").id), []),
    ]:
        texts.clear()
        change()
        assert user.search("parcel 7", threshold=0, unit="message")[0].text == "parcel 7"
        assert texts == expected_texts


def test_cache_older_than_the_deletion_log_is_reloaded(open_memory, monkeypatch):
    set_index_limits(monkeypatch, segment_size=4, retained_revisions=3)
    chat = open_memory(embedder=None, background=False).user("alice").session("s")
    add_user_messages(chat, *(f"parcel {number}" for number in range(20)))
    assert len(chat.search("parcel", threshold=0, limit=50, unit="message")) == 20
    for _ in range(6):
        chat.undo()
    assert len(chat.search("parcel", threshold=0, limit=50, unit="message")) == 14


def test_replaced_document_leaves_the_segments(open_memory):
    memory = open_memory("store", background=False)
    knowledge = memory.user("alice").knowledge
    for name in ("kettle", "violin", "garden"):
        knowledge.add("\n\n".join(f"## Part {n}\n\nStep {n}." for n in range(5)), id=name, title=name)
    memory.flush()
    reader = open_memory("store", background=False).user("alice").knowledge
    assert reader.search("violin part 3", threshold=0)[0].headings == ("Part 3",)
    knowledge.add("Tune the strings.", id="violin", title="violin")
    assert [hit.text for hit in reader.search("violin", threshold=0) if hit.document == "violin"] == [
        "Tune the strings."
    ]


@pytest.mark.parametrize("target", ["message", "session", "user"])
def test_forgotten_text_is_in_no_segment(local_store, target):
    memory = local_store.open(background=False)
    user = memory.user("alice")
    add_user_messages(user.session("kept"), "parcel one", "parcel two")
    [secret] = user.session("s").add({"role": "user", "name": "Quillon", "content": "zebrafinch"})
    add_user_messages(user.session("kept"), *(f"parcel {number}" for number in range(9)))
    memory.flush()
    assert local_store.find_files_containing(hash_terms(["zebrafinch"]).tobytes())
    if target == "message":
        user.session("s").forget_message(secret.id)
    else:
        (user if target == "user" else user.session("s")).forget()
    for _ in range(2):
        for needle in ("zebrafinch", "Quillon", hash_terms(["zebrafinch"]).tobytes()):
            assert local_store.find_files_containing(needle) == []
        memory.flush()


def test_busy_scope_with_deleted_text_is_evicted_after_cache_idle(open_memory):
    memory = open_memory(background=False, cache_idle=0.3)
    chat = memory.user("alice").session("s")
    messages = add_user_messages(chat, *(f"parcel {number}" for number in range(20)))
    memory.flush()
    chat.search("parcel")
    chat.forget_message(messages[3].id)
    for _ in range(4):
        time.sleep(0.1)
        chat.search("parcel")
    memory.flush()
    assert len(get_scope_cache(memory)) == 0
