"""The interfaces through which services call the runtime, which is in a higher layer."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Protocol

from memory_engine.core.messages import Message
from memory_engine.core.results import EventKind


class JobName(StrEnum):
    """The background jobs. The values are public: `Memory.flush` returns them."""

    CLEANUP = "housekeeping"
    EMBEDDING = "embedder"
    KEYWORD_INDEXING = "keywords"
    SESSION_DERIVATION = "summary"
    INDEX_SYNC = "chroma"


class JobScheduler(Protocol):
    """The background worker."""

    def record_foreground_activity(self) -> None:
        """Throttle the jobs because the application is making calls, and start them if necessary."""

    def wake_jobs(self, *names: JobName) -> None:
        """Run the named jobs without waiting for their next poll."""

    def is_failing(self, name: JobName) -> bool:
        """Return whether the named job has raised since its last successful batch."""


class EventEmitter(Protocol):
    """The application's hooks."""

    def has_hooks(self, kind: EventKind) -> bool:
        """Return whether a hook is registered for `kind`."""

    def emit_event(
        self, kind: EventKind, key: tuple[str, str, str], messages: Iterable[Message] = ()
    ) -> None:
        """Call the hooks of `kind` for the session `key`. Call it after the transaction commits."""


class CacheEvictor(Protocol):
    """The eviction function of an in-process cache."""

    def __call__(self, *scope_ids: int) -> None:
        """Evict the entries of `scope_ids`, and all idle entries."""
