"""The chunk index in Chroma. It stores vectors, opaque ids and timestamps, and no text.

The database stores the index name. Scopes are sharded over a fixed number of collections, because each
collection keeps file descriptors open.
"""

import uuid
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from memory_engine.index.chroma_clients import ChromaClient
from memory_engine.storage.passages import Vector

_SHARD_COUNT = 16
# Higher than Chroma's defaults, with which a filtered search misses neighbors.
_HNSW_CONFIG = {"space": "cosine", "ef_construction": 128, "ef_search": 256, "max_neighbors": 24}


class IndexedChunk(NamedTuple):
    id: int
    scope_id: int  # Identifies the tenant and the user.
    source_id: int
    start: float
    end: float
    vector: Vector


class ChunkFilter(NamedTuple):
    """The conditions that Chroma evaluates. None disables a condition."""

    scope_id: int
    source_id: int | None = None
    since: float | None = None
    until: float | None = None

    def build_where(self) -> dict[str, Any]:
        """Return the filter in Chroma's `where` syntax."""
        comparisons = (
            ("scope", "$eq", self.scope_id),
            ("source", "$eq", self.source_id),
            ("end", "$gte", self.since),
            ("start", "$lte", self.until),
        )
        conditions = [{key: {operator: value}} for key, operator, value in comparisons if value is not None]
        return {"$and": conditions} if len(conditions) > 1 else conditions[0]


class ChunkIndex:
    """Reads and writes chunk vectors in Chroma. Every method may raise `ChromaError`."""

    def __init__(self, client: ChromaClient) -> None:
        self.client = client

    def has_index(self, index_name: str) -> bool:
        """Return whether the index `index_name` exists."""
        return index_name in self.client.call(_list_collection_names)

    def recreate_index(self, old_name: str | None) -> str:
        """Replace the index `old_name` with an empty index, and return the new name."""
        store_prefix = old_name.rpartition("-")[0] if old_name else f"memory-{uuid.uuid4().hex[:12]}"
        index_name = f"{store_prefix}-{uuid.uuid4().hex[:12]}"
        self.client.delete_local_files()
        for collection_name in self.client.call(_list_collection_names):
            if collection_name.startswith(store_prefix):
                self.client.call(methodcaller("delete_collection", collection_name))
        self.create_index(index_name)
        return index_name

    def create_index(self, index_name: str) -> None:
        """Create the empty collection without a shard suffix that marks `index_name` as existing."""
        self.client.call(lambda chroma: chroma.create_collection(index_name, embedding_function=None))

    def update_shard(
        self, shard_name: str, chunks: Sequence[IndexedChunk], deleted_ids: Iterable[int]
    ) -> None:
        """Upsert `chunks` and delete `deleted_ids` in the collection `shard_name`."""
        ids = list(map(str, deleted_ids))
        self.client.call(partial(_write_chunks, shard_name=shard_name, chunks=chunks, deleted_ids=ids))

    def search(
        self, index_name: str, query_vector: Vector, limit: int, chunk_filter: ChunkFilter
    ) -> list[int]:
        """Return the ids of up to `limit` nearest chunks that match `chunk_filter`.

        `limit` must not exceed `client.max_results`.
        """
        shard_name, where = get_shard_name(index_name, chunk_filter.scope_id), chunk_filter.build_where()

        def query_shard(chroma: Any) -> list[str]:
            from chromadb.errors import NotFoundError

            try:
                collection = chroma.get_collection(shard_name, embedding_function=None)
            except NotFoundError:  # A shard is created with its first chunk.
                return []
            result = collection.query(
                query_embeddings=[query_vector], n_results=limit, where=where, include=[]
            )
            return list(result["ids"][0])

        return [int(chunk_id) for chunk_id in self.client.call(query_shard)]

    def list_chunk_ids(self, index_name: str) -> set[int]:
        """Return the ids of all chunks in the index `index_name`."""
        ids: set[int] = set()
        collection_names = self.client.call(_list_collection_names)
        for shard_name in (name for name in collection_names if name.startswith(f"{index_name}.")):
            read_page = partial(_read_id_page, shard_name=shard_name, limit=self.client.max_results)
            for offset in count(0, self.client.max_results):
                if not (page := self.client.call(partial(read_page, offset=offset))):
                    break
                ids.update(map(int, page))
        return ids


def get_shard_name(index_name: str, scope_id: int) -> str:
    """Return the name of the collection that stores the chunks of `scope_id`."""
    return f"{index_name}.{scope_id % _SHARD_COUNT}"


def _list_collection_names(chroma: Any) -> list[str]:
    return [collection.name for collection in chroma.list_collections()]


def _read_id_page(chroma: Any, shard_name: str, offset: int, limit: int) -> list[str]:
    collection = chroma.get_collection(shard_name, embedding_function=None)
    return list(collection.get(limit=limit, offset=offset, include=[])["ids"])


def _write_chunks(
    chroma: Any, shard_name: str, chunks: Sequence[IndexedChunk], deleted_ids: list[str]
) -> None:
    collection = chroma.get_or_create_collection(
        shard_name, configuration={"hnsw": _HNSW_CONFIG}, embedding_function=None
    )
    if deleted_ids:
        collection.delete(deleted_ids)
    if chunks:
        collection.upsert(
            ids=[str(chunk.id) for chunk in chunks],
            embeddings=np.array([chunk.vector for chunk in chunks]),
            metadatas=[
                {"scope": chunk.scope_id, "source": chunk.source_id, "start": chunk.start, "end": chunk.end}
                for chunk in chunks
            ],
        )
