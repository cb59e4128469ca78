"""Classification of statement pairs: whether the later one replaces or repeats the earlier."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from memory_engine.core.results import PERSONAL_KEY_PREFIX
from memory_engine.extraction.classifier import (
    DATA_DIRECTORY,
    DISOWNED_COLUMNS,
    LABELS,
    Matrix,
    compute_softmax,
)
from memory_engine.extraction.entity_tracker import EntityTracker
from memory_engine.extraction.profile.index import ProfileIndex
from memory_engine.extraction.profile.statement import MIN_UPDATE_PROBABILITY, Link, Statement
from memory_engine.extraction.prose import extract_prose_values
from memory_engine.extraction.value_comparison import is_same_value
from memory_engine.extraction.values import NO_PATTERNS

PAIR_LABELS = ("independent", "replaces", "repeats")

type Calibration = Callable[[float], float]

_NUMERAL_OR_AT_SIGN = re.compile(r"[\d百千万@]")
_PERSONAL_VALUES: WeakKeyDictionary[Statement, dict[str, str]] = WeakKeyDictionary()
_TRAINED_STATEMENT_COUNT = 40  # the profile size up to which the network's probabilities hold
_CONFIDENT_PROBABILITY = 0.6
_MIN_CHANGE_PROBABILITY = 0.2
_MIN_CHANGE_RATIO = 5
_CLEAR_CHANGE_PROBABILITY = 0.55
_MIN_LABEL_PROBABILITY = 0.25
_MIN_SIMILARITY = 0.4
_MIN_SUCCESSOR_SIMILARITY = 0.6
_MAX_DISOWNED_PROBABILITY = 0.2
_MAX_DOUBTFUL_PROBABILITY = 0.5  # too low to supersede
_MIN_UNMATCHED_SIMILARITY = 0.3
_SINGLE_VALUED_LABELS = (
    "attribute:name",
    "attribute:age",
    "attribute:home",
    "attribute:work",
    "attribute:contact",
)
# Maps labels to groups. A tool or a habit can be worded as an instruction, a preference, a goal or a possession.
_LABEL_GROUPS = np.array(
    [
        [
            label in group
            for group in (
                ("instruction", "preference", "goal", "attribute:other"),
                *(
                    (name,)
                    for name in (
                        *_SINGLE_VALUED_LABELS,
                        "constraint",
                        "attribute:education",
                        "attribute:family",
                    )
                ),
            )
        ]
        for label in LABELS
    ],
    np.float32,
)


def link_statements(index: ProfileIndex, first_row: int, calibration: Calibration | None) -> None:
    """Set the links of the statements of `index` from `first_row` on, each to the rows before it.

    `calibration` maps the embedder's cosines to similarities. It is None without an embedder.
    """
    for row, statement in enumerate(index.statements[first_row:], first_row):
        for other in index.find_link_candidates(row):
            if other.entry.text.casefold() == statement.entry.text.casefold():
                statement.links[other.entry.id] = Link(0, 1)
            elif other.seq != statement.seq:
                earlier, later = sorted((other, statement), key=lambda item: item.sort_key)
                has_vectors = len(earlier.vector) == len(later.vector) > 0
                pair_calibration = calibration if has_vectors else None
                if not _may_share_subject(earlier, later, pair_calibration, _MIN_SIMILARITY):
                    continue
                link = _predict_link(earlier, later, pair_calibration, row)
                if max(link) >= MIN_UPDATE_PROBABILITY:
                    statement.links[other.entry.id] = link
    if calibration:
        _link_unmatched_changes(index, first_row, calibration)


def _link_unmatched_changes(index: ProfileIndex, first_row: int, calibration: Calibration) -> None:
    """Link each clear change without links to the most similar earlier statement that has its label.

    The embedder may not know that two product names are alternatives, so the network misses such a change.
    The link is too weak to supersede.
    """
    statements = index.statements
    linked_ids = {entry_id for statement in statements[first_row:] for entry_id in statement.links}
    unmatched_rows = [
        row
        for row, statement in enumerate(statements[first_row:], first_row)
        if statement.change_probability >= _CLEAR_CHANGE_PROBABILITY
        and not (statement.links or statement.entry.id in linked_ids)
    ]
    for row in unmatched_rows:
        later, cosines = statements[row], index.compute_cosines(statements[row].vector)
        # Conventions name tools that the embedder cannot relate, and an outdated one is in every prompt.
        min_similarity = 0 if later.label == "instruction" else _MIN_UNMATCHED_SIMILARITY
        for other_row in np.argsort(-cosines, kind="stable").tolist():
            earlier = statements[other_row]
            if calibration(float(cosines[other_row])) < min_similarity:
                break
            if (
                _may_share_label(earlier, later)
                and earlier.entry.speaker == later.entry.speaker
                and earlier.seq != later.seq
                and earlier.sort_key < later.sort_key
            ):
                # A link is stored on the statement that was detected last.
                target, source = (statements[item] for item in sorted((row, other_row)))
                source.links[target.entry.id] = Link(MIN_UPDATE_PROBABILITY, 0)
                break


def extract_pair_features(earlier: Statement, later: Statement, calibration: Calibration | None) -> Matrix:
    """Return the input of the pair network. It does not depend on the dimension of the vectors."""
    shared_count = len(earlier.terms & later.terms)
    numbers = [_select_numbers(statement.terms) for statement in (earlier, later)]
    agreement = np.sqrt((earlier.scores @ _LABEL_GROUPS) * (later.scores @ _LABEL_GROUPS))
    family = LABELS.index("attribute:family")
    similarity = _compute_similarity(earlier, later, calibration)
    is_cross_language = earlier.is_chinese != later.is_chinese
    scalars = [
        2 * similarity,
        shared_count / max(len(earlier.terms), 1),
        shared_count / max(len(later.terms), 1),
        min(shared_count, 3) / 3,
        earlier.terms <= later.terms,
        later.terms <= earlier.terms,
        all(numbers) and numbers[0] != numbers[1],
        all(numbers) and numbers[0] == numbers[1],
        bool(numbers[0]) != bool(numbers[1]),
        2 * later.change_probability,
        earlier.change_probability,
        abs(earlier.scores[family] - later.scores[family]),
        2 * abs(earlier.third_party_probability - later.third_party_probability),
        min(earlier.third_party_probability, later.third_party_probability),
        2 * agreement.sum(),
        # Two languages share no terms, so the similarity has its own weight between them.
        is_cross_language,
        2 * similarity * is_cross_language,
        2 * similarity * later.change_probability,
    ]
    return np.concatenate([np.array(scalars, np.float32), agreement])


def _compute_similarity(earlier: Statement, later: Statement, calibration: Calibration | None) -> float:
    return calibration(float(earlier.vector @ later.vector)) if calibration else 0


def _may_share_label(earlier: Statement, later: Statement) -> bool:
    column = LABELS.index(earlier.label)
    return bool(min(earlier.scores[column], later.scores[column]) >= _MIN_LABEL_PROBABILITY)


def _may_share_subject(
    earlier: Statement, later: Statement, calibration: Calibration | None, min_similarity: float
) -> bool:
    """Return whether the statements have a label or a term in common, or are similar."""
    return (
        _may_share_label(earlier, later)
        or not earlier.terms.isdisjoint(later.terms)
        or _compute_similarity(earlier, later, calibration) >= min_similarity
    )


def _select_numbers(terms: frozenset[str]) -> set[str]:
    return {term for term in terms if not term.isalpha()}


def _predict_link(
    earlier: Statement, later: Statement, calibration: Calibration | None, statement_count: int
) -> Link:
    hidden_weights, hidden_bias, output_weights, output_bias = _load_network(
        "default" if calibration else "lexical"
    )
    hidden = np.maximum(extract_pair_features(earlier, later, calibration) @ hidden_weights + hidden_bias, 0)
    _, replaces, repeats = compute_softmax((hidden @ output_weights + output_bias)[None])[0].tolist()
    if _reports_change(earlier, later):
        replaces, repeats = replaces + repeats, 0
    # In a larger profile, more statements resemble each other by chance.
    odds_factor = min(1, _TRAINED_STATEMENT_COUNT / statement_count) ** 1.5
    replaces = replaces * odds_factor / (replaces * odds_factor + 1 - replaces)
    replaces *= min(1, min(earlier.probability, later.probability) / _CONFIDENT_PROBABILITY)
    if _has_new_value(earlier, later):
        replaces, repeats = 1, 0
    elif _may_change_attribute(earlier, later):
        replaces = max(replaces, MIN_UPDATE_PROBABILITY)
    if _is_doubtful_successor(earlier, later, calibration):
        replaces = min(replaces, _MAX_DOUBTFUL_PROBABILITY)
    return Link(round(replaces, 3), round(repeats, 3))


def _is_doubtful_successor(earlier: Statement, later: Statement, calibration: Calibration | None) -> bool:
    """Return whether `later` may not be the user's present state, or has only a vague resemblance to `earlier`."""
    return float(later.scores[DISOWNED_COLUMNS].sum()) >= _MAX_DISOWNED_PROBABILITY or not _may_share_subject(
        earlier, later, calibration, _MIN_SUCCESSOR_SIMILARITY
    )


