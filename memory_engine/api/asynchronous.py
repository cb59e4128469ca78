"""The API for asyncio. A method that may block runs its synchronous form in a thread."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, Self

from memory_engine.api.async_handle import AsyncHandle, to_async
from memory_engine.api.facts import Facts
from memory_engine.api.keys import Keys
from memory_engine.api.knowledge import Knowledge
from memory_engine.api.memory import DEFAULT_PATH, Memory
from memory_engine.api.profile import Profile
from memory_engine.api.session import Session
from memory_engine.api.tenant import Tenant
from memory_engine.api.user import User
from memory_engine.core.results import EventKind
from memory_engine.core.settings import Settings
from memory_engine.models.counters import TokenCounter
from memory_engine.models.cross_encoder import RerankFunction
from memory_engine.models.embedder import Embedder, EmbedFunction
from memory_engine.models.llm import Llm
from memory_engine.models.spec import EmbedderSpec
from memory_engine.runtime.hooks import Hook


class AsyncKeys(AsyncHandle[Keys]):
    """The async form of `Keys`."""

    add = to_async(Keys.add)
    find_by_secret = to_async(Keys.find_by_secret)
    revoke = to_async(Keys.revoke)
    has_any_key = to_async(Keys.has_any_key)
    list = to_async(Keys.list)


class AsyncFacts(AsyncHandle[Facts]):
    """The async form of `Facts`."""

    add = to_async(Facts.add)
    delete = to_async(Facts.delete)
    list = to_async(Facts.list)


class AsyncProfile(AsyncHandle[Profile]):
    """The async form of `Profile`."""

    delete = to_async(Profile.delete)
    list_deletions = to_async(Profile.list_deletions)
    restore_deletion = to_async(Profile.restore_deletion)
    list = to_async(Profile.list)


class _KnowledgeSync[**P, R]:
    """The value of `AsyncKnowledge.sync`, a name that is both a method and the wrapped handle."""

    def __init__(self, method: Callable[P, R]) -> None:
        self._method = method

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        return asyncio.to_thread(self._method, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method.__self__, name)  # type: ignore[attr-defined]


class _SyncDescriptor[**P, R]:
    def __init__(self, method: Callable[Concatenate[Knowledge, P], R]) -> None:
        self._name = method.__name__

    def __get__(self, instance: AsyncHandle[Knowledge], owner: type | None = None) -> _KnowledgeSync[P, R]:
        return self if instance is None else _KnowledgeSync(getattr(instance._handle, self._name))


class AsyncKnowledge(AsyncHandle[Knowledge]):
    """The async form of `Knowledge`.

    `await knowledge.sync(folder)` runs `Knowledge.sync`. As on the other async handles, the attributes of
    `knowledge.sync` are those of the synchronous handle.
    """

    add = to_async(Knowledge.add)
    add_file = to_async(Knowledge.add_file)
    sync = _SyncDescriptor(Knowledge.sync)  # type: ignore[assignment]
    search = to_async(Knowledge.search)
    blocks = to_async(Knowledge.blocks)
    delete = to_async(Knowledge.delete)
    list = to_async(Knowledge.list)


class AsyncSession(AsyncHandle[Session]):
    """The async form of `Session`."""

    add = to_async(Session.add)
    preview = to_async(Session.preview)
    search = to_async(Session.search)
    context = to_async(Session.context)
    prefetch = to_async(Session.prefetch)
    messages = to_async(Session.messages)
    info = to_async(Session.info)
    chunks = to_async(Session.chunks)
    summary = to_async(Session.summary)
    facts = to_async(Session.facts)
    recordings = to_async(Session.recordings)
    policy = to_async(Session.policy)
    configure = to_async(Session.configure)
    tag = to_async(Session.tag)
    untag = to_async(Session.untag)
    anchor = to_async(Session.anchor)
    edit = to_async(Session.edit)
    undo = to_async(Session.undo)
    archive_messages = to_async(Session.archive_messages)
    forget_message = to_async(Session.forget_message)
    forget = to_async(Session.forget)

    @property
    def id(self) -> str:
        """The session's id."""
        return self._handle.id

    @property
    def archive(self) -> AsyncSession:
        """The session that holds this session's archived messages."""
        return AsyncSession(self._handle.archive)


