"""Permanent deletion, from the database and from every file."""

import math
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection

from memory_engine.core.errors import StoreError
from memory_engine.core.settings import Settings
from memory_engine.services import source_writes
from memory_engine.services.archive import get_archive_id, list_archived_versions
from memory_engine.services.protocols import CacheEvictor, EventEmitter
from memory_engine.services.request_context import SessionKey
from memory_engine.services.session_transactions import lock_session
from memory_engine.storage import index_queue, keys, meta, prompt_pins, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript
from memory_engine.storage.recordings import RecordingStore
from memory_engine.storage.scopes import NO_USER, ScopeName

_DEFERRED_VACUUM_INTERVAL_SECONDS = 3600


@dataclass
class Deletions:
    """What a transaction deleted: the tenant and user of each affected scope, and the whole sessions."""

    owner_by_scope: dict[int, tuple[str, str]] = field(default_factory=dict)
    sessions: list[SessionKey] = field(default_factory=list)
    has_keys: bool = False


class ErasureService:
    """Deletes data from the database, its files, the debug recordings, the caches and Chroma."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        events: EventEmitter,
        recordings: RecordingStore,
        cache_evictors: Sequence[CacheEvictor],
    ) -> None:
        self._database = database
        self._settings = settings
        self._events = events
        self._recordings = recordings
        self._cache_evictors = cache_evictors

    @contextmanager
    def begin_erasure(self) -> Iterator[tuple[Connection, Deletions]]:
        """Yield a write transaction, and the `Deletions` in which the block must list what it deletes.

        When the block ends, the deleted text is in no file and a compaction of embedded Chroma is queued.
        """
        with self._begin_deletion() as transaction:
            yield transaction
        self.vacuum_database()

    def vacuum_database(self, max_bytes: float = math.inf) -> None:
        """Run VACUUM if the `erasure_owed` meta key is set and the file is no larger than `max_bytes`.

        The key survives a crash, and one VACUUM covers all earlier deletions.
        """
        if self._get_pending_vacuum_token() is None or self._database.get_file_size() > max_bytes:
            return
        with self._database.acquire_file_lock():
            if (token := self._get_pending_vacuum_token()) is None:
                return
            try:
                self._database.vacuum()
            except StoreError as error:
                raise StoreError(
                    f"the rows are deleted, but vacuuming the database files failed: {error}. Try again."
                ) from error
            with self._database.write_transaction() as connection:
                meta.delete_value(connection, "erasure_owed", token)
                next_time = time.time() + _DEFERRED_VACUUM_INTERVAL_SECONDS
                meta.set_value(connection, "next_vacuum_time", repr(next_time))
                if not self._settings.chroma_url:  # Chroma keeps deleted vectors in its files
                    index_queue.request_erasure(connection)

    def is_deferred_vacuum_due(self) -> bool:
        """Return whether the background job may vacuum. Sessions that expire within an hour share one run."""
        with self._database.connect_autocommit() as connection:
            return float(meta.get_value(connection, "next_vacuum_time") or 0) <= time.time()

    def erase_owner(self, tenant: str, user: str | None) -> None:
        """Delete the scopes and API keys of `user`, or of the whole tenant if `user` is None."""
        with self.begin_erasure() as (connection, deletions):
            scope_ids = scopes.lock_scopes(connection, tenant, user)
            deletions.owner_by_scope = dict.fromkeys(scope_ids, (tenant, user or NO_USER))
            deletions.sessions = [
                SessionKey(tenant, *row) for row in sources.list_session_names(connection, tenant, user)
            ]
            index_queue.enqueue_scopes(connection, scope_ids)
            scopes.delete_scopes(connection, scope_ids)
            deletions.has_keys = keys.delete_keys(connection, tenant, user)
            self._erase_recordings(tenant, user or NO_USER)  # a user with no scope may have recordings

    def erase_sources(self, scope_name: ScopeName, source_names: Iterable[str]) -> int:
        """Delete the named sessions or documents, and return how many existed."""
        deleted_count = self.delete_sources([(scope_name, name) for name in source_names], {})
        self.vacuum_database()
        return deleted_count

    def erase_message(self, key: SessionKey, message_id: str) -> None:
        """Delete one message and its versions in the archive, or raise `NotFoundError`."""
        with self.begin_erasure() as (connection, deletions):
            session = lock_session(connection, key, schedule_jobs=True, must_exist=True)
            message = session.get_message(message_id)
            active_at = sources.get_last_active_time(connection, session.source.id)
            source_writes.delete_message(connection, session.scope, session.source, message)
            # A deletion must not postpone the session's expiry.
            sources.update_source(connection, session.scope, session.source.id, active_at=active_at)
            if archive := sources.find_source(connection, session.scope, get_archive_id(key.session)):
                for copy in list_archived_versions(
                    Transcript(connection, archive.id, archive.name), message_id
                ):
                    source_writes.delete_message(connection, session.scope, archive, copy)
            deletions.owner_by_scope[session.scope.id] = key.tenant, key.user
        self._events.emit_event("update", key, [message])

    def delete_sources(
        self, targets: Sequence[tuple[ScopeName, str]], cutoff_by_tenant: Mapping[str, float]
    ) -> int:
        """Delete `targets` without vacuuming, except those written since their tenant's cutoff.

        Returns:
            The number of deleted sources.
        """
        deleted_count = 0
        with self._begin_deletion(is_expiry=bool(cutoff_by_tenant)) as (connection, deletions):
            for (tenant, user, kind), source_name in sorted(targets):
                if kind == "chat":
                    self._recordings.delete_recordings(tenant, user, source_name)
                scope = scopes.load_scope_snapshot(connection, tenant, user).scopes.get((user, kind))
                scope = scope and scopes.increment_revision(connection, scope.id)
                if not (scope and (source := sources.find_source(connection, scope, source_name))):
                    continue
                if (
                    cutoff_by_tenant
                    and sources.get_last_active_time(connection, source.id) >= cutoff_by_tenant[tenant]
                ):
                    continue
                source_writes.delete_source(connection, scope, source)
                deletions.owner_by_scope[scope.id] = tenant, user
                if kind == "chat":
                    deletions.sessions.append(SessionKey(tenant, user, source_name))
                deleted_count += 1
        return deleted_count

    @contextmanager
    def _begin_deletion(self, *, is_expiry: bool = False) -> Iterator[tuple[Connection, Deletions]]:
        deletions = Deletions()
        with self._database.write_transaction() as connection:
            yield connection, deletions
            has_deletions = deletions.owner_by_scope or deletions.has_keys
            if has_deletions and not self._settings.database_url:  # PostgreSQL vacuums itself
                meta.set_value(connection, "erasure_owed", uuid.uuid4().hex)
                if not is_expiry:
                    meta.delete_value(connection, "next_vacuum_time")
            for scope_id, (tenant, user) in deletions.owner_by_scope.items():
                prompt_pins.erase_bodies(connection, scope_id, tenant, user)
            for tenant, user in set(deletions.owner_by_scope.values()):
                self._erase_recordings(tenant, user)
        for evict in self._cache_evictors:
            evict(*deletions.owner_by_scope)
        for key in deletions.sessions:
            self._events.emit_event("destroy", key)

    def _erase_recordings(self, tenant: str, user: str) -> None:
        """Delete the recordings that may quote deleted text: the user's, or for `NO_USER` the tenant's."""
        self._recordings.delete_recordings(tenant, *([] if user == NO_USER else [user]))

    def _get_pending_vacuum_token(self) -> str | None:
        with self._database.connect_autocommit() as connection:
            return meta.get_value(connection, "erasure_owed")
