"""Key-value metadata about the whole store."""

from typing import Literal

from sqlalchemy import Connection, bindparam, select

from memory_engine.storage.database import insert_or_ignore
from memory_engine.storage.schema import meta

type MetaKey = Literal[
    "embedder",
    "dimension",
    "index",
    "index_outdated",
    "index_lease",
    "erasure_owed",
    "next_vacuum_time",
    "keys_deleted",
    "index_erasures_requested",
    "index_erasures_completed",
    "index_compaction_time",
    "resplit_through",
]

_SELECT_VALUE = select(meta.c.value).where(meta.c.key == bindparam("key"))


def get_value(connection: Connection, key: MetaKey) -> str | None:
    """Return the value of `key`, or None if it is unset."""
    value: str | None = connection.scalar(_SELECT_VALUE, {"key": key})
    return value


def get_with_shared_lock(connection: Connection, key: MetaKey) -> str | None:
    """Return the value of `key`, and block updates to it until the transaction ends."""
    value: str | None = connection.scalar(_SELECT_VALUE.with_for_update(read=True), {"key": key})
    return value


def get_or_insert(connection: Connection, key: MetaKey, default: str) -> str:
    """Return the value of `key`, after inserting `default` if it is unset."""
    insert_or_ignore(connection, meta, [{"key": key, "value": default}])
    return get_value(connection, key) or ""


def set_value(connection: Connection, key: MetaKey, value: str) -> None:
    """Insert or replace the value of `key`."""
    get_or_insert(connection, key, value)
    connection.execute(meta.update().where(meta.c.key == key).values(value=value))


def compare_and_swap(connection: Connection, key: MetaKey, expected_value: str, new_value: str) -> bool:
    """Set `key` to `new_value` if it equals `expected_value`, and return whether it did."""
    statement = meta.update().where(meta.c.key == key, meta.c.value == expected_value)
    return bool(connection.execute(statement, {"value": new_value}).rowcount)


def delete_value(connection: Connection, key: MetaKey, expected_value: str | None = None) -> None:
    """Delete `key`. If `expected_value` is given, delete it only if it has that value."""
    conditions = [] if expected_value is None else [meta.c.value == expected_value]
    connection.execute(meta.delete().where(meta.c.key == key, *conditions))
