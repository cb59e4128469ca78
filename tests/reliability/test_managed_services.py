"""The restrictions of hosted services: PgBouncer in transaction mode, and Chroma Cloud's result quota."""

import os
import shutil
from contextlib import closing, suppress

import psycopg
import pytest
from chromadb.api.models.Collection import Collection

from tests.support.messages import make_user_message
from tests.support.servers import ServerProcess, run_server_process
from tests.support.stores import Store, search_parcel

TIMEOUT_SETTINGS = ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout")


class PgBouncerServer(ServerProcess):
    """A pooler with one server connection, so that every client sees any session state that leaks."""

    def __init__(self, executable, postgres):
        super().__init__()
        self.executable, self.user_options = executable, postgres.user_options
        (self.directory / "users.txt").write_text('"test" ""\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\npooled = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        if self.user_options:
            shutil.chown(self.directory, "postgres")

    def start(self):
        self.spawn_process([self.executable, "pgbouncer.ini"], **self.user_options)

    def get_url(self):
        return f"postgresql://test@127.0.0.1:{self.port}/pooled"

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.get_url()):
            return True


@pytest.fixture
def pgbouncer(postgres):
    if (executable := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")) is None:
        abort_test = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        abort_test("PgBouncer is not installed")
    with psycopg.connect(postgres.get_url(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE pooled")
    with run_server_process(PgBouncerServer(executable, postgres)) as server:
        yield server


def test_pgbouncer_transaction_mode_leaves_no_session_state(pgbouncer, tmp_path):
    with closing(Store(tmp_path, {"database_url": pgbouncer.get_url()})) as store:
        memories = [store.open(), store.open()]
        for number in range(20):
            chat = memories[number % 2].user("alice").session("chat")
            chat.add(make_user_message(f"parcel number {number}"))
            assert f"parcel number {number}" in chat.context("Which parcel?").to_text()
        assert memories[0].flush() == ()
        search_parcel(memories[1])
        memories[0].user("alice").forget()
        assert (memories[1].stats().messages, memories[1].doctor(repair=False)) == (0, [])
        with psycopg.connect(pgbouncer.get_url()) as connection:
            assert {connection.execute(f"SHOW {name}").fetchone() for name in TIMEOUT_SETTINGS} == {("0",)}
            assert connection.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (0,)


def test_chroma_server_reads_request_at_most_300_results(server_store, monkeypatch):
    requested_counts = {"get": [], "query": []}

    def record_argument(method_name, argument_name):
        method = getattr(Collection, method_name)

        def call_and_record(collection, **arguments):
            requested_counts[method_name].append(arguments[argument_name])
            return method(collection, **arguments)

        monkeypatch.setattr(Collection, method_name, call_and_record)

    record_argument("get", "limit")
    record_argument("query", "n_results")
    memory = server_store.open(background=False, vector_search="chroma", chunking="fixed", chunk_bytes=1)
    alice = memory.user("alice")
    alice.session("chat").add(make_user_message(f"parcel {n}", metadata={"bin": n % 2}) for n in range(700))
    assert (memory.flush(), memory.stats().chunks, memory.doctor(repair=False)) == ((), 700, [])
    assert alice.search("parcel 7", where={"bin": 1}, limit=60, threshold=0).route == "chroma"
    assert len(alice.search("parcel 7", limit=400, threshold=0)) == 400
    assert [max(counts) for counts in requested_counts.values()] == [300, 300]
    assert memory.stats().unindexed_chunks == 0
