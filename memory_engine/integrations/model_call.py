"""Adding memory to one model call of an application that keeps its own list of messages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import pairwise, takewhile
from typing import Any, Protocol

from memory_engine import BudgetError, Context, Live, Message, Policy, ResentHistory, Session, User
from memory_engine.context.steps import Step

_LIMIT_FIELDS = ("budget", "context_size", "window_tokens", "window_rounds")
_AFTER_LAST_TURN = 2**31 - 1
_PRECEDING_ROUNDS_TITLE = "The user's previous requests, which may be another conversation"


class MessageFormat[T](Protocol):
    """Converts between an application's messages, of type `T`, and stored messages."""

    def to_payload(self, message: T) -> Mapping[str, Any]:
        """Return `message` in a form that `Session.add` accepts."""

    def restore_message(self, message: Message) -> T:
        """Return the message that `to_payload` converted."""

    def render_steps(self, steps: Sequence[Step]) -> list[T]:
        """Return memory blocks or finished rounds as messages that can precede a user message."""

    def merge_user_messages(self, first: T, second: T) -> T | None:
        """Return one message with the content of both, or None unless both have the user role."""

    def remove_signed_reasoning(self, messages: Sequence[T]) -> list[T]:
        """Return finished rounds without the reasoning that is valid only after its original prompt."""


