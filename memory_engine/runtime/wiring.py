"""Construction of the object graph. A new service, job or cache is registered here."""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from memory_engine.core.settings import Settings
from memory_engine.index import chroma_clients
from memory_engine.index.chroma import ChunkIndex
from memory_engine.jobs.cleanup import CleanupJob
from memory_engine.jobs.embedding import EmbeddingJob
from memory_engine.jobs.index_compaction import IndexCompactor
from memory_engine.jobs.index_sync import IndexSyncJob
from memory_engine.jobs.keyword_indexing import KeywordIndexingJob
from memory_engine.jobs.profile import ProfileStage
from memory_engine.jobs.session_derivation import SessionDerivationJob
from memory_engine.models.counters import TokenCounter
from memory_engine.models.registry import ModelRegistry
from memory_engine.retrieval.retriever import Retriever
from memory_engine.runtime.job_runner import WALL_TIME_THROTTLE
from memory_engine.runtime.worker import Worker
from memory_engine.services.context import ContextService
from memory_engine.services.context_recording import RecordingService
from memory_engine.services.derivation import SessionDeriver
from memory_engine.services.documents import DocumentService
from memory_engine.services.erasure import ErasureService
from memory_engine.services.expiry import ExpiryService
from memory_engine.services.facts import FactService
from memory_engine.services.history import HistoryService
from memory_engine.services.keys import KeyService
from memory_engine.services.maintenance import MaintenanceService
from memory_engine.services.messages import MessageService
from memory_engine.services.profile import ProfileService
from memory_engine.services.profile_derivation import ProfileDeriver
from memory_engine.services.profile_store import ProfileCache
from memory_engine.services.prompt_pins import PromptPinService
from memory_engine.services.protocols import CacheEvictor, EventEmitter
from memory_engine.services.request_context import RequestContextLoader
from memory_engine.services.scope_settings import ScopeSettingsService
from memory_engine.services.search import SearchService
from memory_engine.services.session_cache import SessionCache
from memory_engine.services.session_transactions import SessionTransactions
from memory_engine.services.sessions import SessionService
from memory_engine.services.statistics import StatisticsService
from memory_engine.storage.database import Database
from memory_engine.storage.recordings import RecordingStore

_INDEX_LEASE_TIMEOUT_MULTIPLE = 3


@dataclass(frozen=True)
class Services:
    """The use cases that the public handles delegate to."""

    context: ContextService
    documents: DocumentService
    erasure: ErasureService
    expiry: ExpiryService
    facts: FactService
    history: HistoryService
    keys: KeyService
    maintenance: MaintenanceService
    messages: MessageService
    profile: ProfileService
    recordings: RecordingService
    scope_settings: ScopeSettingsService
    search: SearchService
    sessions: SessionService
    statistics: StatisticsService


@dataclass(frozen=True)
class ObjectGraph:
    """Every object that has a thread, a lock or a cache. A forked child builds a new graph."""

    services: Services
    worker: Worker
    requests: RequestContextLoader
    retriever: Retriever
    resources: ExitStack


def build_object_graph(
    directory: Path | None,
    settings: Settings,
    database: Database,
    models: ModelRegistry,
    events: EventEmitter,
    count_tokens: TokenCounter,
) -> ObjectGraph:
    """Construct the services and jobs of one store. No thread is started."""
    resources = ExitStack()
    worker = Worker(use_threads=settings.background)
    recordings = RecordingStore(directory)
    chunk_index = _open_chunk_index(directory, settings, resources)
    retriever = Retriever(database, chunk_index, models, settings)
    deriver = SessionDeriver(settings, count_tokens)
    session_cache = SessionCache(database, deriver, settings.cache_idle, settings.cache_bytes // 4)
    pins = PromptPinService(database, settings.cache_bytes // 8)
    profile_deriver = ProfileDeriver(database, settings.model_cache)
    profile_cache = ProfileCache(settings.cache_idle)

    def evict_search_scopes(*scope_ids: int) -> None:
        retriever.cache.apply_deletions(database, *scope_ids)
        retriever.cache.evict_idle_scopes()

    cache_evictors: list[CacheEvictor] = [
        evict_search_scopes,
        session_cache.evict_scopes,
        profile_cache.evict_scopes,
        pins.evict_scopes,
    ]
    erasure = ErasureService(database, settings, events, recordings, cache_evictors)
    expiry = ExpiryService(database, erasure)
    requests = RequestContextLoader(database, settings, worker, expiry.delete_expired_sessions)
    transactions = SessionTransactions(database, worker, events, requests, recordings)
    recording_service = RecordingService(database, recordings, requests)
    profile = ProfileService(database, requests, models, profile_deriver, profile_cache, erasure)
    message_service = MessageService(database, requests, transactions, events, pins, count_tokens)
    services = Services(
        context=ContextService(
            database,
            requests,
            session_cache,
            retriever,
            profile,
            worker,
            recording_service,
            pins,
            count_tokens,
        ),
        documents=DocumentService(database, requests, erasure, worker, count_tokens),
        erasure=erasure,
        expiry=expiry,
        facts=FactService(database, requests, erasure),
        history=HistoryService(database, requests, transactions, message_service, events, pins, count_tokens),
        keys=KeyService(database),
        maintenance=MaintenanceService(database, settings, models, chunk_index, erasure, expiry),
        messages=message_service,
        profile=profile,
        recordings=recording_service,
        scope_settings=ScopeSettingsService(database, requests, transactions),
        search=SearchService(requests, retriever),
        sessions=SessionService(database, requests, session_cache),
        statistics=StatisticsService(database, expiry),
    )

    worker.register_job(CleanupJob(expiry, erasure, cache_evictors, settings.cache_idle))
    worker.register_job(
        EmbeddingJob(database, models, settings, ProfileStage(database, profile_deriver, profile_cache))
    )
    worker.register_job(KeywordIndexingJob(database))
    worker.register_job(SessionDerivationJob(database, settings, deriver, models.llm))
    if chunk_index and settings.chroma_url:
        lease_seconds = _INDEX_LEASE_TIMEOUT_MULTIPLE * settings.server_timeout
        worker.register_job(IndexSyncJob(database, chunk_index, lease_seconds))
    elif chunk_index and isinstance(chunk_index.client, chroma_clients.EmbeddedChromaClient):
        compactor = resources.enter_context(closing(IndexCompactor(database, chunk_index.client)))
        # Embedded Chroma does not release the GIL during a write.
        worker.register_job(IndexSyncJob(database, chunk_index, None, compactor), WALL_TIME_THROTTLE)
    return ObjectGraph(services, worker, requests, retriever, resources)


def _open_chunk_index(directory: Path | None, settings: Settings, resources: ExitStack) -> ChunkIndex | None:
    """Return the Chroma index for `settings`, or None if there is none. `resources` closes it."""
    client: chroma_clients.ChromaClient
    if settings.chroma_url:
        client = chroma_clients.HttpChromaClient(settings)
    elif settings.database_url:
        return None  # an index on one machine could not follow a database that several machines write
    elif directory:
        client = chroma_clients.EmbeddedChromaClient(directory / "chroma")
    elif settings.vector_search == "chroma":
        client = chroma_clients.EmbeddedChromaClient(
            Path(resources.enter_context(tempfile.TemporaryDirectory()), "chroma")
        )
    else:
        return None  # an in-memory store loads its vectors without disk reads
    resources.callback(client.close)
    return ChunkIndex(client)
