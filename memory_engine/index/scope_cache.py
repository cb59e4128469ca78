"""An LRU cache of scope indexes, limited by size and refreshed incrementally from the database."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from memory_engine.index.index_updates import IndexUpdate, load_index, update_index
from memory_engine.index.passage_table import PassageTable
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.index.vector_indexes import ExactVectorIndex
from memory_engine.storage import meta, passages, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.deletion_log import list_deletions
from memory_engine.storage.scopes import Scope

_BYTES_PER_DIMENSION = 5  # 4 for the passage's float32, and about 1 for its share of the chunk vector.


class CachedScope:
    """The indexes of one scope at one revision. Callers must hold `lock`."""

    def __init__(self, scope_id: int) -> None:
        self.lock = threading.Lock()
        self.last_used_at = time.monotonic()
        self.accounted_bytes = 0
        self._checked_at = self.last_used_at
        self.is_warm = False  # Whether a search should load the vectors instead of querying Chroma.
        self._reset(scope_id)

    def _reset(self, scope_id: int) -> None:
        self.scope = Scope(scope_id, 0, -1)
        self.index = ScopeIndex(PassageTable(), {})
        self.vector_index: ExactVectorIndex | None = None
        self.embedder_spec: str | None = None
        self.dimension = 0
        self.first_deletion_at = math.inf  # Since then, the table may hold deleted text.

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + (self.vector_index.nbytes if self.vector_index else 0)

    @property
    def nbytes_with_vectors(self) -> int:
        """The estimated size after `load_vector_index`."""
        return self.index.nbytes + len(self.index) * self.dimension * _BYTES_PER_DIMENSION

    def refresh_to_revision(self, database: Database, scope: Scope) -> None:
        """Apply the changes in the database if the cached revision is older than `scope.revision`."""
        previous_check_at, self._checked_at = self._checked_at, time.monotonic()
        if self.scope.revision >= scope.revision:
            return
        old_index = self.index
        try:
            with database.read_transaction() as connection:
                update = self._apply_changes(connection, scopes.get_scope(connection, scope.id))
            if (
                update
                and self.vector_index
                and (update.scope_index is not old_index or len(update.changed_chunk_slots))
            ):
                self.vector_index.update_chunks(*update)
        except BaseException:
            self._reset(scope.id)  # A partial update leaves the indexes inconsistent.
            raise
        if len(self.index) < len(self.index.table):
            self.first_deletion_at = min(self.first_deletion_at, previous_check_at)

    def load_vector_index(self, database: Database) -> ExactVectorIndex:
        """Return the exact vector index, reading the chunk vectors from the database on the first call."""
        if self.vector_index is None:
            vector_index = ExactVectorIndex(database, self.scope.id, self.index, self.dimension)
            vector_index.load_chunks()
            self.vector_index = vector_index
        return self.vector_index

    def _apply_changes(self, connection: Connection, scope: Scope | None) -> IndexUpdate | None:
        """Bring the scope index to `scope`. Return the update, or None if the index was replaced whole."""
        if scope is None:
            self._reset(self.scope.id)
            return None
        update = self._read_update(connection, scope) if self.scope.revision else None
        if update is None:
            self._reset(scope.id)
        self.index = update.scope_index if update else load_index(connection, scope)
        if not self.dimension:
            self.embedder_spec = meta.get_value(connection, "embedder")
            self.dimension = int(meta.get_value(connection, "dimension") or 0)
        self.is_warm |= self.index.table.has_segments  # Packed vectors load faster than Chroma opens.
        self.scope = scope
        return update

    def _read_update(self, connection: Connection, scope: Scope) -> IndexUpdate | None:
        revision = self.scope.revision
        deletions = [] if scope.epoch == self.scope.epoch else list_deletions(connection, scope, revision)
        if deletions is None:
            return None
        changed_sources = sources.list_changed_since(connection, scope, revision)
        changed_passages = passages.list_changed_since(connection, scope, revision)
        return update_index(self.index, deletions, changed_sources, changed_passages)


class ScopeCache:
    """A thread-safe LRU cache of `CachedScope` objects.

    Unlike in `cachetools.LRUCache`, values change size while they are cached, and the most recently used
    value stays even if it exceeds `max_bytes`. Otherwise every search of a large scope would reload it.
    """

    def __init__(self, max_bytes: int, idle_seconds: float) -> None:
        self._max_bytes = max_bytes
        self._idle_seconds = idle_seconds
        self._scopes: OrderedDict[int, CachedScope] = OrderedDict()
        self._total_bytes = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._scopes)

    @contextmanager
    def use_scope(self, scope_id: int) -> Iterator[CachedScope]:
        """Yield the entry for `scope_id`, created if absent. On exit, enforce the size limit."""
        with self._lock:
            if (cached := self._scopes.get(scope_id)) is None:
                cached = self._scopes[scope_id] = CachedScope(scope_id)
            self._scopes.move_to_end(scope_id)
            cached.last_used_at = time.monotonic()
        try:
            yield cached
        finally:
            self._enforce_size_limit(cached)

    def evict_idle_scopes(self) -> None:
        """Evict the scopes that have been unused, or have held deleted text, for `idle_seconds`."""
        with self._lock:
            cutoff = time.monotonic() - self._idle_seconds
            for scope_id, cached in list(self._scopes.items()):
                if min(cached.last_used_at, cached.first_deletion_at) < cutoff:
                    self._remove_scope(scope_id)

    def apply_deletions(self, database: Database, *scope_ids: int) -> None:
        """Evict those of `scope_ids` that no longer exist or are quick to load. The others update in place."""
        for scope_id in scope_ids:
            if (cached := self._scopes.get(scope_id)) and cached.index.table.has_segments:
                with database.connect_autocommit() as connection:
                    if scopes.get_scope(connection, scope_id):
                        continue
            with self._lock:
                if scope_id in self._scopes:
                    self._remove_scope(scope_id)

    def _enforce_size_limit(self, cached: CachedScope) -> None:
        """Record the current size of `cached`, then evict the least recently used scopes."""
        with self._lock:
            if self._scopes.get(cached.scope.id) is cached:
                size = cached.nbytes
                self._total_bytes += size - cached.accounted_bytes
                cached.accounted_bytes = size
            while self._total_bytes > self._max_bytes and len(self._scopes) > 1:
                self._remove_scope(next(iter(self._scopes)))

    def _remove_scope(self, scope_id: int) -> None:
        self._total_bytes -= self._scopes.pop(scope_id).accounted_bytes
