"""Evidence of benchmark questions, and its comparison with retrieved text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import regex

from memory_engine.text.sentences import split_sentences
from memory_engine.text.terms import normalize_text

_TOKEN = regex.compile(r"(?V1)\p{Han}|[[\p{L}\p{M}\p{N}]--\p{Han}]+")
_MIN_PASSAGE_COVERAGE = 0.5  # a chunk boundary can divide an evidence passage


class Excerpt(NamedTuple):
    """Text that a pipeline retrieved from the message or document `id`."""

    id: str
    text: str
    headings: tuple[str, ...] = ()
    score: float = 0.0


@dataclass(frozen=True, slots=True)
class EvidenceLocation:
    """A message or document, optionally narrowed to a passage (`text`) or to a section's heading."""

    id: str
    text: str | None = None
    section: str | None = None

    @property
    def is_partial(self) -> bool:
        return bool(self.text or self.section)

    def matches_hit(self, hit: Excerpt) -> bool:
        """Return whether `hit` is at this location. It must contain at least half of a passage."""
        return self.compute_coverage([hit]) >= _MIN_PASSAGE_COVERAGE

    def compute_coverage(self, excerpts: Iterable[Excerpt]) -> float:
        """Return the fraction of the passage in `excerpts`. Without a passage, any excerpt gives 1."""
        texts = [
            excerpt.text
            for excerpt in excerpts
            if excerpt.id == self.id and (not self.section or has_heading(excerpt.headings, self.section))
        ]
        if not (texts and self.text):
            return float(bool(texts))
        sentences = [tokens for part in split_sentences(self.text) if (tokens := join_tokens(part)).strip()]
        matches = [sentence for sentence in sentences if any(sentence in join_tokens(text) for text in texts)]
        return sum(map(len, matches)) / sum(map(len, sentences)) if sentences else 0.0


def has_heading(headings: Sequence[str], heading: str) -> bool:
    """Return whether `heading` is one of `headings`, ignoring case and punctuation."""
    return join_tokens(heading) in map(join_tokens, headings)


@lru_cache(maxsize=4096)
def join_tokens(text: str) -> str:
    """Return the normalized words of `text` between spaces, so that a substring test matches whole words."""
    return f" {' '.join(_TOKEN.findall(normalize_text(text)))} "
