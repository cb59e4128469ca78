"""Allocation of the tokens that remain after the system prompt and the question.

Each section first receives its share. Remaining tokens go to the latest round, recall, older rounds, the
summary and facts, and live items, in that order.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from memory_engine.context.sections.documents import DocumentSection
from memory_engine.context.sections.profile import ProfileSection
from memory_engine.context.sections.recall import RecallSection
from memory_engine.context.sections.section import Section
from memory_engine.context.sections.summary import SummarySection
from memory_engine.context.sections.window import Window
from memory_engine.core.policy import Policy


class SectionBudgets(NamedTuple):
    """The policy's section shares, in tokens."""

    summary: int
    recall: int
    window: int
    live: int

    @classmethod
    def from_policy(cls, available_tokens: int, policy: Policy) -> Self:
        """Divide `available_tokens` by the policy's shares.

        A shortfall reduces the live share first, then the other shares proportionally.
        """
        shares = policy.shares
        protected_shares = (shares.summary, shares.recall, shares.window)
        tokens_per_share = min(policy.token_budget / shares.total, available_tokens / sum(protected_shares))
        summary, recall, window = (int(tokens_per_share * share) for share in protected_shares)
        return cls(
            summary,
            recall,
            window,
            min(int(tokens_per_share * shares.live), available_tokens - summary - recall - window),
        )


@dataclass
class BudgetAllocator:
    """Distributes `available_tokens` among the window and the sections."""

    available_tokens: int
    window: Window
    recall: RecallSection
    documents: DocumentSection
    summary: SummarySection
    live: DocumentSection
    profile: ProfileSection
    headroom_tokens: int

    @property
    def sections(self) -> tuple[Section[Any], ...]:
        """The sections in eviction order."""
        return self.live, self.documents, self.recall, self.summary, self.profile

    @property
    def remaining_tokens(self) -> int:
        return self.available_tokens - self.window.tokens - sum(section.tokens for section in self.sections)

    def allocate_tokens(self, section: Section[Any], max_tokens: int) -> None:
        """Extend `section` by at most `max_tokens` of the remaining tokens."""
        if max_tokens > 0 and section.can_grow:
            added_tokens = min(max_tokens, self.remaining_tokens, section.token_limit - section.tokens)
            section.select_candidates(section.tokens + max(0, added_tokens))

    def distribute_remaining_tokens(
        self, reserved_tokens: int = 0, *, recall_reserved_tokens: int = 0, extend_window: bool = True
    ) -> None:
        """Distribute the remaining tokens in priority order, except `reserved_tokens`.

        The latest round additionally leaves `recall_reserved_tokens` unused. Older rounds are added only if
        `extend_window` is true.
        """
        window, excerpt_count = self.window, len(self.recall.selected)
        if window.fit_latest_round(
            window.tokens + self.remaining_tokens - reserved_tokens - recall_reserved_tokens
        ):
            self._remove_duplicates()
        self.allocate_tokens(
            self.recall, int((self.remaining_tokens - reserved_tokens) * self._compute_conversation_share())
        )
        self.allocate_tokens(self.documents, self.remaining_tokens - reserved_tokens)
        self.allocate_tokens(self.recall, self.remaining_tokens - reserved_tokens)
        if len(self.recall.selected) > excerpt_count:
            self.summary.recompute_selection()
            self.profile.remove_duplicates()
        # An added round replaces its excerpts, facts and summary lines, which can free tokens for another.
        while extend_window and window.add_earlier_rounds(
            window.tokens + self.remaining_tokens - reserved_tokens - self.headroom_tokens
        ):
            self._remove_duplicates()

    def finalize_allocation(self) -> None:
        """Allocate the remaining tokens to live items, then shrink sections until the total fits.

        Shrinking is needed because a section can grow slightly when it is rendered again.
        """
        self.live.first_number = len(self.documents.selected) + 1
        self.live.recompute_selection()
        self.allocate_tokens(self.live, self.remaining_tokens)
        for section in self.sections:
            section.shrink_to_fit(section.tokens + min(0, self.remaining_tokens))

    def _compute_conversation_share(self) -> float:
        """Return the conversations' fraction of the recall tokens, by squared top scores."""
        conversation_weight = max((excerpt.passage.score for excerpt in self.recall.pending), default=0) ** 2
        document_weight = max((item.citation.score or 0 for item in self.documents.pending), default=0) ** 2
        return conversation_weight / (conversation_weight + document_weight) if conversation_weight else 0

    def _remove_duplicates(self) -> None:
        """Recompute the sections that overlap the window. Others are skipped, as rendering is expensive."""
        turns = self.window.turns
        if any(excerpt.passage.turn in turns for excerpt in self.recall.selected):
            self.recall.recompute_selection()
        if any(item.turn is None or item.turn in turns for item in self.summary.selected):
            self.summary.recompute_selection()
        self.profile.remove_duplicates()
