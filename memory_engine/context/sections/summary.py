"""The section for summary lines and facts, which replace the turns outside the window."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, filterfalse, islice
from math import fsum
from typing import get_args

from memory_engine.context.sections.recall import RecallSection
from memory_engine.context.sections.section import Section
from memory_engine.context.sections.window import Window
from memory_engine.context.state import SessionState
from memory_engine.context.steps import TokenCostEstimator
from memory_engine.core.results import Fact, SummaryLine
from memory_engine.core.results import SummarySectionName as Heading
from memory_engine.extraction.fact_index import IndexedFact
from memory_engine.text.markup import LabelFormatter, Tag, format_inline, wrap_in_tag
from memory_engine.text.terms import extract_weighted_terms

SummaryItem = IndexedFact | SummaryLine

_TAG_TOKENS = 16
_MIN_FACT_TOKENS = 10
_MIN_CANDIDATES = 60
_RELEVANCE_WEIGHT = 3.0
_RECENCY_WEIGHT = 0.5
_OUTDATED_PENALTY = 1.0


class SummarySection(Section[SummaryItem]):
    """Selects summary lines and facts that are not already in the window, the question or recall."""

    def __init__(
        self,
        state: SessionState,
        window: Window,
        recall: RecallSection,
        estimator: TokenCostEstimator,
        labels: LabelFormatter,
    ) -> None:
        super().__init__((), estimator, labels)
        self._state, self._fact_index, self._window, self._recall = state, state.fact_index, window, recall
        self._question_turn: int | None = None
        last = state.last_turn
        self._turn_tokens = self._count_tokens(f"-  ({labels.format_turn_range(last, last)})\n")
        self._range_tokens = self._count_tokens(f"-{last}")
        self.clear_selection()

    def enqueue_candidates(self, question: str, question_turn: int, available_tokens: int) -> None:
        """Enqueue the candidates by descending priority. `question_turn` is 0 if the question is not stored."""
        self._question_turn = question_turn or None
        self.clear_selection()
        weights = extract_weighted_terms(question[:2000])
        total = sum(weights.values())
        query_weights = {term: weight / total for term, weight in weights.items()}
        changed_values = self._fact_index.changed_values
        priorities: dict[SummaryItem, float] = {
            line: line.weight + _RELEVANCE_WEIGHT / 2 * _compute_relevance(terms, query_weights)
            for line, terms in self._state.summary_terms.items()
            # A changed value appears only as a fact, where it is labelled current or earlier.
            if not any(value in line.text for value in changed_values.get(line.turn, ()))
        }
        latest_steps = filterfalse(self._is_in_dialogue, self._fact_index.iter_newest_first())
        candidates = chain(
            self._state.explicit_facts,
            islice(latest_steps, max(available_tokens // _MIN_FACT_TOKENS, _MIN_CANDIDATES)),
            filterfalse(self._is_in_dialogue, self._fact_index.find_latest_by_terms(query_weights)),
        )
        recency = _RECENCY_WEIGHT / max(self._state.last_turn, 1)
        for entry in dict.fromkeys(candidates):
            priorities[entry] = (
                entry.priority
                + recency * entry.turn
                + _RELEVANCE_WEIGHT * _compute_relevance(entry.terms, query_weights)
            )
            if entry.turn in changed_values and self._fact_index.is_outdated(entry.fact):
                priorities[entry] -= _OUTDATED_PENALTY
        self.pending = sorted(priorities, key=priorities.__getitem__, reverse=True)

    @property
    def facts(self) -> list[Fact]:
        return [self._fact_index.mark_if_outdated(entry.fact) for entry in self._get_selected_facts()]

    @property
    def summary_text(self) -> str:
        lines = sorted(
            (item for item in self.selected if isinstance(item, SummaryLine)), key=lambda line: line.turn or 0
        )
        output_lines = []
        for heading in get_args(Heading):
            if bullets := [f"- {format_inline(line.text)}" for line in lines if line.section == heading]:
                output_lines += [self._labels.format_label(heading), *bullets]
        return "\n".join(output_lines)

    def clear_selection(self) -> None:
        super().clear_selection()
        self._counted_headers: set[object] = set()  # tags, headings and lines already counted
        self._summary_text_by_turn: dict[int | None, str] = {}
        self._recalled_turns = {excerpt.passage.turn for excerpt in self._recall.selected}

    def estimate_added_tokens(self, candidate: SummaryItem) -> int | None:
        if isinstance(candidate, SummaryLine):
            return None if self._is_duplicate_line(candidate) else self._count_line_tokens(candidate)
        if self._is_in_dialogue(candidate):
            return None
        return 0 if self._is_duplicate_fact(candidate.fact) else self._count_fact_tokens(candidate)

    def add_candidate(self, candidate: SummaryItem) -> None:
        super().add_candidate(candidate)
        if isinstance(candidate, SummaryLine):
            self._counted_headers |= {"summary", candidate.section}
            self._summary_text_by_turn[candidate.turn] = (
                self._summary_text_by_turn.get(candidate.turn, "") + candidate.text
            )
        elif not self._is_duplicate_fact(candidate.fact):
            self._counted_headers |= {
                "facts",
                candidate.line_key,
                (candidate.line_key, self._render_fact(candidate)),
            }

    def render(self) -> str:
        lines: dict[object, list[IndexedFact]] = defaultdict(list)
        for entry in self._get_selected_facts():
            if not self._is_duplicate_fact(entry.fact):
                lines[entry.line_key].append(entry)
        blocks: dict[Tag, str] = {
            "summary": self.summary_text,
            "facts": "\n".join(map(self._render_fact_line, lines.values())),
        }
        return "\n".join(wrap_in_tag(tag, body) for tag, body in blocks.items() if body)

    def _get_selected_facts(self) -> list[IndexedFact]:
        return sorted(
            (item for item in self.selected if isinstance(item, IndexedFact)), key=lambda entry: entry.turn
        )

    def _count_line_tokens(self, line: SummaryLine) -> int:
        heading = (
            0
            if line.section in self._counted_headers
            else self._count_tokens(self._labels.format_label(line.section)) + 1
        )
        return (
            self._count_tokens(line.text)
            + 2
            + heading
            + _TAG_TOKENS * ("summary" not in self._counted_headers)
        )

    def _count_fact_tokens(self, entry: IndexedFact) -> int:
        if (entry.line_key, self._render_fact(entry)) in self._counted_headers:
            return 0  # two values of one clause share its text
        if entry.line_key in self._counted_headers:
            return self._count_tokens(self._render_fact(entry)) + 1 + self._range_tokens
        tokens = self._count_tokens(f"{entry.fact.subject}: {self._render_fact(entry)}") + self._turn_tokens
        return tokens + _TAG_TOKENS * ("facts" not in self._counted_headers)

    def _render_fact_line(self, entries: Sequence[IndexedFact]) -> str:
        fact_texts = list(dict.fromkeys(map(self._render_fact, entries)))
        text = "; ".join(
            fact_text
            for fact_text in fact_texts
            if not any(fact_text in other and fact_text != other for other in fact_texts)
        )
        first, last = entries[0].fact, entries[-1].fact
        subject_prefix = "" if first.subject in fact_texts[0] else f"{format_inline(first.subject)}: "
        source = (
            f" ({self._labels.format_turn_range(first.turn, last.turn)})" if first.turn and last.turn else ""
        )
        if last.session is None:  # a stated fact has no turn
            source = f" ({last.at.astimezone(self._labels.now.tzinfo).date()})"
        return f"- {subject_prefix}{text}{source}"

    def _render_fact(self, entry: IndexedFact) -> str:
        if not self._fact_index.has_changed(entry.fact):
            return entry.text
        status = "earlier" if self._fact_index.is_outdated(entry.fact) else "current"
        return f"{entry.text} [{self._labels.format_label(status)}]"

    def _is_in_dialogue(self, entry: IndexedFact) -> bool:
        return entry.turn == self._question_turn or self._window.contains_text(entry.turn, entry.fact.value)

    def _is_duplicate_line(self, line: SummaryLine) -> bool:
        if line.turn is None:
            return self._state.is_complete and self._window.is_complete
        text = line.text.partition(": ")[2].rstrip("…")
        is_in_dialogue = line.turn == self._question_turn or self._window.contains_text(line.turn, text)
        return is_in_dialogue or self._is_recalled(line.turn, text)

    def _is_duplicate_fact(self, fact: Fact) -> bool:
        """Return whether a recalled passage or a selected summary line already contains `fact`."""
        if fact.turn is None or self._fact_index.has_changed(fact):
            return False
        summary_text = self._summary_text_by_turn.get(fact.turn) or self._summary_text_by_turn.get(None, "")
        return (fact.value in summary_text and fact.subject in summary_text) or self._is_recalled(
            fact.turn, fact.value
        )

    def _is_recalled(self, turn: int, text: str) -> bool:
        return turn in self._recalled_turns and self._recall.contains_text(turn, text)


def _compute_relevance(terms: frozenset[str], query_weights: Mapping[str, float]) -> float:
    return fsum(map(query_weights.__getitem__, terms.intersection(query_weights)))
