"""Building a context: read the session, search, and assemble the prompt."""

import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from memory_engine.context.assembler import assemble_context
from memory_engine.context.context import Context
from memory_engine.context.planner import ContextPlan
from memory_engine.context.state import SessionState
from memory_engine.context.steps import TokenCostEstimator, is_awaiting_model
from memory_engine.context.tool_loop import remove_later_passages
from memory_engine.core.errors import InputError, ModelError
from memory_engine.core.messages import Message
from memory_engine.core.policy import Policy
from memory_engine.core.results import Hits, Summary
from memory_engine.extraction.fact_index import FactIndex
from memory_engine.extraction.profile.ranking import RankedProfile
from memory_engine.models.counters import TokenCounter
from memory_engine.retrieval.filters import Filters, parse_where
from memory_engine.retrieval.query import Query
from memory_engine.retrieval.retriever import Retriever
from memory_engine.services.context_arguments import (
    ContextArguments,
    RecallFilters,
    apply_policy_overrides,
    parse_prompt_request,
)
from memory_engine.services.context_recording import RecordingService
from memory_engine.services.fact_updates import FactUpdateReader
from memory_engine.services.profile import ProfileService
from memory_engine.services.prompt_builder import PromptBuilder
from memory_engine.services.prompt_pins import PromptPinService
from memory_engine.services.protocols import JobName, JobScheduler
from memory_engine.services.redaction import Redactor
from memory_engine.services.request_context import (
    RequestContext,
    RequestContextLoader,
    SessionKey,
    parse_time_range,
)
from memory_engine.services.session_cache import SessionCache
from memory_engine.storage import sources
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import NO_USER, Scope

logger = logging.getLogger(__name__)


class ContextService:
    """Implements `Session.context` and `Session.prefetch`."""

    def __init__(
        self,
        database: Database,
        requests: RequestContextLoader,
        session_cache: SessionCache,
        retriever: Retriever,
        profile: ProfileService,
        scheduler: JobScheduler,
        recordings: RecordingService,
        pins: PromptPinService,
        count_tokens: TokenCounter,
    ) -> None:
        self._database = database
        self._requests = requests
        self._session_cache = session_cache
        self._fact_updates = FactUpdateReader(database, requests, session_cache)
        self._retriever = retriever
        self._profile = profile
        self._scheduler = scheduler
        self._recordings = recordings
        self._pins = pins
        self._count_tokens = count_tokens

    def build_context(self, key: SessionKey, arguments: ContextArguments) -> Context:
        """Validate `arguments` and return the context. With the `debug` setting, also record it."""
        request = self._requests.load(*key)
        now = request.resolve_time(arguments.now, arguments.timezone)
        prompt_request = parse_prompt_request(arguments, now)
        policy = apply_policy_overrides(request.policy, arguments.policy, arguments.policy_changes)
        since, until = parse_time_range(arguments.since, arguments.until, now)
        filters = RecallFilters(since, until, arguments.where, arguments.document_where)

        timer, trace_id = _StageTimer(), uuid.uuid4().hex[:16]
        state = self._fact_updates.apply_updates(
            request, self._session_cache.get_state(request, policy), policy
        )
        if isinstance(arguments.summary, Summary):
            state = replace(state, summary=arguments.summary)
        elif arguments.summary is not None:
            raise InputError(f"summary: expected a Summary, got {type(arguments.summary).__name__}.")
        if arguments.before_turn is not None:
            state = _limit_to_earlier_turns(state, arguments.before_turn)
        if policy.mode == "auto":
            prompt_request = replace(
                prompt_request, has_other_sources=self._has_other_sources(request, policy)
            )
        question = _match_stored_question(prompt_request.question, state, request.redactor)
        prompt_request = replace(prompt_request, question=question)
        timer.finish_stage("read")

        def complete_plan(plan: ContextPlan) -> Context:
            timer.finish_stage("window")
            hits, profile = self._retrieve_memories(
                request, plan, policy, plan.request.now, filters, arguments.before_turn
            )
            timer.finish_stage("search")
            return assemble_context(plan, hits, profile)

        builder = PromptBuilder(
            self._pins,
            request,
            state,
            prompt_request,
            policy,
            filters,
            TokenCostEstimator(self._count_tokens, policy.media_tokens),
            complete_plan,
            has_explicit_now=arguments.now is not None,
            has_explicit_summary=arguments.summary is not None,
            before_turn=arguments.before_turn,
        )
        context = replace(builder.build_context(), trace_id=trace_id, timings=timer.milliseconds_by_stage)
        if context.mode in ("summary", "retrieval") and self._scheduler.is_failing(
            JobName.SESSION_DERIVATION
        ):
            context = replace(context, degraded=tuple(dict.fromkeys((*context.degraded, "summary"))))
        timer.finish_stage("assemble")

        logger.debug(
            "Context %s: policy %s, %s, degraded %s",
            trace_id,
            context.policy,
            context.blocks,
            context.degraded,
        )
        if request.settings.debug:
            self._recordings.record_context(request, builder.state, prompt_request, policy, filters, context)
        return context

    def prefetch_context(self, key: SessionKey, override: Policy | None, changes: Mapping[str, Any]) -> None:
        """Fill the caches that `build_context` reads under the same policy."""
        request = self._requests.load(*key)
        policy = apply_policy_overrides(request.policy, override, changes)
        estimator = TokenCostEstimator(self._count_tokens, policy.media_tokens)
        for steps in self._session_cache.get_state(request, policy).rounds:
            estimator.count_round_tokens(steps)  # each step caches its token count
        chat_scope, document_scopes = _select_scopes(request, policy, policy.mode)
        for scope in filter(None, [chat_scope, *document_scopes]):
            with suppress(ModelError):  # the search reports it in `degraded`
                self._retriever.prefetch(scope, request.resolve_timezone())
        if profile_scope := _select_profile_scope(request, policy, policy.mode):
            self._profile.prefetch_profile(profile_scope)

    def _retrieve_memories(
        self,
        request: RequestContext,
        plan: ContextPlan,
        policy: Policy,
        now: datetime,
        filters: RecallFilters,
        before_turn: int | None,
    ) -> tuple[Hits, RankedProfile]:
        session = request.key.session
        chat_filters = Filters(
            session=session if policy.recall_from == "session" else None,
            since=filters.since,
            until=filters.until,
            where=parse_where(filters.where),
            exclude_tags=frozenset(policy.exclude_tags),
            current_session=session,
            before_turn=min(filter(None, (plan.recall_before_turn, before_turn)), default=None),
        )
        document_filters = Filters(where=parse_where(filters.document_where, "document_where"))
        chat_scope, document_scopes = _select_scopes(request, policy, plan.mode)
        searches = [(chat_scope, chat_filters)] if chat_scope else []
        searches += [(scope, document_filters) for scope in document_scopes]
        profile_scope = _select_profile_scope(request, policy, plan.mode)
        if not (searches or profile_scope):
            return Hits(), RankedProfile()
        query_text = request.redactor.redact_text(plan.query)
        before_seq = plan.request.before_seq
        limit = policy.max_hits * (2 if before_seq else 1)  # later text must not displace earlier hits
        query = Query(query_text, now, limit, policy.threshold, history=plan.history)
        hits = _merge_hits(
            [
                self._retriever.search(scope, query, scope_filters)
                for scope, scope_filters in searches
                if query.limit
            ]
        )
        if before_seq:
            hits = remove_later_passages(hits, before_seq)
        if profile_scope is None:
            return hits, RankedProfile()
        excluded_session = session if before_turn == 1 else None
        return hits, self._profile.rank_profile(
            profile_scope, query, chat_filters, before_seq, excluded_session
        )

    def _has_other_sources(self, request: RequestContext, policy: Policy) -> bool:
        """Return whether `policy` can recall from a document or from another session."""
        chat_scope, document_scopes = _select_scopes(request, policy, "auto")
        with self._database.connect_autocommit() as connection:
            if (
                chat_scope
                and policy.recall_from == "user"
                and sources.has_other_sources(connection, chat_scope, request.key.session)
            ):
                return True
            return any(sources.has_other_sources(connection, scope, None) for scope in document_scopes)


