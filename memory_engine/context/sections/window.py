"""The recent-message window: complete rounds, newest first, and at least part of the latest round."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate

from memory_engine.context.steps import Step, TokenCostEstimator, group_into_rounds
from memory_engine.context.truncation import truncate_steps
from memory_engine.core.content_parts import extract_text
from memory_engine.core.messages import Message
from memory_engine.core.policy import Mode, Policy
from memory_engine.core.results import Passage
from memory_engine.text.markup import escape_markup
from memory_engine.text.sentences import split_sentences

_PREFERRED_MIN_CHARS = 200
_MIN_CHARS = 16


class Window:
    def __init__(
        self,
        rounds: Sequence[Sequence[Step]],
        estimator: TokenCostEstimator,
        policy: Policy,
        mode: Mode,
        question_turn: int = 0,
    ) -> None:
        self._question_turn = question_turn
        self._estimator = estimator
        self._budget = policy.token_budget
        self._max_tokens = self._budget if mode == "full" else policy.window_tokens or self._budget
        self._latest_round = rounds[-1] if rounds else ()
        self._pending_rounds = list(rounds[-_get_max_rounds(rounds, policy, mode) : -1])
        self._covers_all_rounds = len(self._pending_rounds) >= len(rounds) - 1
        self._earlier_steps: list[Step] = []
        self._truncated_text_by_turn: dict[int, str] = {}
        self._is_latest_complete = not rounds
        self.latest_steps: list[Step] = []
        self.complete_turns: set[int] = set()
        self.tokens = 0

    @property
    def steps(self) -> list[Step]:
        return self._earlier_steps + self.latest_steps

    @property
    def is_complete(self) -> bool:
        return (
            self._covers_all_rounds
            and not self._pending_rounds
            and self._is_latest_complete
            and not self._truncated_text_by_turn
        )

    @property
    def turns(self) -> set[int]:
        return self.complete_turns | self._truncated_text_by_turn.keys()

    def find_complete_suffix_start(self) -> int | None:
        """Return the turn from which all messages are included untruncated, or None if there is none."""
        first = None
        for step in reversed(
            self.steps if len(self.latest_steps) == len(self._latest_round) else self.latest_steps[1:]
        ):
            if step.is_truncated:
                return step.messages[-1].turn + 1
            first = step.turn
        return first

    def contains_text(self, turn: int | None, text: str) -> bool:
        is_in_current_round = 0 < self._question_turn <= (turn or 0)
        return (
            is_in_current_round
            or turn in self.complete_turns
            or (
                turn in self._truncated_text_by_turn
                and escape_markup(text) in self._truncated_text_by_turn[turn]
            )
        )

    def remove_overlap(self, passage: Passage) -> Passage | None:
        """Return the part of `passage`, from the current session, that is not in the window, or None."""
        if passage.turn in self.complete_turns:
            return None
        if (included_text := self._truncated_text_by_turn.get(passage.turn)) is None:
            return passage
        text = "".join(
            sentence
            for sentence in split_sentences(passage.text)
            if escape_markup(sentence.strip()) not in included_text
        )
        return replace(passage, text=text) if text else None

    def fit_latest_round(self, max_tokens: int) -> bool:
        """Include as much of the latest round as fits `max_tokens`. Return whether the window changed."""
        if self._is_latest_complete or max_tokens <= self.tokens:
            return False
        steps = self._truncate_round(
            self._latest_round, max_tokens - self._estimator.count_opening_tokens(self._latest_round)
        )
        if steps is None or steps == self.latest_steps:
            return False
        self.latest_steps, self.tokens = steps, self._estimator.count_round_tokens(steps)
        self._is_latest_complete = len(steps) == len(self._latest_round) and not any(
            step.is_truncated for step in steps
        )
        self.complete_turns, self._truncated_text_by_turn = set(), {}
        self._record_turns(steps)
        return True

    def add_earlier_rounds(self, max_tokens: int) -> bool:
        """Add earlier rounds while the window fits `max_tokens`. Return whether any was added."""
        added_steps: list[Step] = []
        max_tokens = min(max_tokens, self._max_tokens)
        while self._pending_rounds and self._is_latest_complete:
            steps = self._pending_rounds[-1]
            if (round_tokens := self._estimator.count_round_tokens(steps)) > self._budget:
                steps = self._pending_rounds[-1] = [self._truncate_oversized_step(step) for step in steps]
                round_tokens = self._estimator.count_round_tokens(steps)
            if self.tokens + round_tokens > max_tokens:
                break
            self._pending_rounds.pop()
            added_steps[:0] = steps
            self.tokens += round_tokens
        self._earlier_steps[:0] = added_steps
        self._record_turns(added_steps)
        return bool(added_steps)

    def trim_to_start(self, start_turns: Collection[int]) -> None:
        """Remove the rounds before the first one that starts at one of `start_turns`, if there is one."""
        steps = self.steps
        index = next((index for index, step in enumerate(steps) if step.turn in start_turns), 0)
        if index:
            self.tokens -= self._estimator.count_round_tokens(steps[:index])
            self._earlier_steps, self._covers_all_rounds = self._earlier_steps[index:], False
            self.complete_turns, self._truncated_text_by_turn = set(), {}
            self._record_turns(self.steps)

    def _truncate_oversized_step(self, step: Step) -> Step:
        """Truncate `step` if it exceeds the entire budget, since it would block all earlier rounds."""
        if self._estimator.count_step_tokens(step) <= self._budget:
            return step
        key = (self._estimator, self._budget // 8)
        if key not in step.truncation_cache:
            if not (truncated := truncate_steps([step], key[1], self._estimator, _MIN_CHARS)):
                return step
            step.truncation_cache[key] = truncated[0]
        return step.truncation_cache[key]

    def _truncate_round(self, steps: Sequence[Step], max_tokens: int) -> list[Step] | None:
        """Fit `steps` into `max_tokens`, or return None.

        Intermediate steps are dropped, oldest first, before the first and last steps are truncated heavily.
        """
        token_counts = [self._estimator.count_step_tokens(step) for step in steps]
        if sum(token_counts) <= max_tokens:
            return list(steps)
        # Large steps will be truncated, so their token counts are capped.
        start, used_tokens = (
            len(steps) - 1,
            min(token_counts[0], max_tokens // 4) + min(token_counts[-1], max_tokens // 2),
        )
        while (
            start > 1
            and (used_tokens := used_tokens + min(token_counts[start - 1], max_tokens // 4)) <= max_tokens
        ):
            start -= 1
        boundary_steps = [steps[0], steps[-1]] if len(steps) > 1 else [steps[0]]
        attempts = (
            ([steps[0], *steps[max(start, 1) :]], _PREFERRED_MIN_CHARS),
            (boundary_steps, _MIN_CHARS),
            (boundary_steps[:1], _MIN_CHARS),
        )
        return next(
            (
                truncated
                for subset, min_length in attempts
                if (truncated := truncate_steps(subset, max_tokens, self._estimator, min_length))
            ),
            None,
        )

    def _record_turns(self, steps: Sequence[Step]) -> None:
        self.complete_turns |= {
            message.turn for step in steps if not step.is_truncated for message in step.messages
        }
        for step in steps:
            if step.is_truncated:
                text = extract_text(step.all_parts)
                self._truncated_text_by_turn |= {message.turn: text for message in step.messages}


def _get_max_rounds(rounds: Sequence[Sequence[Step]], policy: Policy, mode: Mode) -> int:
    if mode == "full":
        sizes = (sum(len(step.messages) for step in steps) for steps in reversed(rounds))
        return max(1, sum(total <= policy.max_messages for total in accumulate(sizes)))
    return 1 if mode == "stateless" else policy.window_rounds or len(rounds)


def find_evicted_messages(
    before: Sequence[Message], new: Sequence[Message], policy: Policy, estimator: TokenCostEstimator
) -> list[Message]:
    """Return the messages that appending `new` evicts from the largest window that `policy` allows."""
    budget = policy.token_budget

    def compute_window_turns(messages: Sequence[Message]) -> set[int]:
        window = Window(group_into_rounds(messages), estimator, policy, policy.mode)
        window.fit_latest_round(budget)
        window.add_earlier_rounds(budget)
        return {message.turn for step in window.steps for message in step.messages}

    old_turns, new_turns = compute_window_turns(before), compute_window_turns([*before, *new])
    candidates = [*(message for message in before if message.turn in old_turns), *new]
    return [message for message in candidates if message.turn not in new_turns and not message.is_system]
