"""The base class of prompt sections, which select candidates greedily within a token limit."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable

from memory_engine.context.steps import MESSAGE_OVERHEAD_TOKENS, TokenCostEstimator
from memory_engine.text.markup import LabelFormatter

_MAX_REJECTIONS = 8


class Section[T](ABC):
    def __init__(
        self, candidates: Iterable[T], estimator: TokenCostEstimator, labels: LabelFormatter
    ) -> None:
        self.pending = list(candidates)
        self.selected: list[T] = []
        self.text = ""
        self.tokens = 0
        self.token_limit = sys.maxsize  # applies even if more of the budget is unused
        self._count_tokens = estimator.count_tokens
        self._labels = labels

    @property
    def can_grow(self) -> bool:
        return bool(self.pending)

    @abstractmethod
    def estimate_added_tokens(self, candidate: T) -> int | None:
        """Estimate the tokens that `candidate` adds. Return None if the prompt already contains it."""

    @abstractmethod
    def render(self) -> str: ...

    def add_candidate(self, candidate: T) -> None:
        self.selected.append(candidate)

    def recompute_selection(self) -> None:
        """Filter and render the selection again, after another part of the prompt has changed."""
        selected = self.selected
        self.clear_selection()
        for candidate in selected:
            if self.estimate_added_tokens(candidate) is not None:
                self.add_candidate(candidate)
        self._update_rendering()

    def clear_selection(self) -> None:
        self.selected = []

    def select_candidates(self, max_tokens: int) -> None:
        """Select pending candidates in order while the section fits `max_tokens`."""
        tokens, rendered_count, remaining, rejection_count = self.tokens, len(self.selected), [], 0
        for index, candidate in enumerate(self.pending):
            if rejection_count == _MAX_REJECTIONS:
                remaining += self.pending[index:]
                break
            if (added_tokens := self.estimate_added_tokens(candidate)) is None:
                continue
            if tokens + added_tokens > max_tokens and len(self.selected) > rendered_count:
                self._update_rendering()  # the sum of many estimates exceeds the count of the joined text
                tokens, rendered_count = self.tokens, len(self.selected)
            if tokens + added_tokens <= max_tokens:
                self.add_candidate(candidate)
                tokens += added_tokens
            else:
                remaining.append(candidate)
                rejection_count += 1
        self.pending = remaining
        if len(self.selected) > rendered_count:
            self._update_rendering()
        self.shrink_to_fit(max_tokens)

    def shrink_to_fit(self, max_tokens: int) -> None:
        """Deselect the lowest-priority candidates until the section fits `max_tokens`."""
        while self.selected and self.tokens > max_tokens:
            self.pending.insert(0, self.selected.pop())
            self.recompute_selection()

    def _update_rendering(self) -> None:
        self.text = self.render() if self.selected else ""
        self.tokens = self._count_tokens(f"{self.text}\n\n") + MESSAGE_OVERHEAD_TOKENS if self.text else 0
