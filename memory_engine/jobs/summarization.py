"""The summarization stage of the session job."""

from dataclasses import dataclass

from memory_engine.core.messages import Message
from memory_engine.core.policy import Policy
from memory_engine.core.results import Summary
from memory_engine.models.llm import Llm
from memory_engine.services.derivation import SessionDeriver
from memory_engine.storage.entries import Transcript

_BATCH_SIZE = 200


@dataclass(frozen=True)
class SummarizationBatch:
    """The next messages of a session to add to `summary`."""

    deriver: SessionDeriver
    messages: list[Message]
    summary: Summary
    llm: Llm | None

    def update_summary(self) -> Summary:
        """Return the updated summary. It may call the LLM, so call it outside a transaction."""
        return self.deriver.update_summary(self.summary, self.messages, self.llm)

    def is_complete(self, summary: Summary) -> bool:
        """Return whether `summary` covers every message of the session that is due for summarization."""
        last_turn = self.messages[-1].turn if self.messages else 0
        return len(self.messages) < _BATCH_SIZE and summary.through >= last_turn


def read_summarization_batch(
    deriver: SessionDeriver, transcript: Transcript, summary: Summary, policy: Policy, llm: Llm | None
) -> SummarizationBatch:
    """Read the messages after `summary`, except the last `policy.raw_rounds` rounds.

    The batch is empty until the unsummarized messages reach the token or round threshold of `policy`.
    """
    pending_messages = transcript.list_oldest(_BATCH_SIZE, after_turn=summary.through)
    is_due = (
        len(pending_messages) == _BATCH_SIZE
        or sum(message.tokens for message in pending_messages) >= policy.summary_trigger_tokens
        or sum(message.effective_role == "user" for message in pending_messages)
        >= policy.summary_after_rounds
    )
    round_starts = transcript.list_latest_by_role("user", policy.raw_rounds) if is_due else []
    end_turn = round_starts[0].turn if round_starts else 0
    messages = [message for message in pending_messages if message.turn < end_turn]
    return SummarizationBatch(deriver, messages, summary, llm)
