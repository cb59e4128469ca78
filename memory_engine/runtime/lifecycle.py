"""Opening and closing a store, and keeping it usable across `fork`."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from memory_engine.core.settings import Settings
from memory_engine.models.counters import TokenCounter
from memory_engine.models.registry import ModelRegistry
from memory_engine.runtime.hooks import HookRegistry
from memory_engine.runtime.shutdown import finish_background_work
from memory_engine.runtime.wiring import ObjectGraph, Services, build_object_graph
from memory_engine.storage.database import Database


class Runtime:
    """Owns the database connections and the object graph of one `Memory`.

    A forked child replaces the graph, so a handle keeps the `Runtime` and reads `services` on each call.
    """

    def __init__(
        self, directory: Path | None, settings: Settings, models: ModelRegistry, count_tokens: TokenCounter
    ) -> None:
        self.hooks = HookRegistry()
        self._models = models
        self._settings = settings
        self._is_persistent = directory is not None
        url = settings.database_url.get_secret_value() if settings.database_url else None
        self._database = Database(directory, url, settings.server_timeout)
        self._build_graph = partial(
            build_object_graph, directory, settings, self._database, models, self.hooks, count_tokens
        )
        try:
            self.graph: ObjectGraph = self._build_graph()
            # Raises `ModelError` if the configured embedder conflicts with the store's.
            models.get_embedder_name(self.services.maintenance.get_stored_spec())
        except BaseException:
            self._database.close()
            raise
        _open_runtimes.add(self)
        self.graph.worker.ensure_started()

    @property
    def services(self) -> Services:
        """The services of the current process."""
        return self.graph.services

    def close(self) -> None:
        """Stop the jobs, and close Chroma and the database. Later calls do nothing."""
        if self in _open_runtimes:
            _open_runtimes.discard(self)
            with closing(self._database), self.graph.resources:
                if self._is_persistent:
                    finish_background_work(self.graph, self._settings, self._models)
                else:
                    self.graph.worker.stop_jobs()

    def prepare_for_fork(self) -> None:
        """Pause the jobs, since a lock held by another thread, such as an import lock, stays locked in a child."""
        self._batch_locks = self.graph.worker.pause_jobs()
        self._database.before_fork()

    def resume_in_parent(self) -> None:
        """Undo `prepare_for_fork`."""
        self._database.after_fork(in_child=False)
        self._batch_locks.close()

    def restart_in_child(self) -> None:
        """Replace the inherited locks, caches and threads."""
        _inherited_resources.append(
            self.graph.resources
        )  # the parent closes them, so they are never finalized
        self._database.after_fork(in_child=True)
        self._models.reset_after_fork()
        self.graph = self._build_graph()


_open_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
_fork_lock = threading.Lock()
_paused_runtimes: list[Runtime] = []
_inherited_resources: list[object] = []


def _pause_runtimes() -> None:
    _fork_lock.acquire()
    for runtime in list(_open_runtimes):
        runtime.prepare_for_fork()
        _paused_runtimes.append(runtime)


def _resume_runtimes(resume: Callable[[Runtime], None]) -> None:
    try:
        while _paused_runtimes:
            resume(_paused_runtimes.pop())
    finally:
        _fork_lock.release()


@atexit.register
def _close_runtimes() -> None:
    for runtime in list(_open_runtimes):
        runtime.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_runtimes,
        after_in_parent=partial(_resume_runtimes, Runtime.resume_in_parent),
        after_in_child=partial(_resume_runtimes, Runtime.restart_in_child),
    )
