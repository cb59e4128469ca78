"""Text truncation and BM25 ranking of small text collections."""

from collections.abc import Sequence
from functools import lru_cache

from rank_bm25 import BM25Plus

from memory_engine.text.terms import extract_terms, extract_weighted_terms

_MAX_SCORED_CHARS = 20_000


def truncate_line(text: str, max_length: int) -> str:
    """Collapse whitespace in `text` and truncate it to `max_length` with an ellipsis."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1].rstrip() + "…"


@lru_cache(maxsize=1024)
def get_content_terms(line: str) -> frozenset[str]:
    """Return the content terms of a summary line. Cached, as the same lines recur on every turn."""
    return frozenset(extract_weighted_terms(line))


def rank_by_relevance(texts: Sequence[str], query: str) -> list[int]:
    """Return the indices of `texts` by descending BM25 score for `query`. The sort is stable."""
    if len(texts) < 2:
        return list(range(len(texts)))
    corpus = [extract_terms(text[:_MAX_SCORED_CHARS]) or [""] for text in texts]
    scores = BM25Plus(corpus, delta=0).get_scores(list(extract_weighted_terms(query[:_MAX_SCORED_CHARS])))
    return sorted(range(len(texts)), key=lambda index: -scores[index])
