"""Failure and recovery of PostgreSQL and Chroma servers."""

import shutil
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest

from memory_engine import InputError, Memory, Settings, StoreError
from memory_engine.server import create_app
from tests.support.http import serve_app
from tests.support.messages import make_user_message
from tests.support.polling import wait_until
from tests.support.stores import NO_EMBEDDER_ENV


@contextmanager
def write_continuously(memory):
    """Write in a thread and yield the acknowledged ids. A failed write is retried with the same id."""
    acknowledged, stop = [], threading.Event()

    def write():
        while not stop.wait(0.02):
            key = str(len(acknowledged))
            with suppress(StoreError):
                memory.user("alice").session("chat").add(make_user_message(f"parcel number {key}", id=key))
                acknowledged.append(key)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        writer.join()


def wait_for_writes(acknowledged):
    target = len(acknowledged) + 10
    wait_until(lambda: len(acknowledged) >= target)


def assert_store_consistent(memory, acknowledged):
    wait_until(lambda: memory.flush() == ())
    assert [message.id for message in memory.user("alice").session("chat").messages()] == acknowledged
    assert memory.user("alice").search("parcel", threshold=0).route == "chroma"
    assert memory.doctor(repair=False) == []


def test_writes_survive_postgresql_kill(server_store, postgres):
    memory = server_store.open(vector_search="chroma")
    with write_continuously(memory) as acknowledged:
        wait_for_writes(acknowledged)
        with postgres.simulate_outage(), pytest.raises(StoreError, match="cannot use the database"):
            memory.user("bob").session("chat").add(make_user_message("lost, and said to be"))
        wait_for_writes(acknowledged)
    assert_store_consistent(memory, acknowledged)


def test_writes_survive_chroma_kill(server_store, chroma):
    memory = server_store.open(vector_search="chroma")
    with write_continuously(memory) as acknowledged:
        wait_for_writes(acknowledged)
        assert memory.flush() == ()
        with chroma.simulate_outage():
            wait_for_writes(acknowledged)
            hits = memory.user("alice").search("parcel number 3", unit="message", threshold=0)
            assert (hits[0].text, hits.route) == ("parcel number 3", "record")
            assert memory.flush() == ("chroma",)
            assert "cannot be read" in memory.doctor()[0]
        wait_for_writes(acknowledged)
    assert_store_consistent(memory, acknowledged)


def test_chroma_server_is_repopulated_after_data_loss(server_store, chroma):
    memory = server_store.open(vector_search="chroma")
    memory.user("alice").session("chat").add(make_user_message("a parcel", id="only"))
    assert memory.flush() == ()
    with chroma.simulate_outage():
        shutil.rmtree(chroma.directory / "data")
    assert_store_consistent(memory, ["only"])


def test_unresponsive_server_times_out(server_store, postgres, chroma):
    memory = server_store.open(vector_search="chroma", server_timeout=1, background=False)
    alice = memory.user("alice")
    alice.session("chat").add(make_user_message("a parcel"))
    wait_until(lambda: memory.flush() == ())
    with chroma.simulate_hang():
        hits = alice.search("parcel", threshold=0)
    assert (len(hits), hits.route) == (1, "record")
    with postgres.simulate_hang(), pytest.raises(StoreError, match="timeout"):
        alice.sessions()
    assert len(alice.sessions()) == 1


def test_server_backed_store_creates_no_local_files(server_store):
    with server_store.open() as memory:
        memory.user("alice").session("chat").add(make_user_message("a parcel"))
        assert memory.flush() == ()
        with pytest.raises(InputError, match="pg_dump"):
            memory.backup(server_store.path)
    assert not server_store.path.exists()
    for _ in range(2):
        with server_store.open(debug=True) as memory:
            memory.user("alice").session("chat").context("a parcel?")
    assert len(server_store.open().user("alice").session("chat").recordings()) == 2


def test_database_url_error_omits_password(tmp_path, postgres):
    url = postgres.get_url("missing").replace("test@", "test:hunter2@")
    with pytest.raises(StoreError, match='"missing" does not exist') as connection_error:
        Memory(tmp_path, Settings(database_url=url))
    with pytest.raises(InputError, match="database_url: expected postgresql://") as validation_error:
        Settings().replace(database_url=url.replace(str(postgres.port), "port"))
    assert "hunter2" not in f"{connection_error.value} {validation_error.value}"


def test_in_memory_store_rejects_database_url(postgres):
    with pytest.raises(InputError, match="database_url: cannot be used with ':memory:'"):
        Memory(":memory:", Settings(database_url=postgres.get_url()))


def test_export_import_migrates_store_to_servers(local_store, server_store, run_cli):
    def dump_contents(memory):
        acme, alice = memory.tenant("acme"), memory.tenant("acme").user("alice")
        chat = alice.session("chat")
        messages = [(m.id, m.turn, m.at, m.anchor, m.metadata, m.to_payload()) for m in chat.messages()]
        settings = acme.configure(), alice.configure(), chat.configure(), chat.info().tags
        hits = alice.search("退款"), acme.knowledge.search("refunds"), memory.user("bob").search("parcel")
        facts = [(fact.subject, fact.value) for fact in alice.facts.list()]
        return messages, settings, facts, [results[0].text for results in hits], memory.stats()

    source = local_store.open()
    acme, alice = source.tenant("acme"), source.tenant("acme").user("alice")
    alice.session("chat").add(
        [make_user_message("NUL\0", anchor=True), make_user_message("我想申请退款", metadata={"via": "web"})]
    )
    alice.session("chat").tag("open")
    alice.session("chat").configure(max_hits=3)
    alice.configure(timezone="Asia/Shanghai")
    alice.facts.add("Prefers email", key="contact")
    acme.configure(budget=3000)
    acme.knowledge.add("Refunds take a week.", id="policy")
    source.user("bob").session("chat").add(make_user_message("a parcel"))
    run_cli("export", "all.jsonl", "--all", env=local_store.env | NO_EMBEDDER_ENV)
    run_cli("import", "all.jsonl", "--no-embed", env=server_store.env | NO_EMBEDDER_ENV)
    target = server_store.open()
    assert source.flush() == target.flush() == ()
    assert dump_contents(target) == dump_contents(source)


def test_http_api_with_server_backed_store(server_store):
    memory = server_store.open()
    key, secret = memory.keys.add("acme")
    alice = {"user": "alice", "session": "chat"}
    with (
        serve_app(create_app(memory)) as url,
        httpx.Client(base_url=f"{url}/v1", headers={"Authorization": f"Bearer {secret}"}, timeout=30) as http,
    ):
        http.post("/messages", json=alice | {"messages": [make_user_message("Parcel PX-4471 is late.")]})
        http.post("/documents", json={"id": "late", "text": "A late parcel is refunded."})
        prompt = http.post("/context", json=alice | {"query": "late parcel"}).text
        assert "PX-4471" in prompt and "refunded" in prompt
        assert http.get("/session", params=alice).json()["info"]["messages"] == 1
        assert http.post("/forget", json={"user": "alice", "what": "user"}).status_code == 204
        assert http.get("/sessions", params={"user": "alice"}).json()["items"] == []
        memory.keys.revoke(key.id)
        assert http.get("/users").status_code == 401
