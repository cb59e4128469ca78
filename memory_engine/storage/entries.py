"""Queries on the `entries` table: messages and document blocks."""

import time
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, bindparam, func, select

from memory_engine.core.messages import Message
from memory_engine.core.results import Block
from memory_engine.core.times import convert_from_epoch
from memory_engine.storage.database import MAX_BIND_PARAMETERS
from memory_engine.storage.schema import entries, sources

_TURN = entries.c.turn
_MESSAGES = select(*entries.c["payload", "key", "at", "anchor", "metadata", "turn", "id", "tokens"]).where(
    entries.c.source_id == bindparam("source")
)
_IN_TURN_RANGE = _MESSAGES.where(bindparam("after") < _TURN, bindparam("through") >= _TURN).limit(
    bindparam("limit")
)
_OLDEST_FIRST, _NEWEST_FIRST = _IN_TURN_RANGE.order_by(_TURN), _IN_TURN_RANGE.order_by(_TURN.desc())
_BY_KEY = _MESSAGES.where(entries.c.key.in_(bindparam("keys", expanding=True)))
_LATEST_BY_ROLE = (
    _MESSAGES.where(entries.c.effective_role == bindparam("role"), entries.c.anchor == bindparam("anchor"))
    .order_by(_TURN.desc())
    .limit(bindparam("limit"))
)
_INSERT = entries.insert().returning(*entries.c["turn", "id"])
MAX_TURN = 2**31 - 1


class StoredEntry(NamedTuple):
    """An entry of any source. `payload` is a block's text or a message's provider fields."""

    id: int
    source_id: int
    turn: int
    block_location: dict[str, Any] | None
    payload: str | dict[str, Any]
    scope_id: int


class Transcript:
    """Reads the messages of one session. Every returned list is in turn order."""

    def __init__(self, connection: Connection, source_id: int, session: str) -> None:
        self._connection = connection
        self._source_id = source_id
        self._session = session

    def list_oldest(self, limit: int | None = None, *, after_turn: int = 0) -> list[Message]:
        """Return the first `limit` messages with a turn greater than `after_turn`."""
        return self._fetch_messages(
            _OLDEST_FIRST, after=min(after_turn, MAX_TURN), through=MAX_TURN, limit=_clamp_limit(limit)
        )

    def list_newest(
        self, limit: int | None, *, after_turn: int = 0, max_turn: int = MAX_TURN
    ) -> list[Message]:
        """Return the last `limit` messages with `after_turn < turn <= max_turn`."""
        return self._fetch_messages(
            _NEWEST_FIRST, after=min(after_turn, MAX_TURN), through=max_turn, limit=_clamp_limit(limit)
        )[::-1]

    def count_tokens_before(self, turn: int, overhead_tokens: int) -> int:
        """Return the token count of the messages before `turn`, with `overhead_tokens` for each."""
        total = select(func.sum(entries.c.tokens + overhead_tokens))
        return int(
            self._connection.scalar(total.where(entries.c.source_id == self._source_id, turn > _TURN)) or 0
        )

    def get_by_ids(self, ids: Sequence[str]) -> dict[str, Message]:
        """Return the stored messages among `ids`, keyed by id."""
        return {
            message.id: message
            for batch in batched(ids, MAX_BIND_PARAMETERS, strict=False)
            for message in self._fetch_messages(_BY_KEY, keys=batch)
        }

    def list_latest_by_role(self, role: str, limit: int) -> list[Message]:
        """Return the last `limit` messages whose effective role is `role`."""
        return self._fetch_latest([(role, False), (role, True)], limit)

    def list_anchors(self, limit: int) -> list[Message]:
        """Return the last `limit` anchored messages, excluding system messages."""
        return self._fetch_latest([(role, True) for role in ("user", "assistant", "tool")], limit)

    def _fetch_latest(self, role_anchor_pairs: Sequence[tuple[str, bool]], limit: int) -> list[Message]:
        """Return the last `limit` messages that match any pair, with one index scan per pair."""
        messages = [
            message
            for role, anchor in role_anchor_pairs
            for message in self._fetch_messages(_LATEST_BY_ROLE, role=role, anchor=anchor, limit=limit)
        ]
        return sorted(messages, key=lambda message: message.turn)[max(0, len(messages) - limit) :]

    def _fetch_messages(self, query: Select[*tuple[Any, ...]], **parameters: object) -> list[Message]:
        return [
            self._build_message(row)
            for row in self._connection.execute(query, {"source": self._source_id, **parameters})
        ]

    def _build_message(self, row: Row[*tuple[Any, ...]]) -> Message:
        payload, key, at, anchor, metadata, turn, seq, tokens = row
        stored_fields = {
            "id": key,
            "at": convert_from_epoch(at),
            "anchor": anchor,
            "metadata": metadata or {},
        }
        return Message.model_validate(
            payload | stored_fields | {"session": self._session, "turn": turn, "seq": seq, "tokens": tokens}
        )


