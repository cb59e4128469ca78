"""Derivation of facts and summaries from messages, shared by the session job and by reads."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from memory_engine.core.messages import Message
from memory_engine.core.results import Fact, Summary
from memory_engine.core.settings import Settings
from memory_engine.extraction import extractive_summary, llm_summary
from memory_engine.extraction.facts import extract_facts, extract_llm_facts, load_tracker_state
from memory_engine.models.counters import TokenCounter
from memory_engine.models.llm import Llm
from memory_engine.storage.entries import Transcript
from memory_engine.storage.sources import SummaryCheckpoint

_LLM_MESSAGE_OVERHEAD_TOKENS = 6


class ExtractionResult(NamedTuple):
    """Extracted facts, and the tracker state and turn from which the next extraction continues."""

    facts: list[Fact]
    tracker_state: str
    last_turn: int


class SessionDeriver:
    """Computes facts and summaries, and stores nothing. Reads pass no `llm`, so they never wait for one."""

    def __init__(self, settings: Settings, count_tokens: TokenCounter) -> None:
        self._fact_patterns = settings.fact_patterns
        self._llm_input_tokens = settings.llm_input_tokens
        self._count_tokens = count_tokens

    def load_tracker_state(self, checkpoint: SummaryCheckpoint, transcript: Transcript) -> str:
        """Return the entity tracker's state at `checkpoint`, recomputed from `transcript` after an edit."""
        return load_tracker_state(checkpoint, transcript, self._fact_patterns)

    def extract_facts(
        self, messages: Sequence[Message], tracker_state: str, previous_turn: int, llm: Llm | None = None
    ) -> ExtractionResult:
        """Extract the facts of `messages`, which follow `previous_turn`. An `llm` adds to the rules' facts."""
        facts, tracker_state = extract_facts(messages, tracker_state, self._fact_patterns)
        if llm:
            user_messages = (message for message in messages if message.effective_role == "user")
            facts += [fact for message in user_messages for fact in extract_llm_facts(message, facts, llm)]
        return ExtractionResult(facts, tracker_state, messages[-1].turn if messages else previous_turn)

    def update_summary(
        self, summary: Summary, messages: Sequence[Message], llm: Llm | None = None
    ) -> Summary:
        """Return `summary` extended with `messages`.

        With an `llm`, only the first messages that fit in `llm_input_tokens` (at least one) are added, so
        that the caller saves each call's result before a later call can fail.
        """
        if not (llm and messages):
            return extractive_summary.update_summary(summary, messages)
        totals = accumulate(message.tokens + _LLM_MESSAGE_OVERHEAD_TOKENS for message in messages)
        batch = list(messages[: max(1, sum(total <= self._llm_input_tokens for total in totals))])
        facts, _ = extract_facts(batch, "", self._fact_patterns)
        return llm_summary.update_summary(
            summary, batch, facts, llm, self._count_tokens, self._llm_input_tokens
        )
