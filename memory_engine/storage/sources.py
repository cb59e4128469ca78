"""Queries on the `sources` table. A source is a session or a document."""

import time
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from memory_engine.core.results import SessionInfo, Summary
from memory_engine.core.times import convert_from_epoch
from memory_engine.storage import scopes as scope_store
from memory_engine.storage.schema import entries, scopes, sources
from memory_engine.storage.scopes import Scope


class Source(NamedTuple):
    id: int
    name: str
    revision: int
    last_turn: int
    tags: list[str] | None
    policy: dict[str, Any] | None
    attributes: dict[str, Any] | None


class SummaryCheckpoint(NamedTuple):
    """A session's summary and fact extraction progress. `version` is used for optimistic locking."""

    summary: Summary
    last_extracted_turn: int
    tracker_state: str | None
    version: int


# The columns are in the order of the fields of `Source`.
_COLUMNS = sources.c["id", "name", "revision", "last_turn", "tags", "policy", "attributes"]
_IN_SCOPE = select(*_COLUMNS).where(sources.c.scope_id == bindparam("scope"))
_BY_NAME = _IN_SCOPE.where(sources.c.name == bindparam("name"))
_CHANGED = _IN_SCOPE.where(sources.c.revision > bindparam("after"))
_CREATE = sources.insert().returning(*_COLUMNS)
_UPDATE = sources.update().where(sources.c.id == bindparam("source"))
_CHECKPOINT = select(*sources.c["summary", "facts_through", "tracker_state", "checkpoint_version"]).where(
    sources.c.id == bindparam("source")
)


def find_source(connection: Connection, scope: Scope, name: str) -> Source | None:
    """Return the source of `scope` called `name`, or None."""
    row = connection.execute(_BY_NAME, {"scope": scope.id, "name": name}).first()
    return Source(*row) if row else None


def list_changed_since(connection: Connection, scope: Scope, revision: int) -> list[Source]:
    """Return the sources of `scope` written after `revision`."""
    return [Source(*row) for row in connection.execute(_CHANGED, {"scope": scope.id, "after": revision})]


def list_recently_changed(connection: Connection, scope: Scope, limit: int) -> list[Source]:
    """Return the `limit` sources of `scope` that were written last."""
    query = _IN_SCOPE.order_by(sources.c.revision.desc()).limit(limit)
    return [Source(*row) for row in connection.execute(query, {"scope": scope.id})]


def get_by_ids(connection: Connection, source_ids: Collection[int]) -> dict[int, Source]:
    """Return the sources among `source_ids` that exist, keyed by id."""
    return {
        row.id: Source(*row)
        for row in connection.execute(select(*_COLUMNS).where(sources.c.id.in_(source_ids)))
    }


def create_source(
    connection: Connection, scope: Scope, name: str, attributes: dict[str, Any] | None = None
) -> Source:
    """Insert and return an empty source. `attributes` has a document's title, source and metadata."""
    counters = {"last_turn": 0, "facts_through": 0, "checkpoint_version": 0, "revision": scope.revision}
    row = {"scope_id": scope.id, "name": name, "attributes": attributes, "active_at": time.time()} | counters
    return Source(*connection.execute(_CREATE, row).one())


def update_source(
    connection: Connection,
    scope: Scope,
    source_id: int,
    *,
    attributes: dict[str, Any] | None = None,
    **values: object,
) -> None:
    """Set `attributes` and the columns in `values`, and stamp the source with the scope's revision."""
    if attributes is not None:
        values["attributes"] = attributes
    connection.execute(_UPDATE, {"source": source_id, "revision": scope.revision, **values})


def delete_source(connection: Connection, source_id: int) -> None:
    """Delete a source. Foreign keys cascade to its entries, passages and facts."""
    connection.execute(sources.delete().where(sources.c.id == source_id))


def read_checkpoint(connection: Connection, source_id: int) -> SummaryCheckpoint | None:
    """Return the checkpoint of a session, or None if the session was deleted."""
    row = connection.execute(_CHECKPOINT, {"source": source_id}).first()
    return SummaryCheckpoint(Summary.from_dict(row[0]) if row[0] else Summary(), *row[1:]) if row else None


