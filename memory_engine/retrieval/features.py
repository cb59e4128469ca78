"""Stage 3: compute the named features of each candidate.

A feature is an array with one value per candidate, or a float that applies to all. `*_bm25_share` is relative
to the best candidate, and `*_z` is standardized over the candidates. The other features are comparable between
queries, which the threshold requires.

To add a feature, return it from a function that lists its name in `@_register_features`, and train again.
"""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from memory_engine.index.growable_array import Array, top_k_indices
from memory_engine.index.keyword_index import compute_tf_component
from memory_engine.index.scope_index import CUE_DETECTORS, GROUP_LEVELS, MISSING, ROLES, ScopeIndex
from memory_engine.retrieval.candidates import Candidates, get_neighbor_rows
from memory_engine.retrieval.intents import Probabilities
from memory_engine.retrieval.query_parser import ParsedQuery
from memory_engine.text.terms import extract_ngrams, extract_weighted_terms, is_chinese

type Features = Mapping[str, Array | float]
# Receives the features of the functions registered before it. Returns all its features, or none.
type _FeatureFunction = Callable[[_FeatureInputs, Features], Features]

_NEIGHBOR_NAMES = ("previous", "next", "second_previous", "second_next")
_NEIGHBOR_WEIGHTS = np.array([0.7, 0.5, 0.4, 0.3], np.float32)
_FEEDBACK_TOP_K = 4
_LONG_REPLY_TERMS = 200
_OTHER_DATE_DISCOUNT = 0.8
_PHRASE_MATCH_TOP_K = 24
_MAX_PHRASES = 40
_MAX_OUTLIER = 3.0  # bounds features that do not depend on the query, so that they cannot outweigh a match
_MIN_SUBJECT_QUERY_LENGTH = np.log1p(1)  # the `query_length` of one content term
_EPSILON = 1e-6
_INTENT_GROUPS = {
    "intent_filler": ("small_talk", "instruction"),
    "intent_self_contained": ("self_contained",),
    "intent_follow_up": ("follow_up",),
    "intent_request": ("personal_request",),
    "intent_recall": (
        "personal_question",
        "about_me",
        "asks_assistant",
        "asks_past_value",
        "enumeration",
        "time_recap",
    ),
}

get_term_weights = lru_cache(maxsize=2048)(extract_weighted_terms)

FEATURE_REGISTRY: dict[str, _FeatureFunction] = {}
_NAMES_BY_FUNCTION: dict[_FeatureFunction, frozenset[str]] = {}


def extract_features(
    index: ScopeIndex,
    query: ParsedQuery,
    intents: Probabilities,
    candidates: Candidates,
    disabled_signals: Collection[str],
) -> Features:
    """Return every registered feature that applies to this search."""
    inputs = _FeatureInputs(
        index, query, intents, candidates, use_neighbors="neighbours" not in disabled_signals
    )
    features: dict[str, Array | float] = {}
    for compute_features, names in _NAMES_BY_FUNCTION.items():
        values = compute_features(inputs, features)
        if values and values.keys() != names:
            mismatch = sorted(names.symmetric_difference(values))
            raise ValueError(
                f"{compute_features.__name__}: returned and registered names differ in {mismatch}"
            )
        features |= values
    return features


def get_feature(features: Features, name: str) -> Array | float:
    """Return the feature `name`, or 0 if it does not apply to this search.

    Raises:
        ValueError: `name` is not a registered feature.
    """
    if name not in FEATURE_REGISTRY:
        raise ValueError(f"name: {name!r} is not a registered feature")
    return features.get(name, 0.0)


def _register_features(*names: str) -> Callable[[_FeatureFunction], _FeatureFunction]:
    def register_function(function: _FeatureFunction) -> _FeatureFunction:
        FEATURE_REGISTRY.update(dict.fromkeys(names, function))
        _NAMES_BY_FUNCTION[function] = frozenset(names)
        return function

    return register_function


