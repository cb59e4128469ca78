"""Searching a user's sessions, one session, or a knowledge base."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from memory_engine.core.errors import InputError, as_input_error
from memory_engine.core.messages import Message, MessageLike, parse_messages
from memory_engine.core.policy import Fraction
from memory_engine.core.results import Hits
from memory_engine.core.times import TimeLike
from memory_engine.core.validation import MAX_QUERY_CHARS, check_ids, check_text
from memory_engine.retrieval.filters import Filters, Where, parse_where
from memory_engine.retrieval.query import Query
from memory_engine.retrieval.retriever import Retriever
from memory_engine.services.request_context import RequestContext, RequestContextLoader, parse_time_range
from memory_engine.storage.scopes import ScopeName

MAX_HITS = 10_000
_MAX_HISTORY_MESSAGES = 16


@dataclass(frozen=True, kw_only=True)
class SearchArguments:
    """The unvalidated arguments of `search`, which documents them."""

    query: str
    limit: int
    threshold: float | None
    since: TimeLike | None
    until: TimeLike | None
    where: Where | None
    now: TimeLike | None
    timezone: str | tzinfo | None
    history: Iterable[MessageLike | str] | None
    unit: Literal["chunk", "message"]
    tags: str | Iterable[str]
    exclude_tags: str | Iterable[str] | None
    before_turn: int | None


class _SearchOptions(BaseModel):
    limit: Annotated[int, Field(ge=0, le=MAX_HITS)]
    threshold: Fraction | None
    unit: Literal["chunk", "message"]
    before_turn: int | None


class SearchService:
    """Implements `search`."""

    def __init__(self, requests: RequestContextLoader, retriever: Retriever) -> None:
        self._requests = requests
        self._retriever = retriever

    def search_scope(self, scope_name: ScopeName, session: str | None, arguments: SearchArguments) -> Hits:
        """Validate `arguments` and search the scope, or only `session` within it."""
        check_text("query", arguments.query, MAX_QUERY_CHARS)
        with as_input_error():
            options = _SearchOptions.model_validate(arguments, from_attributes=True)
        if options.before_turn is not None and session is None:
            raise InputError(
                f"before_turn: got {options.before_turn}, but turns are numbered within a session. "
                "Search that session."
            )
        request = self._requests.load(scope_name.tenant, scope_name.user, session or "")
        now = request.resolve_time(arguments.now, arguments.timezone)
        since, until = parse_time_range(arguments.since, arguments.until, now)
        predicate, tags = parse_where(arguments.where), check_ids("tags", arguments.tags)
        if arguments.exclude_tags is None:
            exclude_tags = frozenset(request.policy.exclude_tags) - tags
        else:
            exclude_tags = check_ids("exclude_tags", arguments.exclude_tags)
        filters = Filters(
            session=session,
            since=since,
            until=until,
            where=predicate,
            tags=tags,
            exclude_tags=exclude_tags,
            current_session=session,
            before_turn=options.before_turn,
        )
        history = _parse_history(request, arguments)
        if (scope := request.get_scope(scope_name.kind)) is None:
            return Hits()
        threshold = request.policy.threshold if options.threshold is None else options.threshold
        query_text = request.redactor.redact_text(arguments.query)
        query = Query(query_text, now, options.limit, threshold, options.unit, history)
        return self._retriever.search(scope, query, filters)


def _parse_history(request: RequestContext, arguments: SearchArguments) -> list[Message]:
    """Return the last history messages, redacted, without a final one that repeats the query."""
    history = arguments.history
    items = [history] if isinstance(history, str) else list(history or ())[-_MAX_HISTORY_MESSAGES:]
    raw_messages = [{"role": "user", "content": item} if isinstance(item, str) else item for item in items]
    messages = [
        request.redactor.redact_message(message)
        for message in parse_messages(raw_messages, request.resolve_timezone(arguments.timezone), "history")
    ]
    if messages and messages[-1].text == arguments.query:
        messages.pop()
    return messages