def _reports_change(earlier: Statement, later: Statement) -> bool:
    """Return whether `later` is worded as a change, much more than `earlier` is."""
    return later.change_probability >= max(
        _MIN_CHANGE_PROBABILITY, _MIN_CHANGE_RATIO * earlier.change_probability
    )


def _may_change_attribute(earlier: Statement, later: Statement) -> bool:
    """Return whether `later` reports a change to the same single-valued attribute, in whatever words."""
    return (
        earlier.label in _SINGLE_VALUED_LABELS
        and _may_share_label(earlier, later)
        and _reports_change(earlier, later)
        and max(earlier.third_party_probability, later.third_party_probability) < 0.5
    )


def _has_new_value(earlier: Statement, later: Statement) -> bool:
    """Return whether `later` has another value for each of the user's own attributes in `earlier`."""
    earlier_values = _extract_personal_values(earlier)
    return bool(earlier_values) and all(
        not is_same_value(_extract_personal_values(later).get(key, value), value)
        for key, value in earlier_values.items()
    )


def _extract_personal_values(statement: Statement) -> dict[str, str]:
    """Return the user's own phone, email, address, rent or salary in `statement`, by attribute key."""
    if not _NUMERAL_OR_AT_SIGN.search(statement.entry.text):
        return {}
    if statement not in _PERSONAL_VALUES:
        values = extract_prose_values(statement.entry.text, "user", EntityTracker(), NO_PATTERNS)
        _PERSONAL_VALUES[statement] = {
            item.attribute_key: item.value
            for item in values
            if item.attribute_key.startswith(PERSONAL_KEY_PREFIX)
        }
    return _PERSONAL_VALUES[statement]


@cache
def _load_network(name: str) -> Sequence[Matrix]:
    with (DATA_DIRECTORY / "pair_networks.npz").open("rb") as file, np.load(file) as arrays:
        return [arrays[f"{name}.{index}"] for index in range(4)]
