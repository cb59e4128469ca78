"""The models of a benchmark setup, with caching that does not affect measured latency."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from memory_engine.core.settings import Settings
from memory_engine.evaluation.setups import Setup
from memory_engine.evaluation.vector_cache import VectorCache
from memory_engine.models.cross_encoder import RerankFunction, load_cross_encoder
from memory_engine.models.embedder import Embedder, EmbedFunction, load_embedder


def get_vector_cache_path(cache_directory: Path, settings: Settings) -> Path:
    """Return the cache file for the model and runtime. It changes with a local model's files."""
    model_path = Path(str(settings.embedder))
    files = sorted((file.name, file.stat().st_mtime_ns) for file in model_path.glob("*.*"))
    model_hash = hashlib.sha256(repr((settings.embedder, files)).encode()).hexdigest()
    return cache_directory / f"{model_path.name}-{settings.runtime}-{model_hash[:8]}.sqlite"


class BenchModels:
    """The embedder and reranker of a setup. Only stored text is embedded through the disk cache.

    `measure_call` always runs the models. The untimed calls that follow it reuse their outputs.
    """

    def __init__(self, setup: Setup, cache_directory: Path | None) -> None:
        settings = setup.settings
        self._is_ingesting = False
        self._memoized_outputs: dict[str, Any] = {}
        self.embedder: Embedder | None = None
        self.reranker: RerankFunction | None = None
        if setup.embedder:
            self.embedder = Embedder(
                setup.embedder, settings.query_prefix or "", settings.passage_prefix or ""
            )
        elif settings.embedder and setup.pipeline != "bm25":
            cache_path = get_vector_cache_path(cache_directory, settings) if cache_directory else None
            model = load_embedder(settings.embedder, settings)
            self.embedder = model.wrap_function(lambda embed: self._add_caching(embed, cache_path))
        if settings.reranker and setup.pipeline == "engine":
            self.reranker = self._memoize(load_cross_encoder(settings.reranker, settings).compute_logits)

    @contextmanager
    def ingest_mode(self) -> Iterator[None]:
        """Route embedding calls through the disk cache within the block."""
        self._is_ingesting = True
        try:
            yield
        finally:
            self._is_ingesting = False

    def measure_call[T](self, call: Callable[[], T]) -> tuple[T, float]:
        """Return the result of `call` and its duration in milliseconds."""
        self._memoized_outputs.clear()
        start = time.perf_counter()
        return call(), 1000 * (time.perf_counter() - start)

    def _add_caching(self, embed: EmbedFunction, cache_path: Path | None) -> EmbedFunction:
        embed_stored = VectorCache(embed, cache_path) if cache_path else embed
        embed_query = self._memoize(embed)
        return lambda texts: embed_stored(texts) if self._is_ingesting else embed_query(texts)

    def _memoize(self, model: Callable[..., ArrayLike]) -> Callable[..., Any]:
        def call_model(*arguments: object) -> Any:
            if (key := repr(arguments)) not in self._memoized_outputs:
                self._memoized_outputs[key] = model(*arguments)
            return self._memoized_outputs[key]

        return call_model
