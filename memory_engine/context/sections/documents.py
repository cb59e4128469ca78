"""The section for stored documents and live items, numbered for citation."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from memory_engine.context.sections.section import Section
from memory_engine.context.steps import MESSAGE_OVERHEAD_TOKENS, TokenCostEstimator
from memory_engine.context.truncation import find_max_length, truncate_middle
from memory_engine.core.results import Citation, Hit, Live
from memory_engine.text.block_passages import ExcerptSegment, split_excerpt_segments
from memory_engine.text.excerpts import rank_by_relevance
from memory_engine.text.markup import LabelFormatter, escape_document, format_citation, wrap_in_tag

_SEGMENT_BYTES = 300
_MIN_EXCERPT_TOKENS = 20


@dataclass(frozen=True, slots=True)
class DocumentItem:
    citation: Citation
    hit: Hit | None = None

    def copy_with_text(self, text: str) -> DocumentItem:
        return replace(self, citation=replace(self.citation, text=text))


def convert_document_hits(hits: Sequence[Hit]) -> list[DocumentItem]:
    return [
        DocumentItem(
            Citation(
                0,
                hit.text,
                hit.score,
                hit.document,
                hit.title,
                hit.headings,
                hit.page,
                hit.source,
                hit.metadata,
                hit.url,
            ),
            hit,
        )
        for hit in hits
    ]


def rank_live_items(live: Sequence[Live], question: str) -> list[DocumentItem]:
    """Return `live` as items, sorted by the caller's score and then by BM25 against `question`."""
    ranked = [live[index] for index in rank_by_relevance([item.text for item in live], question)]
    ranked.sort(key=lambda item: -(item.score or 0))
    return [
        DocumentItem(Citation(0, item.text, item.score, title=item.title, source=item.source))
        for item in ranked
    ]


class DocumentSection(Section[DocumentItem]):
    def __init__(
        self,
        items: Sequence[DocumentItem],
        question: str,
        estimator: TokenCostEstimator,
        labels: LabelFormatter,
    ) -> None:
        super().__init__(items, estimator, labels)
        self.first_number = 1
        self._question = question
        self._items = items
        self.is_truncated = False

    @property
    def citations(self) -> list[Citation]:
        return [
            replace(item.citation, number=number)
            for number, item in enumerate(self.selected, self.first_number)
        ]

    @property
    def can_grow(self) -> bool:
        return bool(self.pending) or self.is_truncated

    def estimate_added_tokens(self, candidate: DocumentItem) -> int | None:
        if any(selected.citation.text == candidate.citation.text for selected in self.selected):
            return None
        wrapper_tokens = (
            0 if self.selected else self._count_tokens(self._wrap_body("")) + MESSAGE_OVERHEAD_TOKENS + 2
        )
        return self._count_tokens(self._render_item(candidate.citation)) + 1 + wrapper_tokens

    def render(self) -> str:
        return self._wrap_body("\n".join(map(self._render_item, self.citations)))

    def select_candidates(self, max_tokens: int) -> None:
        """Select items within `max_tokens`. An oversized top item is reduced to its most relevant sentences."""
        if self.is_truncated and max_tokens < self.tokens + _MIN_EXCERPT_TOKENS:
            return
        if self.is_truncated or not self.selected:
            best, *rest = self._items
            self.clear_selection()
            self.recompute_selection()
            available_tokens = max_tokens - (self.estimate_added_tokens(best.copy_with_text("")) or 0) - 2
            self.is_truncated = (
                _MIN_EXCERPT_TOKENS <= available_tokens < self._count_tokens(best.citation.text)
            )
            self.pending = [
                best.copy_with_text(self._truncate_top_item(available_tokens)) if self.is_truncated else best,
                *rest,
            ]
        super().select_candidates(max_tokens)

    @cached_property
    def _ranked_segments(self) -> tuple[list[ExcerptSegment], list[int]]:
        segments = split_excerpt_segments(self._items[0].citation.text, _SEGMENT_BYTES)
        return segments, rank_by_relevance([segment.text for segment in segments], self._question)

    def _truncate_top_item(self, available_tokens: int) -> str:
        excerpt_segments, ranked = self._ranked_segments
        segments = [segment.text for segment in excerpt_segments]

        def join_top_segments(count: int) -> str:
            header_indices = {excerpt_segments[index].header_index for index in ranked[:count]}
            return _join_segments(segments, {*ranked[:count], *header_indices})

        segment_count = bisect_right(
            range(1, min(len(ranked), available_tokens) + 1),
            available_tokens,
            key=lambda count: self._count_tokens(join_top_segments(count)),
        )
        if not segment_count:
            best = segments[ranked[0]]
            return truncate_middle(
                best,
                find_max_length(
                    lambda length: self._count_tokens(truncate_middle(best, length)), available_tokens, 8
                )
                or 8,
            )
        return join_top_segments(segment_count)

    def _render_item(self, source: Citation) -> str:
        return f"{format_citation(source, self._labels)}\n{escape_document(source.text.strip())}"

    def _wrap_body(self, body: str) -> str:
        return wrap_in_tag("documents", body, self._labels.format_label("documents"))


def _join_segments(segments: Sequence[str], selected_indices: set[int]) -> str:
    """Join the selected segments in order, with a marker at each omission."""
    text = "".join(
        segments[index] if index == 0 or index - 1 in selected_indices else f"[…] {segments[index]}"
        for index in sorted(selected_indices)
    )
    return text if len(segments) - 1 in selected_indices else f"{text.rstrip()} […]"
