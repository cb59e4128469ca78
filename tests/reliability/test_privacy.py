"""File permissions, API keys after `forget`, debug recordings and per-tenant metrics."""

import os
import sqlite3
import stat
from contextlib import closing

import httpx
import pytest

from memory_engine.importers import export_records, write_export
from memory_engine.server import create_app
from tests.support.http import serve_app
from tests.support.messages import make_user_message

SECRETS = ["My locker code is ZQ7741XK.", "我的门禁密码是ZQ7741XK。"]


@pytest.fixture(params=[0o022, 0o000])
def permissive_umask(request):
    previous_umask = os.umask(request.param)
    yield
    os.umask(previous_umask)


def list_exposed_paths(directory):
    return [path for path in directory.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]


@pytest.mark.usefixtures("permissive_umask")
def test_files_in_existing_directories_are_owner_only(open_memory, tmp_path):
    directories = [tmp_path / name for name in ("store", "backup", "export")]
    for directory in directories:
        directory.mkdir()
    memory = open_memory("store", debug=True)
    chat = memory.user("alice").session("chat")
    chat.add(map(make_user_message, SECRETS))
    assert memory.flush() == ()
    chat.context("What is my code?")
    memory.backup(tmp_path / "backup")
    write_export(export_records(memory, tenant=None), tmp_path / "export/all.jsonl")
    assert {"debug", "chroma", "record.sqlite3-wal"} <= {path.name for path in directories[0].iterdir()}
    assert list(map(list_exposed_paths, directories)) == [[], [], []]
    memory.close()
    assert list_exposed_paths(directories[0]) == []


@pytest.mark.parametrize(("mode", "expected_mode"), [(0o644, 0o600), (0o666, 0o600), (0o660, 0o660)])
def test_open_restricts_existing_store_unless_shared_with_group(open_memory, tmp_path, mode, expected_mode):
    open_memory("store").close()
    (debug_directory := tmp_path / "store/debug").mkdir()
    debug_directory.chmod(0o755)
    (database_path := tmp_path / "store/record.sqlite3").chmod(mode)
    open_memory("store")
    assert stat.S_IMODE(database_path.stat().st_mode) == expected_mode
    assert stat.S_IMODE(debug_directory.stat().st_mode) == 0o700


def test_sqlite_connections_enable_fullfsync(open_memory, monkeypatch):
    connections, connect = [], sqlite3.dbapi2.connect

    def connect_and_record(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(sqlite3.dbapi2, "connect", connect_and_record)
    open_memory("store", background=False)
    with closing(connections[-1].execute("PRAGMA fullfsync")) as cursor:
        assert cursor.fetchone() == (1,)


def create_client(url, secret):
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {secret}"}, timeout=30)


@pytest.mark.parametrize("has_messages", [False, True])
def test_forget_deletes_keys_with_their_ids(store, has_messages):
    memory = store.open(background=False)
    tenant = memory.tenant("zebrafinch")
    if has_messages:
        tenant.user("王小明").session("chat").add(make_user_message("Hello."))
    tenant_key, tenant_secret = memory.keys.add(tenant.id)
    user_key, user_secret = memory.keys.add(tenant.id, user="王小明")
    memory.keys.revoke(memory.keys.add(tenant.id, user="王小明")[0].id)
    other_key, _ = memory.keys.add("other", user="bob")
    tenant.user("王小明").forget()
    assert (memory.keys.list(), memory.keys.find_by_secret(user_secret)) == ([tenant_key, other_key], None)
    assert store.find_files_containing("王小明") == store.find_files_containing(user_key.id) == []
    tenant.forget()
    assert (memory.keys.list(), memory.keys.find_by_secret(tenant_secret)) == ([other_key], None)
    assert store.find_files_containing(tenant.id) == []
    memory.tenant("other").forget()
    assert memory.keys.list() == [] and memory.keys.has_any_key()  # so `serve` creates no first key


def test_request_with_key_of_forgotten_tenant_is_rejected(memory):
    body = {"user": "alice", "session": "chat", "messages": [make_user_message("4111 1111 1111 1111")]}
    with serve_app(create_app(memory)) as url, create_client(url, memory.keys.add("acme")[1]) as client:
        assert client.post("/v1/messages", json=body).is_success
        memory.tenant("acme").forget()
        assert client.post("/v1/messages", json=body).status_code == 401
        assert memory.stats().messages == 0


@pytest.mark.parametrize("text", SECRETS)
@pytest.mark.parametrize("operation", ["edit", "undo"])
def test_recordings_do_not_quote_removed_text(local_store, operation, text):
    memory = local_store.open(debug=True, background=False)
    alice, bob_chat = memory.user("alice"), memory.user("bob").session("chat")
    sessions = [alice.session("chat"), alice.session("later")]
    (message,) = sessions[0].add(make_user_message(text))
    for session in [*sessions, bob_chat]:
        session.context(text[:6], threshold=0)
    assert all("ZQ7741XK" in repr(session.recordings()) for session in sessions)
    _ = sessions[0].edit(message.id, "Never mind.") if operation == "edit" else sessions[0].undo()
    assert [session.recordings() for session in sessions] == [[], []]
    assert len(bob_chat.recordings()) == 1


def test_forget_message_erases_archived_copy(local_store):
    chat = local_store.open(background=False).user("alice").session("chat")
    message = make_user_message(SECRETS[0], id="secret")
    chat.add(message)
    chat.archive_messages(["secret"])
    chat.add(message)
    chat.forget_message("secret")
    assert local_store.find_files_containing("ZQ7741XK") == []


def test_metrics_report_only_own_tenant(open_memory):
    memory = open_memory(background=False)
    body = {"user": "alice", "session": "chat", "messages": [make_user_message("Hello.")]}
    with serve_app(create_app(memory)) as url:
        busy, idle = (create_client(url, memory.keys.add(tenant)[1]) for tenant in ("busy", "idle"))
        for _ in range(3):
            busy.post("/v1/messages", json=body)
        busy.post("/v1/search", json={})
        idle_text, busy_text = (client.get("/metrics").text for client in (idle, busy))
    assert [line for line in idle_text.splitlines() if line[0] != "#"] == [
        "memory_engine_unembedded_passages 0.0"
    ]
    assert 'seconds_count{method="POST",route="/v1/messages",status="200"} 3.0' in busy_text
    assert "memory_engine_unembedded_passages 3.0" in busy_text
    assert "/metrics" not in busy_text
