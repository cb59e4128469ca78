"""A deterministic embedder for tests that do not depend on semantic similarity."""

import zlib

import numpy as np


def fake_embedder(texts):
    """Return a 64-dimensional vector of hashed character trigrams for each text."""
    vectors = np.zeros((len(texts), 64), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        padded = f"  {text.lower()[:600]} "
        for start in range(len(padded) - 2):
            checksum = zlib.crc32(padded[start : start + 3].encode())
            vector[checksum % 64] += 1 if checksum & 64 else -1
    return vectors
