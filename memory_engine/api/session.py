"""The handle for a session."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import Any

from memory_engine.api.searchable import Searchable
from memory_engine.context.context import Context
from memory_engine.core.messages import AddedMessages, Message, MessageLike
from memory_engine.core.policy import Mode, Policy
from memory_engine.core.results import Fact, SessionInfo, Summary
from memory_engine.core.times import TimeLike
from memory_engine.core.validation import check_id
from memory_engine.retrieval.filters import Where
from memory_engine.runtime.lifecycle import Runtime
from memory_engine.services.archive import get_archive_id
from memory_engine.services.context_arguments import ContextArguments, LiveLike
from memory_engine.services.request_context import SessionKey


class Session(Searchable):
    """One conversation, returned by `User.session`.

    Attributes:
        id: The session's id.
    """

    id: str

    def __init__(self, runtime: Runtime, tenant: str, user: str, session: str) -> None:
        self.id = check_id("session", session)
        self._key = SessionKey(tenant, user, self.id)
        super().__init__(runtime, self._key.scope_name, self.id)

    def __repr__(self) -> str:
        return f"Session(tenant={self._key.tenant!r}, user={self._key.user!r}, id={self.id!r})"

    def add(
        self,
        messages: MessageLike | Iterable[MessageLike],
        *,
        timezone: str | tzinfo | None = None,
        keep_turns: bool = False,
    ) -> AddedMessages:
        """Store messages atomically. They are on disk and searchable when the call returns.

        Args:
            messages: One message or several. A message whose id and content are already stored is skipped.
            timezone: The time zone of naive `at` values. Defaults to the user's, then the settings'.
            keep_turns: Whether to keep the gaps in the turn numbers of exported messages.

        Returns:
            The messages as stored. Its `new` attribute has those that this call inserted.

        Raises:
            InputError: A message is invalid, or its id is stored with different content. Nothing is stored.
        """
        return self._runtime.services.messages.add_messages(
            self._key, messages, timezone, keep_turns=keep_turns
        )

    def preview(self, messages: MessageLike | Iterable[MessageLike]) -> list[Message]:
        """Return `messages` validated and redacted as `add` would store them, without storing them."""
        return self._runtime.services.messages.preview_messages(self._key, messages)

    def context(
        self,
        /,
        query: str | MessageLike | None = None,
        *,
        system: str | None = None,
        budget: int | None = None,
        mode: Mode | None = None,
        now: TimeLike | None = None,
        timezone: str | tzinfo | None = None,
        live: LiveLike | Iterable[LiveLike] = (),
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        where: Where | None = None,
        document_where: Where | None = None,
        summary: Summary | None = None,
        before_turn: int | None = None,
        policy: Policy | None = None,
        **changes: Any,
    ) -> Context:
        """Build the prompt for `query` within the token budget. The query is not stored.

        Args:
            query: The user's text or message. None continues from the stored history, as in a tool loop.
            system: The system prompt. Defaults to the session's latest system message.
            budget: The maximum number of tokens. Defaults to the policy's.
            mode: Which kinds of memory the prompt contains. Defaults to the policy's.
            now: The reference time for relative dates. Defaults to the current time.
            timezone: The time zone of dates and naive times. Defaults to the user's, then the settings'.
            live: Additional text for this prompt only, such as web search results.
            since: The earliest time of recalled messages.
            until: The latest time of recalled messages.
            where: A filter on the metadata of recalled messages.
            document_where: A filter on the metadata of documents.
            before_turn: Recall only earlier turns of this session, because the caller sends the others itself.
                A tool loop is then not appended. With 1, this session's summary, facts and profile entries
                are omitted too.
            summary: A summary to use instead of the stored one.
            policy: A policy whose fields override the session's for this call.
            **changes: Fields of `Policy`, which override `policy`.

        Returns:
            The prompt, with its token counts and sources.

        Raises:
            BudgetError: The required parts of the prompt exceed the budget.
            InputError: An argument is invalid.
        """
        arguments = ContextArguments(
            query=query,
            system=system,
            now=now,
            timezone=timezone,
            live=live,
            since=since,
            until=until,
            where=where,
            document_where=document_where,
            summary=summary,
            before_turn=before_turn,
            policy=policy,
            policy_changes=changes | {"budget": budget, "mode": mode},
        )
        return self._runtime.services.context.build_context(self._key, arguments)

    def prefetch(self, /, *, policy: Policy | None = None, **changes: Any) -> None:
        """Load the query-independent data for `context`, which should get the same `policy` and `changes`."""
        self._runtime.services.context.prefetch_context(self._key, policy, changes)

    def messages(
        self,
        *,
        after_turn: int = 0,
        before_turn: int | None = None,
        limit: int | None = None,
        last: int | None = None,
    ) -> list[Message]:
        """Return the stored messages, oldest first.

        Args:
            after_turn: Include only later turns.
            before_turn: Include only earlier turns.
            limit: Return at most this many, counted from the oldest.
            last: Include only this many of the newest. Applied before `limit`.

        Raises:
            InputError: An argument is not a non-negative integer.
        """
        return self._runtime.services.messages.list_messages(self._key, after_turn, before_turn, limit, last)

    def info(self) -> SessionInfo | None:
        """Return the session's counts, time range and tags, or None if it does not exist."""
        return next(iter(self._runtime.services.sessions.list_sessions(*self._key)), None)

    def chunks(self) -> list[tuple[int, int]]:
        """Return the first and last turn of each chunk. Messages that are not embedded yet are in no chunk."""
        return self._runtime.services.sessions.list_chunks(self._key)

    def summary(self) -> Summary:
        """Return the stored summary. Its `through` attribute is the last turn that it covers."""
        return self._runtime.services.sessions.get_summary(self._key)

    def facts(self) -> list[Fact]:
        """Return the exact values extracted from the session's messages, oldest first."""
        return self._runtime.services.sessions.list_facts(self._key)

    def recordings(self) -> list[dict[str, Any]]:
        """Return the contexts that were recorded under the `debug` setting, oldest first."""
        return self._runtime.services.recordings.list_recordings(self._key)

    def policy(self) -> Policy:
        """Return the effective policy, resolved from the settings, the tenant and the session."""
        return self._runtime.services.scope_settings.get_policy(self._key)

    def configure(self, /, **changes: Any) -> dict[str, Any]:
        """Update the session's stored policy.

        Args:
            **changes: Fields of `Policy`. None unsets a field. Pass none to read the stored fields.

        Returns:
            All fields that are set.

        Raises:
            InputError: A field is unknown or its value is invalid.
        """
        return self._runtime.services.scope_settings.configure_session(self._key, changes)

    def tag(self, *tags: str) -> None:
        """Add `tags` to the session, creating it if necessary."""
        self._runtime.services.scope_settings.add_tags(self._key, tags)

    def untag(self, *tags: str) -> None:
        """Remove `tags` from the session. Tags that it does not have are ignored."""
        self._runtime.services.scope_settings.remove_tags(self._key, tags)

    def anchor(self, message_id: str, anchored: bool = True) -> None:
        """Set whether the message `message_id` stays in prompts after it leaves the window.

        Raises:
            NotFoundError: The session or the message does not exist.
        """
        self._runtime.services.messages.set_anchor(self._key, message_id, anchored=anchored)

    def edit(self, message_id: str, content: str | list[Any]) -> Message:
        """Replace the content of the message `message_id`, and return it. Its id, turn and time are kept.

        Raises:
            NotFoundError: The session or the message does not exist.
        """
        return self._runtime.services.messages.edit_message(self._key, message_id, content)

    def undo(self) -> Message | None:
        """Delete and return the last message, or return None if the session has none."""
        return self._runtime.services.messages.pop_last_message(self._key)

    def archive_messages(self, message_ids: Iterable[str]) -> None:
        """Move replaced messages to the archive, where they are kept but never searched or put in a prompt.

        Raises:
            NotFoundError: The session or one of the messages does not exist. Nothing is moved.
        """
        self._runtime.services.messages.archive_messages(self._key, message_ids)

    @property
    def archive(self) -> Session:
        """The session that holds this session's archived messages."""
        return Session(self._runtime, self._key.tenant, self._key.user, get_archive_id(self.id))

    def forget_message(self, message_id: str) -> None:
        """Permanently delete the message `message_id`.

        Raises:
            NotFoundError: The session or the message does not exist.
        """
        self._runtime.services.erasure.erase_message(self._key, message_id)

    def forget(self) -> None:
        """Permanently delete the session and its archive."""
        self._runtime.services.erasure.erase_sources(self._scope_name, [self.id, get_archive_id(self.id)])
