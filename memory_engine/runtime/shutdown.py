"""The bounded background work that `close` does, since a short-lived process exits before its jobs start."""

import logging
from contextlib import suppress

from memory_engine.core.errors import MemoryEngineError, ModelError
from memory_engine.core.settings import Settings
from memory_engine.models.registry import ModelRegistry
from memory_engine.runtime.wiring import ObjectGraph, Services
from memory_engine.services.protocols import JobName

logger = logging.getLogger(__name__)

_MAX_EXPIRED_SESSIONS = 100
_MAX_VACUUM_BYTES = 32_000_000
# Loading the model costs more than embedding a few passages, so several processes share one load. A search
# embeds a smaller backlog itself.
_MIN_BACKLOG_TO_LOAD_MODEL = 16


def finish_background_work(graph: ObjectGraph, settings: Settings, models: ModelRegistry) -> None:
    """Stop the jobs after a final run, and delete expired data. An error leaves the work pending."""
    services, final_jobs = graph.services, set[JobName]()
    try:
        with suppress(MemoryEngineError):
            services.expiry.delete_expired_sessions(limit=_MAX_EXPIRED_SESSIONS)
            services.erasure.vacuum_database(max_bytes=_MAX_VACUUM_BYTES)
            if settings.background:
                final_jobs = _select_final_jobs(services, settings, models)
    finally:
        graph.worker.stop_jobs(final_jobs)


def _select_final_jobs(services: Services, settings: Settings, models: ModelRegistry) -> set[JobName]:
    """Return the jobs that can run without a download, an LLM call or the start-up of embedded Chroma."""
    jobs = (
        set(JobName) - {JobName.CLEANUP, JobName.INDEX_SYNC} if _prepare_embedder(services, models) else set()
    )
    if models.llm:
        jobs.discard(JobName.SESSION_DERIVATION)
    return jobs | {JobName.INDEX_SYNC} if settings.chroma_url else jobs


def _prepare_embedder(services: Services, models: ModelRegistry) -> bool:
    """Load the embedder if it is on disk and the backlog justifies it, and return whether it is ready."""
    with suppress(ModelError):
        stored_spec = services.maintenance.get_stored_spec()
        if models.is_embedder_loaded(stored_spec):
            return True
        if (backlog := services.statistics.count_unembedded_passages()) < _MIN_BACKLOG_TO_LOAD_MODEL:
            return False
        if models.is_embedder_cached(stored_spec):
            return models.get_embedder(stored_spec) is not None
        logger.warning(
            "%d passages are searchable by keyword only, because the embedder is not downloaded. "
            "Run `memory-engine warmup` once.",
            backlog,
        )
    return False
