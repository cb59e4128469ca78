"""The models of one `Memory`, each loaded on first use."""

import os
from functools import partial

from memory_engine.core.errors import InputError, ModelError
from memory_engine.core.settings import Settings
from memory_engine.models.cross_encoder import CrossEncoder, RerankFunction, load_cross_encoder
from memory_engine.models.embedder import Embedder, EmbedFunction, load_embedder
from memory_engine.models.lazy import LazyModel
from memory_engine.models.llm import Llm, load_llm
from memory_engine.models.loading import is_model_cached
from memory_engine.models.spec import EmbedderMismatchError, EmbedderSpec


class ModelRegistry:
    """Selects the embedder for a store, and holds the cross-encoder and the LLM.

    Each `stored` parameter is the store's `embedder` metadata value: a serialized `EmbedderSpec`, or None
    if the store has no vectors yet. The stored spec supplies whatever is not configured explicitly.
    """

    def __init__(
        self,
        settings: Settings,
        embedder: Embedder | EmbedFunction | None,
        reranker: RerankFunction | None,
        llm: Llm | None,
    ) -> None:
        self.llm = load_llm(settings, llm)
        self._settings = settings
        self._cross_encoder = _create_lazy_cross_encoder(settings, reranker)
        self._loaded_embedders: dict[str | None, LazyModel[Embedder]] = {}
        self._embedder_name = settings.embedder
        self._is_explicitly_configured = "embedder" in settings.model_fields_set
        self._supplied_embedder: Embedder | None = None
        if embedder is not None:
            embedder = self._wrap_function(embedder)
            if self._is_explicitly_configured and settings.embedder:  # names the model behind the function
                embedder = embedder.copy_with_name(settings.embedder)
            self.set_embedder(embedder)

    def get_embedder_name(self, stored: str | None) -> str | None:
        """Return the name of the store's embedder without loading it, or None for keyword search only.

        Raises:
            ModelError: An embedder with a different name is configured explicitly.
        """
        if self._embedder_name is None or not stored:
            return self._embedder_name
        stored_spec = EmbedderSpec.parse_stored(stored)
        if self._is_explicitly_configured and self._embedder_name != stored_spec.name:
            raise ModelError(str(EmbedderMismatchError(stored_spec, EmbedderSpec(name=self._embedder_name))))
        return stored_spec.name

    def get_embedder(self, stored: str | None) -> Embedder | None:
        """Return the store's embedder, loading it if necessary, or None for keyword search only.

        Raises:
            EmbedderMismatchError: The embedder has the stored name, but produces different vectors.
            ModelError: The embedder has a different name, or cannot be loaded or run.
        """
        if (name := self.get_embedder_name(stored)) is None:
            return None
        stored_spec = EmbedderSpec.parse_stored(stored) if stored else EmbedderSpec(name=name)
        embedder = self._supplied_embedder
        if embedder is None:
            if stored not in self._loaded_embedders:
                self._loaded_embedders.setdefault(stored, LazyModel(partial(self._load_spec, stored_spec)))
            embedder = self._loaded_embedders[stored].get_model()
        if stored_spec.is_complete and not stored_spec.is_compatible_with(embedder.spec):
            raise EmbedderMismatchError(stored_spec, embedder.spec)
        return embedder

    def is_embedder_loaded(self, stored: str | None) -> bool:
        """Return whether `get_embedder` has no model to load."""
        if self._supplied_embedder or self.get_embedder_name(stored) is None:
            return True
        return any(lazy_model.is_loaded for lazy_model in list(self._loaded_embedders.values()))

    def is_embedder_cached(self, stored: str | None) -> bool:
        """Return whether the store's embedder can be loaded without a download or an export."""
        spec = EmbedderSpec.parse_stored(stored) if stored else EmbedderSpec(name=str(self._embedder_name))
        return not spec.is_function and is_model_cached(spec.name, "embedder", self._settings, spec.revision)

    def load_replacement(
        self, requested: str | Embedder | EmbedFunction | None, stored: str | None
    ) -> Embedder:
        """Load the embedder for a reindex: `requested`, else the configured one, else the store's.

        Raises:
            InputError: No embedder is requested or configured.
            ModelError: The embedder cannot be loaded or run.
        """
        stored_spec = EmbedderSpec.parse_stored(stored) if stored else None
        if requested is None:
            requested = self._supplied_embedder or self._embedder_name
            if stored_spec and not self._is_explicitly_configured:
                requested = stored_spec.name
        if requested is None:
            raise InputError("embedder: expected a model name or a function, since Settings.embedder is None")
        if isinstance(requested, str | os.PathLike):
            name = str(self._settings.replace(embedder=requested).embedder)  # resolves a relative directory
            if stored_spec and stored_spec.name == name:  # keeps the prefixes that are not configured
                embedder = self._load_spec(stored_spec.model_copy(update={"revision": None}))
            else:
                embedder = self._load_spec(EmbedderSpec(name=name))
        else:
            embedder = self._wrap_function(requested)
        embedder.check_health()
        return embedder

    def set_embedder(self, embedder: Embedder) -> None:
        """Use `embedder` from now on."""
        self._supplied_embedder, self._embedder_name = embedder, embedder.name
        self._is_explicitly_configured = True

    def get_cross_encoder(self) -> CrossEncoder | None:
        return self._cross_encoder.get_model() if self._cross_encoder else None

    def reset_after_fork(self) -> None:
        for lazy_model in filter(None, [*self._loaded_embedders.values(), self._cross_encoder]):
            lazy_model.reset_after_fork()

    def _wrap_function(self, embedder: Embedder | EmbedFunction) -> Embedder:
        if isinstance(embedder, Embedder):
            return embedder
        return Embedder(embedder, self._settings.query_prefix or "", self._settings.passage_prefix or "")

    def _load_spec(self, spec: EmbedderSpec) -> Embedder:
        if spec.is_function:
            raise ModelError(
                f"this store's vectors come from {spec.name!r}. Pass it as Memory(embedder=...)."
            )
        prefixes = {
            field: getattr(spec, field)
            for field in ("query_prefix", "passage_prefix")
            if getattr(self._settings, field) is None
        }
        return load_embedder(spec.name, self._settings.model_copy(update=prefixes), revision=spec.revision)


def _create_lazy_cross_encoder(
    settings: Settings, function: RerankFunction | None
) -> LazyModel[CrossEncoder] | None:
    if function is not None:
        return LazyModel(partial(CrossEncoder, function))
    if settings.reranker:
        return LazyModel(partial(load_cross_encoder, settings.reranker, settings))
    return None
