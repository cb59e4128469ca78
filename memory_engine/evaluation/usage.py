"""Usage statistics: how many messages leave the window, and how far back recall reaches."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import quantiles
from typing import NamedTuple

from memory_engine import BudgetError, Memory, Message, Session

_MAX_SESSIONS = 100
_MAX_MESSAGES_PER_SESSION = 2000
_MIN_RECALLS = 10
_MESSAGE_OVERHEAD_TOKENS = 8


class RecallDistance(NamedTuple):
    """The smallest window that would have contained a recalled turn."""

    rounds: int
    tokens: int


@dataclass(frozen=True)
class Usage:
    """Statistics of a sample of sessions. The field names are keys of `stats --json`."""

    sessions: int
    trimmed_sessions: int
    trimmed_messages: int
    questions: int
    recalls: int
    reach: dict[str, RecallDistance]
    """Recall distance by percentile. Empty if fewer than `_MIN_RECALLS` questions had a hit."""

    @property
    def suggested_window(self) -> RecallDistance | None:
        """The window that covers 80% of recalled turns, leaving the rest to retrieval."""
        return self.reach.get("p80")


def iter_sessions(memory: Memory, tenant: str | None, user: str | None) -> Iterator[Session]:
    """Yield the sessions of `tenant` and `user`. None selects all tenants or all users."""
    for tenant_handle in map(memory.tenant, [tenant] if tenant else memory.tenants()):
        for user_handle in map(tenant_handle.user, [user] if user else tenant_handle.users()):
            yield from (user_handle.session(info.id) for info in user_handle.sessions())


def measure_usage(sessions: Sequence[Session], questions: int = 100) -> Usage:
    """Compute usage from a seeded sample of `sessions` and up to `questions` recent user messages."""
    sample = random.Random(0).sample
    messages_by_session = {
        session: session.messages(last=_MAX_MESSAGES_PER_SESSION)
        for session in sample(sessions, min(len(sessions), _MAX_SESSIONS))
    }
    sampled_questions = [
        (session, index)
        for session, messages in messages_by_session.items()
        for index, message in enumerate(messages)
        if index and message.effective_role == "user"
    ]
    sampled_questions = sample(sampled_questions, min(len(sampled_questions), questions))
    distances = [
        distance
        for session, index in sampled_questions
        if (distance := _measure_recall_distance(session, messages_by_session[session][: index + 1]))
    ]
    trimmed_counts = [
        _count_trimmed_messages(session, messages) for session, messages in messages_by_session.items()
    ]
    return Usage(
        len(messages_by_session),
        sum(map(bool, trimmed_counts)),
        sum(trimmed_counts),
        len(sampled_questions),
        len(distances),
        _compute_percentiles(distances),
    )


def _count_trimmed_messages(session: Session, recent_messages: Sequence[Message]) -> int:
    """Return the number of messages that are outside the session's window."""
    if (info := session.info()) is None:
        return 0
    retained_count = sum(message.is_system for message in recent_messages)
    with suppress(BudgetError):
        retained_count += len(session.context(max_hits=0, overflow="drop_oldest").window_turns)
    return info.messages - retained_count


def _measure_recall_distance(session: Session, messages: Sequence[Message]) -> RecallDistance | None:
    """Return the distance from the last of `messages` to its top hit, or None if there is no hit."""
    *earlier_messages, question = messages
    hits = session.search(question.text, limit=1, unit="message", before_turn=question.turn, now=question.at)
    if not hits:
        return None
    messages_since_hit = [
        message for message in earlier_messages if message.turn >= hits[0].turns[0] and not message.is_system
    ]
    rounds = 1 + sum(message.effective_role == "user" for message in messages_since_hit[1:])
    return RecallDistance(
        rounds, sum(message.tokens + _MESSAGE_OVERHEAD_TOKENS for message in messages_since_hit)
    )


def _compute_percentiles(distances: Sequence[RecallDistance]) -> dict[str, RecallDistance]:
    if len(distances) < _MIN_RECALLS:
        return {}
    rounds, tokens = (quantiles(values, n=100, method="inclusive") for values in zip(*distances, strict=True))
    return {
        f"p{percent}": RecallDistance(round(rounds[percent - 1]), round(tokens[percent - 1]))
        for percent in (50, 80, 95)
    }
