"""Deletion of the sessions that have been idle for longer than their tenant's `expire_after`."""

import time
from itertools import batched

from memory_engine.core.policy import TenantPolicy
from memory_engine.services.erasure import ErasureService
from memory_engine.storage import scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import ScopeName

_BATCH_SIZE = 100


class ExpiryService:
    """Deletes expired rows. `ErasureService.vacuum_database` later removes their stale copies from the files."""

    def __init__(self, database: Database, erasure: ErasureService) -> None:
        self._database = database
        self._erasure = erasure

    def delete_expired_sessions(
        self,
        tenant: str | None = None,
        user: str | None = None,
        *,
        now: float | None = None,
        limit: int | None = None,
    ) -> int:
        """Delete up to `limit` sessions that are expired at `now`, and return their count.

        `tenant` and `user` restrict the sessions. None matches any value.
        """
        now = time.time() if now is None else now
        with self._database.connect_autocommit() as connection:
            cutoff_by_tenant = {
                name: now - policy.expire_after.total_seconds()
                for name, fields in scopes.read_tenant_settings(connection, tenant).items()
                if "expire_after" in fields and (policy := TenantPolicy.model_validate(fields)).expire_after
            }
            expired_sessions = [
                (ScopeName(name, owner, "chat"), session)
                for name, cutoff in cutoff_by_tenant.items()
                for owner, session in sources.list_session_names(connection, name, user, idle_since=cutoff)
            ]
        batches = batched(expired_sessions[:limit], _BATCH_SIZE, strict=False)
        return sum(self._erasure.delete_sources(batch, cutoff_by_tenant) for batch in batches)
