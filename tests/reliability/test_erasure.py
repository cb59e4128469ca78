"""After `forget`, the text is in no file and no process returns it."""

import random
import sqlite3
import time
from contextlib import closing
from datetime import timedelta

import chromadb
import numpy as np
import pytest

from memory_engine import StoreError
from tests.support.embedders import fake_embedder
from tests.support.internals import inject_vacuum_error
from tests.support.messages import make_user_message
from tests.support.polling import wait_until
from tests.support.stores import Store

SECRET = "ZQ7741XK"
FORGET_OPERATIONS = {
    "message": lambda tenant: tenant.user("alice").session("chat").forget_message("secret"),
    "session": lambda tenant: tenant.user("alice").session("chat").forget(),
    "user": lambda tenant: tenant.user("alice").forget(),
    "tenant": lambda tenant: tenant.forget(),
}


def dump_readable_text(memory):
    alice = memory.tenant("acme").user("alice")
    chat = alice.session("chat")
    parts = [
        alice.search("order number", threshold=0, limit=99),
        chat.messages(),
        chat.facts(),
        chat.summary(),
    ]
    return repr(parts) + chat.context("What is my order number?").to_text()


@pytest.mark.parametrize("scope", FORGET_OPERATIONS)
def test_forget_erases_text_from_files_and_readers(store, scope):
    memory, reader = (store.open(debug=True, summary_after_rounds=4) for _ in range(2))
    chat = memory.tenant("acme").user("alice").session("chat")
    chat.add(
        make_user_message(
            f"I want a refund. My order number is {SECRET}.", id="secret", metadata={"order": SECRET}
        )
    )
    chat.add(make_user_message(f"Please also send parcel {number} to Porto.") for number in range(30))
    assert memory.flush() == ()
    assert all(
        SECRET in repr(derived) for derived in (chat.facts(), chat.summary(), dump_readable_text(reader))
    )
    assert any(name.endswith(".json") for name in store.find_files_containing(SECRET))
    FORGET_OPERATIONS[scope](memory.tenant("acme"))
    assert store.find_files_containing(SECRET) == store.find_files_containing(SECRET.lower()) == []
    assert SECRET not in dump_readable_text(reader)


def test_deleted_document_or_fact_is_erased_from_files(local_store):
    alice = local_store.open().user("alice")
    alice.knowledge.add(f"# {SECRET}\n\nThe code is {SECRET}.", id="codes")
    alice.knowledge.delete("codes")
    assert local_store.find_files_containing(SECRET) == []
    alice.facts.add(f"Her code is {SECRET}", key="code")
    alice.facts.delete("code")
    assert local_store.find_files_containing(SECRET) == []


@pytest.mark.parametrize("scope", ["session", "user", "tenant"])
def test_forget_erases_debug_recordings(local_store, scope):
    acme = local_store.open(debug=True).tenant("acme")
    acme.user("alice").session("chat").context(f"Where is {SECRET}?")
    assert local_store.find_files_containing(SECRET)
    FORGET_OPERATIONS[scope](acme)
    assert local_store.find_files_containing(SECRET) == []


def test_concurrent_context_does_not_record_forgotten_text(open_memory, tmp_path):
    def count_tokens(text):
        if pending_users and SECRET in text:
            pending_users.pop().forget()
        return len(text) // 4

    pending_users, alice = [], open_memory("store", debug=True, counter=count_tokens).user("alice")
    alice.session("chat").add(make_user_message(f"My order number is {SECRET}."))
    pending_users.append(alice)
    assert SECRET in alice.session("chat").context("What is my order number?").to_text()
    assert (pending_users, Store(tmp_path).find_files_containing(SECRET)) == ([], [])


def test_forget_large_user_during_indexing(store):
    memory, rng = store.open(), random.Random(0)
    alice, bob = memory.user("alice"), memory.user("bob")
    for session in map(str, range(50)):  # interleaved, so that their rows share pages
        alice.session(session).add(
            make_user_message(f"{SECRET} {'note ' * rng.randrange(40)}{n}") for n in range(200)
        )
        bob.session(session).add(make_user_message(f"parcel {session} {n}") for n in range(4))
    wait_until(lambda: memory.count_unembedded_passages() < 9500)
    alice.forget()
    assert store.find_files_containing(SECRET) == []
    assert memory.flush() == ()
    assert (
        store.find_files_containing(SECRET)
        == alice.search(SECRET, threshold=0)
        == memory.doctor(repair=False)
        == []
    )
    assert memory.stats() == bob.stats()
    assert (bob.stats().messages, bob.search("parcel 7 3", unit="message")[0].text) == (200, "parcel 7 3")


def embed_with_marker(texts):
    """Embed `texts`, giving those that contain `SECRET` a byte pattern that a file search can detect."""
    vectors = fake_embedder(texts)
    vectors[[SECRET in text for text in texts]] = np.tile([0.125, -0.125], 32)
    return vectors


