"""The handle for one model call by a client that keeps its own list of messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from memory_engine.api.session import Session
from memory_engine.api.user import User
from memory_engine.core.messages import Message
from memory_engine.services.request_context import SessionKey


class ResentHistory:
    """A client's messages, matched by content with a stored session.

    The client may send its whole history, the end of it, or only the new message. Construction archives the
    stored messages that the client has replaced, and stores the finished rounds that are new.

    Args:
        owner: The session, or a user if the session is to be found by content or created.
        messages: The client's messages, in OpenAI's or Anthropic's format. System messages are not stored.
        store: Whether anything may be written.
        is_complete: Whether `messages` always starts at the first message of the conversation. A single
            message then replaces the conversation instead of continuing it.
        previous_reply_id: The `reply_id` of the reply that `messages` follows, if the provider keeps the history.

    Attributes:
        session: The matched session.

    Raises:
        InputError: A message is invalid.
    """

    def __init__(
        self,
        owner: User | Session,
        messages: Sequence[Mapping[str, Any]],
        *,
        store: bool = True,
        is_complete: bool = False,
        previous_reply_id: str | None = None,
    ) -> None:
        self._runtime, self._is_writable = owner._runtime, store
        tenant, user, _ = owner._scope_name
        self._match = self._runtime.services.history.match_history(
            SessionKey(tenant, user, owner._session or ""),
            messages,
            is_complete=is_complete,
            previous_reply_id=previous_reply_id,
            is_writable=store,
        )
        self.session = Session(self._runtime, *self._match.key)

    @property
    def roles(self) -> list[str]:
        """The effective role of each message: system, user, assistant or tool."""
        return [fingerprint.role for fingerprint in self._match.fingerprints]

    @property
    def turns(self) -> Mapping[int, int]:
        """The turn of each message that is stored, by its index in `messages`."""
        return self._match.turns

    @property
    def first_resent_turn(self) -> int:
        """The turn from which the client has sent every stored message."""
        return self._match.first_resent_turn

    @property
    def replaced_turn(self) -> int | None:
        """The first replaced turn that is still in the session because `store` is false, or None."""
        return self._match.replaced_turn

    @property
    def round_prefix(self) -> Sequence[Message]:
        """The stored start of the current round, if `messages` has no user message."""
        return self._match.round_prefix

    def list_preceding_rounds(self) -> list[Message]:
        """Return the messages of the latest requests that, like this one, named no session and had no history."""
        return self._runtime.services.history.list_preceding_rounds(self._match)

    def store_replies(self, replies: Sequence[Mapping[str, Any]], reply_id: str | None = None) -> None:
        """Store the current round and `replies` atomically. `reply_id` is the provider's id of the response."""
        if self._is_writable:
            self._runtime.services.history.store_round(self._match, replies, reply_id)
