"""The job that builds index segments."""

import math

from memory_engine.index.segment_builder import build_segment
from memory_engine.index.segment_format import SEGMENT_VERSION
from memory_engine.services.protocols import JobName
from memory_engine.storage import segments
from memory_engine.storage.database import Database


class KeywordIndexingJob:
    """Builds one segment per batch. It needs no lease, as two processes would write the same content."""

    name = JobName.KEYWORD_INDEXING
    stall_timeout_seconds = math.inf

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_pending_batches(self) -> set[int]:
        with self._database.connect_autocommit() as connection:
            return set(map(hash, segments.list_pending_segments(connection, SEGMENT_VERSION)))

    def run_batch(self) -> bool:
        with self._database.connect_autocommit() as connection:
            pending = segments.list_pending_segments(connection, SEGMENT_VERSION, limit=1)
        if pending:
            build_segment(self._database, pending[0])
        return bool(pending)
