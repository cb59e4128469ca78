"""Mutual exclusion between processes, through an expiry time stored in a database row."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Connection

from memory_engine.core.errors import StoreError
from memory_engine.storage import meta
from memory_engine.storage.database import Database

_MAX_RENEWALS = 300  # bounds how long a hung model can keep a lease
_RENEWALS_PER_DURATION = 4


class LeaseRow(Protocol):
    """The row that stores a lease's expiry time. The expiry also identifies the current owner."""

    def set_expiry(self, connection: Connection, owned_expiry: float | None, new_expiry: float) -> bool:
        """Store `new_expiry` if the row has `owned_expiry` (None: any past time), and return whether it did."""

    def release(self, connection: Connection, owned_expiry: float) -> None:
        """Make the lease available, unless the row no longer has `owned_expiry`."""


@dataclass(frozen=True)
class StoreLeaseRow:
    """A store-wide lease, stored under the meta key `key`."""

    key: meta.MetaKey

    def set_expiry(self, connection: Connection, owned_expiry: float | None, new_expiry: float) -> bool:
        value = meta.get_or_insert(connection, self.key, "0")
        if not value:  # another process deleted the row between the insert and the read
            return False
        expiry = float(value.split()[0])  # a stored value may have an owner token after the time
        is_match = expiry <= time.time() if owned_expiry is None else expiry == owned_expiry
        return is_match and meta.compare_and_swap(connection, self.key, value, repr(new_expiry))

    def release(self, connection: Connection, owned_expiry: float) -> None:
        meta.delete_value(connection, self.key, repr(owned_expiry))


@contextmanager
def acquire_lease(
    database: Database, row: LeaseRow, duration_seconds: float, *, release_on_success: bool = True
) -> Iterator[bool]:
    """Try to acquire the lease in `row` without waiting, and yield whether it was acquired.

    A thread renews the lease while the block runs. If the process dies, the lease expires within
    `duration_seconds`. Pass `release_on_success=False` if the block releases it in its own transaction.
    """
    expiry = time.time() + duration_seconds
    with database.write_transaction() as connection:
        is_acquired = row.set_expiry(connection, None, expiry)
    if not is_acquired:
        yield False
        return
    finished = threading.Event()

    def renew_periodically() -> None:
        nonlocal expiry
        with suppress(StoreError):
            for _ in range(_MAX_RENEWALS):
                if finished.wait(duration_seconds / _RENEWALS_PER_DURATION):
                    return
                new_expiry = time.time() + duration_seconds
                with database.write_transaction() as connection:
                    if not row.set_expiry(connection, expiry, new_expiry):
                        return
                expiry = new_expiry

    renewal_thread = threading.Thread(target=renew_periodically, daemon=True)
    renewal_thread.start()
    should_release = True
    try:
        yield True
        should_release = release_on_success
    finally:
        finished.set()
        if should_release:
            renewal_thread.join()  # a renewal in progress changes `expiry`
            with (
                suppress(StoreError),
                database.write_transaction() as connection,
            ):  # on an error, the lease expires
                row.release(connection, expiry)
