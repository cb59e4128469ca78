"""On-disk and server-backed stores that several processes can open."""

import multiprocessing
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from memory_engine import Memory, Settings
from tests.support.embedders import fake_embedder

NO_EMBEDDER_ENV = {"MEMORY_ENGINE_EMBEDDER": "none"}

# Children fork from a process that has completed the slow imports and has no open store.
FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload(["memory_engine", "chromadb", "pytest", "hypothesis", "psycopg"])

FILE_SEARCH_SCRIPT = """
import os, sys
needle = sys.stdin.buffer.read()
for parent, _, names in os.walk(sys.argv[1]):
    for name in names:
        try:
            if needle in open(os.path.join(parent, name), "rb").read():
                print(name)
        except FileNotFoundError:
            pass
"""


@dataclass
class Store:
    """A store's location. Pickling passes only `path` and `urls` to a child process."""

    path: Path
    urls: dict = field(default_factory=dict)
    instances: list = field(default_factory=list)
    children: list = field(default_factory=list)

    def __reduce__(self):
        return Store, (self.path, self.urls)

    @property
    def env(self):
        settings = self.urls | {"store": str(self.path)}
        return {f"MEMORY_ENGINE_{name.upper()}": value for name, value in settings.items()}

    def open(self, embed=fake_embedder, model="fake", **settings):
        """Open a `Memory`. `model` is the name that the store records for the function `embed`."""
        settings = Settings(**self.urls | {"embedder": model} | settings)
        self.instances.append(Memory(self.path, settings, embedder=embed if model else None))
        return self.instances[-1]

    def start_process(self, function, *arguments, context=FORKSERVER):
        """Run `function(store, *arguments)` in a child process and return the process."""
        self.children.append(context.Process(target=function, args=(self, *arguments)))
        self.children[-1].start()
        return self.children[-1]

    def join_processes(self):
        """Wait for all child processes and assert that each exited with status 0."""
        for child in self.children:
            child.join(120)
        assert [child.exitcode for child in self.children] == [0] * len(self.children)

    def find_files_containing(self, needle):
        """Return the names of the store's files that contain `needle`.

        A subprocess reads them, because closing a file releases this process's SQLite locks on it.
        """
        command = [sys.executable, "-IS", "-c", FILE_SEARCH_SCRIPT, self.path]
        needle_bytes = needle.encode() if isinstance(needle, str) else needle
        return subprocess.check_output(command, input=needle_bytes).decode().split()

    def close(self):
        for child in self.children:
            child.kill()
            child.join()
        for memory in self.instances:
            memory.close()


def search_parcel(memory):
    """Assert that alice's message "parcel number 7" ranks first for its own text, and return the hits."""
    hits = memory.user("alice").search("parcel number 7", unit="message", threshold=0)
    assert hits[0].text == "parcel number 7"
    return hits