class _CandidateGroups(NamedTuple):
    """The entries, chunks or sources that contain a candidate."""

    ids: Array
    position_by_id: Array  # The index in `ids`, or `len(ids)` for a group without candidates.
    position_by_candidate: Array

    @classmethod
    def from_rows(cls, group_id_by_row: Array, rows: Array) -> Self:
        candidate_group_ids = group_id_by_row[rows]
        ids = np.flatnonzero(np.bincount(candidate_group_ids))
        position_by_id = np.full(len(group_id_by_row), len(ids), np.int32)
        position_by_id[ids] = np.arange(len(ids))
        return cls(ids, position_by_id, position_by_id[candidate_group_ids])


class _FeatureInputs:
    """The arguments of `extract_features`, and the arrays that several feature functions share."""

    def __init__(
        self,
        index: ScopeIndex,
        query: ParsedQuery,
        intents: Probabilities,
        candidates: Candidates,
        *,
        use_neighbors: bool,
    ) -> None:
        self.index = index
        self.query = query
        self.intents = intents
        self.candidates = candidates
        self.rows = rows = candidates.rows
        self.neighbor_rows = get_neighbor_rows(index, rows)
        if not use_neighbors:
            self.neighbor_rows[:] = MISSING
        self.neighbor_positions = candidates.position_by_row[self.neighbor_rows]
        self.has_neighbor = self.neighbor_rows != MISSING
        self.groups = {
            level: _CandidateGroups.from_rows(index.group_ids[level].values, rows)
            for level in (GROUP_LEVELS if use_neighbors else ())
        }
        flag_matrix = (
            np.zeros((len(candidates.rows_with_neighbors), len(CUE_DETECTORS)), np.int8)
            if index.is_document_scope
            else index.get_cue_flags(candidates.rows_with_neighbors)
        )
        flags = dict(zip(CUE_DETECTORS, flag_matrix.T, strict=True))
        self.cue_flags = {name: values[: len(rows)] for name, values in flags.items()}
        self.follows_question = _append_zero(flags["is_question"])[self.neighbor_positions[0]]
        self.total_term_weight = max(float(candidates.keyword_matches.term_weights.sum()), _EPSILON)


@_register_features(
    "bm25",
    "bm25_share",
    "bm25_rank",
    "coverage",
    "matched_idf_share",
    "novel_coverage",
    "pair_coverage",
    "window_coverage",
    "window_bm25_share",
    "first_passage_bm25_share",
    "preceding_question_bm25_share",
    "in_vocabulary_share",
    "max_coverage",
    "matched_term_count",
    *(f"{name}_bm25_share" for name in _NEIGHBOR_NAMES),
)
def _compute_keyword_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return BM25 scores and IDF-weighted term coverage, for each candidate and its neighbors."""
    index, candidates, rows = inputs.index, inputs.candidates, inputs.rows
    matches, total_weight = candidates.keyword_matches, inputs.total_term_weight
    weights = matches.term_weights
    bm25 = matches.scores[rows]
    max_bm25 = max(float(bm25.max()), _EPSILON)
    frequencies = matches.sum_frequencies(
        candidates.position_by_row[matches.rows], len(candidates.rows_with_neighbors)
    )
    frequencies[-1] = 0  # The position of a missing neighbor.
    tf, neighbor_tf = frequencies[: len(rows)], frequencies[inputs.neighbor_positions]
    window_tf = tf + (_NEIGHBOR_WEIGHTS @ neighbor_tf.reshape(len(_NEIGHBOR_NAMES), -1)).reshape(tf.shape)
    lengths = index.keyword_index.lengths.values
    window_lengths = lengths[rows] + _NEIGHBOR_WEIGHTS @ (lengths[inputs.neighbor_rows] * inputs.has_neighbor)
    relative_lengths = window_lengths / (index.keyword_index.mean_length * (1 + _NEIGHBOR_WEIGHTS.sum()))
    has_term = tf > 0
    coverage = has_term @ weights / total_weight
    pair_coverage = (tf + neighbor_tf[0] > 0) @ weights / total_weight
    neighbor_shares = np.minimum(matches.scores[inputs.neighbor_rows] * inputs.has_neighbor / max_bm25, 1)
    first_passage_bm25 = matches.scores[index.group_ids["source"].values[rows]]
    is_in_vocabulary = np.bincount(matches.term_indices, minlength=len(weights)) > 0
    return {
        "bm25": bm25,
        "bm25_share": bm25 / max_bm25,
        "bm25_rank": _compute_reciprocal_ranks(bm25) * (bm25 > 0),
        "coverage": coverage,
        "max_coverage": float(coverage.max()),
        "matched_idf_share": (has_term * weights).max(axis=1, initial=0) / weights.max(initial=_EPSILON),
        "novel_coverage": (has_term & (neighbor_tf[0] + neighbor_tf[2] == 0)) @ weights / total_weight,
        "pair_coverage": pair_coverage,
        "window_coverage": (window_tf > 0) @ weights / total_weight,
        "window_bm25_share": _divide_by_max(
            compute_tf_component(window_tf, relative_lengths[:, None]) @ weights
        ),
        "first_passage_bm25_share": np.minimum(first_passage_bm25 / max_bm25, 1),
        "preceding_question_bm25_share": inputs.follows_question * neighbor_shares[0],
        "in_vocabulary_share": float(weights[is_in_vocabulary].sum()) / total_weight,
        # In units of the maximum IDF, because a good match may cover only a small part of a long query.
        "matched_term_count": np.log1p(pair_coverage * (total_weight / np.log(len(index) + 1))),
        **{f"{name}_bm25_share": share for name, share in zip(_NEIGHBOR_NAMES, neighbor_shares, strict=True)},
    }


@_register_features("phrase_coverage")
def _compute_phrase_features(inputs: _FeatureInputs, features: Features) -> Features:
    """Return the fraction of the query's phrases that each top BM25 candidate contains verbatim."""
    query_phrases, coverage = (
        extract_ngrams(inputs.query.text)[:_MAX_PHRASES],
        np.zeros(len(inputs.rows), np.float32),
    )
    if query_phrases:
        for position in top_k_indices(np.asarray(features["bm25"]), _PHRASE_MATCH_TOP_K).tolist():
            text = inputs.index.passages[inputs.rows.item(position)].text.lower()
            coverage[position] = sum(map(text.__contains__, query_phrases)) / len(query_phrases)
    return {"phrase_coverage": coverage}


