"""The first stage of context construction: select the mode and the initial window, before the search."""

from collections.abc import Sequence
from dataclasses import dataclass

from memory_engine.context.allocation import SectionBudgets
from memory_engine.context.cache_layout import CacheBudgets, list_window_starts
from memory_engine.context.sections.window import Window
from memory_engine.context.state import ContextRequest, SessionState
from memory_engine.context.steps import (
    CONTINUE_STEP,
    Step,
    TokenCostEstimator,
    create_question_step,
    finish_round,
    is_awaiting_model,
)
from memory_engine.core.content_parts import TextPart
from memory_engine.core.errors import BudgetError, InputError
from memory_engine.core.messages import Message
from memory_engine.core.policy import Mode, Policy

MIN_LATEST_ROUND_TOKENS = 64
MODES_WITH_SUMMARY = ("summary", "retrieval")
_MAX_HISTORY_MESSAGES = 8
_MAX_SMALL_BUDGET = 2000


@dataclass(frozen=True, kw_only=True)
class ContextPlan:
    """The input of the search and of `assemble_context`, which extends `window` and so consumes the plan."""

    state: SessionState
    request: ContextRequest
    policy: Policy
    estimator: TokenCostEstimator
    mode: Mode
    query: str
    rounds: Sequence[list[Step]]
    """The session's rounds, excluding `question`."""
    system: Step | None
    question: Step | None
    system_tokens: int
    question_tokens: int
    available_tokens: int
    budgets: SectionBudgets
    window: Window
    is_cache_layout: bool
    headroom_tokens: int
    """The part of `available_tokens` that older rounds and the summary leave unused."""

    @property
    def question_turn(self) -> int:
        """The turn of the question, or 0 if it is not stored."""
        return self.question.turn if self.question else 0

    @property
    def recall_before_turn(self) -> int | None:
        """The turn from which the search can skip this session, because the prompt already contains it."""
        return self.window.find_complete_suffix_start() or self.question_turn or None

    @property
    def history(self) -> list[Message]:
        """The messages that immediately precede the question."""
        rounds = self.rounds if self.question else self.rounds[:-1]
        return [step.messages[0] for steps in rounds[-2:] for step in steps][-_MAX_HISTORY_MESSAGES:]