MARKER_BYTES = np.tile(np.float32([0.125, -0.125]), 16).tobytes()


def forget_in_child_process(store):
    with store.open(embed_with_marker) as memory:
        memory.user("alice").forget()
        assert memory.flush() == ()
        assert store.find_files_containing(MARKER_BYTES) == []


def test_flush_erases_vectors_from_chroma_files(local_store):
    index_owner = local_store.open(embed_with_marker)
    for user, text in {"alice": SECRET, "bob": "a parcel"}.items():
        index_owner.user(user).session("chat").add(make_user_message(text))
    index_owner.flush()
    assert local_store.find_files_containing(MARKER_BYTES)
    local_store.start_process(forget_in_child_process)
    local_store.join_processes()
    assert index_owner.flush() == ()
    assert index_owner.user("bob").search("parcel").route == "chroma"


def test_new_chroma_segments_contain_no_process_memory(local_store):
    for text in ("a parcel", "a kettle"):  # the second pass reopens the index
        with local_store.open(background=False) as memory:
            memory.user("alice").session("chat").add(make_user_message(text))
            assert memory.flush() == ()
            assert memory.user("alice").search(text).route == "chroma"
        buffer_paths = [*local_store.path.rglob("data_level0.bin"), *local_store.path.rglob("length.bin")]
        assert [any(path.read_bytes()) for path in buffer_paths] == [False, False]


def test_one_rebuild_covers_multiple_deletions(local_store, caplog):
    memory = local_store.open(background=False)
    for user in map(str, range(6)):
        memory.user(user).session("chat").add(make_user_message("a parcel"))
    memory.flush()
    for user in map(str, range(5)):
        memory.user(user).forget()
    with caplog.at_level("INFO", "memory_engine"):
        assert memory.flush() == ()
    assert caplog.text.count("Building the chunk index") == 1


def test_chroma_server_deletes_only_forgotten_vectors(server_store, chroma):
    def get_collection_sizes():
        client = chromadb.HttpClient(chroma.get_url(), settings=chromadb.Settings(anonymized_telemetry=False))
        return {collection.name: collection.count() for collection in client.list_collections()}

    memory = server_store.open()
    for user in ("alice", "bob"):
        memory.user(user).session("chat").add(make_user_message("a parcel"))
    memory.flush()
    before = get_collection_sizes()
    memory.user("alice").forget()
    assert memory.flush() == ()
    assert (get_collection_sizes().keys(), sum(get_collection_sizes().values())) == (
        before.keys(),
        sum(before.values()) - 1,
    )


def write_and_forget(store, number):
    with store.open() as memory:
        for iteration in range(5):
            secret, user = f"{SECRET}{number}L{iteration}", memory.user(f"{number}-{iteration}")
            for turn in range(10):
                user.session("chat").add(
                    make_user_message(f"My order number is {secret}. {'More. ' * 9 * turn}")
                )
                memory.user("stays").session(str(number)).add(make_user_message(f"parcel {iteration} {turn}"))
            assert user.search(secret)
            user.forget()
            assert store.find_files_containing(secret) == user.search(secret, threshold=0) == []
        assert memory.flush() == ()


def test_repeated_forget_with_four_workers(store):
    for number in range(4):
        store.start_process(write_and_forget, number)
    store.join_processes()
    memory = store.open()
    assert (memory.flush(), memory.stats().messages, memory.doctor(repair=False)) == ((), 200, [])


def test_interrupted_erasure_completes_after_restart(local_store, monkeypatch):
    memory = local_store.open(background=False)
    memory.user("alice").session("chat").add(make_user_message(SECRET))
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="deleted, but vacuuming"):
        inject_vacuum_error(patch, StoreError("database or disk is full"))
        memory.user("alice").forget()
    assert local_store.find_files_containing(SECRET)
    local_store.open()
    wait_until(lambda: not local_store.find_files_containing(SECRET))


def test_flush_erases_expired_sessions(local_store):
    memory = local_store.open(background=False)
    memory.tenant("default").configure(expire_after=timedelta(seconds=0.2))
    memory.user("alice").session("chat").add(make_user_message(SECRET))
    time.sleep(0.3)
    assert memory.flush() == ()
    assert local_store.find_files_containing(SECRET) == []


def test_forget_message_deletes_vector_row(local_store):
    memory = local_store.open()
    chat = memory.user("alice").session("chat")
    chat.add([make_user_message(SECRET, id="secret"), make_user_message("kept")])
    memory.flush()
    chat.forget_message("secret")
    with closing(sqlite3.connect(local_store.path / "record.sqlite3")) as connection:
        assert connection.execute("SELECT count(*) FROM vectors").fetchone() == (1,)
