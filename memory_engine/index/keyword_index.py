"""BM25 scoring. The scores equal those of rank-bm25's `BM25Plus(delta=0)`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from memory_engine.index.growable_array import MISSING, Array, GrowableArray, map_indices
from memory_engine.index.posting_lists import PostingLists

_K1, _B = 1.5, 0.75
_MAX_QUERY_TERMS = 96
_UNSEEN_DOCUMENT_FREQUENCY = 0.7  # An unseen term is slightly rarer than a term that occurs once.


def compute_tf_component(term_frequencies: Array, relative_lengths: Array) -> Array:
    """Return BM25's saturated term frequency. `relative_lengths` is each length divided by the mean."""
    result: Array = term_frequencies * (_K1 + 1) / (term_frequencies + _K1 * (1 - _B + _B * relative_lengths))
    return result


@dataclass(frozen=True)
class KeywordMatches:
    """The postings of a query's terms, and the resulting BM25 scores.

    Attributes:
        rows: The passage row of each posting.
        term_indices: The query term of each posting, as an index into `term_weights`.
        term_frequencies: The term frequency of each posting.
        term_weights: The query weight of each term, multiplied by its IDF.
        scores: The BM25 score of each passage in the scope.
    """

    rows: Array
    term_indices: Array
    term_frequencies: Array
    term_weights: Array
    scores: Array

    def sum_frequencies(self, group_indices: Array, group_count: int) -> Array:
        """Return a `(group_count + 1, terms)` matrix of term frequencies, summed by group.

        `group_indices` has one item per posting. The value `group_count` marks a posting in no group.
        """
        term_count = len(self.term_weights)
        cells = group_indices * term_count + self.term_indices
        sums = np.bincount(cells, self.term_frequencies, (group_count + 1) * term_count)
        return sums.reshape(group_count + 1, term_count).astype(np.float32)


class KeywordIndex:
    """Scores the rows of a scope index. `lengths` holds the term count of each row.

    Args:
        postings: The posting lists, which refer to slots.
        row_by_slot: The row of each slot, or `MISSING` for a deleted passage.
    """

    def __init__(self, postings: PostingLists, row_by_slot: GrowableArray) -> None:
        self.lengths = GrowableArray(np.float32)
        self._postings = postings
        self._row_by_slot = row_by_slot
        self._total_length = 0

    @property
    def mean_length(self) -> float:
        return max(self._total_length, 1) / max(len(self.lengths.values), 1)

    def append_rows(self, term_counts: Array) -> None:
        """Append one row for each item of `term_counts`."""
        self.lengths.extend(term_counts)
        self._total_length += int(term_counts.sum(dtype=np.int64))

    def get_document_frequency(self, term: str) -> int:
        """Return the number of passages that contain `term`."""
        return self._postings.count_passages([term])[0]

    def get_document_frequencies(self, terms: Sequence[str]) -> list[int]:
        """Return the number of passages that contain each term."""
        return self._postings.count_passages(terms)

    def compute_idf(self, term: str) -> float:
        """Return the inverse document frequency of `term`, which is finite for an unseen term too."""
        return self._convert_to_idf(self.get_document_frequency(term))

    def find_rows(self, term: str) -> Array:
        """Return the rows that contain `term`, in ascending order."""
        return np.sort(self._find_postings([term])[0])

    def search(self, query_terms: Mapping[str, float]) -> KeywordMatches:
        """Score every passage against `query_terms`, which maps each term to its query weight."""
        terms = list(query_terms)
        counts = dict(zip(terms, self._postings.count_passages(terms), strict=True))
        weights = {term: weight * self._convert_to_idf(counts[term]) for term, weight in query_terms.items()}
        if len(terms) > _MAX_QUERY_TERMS:
            terms = sorted(terms, key=lambda term: (not counts[term], -weights[term]))[:_MAX_QUERY_TERMS]
        rows, frequencies, term_indices = self._find_postings(terms)
        frequencies = frequencies.astype(np.float32)
        term_weights = np.array([weights[term] for term in terms], np.float32)
        lengths = self.lengths.values
        tf_components = compute_tf_component(frequencies, lengths[rows] / self.mean_length)
        scores = np.bincount(rows, term_weights[term_indices] * tf_components, len(lengths))
        return KeywordMatches(rows, term_indices, frequencies, term_weights, scores.astype(np.float32))

    def _convert_to_idf(self, document_frequency: int) -> float:
        return math.log((len(self.lengths.values) + 1) / (document_frequency or _UNSEEN_DOCUMENT_FREQUENCY))

    def _find_postings(self, terms: Sequence[str]) -> tuple[Array, Array, Array]:
        slots, frequencies, term_indices = self._postings.find_postings(terms)
        rows = map_indices(self._row_by_slot.values, slots)
        if rows.min(initial=0) != MISSING:
            return rows, frequencies, term_indices
        is_live = rows != MISSING
        return rows[is_live], frequencies[is_live], term_indices[is_live]