class _StageTimer:
    def __init__(self) -> None:
        self.milliseconds_by_stage = dict.fromkeys(("read", "window", "search", "assemble"), 0.0)
        self._start_time = time.perf_counter()

    def finish_stage(self, stage: str) -> None:
        end_time = time.perf_counter()
        self.milliseconds_by_stage[stage] += (end_time - self._start_time) * 1000
        self._start_time = end_time


def _select_scopes(request: RequestContext, policy: Policy, mode: str) -> tuple[Scope | None, list[Scope]]:
    """Return the chat scope and the document scopes (the user's, the tenant's) to search in `mode`."""
    uses_recall = mode in ("retrieval", "auto")
    uses_documents = uses_recall if policy.documents is None else policy.documents
    owners = (request.key.user, NO_USER) if uses_documents else ()
    document_scopes = [scope for owner in owners if (scope := request.get_scope("documents", owner))]
    return request.get_scope("chat") if uses_recall else None, document_scopes


def _select_profile_scope(request: RequestContext, policy: Policy, mode: str) -> Scope | None:
    """Return the scope whose profile the prompt includes in `mode`, or None."""
    uses_profile = mode in ("retrieval", "auto") if policy.profile is None else policy.profile
    return request.get_scope("chat") if uses_profile else None


def _limit_to_earlier_turns(state: SessionState, before_turn: int) -> SessionState:
    """Return `state` without the anchors from `before_turn` on, and for 1 without anything derived."""
    if type(before_turn) is not int or before_turn < 1:
        raise InputError(f"before_turn: expected a positive integer, got {before_turn!r}.")
    state = replace(state, anchors=tuple(anchor for anchor in state.anchors if anchor.turn < before_turn))
    return (
        replace(state, summary=Summary(), fact_index=FactIndex(), degraded=()) if before_turn == 1 else state
    )


def _merge_hits(results: Sequence[Hits]) -> Hits:
    return Hits(
        sorted((hit for hits in results for hit in hits), key=lambda hit: -hit.score),
        degraded=(component for hits in results for component in hits.degraded),
        below_threshold=(hit for hits in results for hit in hits.below_threshold),
    )


def _match_stored_question(
    question: Message | None, state: SessionState, redactor: Redactor
) -> Message | None:
    """Return the redacted `question` if that is the last unanswered stored message, else `question`."""
    if question is None or not state.rounds or (redacted := redactor.redact_message(question)) is question:
        return question
    first_step, *reply_steps = state.rounds[-1]
    is_unanswered = not reply_steps or is_awaiting_model(reply_steps)
    return redacted if is_unanswered and first_step.messages[0].text == redacted.text else question
