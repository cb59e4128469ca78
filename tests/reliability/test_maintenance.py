"""Formats, backups, `doctor` and `reindex`."""

import json
import re
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from memory_engine import InputError, Memory, ModelError, Settings, StoreError
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.storage import schema
from tests.support.embedders import fake_embedder
from tests.support.internals import patch_registry_embedders
from tests.support.messages import make_user_message
from tests.support.paths import TESTS_DIRECTORY
from tests.support.stores import NO_EMBEDDER_ENV, Store, search_parcel

FORMATS_DIRECTORY = TESTS_DIRECTORY / "formats"


@contextmanager
def connect_database(store):
    url = store.urls.get("database_url", f"sqlite:///{store.path}/record.sqlite3")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        yield connection


def populate_store(memory):
    for user in ("alice", "bob"):
        memory.user(user).session("chat").add(
            make_user_message(f"parcel number {number}") for number in range(40)
        )
    assert memory.flush() == ()
    return memory


def test_migrations_match_schema(store):
    store.open().close()
    with connect_database(store) as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.sql_metadata) == []
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").scalar() == schema.FORMAT_VERSION


def test_migrations_match_partial_indexes_and_autoincrement(local_store, tmp_path):
    """Compare the DDL, since Alembic's `compare_metadata` ignores partial indexes and AUTOINCREMENT."""

    def read_ddl(store):
        with connect_database(store) as connection:
            rows = connection.exec_driver_sql(
                "SELECT name, sql FROM sqlite_master WHERE sql NOT LIKE '%alembic%'"
            )
            return {
                name: sorted(re.findall(r"\S.*\S", re.sub(r", |\)$", "\n", sql) if "TABLE" in sql else sql))
                for name, sql in rows
            }

    local_store.open().close()
    with connect_database(Store(tmp_path)) as connection:
        schema.sql_metadata.create_all(connection)
    assert read_ddl(local_store) == read_ddl(Store(tmp_path))


def test_newer_format_is_rejected_without_modification(store):
    def read_files():
        return {file: file.read_bytes() for file in store.path.rglob("*") if file.is_file()}

    populate_store(store.open()).close()
    with connect_database(store) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    before = read_files()
    with pytest.raises(StoreError, match=r"format 99, from a newer release.*Upgrade"):
        store.open()
    assert read_files() == before


@pytest.mark.parametrize("version", range(1, int(schema.FORMAT_VERSION) + 1))
def test_every_store_format_opens_without_data_loss(local_store, version):
    local_store.path.mkdir()
    with closing(sqlite3.connect(local_store.path / "record.sqlite3")) as connection:
        connection.executescript((FORMATS_DIRECTORY / f"{version}.sql").read_text("utf-8"))
    memory = local_store.open(vector_search="chroma", summary_after_rounds=1, raw_rounds=1)
    acme, alice = memory.tenant("acme"), memory.tenant("acme").user("alice")
    chat = alice.session("refund")
    assert [message.id for message in chat.messages()] == ["ask", "call", "result", "answer", "zh", "thanks"]
    first, call, *_ = chat.messages()
    assert (first.at.isoformat(), first.metadata, first.anchor) == (
        "2026-03-02T09:00:00+00:00",
        {"via": "web"},
        True,
    )
    assert call.tool_calls[0]["function"]["name"] == "find_order"
    assert "A8812-X" in [fact.value for fact in chat.facts()]
    assert chat.summary().lines and chat.info().tags == {"open"} and chat.configure() == {"max_hits": 3}
    assert (acme.configure(), alice.configure()) == ({"budget": 3000}, {"timezone": "Europe/Lisbon"})
    assert [fact.value for fact in alice.facts.list()] == ["Prefers email"]
    assert [key.tenant for key in memory.keys.list()] == ["acme"]
    assert (memory.count_unembedded_passages(), memory.flush(), memory.doctor(repair=False)) == (0, (), [])
    summary = chat.summary()
    assert summary.through == 5 and "refund for order A8812-X" in summary.lines[0].text
    assert acme.knowledge.search("refunds take")[0].document == "policy"
    assert "zh" in alice.search("退款")[0].message_ids
    assert chat.add(make_user_message("One more thing."))[0].turn == 7


