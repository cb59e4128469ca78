"""The handle for the HTTP service's API keys."""

from memory_engine.core.results import Key
from memory_engine.runtime.lifecycle import Runtime


class Keys:
    """The API keys of a store, available as `Memory.keys`. Only hashes of the secrets are stored."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def add(
        self, tenant: str, *, user: str | None = None, read_only: bool = False, name: str = ""
    ) -> tuple[Key, str]:
        """Create a key.

        Args:
            tenant: The tenant that the key can access.
            user: Restricts the key to one user of the tenant.
            read_only: Whether requests that write are rejected.
            name: A label for `list`.

        Returns:
            The key and its secret. The secret cannot be retrieved again.
        """
        return self._runtime.services.keys.create_key(tenant, user, name, read_only=read_only)

    def find_by_secret(self, secret: str) -> Key | None:
        """Return the key with `secret`, or None if it is unknown or revoked."""
        return self._runtime.services.keys.find_key(secret)

    def revoke(self, key_id: str) -> None:
        """Revoke the key with `key_id`.

        Raises:
            NotFoundError: No active key has this id.
        """
        self._runtime.services.keys.revoke_key(key_id)

    def has_any_key(self) -> bool:
        """Return whether a key was ever created in the store."""
        return self._runtime.services.keys.has_any_key()

    def list(self) -> list[Key]:
        """Return the active keys, oldest first."""
        return self._runtime.services.keys.list_keys()
