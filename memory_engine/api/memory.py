"""The entry point: a store, and the handles for its tenants and users."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from memory_engine.api.keys import Keys
from memory_engine.api.tenant import Tenant
from memory_engine.api.user import User
from memory_engine.core.errors import as_input_error
from memory_engine.core.results import EventKind, Stats
from memory_engine.core.settings import Settings
from memory_engine.core.times import TimeLike
from memory_engine.models.counters import TokenCounter, load_counter
from memory_engine.models.cross_encoder import RerankFunction
from memory_engine.models.embedder import Embedder, EmbedFunction
from memory_engine.models.llm import Llm
from memory_engine.models.registry import ModelRegistry
from memory_engine.models.spec import EmbedderSpec
from memory_engine.runtime.hooks import Hook
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.services.store_directory import contains_store, resolve_store_directory

DEFAULT_PATH = "./memory"
DEFAULT_TENANT = "default"


class Memory:
    """A store of conversations and documents. Threads and processes may share it.

    Args:
        path: The store's directory, created if necessary, or ":memory:" for a store that is not persisted.
        settings: Defaults to `Settings()`, which reads the `MEMORY_ENGINE_*` environment variables.
        embedder: An embedder or embedding function to use instead of the model in the settings.
        reranker: A scoring function to use instead of the reranker in the settings.
        llm: A completion function to use instead of the LLM in the settings.
        counter: A token counting function to use instead of the tokenizer in the settings.

    Attributes:
        path: The absolute directory, or None for ":memory:".
        settings: The settings in use.
        keys: The API keys of the HTTP service.

    Raises:
        InputError: `path` or a setting is invalid.
        ModelError: The store's vectors come from a different embedder.
        StoreError: The store cannot be opened.
    """

    path: Path | None
    settings: Settings
    keys: Keys

    def __init__(
        self,
        path: str | os.PathLike[str] = DEFAULT_PATH,
        settings: Settings | None = None,
        *,
        embedder: Embedder | EmbedFunction | None = None,
        reranker: RerankFunction | None = None,
        llm: Llm | None = None,
        counter: TokenCounter | None = None,
    ) -> None:
        with as_input_error("MEMORY_ENGINE_* variable for "):
            self.settings = settings = settings or Settings()
        self.path = resolve_store_directory(path, settings)
        count_tokens = counter or (load_counter(settings.tokenizer))
        self._runtime = Runtime(
            self.path, settings, ModelRegistry(settings, embedder, reranker, llm), count_tokens
        )
        self.keys = Keys(self._runtime)

    @staticmethod
    def exists(path: str | os.PathLike[str]) -> bool:
        """Return whether the directory `path` contains a store."""
        return contains_store(path)

    def tenant(self, id: str) -> Tenant:
        """Return a handle for the tenant `id`. The tenant is created by the first write."""
        return Tenant(self._runtime, id)

    def user(self, id: str) -> User:
        """Return a handle for the user `id` of the tenant "default"."""
        return self.tenant(DEFAULT_TENANT).user(id)

    def tenants(self) -> list[str]:
        """Return the sorted ids of the tenants."""
        return self._runtime.services.statistics.list_tenants()

    def on(self, event: EventKind, hook: Hook) -> None:
        """Register a hook for the changes that this process makes to sessions.

        Args:
            event: "create", "update", "trim" or "destroy".
            hook: A synchronous function, called with an `Event` after the commit. Its exceptions are logged.

        Raises:
            InputError: `event` is unknown, or `hook` is not a synchronous function.
        """
        self._runtime.hooks.register_hook(event, hook)

    def flush(
        self, timeout: float | None = None, *, on_progress: Callable[[], None] = lambda: None
    ) -> tuple[str, ...]:
        """Finish the pending background work: expiry, embedding, summaries and the chunk index.

        Args:
            timeout: The number of seconds after which no new batch starts. None sets no limit.
            on_progress: Called between batches.

        Returns:
            The names of the jobs that failed or timed out: "housekeeping", "embedder", "keywords", "summary",
            "chroma".
        """
        return self._runtime.graph.worker.flush_jobs(timeout, on_progress)

    def expire(self, now: TimeLike | None = None) -> int:
        """Permanently delete the sessions idle for longer than their tenant's `expire_after`.

        Expired sessions are also deleted by the first call that could read them, by the background
        worker and by `close`.

        Args:
            now: The time to compare with. Defaults to the current time.

        Returns:
            The number of deleted sessions.
        """
        return self._runtime.services.maintenance.expire_sessions(now)

    def stats(self) -> Stats:
        """Return the counts of what the store contains."""
        return self._runtime.services.statistics.compute_stats()

    def count_unembedded_passages(self, tenant: str | None = None) -> int:
        """Return how many passages of the store, or of `tenant`, are not embedded yet. Cheaper than `stats`."""
        return self._runtime.services.statistics.count_unembedded_passages(tenant)

    @property
    def embedder(self) -> str | None:
        """The name of the model that produced the store's vectors, or None before the first embedding."""
        return spec.name if (spec := self.embedder_spec) else None

    @property
    def embedder_spec(self) -> EmbedderSpec | None:
        """The name, revision, prefixes and dimension of that model, or None before the first embedding."""
        stored_spec = self._runtime.services.maintenance.get_stored_spec()
        return EmbedderSpec.parse_stored(stored_spec) if stored_spec else None

    def warmup(self) -> None:
        """Download and load the models now instead of at first use.

        Raises:
            ModelError: A model cannot be loaded.
        """
        self._runtime.services.maintenance.load_models()

    def reindex(self, embedder: str | Embedder | EmbedFunction | None = None) -> None:
        """Delete all vectors and queue every passage for embedding. Until `flush`, search relies on keywords.

        Args:
            embedder: The model name or embedding function to switch to. Defaults to the current one.

        Raises:
            InputError: No embedder is configured or given.
            ModelError: The model does not work. No vector is deleted.
        """
        self._runtime.services.maintenance.reindex_passages(embedder)

    def doctor(self, *, repair: bool = True) -> list[str]:
        """Check the integrity of the database, and its consistency with the chunk index.

        Args:
            repair: Whether to queue missing vectors and an inconsistent index for rebuilding.

        Returns:
            A description of each problem found.
        """
        return self._runtime.services.maintenance.check_store(repair=repair)

    def backup(self, folder: str | os.PathLike[str]) -> None:
        """Copy a consistent snapshot into the directory `folder`, which then opens as a store.

        Raises:
            InputError: `folder` already contains a store, or the database is PostgreSQL.
        """
        self._runtime.services.maintenance.create_backup(folder)

    def close(self) -> None:
        """Close the store, after up to a few seconds of pending background work. The rest resumes later."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()