def plan_context(
    state: SessionState, request: ContextRequest, policy: Policy, estimator: TokenCostEstimator
) -> ContextPlan:
    """Select the mode, the section budgets and the initial window for `request`.

    Raises:
        BudgetError: The system prompt and the question exceed the budget, or the full history does
            when `policy.overflow` is "error".
        InputError: The session exceeds `policy.max_messages` when `policy.overflow` is "error".
    """
    rounds, question = state.rounds, create_question_step(request.question) if request.question else None
    if rounds and is_awaiting_model(rounds[-1]):  # abandoned, or too long to be sent unchanged
        rounds = (*rounds[:-1], finish_round(rounds[-1]))
    query_message = request.question or (rounds[-1][0].messages[0] if rounds else None)
    system = build_system_step(state, request, policy)
    system_tokens = estimator.count_step_tokens(system) if system else 0
    question_tokens = estimator.count_uncached(question or CONTINUE_STEP)
    fixed_tokens = system_tokens + question_tokens
    available_tokens = policy.token_budget - fixed_tokens
    if available_tokens < 0:
        raise BudgetError("the system prompt and the question", fixed_tokens, policy.token_budget)
    requires_full_history = policy.mode == "full" and policy.overflow == "error"
    is_reserving = question and not requires_full_history and not request.loop_tokens
    tool_reserve, headroom_tokens = _compute_tool_reserve(rounds, policy) if is_reserving else (0, 0)
    reserved_tokens = request.loop_tokens or min(tool_reserve, available_tokens // 2)
    available_tokens -= reserved_tokens
    budgets = SectionBudgets.from_policy(available_tokens, policy)

    def fits_entire_session(mode: Mode) -> bool:
        """Return whether the session fits beside the sections that it cannot replace in `mode`."""
        if not state.is_complete or len(state.recent_messages) > policy.max_messages:
            return False
        max_tokens = available_tokens - budgets.live * bool(request.live)
        max_tokens -= budgets.summary * (mode in MODES_WITH_SUMMARY and bool(state.explicit_facts))
        max_tokens -= budgets.recall * (mode == "retrieval")
        return sum(map(estimator.count_round_tokens, rounds)) <= max_tokens

    mode = policy.mode
    if mode == "auto":
        # Select the cheapest lossless mode. Facts added by the application require the summary section.
        mode = "summary" if state.explicit_facts else "full"
        if request.has_other_sources or not fits_entire_session(mode):
            mode = "retrieval"

    if requires_full_history:
        _check_overflow(state, policy, fixed_tokens + sum(map(estimator.count_round_tokens, rounds)))
    question_turn = question.turn if question else 0
    window = Window(
        [] if mode == "stateless" and question else rounds, estimator, policy, mode, question_turn
    )
    is_cache_layout = policy.layout == "cache" and question is not None
    if is_cache_layout and not requires_full_history:
        cache_budgets = CacheBudgets.from_policy(
            policy,
            state,
            available_tokens + question_tokens,
            has_summary=mode in MODES_WITH_SUMMARY,
            has_recall=mode == "retrieval" or bool(policy.documents),
            has_live=bool(request.live),
        )
        budgets = budgets._replace(summary=min(cache_budgets.summary, available_tokens))
        window_tokens = cache_budgets.window - question_tokens
        if is_reserving and not reserved_tokens and policy.tool_tokens is None and mode == "retrieval":
            # Recall alone gives up these tokens, since a smaller window would be trimmed more often.
            unclaimed_tokens = max(0, available_tokens - window_tokens - budgets.summary)
            available_tokens -= min(_compute_first_call_reserve(policy), unclaimed_tokens)
        start_turns = list_window_starts(state, rounds, cache_budgets.trim)
    else:
        window_tokens = (
            available_tokens if requires_full_history or fits_entire_session(mode) else budgets.window
        )
        start_turns = set()
    window.fit_latest_round(min(available_tokens, max(window_tokens, MIN_LATEST_ROUND_TOKENS)))
    window.add_earlier_rounds(window_tokens)
    window.trim_to_start(start_turns)
    return ContextPlan(
        state=state,
        request=request,
        policy=policy,
        estimator=estimator,
        mode=mode,
        query=query_message.text if query_message else "",
        rounds=rounds,
        system=system,
        question=question,
        system_tokens=system_tokens,
        question_tokens=question_tokens,
        available_tokens=available_tokens,
        budgets=budgets,
        window=window,
        is_cache_layout=is_cache_layout,
        headroom_tokens=headroom_tokens,
    )


def _check_overflow(state: SessionState, policy: Policy, required_tokens: int) -> None:
    max_messages, budget = policy.max_messages, policy.token_budget
    if len(state.recent_messages) > max_messages:
        raise InputError(f"max_messages: the session has more than {max_messages}, and overflow is 'error'.")
    if required_tokens > budget or not state.is_complete:
        description = "the system prompt, the full history and the question"
        raise BudgetError(description, max(required_tokens, budget + 1), budget)


def build_system_step(state: SessionState, request: ContextRequest, policy: Policy) -> Step | None:
    """Return the step for the request's system prompt, or else for the session's latest one."""
    text = state.system.text if request.system is None and state.system else request.system
    if not (text and text.strip()):
        return None
    return Step("system", (TextPart(text),), ends_cached_prefix=policy.layout == "cache")


def _compute_tool_reserve(rounds: Sequence[list[Step]], policy: Policy) -> tuple[int, int]:
    """Return the tokens to leave for a tool loop: those that nothing may use, and those that recall may."""
    budget = policy.token_budget
    if policy.tool_tokens is not None:
        return policy.tool_tokens, 0
    if policy.mode != "full" and any(step.calls for steps in rounds for step in steps):
        return budget // 4, 0
    if policy.mode not in (*MODES_WITH_SUMMARY, "auto") or policy.layout == "cache":
        return 0, 0
    reserve = _compute_first_call_reserve(policy)
    return reserve, budget // 8 - reserve


def _compute_first_call_reserve(policy: Policy) -> int:
    """Return the tokens that recall leaves unused, because a session's first tool call gives no notice.

    In a small prompt, recall matters more than that one loop.
    """
    return policy.token_budget // 8 if policy.token_budget > _MAX_SMALL_BUDGET else 0
