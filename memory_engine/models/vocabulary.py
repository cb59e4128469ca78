"""The bundled byte-pair vocabulary, shared by the default embedder and the default token counter.

`data/vocabulary.gz` holds the tokens of the default embedder (a pruned o200k) in id order. It loads into
tiktoken in a quarter of the time that the model's `tokenizer.json` takes, and needs no download.
"""

import gzip
import os
import threading
from collections.abc import Iterator
from importlib.resources import files

import tiktoken

# The model has no token for a few bytes, such as control characters. Their ids start at this value.
MODEL_TOKEN_COUNT = 179_934

_TOKEN_SEPARATOR = b"\xfe\xff"  # not valid UTF-8, and not part of any token
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORD_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PRETOKENIZER_PATTERN = "|".join(
    [
        f"{_WORD_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_WORD_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
# tiktoken's regex engine overflows its stack on a run of about a million similar characters.
_MAX_SEGMENT_CHARS = 50_000

_locks_by_pid: dict[int, threading.Lock] = {}  # a fork can copy a lock in the locked state
_encoding: tiktoken.Encoding | None = None


def get_encoding() -> tiktoken.Encoding:
    """Return the process-wide encoding, loading it on the first call."""
    global _encoding
    if _encoding is None:
        with _locks_by_pid.setdefault(os.getpid(), threading.Lock()):
            _encoding = _encoding or _load_encoding()
    return _encoding


def encode_text(text: str) -> list[int]:
    """Return the token ids of `text`. The spelling of a special token is encoded as ordinary text."""
    encode = get_encoding().encode_ordinary
    if len(text) <= _MAX_SEGMENT_CHARS:
        return encode(text)
    return [token_id for segment in _split_segments(text) for token_id in encode(segment)]


def _split_segments(text: str) -> Iterator[str]:
    for start in range(0, len(text), _MAX_SEGMENT_CHARS):
        yield text[start : start + _MAX_SEGMENT_CHARS]


def _load_encoding() -> tiktoken.Encoding:
    compressed = files(__package__).joinpath("data", "vocabulary.gz").read_bytes()
    tokens = gzip.decompress(compressed).split(_TOKEN_SEPARATOR)
    ranks = dict(zip(tokens, range(len(tokens)), strict=True))
    for byte in range(256):  # tiktoken panics on a byte without a token
        ranks.setdefault(bytes([byte]), len(ranks))
    return tiktoken.Encoding(
        "granite-r2", pat_str=_PRETOKENIZER_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
