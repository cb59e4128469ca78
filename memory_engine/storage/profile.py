"""Queries on the profile tables, and on the sessions whose messages await profile detection."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, select

from memory_engine.storage.database import MAX_BIND_PARAMETERS, insert_or_ignore
from memory_engine.storage.schema import (
    entries,
    facts,
    profile_deletions,
    profile_statements,
    scopes,
    sources,
)


class StatementRow(NamedTuple):
    """A statement joined with its message and session."""

    id: int
    key: str
    attributes: dict[str, Any]
    scores: bytes
    vector: bytes
    links: list[list[Any]]
    seq: int
    message_id: str
    turn: int
    speaker: str | None
    at: float
    metadata: dict[str, Any] | None
    session: str


class PendingSession(NamedTuple):
    """A session whose turns after `profile_through` await detection."""

    id: int
    name: str
    profile_through: int
    last_turn: int
    facts_through: int
    tags: tuple[str, ...]


LLM_FACT_KIND = "llm"

IS_PENDING = sources.c.profile_through < sources.c.last_turn

# The columns are in the order of the fields of `StatementRow`.
_ROWS_AFTER = (
    select(
        *profile_statements.c["id", "key", "attributes", "scores", "vector", "links"],
        *entries.c["id", "key", "turn", "speaker", "at", "metadata"],
        sources.c.name,
    )
    .select_from(profile_statements.join(entries).join(sources))
    .where(profile_statements.c.scope_id == bindparam("scope"), profile_statements.c.id > bindparam("after"))
    .order_by(profile_statements.c.id)
)
_PENDING_SESSIONS = (
    select(*sources.c[PendingSession._fields])
    .where(sources.c.scope_id == bindparam("scope"), IS_PENDING)
    .order_by(sources.c.active_at.desc())
    .limit(bindparam("limit"))
)
_SESSION_TAGS = select(*sources.c["name", "tags"]).where(
    sources.c.scope_id == bindparam("scope"), sources.c.tags.is_not(None)
)
_FACTS_IN_RANGE = (
    select(entries.c.id, facts.c.statement)
    .join_from(facts, entries, (entries.c.source_id == facts.c.source_id) & (entries.c.turn == facts.c.turn))
    .where(facts.c.source_id == bindparam("source"))
    .where(facts.c.turn > bindparam("after"), facts.c.turn <= bindparam("last"))
    .order_by(facts.c.turn, facts.c.id)
)
_DELETED_KEYS = select(profile_deletions.c.key).where(
    profile_deletions.c.entry_id.in_(bindparam("entries", expanding=True))
)
_INSERT = profile_statements.insert().returning(profile_statements.c.id)


def list_statements(connection: Connection, scope_id: int, after_id: int) -> list[StatementRow]:
    """Return the statements of a scope with an id greater than `after_id`, in id order."""
    rows = connection.execute(_ROWS_AFTER, {"scope": scope_id, "after": after_id}).all()
    return list(map(StatementRow._make, rows))


def insert_statement(connection: Connection, values: Mapping[str, Any]) -> int:
    """Insert one row of `profile_statements`, and return its id."""
    return int(connection.execute(_INSERT, values).scalar_one())


def list_pending_sessions(connection: Connection, scope_id: int, limit: int) -> list[PendingSession]:
    """Return up to `limit` pending sessions, most recently written first."""
    rows = connection.execute(_PENDING_SESSIONS, {"scope": scope_id, "limit": limit})
    return [PendingSession._make((*row[:-1], tuple(row[-1] or ()))) for row in rows]


def list_session_tags(connection: Connection, scope_id: int) -> dict[str, list[str]]:
    """Return the tags of each session of a scope that has any."""
    return {name: tags or [] for name, tags in connection.execute(_SESSION_TAGS, {"scope": scope_id})}


def list_llm_findings(
    connection: Connection, source_id: int, after_turn: int, last_turn: int
) -> dict[int, list[str]]:
    """Return the words of the facts that an LLM extracted from a range of turns, by entry id."""
    findings = defaultdict(list)
    parameters = {"source": source_id, "after": after_turn, "last": last_turn}
    for entry_id, statement in connection.execute(_FACTS_IN_RANGE, parameters):
        if statement["kind"] == LLM_FACT_KIND:
            findings[entry_id].append(statement["words"])
    return dict(findings)


def set_progress(connection: Connection, source_id: int, turn: int) -> None:
    """Record that the statements of a session are stored through `turn`, and any range to skip after it."""
    skip_after, skip_through = sources.c["profile_skip_after", "profile_skip_through"]
    progress = case(((skip_after <= turn) & (skip_through > turn), skip_through), else_=turn)
    connection.execute(sources.update().where(sources.c.id == source_id).values(profile_through=progress))


def requeue_from_turn(
    connection: Connection, scope_id: int, source_id: int, turn: int, last_turn: int | None = None
) -> None:
    """Mark the turns from `turn` to `last_turn` (default: all later ones) as pending, and make the job due."""
    columns = sources.c["profile_through", "profile_skip_after", "profile_skip_through"]
    progress, skip_after, skip_through = connection.execute(
        select(*columns).where(sources.c.id == source_id)
    ).one()
    if last_turn is None:
        skip_through = min(skip_through, turn - 1)
    elif skip_through > progress:  # the job has not passed an earlier edit yet
        skip_after = max(skip_after, last_turn)
    else:
        skip_after, skip_through = last_turn, progress
    values = dict(zip(columns, (min(progress, turn - 1), skip_after, skip_through), strict=True))
    connection.execute(sources.update().where(sources.c.id == source_id).values(values))
    scope_update = scopes.update().where(scopes.c.id == scope_id, scopes.c.embed_due.is_(None))
    connection.execute(scope_update.values(embed_due=time.time()))


def delete_message_statements(connection: Connection, entry_id: int) -> None:
    """Delete the statements of an edited message."""
    connection.execute(profile_statements.delete().where(profile_statements.c.entry_id == entry_id))


def reset_scopes(connection: Connection, scope_ids: Sequence[int]) -> None:
    """Delete the statements of the given scopes for recomputation. Deletions are kept."""
    connection.execute(profile_statements.delete().where(profile_statements.c.scope_id.in_(scope_ids)))
    connection.execute(
        sources.update()
        .where(sources.c.scope_id.in_(scope_ids))
        .values(profile_through=0, profile_skip_through=0)
    )


def delete_statements(connection: Connection, scope_id: int, seq_by_key: Mapping[str, int]) -> None:
    """Delete statements, and record their keys so that they are not detected again."""
    rows = [{"scope_id": scope_id, "key": key, "entry_id": seq} for key, seq in seq_by_key.items()]
    insert_or_ignore(connection, profile_deletions, rows)
    for keys in batched(seq_by_key, MAX_BIND_PARAMETERS, strict=False):
        conditions = profile_statements.c.scope_id == scope_id, profile_statements.c.key.in_(keys)
        connection.execute(profile_statements.delete().where(*conditions))


def list_deleted_keys(connection: Connection, entry_ids: Sequence[int]) -> Collection[str]:
    """Return the keys of the deleted statements of the given messages."""
    batches = batched(entry_ids, MAX_BIND_PARAMETERS, strict=False)
    return {key for batch in batches for key in connection.scalars(_DELETED_KEYS, {"entries": batch})}


def list_deletions(connection: Connection, scope_id: int) -> list[tuple[str, str, str]]:
    """Return the key, the session and the message id of each deleted statement of a scope."""
    query = (
        select(profile_deletions.c.key, sources.c.name, entries.c.key)
        .select_from(profile_deletions.join(entries).join(sources))
        .where(profile_deletions.c.scope_id == scope_id)
        .order_by(entries.c.id, profile_deletions.c.key)
    )
    return [(key, session, message_id) for key, session, message_id in connection.execute(query)]
