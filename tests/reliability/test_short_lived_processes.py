"""Expiry and background work in processes that exit before their worker threads start a batch."""

import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest

from memory_engine import Memory, NotFoundError, Settings
from memory_engine.importers import export_records
from tests.support.embedders import fake_embedder
from tests.support.internals import record_model_downloads
from tests.support.messages import make_assistant_message, make_user_message

SECRET = "ZQ7741XK"
EXPIRY_SECONDS = 1000
READ_OPERATIONS = {
    "messages": lambda memory, user: user.session("old").messages(),
    "search": lambda memory, user: user.search("locker code", threshold=0),
    "chinese_search": lambda memory, user: user.session("old").search("门禁密码", threshold=0),
    "context": lambda memory, user: user.session("new").context("My locker code?", threshold=0).to_text(),
    "sessions": lambda memory, user: [SECRET for _ in user.sessions()],
    "stats": lambda memory, user: SECRET * memory.stats().messages,
    "recordings": lambda memory, user: user.session("old").recordings(),
    "export": lambda memory, user: list(export_records(memory, tenant=None)),
    "add": lambda memory, user: (
        user.session("old").add(make_user_message("Hi")),
        user.session("old").messages(),
    ),
}


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that moves `time.time` past the expiry of everything written so far."""
    real_time = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: real_time() + EXPIRY_SECONDS + 1)


def add_expiring_session(memory):
    memory.tenant("default").configure(expire_after=timedelta(seconds=EXPIRY_SECONDS))
    user = memory.user("alice")
    user.session("old").add(
        [
            make_user_message(f"My locker code is {SECRET}.", id="code"),
            make_user_message(f"门禁密码是{SECRET}"),
        ]
    )
    return user


@pytest.mark.parametrize("operation", READ_OPERATIONS)
def test_expired_session_is_never_returned(local_store, advance_clock, operation):
    memory = local_store.open(background=False, debug=True)
    user = add_expiring_session(memory)
    user.session("old").context("Hello")
    assert SECRET in repr(READ_OPERATIONS[operation](memory, user))
    advance_clock()
    assert SECRET not in repr(READ_OPERATIONS[operation](memory, user))


def test_write_does_not_revive_expired_session(store, advance_clock):
    user = add_expiring_session(store.open(background=False))
    advance_clock()
    with pytest.raises(NotFoundError):
        user.session("old").archive_messages(["code"])
    assert user.sessions() == []


def test_backup_omits_expired_session(local_store, advance_clock, tmp_path):
    add_expiring_session(memory := local_store.open(background=False))
    advance_clock()
    memory.backup(tmp_path / "backup")
    assert SECRET.encode() not in (tmp_path / "backup/record.sqlite3").read_bytes()


@pytest.mark.parametrize("background", [False, True])
def test_close_erases_expired_sessions_of_other_users(local_store, advance_clock, background):
    with local_store.open(background=False) as memory:
        add_expiring_session(memory)
    assert local_store.find_files_containing(SECRET)
    advance_clock()
    with local_store.open(background=background) as memory:
        memory.user("bob").session("chat").add(make_user_message("Hello."))
    assert local_store.find_files_containing(SECRET) == []


def add_round(memory, number):
    messages = [
        make_user_message(f"Where is parcel {number}?"),
        make_assistant_message(f"包裹{number}在路上。"),
    ]
    memory.user(f"user{number % 3}").session("chat").add(messages)


def test_repeated_open_add_close_leaves_no_backlog(local_store):
    for number in range(40):
        with local_store.open() as memory:
            add_round(memory, number)
    stats = local_store.open(background=False).stats()
    assert (stats.messages, stats.unembedded_passages) == (80, 0)


def test_close_loads_cached_model_when_backlog_is_large(tmp_path):
    with Memory(":memory:") as memory:
        memory.warmup()
    backlogs = []
    for number in range(10):
        with Memory(tmp_path) as memory:
            backlogs.append(memory.count_unembedded_passages())
            add_round(memory, number)
    assert max(backlogs) < 16


def test_close_does_not_download_model(tmp_path, monkeypatch, caplog):
    attempts = record_model_downloads(monkeypatch)
    with Memory(tmp_path, Settings(background=False)) as memory:
        for number in range(10):
            add_round(memory, number)
    Memory(tmp_path, Settings(embedder="example/absent", model_cache=tmp_path / "cache")).close()
    assert attempts == [] and "memory-engine warmup" in caplog.text


def test_close_leaves_large_backlog_to_later_calls(local_store):
    def embed_slowly(texts):
        threading.Event().wait(0.005 * len(texts))
        return fake_embedder(texts)

    with local_store.open(embed_slowly) as memory:
        memory.user("alice").session("chat").add(make_user_message(f"parcel {n}") for n in range(2000))
    assert 0 < local_store.open(background=False).count_unembedded_passages() < 2000


def test_exit_without_close_embeds_messages(local_store):
    script = (
        "import sys; from memory_engine import Memory, Settings\n"
        "from tests.support.embedders import fake_embedder\n"
        "memory = Memory(sys.argv[1], Settings(embedder='fake'), embedder=fake_embedder)\n"
        "memory.user('alice').session('chat').add({'role': 'user', 'content': 'Hello.'})"
    )
    subprocess.run([sys.executable, "-c", script, local_store.path], check=True)
    stats = local_store.open(background=False).stats()
    assert (stats.messages, stats.unembedded_passages) == (1, 0)
