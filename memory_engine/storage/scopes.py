"""Queries on the `scopes` table: lookup by name, revisions and settings.

Every write starts by updating its scope's row. That serializes the writers of one scope, so ids and revisions
increase in commit order, which lets a cache refresh incrementally.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Double, and_, bindparam, case, or_, select

from memory_engine.storage.database import MAX_BIND_PARAMETERS, insert_or_ignore
from memory_engine.storage.schema import scopes, sources

ScopeKind = Literal["chat", "documents"]
NO_USER = ""
# Jobs for an interactive write are backdated by this much, so that they run before bulk work.
_PRIORITY_BOOST_SECONDS = 30 * 86400


class ScopeName(NamedTuple):
    tenant: str
    user: str
    kind: ScopeKind


class Scope(NamedTuple):
    id: int
    revision: int
    epoch: int


class SessionRow(NamedTuple):
    id: int
    last_turn: int
    checkpoint_version: int
    tags: list[str] | None
    policy: dict[str, Any] | None


@dataclass(slots=True)
class ScopeSnapshot:
    """The scopes, settings and session row that a request needs, read in one statement."""

    scopes: dict[tuple[str, ScopeKind], Scope] = field(default_factory=dict)
    tenant_settings: Mapping[str, Any] = field(default_factory=dict)
    user_settings: Mapping[str, Any] = field(default_factory=dict)
    facts_revision: int | None = None
    erasure_counts: dict[int, int] = field(default_factory=dict)  # by scope id
    session: SessionRow | None = None


_SESSION_COLUMNS = sources.c["id", "last_turn", "checkpoint_version", "tags", "policy"]  # as in `SessionRow`
_SNAPSHOT = (
    select(
        *scopes.c["user", "kind", "settings", "facts_revision", "erasure_count", *Scope._fields],
        *(column.label(f"session_{column.key}") for column in _SESSION_COLUMNS),
    )
    .outerjoin(
        sources,
        and_(
            sources.c.scope_id == scopes.c.id, sources.c.name == bindparam("session"), scopes.c.kind == "chat"
        ),
    )
    .where(
        scopes.c.tenant == bindparam("tenant"),
        or_(scopes.c.user == bindparam("user"), scopes.c.user == NO_USER),
    )
)


def _prioritize_due_time(due: ColumnElement[float], parameter_name: str) -> ColumnElement[float]:
    """Return an expression that backdates `due`. A future due time is a worker's lease and is unchanged."""
    now = bindparam(parameter_name, type_=Double)
    return case(
        (or_(due.is_(None), due.between(now - _PRIORITY_BOOST_SECONDS, now)), now - _PRIORITY_BOOST_SECONDS),
        else_=due,
    )


_INCREMENT = (
    scopes.update()
    .values(
        revision=scopes.c.revision + 1,
        epoch=scopes.c.epoch + bindparam("epoch_increment"),
        embed_due=_prioritize_due_time(scopes.c.embed_due, "embed_at"),
        digest_due=_prioritize_due_time(scopes.c.digest_due, "summarize_at"),
    )
    .returning(*scopes.c[Scope._fields])
)
_INCREMENT_BY_NAME = _INCREMENT.where(
    *(scopes.c[name] == bindparam(f"match_{name}") for name in ScopeName._fields)
)
_INCREMENT_BY_ID = _INCREMENT.where(scopes.c.id == bindparam("scope"))
_NOW = bindparam("now", type_=Double)
_DEPRIORITIZE = (
    scopes.update()
    .where(scopes.c.id == bindparam("scope"))
    .values({due: case((due < _NOW, _NOW), else_=due) for due in scopes.c["embed_due", "digest_due"]})
)
_BY_ID = select(*scopes.c[Scope._fields]).where(scopes.c.id == bindparam("scope"))


def load_scope_snapshot(connection: Connection, tenant: str, user: str, session: str = "") -> ScopeSnapshot:
    """Return the snapshot of the scopes of `user` and `tenant`, with the row of `session` if it exists."""
    snapshot = ScopeSnapshot()
    for owner, kind, settings, facts_revision, erasure_count, *columns in connection.execute(
        _SNAPSHOT, {"tenant": tenant, "user": user, "session": session}
    ):
        snapshot.scopes[owner, kind] = Scope(*columns[:3])
        snapshot.erasure_counts[columns[0]] = erasure_count
        if owner == NO_USER:
            snapshot.tenant_settings = settings or {}
        elif kind == "chat":
            snapshot.user_settings, snapshot.facts_revision = settings or {}, facts_revision
            snapshot.session = SessionRow(*columns[3:]) if columns[3] else None
    return snapshot


def is_snapshot_current(connection: Connection, owner: tuple[str, str], snapshot: ScopeSnapshot) -> bool:
    """Return whether the scopes of `snapshot` have had no edit, deletion or explicit fact change since.

    `owner` is `(tenant, user)`.
    """
    latest = load_scope_snapshot(connection, *owner)
    epochs = {(scope.id, scope.epoch) for scope in latest.scopes.values()}
    return latest.facts_revision == snapshot.facts_revision and all(
        (scope.id, scope.epoch) in epochs for scope in snapshot.scopes.values()
    )


