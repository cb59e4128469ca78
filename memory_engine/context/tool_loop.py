"""Prompts inside a tool loop: the prefix that was built for the question, then the steps since."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from memory_engine.context.context import Context
from memory_engine.context.dropped import DroppedItem
from memory_engine.context.state import SessionState
from memory_engine.context.steps import Step, TokenCostEstimator, compute_prompt_digest, is_awaiting_model
from memory_engine.context.truncation import truncate_results
from memory_engine.core.content_parts import MediaPart
from memory_engine.core.messages import Message
from memory_engine.core.results import Hits, Summary


@dataclass(frozen=True)
class CurrentRound:
    """A stored question that has no final reply, and the tool loop that follows it, which may be empty."""

    question: Message
    loop_steps: Sequence[Step]


@dataclass(frozen=True)
class ThinkingBinding:
    """The prompt that the latest signed thinking is bound to: the digest of its first `step_count` steps.

    That prompt omitted the thinking of turns before `from_turn`.
    """

    digest: str
    step_count: int
    from_turn: int


def find_current_round(state: SessionState, question: Message | None) -> CurrentRound | None:
    """Return the session's last round if it is unfinished and `question` is None or repeats its question."""
    if not (state.rounds and state.rounds[-1][0].starts_round):
        return None
    first_step, *loop_steps = state.rounds[-1]
    stored = first_step.messages[0]
    if loop_steps and not is_awaiting_model(loop_steps):
        return None
    if question and (
        stored.text.strip() != question.text.strip()
        or any(isinstance(part, MediaPart) and part not in stored.parts for part in question.parts)
    ):
        return None
    return CurrentRound(stored, loop_steps)


def rewind_state(state: SessionState, question: Message) -> SessionState:
    """Return `state` without the last round, which `question` starts, and without what derives from it."""
    lines = tuple(line for line in state.summary.lines if (line.turn or 0) < question.turn)
    return replace(
        state,
        recent_messages=tuple(message for message in state.recent_messages if message.turn < question.turn),
        rounds=state.rounds[:-1],
        anchors=tuple(message for message in state.anchors if message.turn < question.turn),
        summary=Summary(lines, state.summary.through),
    )


def remove_later_passages(hits: Hits, before_seq: int) -> Hits:
    """Return `hits` without the passages that were stored at or after `before_seq`."""
    earlier_hits = []
    for hit in hits:
        if passages := tuple(passage for passage in hit.passages if passage.seq < before_seq):
            score = hit.score if passages == hit.passages else max(passage.score for passage in passages)
            earlier_hits.append(replace(hit, passages=passages, score=score))
    earlier_hits.sort(key=lambda hit: -hit.score)
    return Hits(earlier_hits, degraded=hits.degraded, below_threshold=hits.below_threshold)


def find_first_valid_turn(
    prefix: Context, loop_steps: Sequence[Step], binding: ThinkingBinding | None
) -> int:
    """Return the turn from which the signed thinking in `loop_steps` is valid after `prefix`."""
    next_turn = loop_steps[-1].messages[-1].turn + 1
    if binding is None:  # search results may differ from those that the model saw
        has_candidates = (
            prefix.hits or prefix.profile or any(item.block == "recall" for item in prefix.dropped)
        )
        return next_turn if has_candidates else 0
    steps = [*prefix.steps, *_omit_thinking(loop_steps, binding.from_turn)]
    return (
        binding.from_turn
        if compute_prompt_digest(steps[: binding.step_count]) == binding.digest
        else next_turn
    )


def build_loop_context(
    prefix: Context,
    loop_steps: Sequence[Step],
    binding: ThinkingBinding | None,
    estimator: TokenCostEstimator,
    build_prefix: Callable[[int], Context],
) -> Context | None:
    """Return `prefix` followed by `loop_steps`, or None if the loop itself needs truncation.

    The prefix is given up last: first an oversized last result is truncated, then signed thinking is omitted.

    Args:
        prefix: The context for the round's question.
        loop_steps: The steps after the question.
        binding: What the thinking in `loop_steps` is bound to, or None if that was not recorded.
        estimator: Counts the tokens of steps.
        build_prefix: Builds a shorter prefix that leaves the given number of tokens unused.
    """
    free_tokens, next_turn = prefix.budget - prefix.tokens, loop_steps[-1].messages[-1].turn + 1
    from_turn = find_first_valid_turn(prefix, loop_steps, binding)
    for first_turn in dict.fromkeys((from_turn, next_turn)):
        steps = _omit_thinking(loop_steps, first_turn)
        token_counts = list(map(estimator.count_step_tokens, steps))
        if sum(token_counts) <= free_tokens:
            return _append_steps(prefix, steps, estimator, first_turn)
        # A shorter prefix would not save this result from truncation, or give it much more room.
        last_step_tokens = free_tokens - sum(token_counts[:-1])
        if (
            token_counts[-1] > prefix.budget
            and last_step_tokens >= prefix.budget // 2
            and (last_step := truncate_results(steps[-1], last_step_tokens, estimator))
        ):
            return _append_steps(prefix, [*steps[:-1], last_step], estimator, first_turn)
    loop_tokens = sum(token_counts)
    spare_tokens = prefix.budget - prefix.blocks["system"] - prefix.blocks["question"] - loop_tokens
    if spare_tokens < prefix.budget // 4:
        return None
    # A third of the spare tokens is left for later steps, so that the new prefix lasts.
    return _append_steps(build_prefix(loop_tokens + spare_tokens // 3), steps, estimator, next_turn)


def _omit_thinking(steps: Sequence[Step], before_turn: int) -> list[Step]:
    return [step.without_signed_reasoning if step.turn < before_turn else step for step in steps]


def _append_steps(
    prefix: Context, steps: Sequence[Step], estimator: TokenCostEstimator, thinking_from_turn: int
) -> Context:
    tokens = sum(map(estimator.count_step_tokens, steps))
    dialogue = [*prefix.steps[-1:], *steps]  # the question may have been stored after the prefix was built
    ids_by_turn = {message.turn: message.id for step in dialogue for message in step.messages}
    truncated = (step for step in steps if step.is_truncated)
    return replace(
        prefix,
        tokens=prefix.tokens + tokens,
        blocks={**prefix.blocks, "window": prefix.blocks["window"] + tokens},
        message_ids=tuple(dict.fromkeys([*prefix.message_ids, *ids_by_turn.values()])),
        window_turns=tuple(sorted({*prefix.window_turns, *ids_by_turn})),
        dropped=(
            *prefix.dropped,
            *(
                DroppedItem("window", f"part of turn {step.turn}", "too long, so shortened")
                for step in truncated
            ),
        ),
        steps=(*prefix.steps, *steps),
        thinking_from_turn=thinking_from_turn,
    )
