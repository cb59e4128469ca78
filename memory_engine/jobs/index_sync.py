"""The job that applies database changes to Chroma, and rebuilds a missing or outdated index."""

import logging
import math
import time
from contextlib import AbstractContextManager, nullcontext

from memory_engine.index.chroma import ChunkIndex, get_shard_name
from memory_engine.index.chunk_vectors import read_indexed_chunks
from memory_engine.jobs.index_compaction import IndexCompactor
from memory_engine.services.protocols import JobName
from memory_engine.storage import index_queue, meta
from memory_engine.storage.database import Database
from memory_engine.storage.leases import StoreLeaseRow, acquire_lease

logger = logging.getLogger(__name__)

_BATCH_SIZE = 128
_LOOKAHEAD_ROWS = 1024
_LOCK_OWNER_TIMEOUT_SECONDS = 30.0


class IndexSyncJob:
    """Drains the index queue into Chroma.

    Processes that share a Chroma server exclude each other with a lease of `lease_seconds`. Pass None for
    embedded Chroma, whose directory has a file lock and needs a `compactor`.
    """

    name = JobName.INDEX_SYNC

    def __init__(
        self,
        database: Database,
        chunk_index: ChunkIndex,
        lease_seconds: float | None,
        compactor: IndexCompactor | None = None,
    ) -> None:
        self._database = database
        self._chunk_index = chunk_index
        self._lease_seconds = lease_seconds
        self._compactor = compactor
        self._is_awaiting_owner = False
        self.stall_timeout_seconds = math.inf if lease_seconds else _LOCK_OWNER_TIMEOUT_SECONDS

    def list_pending_batches(self) -> set[int]:
        """Return an id for each batch in the queue and each erasure, or a single id for a pending rebuild."""
        index_name, is_outdated, queue_ids, erasures = self._read_state()
        if not (index_name or queue_ids):
            return set()
        batch_ids = {queue_id // _BATCH_SIZE for queue_id in (*queue_ids[::_BATCH_SIZE], *queue_ids[-1:])}
        batch_ids.update(-erasure for erasure in erasures)
        if not self._chunk_index.client.try_acquire():
            # The lock owner drains the queue, and this process never reads Chroma. It waits only for
            # deleted vectors to leave the files. That includes refilling a new index, whose files contain
            # uninitialized memory until the owner has scrubbed them.
            self._update_stall_timeout()
            if index_name and is_outdated:
                self._is_awaiting_owner = True
                return {hash(index_name)}
            self._is_awaiting_owner = bool(erasures or (self._is_awaiting_owner and batch_ids))
            return batch_ids if self._is_awaiting_owner else set()
        if index_name and not is_outdated:
            if self._chunk_index.has_index(index_name):
                return batch_ids
            with self._database.write_transaction() as connection:
                index_queue.request_rebuild(connection)
        return {hash(index_name)}

    def run_batch(self) -> bool:
        index_name, is_outdated, queue_ids, erasures = self._read_state()
        has_work = queue_ids or (index_name and is_outdated) or erasures
        if not (has_work and self._chunk_index.client.try_acquire()):
            return False
        with self._acquire_lease() as is_acquired:
            return is_acquired and self._sync_batch()

    def _read_state(self) -> tuple[str | None, bool, range, range]:
        """Return the index name, whether a rebuild was requested, the queue's ids and the pending erasures."""
        with self._database.read_transaction() as connection:
            return (
                meta.get_value(connection, "index"),
                bool(meta.get_value(connection, "index_outdated")),
                index_queue.get_id_range(connection),
                index_queue.list_pending_erasures(connection) if self._compactor else range(0),
            )

    def _update_stall_timeout(self) -> None:
        """Suspend the timeout while the owner's compaction advances, since that changes no pending id."""
        with self._database.connect_autocommit() as connection:
            idle_seconds = time.time() - float(meta.get_value(connection, "index_compaction_time") or 0)
        is_advancing = idle_seconds < _LOCK_OWNER_TIMEOUT_SECONDS
        self.stall_timeout_seconds = math.inf if is_advancing else _LOCK_OWNER_TIMEOUT_SECONDS

    def _acquire_lease(self) -> AbstractContextManager[bool]:
        if self._lease_seconds is None:
            return nullcontext(True)
        return acquire_lease(self._database, StoreLeaseRow("index_lease"), self._lease_seconds)

    def _sync_batch(self) -> bool:
        index_name, is_outdated, _, erasures = self._read_state()
        if index_name is None or is_outdated or not self._chunk_index.has_index(index_name):
            logger.info("Building the chunk index from the database.")
            if self._compactor:
                self._compactor.abort_compaction()
            index_name = self._chunk_index.recreate_index(index_name)
            with self._database.write_transaction() as connection:
                index_queue.reset_queue(connection, index_name)
                if erasures:
                    index_queue.complete_erasures(connection, erasures[-1])
            return True
        has_synced = self._drain_queue_batch(index_name)
        return (self._compactor is not None and self._compactor.run_batch(index_name)) or has_synced

    def _drain_queue_batch(self, index_name: str) -> bool:
        with self._database.connect_autocommit() as connection:
            oldest_items = index_queue.list_oldest_items(connection, _LOOKAHEAD_ROWS)
        if not oldest_items:
            return False
        # A batch covers one collection, because each collection write has a high fixed cost.
        shard = get_shard_name(index_name, oldest_items[0].scope_id)
        batch = [item for item in oldest_items if get_shard_name(index_name, item.scope_id) == shard][
            :_BATCH_SIZE
        ]
        chunks = read_indexed_chunks(self._database, {item.chunk: item.scope_id for item in batch})
        deleted_chunk_ids = {item.chunk for item in batch} - {chunk.id for chunk in chunks}
        self._chunk_index.update_shard(shard, chunks, deleted_chunk_ids)
        if self._compactor:
            self._compactor.mirror_update(shard, chunks, deleted_chunk_ids)
        with self._database.write_transaction() as connection:
            index_queue.delete_items(connection, batch)
        return True
