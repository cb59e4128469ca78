"""The optional cross-encoder, which scores a query and a passage jointly."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from memory_engine.core.errors import ModelError
from memory_engine.core.settings import DEFAULT_CROSS_ENCODER, Settings
from memory_engine.models.backend import FloatArray
from memory_engine.models.loading import load_backend

type RerankFunction = Callable[[str, list[str]], ArrayLike]


class CrossEncoder:
    def __init__(self, rerank: RerankFunction) -> None:
        self._rerank = rerank

    def compute_logits(self, query: str, texts: Sequence[str]) -> FloatArray:
        """Return one relevance logit per text, or raise `ModelError`."""
        try:
            logits = np.asarray(self._rerank(query, list(texts)), np.float32).reshape(len(texts))
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"the reranker raised {type(error).__name__}") from error
        if not np.isfinite(logits).all():
            raise ModelError("the reranker must return one finite number for each text")
        return logits


def load_cross_encoder(name: str, settings: Settings) -> CrossEncoder:
    """Load the cross-encoder `name`. The value "cross-encoder" selects the default model."""
    model_name = DEFAULT_CROSS_ENCODER if name == "cross-encoder" else name
    backend = load_backend(model_name, "cross-encoder", settings)
    return CrossEncoder(lambda query, texts: backend.run_inference([(query, text) for text in texts])[:, -1])
