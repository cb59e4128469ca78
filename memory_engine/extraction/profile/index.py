"""An immutable, searchable set of one user's statements."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from memory_engine.extraction.classifier import Matrix
from memory_engine.extraction.profile.statement import Statement
from memory_engine.extraction.profile.view import ProfileView

_NEAREST_CANDIDATE_COUNT = 10
_SAME_LABEL_CANDIDATE_COUNT = 8
_MAX_CACHED_VIEWS = 4


class ProfileIndex:
    """Statements in the order of detection, with their vectors and terms."""

    def __init__(self, statements: Sequence[Statement] = ()) -> None:
        self.statements = statements
        self._views: dict[bytes, ProfileView] = {}

    @cached_property
    def dimension(self) -> int:
        return max((len(statement.vector) for statement in self.statements), default=0)

    def get_view(self, is_visible: Callable[[Statement], bool] | None = None) -> ProfileView:
        """Return the profile that results from the statements for which `is_visible` is true."""
        mask = bytes(map(is_visible, self.statements)) if is_visible else b""
        mask = mask if 0 in mask else b""
        if (view := self._views.get(mask)) is None:
            view = ProfileView(
                self.statements, [row for row in range(len(self.statements)) if not mask or mask[row]]
            )
            self._views = (self._views if len(self._views) < _MAX_CACHED_VIEWS else {}) | {mask: view}
        return view

    def compute_cosines(self, vector: Matrix) -> Matrix:
        """Return the cosine of each statement to `vector`, or zeros if their dimensions differ."""
        if len(vector) != self.dimension:
            return np.zeros(len(self.statements), np.float32)
        cosines: Matrix = self._vectors @ vector
        return cosines

    def compute_term_overlap(self, terms: Collection[str]) -> Matrix:
        """Return the sum of each statement's weights for `terms`. A weight is 1 for a unique term."""
        overlap = np.zeros(len(self.statements), np.float32)
        for term in sorted(terms):
            if (rows := self._rows_by_term.get(term)) is not None:
                overlap[rows] += 1 / math.sqrt(len(rows))
        return overlap

    def find_link_candidates(self, row: int) -> list[Statement]:
        """Return the statements before `row`, by the same speaker, that may have the same subject."""
        statement = self.statements[row]
        rows = np.flatnonzero(self._speakers[:row] == self._speakers[row])[::-1]
        selected = rows[self._labels[rows] == self._labels[row]][:_SAME_LABEL_CANDIDATE_COUNT].tolist()
        for scores in (self.compute_cosines(statement.vector), self.compute_term_overlap(statement.terms)):
            nearest = rows[np.argsort(-scores[rows], kind="stable")[:_NEAREST_CANDIDATE_COUNT]]
            selected += nearest[scores[nearest] > 0].tolist()
        return [self.statements[other] for other in dict.fromkeys(selected)]

    @cached_property
    def _vectors(self) -> Matrix:
        """The vectors. A statement without one gets the mean, so that its cosines are average."""
        vectors = np.array([item.vector for item in self.statements if len(item.vector) == self.dimension])
        if len(vectors) == len(self.statements):
            return vectors
        mean = vectors.mean(axis=0)
        return np.array([item.vector if len(item.vector) == len(mean) else mean for item in self.statements])

    @cached_property
    def _rows_by_term(self) -> dict[str, NDArray[np.intp]]:
        rows_by_term = defaultdict(list)
        for row, statement in enumerate(self.statements):
            for term in statement.terms:
                rows_by_term[term].append(row)
        return {term: np.array(rows, np.intp) for term, rows in rows_by_term.items()}

    @cached_property
    def _speakers(self) -> NDArray[np.int64]:
        return np.array([hash(statement.entry.speaker) for statement in self.statements], np.int64)

    @cached_property
    def _labels(self) -> NDArray[np.int64]:
        return np.array([hash(statement.label) for statement in self.statements], np.int64)
