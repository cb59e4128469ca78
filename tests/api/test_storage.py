"""Persistence behavior on both SQLite and PostgreSQL."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from memory_engine import InputError, ModelError
from tests.support.embedders import fake_embedder
from tests.support.messages import make_user_message

TOOL_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "track_parcel", "arguments": '{"id": "A8812-X"}'},
}


def get_texts(items):
    return [item.text for item in items]


def test_special_content_round_trips_and_is_searchable(store):
    messages_by_keyword = {
        "walrus": make_user_message(
            [{"type": "text", "text": "a walrus"}, {"type": "image_url", "image_url": {"url": "x"}}]
        ),
        "track_parcel": {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
        "depot": {"role": "tool", "tool_call_id": "c1", "content": "at the depot"},
        "A8812-X": {"role": "assistant", "tool_calls": [TOOL_CALL]},
        "afterwards": make_user_message(
            "My order\0 is B77" + "\0" * 10_000 + " afterwards", metadata={"\0": "\0"}
        ),
        "模型": make_user_message("我们用的排序模型是哪个 🦭", name="小王"),
    }
    with store.open() as memory:
        memory.user("alice").session("chat").add(messages_by_keyword.values())
        assert memory.flush() == ()
    memory = store.open()
    stored = memory.user("alice").session("chat").messages()
    for (word, message), stored_message in zip(messages_by_keyword.items(), stored, strict=True):
        assert (
            stored_message.to_payload()
            | ({"metadata": stored_message.metadata} if stored_message.metadata else {})
            == message
        )
        assert stored_message.id in [
            hit.message_ids[0] for hit in memory.user("alice").search(word, unit="message")
        ]
    assert memory.doctor() == []


def test_lone_surrogate_is_rejected_before_write(store):
    memory = store.open()
    with pytest.raises(InputError, match=r"messages\[1\]\.content: character 4 is a lone surrogate"):
        memory.user("alice").session("chat").add([make_user_message("fine"), make_user_message("bad \ud83d")])
    assert memory.tenants() == []


def test_messages_sort_by_insertion_and_sessions_by_time(store):
    alice = store.open().user("alice")
    alice.session("new").add([make_user_message(text, at="2026-06-01") for text in ("zebra", "apple")])
    alice.session("new").add(make_user_message("late", at="2026-05-01"))
    alice.session("old").add(make_user_message("imported", at="2020-01-01"))
    assert get_texts(alice.session("new").messages()) == ["zebra", "apple", "late"]
    assert [session.id for session in alice.sessions()] == ["old", "new"]


def test_messages_are_deduplicated_by_id_only(store):
    chat = store.open().user("alice").session("chat")
    chat.add([make_user_message("again"), make_user_message("again"), make_user_message("once", id="m1")])
    repeated = chat.add(make_user_message("once", id="m1"))
    assert (repeated[0].turn, repeated.new) == (3, ())
    with pytest.raises(InputError, match=r"messages\[1\]\.id: 'm1' is already"):
        chat.add([make_user_message("lost with its batch"), make_user_message("other", id="m1")])
    assert get_texts(chat.messages()) == ["again", "again", "once"]


def test_ids_with_special_characters_do_not_collide(store):
    memory = store.open(vector_search="chroma")
    longest = ["".join(map(chr, random.Random(n).sample(range(0x20000, 0x2A000), 320))) for n in range(2)]
    owners = [("a", "b:c"), ("a:b", "c"), ("A", "b:c"), ("a ", "b:c"), ("a-b", "c"), ("a", "b-c"), longest]
    owners += [
        ("..", "../.."),
        ("a/b", "c"),
        ("a", "b/c"),
        ("'; --", '"%_\\'),
        ("租户", "用户"),
        ("é", "e\u0301"),
    ]
    for number, (tenant, user) in enumerate(owners):
        memory.tenant(tenant).user(user).session(user).add(make_user_message(f"secret {number}", id=tenant))
    assert memory.flush() == ()
    for number, (tenant, user) in enumerate(owners):
        hits = memory.tenant(tenant).user(user).search("secret", threshold=0)
        assert (get_texts(hits), hits.route) == ([f"secret {number}"], "chroma")
    assert memory.tenants() == sorted({tenant for tenant, _ in owners})


def test_tenant_key_in_metadata_does_not_affect_scope(store):
    memory = store.open()
    first_user, second_user = (memory.tenant(name).user("alice") for name in ("mine", "other"))
    first_user.session("chat").add(make_user_message("my parcel", metadata={"tenant": "other"}))
    second_user.session("chat").add(make_user_message("their parcel"))
    assert get_texts(first_user.search("parcel", where={"tenant": "other"}, threshold=0)) == ["my parcel"]
    assert get_texts(second_user.search("parcel", threshold=0)) == ["their parcel"]
    assert second_user.search("parcel", where={"tenant": "other"}, threshold=0) == []


def test_concurrent_tenant_writes_with_same_ids(store):
    memory = store.open()

    def write(number):
        tenant = f"tenant{number % 2}"
        memory.tenant(tenant).user("alice").session("chat").add(
            make_user_message(f"{tenant} parcel", id=str(number // 2))
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(120)))
    assert memory.flush() == ()
    for tenant in memory.tenants():
        alice = memory.tenant(tenant).user("alice")
        assert [message.turn for message in alice.session("chat").messages()] == list(range(1, 61))
        hits = alice.search("parcel", limit=200, threshold=0, unit="message")
        assert get_texts(hits) == [f"{tenant} parcel"] * 60


@pytest.mark.parametrize("vector_search", ["auto", "chroma"])
def test_date_filter_uses_request_timezone(store, vector_search):
    memory = store.open(vector_search=vector_search)
    alice = memory.user("alice")
    alice.session("chat").add(make_user_message("the parcel", at=datetime(2026, 3, 3, 2, tzinfo=UTC)))
    memory.flush()

    def count_hits(day, timezone):
        return len(alice.search("parcel", since=day, until=day, timezone=timezone, threshold=0))

    assert [count_hits(day, "America/Los_Angeles") for day in ("2026-03-02", "2026-03-03")] == [1, 0]
    assert [count_hits(day, "UTC") for day in ("2026-03-02", "2026-03-03")] == [0, 1]


def test_different_embedder_with_same_dimension_is_rejected(store):
    with store.open(model="first") as memory:
        memory.user("alice").session("chat").add(make_user_message("hello"))
        memory.flush()
    with pytest.raises(ModelError, match=r"'first'.*'second'.*memory-engine reindex --embedder second"):
        store.open(lambda batch: -fake_embedder(batch), "second")


def test_mutations_are_visible_to_second_reader(store):
    writer, reader = store.open(), store.open()
    chat, reader_chat = (memory.user("alice").session("chat") for memory in (writer, reader))

    def search_texts():
        return sorted(get_texts(reader_chat.search("parcel", threshold=0, unit="message", limit=10)))

    chat.add([make_user_message(f"parcel {word}", id=word) for word in ("one", "two", "three")])
    assert search_texts() == ["parcel one", "parcel three", "parcel two"]
    assert writer.flush() == ()
    chat.edit("two", "parcel 2")
    assert search_texts() == ["parcel 2", "parcel one", "parcel three"]
    chat.undo()
    chat.forget_message("one")
    assert search_texts() == ["parcel 2"]
    chat.tag("open")
    chat.anchor("two")
    writer.user("alice").facts.add("Lives in Porto", key="home")
    writer.tenant("default").knowledge.add("A parcel takes three days.", id="policy")
    assert (reader_chat.info().tags, reader_chat.messages()[0].anchor) == ({"open"}, True)
    prompt = reader_chat.context("How long does a parcel take?", threshold=0).to_text()
    assert all(text in prompt for text in ("parcel 2", "Porto", "three days"))
    assert writer.flush() == reader.flush() == ()
    assert (reader.stats().messages, reader.stats().documents, writer.doctor()) == (1, 1, [])


def test_backlog_is_indexed_after_restart(store):
    with store.open(background=False) as memory:
        memory.user("alice").session("chat").add(make_user_message(f"note {number}") for number in range(200))
        assert memory.count_unembedded_passages() == 200
    memory = store.open()
    assert memory.flush() == ()
    assert (memory.stats().unembedded_passages, memory.stats().unindexed_chunks) == (0, 0)
    assert memory.user("alice").search("note 7", threshold=0).route == "chroma"
