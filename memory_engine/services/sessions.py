"""Reading the statistics, chunks, summary and facts of sessions."""

from memory_engine.core.results import Fact, SessionInfo, Summary
from memory_engine.services.fact_updates import FactUpdateReader
from memory_engine.services.request_context import RequestContextLoader, SessionKey
from memory_engine.services.session_cache import SessionCache
from memory_engine.storage import passages, profile, sources
from memory_engine.storage.database import Database


class SessionService:
    """Implements the read-only views of `Session`, `User.sessions` and `User.tags`."""

    def __init__(self, database: Database, requests: RequestContextLoader, cache: SessionCache) -> None:
        self._database = database
        self._requests = requests
        self._cache = cache
        self._fact_updates = FactUpdateReader(database, requests, cache)

    def list_sessions(self, tenant: str, user: str, session: str | None = None) -> list[SessionInfo]:
        """Return the user's sessions, oldest first, or only `session` if it is given."""
        if (scope := self._requests.load(tenant, user).get_scope("chat")) is None:
            return []
        with self._database.connect_autocommit() as connection:
            return sources.list_session_infos(connection, scope, session)

    def list_tags(self, tenant: str, user: str) -> frozenset[str]:
        """Return the union of the tags of the user's sessions."""
        if (scope := self._requests.load(tenant, user).get_scope("chat")) is None:
            return frozenset()
        with self._database.connect_autocommit() as connection:
            return frozenset().union(*profile.list_session_tags(connection, scope.id).values())

    def list_chunks(self, key: SessionKey) -> list[tuple[int, int]]:
        """Return the first and last turn of each chunk."""
        if (session_row := self._requests.load(*key).snapshot.session) is None:
            return []
        with self._database.connect_autocommit() as connection:
            return passages.list_chunk_turn_ranges(connection, session_row.id)

    def get_summary(self, key: SessionKey) -> Summary:
        """Return the stored summary, or an empty one."""
        if (session_row := self._requests.load(*key).snapshot.session) is None:
            return Summary()
        with self._database.connect_autocommit() as connection:
            checkpoint = sources.read_checkpoint(connection, session_row.id)
        return checkpoint.summary if checkpoint else Summary()

    def list_facts(self, key: SessionKey) -> list[Fact]:
        """Return the extracted facts, including those of messages that the job has not processed yet."""
        request = self._requests.load(*key)
        state = self._cache.get_state(request, request.policy)
        return self._fact_updates.apply_updates(request, state, request.policy).fact_index.list_facts()
