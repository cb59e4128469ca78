"""A cache of the session state that a context is built from, updated incrementally from the database."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cachetools import TTLCache
from sqlalchemy import Connection

from memory_engine.context.state import SessionState
from memory_engine.core.messages import Message
from memory_engine.core.policy import Policy
from memory_engine.core.results import Summary
from memory_engine.extraction.fact_index import MAX_FACTS, FactIndex, IndexedFact
from memory_engine.services.derivation import SessionDeriver
from memory_engine.services.recent_messages import read_message_state
from memory_engine.services.request_context import RequestContext
from memory_engine.storage import facts, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript
from memory_engine.storage.scopes import Scope
from memory_engine.storage.sources import SummaryCheckpoint

_PAGE_SIZE = 32
# Python objects and derived copies of the text, beyond the strings of the payload.
_ENTRY_BYTES, _MESSAGE_BYTES, _TOKEN_BYTES, _FACT_BYTES = 20_000, 4000, 16, 2000
_MAX_UNPROCESSED_MESSAGES = 600  # how many messages a read processes when the session job is behind


@dataclass(frozen=True)
class _DerivedState:
    """The stored summary and facts, extended over the messages that the session job has not processed."""

    checkpoint: SummaryCheckpoint
    fact_index: FactIndex
    stored_summary: Summary
    stored_fact_index: FactIndex
    last_stored_fact_id: int
    has_skipped_messages: bool = False


@dataclass(frozen=True)
class _CacheEntry:
    scope_id: int
    validity_key: tuple[int, ...]  # if this changes, the entry is discarded
    version: tuple[int | None, ...]  # if this changes, the entry is updated incrementally
    state: SessionState
    derived: _DerivedState


class SessionCache:
    """Returns the current `SessionState` of sessions. An entry expires `idle_seconds` after its last update.

    The entries total at most `max_bytes`. A session that is larger by itself is read again for each call.
    """

    def __init__(
        self, database: Database, deriver: SessionDeriver, idle_seconds: float, max_bytes: int
    ) -> None:
        self._database = database
        self._deriver = deriver
        self._entries: TTLCache[int, _CacheEntry] = TTLCache(
            max_bytes, idle_seconds, getsizeof=_estimate_size
        )
        self._lock = threading.Lock()

    def get_state(self, request: RequestContext, policy: Policy) -> SessionState:
        """Return the state of the request's session, with enough messages for the budget of `policy`."""
        scope, session, snapshot = request.get_scope("chat"), request.key.session, request.snapshot
        row = snapshot.session
        if scope is None or (row is None and snapshot.facts_revision is None):
            return SessionState(session)
        if row is None:
            with self._database.connect_autocommit() as connection:
                return SessionState(session, explicit_facts=_read_stated_facts(connection, scope))
        validity_key = (
            scope.epoch,
            policy.token_budget,
            policy.max_anchors,
            policy.media_tokens,
            policy.layout == "cache",
        )
        version = (row.last_turn, row.checkpoint_version, snapshot.facts_revision)
        with self._lock:
            entry = self._entries.get(row.id)
        if entry and (entry.validity_key, entry.version) == (validity_key, version):
            return entry.state
        with self._database.read_transaction() as connection:
            # The session may have changed since `snapshot` was read.
            scope, checkpoint = (
                scopes.get_scope(connection, scope.id),
                sources.read_checkpoint(connection, row.id),
            )
            if scope is None or checkpoint is None:
                return SessionState(session)
            validity_key = (scope.epoch, *validity_key[1:])
            entry = entry if entry and entry.validity_key == validity_key else None
            transcript = Transcript(connection, row.id, session)
            state = read_message_state(entry.state if entry else None, transcript, session, policy)
            derived = _apply_checkpoint(
                entry.derived if entry else None, checkpoint, connection, row.id, state
            )
            derived = self._apply_unprocessed_messages(derived, state, transcript)
            state = replace(
                state,
                summary=derived.checkpoint.summary,
                fact_index=derived.fact_index,
                explicit_facts=_read_stated_facts(connection, scope) if snapshot.facts_revision else (),
                degraded=("summary",) if derived.has_skipped_messages else (),
            )
        with self._lock, suppress(ValueError):  # raised if the entry alone exceeds `max_bytes`
            self._entries.pop(row.id, None)
            self._entries[row.id] = _CacheEntry(scope.id, validity_key, version, state, derived)
        return state

    def evict_scopes(self, *scope_ids: int) -> None:
        """Evict the sessions of `scope_ids`, and all expired entries."""
        with self._lock, self._entries.timer:  # freezes the clock, so no entry expires during the loop
            self._entries.expire()
            for source_id in [key for key, entry in self._entries.items() if entry.scope_id in scope_ids]:
                del self._entries[source_id]

    def _apply_unprocessed_messages(
        self, derived: _DerivedState, state: SessionState, transcript: Transcript
    ) -> _DerivedState:
        """Return `derived` extended over the messages after its checkpoint."""
        processed_turn = min(derived.checkpoint.summary.through, derived.checkpoint.last_extracted_turn)
        messages = [message for message in state.recent_messages if message.turn > processed_turn]
        if len(messages) < len(state.recent_messages) or state.is_complete:
            return self._apply_messages(derived, messages, transcript)
        after_turn = max(processed_turn, state.last_turn - _MAX_UNPROCESSED_MESSAGES)
        if after_turn > processed_turn:
            derived = replace(derived, has_skipped_messages=True)
        for page in _iter_pages(transcript, after_turn):
            derived = self._apply_messages(derived, page, transcript)
        return derived

    def _apply_messages(
        self, derived: _DerivedState, messages: Sequence[Message], transcript: Transcript
    ) -> _DerivedState:
        checkpoint = derived.checkpoint
        summary_turn, facts_turn = checkpoint.summary.through, checkpoint.last_extracted_turn
        summary = self._deriver.update_summary(
            checkpoint.summary, [message for message in messages if message.turn > summary_turn]
        )
        extracted = self._deriver.extract_facts(
            [message for message in messages if message.turn > facts_turn],
            self._deriver.load_tracker_state(checkpoint, transcript),
            facts_turn,
        )
        return replace(
            derived,
            checkpoint=SummaryCheckpoint(
                summary, extracted.last_turn, extracted.tracker_state, checkpoint.version
            ),
            fact_index=derived.fact_index.copy_with_facts(extracted.facts),
        )


