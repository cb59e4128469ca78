"""PostgreSQL and Chroma server processes on the loopback interface, with fault injection."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from tests.support.http import find_free_port
from tests.support.polling import wait_until


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ServerProcess:
    """A server with a temporary directory and a free port. Subclasses define `start` and `is_ready`."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="memory-engine-test-"))
        self.port = find_free_port()
        self.process = None

    def spawn_process(self, command, **options):
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = psutil.Popen(list(map(str, command)), cwd=self.directory, **streams, **options)
        wait_until(lambda: self.process.poll() is not None or self.is_ready())
        assert self.process.poll() is None, f"{command[0]} did not start"

    def kill(self):
        self.process.suspend()  # prevents it from spawning more children
        process_tree = self._signal_process_tree(signal.SIGKILL)
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, process_tree)))

    @contextmanager
    def simulate_outage(self):
        """Kill the server, and restart it on exit."""
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def simulate_hang(self):
        """Suspend the server, and resume it on exit."""
        self._signal_process_tree(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal_process_tree(signal.SIGCONT)

    def _signal_process_tree(self, signal_number):
        process_tree = [self.process, *self.process.children(recursive=True)]
        for process in process_tree:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)
        return process_tree


class PostgresServer(ServerProcess):
    def __init__(self, bin_directory):
        super().__init__()
        self.bin_directory = bin_directory
        self.user_options = {"user": "postgres"} if os.geteuid() == 0 else {}  # PostgreSQL rejects root
        if self.user_options:
            shutil.chown(self.directory, "postgres")
        options = ["-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale"]
        command = [bin_directory / "initdb", *options]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True, **self.user_options)

    def start(self):
        (self.directory / "data/postmaster.pid").unlink(missing_ok=True)
        # The tests kill processes, not the machine, so fsync is unnecessary.
        options = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-c", "fsync=off"]
        self.spawn_process([self.bin_directory / "postgres", "-D", "data", *options], **self.user_options)

    def get_url(self, database="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.get_url()):
            return True

    def create_schema(self):
        """Create an empty schema and return a database URL that selects it."""
        name = f"store_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url()) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.get_url()}?options=-csearch_path%3D{name}"


class ChromaServer(ServerProcess):
    def start(self):
        executable = Path(sys.executable).with_name("chroma")
        self.spawn_process([executable, "run", "--path", "data", "--host", "127.0.0.1", "--port", self.port])

    def get_url(self):
        return f"http://127.0.0.1:{self.port}"

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.get_url()}/api/v2/heartbeat", trust_env=False, verify=False).is_success


@contextmanager
def run_server_process(server):
    """Start `server`, then kill it and delete its directory on exit."""
    try:
        server.start()
        yield server
        server.kill()
    finally:
        shutil.rmtree(server.directory)
