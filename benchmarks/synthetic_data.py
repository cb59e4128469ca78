"""Synthetic messages and vectors, for benchmarks of the store that exclude model time."""

import random
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memory_engine import Memory, Settings

DIMENSION = 384
_SYLLABLES = [consonant + vowel for consonant in "bdgklmnprst" for vowel in "aeiou"]
_WORDS = [
    first + second + third for first in _SYLLABLES for second in _SYLLABLES for third in ("", "n", "ta")
]
_WORD_VECTORS = np.random.default_rng(0).standard_normal((4096, DIMENSION), np.float32)


def embed_texts(texts: list[str]) -> NDArray[np.float32]:
    """Return, for each text, the sum of one fixed random vector per word."""
    rows = ([zlib.crc32(word.encode()) % len(_WORD_VECTORS) for word in text.split()] for text in texts)
    return np.array([_WORD_VECTORS[word_indices].sum(axis=0) for word_indices in rows])


def generate_sentence(rng: random.Random, word_count: int = 33) -> str:
    """Return a random sentence, of about 200 bytes by default."""
    return " ".join(rng.choices(_WORDS, k=word_count)) + "."


def generate_dialogue(rng: random.Random, turn_count: int) -> list[dict[str, str]]:
    return [
        {"role": ("user", "assistant")[turn % 2], "content": generate_sentence(rng)}
        for turn in range(turn_count)
    ]


def open_store(directory: Path, *, background: bool = True, cache_bytes: int = 512_000_000) -> Memory:
    """Open a store with the synthetic embedder. MEMORY_ENGINE_* variables can select servers."""
    settings = Settings(embedder="synthetic", background=background, cache_bytes=cache_bytes)
    return Memory(directory, settings, embedder=embed_texts)
