"""A NumPy array with amortized constant-time appends, and the index operations that the indexes share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

type Array = NDArray[Any]

MISSING = -1  # A null row, slot or speaker id.


class GrowableArray:
    """An array that grows along its first axis. `values` is a view of the used part of the buffer."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._buffer: Array = np.zeros((0, *row_shape), dtype)
        self.values: Array = self._buffer

    def extend(self, values: ArrayLike) -> None:
        """Append `values`, converted to the array's dtype."""
        new_values = np.asarray(values, self._buffer.dtype)
        start = len(self.values)
        self.resize(start + len(new_values))
        self.values[start:] = new_values

    def resize(self, length: int) -> None:
        """Grow the array to `length` rows. New rows are zero."""
        self.reserve(length)
        self.values = self._buffer[:length]

    def reserve(self, length: int) -> None:
        """Make room for at least `length` rows."""
        if length > len(self._buffer):
            buffer = np.zeros((length + length // 4, *self._buffer.shape[1:]), self._buffer.dtype)
            buffer[: len(self.values)] = self.values
            self._buffer, self.values = buffer, buffer[: len(self.values)]


def map_indices(mapping: Array, indices: Array) -> Array:
    """Return `mapping[indices]`, with `MISSING` for an index past the end of `mapping`."""
    if indices.max(initial=-1) >= len(mapping):
        mapping = np.append(mapping, MISSING)
    mapped: Array = mapping.take(indices, mode="clip")
    return mapped


def top_k_indices(scores: Array, k: int) -> Array:
    """Return the indices of the `k` highest scores, unsorted."""
    return np.arange(len(scores)) if len(scores) <= k else np.argpartition(scores, -k)[-k:]
