"""Reading, ranking and deleting the entries of a user's profile."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from memory_engine.core.errors import InputError, ModelError, NotFoundError
from memory_engine.core.results import ProfileDeletion, ProfileEntry
from memory_engine.core.validation import check_id, check_ids
from memory_engine.extraction.profile.index import ProfileIndex
from memory_engine.extraction.profile.ranking import RankedProfile, rank_for_overview, rank_statements
from memory_engine.extraction.profile.statement import Statement
from memory_engine.models.embedder import Embedder
from memory_engine.models.registry import ModelRegistry
from memory_engine.retrieval.filters import Filters
from memory_engine.retrieval.intents import classify_query
from memory_engine.retrieval.query import Query
from memory_engine.services.erasure import ErasureService
from memory_engine.services.profile_derivation import ProfileDeriver, read_message_batch
from memory_engine.services.profile_store import ProfileCache, ProfileSnapshot
from memory_engine.services.request_context import RequestContextLoader, SessionKey
from memory_engine.services.session_transactions import lock_session
from memory_engine.storage import meta, profile, scopes
from memory_engine.storage.database import Database
from memory_engine.storage.entries import MAX_TURN
from memory_engine.storage.passages import Vector
from memory_engine.storage.profile import PendingSession
from memory_engine.storage.scopes import Scope, ScopeName

logger = logging.getLogger(__name__)

_MIN_INTENT_PROBABILITY = 0.4
_MAX_PENDING_MESSAGES = 1000  # that one `context` call classifies; later calls and the worker continue
_MAX_EMBEDDED_MESSAGES = 32  # a `context` call classifies a larger backlog without the embedder


class ProfileService:
    """Implements `Profile`, and ranks the profile for `Session.context`.

    A read does not wait for the worker: it derives the statements of pending messages in memory.
    """

    def __init__(
        self,
        database: Database,
        requests: RequestContextLoader,
        models: ModelRegistry,
        deriver: ProfileDeriver,
        cache: ProfileCache,
        erasure: ErasureService,
    ) -> None:
        self._database = database
        self._requests = requests
        self._models = models
        self._deriver = deriver
        self._cache = cache
        self._erasure = erasure

    def list_entries(
        self, scope_name: ScopeName, exclude_tags: str | Iterable[str], *, include_superseded: bool
    ) -> list[ProfileEntry]:
        """Return the user's entries, oldest first."""
        view = self._load_complete_index(scope_name).get_view(
            self._build_tag_predicate(scope_name, exclude_tags)
        )
        entries = map(view.get_entry, view.statements)
        return [entry for entry in entries if include_superseded or entry.superseded_by is None]

    def delete_entry(self, scope_name: ScopeName, entry_id: str, exclude_tags: str | Iterable[str]) -> None:
        """Permanently delete an entry and its repeats, or raise `NotFoundError`."""
        if not isinstance(entry_id, str):
            raise InputError(f"id: expected the id of a profile entry, got {type(entry_id).__name__}.")
        # An id from a recent prompt may belong to a provisional statement, which the complete index lacks.
        scope = self._requests.load(scope_name.tenant, scope_name.user).get_scope("chat")
        indexes = [self._cache.get_snapshot(scope).index] if scope else []
        indexes.append(self._load_complete_index(scope_name))
        is_visible = self._build_tag_predicate(scope_name, exclude_tags)
        seq_by_id = {
            statement.entry.id: statement.seq
            for index in indexes
            for statement in index.get_view(is_visible).list_occurrences(entry_id)
        }
        if not seq_by_id:
            raise NotFoundError(f"id: this user has no profile entry {entry_id!r}.")
        with self._erasure.begin_erasure() as (connection, deletions):
            scope = scopes.begin_change(connection, scope_name, schedule_jobs=False)
            _delete_statements(connection, scope, seq_by_id)
            deletions.owner_by_scope[scope.id] = scope_name.tenant, scope_name.user

    def list_deletions(self, scope_name: ScopeName) -> list[ProfileDeletion]:
        """Return the records of the user's deleted entries."""
        if (scope := self._requests.load(scope_name.tenant, scope_name.user).get_scope("chat")) is None:
            return []
        with self._database.connect_autocommit() as connection:
            return [ProfileDeletion(*row) for row in profile.list_deletions(connection, scope.id)]

    def restore_deletion(self, scope_name: ScopeName, deletion: ProfileDeletion) -> None:
        """Record `deletion`, or raise `NotFoundError` if its message does not exist."""
        key = SessionKey(scope_name.tenant, scope_name.user, check_id("session", deletion.session))
        with self._database.write_transaction() as connection:
            session = lock_session(connection, key, schedule_jobs=False, must_exist=True)
            seq = session.get_message(deletion.message_id).seq
            _delete_statements(connection, session.scope, {check_id("id", deletion.id): seq})

    def rank_profile(
        self,
        scope: Scope,
        query: Query,
        filters: Filters,
        before_seq: int | None,
        excluded_session: str | None,
    ) -> RankedProfile:
        """Rank the statements that match `filters`. Call it after the search, whose query vector it reuses."""
        index, degraded = self._load_index(scope, _MAX_PENDING_MESSAGES)
        view = index.get_view(
            self._build_predicate(scope, filters, before_seq, excluded_session) if index.statements else None
        )
        if not view.statements:
            return RankedProfile(view, degraded=degraded)
        intents = classify_query(query.text)
        if intents["about_me"] >= _MIN_INTENT_PROBABILITY:
            return replace(rank_for_overview(view), is_primary=True, degraded=degraded)
        vector = None
        if index.dimension and query.text.strip():
            try:
                vector = self._embed_query(query)
            except ModelError as error:
                logger.debug("Ranking the profile without the embedder: %s", error)
                degraded = ("embedder",)
        history = "\n".join(message.text for message in query.history if message.effective_role == "user")
        ranked = rank_statements(index, view, query.text, vector, history)
        is_advice_request = intents["personal_request"] >= _MIN_INTENT_PROBABILITY
        return replace(ranked, is_primary=is_advice_request, degraded=degraded)

    def prefetch_profile(self, scope: Scope) -> None:
        """Load the statements of `scope` ahead of the first `rank_profile`."""
        self._load_index(scope, _MAX_PENDING_MESSAGES)[0].get_view()

    def _embed_query(self, query: Query) -> Vector | None:
        if query.vector_cache:
            return next(iter(query.vector_cache.values()))
        embedder = self._get_embedder()
        return embedder.embed_queries([query.text])[0] if embedder else None

    def _get_embedder(self) -> Embedder | None:
        with self._database.connect_autocommit() as connection:
            stored_spec = meta.get_value(connection, "embedder")
        return self._models.get_embedder(stored_spec)

    def _build_tag_predicate(
        self, scope_name: ScopeName, exclude_tags: str | Iterable[str]
    ) -> Callable[[Statement], bool] | None:
        if not (tags := check_ids("exclude_tags", exclude_tags)):
            return None
        scope = self._requests.load(scope_name.tenant, scope_name.user).get_scope("chat")
        return self._build_predicate(scope, Filters(exclude_tags=tags), None, None) if scope else None

    def _build_predicate(
        self, scope: Scope, filters: Filters, before_seq: int | None, excluded_session: str | None
    ) -> Callable[[Statement], bool] | None:
        """Return the test of `filters` for a statement, or None if they exclude nothing."""
        excluded_sessions = {excluded_session} if excluded_session else set()
        if filters.exclude_tags:
            with self._database.connect_autocommit() as connection:
                tags_by_session = profile.list_session_tags(connection, scope.id)
            excluded_sessions |= {
                session
                for session, tags in tags_by_session.items()
                if session != filters.current_session and filters.exclude_tags.intersection(tags)
            }
        session, since, until, where = filters.session, filters.since, filters.until, filters.where
        if not excluded_sessions and (session, since, until, where, before_seq) == (None,) * 5:
            return None

        def matches_filters(statement: Statement) -> bool:
            timestamp = statement.sort_key[0]
            return (
                session in (None, statement.entry.session)
                and statement.entry.session not in excluded_sessions
                and (since is None or timestamp >= since)
                and (until is None or timestamp <= until)
                and (before_seq is None or statement.seq < before_seq)
                and (where is None or where(statement.metadata))
            )

        return matches_filters

    def _load_complete_index(self, scope_name: ScopeName) -> ProfileIndex:
        scope = self._requests.load(scope_name.tenant, scope_name.user).get_scope("chat")
        return self._load_index(scope, None)[0] if scope else ProfileIndex()

    def _load_index(self, scope: Scope, limit: int | None) -> tuple[ProfileIndex, tuple[str, ...]]:
        """Return the stored and pending statements, and the values for `Context.degraded`.

        With a `limit`, at most that many pending messages are classified, and a backlog is classified without
        the embedder.
        """
        snapshot = self._cache.get_snapshot(scope)
        if snapshot.revision == scope.revision and not snapshot.provisional_sessions:
            return snapshot.index, ()
        with self._database.read_transaction() as connection:
            if (current_scope := scopes.get_scope(connection, scope.id)) is None:
                return ProfileIndex(), ()
            snapshot = self._cache.get_snapshot(current_scope)
            stored = self._cache.load_stored(connection, current_scope)
            sessions = profile.list_pending_sessions(connection, scope.id, MAX_TURN)
            start_turns = _select_start_turns(snapshot, sessions, keep_provisional=limit is not None)
            batch = read_message_batch(connection, start_turns, limit or MAX_TURN)
        reused_sessions = {
            session.name for session, turn in start_turns.items() if turn > session.profile_through
        }
        pending = [
            statement
            for statement in snapshot.pending
            if statement.entry.session in reused_sessions and statement.entry.id not in stored.row_ids
        ]
        known = [*stored.statements, *pending]
        provisional_sessions = snapshot.provisional_sessions & reused_sessions
        degraded: tuple[str, ...] = ()
        statements = None
        user_message_count = sum(message.effective_role == "user" for message in batch.messages)
        try:
            embedder = self._get_embedder() if user_message_count else None
            if embedder is None or limit is None or user_message_count <= _MAX_EMBEDDED_MESSAGES:
                statements = self._deriver.derive_statements(scope.id, known, batch, embedder)
        except ModelError as error:
            logger.debug("Classifying statements without the embedder: %s", error)
            degraded = ("embedder",)
        if statements is None:
            statements = self._deriver.derive_statements(scope.id, known, batch, None)
            provisional_sessions |= {message.session for message in batch.messages}
        known += statements
        index = snapshot.index if known == snapshot.index.statements else ProfileIndex(known)
        revision = current_scope.revision if batch.is_complete else None
        self._cache.put_snapshot(
            scope.id,
            ProfileSnapshot(
                stored, revision, [*pending, *statements], batch.progress, provisional_sessions, index
            ),
        )
        return index, degraded or (("indexing",) if provisional_sessions or not batch.is_complete else ())


def _select_start_turns(
    snapshot: ProfileSnapshot, sessions: Sequence[PendingSession], *, keep_provisional: bool
) -> dict[PendingSession, int]:
    """Return the turn up to which each session is classified: by the worker, or already by `snapshot`."""

    def get_state(session: PendingSession) -> PendingSession:
        return session._replace(last_turn=0)  # appended messages do not invalidate the snapshot

    turn_by_state = {
        get_state(session): turn
        for session, turn in snapshot.progress.items()
        if keep_provisional or session.name not in snapshot.provisional_sessions
    }
    return {session: turn_by_state.get(get_state(session), session.profile_through) for session in sessions}


def _delete_statements(connection: Connection, scope: Scope, seq_by_id: dict[str, int]) -> None:
    scopes.increment_revision(connection, scope.id, invalidate_caches=True)
    profile.delete_statements(connection, scope.id, seq_by_id)
