"""Conversion between statements and their rows, and the in-process cache of each scope's statements."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from cachetools import TTLCache
from sqlalchemy import Connection

from memory_engine.core.results import ProfileEntry
from memory_engine.core.times import convert_from_epoch
from memory_engine.extraction.profile.index import ProfileIndex
from memory_engine.extraction.profile.statement import Link, Statement, select_kind
from memory_engine.storage import profile
from memory_engine.storage.profile import PendingSession, StatementRow
from memory_engine.storage.scopes import Scope

_MAX_CACHED_STATEMENTS = 20_000  # about 6 kB each
_SCOPE_OVERHEAD_STATEMENTS = 2


@dataclass(frozen=True)
class StoredStatements:
    """The stored statements of a scope at one `epoch`, in row order. `row_ids` is keyed by entry id."""

    epoch: int
    statements: Sequence[Statement] = ()
    row_ids: Mapping[str, int] = field(default_factory=dict)

    @property
    def last_row_id(self) -> int:
        return self.row_ids[self.statements[-1].entry.id] if self.statements else 0


@dataclass(frozen=True)
class ProfileSnapshot:
    """The stored statements of a scope, and those that this process derived from pending messages.

    Attributes:
        revision: The scope revision that `index` reflects completely, or None.
        progress: The last turn of each pending session that `pending` covers.
        provisional_sessions: The pending sessions that were classified without the embedder.
        index: The stored statements followed by `pending`.
    """

    stored: StoredStatements
    revision: int | None = None
    pending: Sequence[Statement] = ()
    progress: Mapping[PendingSession, int] = field(default_factory=dict)
    provisional_sessions: frozenset[str] = frozenset()
    index: ProfileIndex = field(default_factory=ProfileIndex)


class ProfileCache:
    """The latest snapshot of each recently used scope. Snapshots are immutable, so threads can share them."""

    def __init__(self, idle_seconds: float) -> None:
        self._lock = threading.Lock()
        self._snapshots: TTLCache[int, ProfileSnapshot] = TTLCache(
            _MAX_CACHED_STATEMENTS, idle_seconds, getsizeof=_get_snapshot_size
        )

    def get_snapshot(self, scope: Scope) -> ProfileSnapshot:
        """Return the cached snapshot of `scope`, or an empty one if there is none for its epoch."""
        with self._lock:
            snapshot = self._snapshots.get(scope.id)
            if snapshot is None or snapshot.stored.epoch != scope.epoch:
                return ProfileSnapshot(StoredStatements(scope.epoch))
            self._snapshots[scope.id] = snapshot  # restarts the idle timeout
            return snapshot

    def put_snapshot(self, scope_id: int, snapshot: ProfileSnapshot) -> None:
        with self._lock:
            self._snapshots[scope_id] = snapshot

    def load_stored(self, connection: Connection, scope: Scope) -> StoredStatements:
        """Return the stored statements of `scope`, which `connection` has just read. Only new rows are read."""
        snapshot = self.get_snapshot(scope)
        stored = snapshot.stored
        if rows := profile.list_statements(connection, scope.id, stored.last_row_id):
            row_ids = {**stored.row_ids, **{row.key: row.id for row in rows}}
            key_by_row_id = {row_id: key for key, row_id in row_ids.items()}
            statements = [*stored.statements, *(_parse_row(row, key_by_row_id) for row in rows)]
            stored = StoredStatements(scope.epoch, statements, row_ids)
            self.put_snapshot(scope.id, replace(snapshot, stored=stored, revision=None))
        return stored

    def evict_scopes(self, *scope_ids: int) -> None:
        """Evict `scope_ids` and all idle scopes."""
        with self._lock:
            self._snapshots.expire()
            for scope_id in scope_ids:
                self._snapshots.pop(scope_id, None)


def insert_statements(
    connection: Connection, scope_id: int, stored: StoredStatements, statements: Sequence[Statement]
) -> None:
    """Insert `statements`, whose links refer to those in `stored` and to each other."""
    row_ids = dict(stored.row_ids)
    for statement in statements:
        attributes: dict[str, Any] = {
            "text": statement.entry.text,
            "position": statement.position,
            "offset": statement.offset,
            "change_probability": statement.change_probability,
        }
        values = {
            "scope_id": scope_id,
            "entry_id": statement.seq,
            "key": statement.entry.id,
            "attributes": attributes,
            "scores": statement.scores.astype("<f2").tobytes(),
            "vector": statement.vector.astype("<f2").tobytes(),
            "links": [[row_ids[key], *link] for key, link in statement.links.items()],
        }
        row_ids[statement.entry.id] = profile.insert_statement(connection, values)


def _parse_row(row: StatementRow, key_by_row_id: Mapping[int, str]) -> Statement:
    scores, vector = (np.frombuffer(data, "<f2").astype(np.float32) for data in (row.scores, row.vector))
    entry = ProfileEntry(
        id=row.key,
        kind=select_kind(scores),
        text=row.attributes["text"],
        at=convert_from_epoch(row.at),
        session=row.session,
        message_id=row.message_id,
        turn=row.turn,
        speaker=row.speaker,
    )
    return Statement(
        entry=entry,
        seq=row.seq,
        position=row.attributes["position"],
        offset=row.attributes["offset"],
        metadata=row.metadata or {},
        scores=scores,
        change_probability=row.attributes["change_probability"],
        vector=vector,
        links={key_by_row_id[row_id]: Link(*link) for row_id, *link in row.links if row_id in key_by_row_id},
    )


def _get_snapshot_size(snapshot: ProfileSnapshot) -> int:
    statement_count = len(snapshot.stored.statements) + len(snapshot.pending)
    return min(statement_count + _SCOPE_OVERHEAD_STATEMENTS, _MAX_CACHED_STATEMENTS)