def get_scope(connection: Connection, scope_id: int) -> Scope | None:
    """Return the scope with its current revision and epoch, or None if it was deleted."""
    row = connection.execute(_BY_ID, {"scope": scope_id}).first()
    return Scope(*row) if row else None


def begin_change(connection: Connection, name: ScopeName, *, schedule_jobs: bool = True) -> Scope:
    """Lock the scope, creating it if necessary, and increment its revision.

    With `schedule_jobs`, the scope's background jobs become due.
    """
    now = time.time() if schedule_jobs else None
    values = {f"match_{part}": value for part, value in name._asdict().items()}
    parameters = values | {
        "epoch_increment": 0,
        "embed_at": now,
        "summarize_at": now if name.kind == "chat" else None,
    }
    while (row := connection.execute(_INCREMENT_BY_NAME, parameters).first()) is None:
        insert_or_ignore(connection, scopes, [name._asdict() | {"revision": 0, "epoch": 0}])
    return Scope(*row)


def increment_revision(
    connection: Connection, scope_id: int, *, invalidate_caches: bool = False
) -> Scope | None:
    """Lock the scope and increment its revision. Return None if it was deleted.

    With `invalidate_caches`, the epoch is incremented too, so that caches reload instead of appending.
    """
    parameters = {
        "scope": scope_id,
        "epoch_increment": int(invalidate_caches),
        "embed_at": None,
        "summarize_at": None,
    }
    row = connection.execute(_INCREMENT_BY_ID, parameters).first()
    return Scope(*row) if row else None


def deprioritize_jobs(connection: Connection, scope: Scope) -> None:
    """Schedule the scope's due jobs after those of interactive writes."""
    connection.execute(_DEPRIORITIZE, {"scope": scope.id, "now": time.time()})


def read_settings(connection: Connection, scope: Scope) -> dict[str, Any]:
    """Return the stored settings of `scope`."""
    return connection.scalar(select(scopes.c.settings).where(scopes.c.id == scope.id)) or {}


def write_settings(connection: Connection, scope: Scope, settings: Mapping[str, Any]) -> None:
    """Replace the stored settings of `scope`."""
    connection.execute(scopes.update().where(scopes.c.id == scope.id).values(settings=settings or None))


def mark_facts_changed(connection: Connection, scope: Scope) -> None:
    """Set `facts_revision` to the revision of `scope`."""
    connection.execute(scopes.update().where(scopes.c.id == scope.id).values(facts_revision=scope.revision))


def read_tenant_settings(connection: Connection, tenant: str | None = None) -> dict[str, dict[str, Any]]:
    """Return the stored settings of `tenant` (default: of every tenant that has any), keyed by tenant id."""
    query = select(*scopes.c["tenant", "settings"]).where(
        *build_owner_conditions(tenant, NO_USER), scopes.c.settings.is_not(None)
    )
    return {row.tenant: row.settings for row in connection.execute(query)}


def get_scope_name(connection: Connection, scope_id: int) -> ScopeName:
    """Return the tenant, user and kind of a scope."""
    return ScopeName(
        *connection.execute(select(*scopes.c[ScopeName._fields]).where(scopes.c.id == scope_id)).one()
    )


def build_owner_conditions(tenant: str | None, user: str | None = None) -> list[ColumnElement[bool]]:
    """Return the conditions that filter scopes by `tenant` and `user`. None matches any value."""
    filters = {"tenant": tenant, "user": user}
    return [scopes.c[column] == value for column, value in filters.items() if value is not None]


def list_tenants(connection: Connection) -> list[str]:
    """Return all tenant ids, sorted."""
    return sorted(connection.scalars(select(scopes.c.tenant).distinct()))


def list_users(connection: Connection, tenant: str) -> list[str]:
    """Return the user ids of `tenant`, sorted."""
    query = select(scopes.c.user).distinct().where(*build_owner_conditions(tenant), scopes.c.user != NO_USER)
    return sorted(connection.scalars(query))


def list_scope_ids(connection: Connection) -> list[int]:
    """Return all scope ids, sorted."""
    return list(connection.scalars(select(scopes.c.id).order_by(scopes.c.id)))


def lock_scopes(connection: Connection, tenant: str | None, user: str | None = None) -> list[int]:
    """Lock the scopes of `tenant` and `user` in id order, and return their ids. None matches any value."""
    query = select(scopes.c.id).where(*build_owner_conditions(tenant, user)).order_by(scopes.c.id)
    return list(connection.scalars(query.with_for_update()))


def delete_scopes(connection: Connection, scope_ids: Sequence[int]) -> None:
    """Delete the given scopes. Foreign keys cascade to their contents."""
    for batch in batched(scope_ids, MAX_BIND_PARAMETERS, strict=False):
        connection.execute(scopes.delete().where(scopes.c.id.in_(batch)))
