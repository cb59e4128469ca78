"""Keeping a session equal to the history that a client resends with each model call."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from memory_engine.core.errors import InputError
from memory_engine.core.fingerprints import NO_CONTENT, Fingerprint, compute_fingerprint, compute_hash
from memory_engine.core.messages import Message, parse_message
from memory_engine.models.counters import TokenCounter
from memory_engine.services import archive, source_writes
from memory_engine.services.history_lookup import (
    UNNAMED_SESSION_PREFIX,
    HistoryQuery,
    SessionMatch,
    list_preceding_rounds,
)
from memory_engine.services.messages import MessageService
from memory_engine.services.prompt_pins import PromptPinService
from memory_engine.services.protocols import EventEmitter
from memory_engine.services.request_context import RequestContext, RequestContextLoader, SessionKey
from memory_engine.services.session_transactions import LockedSession, SessionTransactions
from memory_engine.services.source_writes import PreparedMessage
from memory_engine.storage import fingerprints, sources
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript

type Payload = Mapping[str, Any]

_MAX_CACHED_FINGERPRINTS = 100_000


@dataclass(frozen=True)
class MatchedHistory:
    """A client's history, and its relation to a session.

    Attributes:
        key: The session, which may not exist yet.
        is_named: Whether the client named the session.
        payloads: The client's messages.
        fingerprints: The fingerprint of each message, after redaction.
        query: The fingerprints that are compared.
        turns: The turn of each stored message, by its index in `payloads`.
        first_resent_turn: The turn from which the client has sent every stored message.
        replaced_turn: The first turn that the history replaces and that is not archived yet, or None.
        replaced_values: The fingerprints of the messages that the history replaced.
        round_prefix: The stored start of the current round, if the client sent only the rest of it.
    """

    key: SessionKey
    is_named: bool
    payloads: Sequence[Payload]
    fingerprints: Sequence[Fingerprint]
    query: HistoryQuery
    turns: Mapping[int, int]
    first_resent_turn: int = 1
    replaced_turn: int | None = None
    replaced_values: frozenset[int | None] = frozenset()
    round_prefix: Sequence[Message] = ()

    @property
    def question_index(self) -> int | None:
        """The index of the user message that starts the current round, or None."""
        indexes = reversed(range(len(self.fingerprints)))
        return next((index for index in indexes if self.fingerprints[index].role == "user"), None)

    def list_compared_indexes(self) -> list[int]:
        """Return the index in `payloads` of each item of `query.sent`."""
        return [index for index, (value, _) in enumerate(self.fingerprints) if value != NO_CONTENT]

    def list_new_indexes(self, end: int | None = None) -> list[int]:
        """Return the indexes before `end` of the messages to append."""
        indexes = range(max(self.turns, default=-1) + 1, len(self.payloads) if end is None else end)
        return [index for index in indexes if self.fingerprints[index].role != "system"]

    def apply_match(self, match: SessionMatch) -> MatchedHistory:
        """Return this history with the turns that `match` assigns."""
        stored, alignment = match.stored, match.alignment
        stored_turns = (stored[index].turn for index in alignment.indexes)
        replaced = [
            *(stored[alignment.indexes[i]] for i in alignment.edited),
            *stored[alignment.kept_count :],
        ]
        omitted_indexes = set(range(alignment.kept_count)).difference(alignment.indexes)
        return replace(
            self,
            first_resent_turn=stored[max(omitted_indexes)].turn + 1 if omitted_indexes else 1,
            turns=dict(zip(self.list_compared_indexes(), stored_turns, strict=False)),
            replaced_turn=replaced[0].turn if replaced else None,
            replaced_values=self.replaced_values | {message.value for message in replaced},
        )


class _ConflictError(Exception):
    """Another request changed the session since the history was matched. It rolls back the transaction."""


class HistoryService:
    """Implements `ResentHistory`."""

    def __init__(
        self,
        database: Database,
        requests: RequestContextLoader,
        transactions: SessionTransactions,
        messages: MessageService,
        events: EventEmitter,
        pins: PromptPinService,
        count_tokens: TokenCounter,
    ) -> None:
        self._database = database
        self._requests = requests
        self._transactions = transactions
        self._messages = messages
        self._events = events
        self._pins = pins
        self._count_tokens = count_tokens
        # Every request repeats its history, which is slow to parse and redact. The cache holds only hashes.
        self._fingerprints: dict[int, Fingerprint] = {}

    def match_history(
        self,
        key: SessionKey,
        payloads: Sequence[Payload],
        *,
        is_complete: bool,
        previous_reply_id: str | None,
        is_writable: bool,
    ) -> MatchedHistory:
        """Match `payloads` with the session of `key`, or with an unnamed session if `key.session` is empty.

        If `is_writable`, replaced messages are archived and the rounds before the current one are stored.
        """
        request = self._requests.load(*key)
        salt = f"{key.tenant}\0{key.user}"
        all_fingerprints = self._compute_fingerprints(request, payloads, salt)
        query = HistoryQuery(
            [fingerprint for fingerprint in all_fingerprints if fingerprint.value != NO_CONTENT],
            salt,
            is_complete=is_complete and bool(key.session),
            previous_reply_hash=compute_hash(f"{salt}\0{previous_reply_id}") if previous_reply_id else None,
        )
        history = MatchedHistory(key, bool(key.session), payloads, all_fingerprints, query, {})
        history = self._read_match(request, history)
        round_start = history.question_index or 0
        for index in history.list_new_indexes():  # invalid input fails before the model is called
            if index >= round_start:
                parse_message(payloads[index], request.resolve_timezone(), f"messages[{index}]")
        has_changes = history.replaced_turn is not None or history.list_new_indexes(round_start)
        if is_writable and has_changes:
            return self._write_history(request, history, round_start, (), None)
        return history

    def store_round(self, history: MatchedHistory, replies: Sequence[Payload], reply_id: str | None) -> None:
        """Store the rest of `history`, and then `replies`."""
        request = self._requests.load(*history.key)
        try:
            self._write_history(request, history, None, replies, reply_id)
        except _ConflictError:
            if replies:  # without any, the client has abandoned this request and continued
                branch = replace(history, key=_create_unnamed_key(history.key))
                self._write_history(request, branch, None, replies, reply_id)

    def list_preceding_rounds(self, history: MatchedHistory) -> list[Message]:
        """Return the rounds that an unnamed history may continue, although they are in other sessions."""
        if history.is_named or (scope := self._requests.load(*history.key).get_scope("chat")) is None:
            return []
        with self._database.read_transaction() as connection:
            return list_preceding_rounds(connection, scope, history.key.session)

    def _compute_fingerprints(
        self, request: RequestContext, payloads: Sequence[Payload], salt: str
    ) -> list[Fingerprint]:
        cache, settings_hash, results = self._fingerprints, hash((salt, request.tenant_policy.redaction)), []
        if len(cache) > _MAX_CACHED_FINGERPRINTS:
            cache.clear()
        for index, payload in enumerate(payloads):
            cache_key = hash((settings_hash, repr(payload)))
            if (fingerprint := cache.get(cache_key)) is None:
                try:
                    fingerprint = compute_fingerprint(request.redactor.redact_payload(payload), salt)
                except InputError, KeyError, TypeError, AttributeError:
                    parse_message(
                        payload, request.resolve_timezone(), f"messages[{index}]"
                    )  # names the cause
                    raise
                cache[cache_key] = fingerprint
            results.append(fingerprint)
        return results

    def _read_match(self, request: RequestContext, history: MatchedHistory) -> MatchedHistory:
        key, query, found = history.key, history.query, None
        with self._database.read_transaction() as connection:
            if (scope := request.get_scope("chat")) and not history.is_named:
                found = query.find_session(connection, scope)
            elif scope and request.snapshot.session:
                source = sources.find_source(connection, scope, key.session)
                found = source and (source, query.match_session(connection, source))
            if not found:
                return history if history.is_named else replace(history, key=_create_unnamed_key(key))
            source, match = found
            history = replace(history.apply_match(match), key=key._replace(session=source.name))
            if history.question_index is not None or not match.alignment.kept_count:
                return history
            kept = match.stored[: match.alignment.kept_count]
            first_turn = max((message.turn for message in kept if message.role == "user"), default=1)
            round_prefix = Transcript(connection, source.id, source.name).list_newest(
                None,
                after_turn=first_turn - 1,
                max_turn=min([kept[-1].turn + 1, *history.turns.values()]) - 1,
            )
        return replace(history, round_prefix=[message for message in round_prefix if not message.is_system])

    def _write_history(
        self,
        request: RequestContext,
        history: MatchedHistory,
        end: int | None,
        replies: Sequence[Payload],
        reply_id: str | None,
    ) -> MatchedHistory:
        """Align again under the lock, since requests run concurrently, and store the messages before `end`.

        Raises:
            _ConflictError: The whole history is to be stored, and it would replace another request's messages.
        """
        key, salt = history.key, history.query.salt
        with self._transactions.begin(key, schedule_jobs=True) as session:
            connection, scope = session.connection, session.scope
            match = history.query.match_session(connection, session.source)
            if end is None and match.replaces_messages and not (history.is_named and replies):
                raise _ConflictError
            history = history.apply_match(match)
            fingerprints.write_column(connection, "fingerprint", match.unsaved_fingerprints)
            changed = self._replace_messages(request, session, history, match)
            new_indexes = history.list_new_indexes(end)
            prepared_messages = [
                *(self._prepare_message(request, history.payloads[i], f"messages[{i}]") for i in new_indexes),
                *(self._prepare_message(request, reply, "reply") for reply in replies),
            ]
            source = sources.find_source(connection, scope, key.session) if changed else None
            added = source_writes.append_messages(
                connection, scope, source or session.source, prepared_messages
            )
            self._pins.store_pins(request, session, added.new)
            values = {message.seq: compute_fingerprint(message.to_payload(), salt).value for message in added}
            fingerprints.write_column(connection, "fingerprint", values)
            # A reply that equals the one it replaces may be held by two conversations, so it identifies neither.
            reply_hashes = {
                message.seq: compute_hash(f"{salt}\0{reply_id or message.id}")
                for message in added[len(new_indexes) :]
                if reply_id or values[message.seq] not in history.replaced_values
            }
            fingerprints.write_column(connection, "reply_hash", reply_hashes)
        if changed:
            self._events.emit_event("update", key, changed)
        self._messages.emit_added_events(request, key, added.new)
        new_turns = {index: message.turn for index, message in zip(new_indexes, added, strict=False)}
        return replace(history, turns={**history.turns, **new_turns}, replaced_turn=None)

    def _replace_messages(
        self, request: RequestContext, session: LockedSession, history: MatchedHistory, match: SessionMatch
    ) -> list[Message]:
        """Archive the messages that `match` replaces, store the edited versions, and return both."""
        if not match.replaces_messages:
            return []
        changed, kept_count = [], match.alignment.kept_count
        compared_indexes = history.list_compared_indexes()
        for index in (compared_indexes[edited_index] for edited_index in match.alignment.edited):
            (original,) = session.transcript.list_newest(1, max_turn=history.turns[index])
            archive.copy_to_archive(session, [original])
            replacement = self._prepare_message(request, history.payloads[index], f"messages[{index}]")
            changed.append(
                source_writes.replace_message(
                    session.connection, session.scope, session.source, original, replacement
                )
            )
        if kept_count < len(match.stored):
            last_kept_turn = match.stored[kept_count - 1].turn if kept_count else 0
            replaced = session.transcript.list_oldest(after_turn=last_kept_turn)
            archive.move_to_archive(session, replaced)
            changed += replaced
        return changed

    def _prepare_message(self, request: RequestContext, payload: Payload, field: str) -> PreparedMessage:
        # Providers and clients reuse ids for different versions of a message.
        message = parse_message({**payload, "id": None}, request.resolve_timezone(), field)
        return PreparedMessage(request.redactor.redact_message(message), self._count_tokens)


def _create_unnamed_key(key: SessionKey) -> SessionKey:
    return key._replace(session=f"{UNNAMED_SESSION_PREFIX}{uuid.uuid4().hex[:12]}")
