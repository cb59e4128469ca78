"""Store-wide operations: consistency checks, reindexing, expiry and backup."""

import logging
import os
import time
from itertools import batched

from memory_engine.core.errors import ChromaError, InputError
from memory_engine.core.settings import Settings
from memory_engine.core.times import TimeLike, parse_time, parse_timezone
from memory_engine.extraction.classifier_loading import load_classifier
from memory_engine.index.chroma import ChunkIndex
from memory_engine.models.embedder import Embedder, EmbedFunction
from memory_engine.models.registry import ModelRegistry
from memory_engine.services.erasure import ErasureService
from memory_engine.services.expiry import ExpiryService
from memory_engine.services.store_directory import contains_store, prepare_store_directory
from memory_engine.storage import index_queue, integrity, meta, passages, scopes
from memory_engine.storage.database import Database
from memory_engine.text.spelling import load_dictionary

logger = logging.getLogger(__name__)

_SCOPES_PER_TRANSACTION = 20


class MaintenanceService:
    """Implements the maintenance methods of `Memory`."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        models: ModelRegistry,
        chunk_index: ChunkIndex | None,
        erasure: ErasureService,
        expiry: ExpiryService,
    ) -> None:
        self._database = database
        self._settings = settings
        self._models = models
        self._chunk_index = chunk_index
        self._erasure = erasure
        self._expiry = expiry

    def get_stored_spec(self) -> str | None:
        """Return the serialized `EmbedderSpec` of the store's vectors, or None."""
        with self._database.connect_autocommit() as connection:
            return meta.get_value(connection, "embedder")

    def load_models(self) -> None:
        """Download, load and calibrate the embedder, and load the reranker and the spelling dictionary."""
        if embedder := self._models.get_embedder(self.get_stored_spec()):
            embedder.calibrate_similarity()
            embedder.embed_queries(["Load the tokenizer."])  # calibration uses stored probe vectors
        load_classifier(embedder, self._settings.model_cache)
        self._models.get_cross_encoder()
        load_dictionary()

    def expire_sessions(self, now: TimeLike | None) -> int:
        """Erase the sessions that are expired at `now`, and return their count."""
        if now is None:
            timestamp = time.time()
        else:
            timestamp = parse_time("now", now, parse_timezone(self._settings.timezone)).timestamp()
        expired_count = self._expiry.delete_expired_sessions(now=timestamp)
        self._erasure.vacuum_database()
        return expired_count

    def reindex_passages(self, embedder: str | Embedder | EmbedFunction | None) -> None:
        """Delete all vectors, and queue every passage for `embedder` (default: the current model)."""
        # A model that does not work fails here, before any vector is deleted.
        replacement = self._models.load_replacement(embedder, self.get_stored_spec())
        spec = replacement.spec.model_dump_json()
        with self._database.connect_autocommit() as connection:
            scope_ids = scopes.list_scope_ids(connection)
        # Short transactions limit how long writers wait. The last one covers what was embedded meanwhile.
        for batch in batched(scope_ids, _SCOPES_PER_TRANSACTION, strict=False):
            with self._database.write_transaction() as connection:
                passages.schedule_rechunking(connection, batch)
        with self._database.write_transaction() as connection:
            passages.reset_embeddings(connection, spec)
        self._models.set_embedder(replacement)

    def create_backup(self, directory: str | os.PathLike[str]) -> None:
        """Copy a consistent snapshot of the SQLite database into `directory`."""
        if self._settings.database_url:
            raise InputError("backup: database_url is set. Back up a PostgreSQL database with pg_dump.")
        if contains_store(directory):
            raise InputError(f"{directory}: already contains a store. Back up into a new directory.")
        self.expire_sessions(None)
        self._database.backup_to(prepare_store_directory(directory))

    def check_store(self, *, repair: bool) -> list[str]:
        """Return a description of each inconsistency in the database or the chunk index."""
        with self._database.connect_autocommit() as connection:
            if integrity_errors := integrity.check_integrity(connection):
                return [f"The database is corrupt; restore a backup: {line}" for line in integrity_errors]
        problems = self._check_vectors(repair=repair)
        if self._chunk_index:
            try:
                problems += self._check_chunk_index(self._chunk_index, repair=repair)
            except ChromaError as error:
                problems.append(f"The index cannot be read: {error}")
        return problems

    def _check_vectors(self, *, repair: bool) -> list[str]:
        with self._database.read_transaction() as connection:
            missing_by_scope = integrity.count_missing_vectors(connection)
        if not missing_by_scope:
            return []
        if repair:
            with self._database.write_transaction() as connection:
                passages.schedule_rechunking(connection, sorted(missing_by_scope), keep_vectors=True)
        return [f"Passages with no vector: {sum(missing_by_scope.values())}."]

    def _check_chunk_index(self, chunk_index: ChunkIndex, *, repair: bool) -> list[str]:
        with self._database.read_transaction() as connection:
            index_name = meta.get_value(connection, "index")
            if index_name is None or meta.get_value(connection, "index_outdated"):
                return []  # a build is pending
            ids_before, queued_ids = (
                integrity.list_indexable_chunks(connection),
                integrity.list_queued_chunks(connection),
            )
        if not chunk_index.client.try_acquire():
            logger.warning(
                "Another process has locked the Chroma directory, so only the database was checked."
            )
            return []
        indexed_ids = chunk_index.list_chunk_ids(index_name)
        with self._database.read_transaction() as connection:
            if meta.get_value(connection, "index") != index_name:
                return []
            # Only chunks that were unchanged both before and after the Chroma read are comparable.
            ids_after = integrity.list_indexable_chunks(connection)
            queued_ids = queued_ids | integrity.list_queued_chunks(connection)
        missing_ids = (ids_before & ids_after) - indexed_ids - queued_ids
        orphaned_ids = indexed_ids - ids_before - ids_after - queued_ids
        if not (missing_ids or orphaned_ids):
            return []
        if repair:
            with self._database.write_transaction() as connection:
                index_queue.request_rebuild(connection)
        return [
            f"Chunks missing from Chroma: {len(missing_ids)}. Orphaned chunks in Chroma: {len(orphaned_ids)}."
        ]
