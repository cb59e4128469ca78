"""The background worker: one runner for each job."""

import math
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack

from memory_engine.runtime.job_runner import (
    CPU_TIME_THROTTLE,
    Job,
    JobRunner,
    ThrottlePolicy,
    compute_timeout,
)
from memory_engine.services.protocols import JobName

_FINAL_RUN_SECONDS = 1.0
_STOP_TIMEOUT_SECONDS = 5.0
_PAUSE_TIMEOUT_SECONDS = 30.0


class Worker:
    """Runs jobs on background threads, or only in `flush_jobs` if not `use_threads`. Implements `JobScheduler`."""

    def __init__(self, *, use_threads: bool) -> None:
        self._use_threads = use_threads
        self._runners: dict[JobName, JobRunner] = {}
        self._stop_event = threading.Event()
        self._start_once_lock = threading.Lock()

    def register_job(self, job: Job, throttle: ThrottlePolicy = CPU_TIME_THROTTLE) -> None:
        """Add `job` before the worker starts. Jobs are flushed in the order of registration."""
        self._runners[job.name] = JobRunner(job, throttle, self._stop_event)

    def ensure_started(self) -> None:
        """Start the threads on the first call."""
        if self._use_threads and self._start_once_lock.acquire(blocking=False):
            for runner in self._runners.values():
                runner.thread.start()

    def record_foreground_activity(self) -> None:
        """Throttle the jobs. A forked child starts its threads here, since most children never use the store."""
        self.ensure_started()
        now = time.monotonic()
        for runner in self._runners.values():
            runner.last_activity_time = now

    def wake_jobs(self, *names: JobName) -> None:
        """Run the named jobs without waiting for their next poll."""
        for name in names:
            if not (wake_event := self._runners[name].wake_event).is_set():
                wake_event.set()

    def is_failing(self, name: JobName) -> bool:
        """Return whether the named job has raised since its last successful batch."""
        return self._runners[name].is_failing

    def flush_jobs(self, timeout: float | None, on_progress: Callable[[], None]) -> tuple[str, ...]:
        """Finish all pending work, and return the names of the jobs that failed or timed out."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        return tuple(
            name.value
            for name, runner in self._runners.items()
            if not runner.drain_pending(deadline, on_progress)
        )

    def pause_jobs(self) -> ExitStack:
        """Wait for the running batches, and block new ones until the returned stack is closed."""
        locks, deadline = ExitStack(), time.monotonic() + _PAUSE_TIMEOUT_SECONDS
        for runner in self._runners.values():
            if runner.thread is not threading.current_thread():
                locks.enter_context(runner.acquire_batch_lock(deadline))
        return locks

    def stop_jobs(self, final_jobs: Collection[JobName] = ()) -> None:
        """Stop the threads, after those of `final_jobs` have run for up to `_FINAL_RUN_SECONDS`.

        A batch that does not finish within the stop timeout is repeated after the next start.
        """
        for name in self._runners.keys() & final_jobs:
            self._runners[name].final_run_deadline = time.monotonic() + _FINAL_RUN_SECONDS
        self._stop_event.set()
        self.wake_jobs(*self._runners)
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for runner in self._runners.values():
            if runner.thread.is_alive() and runner.thread is not threading.current_thread():
                runner.thread.join(compute_timeout(deadline))
