"""Embeds text as unit vectors, with a hub model, a local model or a function."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from memory_engine.core.errors import ModelError
from memory_engine.core.settings import Settings
from memory_engine.models.backend import FloatArray, InferenceBackend, ModelInput, l2_normalize
from memory_engine.models.loading import load_backend
from memory_engine.models.probes import PARAPHRASES
from memory_engine.models.spec import FUNCTION_NAME_PREFIX, EmbedderSpec, encode_fingerprint

type EmbedFunction = Callable[[list[str]], ArrayLike]

# The E5 models were trained with prefixes that their configuration does not contain.
_E5_NAME_PATTERN = re.compile(r"(^|[/-])e5-(small|base|large)(-v2|-unsupervised)?(@|$)")
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}
_PASSAGE_PROMPT_NAMES = ("document", "passage", "corpus")  # the precedence in sentence-transformers
_MAX_CACHED_VECTORS = 1024
_RESERVED_TOKEN_COUNT = 6  # for special tokens, and for words that a window boundary splits differently


@dataclass(frozen=True)
class SimilarityCalibration:
    """Maps a model's cosines linearly to a similarity: 0 for unrelated sentences and 1 for paraphrases."""

    unrelated: float
    related: float

    def __call__(self, cosine: Any) -> Any:
        return (cosine - self.unrelated) / max(self.related - self.unrelated, 0.05)


class Embedder:
    """An embedding function with its prefixes. Every method raises `ModelError` if the function fails.

    Args:
        embed: A function from a list of texts to one vector per text.
        query_prefix: The text that is prepended to each query.
        passage_prefix: The text that is prepended to each passage.
        name: The name that a store records. The default is derived from the name of `embed`.
        revision: The commit hash of a hub model.
    """

    def __init__(
        self,
        embed: EmbedFunction,
        query_prefix: str = "",
        passage_prefix: str = "",
        *,
        name: str | None = None,
        revision: str | None = None,
    ) -> None:
        self.name = name or FUNCTION_NAME_PREFIX + getattr(embed, "__qualname__", type(embed).__qualname__)
        self._revision = revision
        self._embed = embed
        self._query_prefix = query_prefix
        self._passage_prefix = passage_prefix
        self._vector_cache: dict[tuple[int, int], FloatArray] = {}

    def embed_queries(self, texts: Sequence[str]) -> FloatArray:
        """Return one unit vector per query."""
        return self._compute_vectors([self._query_prefix + text for text in texts])

    def embed_passages(self, texts: Sequence[str]) -> FloatArray:
        """Return one unit vector per passage, rounded to the float16 precision that the database stores."""
        vectors = self._compute_vectors([self._passage_prefix + text.strip() for text in texts])
        return vectors.astype(np.float16).astype(np.float32)

    def embed_passages_cached(self, scope_id: int, texts: Sequence[str]) -> list[FloatArray]:
        """Call `embed_passages` through a per-scope cache, so that a search and the worker share vectors."""
        cache = self._vector_cache if len(self._vector_cache) < _MAX_CACHED_VECTORS else {}
        keys = [(scope_id, hash(text)) for text in texts]
        if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in cache}:
            cache.update(zip(missing, self.embed_passages(list(missing.values())), strict=True))
        self._vector_cache = cache
        return [cache[key] for key in keys]

    def calibrate_similarity(self) -> None:
        """Compute both calibrations now instead of on first use."""
        _ = self.query_calibration, self.passage_calibration

    def check_health(self) -> None:
        """Raise `ModelError` unless the model can embed ordinary text."""
        self.embed_queries(PARAPHRASES[0])

    def wrap_function(self, wrapper: Callable[[EmbedFunction], EmbedFunction]) -> Embedder:
        """Return an embedder with the same spec whose function is wrapped, for example by a cache."""
        prefixes = self._query_prefix, self._passage_prefix
        return Embedder(wrapper(self._embed), *prefixes, name=self.name, revision=self._revision)

    def copy_with_name(self, name: str) -> Embedder:
        """Return an embedder with the same function that a store records as `name`."""
        prefixes = self._query_prefix, self._passage_prefix
        return Embedder(self._embed, *prefixes, name=name, revision=self._revision)

    @cached_property
    def spec(self) -> EmbedderSpec:
        """The complete specification. The first access embeds one sentence."""
        vector = self._compute_vectors([PARAPHRASES[0][0]])[0]
        return EmbedderSpec(
            name=self.name,
            revision=self._revision,
            query_prefix=self._query_prefix,
            passage_prefix=self._passage_prefix,
            dimension=len(vector),
            fingerprint=encode_fingerprint(vector),
        )

    @cached_property
    def query_calibration(self) -> SimilarityCalibration:
        """The calibration of cosines between a query and a passage."""
        return self._measure_calibration(self.embed_queries)

    @cached_property
    def passage_calibration(self) -> SimilarityCalibration:
        """The calibration of cosines between two passages."""
        if self._query_prefix == self._passage_prefix:
            return self.query_calibration
        return self._measure_calibration(self.embed_passages)

    def _measure_calibration(self, embed: Callable[[Sequence[str]], FloatArray]) -> SimilarityCalibration:
        statements, paraphrases = zip(*PARAPHRASES, strict=True)
        cosines = self.embed_passages(statements) @ embed(paraphrases).T
        is_pair = np.eye(len(cosines), dtype=bool)
        unrelated = cosines[~is_pair]
        # The lower bound keeps noise from scoring as a paraphrase when a model barely separates the two.
        related = max(cosines[is_pair].mean(), unrelated.mean() + 5 * unrelated.std())
        return SimilarityCalibration(float(unrelated.mean()), float(related))

    def _compute_vectors(self, texts: list[str]) -> FloatArray:
        try:
            vectors = np.asarray(self._embed(texts), np.float32)
        except ModelError:
            raise
        except Exception as error:
            # The original message may quote the text, and this one is logged.
            raise ModelError(f"the embedder raised {type(error).__name__}") from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ModelError("the embedder must return one finite vector for each text")
        return l2_normalize(vectors)


