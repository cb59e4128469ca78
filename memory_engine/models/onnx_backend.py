"""Runs an exported model on the CPU with ONNX Runtime, without torch."""

import os
import threading
import time
import weakref
from collections.abc import Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import onnxruntime

from memory_engine.models.backend import FloatArray, ModelInput, ModelMetadata, reserved_core_count
from memory_engine.models.onnx_inputs import GraniteInputBuilder, InputBuilder, TracedInputBuilder
from memory_engine.models.probes import PARAPHRASE_TEXTS

PROBE_VECTORS_FILE = "probe_vectors.npy"

_QUERY_THREAD_COUNT = 2
# Queries that run on one thread before two are tried: at process start, where creating a second session
# would cost more than it saves, and after CPU contention, where two threads are slower than one.
_SINGLE_THREAD_QUERY_COUNT = 16
_MIN_PARALLEL_CPU_UTILIZATION = 1.3  # CPU time divided by wall time; below it, no second core was available
_MAX_CONTENDED_RUNS = 2  # in a row; a single one is usually a wait for the GIL


class OnnxBackend:
    """Runs each input as its own batch of one, and several inputs on parallel threads.

    No computation is spent on padding, and a query never waits behind a batch. An input's output is also
    independent of the other inputs, which does not hold for batches with per-tensor activation scales.
    """

    def __init__(self, directory: Path, thread_count: int) -> None:
        self.metadata = ModelMetadata.model_validate_json((directory / "model.json").read_bytes())
        is_granite = self.metadata.architecture == "granite"
        builder_type = GraniteInputBuilder if is_granite else TracedInputBuilder
        self._input_builder: InputBuilder = builder_type(directory, self.metadata.max_tokens)
        self._thread_count = thread_count
        # The Granite graph is already fused. Skipping the optimizer shortens the session's start.
        self._create_session = partial(_create_session, directory / "model.onnx", optimize=not is_granite)
        self._session = self._create_session(1)
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]
        # A second session of a traced graph would duplicate its embedding table in memory.
        self._supports_parallel_query = is_granite
        self._parallel_session: onnxruntime.InferenceSession | None = None
        self._query_count = self._contended_run_count = 0
        self._active_calls: set[object] = set()
        self._probe_vectors: dict[ModelInput, FloatArray] = {}
        if (directory / PROBE_VECTORS_FILE).exists():  # saves 24 inferences at each process start
            vectors = np.load(directory / PROBE_VECTORS_FILE)
            self._probe_vectors = dict(zip(PARAPHRASE_TEXTS, vectors, strict=True))
        _backends.add(self)

    def get_token_offsets(self, text: str) -> list[int]:
        return self._input_builder.get_token_offsets(text)

    def run_inference(self, inputs: Sequence[ModelInput]) -> FloatArray:
        self._active_calls.add(call := object())
        try:
            return np.vstack(self._run_inputs(inputs))
        finally:
            self._active_calls.discard(call)

    def _run_inputs(self, inputs: Sequence[ModelInput]) -> list[FloatArray]:
        thread_count = min(self._thread_count, (os.process_cpu_count() or 1) - reserved_core_count.get())
        run_input = partial(self._run_input, self._session)
        if thread_count > 1 and len(inputs) > 2:
            # Unlike ThreadPoolExecutor, this pool still works after the main thread has returned.
            with ThreadPool(min(thread_count, len(inputs))) as pool:
                return pool.map(run_input, inputs, chunksize=1)
        if thread_count > 1 and self._supports_parallel_query and len(self._active_calls) == 1:
            self._query_count += 1
            if self._query_count > _SINGLE_THREAD_QUERY_COUNT:
                return self._run_on_two_threads(inputs)
        return [run_input(model_input) for model_input in inputs]

    def _run_on_two_threads(self, inputs: Sequence[ModelInput]) -> list[FloatArray]:
        with _parallel_lock:
            if self._parallel_session is None:
                self._parallel_session = self._create_session(_QUERY_THREAD_COUNT)
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            rows = [self._run_input(self._parallel_session, model_input) for model_input in inputs]
            cpu_seconds, wall_seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
        is_contended = cpu_seconds < _MIN_PARALLEL_CPU_UTILIZATION * wall_seconds
        self._contended_run_count = self._contended_run_count + 1 if is_contended else 0
        if self._contended_run_count >= _MAX_CONTENDED_RUNS:
            self._query_count = 0
        return rows

    def _run_input(self, session: onnxruntime.InferenceSession, model_input: ModelInput) -> FloatArray:
        if model_input in self._probe_vectors:
            return self._probe_vectors[model_input]
        tensors = self._input_builder.build_inputs(model_input)
        output = session.run(None, {name: tensors[name] for name in self._input_names})[0]
        return np.asarray(output, np.float32).ravel()

    def close_parallel_session(self) -> None:
        self._parallel_session, self._query_count = None, 0


def _create_session(path: Path, thread_count: int, *, optimize: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # no CPU use between queries
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


_backends: weakref.WeakSet[OnnxBackend] = weakref.WeakSet()
_parallel_lock = threading.Lock()


def _close_parallel_sessions() -> None:
    """Stop the native threads before a fork. A child process inherits none, and would wait to join them."""
    with _parallel_lock:
        for backend in list(_backends):
            backend.close_parallel_session()


def _reset_lock() -> None:
    global _parallel_lock
    _parallel_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_parallel_sessions, after_in_child=_reset_lock)