class AsyncUser(AsyncHandle[User]):
    """The async form of `User`."""

    search = to_async(User.search)
    sessions = to_async(User.sessions)
    tags = to_async(User.tags)
    configure = to_async(User.configure)
    stats = to_async(User.stats)
    forget = to_async(User.forget)

    @property
    def id(self) -> str:
        """The user's id."""
        return self._handle.id

    @property
    def knowledge(self) -> AsyncKnowledge:
        """The user's private documents."""
        return AsyncKnowledge(self._handle.knowledge)

    @property
    def facts(self) -> AsyncFacts:
        """The facts that the application states about the user."""
        return AsyncFacts(self._handle.facts)

    @property
    def profile(self) -> AsyncProfile:
        """The durable statements that were detected in the user's messages."""
        return AsyncProfile(self._handle.profile)

    def session(self, id: str) -> AsyncSession:
        """Return a handle for the session `id`."""
        return AsyncSession(self._handle.session(id))


class AsyncTenant(AsyncHandle[Tenant]):
    """The async form of `Tenant`."""

    users = to_async(Tenant.users)
    configure = to_async(Tenant.configure)
    stats = to_async(Tenant.stats)
    forget = to_async(Tenant.forget)

    @property
    def id(self) -> str:
        """The tenant's id."""
        return self._handle.id

    @property
    def knowledge(self) -> AsyncKnowledge:
        """The documents that all of the tenant's users share."""
        return AsyncKnowledge(self._handle.knowledge)

    def user(self, id: str) -> AsyncUser:
        """Return a handle for the user `id`."""
        return AsyncUser(self._handle.user(id))


class AsyncMemory(AsyncHandle[Memory]):
    """The async form of `Memory`, with the same arguments. `tenant`, `user` and `on` are not awaited."""

    tenants = to_async(Memory.tenants)
    flush = to_async(Memory.flush)
    expire = to_async(Memory.expire)
    stats = to_async(Memory.stats)
    count_unembedded_passages = to_async(Memory.count_unembedded_passages)
    warmup = to_async(Memory.warmup)
    reindex = to_async(Memory.reindex)
    doctor = to_async(Memory.doctor)
    backup = to_async(Memory.backup)
    close = to_async(Memory.close)

    def __init__(
        self,
        path: str | os.PathLike[str] = DEFAULT_PATH,
        settings: Settings | None = None,
        *,
        embedder: Embedder | EmbedFunction | None = None,
        reranker: RerankFunction | None = None,
        llm: Llm | None = None,
        counter: TokenCounter | None = None,
    ) -> None:
        super().__init__(
            Memory(path, settings, embedder=embedder, reranker=reranker, llm=llm, counter=counter)
        )

    @staticmethod
    async def exists(path: str | os.PathLike[str]) -> bool:
        """Return whether the directory `path` contains a store."""
        return await asyncio.to_thread(Memory.exists, path)

    @property
    def path(self) -> Path | None:
        """The absolute directory, or None for ":memory:"."""
        return self._handle.path

    @property
    def settings(self) -> Settings:
        """The settings in use."""
        return self._handle.settings

    @property
    def embedder(self) -> str | None:
        """The name of the model that produced the store's vectors. Reading it runs one blocking query."""
        return self._handle.embedder

    @property
    def embedder_spec(self) -> EmbedderSpec | None:
        """The name, revision, prefixes and dimension of that model. Reading it runs one blocking query."""
        return self._handle.embedder_spec

    @property
    def keys(self) -> AsyncKeys:
        """The API keys of the HTTP service."""
        return AsyncKeys(self._handle.keys)

    def tenant(self, id: str) -> AsyncTenant:
        """Return a handle for the tenant `id`."""
        return AsyncTenant(self._handle.tenant(id))

    def user(self, id: str) -> AsyncUser:
        """Return a handle for the user `id` of the tenant "default"."""
        return AsyncUser(self._handle.user(id))

    def on(self, event: EventKind, hook: Hook) -> None:
        """Register a hook, as `Memory.on` does. It runs in the thread that made the change."""
        self._handle.on(event, hook)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception_info: object) -> None:
        await self.close()
