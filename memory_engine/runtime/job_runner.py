"""Running one job: on its background thread, and on the thread of a caller that flushes."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Protocol

from memory_engine.core.errors import MemoryEngineError
from memory_engine.models.backend import reserved_core_count
from memory_engine.services.protocols import JobName

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1.0  # finds work that other processes wrote
# A job starts after a pause in the writes, so that a burst becomes one batch and does not compete with it.
_DEBOUNCE_SECONDS = 0.15
_MAX_DEBOUNCE_INTERVALS = 4
_RETRY_DELAY_SECONDS = 5.0
_FLUSH_POLL_INTERVAL_SECONDS = 0.02
_ACTIVITY_WINDOW_SECONDS = 1.0
_MAX_THROTTLE_SECONDS = 2.0
_PENDING_IDS_PER_BATCH = 16  # listing the pending ids after every batch would take quadratic time
_MAX_BATCHES_PER_LISTING = 64


class Job(Protocol):
    """Background work that is stored in the database and processed in batches."""

    name: JobName
    stall_timeout_seconds: float
    """How long a flush waits for another process that makes no progress."""

    def list_pending_batches(self) -> set[int]:
        """Return ids for the pending work. Later writes get new ids, so waiting for these terminates."""

    def run_batch(self) -> bool:
        """Process one batch, and return False if there was none that this process could run."""


class ThrottlePolicy(NamedTuple):
    """While the application makes calls, a job sleeps `sleep_ratio` times a batch's duration on `clock`.

    Python runs one thread at a time, so a job that never slept would slow every call.
    """

    sleep_ratio: float
    clock: Callable[[], float]


CPU_TIME_THROTTLE = ThrottlePolicy(4, time.thread_time)
WALL_TIME_THROTTLE = ThrottlePolicy(20, time.monotonic)  # for native code that does not release the GIL


class JobRunner:
    """One job and its thread. Each job has a thread, so that a slow LLM never delays embedding."""

    def __init__(self, job: Job, throttle: ThrottlePolicy, stop_event: threading.Event) -> None:
        self.job = job
        self.is_failing = False
        self.last_activity_time = -math.inf
        self.wake_event = threading.Event()
        self.thread = threading.Thread(target=self._run_loop, name=f"memory-engine-{job.name}", daemon=True)
        self.final_run_deadline = -math.inf
        """After the stop event is set, the thread starts batches until this monotonic time."""
        self._throttle = throttle
        self._stop_event = stop_event
        self._fairness_lock = threading.Lock()
        self._batch_lock = threading.Lock()

    def drain_pending(self, deadline: float, on_progress: Callable[[], None]) -> bool:
        """Finish the work that is pending now, and return False on an error or at `deadline`."""
        try:
            # The second pass covers work that the first one creates: a new index starts with a full queue.
            for _ in range(2):
                if not (pending_ids := self.job.list_pending_batches()):
                    break
                if not self._wait_for_batches(pending_ids, deadline, on_progress):
                    return False
        except MemoryEngineError as error:
            self._report_error(error)
            return False
        return True

    @contextmanager
    def acquire_batch_lock(self, deadline: float) -> Iterator[bool]:
        """Yield whether the lock was acquired before `deadline`. No other thread starts a batch meanwhile."""
        # Without the fairness lock, the background thread would reacquire the lock before a waiter woke.
        with ExitStack() as stack:
            with _acquire_lock(self._fairness_lock, deadline) as is_next:
                is_acquired = is_next and stack.enter_context(_acquire_lock(self._batch_lock, deadline))
            yield is_acquired

    def _wait_for_batches(
        self, pending_ids: set[int], deadline: float, on_progress: Callable[[], None]
    ) -> bool:
        """Run batches until no id of `pending_ids` is pending, and return False on a timeout."""
        last_progress_time = time.monotonic()
        while pending_ids:
            if time.monotonic() > min(deadline, last_progress_time + self.job.stall_timeout_seconds):
                return False
            batch_count = min(1 + len(pending_ids) // _PENDING_IDS_PER_BATCH, _MAX_BATCHES_PER_LISTING)
            has_run = all(self._run_batch(deadline) for _ in range(batch_count))
            remaining_ids = pending_ids & self.job.list_pending_batches()
            if has_run or remaining_ids != pending_ids:
                last_progress_time = time.monotonic()
            else:
                time.sleep(_FLUSH_POLL_INTERVAL_SECONDS)
            pending_ids = remaining_ids
            on_progress()
        return True

    def _run_batch(self, deadline: float = math.inf) -> bool:
        with self.acquire_batch_lock(deadline) as is_acquired:
            has_run = is_acquired and time.monotonic() < deadline and self.job.run_batch()
        self.is_failing = self.is_failing and not has_run
        return has_run

    def _run_throttled_batch(self) -> bool:
        sleep_ratio, clock = self._throttle
        start_time = clock()
        reserved_core_count.set(int(self._is_foreground_active()))
        has_run = self._run_batch()
        if has_run and self._is_foreground_active():
            self._stop_event.wait(min(sleep_ratio * (clock() - start_time), _MAX_THROTTLE_SECONDS))
        return has_run

    def _is_foreground_active(self) -> bool:
        return time.monotonic() < self.last_activity_time + _ACTIVITY_WINDOW_SECONDS

    def _debounce_wake_events(self) -> bool:
        """Wait for an interval without a wake event, and return False if the stop event is set meanwhile."""
        for _ in range(_MAX_DEBOUNCE_INTERVALS):
            self.wake_event.clear()
            if self._stop_event.wait(_DEBOUNCE_SECONDS):
                return False
            if not self.wake_event.is_set():
                break
        return True

    def _run_loop(self) -> None:
        while True:
            if not self._stop_event.is_set():
                self.wake_event.wait(_POLL_INTERVAL_SECONDS)
            if not self._debounce_wake_events():
                break
            try:
                while not self._stop_event.is_set() and self._run_throttled_batch():
                    pass
            except Exception as error:  # noqa: BLE001 - the work is still in the database, so it is retried
                self._report_error(error)
                self._stop_event.wait(_RETRY_DELAY_SECONDS)
        reserved_core_count.set(0)
        with suppress(Exception):  # the next process retries the work, and reports a persistent error
            while time.monotonic() < self.final_run_deadline and self._run_batch():
                pass

    def _report_error(self, error: Exception) -> None:
        if not self.is_failing and not self._stop_event.is_set():
            # Only this package's error messages are guaranteed to contain no user text.
            reason = error if isinstance(error, MemoryEngineError) else type(error).__name__
            logger.warning("Background work (%s) failed and will be tried again: %s", self.job.name, reason)
        self.is_failing = True


def compute_timeout(deadline: float) -> float:
    """Return the seconds until the monotonic time `deadline`, in the range that `threading` accepts."""
    return min(max(0, deadline - time.monotonic()), threading.TIMEOUT_MAX)


@contextmanager
def _acquire_lock(lock: threading.Lock, deadline: float) -> Iterator[bool]:
    is_acquired = lock.acquire(timeout=compute_timeout(deadline))
    try:
        yield is_acquired
    finally:
        if is_acquired:
            lock.release()
