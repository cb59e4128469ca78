"""Converts text into the input tensors of an exported graph."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from memory_engine.models.backend import ModelInput
from memory_engine.models.vocabulary import MODEL_TOKEN_COUNT, encode_text, get_encoding

EMBEDDING_TABLE_FILE = "embeddings.npy"

_GRANITE_CLS_ID, _GRANITE_SEP_ID = 179934, 179938
_GRANITE_WINDOW_RADIUS = 64


class InputBuilder(Protocol):
    def get_token_offsets(self, text: str) -> list[int]:
        """Return the start offset in `text` of each token, without truncation."""

    def build_inputs(self, model_input: ModelInput) -> dict[str, NDArray[Any]]:
        """Return the graph's input tensors by name, truncated to the maximum length."""


class TracedInputBuilder:
    """Builds token ids and type ids with the checkpoint's own tokenizer."""

    def __init__(self, directory: Path, max_tokens: int) -> None:
        from tokenizers import Tokenizer

        self._max_tokens = max_tokens
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def get_token_offsets(self, text: str) -> list[int]:
        return [start for start, _ in self._tokenizer.encode(text, add_special_tokens=False).offsets]

    def build_inputs(self, model_input: ModelInput) -> dict[str, NDArray[Any]]:
        encoding = self._tokenizer.encode(*([model_input] if isinstance(model_input, str) else model_input))
        return {
            "token_ids": np.array([_truncate_ids(encoding.ids, self._max_tokens)], np.int64),
            "type_ids": np.array([_truncate_ids(encoding.type_ids, self._max_tokens)], np.int64),
        }


class GraniteInputBuilder:
    """Looks token embeddings up in a memory-mapped table, so that only the rows in use are read from disk."""

    def __init__(self, directory: Path, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._table = np.asarray(np.load(directory / EMBEDDING_TABLE_FILE, mmap_mode="r"))
        positions = np.arange(max_tokens)
        is_in_window = np.abs(positions[:, None] - positions) <= _GRANITE_WINDOW_RADIUS
        self._window_bias = np.where(is_in_window, np.float32(0), np.float32(-1e9))

    def get_token_offsets(self, text: str) -> list[int]:
        return get_encoding().decode_with_offsets(encode_text(text))[1]

    def build_inputs(self, model_input: ModelInput) -> dict[str, NDArray[Any]]:
        assert isinstance(model_input, str)
        token_ids = _truncate_ids(encode_granite_input(model_input), self._max_tokens)
        return {
            "token_embeddings": self._table[token_ids].astype(np.float32)[None],
            "window_bias": self._window_bias[None, None, : len(token_ids), : len(token_ids)],
        }


def encode_granite_input(text: str) -> list[int]:
    """Return the token ids of `text` between Granite's special tokens, omitting bytes that it has no token for."""
    token_ids = [token_id for token_id in encode_text(text) if token_id < MODEL_TOKEN_COUNT]
    return [_GRANITE_CLS_ID, *token_ids, _GRANITE_SEP_ID]


def _truncate_ids(ids: list[int], max_tokens: int) -> list[int]:
    """Truncate `ids` to `max_tokens`, keeping the final special token."""
    return ids[:-1][: max_tokens - 1] + ids[-1:]
