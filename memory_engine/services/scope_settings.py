"""The stored settings of tenants, users and sessions."""

from collections.abc import Iterable, Mapping
from typing import Any

from memory_engine.core.errors import InputError
from memory_engine.core.policy import Policy, TenantPolicy, merge_settings
from memory_engine.core.tags import NOTES_TAG
from memory_engine.core.times import parse_timezone
from memory_engine.core.validation import check_ids, check_text
from memory_engine.services.request_context import RequestContextLoader, SessionKey
from memory_engine.services.session_transactions import SessionTransactions
from memory_engine.storage import profile, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import NO_USER, ScopeName


class ScopeSettingsService:
    """Implements `configure` and session tags. With empty `changes`, a `configure_*` method only reads."""

    def __init__(
        self, database: Database, requests: RequestContextLoader, transactions: SessionTransactions
    ) -> None:
        self._database = database
        self._requests = requests
        self._transactions = transactions

    def configure_tenant(self, tenant: str, changes: dict[str, Any]) -> dict[str, Any]:
        """Apply `changes` to the tenant's policy, and return its stored fields."""
        if not changes:
            return dict(self._requests.load(tenant, NO_USER).snapshot.tenant_settings)
        with self._database.write_transaction() as connection:
            scope = scopes.begin_change(
                connection, ScopeName(tenant, NO_USER, "documents"), schedule_jobs=False
            )
            stored_fields = merge_settings(TenantPolicy, scopes.read_settings(connection, scope), changes)
            scopes.write_settings(connection, scope, stored_fields)
        return stored_fields

    def configure_user(self, tenant: str, user: str, changes: Mapping[str, str | None]) -> dict[str, Any]:
        """Apply `changes` to the user's settings, and return the stored fields."""
        if changes.keys() - {"timezone"}:
            raise InputError(
                f"{', '.join(changes)}: the only user setting is timezone. "
                "Set policy fields on a tenant or a session."
            )
        if not changes:
            return dict(self._requests.load(tenant, user).snapshot.user_settings)
        if (timezone := changes["timezone"]) is not None:
            parse_timezone(check_text("timezone", timezone))
        stored_fields = {"timezone": timezone} if timezone else {}
        with self._database.write_transaction() as connection:
            scope = scopes.begin_change(connection, ScopeName(tenant, user, "chat"), schedule_jobs=False)
            scopes.write_settings(connection, scope, stored_fields)
        return stored_fields

    def configure_session(self, key: SessionKey, changes: dict[str, Any]) -> dict[str, Any]:
        """Apply `changes` to the session's policy, and return its stored fields."""
        if not changes:
            session_row = self._requests.load(*key).snapshot.session
            return session_row.policy or {} if session_row else {}
        self._requests.load(*key)  # deletes the session if it has expired
        with self._transactions.begin(key) as session:
            stored_fields = merge_settings(Policy, session.source.policy or {}, changes)
            sources.update_source(
                session.connection, session.scope, session.source.id, policy=stored_fields or None
            )
        return stored_fields

    def get_policy(self, key: SessionKey) -> Policy:
        """Return the session's effective policy."""
        return self._requests.load(*key).policy

    def add_tags(self, key: SessionKey, tags: Iterable[str]) -> None:
        """Add `tags` to the session, creating it if necessary."""
        self._update_tags(key, added_tags=check_ids("tags", tags))

    def remove_tags(self, key: SessionKey, tags: Iterable[str]) -> None:
        """Remove `tags` from the session, if it exists."""
        if self._requests.load(*key).snapshot.session:
            self._update_tags(key, removed_tags=check_ids("tags", tags))

    def _update_tags(
        self,
        key: SessionKey,
        added_tags: frozenset[str] = frozenset(),
        removed_tags: frozenset[str] = frozenset(),
    ) -> None:
        self._requests.load(*key)  # deletes the session if it has expired
        with self._transactions.begin(key) as session:
            tags = sorted({*(session.source.tags or ()), *added_tags} - removed_tags)
            sources.update_source(session.connection, session.scope, session.source.id, tags=tags)
            if session.source.last_turn and (NOTES_TAG in tags) != (NOTES_TAG in (session.source.tags or ())):
                # The tag decides which statements the profile has, so they are detected again.
                profile.reset_scopes(session.connection, [session.scope.id])
                profile.requeue_from_turn(session.connection, session.scope.id, session.source.id, 1)
                scopes.increment_revision(session.connection, session.scope.id, invalidate_caches=True)