@_register_features(*(f"{level}_{name}" for level in GROUP_LEVELS for name in ("bm25_share", "coverage")))
def _compute_group_keyword_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return the BM25 score and term coverage of each candidate's entry, chunk and source."""
    matches, values = inputs.candidates.keyword_matches, {}
    for level, groups in inputs.groups.items():
        posting_groups = groups.position_by_id[inputs.index.group_ids[level].values[matches.rows]]
        tf = matches.sum_frequencies(posting_groups, len(groups.ids))[:-1]
        lengths, mean_length = inputs.index.get_group_lengths(level)
        bm25 = compute_tf_component(tf, lengths[groups.ids, None] / mean_length) @ matches.term_weights
        coverage = (tf > 0) @ matches.term_weights / inputs.total_term_weight
        values[f"{level}_bm25_share"] = _divide_by_max(bm25)[groups.position_by_candidate]
        values[f"{level}_coverage"] = coverage[groups.position_by_candidate]
    return values


@_register_features(
    "has_vectors",
    "cosine",
    "similarity",
    "mean_similarity",
    "similarity_z",
    "similarity_gap",
    "similarity_rank",
    "centered_similarity_z",
    "feedback_z",
    "centroid_similarity_z",
    "previous_z",
    "next_z",
    "preceding_question_z",
    "window_z",
)
def _compute_vector_features(inputs: _FeatureInputs, features: Features) -> Features:
    """Return similarities to the query, to the centroid, and to the top candidates (relevance feedback)."""
    if (embeddings := inputs.candidates.embeddings) is None:
        return {}
    count, vectors, calibration = len(inputs.rows), embeddings.passage_vectors, embeddings.calibration
    cosines = vectors @ embeddings.query_vector
    has_vector = cosines != 0
    is_embedded = has_vector[:count]
    if not is_embedded.any():
        return {}
    bm25_share, valid_cosines = np.asarray(features["bm25_share"]), cosines[has_vector]
    # The statistics of a few vectors are unreliable, so shrink them toward the model's calibration.
    cosine_range = calibration.related - calibration.unrelated
    prior_weight = 4 / (4 + len(valid_cosines))
    sample_weight = 1 - prior_weight
    mean = sample_weight * valid_cosines.mean() + prior_weight * (calibration.unrelated + 0.2 * cosine_range)
    variance = sample_weight * ((valid_cosines - mean) ** 2).mean() + prior_weight * (0.2 * cosine_range) ** 2
    std = np.sqrt(variance) + _EPSILON
    all_z = np.where(has_vector, (cosines - mean) / std, 0)
    # Impute the similarity of a candidate without a vector from its BM25 score.
    all_z[:count] = np.where(is_embedded, all_z[:count], 2.5 * bm25_share - 0.5)
    z, neighbor_z = all_z[:count], _append_zero(all_z)[inputs.neighbor_positions]
    centroid = sample_weight * vectors.sum(axis=0) / len(valid_cosines)
    feedback_vector = vectors[top_k_indices(z + 3 * bm25_share, _FEEDBACK_TOP_K)].mean(axis=0)
    directions = np.array([embeddings.query_vector - centroid, feedback_vector - centroid, centroid]).T
    query_dot, feedback_dot, centroid_dot = (vectors[:count] @ directions).T
    centroid_distance = np.sqrt(np.maximum(1 - 2 * centroid_dot + centroid @ centroid, 0.02))

    def standardize_embedded(values: Array) -> Array:
        standardized: Array = _standardize(values) * is_embedded * sample_weight
        return standardized

    return {
        "has_vectors": 1.0,
        "cosine": cosines[:count],
        "similarity": calibration(z * std + mean),
        "mean_similarity": float(calibration(mean)),
        "similarity_z": z,
        "similarity_gap": z - z.max(),
        "similarity_rank": _compute_reciprocal_ranks(z),
        "centered_similarity_z": standardize_embedded(
            (query_dot - centroid @ directions[:, 0]) / centroid_distance
        ),
        "feedback_z": standardize_embedded((feedback_dot - centroid @ directions[:, 1]) / centroid_distance),
        "centroid_similarity_z": np.maximum(standardize_embedded(centroid_dot), -_MAX_OUTLIER),
        "previous_z": neighbor_z[0],
        "next_z": neighbor_z[1],
        "preceding_question_z": inputs.follows_question * neighbor_z[0],
        "window_z": (z + _NEIGHBOR_WEIGHTS @ neighbor_z) / (1 + _NEIGHBOR_WEIGHTS @ inputs.has_neighbor),
    }


