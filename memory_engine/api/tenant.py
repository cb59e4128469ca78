"""The handle for a tenant."""

from typing import Any

from memory_engine.api.knowledge import Knowledge
from memory_engine.api.user import User
from memory_engine.core.results import Stats
from memory_engine.core.validation import check_id
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.storage.scopes import NO_USER, ScopeName


class Tenant:
    """One customer or application, returned by `Memory.tenant`. No data is shared between tenants.

    Attributes:
        id: The tenant's id.
        knowledge: The documents that all of the tenant's users share.
    """

    id: str
    knowledge: Knowledge

    def __init__(self, runtime: Runtime, tenant: str) -> None:
        self.id = check_id("tenant", tenant)
        self.knowledge = Knowledge(runtime, ScopeName(self.id, NO_USER, "documents"))
        self._runtime = runtime

    def __repr__(self) -> str:
        return f"Tenant(id={self.id!r})"

    def user(self, id: str) -> User:
        """Return a handle for the user `id`. The user is created by the first write."""
        return User(self._runtime, self.id, id)

    def users(self) -> list[str]:
        """Return the sorted ids of the tenant's users."""
        return self._runtime.services.statistics.list_users(self.id)

    def configure(self, /, **changes: Any) -> dict[str, Any]:
        """Update the tenant's stored policy, which applies in every process.

        Args:
            **changes: Fields of `TenantPolicy`. None unsets a field. Pass none to read the policy.

        Returns:
            All fields that are set.

        Raises:
            InputError: A field is unknown or its value is invalid.
        """
        return self._runtime.services.scope_settings.configure_tenant(self.id, changes)

    def stats(self) -> Stats:
        """Return the counts of what the tenant stores."""
        return self._runtime.services.statistics.compute_stats(self.id)

    def forget(self) -> None:
        """Permanently delete the tenant's users, documents, policy and API keys."""
        self._runtime.services.erasure.erase_owner(self.id, None)
