"""A sequence tagger for the names of places, organizations and products, in English and Chinese."""

import zlib
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from memory_engine.extraction.classifier import DATA_DIRECTORY, Matrix
from memory_engine.text.patterns import Span, compile_pattern

OUTSIDE, BEGIN, INSIDE, END = range(4)
FEATURE_COUNT = 1 << 17
WEIGHTS_PATH = DATA_DIRECTORY / "name_tagger.npz"

_TOKEN = compile_pattern(r"[A-Za-z\u00c0-\u024f]+|\d+|\S")
_PADDING = 3
# Each template lists (channel, offset) pairs. Channel 0 is the token, and channel 1 is its shape.
_TEMPLATES = (
    *(((0, offset),) for offset in range(-3, 4)),
    *(((0, offset), (0, offset + 1)) for offset in range(-3, 3)),
    *(((0, offset), (0, offset + 1), (0, offset + 2)) for offset in range(-2, 1)),
    ((1, 0),),
    ((1, -1), (1, 0), (1, 1)),
    *(((0, offset), (1, 0)) for offset in (-2, -1, 1, 2)),
)
# Row i maps the flattened window of a token to the hash of template i.
_HASH_MULTIPLIERS = np.array(
    [
        [
            zlib.crc32(repr((template, channel, offset)).encode()) * ((channel, offset) in template)
            for offset in range(-_PADDING, _PADDING + 1)
            for channel in (0, 1)
        ]
        for template in _TEMPLATES
    ],
    np.uint64,
)


def find_name_spans(text: str) -> list[Span]:
    """Return the spans of the names in width-normalized `text`, in order."""
    token_spans, features = extract_token_features(text)
    scores = _load_weights().take(features, axis=0).sum(axis=1)
    if (scores.argmax(axis=1) == OUTSIDE).all():  # no other sequence can score higher
        return []
    spans = []
    for (start, end), tag in zip(token_spans, decode_tags(scores), strict=True):
        if tag == BEGIN:
            spans.append((start, end))
        elif tag != OUTSIDE:
            spans[-1] = (spans[-1][0], end)
    return [(start, end) for start, end in spans if end - start > 1]


def extract_token_features(text: str) -> tuple[list[Span], NDArray[np.intp]]:
    """Return the span of each token, and its hashed feature indices with one row per token."""
    matches = list(_TOKEN.finditer(text))
    padding = [(1, 1)] * _PADDING
    codes = np.array([*padding, *(_hash_token(match[0]) for match in matches), *padding], np.uint64)
    windows = np.hstack([codes[offset : offset + len(matches)] for offset in range(2 * _PADDING + 1)])
    hashes = (windows @ _HASH_MULTIPLIERS.T) >> np.uint64(20)
    return [match.span() for match in matches], (hashes % FEATURE_COUNT).astype(np.intp)


def decode_tags(scores: Matrix) -> list[int]:
    """Return the valid tag sequence with the highest total of `scores` (Viterbi decoding)."""
    outside, begin, inside, end = 0.0, -np.inf, -np.inf, -np.inf
    backpointers = []
    for row in [*scores.tolist(), [0.0] * 4]:
        closed, closed_tag = max((outside, OUTSIDE), (end, END), (begin, BEGIN))
        opened, opened_tag = max((begin, BEGIN), (inside, INSIDE))
        backpointers.append((closed_tag, closed_tag, opened_tag, opened_tag))
        outside, begin, inside, end = closed + row[0], closed + row[1], opened + row[2], opened + row[3]
    tags = [OUTSIDE]
    for pointers in reversed(backpointers[1:]):
        tags.append(pointers[tags[-1]])
    return tags[:0:-1]


@lru_cache(maxsize=16384)
def _hash_token(token: str) -> tuple[int, int]:
    shape = (
        "0" if token.isdigit() else f"{token.isalpha()}{token.isascii()}{token.istitle()}{token.isupper()}"
    )
    word = "0" if token.isdigit() else token.lower()
    return zlib.crc32(word.encode(errors="replace")), zlib.crc32(shape.encode())


@cache
def _load_weights() -> Matrix:
    with WEIGHTS_PATH.open("rb") as file, np.load(file) as arrays:
        return np.asarray(arrays["weights"], np.float32)
