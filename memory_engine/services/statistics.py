"""Listing tenants and users, and counting what they store."""

from memory_engine.core.results import Stats
from memory_engine.services.expiry import ExpiryService
from memory_engine.storage import scopes, stats
from memory_engine.storage.database import Database


class StatisticsService:
    """Implements `tenants`, `users` and `stats`."""

    def __init__(self, database: Database, expiry: ExpiryService) -> None:
        self._database = database
        self._expiry = expiry

    def list_tenants(self) -> list[str]:
        """Return the sorted ids of the tenants that have data."""
        with self._database.connect_autocommit() as connection:
            return scopes.list_tenants(connection)

    def list_users(self, tenant: str) -> list[str]:
        """Return the sorted ids of the users of `tenant` that have data."""
        with self._database.connect_autocommit() as connection:
            return scopes.list_users(connection, tenant)

    def compute_stats(self, tenant: str | None = None, user: str | None = None) -> Stats:
        """Return the counts of a user, a tenant, or the whole store."""
        self._expiry.delete_expired_sessions(tenant, user)
        with self._database.read_transaction() as connection:
            return stats.compute_stats(connection, tenant, user)

    def count_unembedded_passages(self, tenant: str | None = None) -> int:
        """Return the number of passages that the embedding job has not processed."""
        with self._database.connect_autocommit() as connection:
            return stats.count_unembedded_passages(connection, tenant)