def _clamp_limit(limit: int | None) -> int:
    return MAX_TURN if limit is None else min(limit, MAX_TURN)


def build_message_row(message: Message) -> dict[str, Any]:
    """Return the column values for `message`."""
    return {
        "turn": message.turn,
        "key": message.id,
        "effective_role": message.effective_role,
        "speaker": message.name,
        "at": message.at.timestamp(),
        "tokens": message.tokens,
        "anchor": message.anchor,
        "metadata": message.metadata or None,
        "payload": message.to_payload(),
    }


def build_block_row(block: Block, turn: int, at: float, tokens: int) -> dict[str, Any]:
    """Return the column values for a document block."""
    location: dict[str, Any] = {"headings": block.headings, "page": block.page, "whole": block.whole}
    if block.fragment:
        location["fragment"] = block.fragment
    row = {
        "turn": turn,
        "key": str(turn),
        "effective_role": "document",
        "at": at,
        "tokens": tokens,
        "anchor": False,
    }
    return row | {"place": location, "payload": block.text}


def list_blocks(connection: Connection, source_id: int) -> list[Block]:
    """Return the blocks of a document, in order."""
    query = select(*entries.c["payload", "place"]).where(entries.c.source_id == source_id).order_by(_TURN)
    return [
        Block(
            text, tuple(location["headings"]), location["page"], location["whole"], location.get("fragment")
        )
        for text, location in connection.execute(query)
    ]


def list_id_range(connection: Connection, first_id: int, last_id: int) -> list[StoredEntry]:
    """Return the entries with ids from `first_id` to `last_id`, inclusive."""
    query = select(*entries.c["id", "source_id", "turn", "place", "payload"], sources.c.scope_id).join(
        sources
    )
    return [
        StoredEntry._make(row)
        for row in connection.execute(query.where(entries.c.id.between(first_id, last_id)))
    ]


def insert_entries(connection: Connection, source_id: int, rows: Sequence[dict[str, Any]]) -> list[int]:
    """Insert `rows` and return their ids, in the order of `rows`."""
    common_values = {"source_id": source_id, "stored_at": time.time()}
    id_by_turn: dict[int, int] = dict(
        connection.execute(_INSERT, [row | common_values for row in rows]).all()
    )
    return [id_by_turn[row["turn"]] for row in rows]


def replace_message(connection: Connection, message: Message) -> None:
    """Overwrite the row whose id is `message.seq`."""
    row = build_message_row(message) | {"fingerprint": None}
    connection.execute(entries.update().where(entries.c.id == message.seq), row)


def delete_message(connection: Connection, message: Message) -> None:
    """Delete the row whose id is `message.seq`."""
    connection.execute(entries.delete().where(entries.c.id == message.seq))


def get_last_turn(connection: Connection, source_id: int) -> int:
    """Return the highest stored turn of a source, or 0."""
    return connection.scalar(select(func.max(_TURN)).where(entries.c.source_id == source_id)) or 0
