"""The inputs of context assembly: the session state and the request."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from memory_engine.context.steps import Step
from memory_engine.core.messages import Message
from memory_engine.core.results import Live, Summary, SummaryLine
from memory_engine.extraction.fact_index import FactIndex, IndexedFact
from memory_engine.text.excerpts import get_content_terms


@dataclass(frozen=True)
class SessionState:
    """A snapshot of a session.

    `recent_messages` is a suffix of the session that exceeds the budget, or all of it if `is_complete`.
    `earlier_tokens` is the token count of the messages before it, which only the cache layout reads.
    """

    session: str
    recent_messages: tuple[Message, ...] = ()
    rounds: tuple[list[Step], ...] = ()
    is_complete: bool = True
    earlier_tokens: int = 0
    system: Message | None = None
    anchors: tuple[Message, ...] = ()
    summary: Summary = field(default_factory=Summary)
    fact_index: FactIndex = field(default_factory=FactIndex)
    explicit_facts: tuple[IndexedFact, ...] = ()
    degraded: tuple[str, ...] = ()

    @property
    def last_turn(self) -> int:
        return self.recent_messages[-1].turn if self.recent_messages else 0

    @cached_property
    def summary_terms(self) -> dict[SummaryLine, frozenset[str]]:
        return {line: get_content_terms(line.text) for line in self.summary.lines}


@dataclass(frozen=True)
class ContextRequest:
    """The arguments of a context call. `now` is in the user's time zone."""

    question: Message | None
    now: datetime
    system: str | None = None
    live: tuple[Live, ...] = ()
    has_other_sources: bool = False
    """Whether the user has other sessions or documents."""
    loop_tokens: int = 0
    """The tokens to leave unused for a tool loop that is in progress."""
    before_seq: int | None = None
    """If set, only text that was stored before the message with this `seq` is recalled."""
