"""Queries on the `keys` table: API keys of the HTTP service. Only hashes of the secrets are stored."""

from sqlalchemy import Connection, bindparam, select

from memory_engine.core.results import Key
from memory_engine.core.times import convert_from_epoch
from memory_engine.storage import meta
from memory_engine.storage.schema import keys

_ACTIVE = select(*keys.c["id", "name", "tenant", "user", "read_only", "created"]).where(
    keys.c.hash.is_not(None)
)
_BY_HASH = _ACTIVE.where(keys.c.hash == bindparam("hash"))


def insert_key(connection: Connection, key: Key, secret_hash: str) -> None:
    """Insert `key` with the hash of its secret."""
    row = {"id": key.id, "name": key.name, "tenant": key.tenant, "user": key.user, "read_only": key.read_only}
    connection.execute(keys.insert(), row | {"created": key.created.timestamp(), "hash": secret_hash})


def list_active_keys(connection: Connection, secret_hash: str | None = None) -> list[Key]:
    """Return the unrevoked keys, oldest first, filtered by `secret_hash` if given."""
    query = _ACTIVE.order_by(keys.c.created) if secret_hash is None else _BY_HASH
    rows = connection.execute(query, {"hash": secret_hash})
    return [
        Key(row.id, row.name, row.tenant, row.user, row.read_only, convert_from_epoch(row.created))
        for row in rows
    ]


def revoke_key(connection: Connection, key_id: str) -> bool:
    """Revoke a key, and return whether it was active.

    The row is kept, so that a store whose keys are all revoked is distinguishable from a new store.
    """
    statement = keys.update().where(keys.c.id == key_id, keys.c.hash.is_not(None)).values(hash=None)
    return bool(connection.execute(statement).rowcount)


def delete_keys(connection: Connection, tenant: str, user: str | None) -> bool:
    """Delete the keys of `user`, or all keys of `tenant` if `user` is None, and return whether any existed."""
    conditions = [keys.c.tenant == tenant, *([] if user is None else [keys.c.user == user])]
    if has_deleted := bool(connection.execute(keys.delete().where(*conditions)).rowcount):
        meta.set_value(connection, "keys_deleted", "yes")
    return has_deleted


def has_any_key(connection: Connection) -> bool:
    """Return whether a key was ever created, including revoked and deleted keys."""
    return bool(connection.scalar(select(keys.c.id).limit(1)) or meta.get_value(connection, "keys_deleted"))
