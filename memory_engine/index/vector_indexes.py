"""The vector indexes of a scope: exact search in memory, and approximate search through Chroma."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from sqlalchemy import Connection

from memory_engine.core.errors import ChromaError
from memory_engine.index.chroma import ChunkFilter, ChunkIndex
from memory_engine.index.growable_array import MISSING, Array, GrowableArray, map_indices, top_k_indices
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.index.segment_format import get_chunk_dtype
from memory_engine.models.backend import l2_normalize
from memory_engine.storage import index_queue, meta, passages, segments
from memory_engine.storage.database import Database
from memory_engine.storage.passages import Vector

_MAX_QUEUED_CHUNKS = 200
_MAX_OVERFETCH = 200
_READ_BATCH_SIZE = 5000


class VectorIndex(Protocol):
    def find_nearest_chunks(self, query_vector: Vector, limit: int, chunk_mask: Array | None) -> Array:
        """Return the first rows of the nearest chunks, nearest first, of those in `chunk_mask`."""

    def get_vectors(self, rows: Array) -> Array:
        """Return a new matrix of passage vectors, with zeros for a passage that has no vector."""


class ExactVectorIndex:
    """All chunk vectors of a scope in memory, and the passage vectors that have been read so far."""

    def __init__(self, database: Database, scope_id: int, index: ScopeIndex, dimension: int) -> None:
        self._database = database
        self._scope_id = scope_id
        self._index = index
        self._dimension = dimension
        self._passage_vectors = _SlotVectors(dimension)
        self._chunk_vectors = _SlotVectors(dimension)
        self._chunk_rows = np.zeros(0, np.intp)  # for each chunk vector, or `MISSING` if the chunk is gone

    @property
    def nbytes(self) -> int:
        return self._passage_vectors.vectors.values.nbytes + self._chunk_vectors.vectors.values.nbytes

    def load_chunks(self) -> None:
        """Read the chunk vectors that are packed in segments and still valid, and compute the others."""
        table = self._index.table
        member_slots = np.flatnonzero(table.chunk_slots.values != MISSING)
        member_id_sums = np.zeros(len(table) + 1, np.int64)  # The last item is for `MISSING`.
        np.add.at(member_id_sums, table.chunk_slots.values[member_slots], table.ids.values[member_slots])
        self._chunk_vectors.vectors.reserve(int(np.count_nonzero(member_id_sums)))
        for packed in self._read_packed_chunks() if table.has_segments else ():
            slots = table.find_slots(packed["id"])
            is_valid = member_id_sums[slots] == packed["member_id_sum"]
            self._chunk_vectors.set_vectors(slots[is_valid], packed["vector"][is_valid])
            member_id_sums[slots[is_valid]] = 0
        self.update_chunks(self._index, np.flatnonzero(member_id_sums))

    def update_chunks(self, index: ScopeIndex, chunk_slots: Array) -> None:
        """Switch to `index`, and recompute the chunks that start at `chunk_slots`."""
        self._index, all_chunk_slots = index, index.table.chunk_slots.values
        is_changed = np.zeros(len(all_chunk_slots) + 1, bool)  # The last item is for `MISSING`.
        is_changed[chunk_slots] = True
        if len(member_slots := np.flatnonzero(is_changed[all_chunk_slots])):
            chunk_slots, chunk_indices = np.unique(all_chunk_slots[member_slots], return_inverse=True)
            vectors = sum_chunk_vectors(self._get_slot_vectors(member_slots), chunk_indices)
            self._chunk_vectors.set_vectors(chunk_slots, vectors)
        slots = self._chunk_vectors.slots.values
        self._chunk_rows = np.where(all_chunk_slots[slots] == slots, index.row_by_slot.values[slots], MISSING)

    def find_nearest_chunks(self, query_vector: Vector, limit: int, chunk_mask: Array | None) -> Array:
        chunk_rows, cosines = self._chunk_rows, self._chunk_vectors.vectors.values @ query_vector
        is_allowed = chunk_rows != MISSING
        if chunk_mask is not None:
            is_allowed &= chunk_mask[chunk_rows]
        return _select_nearest(chunk_rows[is_allowed], cosines[is_allowed], limit)

    def get_vectors(self, rows: Array) -> Array:
        return self._get_slot_vectors(self._index.slots.values[rows])

    def load_passage_vectors(self) -> None:
        """Read every passage vector, which searches otherwise read on demand."""
        self._read_missing_vectors(self._index.slots.values)

    def _read_packed_chunks(self) -> list[Array]:
        with self._database.read_transaction() as connection:
            if meta.get_value(connection, "dimension") != str(self._dimension):
                return []  # The store was reindexed since the scope index was refreshed.
            blobs = segments.read_chunk_vectors(connection, self._scope_id)
        return [np.frombuffer(blob, get_chunk_dtype(self._dimension)) for blob in blobs]

    def _get_slot_vectors(self, slots: Array) -> Array:
        self._read_missing_vectors(slots)
        return self._passage_vectors.get_vectors(slots)

    def _read_missing_vectors(self, slots: Array) -> None:
        missing_slots = slots[self._passage_vectors.find_positions(slots) == MISSING]
        for start in range(0, len(missing_slots), _READ_BATCH_SIZE):
            batch = np.unique(missing_slots[start : start + _READ_BATCH_SIZE])
            content_hashes = self._index.table.records.values["content_hash"][batch].tolist()
            with self._database.connect_autocommit() as connection:
                vectors = read_vector_matrix(connection, self._scope_id, content_hashes, self._dimension)
            has_vector = vectors.any(axis=1)  # A pending passage gets its vector later.
            self._passage_vectors.set_vectors(batch[has_vector], vectors[has_vector])


class _SlotVectors:
    """A dense matrix with the vectors of some slots. `slots` has the slot of each vector."""

    def __init__(self, dimension: int) -> None:
        self.vectors = GrowableArray(np.float32, dimension)
        self.slots = GrowableArray(np.intp)
        self._position_by_slot = GrowableArray(np.intp)

    def find_positions(self, slots: Array) -> Array:
        return map_indices(self._position_by_slot.values, slots)

    def get_vectors(self, slots: Array) -> Array:
        """Return the vectors of `slots`, with zeros for a slot that has none."""
        positions = self.find_positions(slots)
        if not len(self.slots.values):
            return np.zeros((len(slots), self.vectors.values.shape[1]), np.float32)
        vectors = self.vectors.values.take(positions, axis=0)
        vectors[positions == MISSING] = 0
        return vectors

    def set_vectors(self, slots: Array, vectors: Array) -> None:
        """Insert or replace the vectors of `slots`, which must be distinct."""
        positions = self._position_by_slot
        positions.extend(np.full(max(slots.max(initial=-1) + 1 - len(positions.values), 0), MISSING))
        new_slots = slots[positions.values[slots] == MISSING]
        positions.values[new_slots] = np.arange(len(new_slots)) + len(self.slots.values)
        self.slots.extend(new_slots)
        self.vectors.resize(len(self.slots.values))
        self.vectors.values[positions.values[slots]] = vectors


@dataclass(frozen=True)
class ChromaVectorIndex:
    """Fetches chunk ids from Chroma, and rescores them with the vectors in the database.

    Chunk ids that are not in `index` are discarded, so a stale Chroma index cannot leak another scope's data.
    """

    database: Database
    chunk_index: ChunkIndex
    index: ScopeIndex
    chunk_filter: ChunkFilter
    dimension: int

    def find_nearest_chunks(self, query_vector: Vector, limit: int, chunk_mask: Array | None) -> Array:
        """Return the first rows of the nearest chunks. Raise `ChromaError` if Chroma returns too few."""
        index = self.index
        is_allowed = index.group_ids["chunk"].values == np.arange(len(index))
        is_allowed[list(index.pending_rows)] = False
        chunk_count = int(is_allowed.sum())
        if chunk_mask is not None:
            is_allowed &= chunk_mask
        allowed_count = int(is_allowed.sum())
        # Chroma stores neither tags nor metadata, so fetch extra chunks to compensate for those filters.
        fetch_count = 2 * limit + min(chunk_count - allowed_count, _MAX_OVERFETCH)
        fetch_count = min(fetch_count, self.chunk_index.client.max_results)
        chunk_ids = self._fetch_chunk_ids(query_vector, fetch_count)
        chunk_rows = [row for row in index.find_passage_rows(sorted(chunk_ids)).tolist() if is_allowed[row]]
        if len(chunk_rows) < (expected_count := min(limit, allowed_count)):
            if chunk_mask is None and len(chunk_ids) < min(fetch_count, chunk_count // 2):
                with self.database.write_transaction() as connection:
                    index_queue.enqueue_scopes(connection, [self.chunk_filter.scope_id])
            raise ChromaError(f"Chroma returned {len(chunk_rows)} chunks, expected at least {expected_count}")
        if not chunk_rows:
            return np.zeros(0, np.intp)
        member_rows = [index.get_group_rows("chunk", row) for row in chunk_rows]
        offsets = np.cumsum([0, *map(len, member_rows[:-1])])
        chunk_vectors = l2_normalize(np.add.reduceat(self.get_vectors(np.concatenate(member_rows)), offsets))
        return _select_nearest(np.array(chunk_rows), chunk_vectors @ query_vector, limit)

    def get_vectors(self, rows: Array) -> Array:
        content_hashes = self.index.table.records.values["content_hash"][
            self.index.slots.values[rows]
        ].tolist()
        with self.database.read_transaction() as connection:
            return read_vector_matrix(connection, self.chunk_filter.scope_id, content_hashes, self.dimension)

    def _fetch_chunk_ids(self, query_vector: Vector, limit: int) -> set[int]:
        """Return the ids of the nearest chunks in Chroma, and of the chunks still queued for Chroma."""
        with self.database.read_transaction() as connection:
            index_name, is_outdated = (
                meta.get_value(connection, "index"),
                meta.get_value(connection, "index_outdated"),
            )
            queued_ids = index_queue.list_scope_chunks(connection, self.chunk_filter.scope_id)
        if index_name is None or is_outdated or len(queued_ids) > _MAX_QUEUED_CHUNKS:
            raise ChromaError("the chunk index is being built")
        if not self.chunk_index.has_index(index_name):
            with self.database.write_transaction() as connection:
                index_queue.request_rebuild(connection)
            raise ChromaError(f"chunk index {index_name!r} does not exist in Chroma")
        return queued_ids | set(self.chunk_index.search(index_name, query_vector, limit, self.chunk_filter))


def _select_nearest(rows: Array, cosines: Array, limit: int) -> Array:
    """Return the `limit` items of `rows` with the highest `cosines`, in descending order."""
    positions = top_k_indices(cosines, limit)
    nearest_rows: Array = rows[positions[np.argsort(-cosines[positions])]]
    return nearest_rows


def read_vector_matrix(
    connection: Connection, scope_id: int, content_hashes: Sequence[int], dimension: int
) -> Array:
    """Return a row for each content hash, with zeros where its vector is missing or has another dimension."""
    blob_by_hash, zeros = (
        passages.read_vector_blobs(connection, scope_id, content_hashes),
        bytes(2 * dimension),
    )
    blobs = (blob_by_hash.get(content_hash, zeros) for content_hash in content_hashes)
    data = b"".join([blob if len(blob) == len(zeros) else zeros for blob in blobs])
    return np.frombuffer(data, passages.VECTOR_DTYPE).reshape(-1, dimension).astype(np.float32)


def sum_chunk_vectors(vectors: Array, chunk_indices: Array) -> Array:
    """Return the normalized sum of each chunk's `vectors`. `chunk_indices` numbers the chunks from 0."""
    order = np.argsort(chunk_indices, kind="stable")
    offsets = np.flatnonzero(np.diff(chunk_indices[order], prepend=MISSING))
    return l2_normalize(np.add.reduceat(vectors[order], offsets))
