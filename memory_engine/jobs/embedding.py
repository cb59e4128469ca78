"""The job that embeds passages and groups them into chunks."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

from memory_engine.core.settings import Settings
from memory_engine.index.chunker import Chunker, EmbeddedPassage
from memory_engine.index.passage_embedding import EMPTY_VECTOR, check_dimension, embed_passages
from memory_engine.jobs.profile import ProfileStage
from memory_engine.models.embedder import Embedder
from memory_engine.models.registry import ModelRegistry
from memory_engine.models.spec import EmbedderSpec
from memory_engine.services.passage_upgrade import list_upgrade_batches, upgrade_next_batch
from memory_engine.services.protocols import JobName
from memory_engine.storage import meta, passages, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.jobs import EMBEDDING_QUEUE, list_pending_embedding_batches
from memory_engine.storage.passages import PassageRow, Vector
from memory_engine.text.titles import prepend_heading_path

_BATCH_SIZE = 64


class EmbeddingJob:
    """Embeds and chunks one scope's pending passages per batch, and updates its profile."""

    name = JobName.EMBEDDING
    stall_timeout_seconds = math.inf  # this process acquires the lease of a stalled one when it expires

    def __init__(
        self, database: Database, models: ModelRegistry, settings: Settings, profile: ProfileStage
    ) -> None:
        self._profile = profile
        self._database = database
        self._models = models
        self._settings = settings

    def list_pending_batches(self) -> set[int]:
        with self._database.connect_autocommit() as connection:
            stored_spec = meta.get_value(connection, "embedder")
            if stored_spec and not self._models.get_embedder_name(stored_spec):
                return list_upgrade_batches(connection)  # this process is keyword-only and cannot embed
            return list_upgrade_batches(connection) | list_pending_embedding_batches(connection)

    def run_batch(self) -> bool:
        has_upgraded = upgrade_next_batch(self._database)
        scope_id = EMBEDDING_QUEUE.find_next_scope(self._database)
        if scope_id is None:
            return has_upgraded
        with self._database.connect_autocommit() as connection:
            stored_spec = meta.get_value(connection, "embedder")
        embedder = self._models.get_embedder(stored_spec)
        if stored_spec and not embedder:
            return has_upgraded
        chunker = Chunker.from_embedder(self._settings, embedder)
        if embedder and not (stored_spec and EmbedderSpec.parse_stored(stored_spec).is_complete):
            stored_spec = self._record_spec(embedder.spec.model_dump_json(), stored_spec)
        with EMBEDDING_QUEUE.acquire_lease(self._database, scope_id) as is_acquired:
            if is_acquired:
                self._index_batch(scope_id, stored_spec, embedder, chunker)
        return True

    def _record_spec(self, spec: str, stored_spec: str | None) -> str:
        """Store the serialized `spec` unless another process has replaced `stored_spec`, and return `spec`.

        A store's first spec requeues the passages that were chunked without a model.
        """
        with self._database.write_transaction() as connection:
            if stored_spec:  # store format 1 recorded only the name
                meta.compare_and_swap(connection, "embedder", stored_spec, spec)
            # A concurrent process blocks on this insert until the transaction commits.
            elif not meta.get_or_insert(connection, "embedder", ""):
                passages.reset_embeddings(connection, spec, is_first=True)
        return spec

    def _index_batch(
        self, scope_id: int, expected_spec: str | None, embedder: Embedder | None, chunker: Chunker
    ) -> None:
        with self._database.read_transaction() as connection:
            if (initial_scope := scopes.get_scope(connection, scope_id)) is None:
                return
            rows = passages.list_passages_to_chunk(connection, initial_scope, _BATCH_SIZE)
            source_groups = [list(group) for _, group in groupby(rows, lambda row: row.source_id)]
            open_chunks = [passages.get_previous_chunk(connection, group[0]) for group in source_groups]
            content_hashes = (row.content_hash for group in (rows, *open_chunks) for row in group)
            stored_vectors = passages.read_vectors(connection, scope_id, content_hashes)
            titles = sources.get_titles(connection, {row.source_id for row in rows if row.block_location})
        # Passages go first, so that searches work sooner and a flush outlasts the rechunking after an edit.
        if len(rows) < _BATCH_SIZE:
            self._profile.process_batch(scope_id, expected_spec, embedder)
        text_by_hash = {
            row.content_hash: prepend_heading_path(row.text, titles.get(row.source_id), row.block_location)
            for row in rows
            if row.content_hash not in stored_vectors
        }
        new_vectors: dict[int, Vector] = {}
        if embedder and text_by_hash:
            vectors = embed_passages(embedder, scope_id, list(text_by_hash.values()), isolate_failures=True)
            new_vectors = dict(zip(text_by_hash, vectors, strict=True))
        chunk_by_passage: dict[int, int] = {}
        for open_chunk, group in zip(open_chunks, source_groups, strict=True):
            chunk_by_passage |= _compute_chunk_ids(chunker, open_chunk, group, stored_vectors | new_vectors)
        with self._database.write_transaction() as connection:
            stored_spec = meta.get_with_shared_lock(connection, "embedder")
            if (scope := scopes.increment_revision(connection, scope_id)) is None:
                return
            # An edit, a deletion or a change of model since the read makes the batch stale.
            if chunk_by_passage and scope.epoch == initial_scope.epoch and stored_spec == expected_spec:
                for dimension in {len(vector) for vector in new_vectors.values()} - {0}:
                    store_dimension = int(meta.get_or_insert(connection, "dimension", str(dimension)))
                    check_dimension(dimension, store_dimension)
                passages.write_vectors(connection, scope, new_vectors)
                passages.assign_chunks(connection, scope, rows, chunk_by_passage)
            EMBEDDING_QUEUE.reschedule_scope(connection, scope_id)


def _compute_chunk_ids(
    chunker: Chunker,
    open_chunk: Sequence[PassageRow],
    rows: Sequence[PassageRow],
    vector_by_hash: Mapping[int, Vector],
) -> dict[int, int]:
    """Return the chunk id of each passage in `rows`, which follow `open_chunk` in one source."""
    chunk = [EmbeddedPassage(row, vector_by_hash.get(row.content_hash, EMPTY_VECTOR)) for row in open_chunk]
    chunk_by_passage = {}
    for row in rows:
        passage = EmbeddedPassage(row, vector_by_hash.get(row.content_hash, EMPTY_VECTOR))
        chunk = [*chunk, passage] if chunker.should_extend_chunk(chunk, passage) else [passage]
        chunk_by_passage[row.id] = chunk[0].row.id
    return chunk_by_passage
