"""A detected statement, with what is needed to link, filter and rank it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from memory_engine.core.results import ProfileEntry, ProfileKind
from memory_engine.extraction.classifier import (
    CORE_COLUMNS,
    CORE_LABELS,
    DURABLE_LABELS,
    Matrix,
    compute_softmax,
    load_shipped_heads,
)
from memory_engine.text.terms import extract_weighted_terms, is_chinese

MIN_UPDATE_PROBABILITY = 0.2
"""From this probability of a replacement, two statements are selected together."""

# A sentence can state a constraint and ask to respect it. Missing a constraint is the costlier error.
_LABEL_WEIGHTS = np.array([2 if label == "constraint" else 1 for label in DURABLE_LABELS])
_MIN_CORE_PROBABILITY = 0.9
_MIN_LEXICAL_CORE_PROBABILITY = 0.6  # the lexical classifier is less confident
_MIN_TERM_WEIGHT = 0.5
_MAX_STEM_CHARS = 6  # matches derived forms that the stemmer keeps apart, such as "allergy" and "allergic"


class Link(NamedTuple):
    """The probabilities that the later of two statements replaces the earlier, and that it repeats it."""

    replaces: float
    repeats: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    """One occurrence of a durable statement in a user message.

    Attributes:
        seq: The `seq` of the message.
        position: The index of the message's passage that contains the statement.
        offset: The index of the statement's first character in the message's text.
        scores: The probability of each of `LABELS`.
        change_probability: The probability that the statement reports a change.
        vector: The passage vector of the statement. It is empty without an embedder.
        links: The links to statements that were detected before this one, by entry id.
    """

    entry: ProfileEntry
    seq: int
    position: int
    offset: int
    metadata: Mapping[str, Any]
    scores: Matrix
    change_probability: float
    vector: Matrix
    links: dict[str, Link] = field(default_factory=dict)

    @cached_property
    def label(self) -> str:
        return select_durable_label(self.scores)

    @cached_property
    def probability(self) -> float:
        """The probability that the statement is durable."""
        return float(self.scores[: len(DURABLE_LABELS)].sum())

    @cached_property
    def is_core(self) -> bool:
        """Whether the statement belongs in every prompt."""
        threshold = _MIN_CORE_PROBABILITY if len(self.vector) else _MIN_LEXICAL_CORE_PROBABILITY
        return self.label in CORE_LABELS and float(self.scores[CORE_COLUMNS].sum()) >= threshold

    @cached_property
    def third_party_probability(self) -> float:
        """The probability that the statement is about someone other than the speaker."""
        return float(
            compute_softmax(load_shipped_heads()["lexical_subjects"].compute_logits([self.entry.text]))[0, 1]
        )

    @cached_property
    def is_chinese(self) -> bool:
        return is_chinese(self.entry.text)

    @cached_property
    def terms(self) -> frozenset[str]:
        return extract_statement_terms(self.entry.text)

    @cached_property
    def sort_key(self) -> tuple[float, int, int]:
        """The chronological order."""
        return self.entry.at.timestamp(), self.seq, self.offset


def select_durable_label(scores: Matrix) -> str:
    return DURABLE_LABELS[int(np.argmax(scores[: len(DURABLE_LABELS)] * _LABEL_WEIGHTS))]


def select_kind(scores: Matrix) -> ProfileKind:
    return cast("ProfileKind", select_durable_label(scores).partition(":")[0])


def extract_statement_terms(text: str) -> frozenset[str]:
    """Return the content terms of `text`, with long words truncated."""
    return frozenset(
        term[:_MAX_STEM_CHARS] if term.isalpha() else term
        for term, weight in extract_weighted_terms(text).items()
        if weight >= _MIN_TERM_WEIGHT
    )


def compute_entry_id(session: str, message_id: str, text: str) -> str:
    """Return an id that is the same in every process, after a reindex, and after export and import."""
    return hashlib.blake2b(json.dumps([session, message_id, text]).encode(), digest_size=8).hexdigest()
