"""The second stage of context construction: fill the sections and order the prompt, in every mode."""

from collections.abc import Sequence
from dataclasses import replace

from memory_engine.context.allocation import BudgetAllocator
from memory_engine.context.context import Context
from memory_engine.context.dropped import list_dropped_hits, list_dropped_section_items, list_dropped_turns
from memory_engine.context.evidence_budget import compute_evidence_budget
from memory_engine.context.planner import (
    MIN_LATEST_ROUND_TOKENS,
    MODES_WITH_SUMMARY,
    ContextPlan,
)
from memory_engine.context.sections.documents import DocumentSection, convert_document_hits, rank_live_items
from memory_engine.context.sections.profile import ProfileSection
from memory_engine.context.sections.recall import RecallSection
from memory_engine.context.sections.summary import SummarySection
from memory_engine.context.steps import Step, create_markup_step
from memory_engine.context.updates import create_update_finder
from memory_engine.core.errors import BudgetError
from memory_engine.core.results import Hit, Hits
from memory_engine.extraction.profile.ranking import RankedProfile
from memory_engine.extraction.profile.statement import Statement
from memory_engine.text.markup import LabelFormatter
from memory_engine.text.terms import is_chinese


def assemble_context(plan: ContextPlan, hits: Hits, profile: RankedProfile) -> Context:
    """Build the context from `plan`, the ranked `profile` and the search `hits`, sorted by descending score.

    Raises:
        BudgetError: The latest message does not fit beside the system prompt, even when truncated.
    """
    policy, state, window = plan.policy, plan.state, plan.window
    allocator = _fill_sections(plan, hits[: policy.max_hits], profile)
    recall, documents, live = allocator.recall, allocator.documents, allocator.live
    dialogue = [*window.steps, plan.question] if plan.question else window.steps
    ids_by_turn = {message.turn: message.id for step in dialogue for message in step.messages}
    degraded = (
        *hits.degraded,
        *profile.degraded,
        *(state.degraded if plan.mode in MODES_WITH_SUMMARY else ()),
    )
    return Context(
        tokens=plan.system_tokens + plan.question_tokens + plan.available_tokens - allocator.remaining_tokens,
        budget=policy.token_budget,
        mode=plan.mode,
        policy=policy.name,
        summary=allocator.summary.summary_text,
        facts=tuple(allocator.summary.facts),
        profile=tuple(allocator.profile.entries),
        hits=(*recall.hits, *(item.hit for item in documents.selected if item.hit)),
        sources=(*documents.citations, *live.citations),
        message_ids=tuple(dict.fromkeys([*recall.message_ids, *ids_by_turn.values()])),
        window_turns=tuple(sorted(ids_by_turn)),
        blocks={
            "system": plan.system_tokens,
            "profile": allocator.profile.tokens,
            "summary": allocator.summary.tokens,
            "recall": recall.tokens,
            "window": window.tokens,
            "documents": documents.tokens,
            "live": live.tokens,
            "question": plan.question_tokens,
        },
        dropped=(
            *list_dropped_hits(hits, allocator, state.session, policy),
            *list_dropped_section_items(allocator),
            *list_dropped_turns(window, plan.rounds, state, plan.mode),
        ),
        degraded=tuple(dict.fromkeys(degraded)),
        steps=_order_steps(plan, allocator, dialogue),
    )


