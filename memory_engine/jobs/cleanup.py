"""The job that expires sessions, completes interrupted erasures, and evicts idle cache entries."""

import math
import time
from collections.abc import Sequence

from memory_engine.services.erasure import ErasureService
from memory_engine.services.expiry import ExpiryService
from memory_engine.services.protocols import CacheEvictor, JobName

_SWEEP_INTERVAL_SECONDS = 30
_SWEEP_SLEEP_RATIO = 100  # a sweep reads every session that can expire, so a large store is swept less often


class CleanupJob:
    """Runs periodic sweeps. It has no queue, so it never reports pending batches."""

    name = JobName.CLEANUP
    stall_timeout_seconds = math.inf

    def __init__(
        self,
        expiry: ExpiryService,
        erasure: ErasureService,
        cache_evictors: Sequence[CacheEvictor],
        cache_idle_seconds: float,
    ) -> None:
        self._expiry = expiry
        self._erasure = erasure
        self._cache_evictors = cache_evictors
        self._sweep_interval_seconds = min(_SWEEP_INTERVAL_SECONDS, cache_idle_seconds)
        self._next_sweep_time = -math.inf

    def list_pending_batches(self) -> set[int]:
        """Sweep and vacuum immediately, as `flush` requires, and return no ids."""
        self._run_sweep()
        self._erasure.vacuum_database()
        return set()

    def run_batch(self) -> bool:
        if time.monotonic() >= self._next_sweep_time:
            self._run_sweep()
            if self._erasure.is_deferred_vacuum_due():
                self._erasure.vacuum_database()
        return False

    def _run_sweep(self) -> None:
        start_time = time.thread_time()
        for evict in self._cache_evictors:
            evict()
        self._expiry.delete_expired_sessions()
        sleep_seconds = _SWEEP_SLEEP_RATIO * (time.thread_time() - start_time)
        self._next_sweep_time = time.monotonic() + max(self._sweep_interval_seconds, sleep_seconds)
