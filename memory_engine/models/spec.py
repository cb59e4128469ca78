"""The identity of an embedder, which a store records so that vectors of different embedders never mix."""

import base64
import zlib
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import BaseModel

from memory_engine.core.errors import ModelError
from memory_engine.models.backend import FloatArray

FUNCTION_NAME_PREFIX = "function:"

# A cosine of 0.97. It allows for quantization and for nondeterministic embedding services.
_MAX_FINGERPRINT_DISTANCE = 0.25


class EmbedderMismatchError(ModelError):
    """The configured embedder is not the one that produced the store's vectors."""

    def __init__(self, stored: EmbedderSpec, configured: EmbedderSpec) -> None:
        if configured.is_function:
            remedy = "Memory(path).reindex(function)"
        else:
            remedy = f"memory-engine reindex --embedder {configured.name}"
        super().__init__(
            f"embedder: this store's vectors come from {stored}, but the embedder is {configured}. "
            f"Use the store's embedder, or re-embed with: {remedy}"
        )

    def __reduce__(self) -> tuple[type[ModelError], tuple[object, ...]]:
        return ModelError, self.args


class EmbedderSpec(BaseModel, frozen=True):
    """Everything that determines an embedder's vectors. None means unknown or not applicable.

    Attributes:
        name: A hub model name, a directory, or "function:" and a function's qualified name.
        revision: The commit hash of a hub model.
        query_prefix: The text that is prepended to each query.
        passage_prefix: The text that is prepended to each passage.
        dimension: The length of a vector.
        fingerprint: The vector of a fixed sentence, as base64 float16. It identifies a function or a local
            model by its output, since neither has a revision.
    """

    name: str
    revision: str | None = None
    query_prefix: str | None = None
    passage_prefix: str | None = None
    dimension: int | None = None
    fingerprint: str | None = None

    @classmethod
    @lru_cache(maxsize=64)
    def parse_stored(cls, value: str) -> Self:
        """Parse the store's `embedder` metadata value: JSON, or only a name in store format 1."""
        return cls.model_validate_json(value) if value.startswith('{"name":') else cls(name=value)

    @property
    def is_function(self) -> bool:
        return self.name.startswith(FUNCTION_NAME_PREFIX)

    @property
    def is_complete(self) -> bool:
        return self.dimension is not None

    def is_compatible_with(self, other: EmbedderSpec) -> bool:
        """Return whether two specs with the same name agree on every property that both of them have."""
        for field in ("revision", "query_prefix", "passage_prefix", "dimension"):
            if len({getattr(self, field), getattr(other, field)} - {None}) > 1:
                return False
        if not (self.fingerprint and other.fingerprint) or self.fingerprint == other.fingerprint:
            return True
        difference = _decode_fingerprint(self.fingerprint) - _decode_fingerprint(other.fingerprint)
        return bool(np.linalg.norm(difference) <= _MAX_FINGERPRINT_DISTANCE)

    def __str__(self) -> str:
        properties = self.model_dump(exclude={"name", "fingerprint"}, exclude_none=True)
        if self.fingerprint and not self.revision:
            properties["fingerprint"] = f"{zlib.crc32(self.fingerprint.encode()):08x}"
        details = ", ".join(f"{field}={value!r}" for field, value in properties.items())
        return f"{self.name!r} ({details})" if details else repr(self.name)


def encode_fingerprint(vector: FloatArray) -> str:
    return base64.b64encode(vector.astype("<f2").tobytes()).decode()


def _decode_fingerprint(fingerprint: str) -> FloatArray:
    return np.frombuffer(base64.b64decode(fingerprint), "<f2").astype(np.float32)
