"""Several processes, threads and tasks on one store."""

import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest

from memory_engine import Memory, ModelError, Settings
from memory_engine.api.asynchronous import AsyncMemory
from tests.support.embedders import fake_embedder
from tests.support.internals import replace_model_export
from tests.support.messages import make_user_message
from tests.support.polling import wait_until
from tests.support.stores import FORKSERVER, NO_EMBEDDER_ENV

WORKER_COUNT = 4


def search_texts(memory, query):
    return {hit.text for hit in memory.user("alice").search(query, limit=100, threshold=0, unit="message")}


def has_chroma_open():
    return any("chroma.sqlite3" in file.path for file in psutil.Process().open_files())


def run_web_worker(store, number, barrier, chroma_open_flags, inherited=None):
    memory = inherited or store.open()
    alice = memory.user("alice")
    barrier.wait()
    for turn in range(10):
        alice.session("shared").add(make_user_message(f"parcel {number}-{turn}"))
        assert f"parcel {number}-{turn}" in search_texts(memory, "parcel")
    alice.session(f"own{number}").add(make_user_message(f"parcel own{number}"))
    barrier.wait()
    assert len(search_texts(memory, "parcel")) == 11 * WORKER_COUNT
    barrier.wait()
    alice.session(f"own{number}").forget()
    assert memory.flush() == ()
    barrier.wait()
    assert len(search_texts(memory, "parcel")) == 10 * WORKER_COUNT
    chroma_open_flags[number] = has_chroma_open()
    barrier.wait()
    memory.close()


def assert_all_writes_stored(memory):
    assert [m.turn for m in memory.user("alice").session("shared").messages()] == list(
        range(1, 10 * WORKER_COUNT + 1)
    )
    assert memory.flush() == ()
    assert memory.doctor(repair=False) == []


def test_spawned_workers_create_and_share_store(store):
    barrier, chroma_open_flags = (
        FORKSERVER.Barrier(WORKER_COUNT, timeout=60),
        FORKSERVER.Array("b", WORKER_COUNT),
    )
    for number in range(WORKER_COUNT):
        store.start_process(run_web_worker, number, barrier, chroma_open_flags)
    store.join_processes()
    assert sum(chroma_open_flags) == (0 if store.urls else 1)
    assert_all_writes_stored(store.open())


def run_preloading_master(store, uses_chroma):
    memory, fork_context = store.open(), multiprocessing.get_context("fork")
    memory.user("bob").session("chat").add(make_user_message(f"note {number}") for number in range(300))
    if uses_chroma:
        assert memory.flush() == ()
    barrier, chroma_open_flags = (
        fork_context.Barrier(WORKER_COUNT, timeout=60),
        fork_context.Array("b", WORKER_COUNT),
    )
    for number in range(WORKER_COUNT):
        store.start_process(run_web_worker, number, barrier, chroma_open_flags, memory, context=fork_context)
    store.join_processes()
    assert_all_writes_stored(memory)


@pytest.mark.parametrize("uses_chroma", [False, True], ids=["master is busy", "master has used Chroma"])
def test_forked_workers_share_inherited_store(store, uses_chroma):
    store.start_process(run_preloading_master, uses_chroma)
    store.join_processes()


def hold_chroma_lock(store, ready):
    memory = store.open()
    memory.user("alice").session("chat").add(make_user_message("parcel one"))
    memory.flush()
    if os.fork() == 0:  # a child that outlives the lock owner must not retain the lock
        ready.put(os.getpid())
    time.sleep(60)
    os._exit(0)


def test_chroma_ownership_transfers_after_owner_is_killed(local_store):
    ready = FORKSERVER.SimpleQueue()
    lock_owner = local_store.start_process(hold_chroma_lock, ready)
    orphan_pid = ready.get()
    try:
        memory = local_store.open(vector_search="chroma")
        memory.user("alice").session("chat").add(make_user_message("parcel two"))
        assert search_texts(memory, "parcel") == {"parcel one", "parcel two"}
        assert memory.user("alice").search("parcel").route == "record"
        assert not has_chroma_open()
        lock_owner.kill()
        wait_until(lambda: memory.user("alice").search("parcel").route == "chroma", 30)
    finally:
        os.kill(orphan_pid, signal.SIGKILL)
    assert memory.flush() == ()
    assert memory.doctor(repair=False) == []


def test_cli_works_with_open_store(store, run_cli):
    memory = store.open(model=None)
    memory.user("alice").session("chat").add(make_user_message("parcel one"))
    env, user_options = store.env | NO_EMBEDDER_ENV, ["--user", "alice"]
    run_cli("add", "parcel two", *user_options, "--session", "other", env=env)
    assert search_texts(memory, "parcel") == {"parcel one", "parcel two"}
    assert "parcel one" in json.dumps(
        json.loads(run_cli("search", "parcel", *user_options, "--json", env=env).stdout)
    )


