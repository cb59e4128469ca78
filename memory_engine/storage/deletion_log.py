"""The log of deleted passages, from which each process updates its cached index. It contains only ids."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from memory_engine.storage.schema import deletion_log
from memory_engine.storage.scopes import Scope

RETAINED_REVISIONS = 10_000  # A cache that lags by more revisions must reload its scope.


class Deletion(NamedTuple):
    """The deletion of an entry's passages.

    `entry_id` is None if the whole source was deleted. `source_id` is None if all chunks were reset.
    """

    source_id: int | None
    entry_id: int | None


_IN_SCOPE = deletion_log.c.scope_id == bindparam("scope")
_SINCE = select(*deletion_log.c[Deletion._fields]).where(
    _IN_SCOPE, deletion_log.c.revision > bindparam("after")
)
_PRUNE = deletion_log.delete().where(_IN_SCOPE, deletion_log.c.revision < bindparam("before"))


def append_deletion(connection: Connection, scope: Scope, deletion: Deletion) -> None:
    """Record `deletion` at the revision of `scope`, and prune the scope's old records."""
    connection.execute(_PRUNE, {"scope": scope.id, "before": scope.revision - RETAINED_REVISIONS})
    connection.execute(
        deletion_log.insert(), {"scope_id": scope.id, "revision": scope.revision} | deletion._asdict()
    )


def list_deletions(connection: Connection, scope: Scope, after_revision: int) -> list[Deletion] | None:
    """Return the deletions after `after_revision`, or None if a cache of that revision must reload."""
    if scope.revision - after_revision > RETAINED_REVISIONS:
        return None
    deletions = [
        Deletion(*row) for row in connection.execute(_SINCE, {"scope": scope.id, "after": after_revision})
    ]
    return None if any(deletion.source_id is None for deletion in deletions) else deletions
