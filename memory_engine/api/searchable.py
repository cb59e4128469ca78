"""The `search` method that users, sessions and knowledge bases share."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import Literal

from memory_engine.core.messages import MessageLike
from memory_engine.core.results import Hits
from memory_engine.core.times import TimeLike
from memory_engine.retrieval.filters import Where
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.services.search import SearchArguments
from memory_engine.storage.scopes import ScopeName


class Searchable:
    """A handle on one scope, or on one session within it."""

    def __init__(self, runtime: Runtime, scope_name: ScopeName, session: str | None = None) -> None:
        self._runtime = runtime
        self._scope_name = scope_name
        self._session = session

    def search(
        self,
        query: str,
        *,
        limit: int = 5,
        threshold: float | None = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        where: Where | None = None,
        now: TimeLike | None = None,
        timezone: str | tzinfo | None = None,
        history: Iterable[MessageLike | str] | None = None,
        unit: Literal["chunk", "message"] = "chunk",
        tags: str | Iterable[str] = (),
        exclude_tags: str | Iterable[str] | None = None,
        before_turn: int | None = None,
    ) -> Hits:
        """Search the stored text.

        Args:
            query: The text to search for.
            limit: The maximum number of hits.
            threshold: The minimum score, from 0 (no minimum) to 1. Defaults to the policy's.
            since: The earliest time to include. A date includes its whole day.
            until: The latest time to include. A date includes its whole day.
            where: A filter on metadata.
            now: The reference time for expressions such as "last Tuesday". Defaults to the current time.
            timezone: The time zone of dates and naive times. Defaults to the user's, then the settings'.
            history: The preceding dialogue, used to resolve a follow-up question.
            unit: Whether a hit is a chunk or a single message.
            tags: Include only sessions that have all of these tags.
            exclude_tags: Exclude sessions that have any of these tags. Defaults to the policy's, minus `tags`.
            before_turn: Include only earlier turns. Valid only on a session.

        Returns:
            The hits by descending score. Empty if none reaches the threshold.

        Raises:
            InputError: An argument is invalid.
        """
        arguments = SearchArguments(
            query=query,
            limit=limit,
            threshold=threshold,
            since=since,
            until=until,
            where=where,
            now=now,
            timezone=timezone,
            history=history,
            unit=unit,
            tags=tags,
            exclude_tags=exclude_tags,
            before_turn=before_turn,
        )
        return self._runtime.services.search.search_scope(self._scope_name, self._session, arguments)
