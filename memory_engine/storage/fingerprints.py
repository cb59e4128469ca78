"""Queries on the `fingerprint` and `reply_hash` columns of `entries`, which history matching maintains."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, Row, bindparam, select

from memory_engine.storage.schema import entries, sources
from memory_engine.storage.scopes import Scope

_BY_SOURCE = (
    select(entries.c.turn, entries.c.fingerprint, entries.c.effective_role, entries.c.reply_hash)
    .where(entries.c.source_id == bindparam("source"))
    .order_by(entries.c.turn)
)
# The scope is compared in Python, so that no query plan can start from the sessions of the scope.
_NEWEST = (
    select(sources.c.scope_id, sources.c.name)
    .select_from(entries.join(sources))
    .order_by(entries.c.id.desc())
    .limit(bindparam("limit"))
)
_BY_FINGERPRINT = _NEWEST.where(entries.c.fingerprint == bindparam("value"))
_BY_REPLY_HASH = _NEWEST.where(entries.c.reply_hash == bindparam("value"))
_UPDATE = entries.update().where(entries.c.id == bindparam("entry"))


def list_fingerprints(
    connection: Connection, source_id: int
) -> Sequence[Row[int, int | None, str, int | None]]:
    """Return `(turn, fingerprint, effective_role, reply_hash)` for each message of a session, in order."""
    return connection.execute(_BY_SOURCE, {"source": source_id}).all()


def find_sessions(
    connection: Connection, scope: Scope, value: int, limit: int, *, is_reply_hash: bool = False
) -> list[str]:
    """Return the session ids of the newest `limit` messages whose fingerprint or reply hash is `value`."""
    rows = connection.execute(
        _BY_REPLY_HASH if is_reply_hash else _BY_FINGERPRINT, {"value": value, "limit": limit}
    )
    return [name for scope_id, name in rows if scope_id == scope.id]


def write_column(connection: Connection, column: str, value_by_entry: Mapping[int, int]) -> None:
    """Set `column`, which is "fingerprint" or "reply_hash", for each entry id."""
    if value_by_entry:
        connection.execute(
            _UPDATE, [{"entry": entry, column: value} for entry, value in value_by_entry.items()]
        )
