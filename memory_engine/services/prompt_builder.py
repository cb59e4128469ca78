"""The construction of one prompt, which reuses the parts that earlier calls pinned."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from memory_engine.context.context import Context
from memory_engine.context.planner import ContextPlan, build_system_step, plan_context
from memory_engine.context.state import ContextRequest, SessionState
from memory_engine.context.steps import TokenCostEstimator, create_question_step
from memory_engine.context.tool_loop import (
    CurrentRound,
    build_loop_context,
    find_current_round,
    find_first_valid_turn,
    rewind_state,
)
from memory_engine.core.errors import BudgetError
from memory_engine.core.policy import Policy
from memory_engine.services.context_arguments import RecallFilters
from memory_engine.services.prompt_pins import PromptPinService
from memory_engine.services.request_context import RequestContext


@dataclass
class PromptBuilder:
    """Builds the context for one call.

    Attributes:
        complete_plan: Searches for a plan and assembles its context.
        has_explicit_now: Whether the caller passed `now`.
        has_explicit_summary: Whether the caller passed `summary`.
        before_turn: If set, the caller sends the later turns itself, so a tool loop is not appended.
    """

    pins: PromptPinService
    request: RequestContext
    state: SessionState
    prompt_request: ContextRequest
    policy: Policy
    filters: RecallFilters
    estimator: TokenCostEstimator
    complete_plan: Callable[[ContextPlan], Context]
    has_explicit_now: bool
    has_explicit_summary: bool
    before_turn: int | None

    def build_context(self) -> Context:
        """Return the context, and leave a draft of it for the `add` that stores the reply."""
        current_round = find_current_round(self.state, self.prompt_request.question)
        question = current_round.question if current_round else self.prompt_request.question
        try:
            prefixes = self._continue_round(current_round) if current_round else None
        except BudgetError:
            if self.prompt_request.question or self.policy.overflow == "error":
                raise
            prefixes = None  # a stored question can be truncated, unlike one that the caller passes
        if prefixes:
            prefix, context = prefixes
        elif current_round:
            context = self._build_prefix(self.state, replace(self.prompt_request, question=None))
            prefix, context = None, replace(context, thinking_from_turn=self.state.last_turn + 1)
        else:
            prefix = context = self._build_prefix(self.state, self.prompt_request)
        if question:
            self.pins.save_round_draft(self.request, question, self._hash_arguments(), prefix, context)
        return context

    def _continue_round(self, current_round: CurrentRound) -> tuple[Context, Context] | None:
        """Return the prefix and the whole context, or None if the round must be truncated."""
        question, loop_steps = current_round.question, current_round.loop_steps
        state, prompt_request = (
            rewind_state(self.state, question),
            replace(self.prompt_request, question=question),
        )
        if not loop_steps:
            prefix = self._build_prefix(state, prompt_request)
            return prefix, prefix
        now = (
            prompt_request.now if self.has_explicit_now else question.at.astimezone(prompt_request.now.tzinfo)
        )
        prompt_request = replace(prompt_request, now=now, before_seq=question.seq)
        pinned = self.pins.get_pinned_round(self.request, question, self._hash_arguments())
        restored = None
        if pinned and pinned.outline:
            system = build_system_step(state, prompt_request, self.policy)
            restored = pinned.outline.restore_context(state, system, create_question_step(question))
        prefixes = [restored or self._build_prefix(state, prompt_request)]

        def build_shorter_prefix(loop_tokens: int) -> Context:
            prefixes.append(self._build_prefix(state, replace(prompt_request, loop_tokens=loop_tokens)))
            return prefixes[-1]

        binding = pinned.binding if pinned else None
        if self.before_turn is not None:
            from_turn = find_first_valid_turn(prefixes[0], loop_steps, binding)
            return prefixes[0], replace(prefixes[0], thinking_from_turn=from_turn)
        context = build_loop_context(prefixes[0], loop_steps, binding, self.estimator, build_shorter_prefix)
        return (prefixes[-1], context) if context else None

    def _build_prefix(self, state: SessionState, prompt_request: ContextRequest) -> Context:
        plan = plan_context(state, prompt_request, self.policy, self.estimator)
        window_start = next((step.turn for step in plan.window.steps), 0)
        if plan.is_cache_layout and plan.budgets.summary and window_start and not self.has_explicit_summary:
            summary = self.pins.freeze_summary(self.request, window_start, state.summary)
            plan = replace(plan, state=replace(state, summary=summary))
            self.state = replace(self.state, summary=summary)  # the debug recording needs the summary in use
        return self.complete_plan(plan)

    def _hash_arguments(self) -> str:
        """Return a hash of the arguments that a pinned prefix must have been built for."""
        system = build_system_step(self.state, self.prompt_request, self.policy)
        arguments = (
            self.policy.model_dump_json(),
            self.filters,
            self.before_turn,
            system and system.parts,
            self.prompt_request.live,
            self.has_explicit_summary and self.state.summary,
        )
        return hashlib.sha256(repr(arguments).encode()).hexdigest()