@_register_features(*(f"{level}_max_z" for level in GROUP_LEVELS), "chunk_mean_z")
def _compute_group_vector_features(inputs: _FeatureInputs, features: Features) -> Features:
    """Return the maximum `similarity_z` in each candidate's entry, chunk and source, and the chunk's mean."""
    if "similarity_z" not in features or not inputs.groups:
        return {}
    z, values = np.asarray(features["similarity_z"]), {}
    for level, groups in inputs.groups.items():
        max_z = np.full(len(groups.ids), -np.inf, z.dtype)
        np.maximum.at(max_z, groups.position_by_candidate, z)
        values[f"{level}_max_z"] = max_z[groups.position_by_candidate]
    chunks = inputs.groups["chunk"].position_by_candidate
    values["chunk_mean_z"] = (np.bincount(chunks, z) / np.bincount(chunks))[chunks]
    return values


@_register_features("heading_coverage", "heading_precision", "is_section_start")
def _compute_heading_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return the overlap of the query's terms with the innermost heading of each passage of a document."""
    index, term_weights = inputs.index, inputs.query.term_weights
    if not index.is_document_scope:
        return {}

    def get_heading(row: int) -> str:
        location = index.passages[row].block_location
        if location and location["headings"]:
            return str(location["headings"][-1])
        return str((index.get_source(row).attributes or {}).get("title") or "")

    headings = [get_heading(row) for row in inputs.rows.tolist()]
    idf_weights = {
        term: weight * index.keyword_index.compute_idf(term) for term, weight in term_weights.items()
    }
    total_weight, overlaps = max(sum(idf_weights.values()), _EPSILON), {}
    for heading in set(headings):
        heading_weights = get_term_weights(heading)
        shared_terms = [term for term in heading_weights if term in idf_weights]
        overlaps[heading] = (
            sum(idf_weights[term] for term in shared_terms) / total_weight,
            sum(heading_weights[term] for term in shared_terms) / max(sum(heading_weights.values()), 1),
        )
    coverage, precision = np.array([overlaps[heading] for heading in headings]).T
    previous_rows = index.previous_rows.values[inputs.rows].tolist()
    is_start = [
        row == MISSING or get_heading(row) != heading
        for row, heading in zip(previous_rows, headings, strict=True)
    ]
    return {
        "heading_coverage": coverage,
        "heading_precision": precision,
        "is_section_start": np.array(is_start),
    }


