"""Facts that the application states about a user."""

from datetime import UTC, datetime

from memory_engine.core.errors import InputError, NotFoundError
from memory_engine.core.results import Fact
from memory_engine.core.times import TimeLike, parse_time
from memory_engine.core.validation import check_id, check_text
from memory_engine.services.erasure import ErasureService
from memory_engine.services.request_context import RequestContextLoader
from memory_engine.storage import facts, scopes
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import ScopeName

MAX_FACT_CHARS = 2000


class FactService:
    """Implements `Facts`."""

    def __init__(self, database: Database, requests: RequestContextLoader, erasure: ErasureService) -> None:
        self._database = database
        self._requests = requests
        self._erasure = erasure

    def add_fact(self, scope_name: ScopeName, text: str, key: str | None, at: TimeLike | None) -> Fact:
        """Store a fact in place of the one with the same `key`, unless it is a duplicate, and return it."""
        request = self._requests.load(scope_name.tenant, scope_name.user)
        if not check_text("text", text, MAX_FACT_CHARS).strip():
            raise InputError("text: the fact is empty.")
        text = request.redactor.redact_text(text.strip())
        key = "" if key is None else check_id("key", key)
        stated_at = datetime.now(UTC) if at is None else parse_time("at", at, request.resolve_timezone())
        with self._database.write_transaction() as connection:
            scope = scopes.begin_change(connection, scope_name, schedule_jobs=False)
            matches = [
                fact
                for fact in facts.list_explicit_facts(connection, scope.id)
                if fact.subject == key and (key or fact.value == text)
            ]
            if matches and matches[0].value == text:
                return matches[0]
            facts.delete_explicit_facts(connection, scope.id, [fact.id for fact in matches])
            new_fact = Fact("stated", text, key, text, "", "application", stated_at)
            facts.insert_facts(connection, scope.id, None, [new_fact])
            scopes.mark_facts_changed(connection, scope)
            return facts.list_explicit_facts(connection, scope.id)[-1]

    def delete_fact(self, scope_name: ScopeName, id_or_key: int | str) -> None:
        """Permanently delete a fact, or raise `NotFoundError`."""
        with self._erasure.begin_erasure() as (connection, deletions):
            scope = scopes.begin_change(connection, scope_name, schedule_jobs=False)
            fact_ids = [
                fact.id
                for fact in facts.list_explicit_facts(connection, scope.id)
                if id_or_key in (fact.id, fact.subject or None)
            ]
            if not fact_ids:
                raise NotFoundError(f"fact: this user has no fact with the id or key {id_or_key!r}.")
            facts.delete_explicit_facts(connection, scope.id, fact_ids)
            scopes.mark_facts_changed(connection, scope)
            deletions.owner_by_scope[scope.id] = scope_name.tenant, scope_name.user

    def list_facts(self, scope_name: ScopeName) -> list[Fact]:
        """Return the user's stated facts, oldest first."""
        if (scope := self._requests.load(scope_name.tenant, scope_name.user).get_scope("chat")) is None:
            return []
        with self._database.connect_autocommit() as connection:
            return facts.list_explicit_facts(connection, scope.id)
