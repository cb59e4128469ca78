"""The handle for a user's profile."""

import builtins
from collections.abc import Iterable

from memory_engine.core.results import ProfileDeletion, ProfileEntry
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.storage.scopes import ScopeName


class Profile:
    """The durable statements that were detected in a user's messages, available as `User.profile`."""

    def __init__(self, runtime: Runtime, scope_name: ScopeName) -> None:
        self._runtime = runtime
        self._scope_name = scope_name

    def list(
        self, *, include_superseded: bool = False, exclude_tags: str | Iterable[str] = ()
    ) -> builtins.list[ProfileEntry]:
        """Return the entries, oldest first. A repeated statement is one entry, with its latest date.

        Args:
            include_superseded: Whether to include the entries that a later statement replaced.
            exclude_tags: Ignore sessions that have any of these tags. Their statements supersede nothing.
        """
        return self._runtime.services.profile.list_entries(
            self._scope_name, exclude_tags, include_superseded=include_superseded
        )

    def delete(self, id: str, *, exclude_tags: str | Iterable[str] = ()) -> None:
        """Permanently delete the entry `id` and its repeats. The source messages are not changed.

        Args:
            exclude_tags: Keep the repeats in sessions that have any of these tags.

        Raises:
            NotFoundError: The user has no such entry.
        """
        self._runtime.services.profile.delete_entry(self._scope_name, id, exclude_tags)

    def list_deletions(self) -> builtins.list[ProfileDeletion]:
        """Return the records that keep deleted entries from being detected again. Exports contain them."""
        return self._runtime.services.profile.list_deletions(self._scope_name)

    def restore_deletion(self, deletion: ProfileDeletion) -> None:
        """Apply a record of `list_deletions` to a copy of its message, for example in another store.

        Raises:
            NotFoundError: The session or the message does not exist.
        """
        self._runtime.services.profile.restore_deletion(self._scope_name, deletion)
