"""The window of the cache layout, whose start moves in large steps so that providers' prompt caches hit."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from memory_engine.context.state import SessionState
from memory_engine.context.steps import MESSAGE_OVERHEAD_TOKENS, Step
from memory_engine.core.policy import Policy

_FRONT_SHARE = 0.5  # of the summary's share; the front cannot select by relevance
# The tail as a part of the recall's share, and a trim as a part of the window. Even a small trim of short
# messages lasts many turns. Their window then stays nearly full, so recall needs a larger tail.
_LONG_MESSAGE_SHARES = (0.5, 0.8)
_SHORT_MESSAGE_SHARES = (0.8, 0.3)
_MAX_SHORT_MESSAGE_SHARE = 0.01  # of the budget, for the mean message of the session


class CacheBudgets(NamedTuple):
    """Token limits that do not depend on the question, so that they are the same on every turn."""

    summary: int
    window: int
    trim: int

    @classmethod
    def from_policy(
        cls,
        policy: Policy,
        state: SessionState,
        available_tokens: int,
        *,
        has_summary: bool,
        has_recall: bool,
        has_live: bool,
    ) -> Self:
        """Divide `available_tokens`, which excludes the system prompt but not the question."""
        session_tokens = state.earlier_tokens + sum(
            message.tokens + MESSAGE_OVERHEAD_TOKENS for message in state.recent_messages
        )
        has_short_messages = session_tokens < state.last_turn * policy.token_budget * _MAX_SHORT_MESSAGE_SHARE
        tail_share, trim_share = _SHORT_MESSAGE_SHARES if has_short_messages else _LONG_MESSAGE_SHARES
        shares, tokens_per_share = policy.shares, available_tokens / policy.shares.total
        summary = int(tokens_per_share * shares.summary * _FRONT_SHARE * has_summary)
        tail = int(tokens_per_share * (shares.recall * tail_share * has_recall + shares.live * has_live))
        window = min(available_tokens - summary - tail, policy.window_tokens or available_tokens)
        return cls(summary, window, max(1, int(window * trim_share)))


def list_window_starts(state: SessionState, rounds: Sequence[Sequence[Step]], trim_tokens: int) -> set[int]:
    """Return the turns at which the window may start.

    A round qualifies if the session's running token count has crossed a multiple of `trim_tokens` since the
    previous round began. That depends only on the messages before it, so every process agrees on it.
    """
    first_turns = {steps[0].turn for steps in rounds}
    starts = {rounds[0][0].turn} if rounds and state.is_complete else set()
    offset, previous_interval = state.earlier_tokens, None
    for message in state.recent_messages:
        if message.turn in first_turns:
            if previous_interval not in (None, offset // trim_tokens):
                starts.add(message.turn)
            previous_interval = offset // trim_tokens
        offset += message.tokens + MESSAGE_OVERHEAD_TOKENS
    return starts