@_register_features("history_share", "document_history_share", "follow_up_share")
def _compute_history_features(inputs: _FeatureInputs, features: Features) -> Features:
    """Return BM25 features for the dialogue history.

    `history_share` is multiplied by `bm25_share`, so that history terms cannot promote a message that does
    not match the query, such as a message of the history itself.
    """
    if (matches := inputs.candidates.history_matches) is None:
        return {}
    share = _divide_by_max(matches.scores[inputs.rows])
    return {
        "history_share": share * features["bm25_share"],
        "document_history_share": share * inputs.index.is_document_scope,
        "follow_up_share": share * inputs.query.is_follow_up,
    }


@_register_features("near_date", "timestamp_in_period", "speaks_of_date", "query_has_date")
def _compute_temporal_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return how well each candidate's timestamp and date mentions match the query's periods."""
    if (scores := inputs.candidates.temporal_scores) is None:
        return {}
    period_days = sum((period.end - period.start).days for period in inputs.query.periods)
    timestamp_score, mention_score = scores.timestamp[inputs.rows], scores.mention[inputs.rows]
    # A passage such as "I went yesterday" concerns the mentioned date more than its own timestamp.
    timestamp_score = np.where(mention_score < 0, timestamp_score * _OTHER_DATE_DISCOUNT, timestamp_score)
    return {
        "near_date": np.maximum(timestamp_score, mention_score),
        "timestamp_in_period": (timestamp_score == 1) / (1 + np.log1p(period_days)),
        "speaks_of_date": np.maximum(mention_score, 0),
        "query_has_date": 1.0,
    }


@_register_features("by_named_speaker", "by_other_speaker", "source_has_named_speaker", "query_has_speaker")
def _compute_speaker_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return whether a speaker that the query names wrote each candidate, or another candidate of its session."""
    if not inputs.query.speaker_ids:
        return {}
    speaker_ids = inputs.index.speaker_ids.values[inputs.rows]
    is_named = (speaker_ids[:, None] == np.array(inputs.query.speaker_ids)).any(axis=1)
    source_rows = inputs.index.group_ids["source"].values[inputs.rows]
    return {
        "by_named_speaker": is_named,
        "source_has_named_speaker": np.isin(source_rows, source_rows[is_named]),
        "by_other_speaker": ~is_named & (speaker_ids != MISSING),
        "query_has_speaker": 1.0,
    }


