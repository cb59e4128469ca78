"""Row counts for a store, a tenant or a user."""

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, func, select

from memory_engine.core.results import Stats
from memory_engine.storage.schema import entries, facts, index_queue, passages, scopes, sources
from memory_engine.storage.scopes import NO_USER, build_owner_conditions


def compute_stats(connection: Connection, tenant: str | None, user: str | None) -> Stats:
    """Return the statistics of the scopes of `tenant` and `user`. None matches any value."""

    def compute_aggregate(
        expression: ColumnElement[Any], from_clause: FromClause, *conditions: ColumnElement[bool]
    ) -> Any:
        return connection.scalar(
            select(expression)
            .select_from(from_clause)
            .where(*build_owner_conditions(tenant, user), *conditions)
        )

    count, is_chat, is_pending = func.count(), scopes.c.kind == "chat", passages.c.chunk.is_(None)
    with_entries = scopes.join(sources).join(entries)
    with_passages = scopes.join(passages, passages.c.scope_id == scopes.c.id)
    with_queue = scopes.join(index_queue, index_queue.c.scope_id == scopes.c.id)
    with_passage_entries = with_passages.join(entries, entries.c.id == passages.c.entry_id)
    oldest_pending_at = compute_aggregate(func.min(entries.c.stored_at), with_passage_entries, is_pending)
    distinct_users = (
        select(*scopes.c["tenant", "user"])
        .distinct()
        .where(*build_owner_conditions(tenant, user), scopes.c.user != NO_USER)
    )
    return Stats(
        users=connection.scalar(select(count).select_from(distinct_users.subquery())) or 0,
        sessions=compute_aggregate(count, scopes.join(sources), is_chat),
        messages=compute_aggregate(count, with_entries, is_chat),
        tokens=int(compute_aggregate(func.sum(entries.c.tokens), with_entries, is_chat) or 0),
        documents=compute_aggregate(count, scopes.join(sources), ~is_chat),
        passages=compute_aggregate(count, with_passages),
        chunks=compute_aggregate(count, with_passages, passages.c.chunk == passages.c.id),
        facts=compute_aggregate(count, scopes.join(facts)),
        unembedded_passages=compute_aggregate(count, with_passages, is_pending),
        unindexed_chunks=compute_aggregate(func.count(index_queue.c.chunk.distinct()), with_queue),
        lag_seconds=max(0.0, time.time() - oldest_pending_at) if oldest_pending_at else 0.0,
    )


def count_unembedded_passages(connection: Connection, tenant: str | None) -> int:
    """Return the number of passages of `tenant` (default: of the store) that are not embedded yet."""
    query = select(func.count()).where(passages.c.chunk.is_(None))
    if tenant is not None:
        query = query.where(
            passages.c.scope_id.in_(select(scopes.c.id).where(*build_owner_conditions(tenant)))
        )
    return connection.scalar(query) or 0