def save_checkpoint(connection: Connection, source_id: int, checkpoint: SummaryCheckpoint) -> bool:
    """Store `checkpoint`. Return False if another job, an edit or a deletion changed the stored version."""
    summary = asdict(checkpoint.summary) if checkpoint.summary.through else None
    values = {
        "summary": summary,
        "facts_through": checkpoint.last_extracted_turn,
        "tracker_state": checkpoint.tracker_state,
    }
    statement = _UPDATE.where(sources.c.checkpoint_version == checkpoint.version)
    return bool(
        connection.execute(
            statement, {"source": source_id, "checkpoint_version": checkpoint.version + 1} | values
        ).rowcount
    )


def find_next_to_summarize(connection: Connection, scope: Scope) -> Source | None:
    """Return the most recently written session that is due for summarization, or None."""
    query = _IN_SCOPE.where(sources.c.digest_due.is_not(None)).order_by(sources.c.digest_due.desc()).limit(1)
    row = connection.execute(query, {"scope": scope.id}).first()
    return Source(*row) if row else None


def mark_summarized(connection: Connection, source: Source) -> None:
    """Clear the session's due time, unless its revision changed since `source` was read."""
    statement = _UPDATE.where(sources.c.revision == source.revision)
    connection.execute(statement, {"source": source.id, "digest_due": None})


def list_session_infos(connection: Connection, scope: Scope, name: str | None = None) -> list[SessionInfo]:
    """Return the sessions of `scope`, oldest first, filtered by `name` if given."""
    first = func.min(entries.c.at)
    aggregates = (func.count(entries.c.id), func.sum(entries.c.tokens), first, func.max(entries.c.at))
    messages = entries.alias()
    first_metadata = (
        select(messages.c.metadata).where(messages.c.source_id == sources.c.id).order_by(messages.c.turn)
    )
    query = (
        select(*sources.c["name", "tags"], first_metadata.limit(1).scalar_subquery(), *aggregates)
        .outerjoin_from(sources, entries)
        .where(sources.c.scope_id == scope.id, *([] if name is None else [sources.c.name == name]))
        .group_by(sources.c.id)
        .order_by(first.nulls_last(), sources.c.id)
    )
    return [_build_session_info(*row) for row in connection.execute(query)]


def _build_session_info(
    name: str,
    tags: list[str] | None,
    first_metadata: dict[str, Any] | None,
    message_count: int,
    token_count: int | None,
    *time_range: float | None,
) -> SessionInfo:
    start, end = (None if at is None else convert_from_epoch(at) for at in time_range)
    title = value if isinstance(value := (first_metadata or {}).get("title"), str) else None
    return SessionInfo(name, message_count, int(token_count or 0), start, end, frozenset(tags or ()), title)


def list_session_names(
    connection: Connection, tenant: str, user: str | None = None, *, idle_since: float | None = None
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return `(user, name)` of each session, filtered to those last active before `idle_since` if given."""
    conditions: list[ColumnElement[bool]] = [
        *scope_store.build_owner_conditions(tenant, user),
        scopes.c.kind == "chat",
    ]
    if idle_since is not None:
        conditions.append(sources.c.active_at < idle_since)
    return connection.execute(select(scopes.c.user, sources.c.name).join(sources).where(*conditions)).all()


def get_last_active_time(connection: Connection, source_id: int) -> float:
    """Return the time of the last write to a source in epoch seconds, or 0 if it was deleted."""
    return float(connection.scalar(select(sources.c.active_at).where(sources.c.id == source_id)) or 0)


def get_titles(connection: Connection, source_ids: Collection[int]) -> dict[int, str | None]:
    """Return the titles of the given documents, keyed by source id."""
    query = select(*sources.c["id", "attributes"]).where(sources.c.id.in_(source_ids))
    return (
        {source_id: attributes["title"] for source_id, attributes in connection.execute(query)}
        if source_ids
        else {}
    )


def has_other_sources(connection: Connection, scope: Scope, name: str | None) -> bool:
    """Return whether `scope` has any source other than the one called `name`."""
    conditions = [] if name is None else [sources.c.name != name]
    return (
        connection.scalar(select(sources.c.id).where(sources.c.scope_id == scope.id, *conditions).limit(1))
        is not None
    )