def _fill_sections(plan: ContextPlan, hits: Sequence[Hit], profile: RankedProfile) -> BudgetAllocator:
    document_hits = [hit for hit in hits if hit.document is not None]
    allocator = _create_allocator(plan, document_hits, profile)
    allocator.documents.token_limit = compute_evidence_budget(document_hits, plan.policy.threshold)
    recall, summary = allocator.recall, allocator.summary
    has_summary = plan.mode in MODES_WITH_SUMMARY
    if has_summary and plan.is_cache_layout:  # filled first, and without the query, so that it is stable
        summary.enqueue_candidates("", 0, plan.budgets.summary)
        allocator.allocate_tokens(summary, plan.budgets.summary)
        has_summary = False
    if plan.mode != "stateless":
        anchors = [message for message in plan.state.anchors if message.turn != plan.question_turn]
        recall.enqueue_anchors(anchors, allocator.remaining_tokens * 2 // 3)
        allocator.allocate_tokens(recall, allocator.remaining_tokens)
    chat_hits = [hit for hit in hits if hit.document is None]
    question_seq = plan.question.messages[0].seq if plan.question and plan.question.messages else None
    recall.enqueue_hits(
        chat_hits, plan.policy.threshold, create_update_finder(chat_hits, profile.view, question_seq)
    )
    if profile.is_primary and plan.policy.threshold:
        recall.token_limit = min(recall.token_limit, recall.tokens + plan.budgets.recall)
    # The summary and the profile omit what other sections contain, so they are filled last from a reserve.
    summary_tokens = plan.budgets.summary if has_summary else 0
    recall_tokens = plan.budgets.recall if hits else 0
    unreserved_tokens = max(
        allocator.remaining_tokens - summary_tokens - recall_tokens, allocator.remaining_tokens // 4
    )
    profile_tokens = min(allocator.profile.estimate_tokens(), unreserved_tokens)
    reserved_tokens = summary_tokens + profile_tokens
    live_tokens = min(plan.budgets.live, allocator.remaining_tokens - reserved_tokens - recall_tokens)
    allocator.allocate_tokens(allocator.live, live_tokens)
    allocator.distribute_remaining_tokens(
        reserved_tokens,
        recall_reserved_tokens=recall_tokens,
        extend_window=plan.mode != "summary" and not plan.is_cache_layout,
    )
    if not any(excerpt.hit for excerpt in recall.selected):
        recall.reduce_to_best_sentence(plan.query)
        allocator.allocate_tokens(recall, allocator.remaining_tokens - reserved_tokens)
    if has_summary:
        summary.enqueue_candidates(plan.query, plan.question_turn, allocator.remaining_tokens)
        spare_tokens = allocator.remaining_tokens - profile_tokens
        allocator.allocate_tokens(
            summary, max(min(summary_tokens, spare_tokens), spare_tokens - plan.headroom_tokens)
        )
    recalled_seqs = [excerpt.passage.seq for excerpt in recall.selected]
    allocator.profile.enqueue_candidates(
        [*(message.seq for message in plan.state.recent_messages), *recalled_seqs]
    )
    allocator.allocate_tokens(
        allocator.profile, allocator.profile.compute_token_limit(profile_tokens, recall.tokens)
    )
    allocator.distribute_remaining_tokens(extend_window=not plan.is_cache_layout)
    allocator.finalize_allocation()
    if not plan.question and plan.rounds and not plan.window.latest_steps:
        budget = plan.policy.token_budget
        required_tokens = plan.system_tokens + plan.question_tokens + MIN_LATEST_ROUND_TOKENS
        raise BudgetError(
            "the system prompt and the latest message", max(required_tokens, budget + 1), budget
        )
    return allocator


def _create_allocator(
    plan: ContextPlan, document_hits: Sequence[Hit], profile: RankedProfile
) -> BudgetAllocator:
    window, estimator, language, query = plan.window, plan.estimator, plan.policy.language, plan.query
    labels = LabelFormatter(is_chinese(query) if language == "auto" else language == "zh", plan.request.now)
    recall = RecallSection(plan.state.session, window.remove_overlap, estimator, labels)
    if plan.is_cache_layout:
        # The summary must not depend on the query, the recall or the latest turn, which change on every turn.
        state = replace(plan.state, recent_messages=window.steps[0].messages if window.steps else ())
        empty_recall = RecallSection(state.session, window.remove_overlap, estimator, labels)
        is_chinese_summary = is_chinese(" ".join(line.text for line in state.summary.lines))
        summary_labels = LabelFormatter(is_chinese_summary, labels.now) if language == "auto" else labels
        summary = SummarySection(state, window, empty_recall, estimator, summary_labels)
    else:
        summary = SummarySection(plan.state, window, recall, estimator, labels)

    def is_in_window(statement: Statement) -> bool:
        entry = statement.entry
        return entry.session == plan.state.session and window.contains_text(entry.turn, entry.text)

    def is_in_prompt(statement: Statement) -> bool:
        entry = statement.entry
        if entry.session == plan.state.session and (
            entry.turn == plan.question_turn
            or window.contains_text(entry.turn, entry.text)
            or entry.text in summary.text
        ):
            return True
        return recall.contains_turn(entry.session, entry.turn) and recall.contains_text(
            entry.turn, " ".join(entry.text.split()), entry.session
        )

    profile_tokens = int(plan.policy.token_budget * plan.policy.shares.profile)
    return BudgetAllocator(
        plan.available_tokens,
        window,
        recall,
        documents=DocumentSection(convert_document_hits(document_hits), query, estimator, labels),
        summary=summary,
        profile=ProfileSection(
            profile,
            profile_tokens,
            is_in_prompt,
            estimator,
            labels,
            is_in_window=is_in_window if plan.is_cache_layout else None,
        ),
        live=DocumentSection(rank_live_items(plan.request.live, query), query, estimator, labels),
        headroom_tokens=plan.headroom_tokens,
    )


def _order_steps(plan: ContextPlan, allocator: BudgetAllocator, dialogue: Sequence[Step]) -> tuple[Step, ...]:
    # Documents precede the question. Without a separate question, it is the first step of the latest round.
    question_index = len(dialogue) - (1 if plan.question else len(plan.window.latest_steps))
    profile, is_cache_layout = allocator.profile, plan.is_cache_layout
    if is_cache_layout:
        front_texts = [profile.core_text, allocator.summary.text]
        tail_texts = [profile.relevant_text, allocator.recall.text]
    else:
        front_texts, tail_texts = [profile.text, allocator.summary.text, allocator.recall.text], []
    front_text = "\n".join(filter(None, front_texts))
    front, window = [create_markup_step(front_text)] if front_text else [], list(dialogue[:question_index])
    for steps in filter(None, (front, window) if is_cache_layout else ()):
        steps[-1] = replace(steps[-1], ends_cached_prefix=True)
    tail = map(create_markup_step, filter(None, [*tail_texts, allocator.documents.text, allocator.live.text]))
    return (*([plan.system] if plan.system else []), *front, *window, *tail, *dialogue[question_index:])
