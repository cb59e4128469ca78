"""Erasure of deleted vectors from embedded Chroma, which keeps them in its files.

The remaining chunks are copied into a staging directory, which then replaces the live one. The live index
keeps answering and receiving writes meanwhile, and later deletions wait for the next copy.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import batched

from memory_engine.core.errors import ChromaError, StoreError
from memory_engine.index.chroma import ChunkIndex, IndexedChunk, get_shard_name
from memory_engine.index.chroma_clients import EmbeddedChromaClient
from memory_engine.index.chunk_vectors import read_indexed_chunks
from memory_engine.storage import index_queue, meta
from memory_engine.storage.database import Database

logger = logging.getLogger(__name__)

_BATCH_SIZE = 128


@dataclass
class _Compaction:
    """A copy in progress. Each remaining batch is a shard name and the scope id of each of its chunks."""

    client: EmbeddedChromaClient
    last_erasure: int
    remaining_batches: list[tuple[str, dict[int, int]]]


class IndexCompactor:
    """Runs one compaction at a time. The caller must own the Chroma directory."""

    def __init__(self, database: Database, client: EmbeddedChromaClient) -> None:
        self._database = database
        self._client = client
        self._compaction: _Compaction | None = None

    def run_batch(self, index_name: str) -> bool:
        """Start, continue or finish a compaction, and return False if no erasure is pending."""
        with self._abort_on_error():
            if (compaction := self._compaction or self._start_compaction(index_name)) is None:
                return False
            self._compaction, staging_index = compaction, ChunkIndex(compaction.client)
            if compaction.remaining_batches:
                shard_name, scope_by_chunk = compaction.remaining_batches.pop()
                staging_index.update_shard(
                    shard_name, read_indexed_chunks(self._database, scope_by_chunk), ()
                )
                with self._database.write_transaction() as connection:
                    meta.set_value(connection, "index_compaction_time", repr(time.time()))
                return True
            if not staging_index.has_index(index_name):
                raise ChromaError("the staging directory of the chunk index was deleted")
            self._client.replace_with_staging(compaction.client)
            self._compaction = None
            with self._database.write_transaction() as connection:
                index_queue.complete_erasures(connection, compaction.last_erasure)
            return True

    def mirror_update(
        self, shard_name: str, chunks: Sequence[IndexedChunk], deleted_ids: Collection[int]
    ) -> None:
        """Apply an update of the live index to the staging index, if there is one."""
        if compaction := self._compaction:
            with self._abort_on_error():
                ChunkIndex(compaction.client).update_shard(shard_name, chunks, deleted_ids)

    def abort_compaction(self) -> None:
        """Delete the staging directory, including one that a crashed process left."""
        compaction, self._compaction = self._compaction, None
        if compaction:
            compaction.client.close()
        self._client.delete_staging()

    def close(self) -> None:
        """Delete the whole index if an erasure is pending, since no later process may run long enough."""
        with suppress(StoreError):
            with self._database.read_transaction() as connection:
                erasures = index_queue.list_pending_erasures(connection)
            if erasures and self._client.try_acquire():
                self.abort_compaction()
                self._client.delete_local_files()
                with self._database.write_transaction() as connection:
                    index_queue.request_rebuild(connection)
                    index_queue.complete_erasures(connection, erasures[-1])

    def _start_compaction(self, index_name: str) -> _Compaction | None:
        with self._database.read_transaction() as connection:
            if not (erasures := index_queue.list_pending_erasures(connection)):
                return None
            chunks = index_queue.list_all_chunks(connection)
        logger.info("Building the chunk index again without the erased vectors.")
        chunks_by_shard: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for scope_id, chunk_id in chunks:
            chunks_by_shard[get_shard_name(index_name, scope_id)].append((chunk_id, scope_id))
        batches = [
            (shard_name, dict(batch))
            for shard_name, shard_chunks in chunks_by_shard.items()
            for batch in batched(shard_chunks, _BATCH_SIZE, strict=False)
        ]
        self._compaction = _Compaction(self._client.open_staging(), erasures[-1], batches)
        ChunkIndex(self._compaction.client).create_index(index_name)
        return self._compaction

    @contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        """Discard the staging index if the block fails, since it may have missed a write."""
        try:
            yield
        except BaseException:
            self.abort_compaction()
            raise
