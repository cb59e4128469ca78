"""The handle for a user."""

from typing import Any

from memory_engine.api.facts import Facts
from memory_engine.api.knowledge import Knowledge
from memory_engine.api.profile import Profile
from memory_engine.api.searchable import Searchable
from memory_engine.api.session import Session
from memory_engine.core.results import SessionInfo, Stats
from memory_engine.core.validation import check_id
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.storage.scopes import ScopeName


class User(Searchable):
    """One person, returned by `Tenant.user` or `Memory.user`. `search` covers all of the user's sessions.

    Attributes:
        id: The user's id.
        knowledge: The user's private documents.
        facts: The facts that the application states about the user.
        profile: The durable statements that were detected in the user's messages.
    """

    id: str
    knowledge: Knowledge
    facts: Facts
    profile: Profile

    def __init__(self, runtime: Runtime, tenant: str, user: str) -> None:
        self.id = check_id("user", user)
        super().__init__(runtime, ScopeName(tenant, self.id, "chat"))
        self.knowledge = Knowledge(runtime, ScopeName(tenant, self.id, "documents"))
        self.facts = Facts(runtime, self._scope_name)
        self.profile = Profile(runtime, self._scope_name)
        self._tenant = tenant

    def __repr__(self) -> str:
        return f"User(tenant={self._tenant!r}, id={self.id!r})"

    def session(self, id: str) -> Session:
        """Return a handle for the session `id`. The session is created by the first write."""
        return Session(self._runtime, self._tenant, self.id, id)

    def sessions(self) -> list[SessionInfo]:
        """Return the user's sessions, oldest first."""
        return self._runtime.services.sessions.list_sessions(self._tenant, self.id)

    def tags(self) -> frozenset[str]:
        """Return the tags of all of the user's sessions. Unlike `sessions`, it reads no messages."""
        return self._runtime.services.sessions.list_tags(self._tenant, self.id)

    def configure(self, /, **changes: str | None) -> dict[str, Any]:
        """Update the user's stored settings.

        Args:
            **changes: `timezone`, a time zone name, or None to unset it. Pass none to read the settings.

        Returns:
            All settings that are set.

        Raises:
            InputError: The setting or the time zone is unknown.
        """
        return self._runtime.services.scope_settings.configure_user(self._tenant, self.id, changes)

    def stats(self) -> Stats:
        """Return the counts of what the user stores."""
        return self._runtime.services.statistics.compute_stats(self._tenant, self.id)

    def forget(self) -> None:
        """Permanently delete the user's sessions, facts, documents, settings and API keys."""
        self._runtime.services.erasure.erase_owner(self._tenant, self.id)