def load_embedder(name: str, settings: Settings | None = None, *, revision: str | None = None) -> Embedder:
    """Load a sentence-transformers model, downloading it on first use.

    Args:
        name: A hub model name, optionally followed by `@REVISION`, or a directory.
        settings: The source of the prefixes, the runtime and the cache directory.
        revision: A commit hash that overrides the one in `name` and the pinned one.

    Raises:
        ModelError: The model cannot be downloaded or loaded.
    """
    settings = settings or Settings()
    backend = load_backend(name, "embedder", settings, revision)
    prompts = (_E5_PROMPTS if _E5_NAME_PATTERN.search(name) else {}) | backend.metadata.prompts
    query_prefix, passage_prefix = settings.query_prefix, settings.passage_prefix
    if query_prefix is None:
        query_prefix = prompts.get("query", "")
    if passage_prefix is None:
        passage_prefix = next((prompts[key] for key in _PASSAGE_PROMPT_NAMES if key in prompts), "")
    excluded_prompts: list[str] = []
    if not backend.metadata.includes_prompt and (query_prefix or passage_prefix):
        # An exported graph pools every token.
        backend = load_backend(name, "embedder", settings.replace(runtime="sentence-transformers"), revision)
        excluded_prompts = sorted({query_prefix, passage_prefix}, key=len, reverse=True)
    embed = partial(_embed_in_windows, backend, excluded_prompts)
    return Embedder(embed, query_prefix, passage_prefix, name=name, revision=backend.metadata.revision)


def _embed_in_windows(backend: InferenceBackend, excluded_prompts: list[str], texts: list[str]) -> FloatArray:
    """Embed each text in equal windows of at most the model's maximum length, and sum their unit vectors."""
    windows_by_text = [_split_windows(backend, text) for text in texts]
    inputs = [_split_prompt(window, excluded_prompts) for windows in windows_by_text for window in windows]
    vectors = l2_normalize(backend.run_inference(inputs))
    return np.add.reduceat(vectors, np.cumsum([0, *map(len, windows_by_text[:-1])]))


def _split_windows(backend: InferenceBackend, text: str) -> list[str]:
    window_tokens = backend.metadata.max_tokens - _RESERVED_TOKEN_COUNT
    offsets = backend.get_token_offsets(text) if len(text.encode()) > window_tokens else []
    window_count = math.ceil(len(offsets) / window_tokens)
    starts = [offsets[len(offsets) * index // window_count] for index in range(1, window_count)]
    return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]


def _split_prompt(text: str, prompts: list[str]) -> ModelInput:
    """Return the first of `prompts` that `text` starts with and the remainder, or `text` if none matches."""
    return next(((prompt, text[len(prompt) :]) for prompt in prompts if text.startswith(prompt)), text)