def test_worker_command_indexes_until_terminated(store):
    memory = store.open(model=None, background=False)
    memory.user("alice").session("chat").add(make_user_message(f"note {number}") for number in range(100))
    env = os.environ | store.env | NO_EMBEDDER_ENV
    with subprocess.Popen([sys.executable, "-m", "memory_engine.cli", "worker"], env=env) as worker:
        try:
            wait_until(lambda: memory.count_unembedded_passages() == 0)
        finally:
            worker.terminate()
    assert worker.returncode == 0


def run_warmup_worker(store, barrier, log):
    def export(_source, _kind, directory):
        log.put(os.getpid())
        time.sleep(0.5)
        directory.mkdir()
        (directory / "model.onnx").touch()

    replace_model_export(export)  # the real export takes about 30 seconds
    settings = Settings(embedder=str(store.path.parent), model_cache=store.path)
    barrier.wait()
    with Memory(":memory:", settings) as memory, pytest.raises(ModelError):
        memory.warmup()


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="models are not exported on a GPU")
def test_model_export_runs_once_across_workers(local_store):
    barrier, log = FORKSERVER.Barrier(WORKER_COUNT, timeout=60), FORKSERVER.SimpleQueue()
    for _ in range(WORKER_COUNT):
        local_store.start_process(run_warmup_worker, barrier, log)
    local_store.join_processes()
    assert not log.empty() and log.get() and log.empty()


def run_indexing_worker(store, barrier, log, embedding_delay):
    def embed(texts):
        if notes := [text for text in texts if text.startswith("note")]:
            log.put((os.getpid(), notes))
            time.sleep(embedding_delay)
        return fake_embedder(texts)

    barrier.wait()
    with store.open(embed) as memory:
        assert memory.flush() == ()


@pytest.mark.parametrize(
    ("user_count", "embedding_delay"), [(12, 0.1), (1, 5)], ids=["quick", "slower than the lease"]
)
def test_workers_share_indexing_without_duplicates(store, user_count, embedding_delay):
    memory = store.open(background=False)
    for user in range(user_count):
        memory.user(str(user)).session("chat").add(
            make_user_message(f"note {user} {number}") for number in range(20)
        )
    barrier, log = FORKSERVER.Barrier(3, timeout=60), FORKSERVER.SimpleQueue()
    for _ in range(3):
        store.start_process(run_indexing_worker, barrier, log, embedding_delay)
    store.join_processes()
    batches = list(iter(lambda: None if log.empty() else log.get(), None))
    embedding_counts = Counter(note for _, notes in batches for note in notes)
    assert list(embedding_counts.values()) == [1] * 20 * user_count
    assert len({pid for pid, _ in batches}) >= min(2, user_count)


def test_live_writes_precede_round_robin_imports(store):
    order = []

    def embed(texts):
        order.extend({text.split()[1] for text in texts if text.startswith("from ")})
        return fake_embedder(texts)

    memory = store.open(embed, background=False)
    memory.user("first").session("chat").add(make_user_message("the store takes its model"))
    memory.flush()
    for user, count in {"huge": 600, "large": 100, "live": 2}.items():
        memory.user(user).session("chat").add(
            make_user_message(f"from {user} {number}") for number in range(count)
        )
    memory.flush()
    assert order[:6] == ["live", "huge", "large", "huge", "large", "huge"]


def test_flush_returns_during_concurrent_writes(store):
    memory, stop = store.open(), threading.Event()

    def write():
        while not stop.wait(0.002):
            memory.user("busy").session("chat").add(make_user_message(f"note {time.time()}"))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        memory.user("alice").session("chat").add(
            make_user_message(f"parcel {number}") for number in range(200)
        )
        assert memory.flush(timeout=60) == ()
        assert memory.user("alice").stats().unembedded_passages == 0
    finally:
        stop.set()
        writer.join()


@pytest.mark.parametrize("in_memory", [False, True])
def test_async_tasks_share_one_memory(tmp_path, in_memory):
    async def run_conversation(alice, number):
        chat = alice.session(str(number % 3))
        (stored,) = await chat.add(make_user_message(f"parcel X{number}Y"))
        assert stored.id in (await alice.search(f"X{number}Y"))[0].message_ids
        assert f"X{number}Y" in (await chat.context(f"Where is X{number}Y?")).to_text()

    async def main():
        async with AsyncMemory(":memory:" if in_memory else tmp_path, embedder=fake_embedder) as memory:
            await asyncio.gather(*(run_conversation(memory.user("alice"), number) for number in range(60)))
            return (await memory.stats()).messages

    assert asyncio.run(main()) == 60
