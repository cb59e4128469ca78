"""Supersession of a session's facts by values that the user stated later in other sessions."""

from dataclasses import replace

from memory_engine.context.state import SessionState
from memory_engine.core.policy import Policy
from memory_engine.services.request_context import RequestContext, RequestContextLoader
from memory_engine.services.session_cache import SessionCache
from memory_engine.storage import facts, profile
from memory_engine.storage.database import Database

_MAX_UNPROCESSED_SESSIONS = 4


class FactUpdateReader:
    """Reads session states in which the user's own attributes reflect all of the user's sessions."""

    def __init__(self, database: Database, requests: RequestContextLoader, cache: SessionCache) -> None:
        self._database = database
        self._requests = requests
        self._cache = cache

    def apply_updates(self, request: RequestContext, state: SessionState, policy: Policy) -> SessionState:
        """Return `state` with the facts marked as outdated that a session recallable under `policy` supersedes."""
        keys, scope = list(state.fact_index.latest_personal_facts), request.get_scope("chat")
        if not keys or scope is None or request.snapshot.session is None or policy.recall_from == "session":
            return state
        source_id = request.snapshot.session.id
        with self._database.connect_autocommit() as connection:
            tags_by_session = profile.list_session_tags(connection, scope.id) if policy.exclude_tags else {}
            excluded_sessions = {
                name for name, tags in tags_by_session.items() if set(tags) & set(policy.exclude_tags)
            }
            updates = [
                fact
                for fact in facts.list_personal_facts(
                    connection, scope.id, keys, excluded_source_id=source_id
                )
                if fact.session not in excluded_sessions
            ]
            sessions = facts.list_unprocessed_sessions(
                connection, scope.id, source_id, _MAX_UNPROCESSED_SESSIONS
            )
        for session in sessions:
            if session in excluded_sessions:
                continue
            other_request = self._requests.load(request.key.tenant, request.key.user, session)
            other_state = self._cache.get_state(other_request, other_request.policy)
            updates += other_state.fact_index.latest_personal_facts.values()
        fact_index = state.fact_index.copy_with_updates(updates)
        return state if fact_index is state.fact_index else replace(state, fact_index=fact_index)
