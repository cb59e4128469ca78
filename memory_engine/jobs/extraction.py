"""The fact extraction stage of the session job."""

from dataclasses import dataclass

from memory_engine.core.messages import Message
from memory_engine.models.llm import Llm
from memory_engine.services.derivation import ExtractionResult, SessionDeriver
from memory_engine.storage.entries import Transcript
from memory_engine.storage.sources import SummaryCheckpoint

_BATCH_SIZE = 200
_LLM_BATCH_SIZE = 4


@dataclass(frozen=True)
class ExtractionBatch:
    """The next messages of a session to extract facts from."""

    deriver: SessionDeriver
    messages: list[Message]
    tracker_state: str
    previous_turn: int
    llm: Llm | None

    def extract_facts(self) -> ExtractionResult:
        """Return the batch's facts. It may call the LLM, so call it outside a transaction."""
        return self.deriver.extract_facts(self.messages, self.tracker_state, self.previous_turn, self.llm)


def read_extraction_batch(
    deriver: SessionDeriver, transcript: Transcript, checkpoint: SummaryCheckpoint, llm: Llm | None
) -> ExtractionBatch:
    """Read the oldest messages after `checkpoint`. With an `llm` the batch is small, as each costs a call."""
    messages = transcript.list_oldest(
        _LLM_BATCH_SIZE if llm else _BATCH_SIZE, after_turn=checkpoint.last_extracted_turn
    )
    tracker_state = deriver.load_tracker_state(checkpoint, transcript)
    return ExtractionBatch(deriver, messages, tracker_state, checkpoint.last_extracted_turn, llm)
