"""The interface between the embedder or cross-encoder and an inference runtime."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

type ModelKind = Literal["embedder", "cross-encoder"]
type FloatArray = NDArray[np.float32]
# A pair is (query, passage) for a cross-encoder, and (prompt excluded from pooling, text) for an embedder.
type ModelInput = str | tuple[str, str]

# The number of CPU cores that inference must leave idle. The worker sets it while the application is active.
reserved_core_count: ContextVar[int] = ContextVar("reserved_core_count", default=0)


class ModelMetadata(BaseModel, frozen=True):
    """Properties of a checkpoint that are needed at inference time.

    Attributes:
        max_tokens: The maximum input length, including special tokens.
        revision: The commit hash on the model hub, or None for a local directory.
        prompts: The non-empty prompts of the checkpoint's configuration, by name.
        includes_prompt: Whether pooling includes the tokens of a prompt.
        architecture: "granite" for the graph of `granite_export`, "traced" for any other model.
    """

    max_tokens: int
    revision: str | None = None
    prompts: dict[str, str] = {}
    includes_prompt: bool = True
    architecture: Literal["traced", "granite"] = "traced"


class InferenceBackend(Protocol):
    metadata: ModelMetadata

    def get_token_offsets(self, text: str) -> list[int]:
        """Return the start offset in `text` of each token, without truncation."""

    def run_inference(self, inputs: Sequence[ModelInput]) -> FloatArray:
        """Return one row per input: an embedding, or the logits of a pair."""


def l2_normalize(vectors: FloatArray) -> FloatArray:
    """Scale each vector on the last axis to unit length. A zero vector stays zero."""
    norms = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    normalized: FloatArray = vectors / np.maximum(norms, 1e-9)
    return normalized
