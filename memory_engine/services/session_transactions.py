"""Write transactions on one session, shared by the services that modify sessions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection

from memory_engine.core.errors import NotFoundError
from memory_engine.core.messages import Message
from memory_engine.core.validation import check_id
from memory_engine.services.protocols import EventEmitter, JobName, JobScheduler
from memory_engine.services.request_context import RequestContextLoader, SessionKey
from memory_engine.storage import prompt_pins, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript
from memory_engine.storage.recordings import RecordingStore
from memory_engine.storage.scopes import Scope
from memory_engine.storage.sources import Source


class LockedSession(NamedTuple):
    """A session whose scope is locked by the transaction on `connection`."""

    connection: Connection
    scope: Scope
    source: Source
    is_new: bool

    @property
    def transcript(self) -> Transcript:
        """The reader of the session's messages."""
        return Transcript(self.connection, self.source.id, self.source.name)

    def get_message(self, message_id: str) -> Message:
        """Return the message with `message_id`, or raise `NotFoundError`."""
        message_by_id = self.transcript.get_by_ids([check_id("message_id", message_id)])
        if not message_by_id:
            raise NotFoundError(f"message_id: {message_id!r} is not in the session {self.source.name!r}.")
        return message_by_id[message_id]


def lock_session(
    connection: Connection, key: SessionKey, *, schedule_jobs: bool, must_exist: bool
) -> LockedSession:
    """Lock the session's scope. A missing session is created, or is a `NotFoundError` if `must_exist`."""
    scope = scopes.begin_change(connection, key.scope_name, schedule_jobs=schedule_jobs)
    source = sources.find_source(connection, scope, key.session)
    if source is None and must_exist:
        raise NotFoundError(f"session: {key.session!r} does not exist.")
    is_new = source is None
    return LockedSession(
        connection, scope, source or sources.create_source(connection, scope, key.session), is_new
    )


class SessionTransactions:
    """Opens session transactions, and notifies the jobs and hooks after each commit."""

    def __init__(
        self,
        database: Database,
        scheduler: JobScheduler,
        events: EventEmitter,
        requests: RequestContextLoader,
        recordings: RecordingStore,
    ) -> None:
        self._database = database
        self._scheduler = scheduler
        self._events = events
        self._requests = requests
        self._recordings = recordings

    @contextmanager
    def begin(
        self,
        key: SessionKey,
        *,
        schedule_jobs: bool = False,
        must_exist: bool = False,
        removes_text: bool = False,
    ) -> Iterator[LockedSession]:
        """Yield the locked session.

        Pass `schedule_jobs` if the block changes message content, and `removes_text` if it discards some:
        the user's debug recordings and pinned prompts, which may quote that text, are then deleted.
        """
        if must_exist:
            self._requests.load(*key)  # deletes the session if it has expired
        with self._database.write_transaction() as connection:
            session = lock_session(connection, key, schedule_jobs=schedule_jobs, must_exist=must_exist)
            yield session
            if removes_text:
                self._recordings.delete_recordings(key.tenant, key.user)
                prompt_pins.erase_bodies(connection, session.scope.id, key.tenant, key.user)
        if schedule_jobs:
            self._scheduler.wake_jobs(JobName.EMBEDDING, JobName.SESSION_DERIVATION)
        if session.is_new:
            self._events.emit_event("create", key)
