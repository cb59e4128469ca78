"""Recovery from SIGKILL, index corruption, a full disk and embedder errors."""

import os
import resource
import shutil
import subprocess
import sys
import threading

import pytest

from memory_engine import Memory, StoreError
from tests.support.embedders import fake_embedder
from tests.support.messages import make_user_message
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.stores import search_parcel

CRASH_SCRIPT = REPOSITORY_ROOT / "benchmarks" / "crashes.py"


def add_parcel_messages(memory, count=60):
    memory.user("alice").session("chat").add(
        make_user_message(f"parcel number {number}") for number in range(count)
    )
    return memory


def test_sigkill_preserves_acknowledged_writes(store):
    urls = {name: value for name, value in store.env.items() if name.endswith("URL")}
    env = os.environ | urls | {"MEMORY_ENGINE_SERVER_TIMEOUT": "2"}
    subprocess.run([sys.executable, CRASH_SCRIPT, "--kills", "4"], env=env, check=True, timeout=120)


def make_file_corrupter(pattern):
    def corrupt_directory(directory):
        for file in directory.rglob(pattern):
            file.write_bytes(b"\xff" * max(file.stat().st_size, 100))

    return corrupt_directory


@pytest.mark.parametrize(
    "corrupt_directory",
    [shutil.rmtree, make_file_corrupter("chroma.sqlite3"), make_file_corrupter("*.bin")],
    ids=["deleted", "corrupt database", "corrupt HNSW graph"],
)
def test_search_works_while_corrupt_chroma_directory_is_rebuilt(local_store, corrupt_directory):
    with add_parcel_messages(local_store.open()) as memory:
        assert memory.flush() == ()
    corrupt_directory(local_store.path / "chroma")
    embedded_texts = []
    memory = local_store.open(
        lambda texts: embedded_texts.extend(texts) or fake_embedder(texts), vector_search="chroma"
    )
    assert search_parcel(memory).route == "record"
    wait_until(lambda: search_parcel(memory).route == "chroma")
    assert memory.flush() == ()
    assert memory.doctor(repair=False) == []
    assert "parcel number 8" not in embedded_texts


def test_chroma_directory_deleted_at_runtime_is_rebuilt(local_store):
    memory = add_parcel_messages(local_store.open(vector_search="chroma"))
    memory.flush()
    shutil.rmtree(local_store.path / "chroma")
    assert search_parcel(memory).route == "record"
    assert memory.flush() == ()
    assert search_parcel(memory).route == "chroma"


def test_clean_close_preserves_index(local_store):
    with add_parcel_messages(local_store.open()) as memory:
        memory.flush()
    assert search_parcel(local_store.open(background=False)).route == "chroma"


def write_until_disk_full(store):
    memory, (_, hard_limit) = store.open(), resource.getrlimit(resource.RLIMIT_FSIZE)
    chat, acknowledged = memory.user("alice").session("chat"), []
    chat.add(make_user_message("a secret", id="secret"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, hard_limit))
    with pytest.raises(StoreError, match=r"record\.sqlite3: .*disk"):
        for number in range(1000):
            acknowledged += chat.add(
                [make_user_message(f"parcel number {number}"), make_user_message(os.urandom(2000).hex())]
            )
    assert chat.messages()[1:] == acknowledged != []
    memory.flush(timeout=10)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard_limit))
    with pytest.raises(StoreError):
        chat.forget_message("secret")
    with pytest.raises(StoreError):
        memory.backup(store.path.with_name("backup"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
    acknowledged += chat.add(make_user_message("there is room again"))
    assert chat.messages()[1:] == acknowledged
    memory.close()


def test_full_disk_raises_error_without_corruption(local_store):
    local_store.start_process(write_until_disk_full)
    local_store.join_processes()
    memory = local_store.open()
    assert memory.flush() == ()
    assert memory.doctor(repair=False) == []
    assert not Memory.exists(local_store.path.with_name("backup"))


@pytest.mark.parametrize("inject_fault", [lambda: 1 / 0, lambda: float("nan")], ids=["raises", "returns NaN"])
def test_embedding_error_does_not_block_indexing(store, inject_fault):
    def embed(texts):
        return fake_embedder(texts) * (inject_fault() if any("poison" in text for text in texts) else 1)

    memory = store.open(embed)
    memory.user("alice").session("chat").add(make_user_message("a poison pill"))
    assert add_parcel_messages(memory).flush() == ()
    assert search_parcel(memory).degraded == ()
    assert memory.user("alice").search("poison", unit="message")[0].text == "a poison pill"
    assert memory.doctor(repair=False) == ["Passages with no vector: 1."]


def test_embedder_outage_degrades_search_but_allows_writes(store):
    is_available = threading.Event()
    is_available.set()
    memory = add_parcel_messages(
        store.open(lambda texts: fake_embedder(texts) if is_available.is_set() else 1 / 0), 5
    )
    memory.flush()
    is_available.clear()
    memory.user("alice").session("chat").add(make_user_message("parcel number 7"))
    assert memory.flush() == ("embedder",)
    assert search_parcel(memory).degraded == ("embedder",)
    is_available.set()
    assert memory.flush() == ()
    assert (search_parcel(memory).degraded, memory.doctor(repair=False)) == ((), [])


def test_model_load_error_falls_back_to_keyword_search(open_memory, tmp_path):
    (tmp_path / "file").touch()
    memory = add_parcel_messages(open_memory(embedder=str(tmp_path), model_cache=tmp_path / "file"), 8)
    assert (search_parcel(memory).degraded, memory.flush()) == (("embedder",), ("embedder",))


UNCLOSED_STORE_SCRIPT = """
import sys, time
import numpy as np
from memory_engine import Memory, Settings

def embed(texts):
    time.sleep(float(sys.argv[3]))
    return np.random.rand(len(texts), 64)

memory = Memory(sys.argv[1], Settings(embedder="fake"), embedder=embed)
memory.user("alice").session("chat").add({"role": "user", "content": f"parcel number {n}"} for n in range(2000))
time.sleep(float(sys.argv[2]))
"""


@pytest.mark.parametrize(
    ("exit_delay", "embedding_delay"),
    [(0, 0), (1.5, 0), (0.5, 999)],
    ids=["immediate", "during indexing", "embedder hangs"],
)
def test_exit_without_close_preserves_messages(local_store, exit_delay, embedding_delay):
    script = [
        sys.executable,
        "-c",
        UNCLOSED_STORE_SCRIPT,
        local_store.path,
        str(exit_delay),
        str(embedding_delay),
    ]
    completed = subprocess.run(script, capture_output=True, text=True, timeout=60)
    assert (completed.returncode, completed.stderr) == (0, "")
    assert local_store.open(background=False).stats().messages == 2000
