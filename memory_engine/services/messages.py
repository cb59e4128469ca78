"""Adding, reading and editing the messages of a session."""

from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Any

from memory_engine.context.sections.window import find_evicted_messages
from memory_engine.context.steps import TokenCostEstimator
from memory_engine.core.errors import InputError
from memory_engine.core.messages import AddedMessages, Message, MessageLike, parse_message, parse_messages
from memory_engine.core.validation import check_ids
from memory_engine.models.counters import TokenCounter
from memory_engine.services import archive, source_writes
from memory_engine.services.prompt_pins import PromptPinService
from memory_engine.services.protocols import EventEmitter
from memory_engine.services.recent_messages import read_recent_messages
from memory_engine.services.request_context import RequestContext, RequestContextLoader, SessionKey
from memory_engine.services.session_transactions import SessionTransactions
from memory_engine.services.source_writes import PreparedMessage
from memory_engine.storage import entries, scopes
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript


class MessageService:
    """Implements the message methods of `Session`."""

    def __init__(
        self,
        database: Database,
        requests: RequestContextLoader,
        transactions: SessionTransactions,
        events: EventEmitter,
        pins: PromptPinService,
        count_tokens: TokenCounter,
    ) -> None:
        self._database = database
        self._requests = requests
        self._transactions = transactions
        self._events = events
        self._pins = pins
        self._count_tokens = count_tokens

    def add_messages(
        self,
        key: SessionKey,
        messages: MessageLike | Iterable[MessageLike],
        timezone: str | tzinfo | None,
        *,
        keep_turns: bool,
    ) -> AddedMessages:
        """Validate, redact and store `messages` in one transaction, then emit the events."""
        request = self._requests.load(*key)
        zone = request.resolve_timezone(timezone)
        prepared_messages = [
            PreparedMessage(request.redactor.redact_message(message), self._count_tokens)
            for message in parse_messages(messages, zone, "messages", keep_turns=keep_turns)
        ]
        if not prepared_messages:
            return AddedMessages()
        with self._transactions.begin(key, schedule_jobs=True) as session:
            added = source_writes.append_messages(
                session.connection, session.scope, session.source, prepared_messages
            )
            self._pins.store_pins(request, session, added.new)
        self.emit_added_events(request, key, added.new)
        return added

    def emit_added_events(
        self, request: RequestContext, key: SessionKey, messages: Sequence[Message]
    ) -> None:
        """Emit `update` for the newly stored `messages`, and `trim` for those that they evict from the window."""
        if not messages:
            return
        self._events.emit_event("update", key, messages)
        if self._events.has_hooks("trim") and (row := self._requests.load(*key).snapshot.session):
            with self._database.connect_autocommit() as connection:
                previous_messages, _ = read_recent_messages(
                    Transcript(connection, row.id, key.session),
                    request.policy,
                    through_turn=messages[0].turn - 1,
                )
            estimator = TokenCostEstimator(self._count_tokens, request.policy.media_tokens)
            if evicted := find_evicted_messages(previous_messages, messages, request.policy, estimator):
                self._events.emit_event("trim", key, evicted)

    def preview_messages(
        self, key: SessionKey, messages: MessageLike | Iterable[MessageLike]
    ) -> list[Message]:
        """Return `messages` validated and redacted, without storing them."""
        request = self._requests.load(*key)
        parsed_messages = parse_messages(messages, request.resolve_timezone(), "messages")
        return [request.redactor.redact_message(message) for message in parsed_messages]

    def list_messages(
        self, key: SessionKey, after_turn: int, before_turn: int | None, limit: int | None, last: int | None
    ) -> list[Message]:
        """Return the first `limit` of the `last` messages between two turns (exclusive), oldest first."""
        arguments = {
            "after_turn": after_turn,
            "before_turn": before_turn or 0,
            "limit": limit or 0,
            "last": last or 0,
        }
        for field, value in arguments.items():
            if type(value) is not int or value < 0:
                raise InputError(f"{field}: expected a non-negative integer, got {value!r}.")
        if (session_row := self._requests.load(*key).snapshot.session) is None:
            return []
        with self._database.connect_autocommit() as connection:
            transcript = Transcript(connection, session_row.id, key.session)
            if last is None and before_turn is None:
                return transcript.list_oldest(limit, after_turn=after_turn)
            max_turn = entries.MAX_TURN if before_turn is None else min(before_turn - 1, entries.MAX_TURN)
            return transcript.list_newest(last, after_turn=after_turn, max_turn=max_turn)[:limit]

    def set_anchor(self, key: SessionKey, message_id: str, *, anchored: bool) -> None:
        """Set the `anchor` flag of a message."""
        with self._transactions.begin(key, must_exist=True) as session:
            message = session.get_message(message_id).model_copy(update={"anchor": bool(anchored)})
            entries.replace_message(session.connection, message)
            scopes.increment_revision(session.connection, session.scope.id, invalidate_caches=True)
        self._events.emit_event("update", key, [message])

    def edit_message(self, key: SessionKey, message_id: str, content: str | list[Any]) -> Message:
        """Replace the content of a message, and return the message as stored."""
        request = self._requests.load(*key)
        with self._transactions.begin(key, schedule_jobs=True, must_exist=True, removes_text=True) as session:
            original = session.get_message(message_id)
            payload = original.to_payload() | {"content": content, "metadata": original.metadata}
            parsed = parse_message(payload, request.resolve_timezone(), "message")
            replacement = PreparedMessage(request.redactor.redact_message(parsed), self._count_tokens)
            edited = source_writes.replace_message(
                session.connection, session.scope, session.source, original, replacement
            )
        self._events.emit_event("update", key, [edited])
        return edited

    def archive_messages(self, key: SessionKey, message_ids: Iterable[str]) -> None:
        """Move the messages with `message_ids` to the session's archive."""
        if not (unique_ids := check_ids("message_ids", message_ids)):
            return
        with self._transactions.begin(key, schedule_jobs=True, must_exist=True) as session:
            messages = sorted(map(session.get_message, unique_ids), key=lambda message: message.turn)
            archive.move_to_archive(session, messages)
        self._events.emit_event("update", key, messages)

    def pop_last_message(self, key: SessionKey) -> Message | None:
        """Delete and return the last message, or return None if there is none."""
        if self._requests.load(*key).snapshot.session is None:
            return None
        with self._transactions.begin(key, schedule_jobs=True, must_exist=True, removes_text=True) as session:
            if message := next(iter(session.transcript.list_newest(1)), None):
                source_writes.delete_message(session.connection, session.scope, session.source, message)
        if message:
            self._events.emit_event("update", key, [message])
        return message
