"""Dynamic batching for a model that runs one batch at a time and is shared between threads."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from memory_engine.models.backend import FloatArray, ModelInput


class _Request(NamedTuple):
    model_input: ModelInput
    future: Future[FloatArray]


class Batcher:
    """Batch concurrent requests, with single queries ahead of bulk input. A waiting thread runs each batch."""

    def __init__(self, run_batch: Callable[[list[ModelInput]], FloatArray], batch_size: int) -> None:
        self._run_batch, self._batch_size = run_batch, batch_size
        self._query_queue: deque[_Request] = deque()
        self._bulk_queue: deque[_Request] = deque()
        self._condition = threading.Condition()
        self._is_running = False

    def __call__(self, inputs: Sequence[ModelInput]) -> FloatArray:
        requests = [_Request(model_input, Future()) for model_input in inputs]
        # Sorting by length minimizes padding.
        sorted_requests = sorted(requests, key=lambda request: len("".join(request.model_input)))
        with self._condition:
            (self._query_queue if len(requests) == 1 else self._bulk_queue).extend(sorted_requests)
        while batch := self._dequeue_batch(sorted_requests[-1].future):
            self._process_batch(batch)
        return np.array([request.future.result() for request in requests])

    def _dequeue_batch(self, last_future: Future[FloatArray]) -> list[_Request]:
        """Wait until the model is idle and return the next batch, or [] once `last_future` is done."""
        with self._condition:
            self._condition.wait_for(lambda: last_future.done() or not self._is_running)
            if last_future.done():
                return []
            self._is_running, queue = True, self._query_queue or self._bulk_queue
            return [queue.popleft() for _ in range(min(self._batch_size, len(queue)))]

    def _process_batch(self, batch: list[_Request]) -> None:
        try:
            rows = self._run_batch([request.model_input for request in batch])
        except Exception as error:  # noqa: BLE001 - re-raised in the threads that submitted the batch
            for request in batch:
                request.future.set_exception(error)
        else:
            for request, row in zip(batch, rows, strict=True):
                request.future.set_result(row)
        finally:
            for request in batch:
                request.future.cancel()  # unblocks the other threads after a KeyboardInterrupt
            with self._condition:
                self._is_running = False
                self._condition.notify_all()
