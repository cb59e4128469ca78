"""Runs a model with sentence-transformers: on a GPU, or when it cannot be exported to ONNX."""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from memory_engine.core.errors import ModelError
from memory_engine.models.backend import FloatArray, ModelInput, ModelKind, ModelMetadata
from memory_engine.models.batching import Batcher
from memory_engine.models.hub import Checkpoint

_MAX_TOKENS = 512  # bounds attention memory, which is quadratic; longer text is embedded in windows
_GPU_BATCH_SIZE, _CPU_BATCH_SIZE = 256, 16


class TorchBackend:
    def __init__(self, checkpoint: Checkpoint, kind: ModelKind, device: str | None = None) -> None:
        model_type = SentenceTransformer if kind == "embedder" else CrossEncoder
        # Always float32: bfloat16 checkpoints cannot be exported, and some models overflow in float16.
        self.model: Any = model_type(
            str(checkpoint.directory), device=device, model_kwargs={"dtype": torch.float32}
        )
        self.metadata = ModelMetadata(
            max_tokens=int(min(self.model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)),
            revision=checkpoint.revision,
            prompts={name: prompt for name, prompt in self.model.prompts.items() if prompt},
            includes_prompt=all(
                getattr(module, "include_prompt", True) or module.pooling_mode == "cls"
                for module in self.model
            ),
        )
        self._kind = kind
        self._is_on_cpu = self.model.device.type == "cpu"
        self._owner_pid = os.getpid()
        self.reset_locks()
        _backends.add(self)

    def reset_locks(self) -> None:
        self._batcher = Batcher(self._run_batch, _CPU_BATCH_SIZE if self._is_on_cpu else _GPU_BATCH_SIZE)
        self._tokenizer_lock = threading.Lock()  # the tokenizer mutates its settings on each call

    def get_token_offsets(self, text: str) -> list[int]:
        if not callable(self.model.tokenizer):  # static embeddings have no length limit
            return []
        with self._tokenizer_lock:
            encoding = self.model.tokenizer(
                text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
        return [start for start, _ in encoding["offset_mapping"]]

    def run_inference(self, inputs: Sequence[ModelInput]) -> FloatArray:
        if not self._is_on_cpu and os.getpid() != self._owner_pid:
            raise ModelError(
                f"the {self._kind} was loaded on {self.model.device} before a fork, and a forked process "
                "cannot use that device. Call warmup() after the fork, or use the 'spawn' start method."
            )
        return self._batcher(inputs)

    def _run_batch(self, inputs: list[ModelInput]) -> FloatArray:
        options = {"show_progress_bar": False, "batch_size": len(inputs)}
        with self._tokenizer_lock:
            if self._kind == "embedder":
                rows = self._encode_batch(inputs, options)
            else:
                rows = self.model.predict(inputs, prompt="", activation_fn=torch.nn.Identity(), **options)
        return np.asarray(rows, np.float32).reshape(len(inputs), -1)

    def _encode_batch(self, inputs: list[ModelInput], options: dict[str, Any]) -> list[FloatArray]:
        texts_by_prompt: dict[str, dict[int, str]] = defaultdict(dict)
        for index, model_input in enumerate(inputs):
            prompt, text = ("", model_input) if isinstance(model_input, str) else model_input
            texts_by_prompt[prompt][index] = text
        rows: dict[int, FloatArray] = {}
        for prompt, texts in texts_by_prompt.items():
            vectors = self.model.encode(list(texts.values()), prompt=prompt, **options)
            rows.update(zip(texts, vectors, strict=True))
        return [rows[index] for index in range(len(inputs))]


_backends: weakref.WeakSet[TorchBackend] = weakref.WeakSet()


def _reset_after_fork() -> None:
    """Make the inherited models usable: with more than one thread, torch waits for the parent's OpenMP pool."""
    torch.set_num_threads(1)
    for backend in _backends:
        backend.reset_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