class ModelCall[T]:
    """One call: send the result of `build_messages` to the model, then pass its reply to `store_replies`.

    The arguments after `message_format` are those of `ResentHistory`.
    """

    def __init__(
        self,
        owner: User | Session,
        messages: Sequence[T],
        message_format: MessageFormat[T],
        *,
        store: bool = True,
        is_complete: bool = False,
        previous_reply_id: str | None = None,
    ) -> None:
        self._messages, self._format = messages, message_format
        self._payloads = [message_format.to_payload(message) for message in messages]
        self.history = ResentHistory(
            owner, self._payloads, store=store, is_complete=is_complete, previous_reply_id=previous_reply_id
        )
        self._roles = roles = self.history.roles
        self._system_count = next((i for i, role in enumerate(roles) if role != "system"), len(roles))
        self._round_starts = [index for index, role in enumerate(roles) if role == "user"]
        self._is_history_remote = previous_reply_id is not None
        self._has_history = is_complete or self._is_history_remote or len(self._round_starts) > 1

    def build_messages(self, **options: Any) -> tuple[list[T], int]:
        """Return the messages for the model, and the index of the one that starts the current round.

        System messages and the current round are never cut. Earlier rounds are cut only if the policy or
        `options`, which are keywords of `Session.context`, set a budget or a window size.
        """
        history, messages = self.history, self._messages
        round_start = self._round_starts[-1] if self._round_starts else self._system_count
        system, current_round = list(messages[: self._system_count]), list(messages[round_start:])
        if self._round_starts:
            question, question_turn = self._payloads[round_start], history.turns.get(round_start, math.inf)
        elif history.round_prefix and history.round_prefix[0].role == "user" and not self._is_history_remote:
            question, question_turn = history.round_prefix[0].to_payload(), history.round_prefix[0].turn
            current_round[:0] = map(self._format.restore_message, history.round_prefix)
        else:
            return list(messages), self._system_count

        policy = self._resolve_policy(options)
        is_limited = any(getattr(policy, name) for name in _LIMIT_FIELDS) and not self._is_history_remote
        context = self._build_context(question, policy, options, is_limited=is_limited)
        valid_count = self._count_valid_messages(context, round_start, question_turn)
        stale_count = 0 if valid_count is None else len(current_round) - valid_count
        current_round[:stale_count] = self._format.remove_signed_reasoning(current_round[:stale_count])
        leading_blocks, window, trailing_blocks = _split_steps(context.steps, question_turn)
        if self._has_history and is_limited:
            earlier_parts = self._cut_rounds(window, round_start)
        else:
            end_turn = min([history.replaced_turn or math.inf, *history.turns.values()])
            omitted_steps = [] if self._has_history else [step for step in window if step.turn < end_turn]
            resent = self._format.remove_signed_reasoning(messages[self._system_count : round_start])
            earlier_parts = [self._format.render_steps(omitted_steps), resent]
        earlier = self._concatenate([self._format.render_steps(leading_blocks), *earlier_parts])
        dialogue = self._concatenate([earlier, self._format.render_steps(trailing_blocks), current_round])
        return system + dialogue, len(system) + len(dialogue) - len(current_round)

    def store_replies(self, replies: Iterable[T], reply_id: str | None = None) -> None:
        """Store the current round and `replies`."""
        self.history.store_replies([self._format.to_payload(reply) for reply in replies], reply_id)

    def _resolve_policy(self, options: Mapping[str, Any]) -> Policy:
        fields = {
            name: options[name]
            for name in (*_LIMIT_FIELDS, "mode", "recall_from")
            if options.get(name) is not None
        }
        policy = self.history.session.policy().apply_overrides(options.get("policy") or Policy())
        return policy.apply_overrides(Policy(**fields))

    def _build_context(
        self, question: Mapping[str, Any], policy: Policy, options: Mapping[str, Any], *, is_limited: bool
    ) -> Context:
        """Return the context for `question`, without the steps after it. A long question extends the budget."""
        history, round_count = self.history, max(1, len(self._round_starts) - 1)
        # The current round is sent on top of the budget, so no tokens are reserved for it.
        options = {**options, "system": "", "tool_tokens": 0, "before_turn": _AFTER_LAST_TURN}
        if self._has_history:
            options.setdefault("layout", "cache")
        elif not options.get("live") and (preceding_rounds := self._quote_preceding_rounds(policy)):
            options["live"] = preceding_rounds
        if self._has_history and not is_limited:  # the window is unused, so it is made as small as possible
            before_turn = 1 if self._is_history_remote else history.first_resent_turn
            options |= {"before_turn": before_turn, "window_rounds": 1}
        elif self._has_history and history.first_resent_turn > 1:  # lets recall reach the omitted rounds
            options["window_rounds"] = min(round_count, policy.window_rounds or round_count)
        if history.replaced_turn is not None:
            options["before_turn"] = 1
        try:
            context = history.session.context(question, **options)
            if (question_tokens := context.blocks["question"]) <= policy.token_budget // 4:
                return context
        except BudgetError as error:
            question_tokens = error.needed
        options["budget"] = policy.token_budget + question_tokens
        return history.session.context(question, **options)

    def _quote_preceding_rounds(self, policy: Policy) -> Live | None:
        """Return the previous requests as quoted data, since a lone message may be a follow-up or a new chat."""
        if policy.mode == "stateless" or policy.recall_from == "session":
            return None
        messages = self.history.list_preceding_rounds()
        lines = [f"{message.effective_role}: {message.text}" for message in messages if message.text]
        return Live("\n".join(lines), title=_PRECEDING_ROUNDS_TITLE) if lines else None

    def _count_valid_messages(self, context: Context, round_start: int, question_turn: float) -> int | None:
        """Return how many of the last messages have signed reasoning that `context` keeps valid. None is all."""
        turns = [self.history.turns.get(index, math.inf) for index in range(round_start, len(self._messages))]
        if context.thinking_from_turn:
            return sum(turn >= context.thinking_from_turn for turn in turns)
        # Without a stored question, nothing records the memory blocks of the round's earlier calls.
        is_unrecorded = question_turn == math.inf and any(step.is_markup for step in context.steps)
        return 0 if is_unrecorded else None

    def _cut_rounds(self, window: Sequence[Step], end: int) -> list[list[T]]:
        """Return the client's rounds before `end` that are in `window`, truncated as they are there."""
        turns, replaced_turn = self.history.turns, self.history.replaced_turn or math.inf
        first_turn = window[0].turn if window else math.inf
        parts: list[list[T]] = []
        for start, stop in pairwise(sorted({self._system_count, *self._round_starts, end})):
            round_turns = [turns[index] for index in range(start, stop) if index in turns]
            # Memory cannot stand in for a round that is not stored.
            is_stored = bool(round_turns) and round_turns[-1] < replaced_turn
            is_dropped = is_stored and round_turns[-1] < first_turn
            steps = _select_steps(window, round_turns) if is_stored and not is_dropped else []
            if is_dropped or _is_shortened(steps, round_turns):
                parts.append([self._messages[i] for i in range(start, stop) if self._roles[i] == "system"])
                parts.append(self._format.render_steps(steps) if steps else [])
            else:
                parts.append(list(self._messages[start:stop]))
        return [self._format.remove_signed_reasoning(part) for part in parts if part]

    def _concatenate(self, parts: Iterable[list[T]]) -> list[T]:
        """Join `parts`. Some chat templates require alternating roles, so user messages that meet are merged."""

        def join_parts(left: list[T], right: list[T]) -> list[T]:
            merged = self._format.merge_user_messages(left[-1], right[0]) if left and right else None
            return left + right if merged is None else [*left[:-1], merged, *right[1:]]

        return reduce(join_parts, parts, [])


def _select_steps(window: Sequence[Step], turns: Sequence[int]) -> list[Step]:
    return [step for step in window if turns[0] <= step.turn <= turns[-1]]


def _is_shortened(steps: Sequence[Step], turns: Iterable[int]) -> bool:
    """Return whether `steps` has some, but not all, of the text of `turns`."""
    complete_turns = {message.turn for step in steps if not step.is_truncated for message in step.messages}
    return bool(steps) and not complete_turns.issuperset(turns)


def _split_steps(steps: Sequence[Step], question_turn: float) -> tuple[list[Step], list[Step], list[Step]]:
    """Return the memory blocks before the finished rounds, those rounds, and the memory blocks after them."""
    window = [step for step in steps if 0 < step.turn < question_turn]
    leading_steps = takewhile(
        lambda step: step.is_markup and (bool(window) or step.ends_cached_prefix), steps
    )
    leading_blocks = list(leading_steps)
    return leading_blocks, window, [step for step in steps[len(leading_blocks) :] if step.is_markup]