def _iter_pages(transcript: Transcript, after_turn: int) -> Iterator[list[Message]]:
    """Yield the messages after `after_turn` in pages, so that their media is never in memory at once."""
    while page := transcript.list_oldest(_PAGE_SIZE, after_turn=after_turn):
        after_turn = page[-1].turn
        yield page


def _estimate_size(entry: _CacheEntry) -> int:
    """Return the approximate number of bytes that `entry` keeps in memory."""
    state = entry.state
    messages = (*state.recent_messages, *state.anchors, *filter(None, [state.system]))
    return (
        _ENTRY_BYTES
        + _FACT_BYTES * state.fact_index.fact_count
        + sum(
            _MESSAGE_BYTES
            + _TOKEN_BYTES * message.tokens
            + _sum_string_sizes([message.content, message.model_extra])
            for message in messages
        )
    )


def _sum_string_sizes(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_sum_string_sizes, value.values() if isinstance(value, dict) else value))
    return sys.getsizeof(value)


def _read_stated_facts(connection: Connection, scope: Scope) -> tuple[IndexedFact, ...]:
    """Return the user's stated facts newest first, which is their priority when not all fit."""
    return tuple(map(IndexedFact, reversed(facts.list_explicit_facts(connection, scope.id))))


def _apply_checkpoint(
    previous: _DerivedState | None,
    checkpoint: SummaryCheckpoint,
    connection: Connection,
    source_id: int,
    state: SessionState,
) -> _DerivedState:
    """Return `previous` if it is based on `checkpoint`, else a state restarted from the stored results."""
    if previous and previous.checkpoint.version == checkpoint.version:
        return previous
    processed_turn = max(checkpoint.summary.through, checkpoint.last_extracted_turn)
    if (
        previous
        and previous.has_skipped_messages
        and processed_turn < state.last_turn - _MAX_UNPROCESSED_MESSAGES
    ):
        return previous  # a restart would process the same messages again after each batch of the job
    fact_index = previous.stored_fact_index if previous else FactIndex()
    last_fact_id = previous.last_stored_fact_id if previous else 0
    new_facts = facts.list_session_facts(connection, source_id, state.session, MAX_FACTS, last_fact_id)
    fact_index = fact_index.copy_with_facts(new_facts)
    summary = checkpoint.summary
    # Facts are stored after every message and the summary rarely, so the extended summary is usually valid.
    if previous and previous.stored_summary == summary:
        summary = previous.checkpoint.summary
    return _DerivedState(
        checkpoint=SummaryCheckpoint(
            summary, checkpoint.last_extracted_turn, checkpoint.tracker_state, checkpoint.version
        ),
        fact_index=fact_index,
        stored_summary=checkpoint.summary,
        stored_fact_index=fact_index,
        last_stored_fact_id=new_facts[-1].id if new_facts else last_fact_id,
    )
