"""Finding the session of a client's history, and reading the fingerprints to align it with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from memory_engine.core.content_parts import ToolCallPart
from memory_engine.core.fingerprints import NO_CONTENT, Fingerprint, compute_fingerprint
from memory_engine.core.messages import Message
from memory_engine.services.history_alignment import Alignment, StoredMessage, align_messages, select_session
from memory_engine.storage import fingerprints, sources
from memory_engine.storage.entries import Transcript
from memory_engine.storage.scopes import Scope
from memory_engine.storage.sources import Source

UNNAMED_SESSION_PREFIX = "auto-"

_MAX_PROBES = 6  # how many of the client's latest messages are looked up in the index
_MAX_ROWS_PER_PROBE = 32
_MAX_CANDIDATES = 6
_MAX_GAP_TURNS = 1000
_MAX_PRECEDING_SESSIONS = 8
_MAX_ROUND_MESSAGES = 32
_MAX_PAUSE = timedelta(minutes=30)


class SessionMatch(NamedTuple):
    """A session's messages, and the alignment of a history with them.

    `unsaved_fingerprints` has the fingerprints that were computed because their rows had none, by entry id.
    """

    stored: Sequence[StoredMessage]
    alignment: Alignment
    unsaved_fingerprints: dict[int, int]

    @property
    def replaces_messages(self) -> bool:
        return bool(self.alignment.edited) or self.alignment.kept_count < len(self.stored)


@dataclass(frozen=True)
class HistoryQuery:
    """The fingerprints of a client's history.

    Attributes:
        sent: The fingerprints, without those that are `NO_CONTENT`.
        salt: Makes a fingerprint specific to one user, so that index lookups do not read other users' rows.
        is_complete: Whether the client is known to send its history from the first message.
        previous_reply_hash: Identifies the stored reply that the messages follow, if the client named one.
    """

    sent: Sequence[Fingerprint]
    salt: str
    is_complete: bool
    previous_reply_hash: int | None

    def match_session(self, connection: Connection, source: Source | None) -> SessionMatch:
        """Align the history with the messages of `source`, which is None for a new session."""
        if source is None:
            return SessionMatch((), Alignment((), 0), {})
        transcript = Transcript(connection, source.id, source.name)
        stored, unsaved_fingerprints = self._read_session(connection, source, transcript)
        if self.previous_reply_hash is not None:
            ends = (i for i, m in enumerate(stored, 1) if m.reply_hash == self.previous_reply_hash)
            alignment = Alignment((), max(ends, default=len(stored)))
        else:
            is_finished = bool(stored) and all(
                map(_is_final_reply, transcript.list_newest(1, max_turn=stored[-1].turn))
            )
            alignment = align_messages(
                self.sent, stored, is_finished=is_finished, is_complete=self.is_complete
            )
        return SessionMatch(stored, alignment, unsaved_fingerprints)

    def find_session(self, connection: Connection, scope: Scope) -> tuple[Source, SessionMatch] | None:
        """Return the unnamed session that the history belongs to, with a bounded number of index lookups."""
        names = self._list_candidates(connection, scope)
        found = [source for name in names if (source := sources.find_source(connection, scope, name))]
        matches = [self.match_session(connection, source) for source in found]
        if self.previous_reply_hash is not None:
            return (found[0], matches[0]) if found else None
        index = select_session(self.sent, [(match.stored, match.alignment) for match in matches])
        return None if index is None else (found[index], matches[index])

    def _list_candidates(self, connection: Connection, scope: Scope) -> list[str]:
        """Return the sessions that contain the history's latest messages. Rare messages weigh most."""
        if self.previous_reply_hash is not None:
            return fingerprints.find_sessions(
                connection, scope, self.previous_reply_hash, 1, is_reply_hash=True
            )
        weights = Counter[str]()
        for value in dict.fromkeys(message.value for message in reversed(self.sent[-_MAX_PROBES:])):
            names = fingerprints.find_sessions(connection, scope, value, _MAX_ROWS_PER_PROBE)
            for name in dict.fromkeys(names):
                if name.startswith(UNNAMED_SESSION_PREFIX):
                    weights[name] += _MAX_ROWS_PER_PROBE // len(names)
        return [name for name, _ in weights.most_common(_MAX_CANDIDATES)]

    def _read_session(
        self, connection: Connection, source: Source, transcript: Transcript
    ) -> tuple[list[StoredMessage], dict[int, int]]:
        rows = fingerprints.list_fingerprints(connection, source.id)
        missing_turns = [turn for turn, value, _, _ in rows if value is None]
        value_by_turn, value_by_entry = {}, {}
        if missing_turns:  # messages that were added or edited through another method
            for message in transcript.list_newest(
                None, after_turn=missing_turns[0] - 1, max_turn=missing_turns[-1]
            ):
                computed = compute_fingerprint(message.to_payload(), self.salt).value
                value_by_turn[message.turn] = value_by_entry[message.seq] = computed
        stored: list[StoredMessage] = []
        next_turn = 1
        for turn, saved_value, role, reply_hash in rows:
            if turn > next_turn:  # a gap: these messages were deleted, and must not be stored again
                gap = range(next_turn, turn)[:_MAX_GAP_TURNS]
                stored += (StoredMessage(deleted_turn, None, "") for deleted_turn in gap)
            if (value := value_by_turn.get(turn, saved_value)) != NO_CONTENT:
                stored.append(StoredMessage(turn, value, role, reply_hash))
            next_turn = turn + 1
        return stored, value_by_entry


def list_preceding_rounds(connection: Connection, scope: Scope, session: str) -> list[Message]:
    """Return the messages of the unnamed one-round sessions that directly precede `session`, oldest first.

    A client that names no session and sends only its new message creates one such session for each request.
    """
    recent_sources = sources.list_recently_changed(connection, scope, _MAX_PRECEDING_SESSIONS)
    messages: list[Message] = []
    for source in sorted(recent_sources, key=lambda source: -source.id):
        if source.name == session:
            messages = []  # the sessions so far were created after it
        elif source.name.startswith(UNNAMED_SESSION_PREFIX) and not source.tags:
            earlier = Transcript(connection, source.id, source.name).list_oldest(_MAX_ROUND_MESSAGES)
            is_one_round = sum(message.effective_role == "user" for message in earlier) == 1
            next_time = messages[0].at if messages else datetime.now(UTC)
            if not is_one_round or next_time - earlier[-1].at > _MAX_PAUSE:
                break
            messages[:0] = earlier
    return messages


def _is_final_reply(message: Message) -> bool:
    has_calls = any(isinstance(part, ToolCallPart) for part in message.parts)
    return message.effective_role == "assistant" and not has_calls
