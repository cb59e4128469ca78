"""Queries on the `facts` table: facts extracted from messages, and explicit facts added by the caller."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from memory_engine.core.results import PERSONAL_KEY_PREFIX, Fact
from memory_engine.core.times import convert_from_epoch
from memory_engine.storage.schema import facts, sources

# The stored JSON keys of `facts.statement`, in the order of the first fields of `Fact`.
_STATEMENT_KEYS = ("kind", "value", "subject", "words", "matter", "speaker")
_FACTS = select(*facts.c["id", "turn", "at", "statement"])
_IS_EXPLICIT: tuple[ColumnElement[bool], ...] = (
    facts.c.scope_id == bindparam("scope"),
    facts.c.source_id.is_(None),
)
_EXPLICIT = _FACTS.where(*_IS_EXPLICIT).order_by(facts.c.id)
_BY_SESSION = (
    _FACTS.where(facts.c.source_id == bindparam("source"), facts.c.id > bindparam("after"))
    .order_by(facts.c.id.desc())
    .limit(bindparam("limit"))
)
_PERSONAL = (
    _FACTS.add_columns(sources.c.name)
    .join_from(facts, sources)
    .where(
        facts.c.scope_id == bindparam("scope"),
        facts.c.personal_key.in_(bindparam("keys", expanding=True)),
        facts.c.source_id != bindparam("source"),
    )
    .order_by(facts.c.at.desc(), facts.c.id.desc())
    .limit(64)
)
_UNPROCESSED_SESSIONS = (
    select(sources.c.name)
    .where(
        sources.c.scope_id == bindparam("scope"),
        sources.c.digest_due.is_not(None),
        sources.c.facts_through < sources.c.last_turn,
        sources.c.id != bindparam("source"),
    )
    .order_by(sources.c.digest_due.desc())
    .limit(bindparam("limit"))
)


def insert_facts(
    connection: Connection, scope_id: int, source_id: int | None, new_facts: Sequence[Fact]
) -> None:
    """Insert `new_facts`. `source_id` is None for explicit facts."""
    rows = [
        {"scope_id": scope_id, "source_id": source_id, "turn": fact.turn, "at": fact.at.timestamp()}
        | {"statement": _serialize_statement(fact)}
        | {"personal_key": fact.attribute_key if fact.attribute_key.startswith(PERSONAL_KEY_PREFIX) else None}
        for fact in new_facts
    ]
    if rows:
        connection.execute(facts.insert(), rows)


def list_explicit_facts(connection: Connection, scope_id: int) -> list[Fact]:
    """Return the explicit facts of a scope, oldest first."""
    rows = connection.execute(_EXPLICIT, {"scope": scope_id})
    return [_build_fact(row, session=None) for row in rows]


def list_session_facts(
    connection: Connection, source_id: int, session: str, limit: int, after_id: int = 0
) -> list[Fact]:
    """Return the last `limit` facts of a session with an id greater than `after_id`, oldest first."""
    rows = connection.execute(_BY_SESSION, {"source": source_id, "after": after_id, "limit": limit}).all()
    return [_build_fact(row, session) for row in reversed(rows)]


def list_personal_facts(
    connection: Connection, scope_id: int, keys: Sequence[str], *, excluded_source_id: int
) -> list[Fact]:
    """Return the newest facts of a scope that have one of the attribute `keys`, newest first."""
    rows = connection.execute(_PERSONAL, {"scope": scope_id, "keys": keys, "source": excluded_source_id})
    return [_build_fact(row, row.name) for row in rows]


def list_unprocessed_sessions(
    connection: Connection, scope_id: int, excluded_source_id: int, limit: int
) -> list[str]:
    """Return the names of the latest sessions that have messages whose facts are not stored yet."""
    parameters = {"scope": scope_id, "source": excluded_source_id, "limit": limit}
    return list(connection.scalars(_UNPROCESSED_SESSIONS, parameters))


def delete_explicit_facts(connection: Connection, scope_id: int, ids: Sequence[int]) -> None:
    """Delete the explicit facts of a scope that have these `ids`."""
    connection.execute(facts.delete().where(*_IS_EXPLICIT, facts.c.id.in_(ids)), {"scope": scope_id})


def delete_from_turn(connection: Connection, source_id: int, turn: int) -> None:
    """Delete the facts extracted from `turn` and all later turns of a session."""
    connection.execute(facts.delete().where(facts.c.source_id == source_id, facts.c.turn >= turn))


def _serialize_statement(fact: Fact) -> dict[str, str]:
    values = (fact.kind, fact.value, fact.subject, fact.words, fact.attribute_key, fact.speaker)
    return dict(zip(_STATEMENT_KEYS, values, strict=True))


def _build_fact(row: Row[*tuple[Any, ...]], session: str | None) -> Fact:
    fact_id, turn, at, statement = row[:4]
    kind, value, subject, words, attribute_key, speaker = (statement[key] for key in _STATEMENT_KEYS)
    return Fact(
        kind, value, subject, words, attribute_key, speaker, convert_from_epoch(at), session, turn, fact_id
    )
