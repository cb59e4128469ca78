"""Fixtures shared by all tests."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from memory_engine import Memory, Settings
from tests.support.embedders import fake_embedder
from tests.support.servers import ChromaServer, PostgresServer, run_server_process
from tests.support.stores import Store

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("MEMORY_ENGINE_")]:
    del os.environ[variable]


@pytest.fixture
def open_memory(tmp_path):
    """Return a factory of `Memory` instances that are closed at teardown.

    Callable options are passed to `Memory`, and the others to `Settings`. The embedder is `fake_embedder`
    unless `real=True`. The store is in memory unless `path` names a directory under `tmp_path`.
    """
    instances = []

    def create_memory(path=":memory:", *, real=False, **options):
        functions = {} if real or "embedder" in options else {"embedder": fake_embedder}
        functions |= {name: options.pop(name) for name in list(options) if callable(options[name])}
        location = path if path == ":memory:" else tmp_path / path
        instances.append(Memory(location, Settings(**options), **functions))
        return instances[-1]

    yield create_memory
    for memory in instances:
        memory.close()


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def chat(memory):
    return memory.user("alice").session("chat")


@pytest.fixture
def run_cli(tmp_path):
    """Return a function that runs `memory-engine` in `tmp_path` and asserts its exit status."""

    def run_command(*arguments, status=0, stdin=None, env=None):
        completed = subprocess.run(
            [sys.executable, "-m", "memory_engine.cli", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env=os.environ | (env or {}),
        )
        assert completed.returncode == status, completed.stdout + completed.stderr
        return completed

    return run_command


@pytest.fixture(scope="session")
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        abort_test = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        abort_test("PostgreSQL is not installed")
    with run_server_process(PostgresServer(Path(initdb).resolve().parent)) as server:
        yield server


@pytest.fixture(scope="session")
def chroma(postgres):
    with run_server_process(ChromaServer()) as server:
        yield server


@pytest.fixture
def local_store(tmp_path):
    """A store on SQLite and embedded Chroma."""
    with closing(Store(tmp_path / "store")) as store:
        yield store


@pytest.fixture
def server_store(tmp_path, postgres, chroma):
    """A store on PostgreSQL and a Chroma server."""
    urls = {"database_url": postgres.create_schema(), "chroma_url": chroma.get_url()}
    with closing(Store(tmp_path / "store", urls)) as store:
        yield store


@pytest.fixture(params=["local_store", "server_store"])
def store(request):
    return request.getfixturevalue(request.param)
