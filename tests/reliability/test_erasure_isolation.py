"""One tenant's `forget` leaves no stale copy, and does not stall another tenant's reads or index."""

import asyncio
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx

from memory_engine import AsyncMemory, Settings
from memory_engine.server import create_app
from tests.reliability.test_erasure import MARKER_BYTES, SECRET, embed_with_marker
from tests.support.http import serve_app
from tests.support.messages import make_user_message
from tests.support.polling import wait_until
from tests.support.stores import search_parcel

WRITER_COUNT = 50


def reinsert_in_random_order(database_path, table, rng):
    """Make SQLite rebalance the pages of `table`, which leaves copies of moved rows in unallocated space."""
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute("PRAGMA secure_delete = ON")
        rows = connection.execute(f"DELETE FROM {table} RETURNING *").fetchall()
        rng.shuffle(rows)
        connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def test_forget_erases_stale_copies_that_secure_delete_leaves(local_store, tmp_path):
    memory, rng = local_store.open(background=False, model=None), random.Random(0)
    for user in ["alice", "bob", "carol"] * 100:  # interleaved, so that their rows share pages
        texts = (f"{SECRET}{user} " * rng.randrange(1, 15) for _ in range(20))
        memory.user(user).session("chat").add(map(make_user_message, texts))
    for table in ("entries", "passages"):
        reinsert_in_random_order(local_store.path / "record.sqlite3", table, rng)
    memory.backup(tmp_path / "control")
    with closing(sqlite3.connect(control_path := tmp_path / "control/record.sqlite3")) as connection:
        connection.executescript(
            "PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON; DELETE FROM scopes WHERE user = 'alice'"
        )
    assert control_path.read_bytes().count(f"{SECRET}alice".encode()), "the workload left no stale copy"
    memory.user("alice").forget()
    assert local_store.find_files_containing(f"{SECRET}alice") == []


def test_deletions_do_not_unindex_another_tenant(local_store):
    memory = local_store.open(
        embed_with_marker, background=False, vector_search="chroma", chunking="fixed", chunk_bytes=1
    )
    chat = memory.user("alice").session("chat")
    chat.add(make_user_message(f"parcel number {number}") for number in range(150))
    leaving_users = [memory.tenant("other").user(str(number)) for number in range(4)]
    for user in leaving_users:
        user.session("chat").add(make_user_message(SECRET))
    assert memory.flush() == () and local_store.find_files_containing(MARKER_BYTES)
    routes = []

    def search_then_write():
        """Run between the batches of a compaction."""
        assert memory.user("alice").stats().unindexed_chunks == 0
        routes.append(search_parcel(memory).route)
        if leaving_users:
            leaving_users.pop().forget()

    leaving_users.pop().forget()
    for _ in range(2):
        assert memory.flush(on_progress=search_then_write) == ()
    assert len(routes) > 4 and set(routes) == {"chroma"}
    assert local_store.find_files_containing(MARKER_BYTES) == memory.doctor(repair=False) == []


def test_write_during_compaction_reaches_new_index(local_store):
    memory = local_store.open(background=False, chunking="fixed", chunk_bytes=1)
    chat = memory.user("alice").session("chat")
    chat.add(make_user_message(f"parcel number {number}") for number in range(400))
    memory.user("bob").session("chat").add(make_user_message(SECRET))
    memory.flush()
    memory.user("bob").forget()
    pending_texts = ["A new parcel", "一个新包裹"]

    def write_once():
        if pending_texts:
            assert (local_store.path / "chroma.next").exists()
            chat.undo()
            chat.add(make_user_message(pending_texts.pop()) for _ in range(2))
            assert memory.flush() == ()

    assert memory.flush(on_progress=write_once) == ()
    assert (memory.stats().chunks, memory.stats().unindexed_chunks, memory.doctor(repair=False)) == (
        401,
        0,
        [],
    )
    assert not (local_store.path / "chroma.next").exists()


def test_close_erases_vectors_without_flush(local_store):
    with local_store.open(embed_with_marker, background=False) as memory:
        for user, text in {"bob": SECRET, "alice": "parcel number 7"}.items():
            memory.user(user).session("chat").add(make_user_message(text))
        memory.flush()
    with local_store.open(embed_with_marker, background=False) as memory:
        memory.user("bob").forget()
        assert local_store.find_files_containing(MARKER_BYTES)
    assert local_store.find_files_containing(MARKER_BYTES) == []
    memory = local_store.open(embed_with_marker, background=False)
    assert (memory.flush(), search_parcel(memory).route) == ((), "chroma")


@contextmanager
def block_writers(store):
    """Hold SQLite's write lock, as VACUUM does."""
    with closing(sqlite3.connect(store.path / "record.sqlite3")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_http_search_responds_while_writers_are_blocked(local_store):
    memory = local_store.open(background=False)
    memory.user("alice").session("chat").add(make_user_message("parcel number 7"))
    headers = {"Authorization": f"Bearer {memory.keys.add('default')[1]}"}
    body = {"user": "bob", "session": "chat", "messages": [make_user_message("Hello.")]}
    sent_events = []
    extensions = {
        "trace": lambda name, _: name.endswith("send_request_body.complete") and sent_events.append(name)
    }
    with (
        serve_app(create_app(memory)) as url,
        httpx.Client(base_url=url, headers=headers, timeout=60) as client,
        ThreadPoolExecutor(WRITER_COUNT) as executor,
    ):
        with block_writers(local_store):
            writes = [
                executor.submit(client.post, "/v1/messages", json=body, extensions=extensions)
                for _ in range(WRITER_COUNT)
            ]
            wait_until(lambda: len(sent_events) == WRITER_COUNT)
            for _ in range(5):
                assert client.post(
                    "/v1/search", json={"user": "alice", "query": "parcel"}, timeout=20
                ).is_success
        assert all(write.result().is_success for write in writes)


def test_async_search_returns_while_writers_are_blocked(local_store):
    async def search_during_writes():
        async with AsyncMemory(local_store.path, Settings(embedder=None, background=False)) as memory:
            chat = memory.user("alice").session("chat")
            await chat.add(make_user_message("parcel number 7"))
            with block_writers(local_store):
                writes = asyncio.gather(*(chat.add(make_user_message("Hello.")) for _ in range(WRITER_COUNT)))
                await asyncio.sleep(0)
                assert await asyncio.wait_for(chat.search("parcel", threshold=0), 20)
            assert len(await writes) == WRITER_COUNT

    asyncio.run(search_during_writes())
