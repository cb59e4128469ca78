"""The stage of the embedding job that stores the profile statements of pending messages."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from memory_engine.core.errors import ModelError
from memory_engine.extraction.profile.statement import Statement
from memory_engine.models.embedder import Embedder
from memory_engine.services.profile_derivation import MessageBatch, ProfileDeriver, read_message_batch
from memory_engine.services.profile_store import ProfileCache, insert_statements
from memory_engine.storage import meta, profile, scopes
from memory_engine.storage.database import Database

logger = logging.getLogger(__name__)

_BATCH_SIZE = 128
_ATTEMPT_COUNT = 2


class ProfileStage:
    """Runs under the embedding job's lease, so that it reuses the vectors of one-sentence messages."""

    def __init__(self, database: Database, deriver: ProfileDeriver, cache: ProfileCache) -> None:
        self._database = database
        self._deriver = deriver
        self._cache = cache

    def process_batch(self, scope_id: int, expected_spec: str | None, embedder: Embedder | None) -> None:
        """Store the statements of the next pending messages, unless the batch became stale meanwhile."""
        with self._database.read_transaction() as connection:
            sessions = profile.list_pending_sessions(connection, scope_id, _BATCH_SIZE)
            if not sessions or (initial_scope := scopes.get_scope(connection, scope_id)) is None:
                return
            start_turns = {session: session.profile_through for session in sessions}
            batch = read_message_batch(connection, start_turns, _BATCH_SIZE)
            stored = self._cache.load_stored(connection, initial_scope)
        statements = self._derive_statements(scope_id, stored.statements, batch, embedder)
        with self._database.write_transaction() as connection:
            stored_spec = meta.get_with_shared_lock(connection, "embedder")
            scope = scopes.increment_revision(connection, scope_id)
            if scope is None or scope.epoch != initial_scope.epoch or stored_spec != expected_spec:
                return
            if profile.list_statements(connection, scope_id, stored.last_row_id):
                return  # the lease expired, and another process stored a batch
            insert_statements(connection, scope_id, stored, statements)
            for session, turn in batch.progress.items():
                if turn > session.profile_through:
                    # Findings that an LLM delivered since the read leave the session pending.
                    findings = profile.list_llm_findings(
                        connection, session.id, session.profile_through, turn
                    )
                    if all(batch.findings.get(seq) == texts for seq, texts in findings.items()):
                        profile.set_progress(connection, session.id, turn)

    def _derive_statements(
        self, scope_id: int, known: Sequence[Statement], batch: MessageBatch, embedder: Embedder | None
    ) -> list[Statement]:
        """Raise `ModelError` if the embedder is down. If it fails only on this batch, do without it."""
        if embedder:
            for _ in range(_ATTEMPT_COUNT):
                with suppress(ModelError):
                    return self._deriver.derive_statements(scope_id, known, batch, embedder)
                embedder.check_health()
            logger.warning("The embedder failed on a sentence, so its batch was classified by words alone.")
        return self._deriver.derive_statements(scope_id, known, batch, None)
