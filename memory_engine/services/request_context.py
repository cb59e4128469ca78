"""The scopes, policies and time zone under which one API call runs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time, tzinfo
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection

from memory_engine.core.errors import InputError
from memory_engine.core.policy import Policy, TenantPolicy, resolve_policy
from memory_engine.core.settings import Settings
from memory_engine.core.times import TimeLike, parse_time, parse_timezone
from memory_engine.services.protocols import JobScheduler
from memory_engine.services.redaction import Redactor
from memory_engine.storage import scopes
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import Scope, ScopeKind, ScopeName, ScopeSnapshot

_EMPTY_TENANT_POLICY = TenantPolicy()
_EMPTY_POLICY = Policy()


class SessionKey(NamedTuple):
    """The ids that identify a session."""

    tenant: str
    user: str
    session: str

    @property
    def scope_name(self) -> ScopeName:
        """The name of the scope that contains the user's sessions."""
        return ScopeName(self.tenant, self.user, "chat")


@dataclass(frozen=True)
class RequestContext:
    """The stored state that applies to one call. `key.session` is empty if the call has no session."""

    settings: Settings
    key: SessionKey
    snapshot: ScopeSnapshot

    @cached_property
    def tenant_policy(self) -> TenantPolicy:
        """The policy stored for the tenant."""
        stored_fields = self.snapshot.tenant_settings
        return TenantPolicy.model_validate(stored_fields) if stored_fields else _EMPTY_TENANT_POLICY

    @cached_property
    def policy(self) -> Policy:
        """The effective policy: the settings, then the tenant's policy, then the session's."""
        session = self.snapshot.session
        session_policy = (
            Policy.model_validate(session.policy) if session and session.policy else _EMPTY_POLICY
        )
        tags = session.tags or () if session else ()
        return resolve_policy(self.settings, self.tenant_policy, session_policy, ids=self.key, tags=tags)

    @cached_property
    def redactor(self) -> Redactor:
        """The redactor for the tenant's policy."""
        return Redactor(self.tenant_policy.redaction)

    def get_scope(self, kind: ScopeKind, user: str | None = None) -> Scope | None:
        """Return the scope of `kind` that `user` (default: the call's user) owns, if it exists."""
        return self.snapshot.scopes.get((self.key.user if user is None else user, kind))

    def resolve_timezone(self, timezone: str | tzinfo | None = None) -> tzinfo:
        """Return `timezone` if given, else the user's time zone, else the one in the settings."""
        if timezone is not None:
            return parse_timezone(timezone)
        return parse_timezone(self.snapshot.user_settings.get("timezone") or self.settings.timezone)

    def resolve_time(
        self, value: TimeLike | None, timezone: str | tzinfo | None = None, field: str = "now"
    ) -> datetime:
        """Return `value`, or the current time, in the resolved time zone. Errors name `field`."""
        zone = self.resolve_timezone(timezone)
        return datetime.now(zone) if value is None else parse_time(field, value, zone).astimezone(zone)


class RequestContextLoader:
    """Loads the `RequestContext` at the start of an API call."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        scheduler: JobScheduler,
        delete_expired_sessions: Callable[[str, str], int],
    ) -> None:
        self._database = database
        self._settings = settings
        self._scheduler = scheduler
        self._delete_expired_sessions = delete_expired_sessions

    def load(self, tenant: str, user: str, session: str = "") -> RequestContext:
        """Return the context for these ids, and report the call to the scheduler.

        The user's expired sessions are deleted first, so that no call reads or extends one.
        """
        self._scheduler.record_foreground_activity()
        request = self._read_context(tenant, user, session)
        if "expire_after" in request.snapshot.tenant_settings:
            self._delete_expired_sessions(tenant, user)
            request = self._read_context(tenant, user, session)  # another process may have deleted them
        return request

    def _read_context(self, tenant: str, user: str, session: str) -> RequestContext:
        with self._database.connect_autocommit() as connection:
            return read_request_context(connection, self._settings, SessionKey(tenant, user, session))


def read_request_context(connection: Connection, settings: Settings, key: SessionKey) -> RequestContext:
    """Read the context for `key` in one statement."""
    return RequestContext(settings, key, scopes.load_scope_snapshot(connection, *key))


def parse_time_range(
    since: TimeLike | None, until: TimeLike | None, now: datetime
) -> tuple[float | None, float | None]:
    """Return `since` and `until` as timestamps. A date covers its whole day in the time zone of `now`."""
    assert now.tzinfo
    start = None if since is None else parse_time("since", since, now.tzinfo).timestamp()
    end = None if until is None else parse_time("until", until, now.tzinfo, default_time=time.max).timestamp()
    if start is not None and end is not None and start > end:
        raise InputError(f"since: must not be later than until (since={since!r}, until={until!r}).")
    return start, end
