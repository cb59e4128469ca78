"""Queries on the `prompt_pins` table: the parts of a session's prompt that later prompts must repeat."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, select

from memory_engine.storage.schema import prompt_pins, scopes
from memory_engine.storage.scopes import NO_USER, build_owner_conditions

PinKind = Literal["round", "summary"]


class Pin(NamedTuple):
    """`turn` is where the pin applies. `header` has no user text. `body` does, and is None once erased."""

    turn: int
    header: dict[str, Any]
    body: Any


_MATCHES = (prompt_pins.c.source_id == bindparam("source"), prompt_pins.c.kind == bindparam("pin_kind"))
_SELECT = select(*prompt_pins.c[Pin._fields]).where(*_MATCHES)
_DELETE = prompt_pins.delete().where(*_MATCHES)


def get_pin(connection: Connection, source_id: int, kind: PinKind, turn: int) -> Pin | None:
    """Return the session's pin of `kind` if it applies at `turn`."""
    row = connection.execute(_SELECT, {"source": source_id, "pin_kind": kind}).first()
    return Pin(*row) if row and row.turn == turn else None


def replace_pin(connection: Connection, scope_id: int, source_id: int, kind: PinKind, pin: Pin) -> None:
    """Store `pin` as the session's only pin of `kind`."""
    delete_pin(connection, source_id, kind)
    connection.execute(
        prompt_pins.insert(), {"scope_id": scope_id, "source_id": source_id, "kind": kind, **pin._asdict()}
    )


def delete_pin(connection: Connection, source_id: int, kind: PinKind) -> None:
    """Delete the session's pin of `kind`, if there is one."""
    connection.execute(_DELETE, {"source": source_id, "pin_kind": kind})


def erase_bodies(connection: Connection, scope_id: int, tenant: str, user: str) -> None:
    """Erase the text of the pins that may quote the scope: those of `user`, or for `NO_USER` of the tenant.

    The scope's `erasure_count` is incremented, so that no process stores a draft that predates the erasure.
    """
    erasure_count = scopes.c.erasure_count + 1
    connection.execute(scopes.update().where(scopes.c.id == scope_id).values(erasure_count=erasure_count))
    scope_ids = select(scopes.c.id).where(*build_owner_conditions(tenant, None if user == NO_USER else user))
    connection.execute(prompt_pins.update().where(prompt_pins.c.scope_id.in_(scope_ids)).values(body=None))
