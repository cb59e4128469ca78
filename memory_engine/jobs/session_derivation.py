"""The job that runs fact extraction and summarization on each changed session.

The two stages share one queue and one versioned checkpoint, so their results commit together.
"""

import math
from typing import NamedTuple

from sqlalchemy import Connection

from memory_engine.core.errors import ModelError
from memory_engine.core.results import Fact
from memory_engine.core.settings import Settings
from memory_engine.jobs.extraction import ExtractionBatch, read_extraction_batch
from memory_engine.jobs.summarization import SummarizationBatch, read_summarization_batch
from memory_engine.models.llm import Llm
from memory_engine.services.derivation import SessionDeriver
from memory_engine.services.protocols import JobName
from memory_engine.services.request_context import SessionKey, read_request_context
from memory_engine.storage import facts, profile, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript
from memory_engine.storage.jobs import SESSION_QUEUE, list_pending_session_batches
from memory_engine.storage.sources import Source, SummaryCheckpoint

_MODES_WITH_SUMMARY = ("summary", "retrieval", "auto")


class _SessionBatch(NamedTuple):
    source: Source
    checkpoint: SummaryCheckpoint
    extraction: ExtractionBatch
    summarization: SummarizationBatch


class SessionDerivationJob:
    """Updates the stored facts and summary of one session per batch."""

    name = JobName.SESSION_DERIVATION
    stall_timeout_seconds = math.inf  # this process acquires the lease of a stalled one when it expires

    def __init__(
        self, database: Database, settings: Settings, deriver: SessionDeriver, llm: Llm | None
    ) -> None:
        self._database = database
        self._settings = settings
        self._deriver = deriver
        self._llm = llm

    def list_pending_batches(self) -> set[int]:
        with self._database.connect_autocommit() as connection:
            return list_pending_session_batches(connection)

    def run_batch(self) -> bool:
        scope_id = SESSION_QUEUE.find_next_scope(self._database)
        if scope_id is None:
            return False
        with SESSION_QUEUE.acquire_lease(self._database, scope_id) as is_acquired:
            if is_acquired:
                self._process_next_session(scope_id)
        return True

    def _process_next_session(self, scope_id: int) -> None:
        with self._database.read_transaction() as connection:
            batch = self._read_batch(connection, scope_id)
        if batch is None:
            with self._database.write_transaction() as connection:
                if scopes.increment_revision(connection, scope_id):
                    SESSION_QUEUE.reschedule_scope(connection, scope_id)
            return
        extracted = batch.extraction.extract_facts()
        summary, summary_error = batch.checkpoint.summary, None
        try:
            summary = batch.summarization.update_summary()
        except ModelError as error:
            summary_error = error  # raised after the facts are saved
        is_complete = extracted.last_turn >= batch.source.last_turn and batch.summarization.is_complete(
            summary
        )
        checkpoint = SummaryCheckpoint(
            summary, extracted.last_turn, extracted.tracker_state, batch.checkpoint.version
        )
        self._save_batch(scope_id, batch, checkpoint, extracted.facts, is_complete=is_complete)
        if summary_error:
            raise summary_error

    def _read_batch(self, connection: Connection, scope_id: int) -> _SessionBatch | None:
        scope = scopes.get_scope(connection, scope_id)
        source = scope and sources.find_next_to_summarize(connection, scope)
        checkpoint = source and sources.read_checkpoint(connection, source.id)
        if not (source and checkpoint):
            return None
        scope_name = scopes.get_scope_name(connection, scope_id)
        key = SessionKey(scope_name.tenant, scope_name.user, source.name)
        policy = read_request_context(connection, self._settings, key).policy
        # A session whose prompts contain no summary is never sent to the LLM.
        llm = self._llm if policy.mode in _MODES_WITH_SUMMARY else None
        extraction_llm = llm if self._settings.llm_facts else None
        transcript = Transcript(connection, source.id, source.name)
        return _SessionBatch(
            source,
            checkpoint,
            read_extraction_batch(self._deriver, transcript, checkpoint, extraction_llm),
            read_summarization_batch(self._deriver, transcript, checkpoint.summary, policy, llm),
        )

    def _save_batch(
        self,
        scope_id: int,
        batch: _SessionBatch,
        checkpoint: SummaryCheckpoint,
        new_facts: list[Fact],
        *,
        is_complete: bool,
    ) -> None:
        """Save the results unless the stored checkpoint changed since the read, and end the lease."""
        source = batch.source
        with self._database.write_transaction() as connection:
            if scopes.increment_revision(connection, scope_id) is None:
                return
            if checkpoint == batch.checkpoint or sources.save_checkpoint(connection, source.id, checkpoint):
                ordered_facts = sorted(new_facts, key=lambda fact: fact.turn or 0)
                facts.insert_facts(connection, scope_id, source.id, ordered_facts)
                if turns := [fact.turn or 0 for fact in ordered_facts if fact.kind == profile.LLM_FACT_KIND]:
                    profile.requeue_from_turn(connection, scope_id, source.id, turns[0])
                if is_complete:
                    sources.mark_summarized(connection, source)
            SESSION_QUEUE.reschedule_scope(connection, scope_id)
