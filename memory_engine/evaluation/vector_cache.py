"""A persistent embedding cache, so that benchmarks embed each text once."""

import hashlib
import sqlite3
import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memory_engine.models.embedder import EmbedFunction


class VectorCache:
    """Wraps one model's embedding function. The file contains text hashes and vectors, but no text."""

    def __init__(self, embed: EmbedFunction, file: Path) -> None:
        self._embed = embed
        self._lock = threading.Lock()
        file.parent.mkdir(parents=True, exist_ok=True)
        self._connection = sqlite3.connect(file, timeout=60, check_same_thread=False)
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB) WITHOUT ROWID"
        )

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        keys = {text: hashlib.sha256(text.encode()).digest()[:16] for text in texts}
        with self._lock:
            select_sql = "SELECT vector FROM vectors WHERE key = ?"
            vector_bytes = {
                text: row[0]
                for text, key in keys.items()
                if (row := self._connection.execute(select_sql, (key,)).fetchone())
            }
        if uncached_texts := [text for text in keys if text not in vector_bytes]:
            vectors = np.asarray(self._embed(uncached_texts), np.float32)
            vector_bytes |= {
                text: vector.tobytes() for text, vector in zip(uncached_texts, vectors, strict=True)
            }
            with self._lock, self._connection:
                rows = [(keys[text], vector_bytes[text]) for text in uncached_texts]
                self._connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        return np.array([np.frombuffer(vector_bytes[text], np.float32) for text in texts])