def test_backup_restores_snapshot(local_store, tmp_path):
    memory = populate_store(local_store.open())
    memory.backup(tmp_path / "backup")
    before = memory.stats()
    memory.user("alice").forget()
    with (
        Store(tmp_path / "backup").open() as copy,
        connect_database(Store(tmp_path / "backup")) as connection,
    ):
        assert (copy.flush(), copy.stats(), search_parcel(copy).route) == ((), before, "chroma")
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    with pytest.raises(InputError, match="already contains a store"):
        memory.backup(tmp_path / "backup")


def test_doctor_repairs_inconsistent_index(store):
    memory = populate_store(store.open(background=False))
    memory.user("bob").session("chat").edit(memory.user("bob").session("chat").messages()[0].id, "changed")
    with connect_database(store) as connection:  # drops the queued deletion of the first chunk
        connection.execute(schema.index_queue.delete())
        connection.execute(schema.vectors.delete().where(schema.vectors.c.scope_id == 1))
    assert memory.flush() == ()
    problems = memory.doctor(repair=False)
    assert problems[0] == "Passages with no vector: 40."
    assert "Orphaned chunks in Chroma" in problems[1]
    assert problems[0] in memory.doctor()
    assert (memory.flush(), memory.doctor(repair=False), search_parcel(memory).route) == ((), [], "chroma")


def test_doctor_command_reports_and_repairs(local_store, run_cli):
    populate_store(local_store.open()).close()
    shutil.rmtree(local_store.path / "chroma")
    env = local_store.env | NO_EMBEDDER_ENV
    assert "Remains: Chunks missing from Chroma" in run_cli("doctor", "--no-repair", env=env, status=1).stdout
    report = json.loads(run_cli("doctor", "--json", env=env).stdout)
    assert (len(report["found"]), report["remaining"]) == (1, [])


def test_doctor_warns_when_chroma_is_locked(local_store, caplog):
    populate_store(local_store.open())
    assert local_store.open().doctor() == []
    assert "only the database was checked" in caplog.text


def test_doctor_detects_corrupt_database(local_store):
    populate_store(local_store.open()).close()
    with connect_database(local_store) as connection:
        page = connection.exec_driver_sql(
            "SELECT rootpage FROM sqlite_master WHERE name = 'entries'"
        ).scalar()
    with (local_store.path / "record.sqlite3").open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    assert "restore a backup" in local_store.open(background=False).doctor()[0]


@pytest.fixture
def fake_models(monkeypatch):
    embedders = {"old": fake_embedder, "new": lambda texts: np.tile(fake_embedder(texts), 2)}
    patch_registry_embedders(monkeypatch, embedders)


def test_reindex_switches_model_during_use(store, fake_models):
    populate_store(store.open(None, "old")).close()
    with Memory(store.path, Settings(**store.urls)) as follower:
        stop, added = threading.Event(), []

        def search_and_write():
            while not stop.is_set():
                search_parcel(follower)
                added.extend(
                    follower.user("carol").session("chat").add(make_user_message(f"note {len(added)}"))
                )

        with ThreadPoolExecutor() as pool:
            workload, memory = pool.submit(search_and_write), store.open(None, "old")
            try:
                memory.reindex("new")
                assert memory.flush() == ()
            finally:
                stop.set()
            workload.result()
        assert follower.flush() == memory.flush() == ()
        assert (follower.embedder, search_parcel(follower).degraded, follower.doctor(repair=False)) == (
            "new",
            (),
            [],
        )
        assert follower.user("carol").session("chat").messages() == added
    with connect_database(store) as connection:
        assert connection.exec_driver_sql("SELECT DISTINCT length(vector) FROM vectors").all() == [(256,)]


def test_reindex_preserves_vectors_if_model_fails_to_load(store, fake_models):
    memory = populate_store(store.open(None, "old"))
    with pytest.raises(ModelError, match="misspelt"):
        memory.reindex("misspelt")
    assert (memory.embedder, memory.count_unembedded_passages()) == ("old", 0)


def test_reindex_works_offline_after_warmup(local_store, run_cli):
    populate_store(local_store.open()).close()
    assert "ready" in run_cli("warmup").stdout
    run_cli("reindex", "--embedder", DEFAULT_EMBEDDER, env=local_store.env | {"HF_HUB_OFFLINE": "1"})
    with Memory(local_store.path) as memory:
        assert (memory.embedder, memory.count_unembedded_passages(), search_parcel(memory).route) == (
            DEFAULT_EMBEDDER,
            0,
            "chroma",
        )