@_register_features(
    *CUE_DETECTORS,
    "in_long_reply",
    "in_long_reply_first_person_query",
    "in_document",
    "by_user",
    "assistant_intent_match",
    "first_person_match",
    "time_intent_match",
    "number_intent_match",
    "passage_length",
    "entry_length",
    "is_entry_start",
    "turn_index",
    "follows_question",
)
def _compute_role_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return each candidate's role, cues, length and position, and their interactions with the query's cues."""
    index, rows, cues = inputs.index, inputs.rows, inputs.query.cues
    asks_about_assistant = max(float(cues.asks_about_assistant), inputs.intents["asks_assistant"])
    has_role = dict(zip(ROLES, index.role_ids.values[rows] == np.arange(len(ROLES))[:, None], strict=True))
    lengths, entry_rows = index.keyword_index.lengths.values[rows], index.group_ids["entry"].values[rows]
    entry_lengths = index.get_group_lengths("entry")[0][entry_rows]
    is_reply = has_role["assistant"] | has_role["tool"]
    in_long_reply = is_reply * np.minimum(entry_lengths / _LONG_REPLY_TERMS, 1) * (1 - asks_about_assistant)
    return {
        **inputs.cue_flags,
        "in_long_reply": in_long_reply,
        "in_long_reply_first_person_query": in_long_reply * cues.is_first_person,
        "in_document": float(index.is_document_scope),
        "by_user": has_role["user"],
        "assistant_intent_match": (has_role["assistant"] * 1.0 - has_role["user"]) * asks_about_assistant,
        "first_person_match": has_role["user"] * inputs.cue_flags["is_first_person"] * cues.is_first_person,
        "time_intent_match": inputs.cue_flags["has_time_expression"] * cues.asks_time,
        "number_intent_match": inputs.cue_flags["has_number"] * cues.asks_number,
        "passage_length": np.log((lengths + 3) / (index.keyword_index.mean_length + 3)),
        "entry_length": np.minimum(np.log((entry_lengths + 3) / (lengths + 3)), _MAX_OUTLIER),
        "is_entry_start": entry_rows == rows,
        "turn_index": np.log1p(np.minimum(index.turns.values[rows], 30)) * ~has_role["document"],
        "follows_question": inputs.follows_question,
    }


@_register_features(
    "query_length",
    "language_mismatch",
    "query_is_chinese",
    "is_follow_up",
    "query_is_first_person",
)
def _compute_query_features(inputs: _FeatureInputs, _: Features) -> Features:
    """Return the features that are the same for all candidates."""
    query, index = inputs.query, inputs.index
    sample_rows = inputs.rows[:: len(inputs.rows) // 6 + 1].tolist()
    sample_text = " ".join(index.passages[row].text[:60] for row in sample_rows)
    query_is_chinese = is_chinese(query.text)
    return {
        "query_length": np.log1p(min(sum(query.term_weights.values()), 20)),
        "language_mismatch": float(query_is_chinese != is_chinese(sample_text)),
        "query_is_chinese": float(query_is_chinese),
        "is_follow_up": float(query.is_follow_up),
        "query_is_first_person": float(query.cues.is_first_person),
    }


def compute_intent_features(
    intents: Probabilities, features: Features, *, has_history: bool
) -> dict[str, float]:
    """Return the probabilities of the groups of intents that matter for ranking and for the threshold."""
    values = {name: sum(intents[label] for label in labels) for name, labels in _INTENT_GROUPS.items()}
    if not has_history:
        # "What about that refund?" then refers to an earlier session, and "How is it going?" to nothing.
        has_subject = features["query_length"] >= _MIN_SUBJECT_QUERY_LENGTH
        values["intent_recall" if has_subject else "intent_filler"] += values["intent_follow_up"]
        values["intent_follow_up"] = 0.0
    return values


@_register_features(*_INTENT_GROUPS)
def _compute_intent_features(inputs: _FeatureInputs, features: Features) -> Features:
    return compute_intent_features(
        inputs.intents, features, has_history=bool(inputs.query.history_term_weights)
    )


@_register_features("relevance")
def _compute_relevance_feature(_: _FeatureInputs, features: Features) -> Features:
    """Return each candidate's strongest absolute match: 0 for none, and about 1 for a good match."""
    answer_coverage = np.asarray(features["pair_coverage"]) * features["follows_question"]
    relevance = np.maximum(2 * np.maximum(features["coverage"], answer_coverage), features["window_coverage"])
    for name, weight in (("similarity", 1), ("near_date", 1), ("document_history_share", 0.5)):
        relevance = np.maximum(relevance, weight * get_feature(features, name))
    return {"relevance": relevance}


def _append_zero(values: Array) -> Array:
    """Return `values` with a trailing zero, which is the value of a missing neighbor."""
    return np.concatenate([values, np.zeros(1, values.dtype)])


def _divide_by_max(scores: Array) -> Array:
    return scores / max(float(scores.max()), _EPSILON)


def _standardize(values: Array) -> Array:
    centered: Array = values - values.mean()
    return centered / (float(np.sqrt(centered @ centered / len(values))) + 1e-3)


def _compute_reciprocal_ranks(scores: Array) -> Array:
    """Return `3 / (3 + rank)`, with ranks from 0. Equal scores have the same rank."""
    ranks: Array = len(scores) - np.searchsorted(np.sort(scores), scores, side="right")
    return 3.0 / (3.0 + ranks)
