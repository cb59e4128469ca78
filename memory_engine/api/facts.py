"""The handle for facts that the application states about a user."""

from memory_engine.core.results import Fact
from memory_engine.core.times import TimeLike
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.storage.scopes import ScopeName


class Facts:
    """A user's stated facts, available as `User.facts`. They apply in every session of the user."""

    def __init__(self, runtime: Runtime, scope_name: ScopeName) -> None:
        self._runtime = runtime
        self._scope_name = scope_name

    def add(self, text: str, *, key: str | None = None, at: TimeLike | None = None) -> Fact:
        """Store a fact. Repeating the same `text` and `key` changes nothing.

        Args:
            text: The fact, at most 2,000 characters.
            key: A name for the fact. A stored fact with the same key is replaced.
            at: When the fact was stated. Defaults to the current time.

        Returns:
            The stored fact.

        Raises:
            InputError: `text` is empty or too long.
        """
        return self._runtime.services.facts.add_fact(self._scope_name, text, key, at)

    def delete(self, id_or_key: int | str) -> None:
        """Permanently delete the fact whose id or key is `id_or_key`.

        Raises:
            NotFoundError: The user has no such fact.
        """
        self._runtime.services.facts.delete_fact(self._scope_name, id_or_key)

    def list(self) -> list[Fact]:
        """Return the facts, oldest first. A fact's key is its `subject`."""
        return self._runtime.services.facts.list_facts(self._scope_name)
