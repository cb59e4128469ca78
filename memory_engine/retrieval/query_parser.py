"""Stage 1: parse a query into weighted terms, identifiers, dates, speakers and cues."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from memory_engine.core.messages import Message
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.retrieval.intents import is_filler, is_follow_up_turn
from memory_engine.retrieval.query import Query
from memory_engine.retrieval.query_focus import find_query_focus
from memory_engine.text import cues
from memory_engine.text.dates import Period, find_periods
from memory_engine.text.spelling import correct_spelling
from memory_engine.text.terms import extract_terms, extract_weighted_terms, is_identifier, normalize_text

_MAX_QUERY_CHARS = 4000
_MAX_EMBEDDED_CHARS = 600
_DATE_TERM_WEIGHT = 0.25
_SPEAKER_TERM_WEIGHT = 0.1
_IDENTIFIER_WEIGHT = 2.0
_MAX_HISTORY_MESSAGES = 4
_MAX_HISTORY_MESSAGE_CHARS = 400
_HISTORY_DECAY = 0.6
_FOLLOW_UP_HISTORY_WEIGHT = 0.4
_DEPENDENT_CONTEXT_WEIGHT = 0.6
_INDEPENDENT_CONTEXT_WEIGHT = 0.3
_CONVERSATION_TERMS = frozenset(extract_terms(cues.RECAP_WORDS))
_ALPHANUMERIC_CODE = re.compile(r"(?<![A-Za-z\d])(?=\d{0,5}[A-Z])[A-Z\d]{6}(?![A-Za-z\d])")


@dataclass(frozen=True)
class QueryCues:
    """What the query asks for, according to its lexical cues."""

    asks_time: bool
    asks_number: bool
    asks_about_past: bool
    asks_latest: bool
    asks_about_assistant: bool
    is_first_person: bool


@dataclass(frozen=True)
class ParsedQuery:
    """The result of `parse_query`.

    Attributes:
        text: The query without small talk, instructions or a JSON envelope.
        term_weights: The BM25 query.
        question_text: The sentences of `text` that ask, for the embedder and the intent classifier.
        context_text: All of `text`, for the embedder. For a follow-up, the previous user message precedes it.
        context_weight: The share of `context_text` in the query vector. The rest is `question_text`.
        history_term_weights: The BM25 query that is built from the preceding dialogue.
        is_follow_up: Whether the query depends on the preceding dialogue for its subject.
        subject_terms: The terms that remain without the time and the words for a conversation, or None if
            the query names no time. "What did we discuss yesterday?" has none.
        speaker_ids: The speakers that the query names.
    """

    text: str
    now: datetime
    term_weights: Mapping[str, float]
    question_text: str
    context_text: str
    context_weight: float
    cues: QueryCues
    identifiers: tuple[str, ...]
    periods: tuple[Period, ...]
    history_term_weights: Mapping[str, float]
    is_follow_up: bool
    subject_terms: frozenset[str] | None
    speaker_ids: tuple[int, ...] = ()


def parse_query(query: Query, index: ScopeIndex, disabled_signals: Collection[str]) -> ParsedQuery:
    """Parse `query` for a search of `index`. `disabled_signals` is `Settings.without_signals`."""
    text = correct_spelling(
        _truncate_middle(query.text, _MAX_QUERY_CHARS), index.keyword_index.get_document_frequencies
    )
    text, question = find_query_focus(text)
    uses_dates = not index.is_document_scope and "time" not in disabled_signals
    periods = find_periods(text, query.now) if uses_dates else []
    topic_text = text
    for period in reversed(periods):
        topic_text = f"{topic_text[: period.span[0]]} {topic_text[period.span[1] :]}"
    topic_weights = extract_weighted_terms(topic_text)
    weights = dict(topic_weights)
    if periods:
        weights = {
            term: _DATE_TERM_WEIGHT * weight for term, weight in extract_weighted_terms(text).items()
        } | weights
    context_weight = 0.0
    if question != text:
        weights, context_weight = _discount_context_terms(weights, question)
        if context_weight == 1:  # "Can you help with that?" has the subject and intent of the whole text.
            question = text

    identifiers = [term for term in topic_weights if is_identifier(term)]
    codes = [] if text.isupper() and " " in text else _ALPHANUMERIC_CODE.findall(text)
    weights |= dict.fromkeys([*identifiers, *extract_terms(" ".join(codes))], _IDENTIFIER_WEIGHT)
    identifiers += [code for code in codes if code.lower() not in identifiers]

    subject_terms = None
    if periods or (uses_dates and cues.is_last_session_query(text)):
        other_terms = extract_weighted_terms(cues.CHINESE_RECAP_PATTERN.sub(" ", topic_text))
        subject_terms = frozenset(other_terms.keys() - _CONVERSATION_TERMS)

    history = [] if "history" in disabled_signals else _select_history(query.history)
    history_weights = _compute_history_weights(history)
    total_topic_weight = sum(topic_weights.values())
    is_follow_up = (
        bool(history_weights)
        and not identifiers
        and total_topic_weight <= 4
        and (total_topic_weight < 1 or cues.has_anaphora(text) or is_follow_up_turn(text))
        and not is_filler(text)
    )
    context_text = _truncate_middle(text, _MAX_EMBEDDED_CHARS)
    if is_follow_up:
        previous = next(
            (message for message in reversed(history) if message.effective_role == "user"), history[-1]
        )
        context_text = f"{previous.text[: _MAX_HISTORY_MESSAGE_CHARS // 2]} {context_text}"
        context_weight = 1.0
        factor = _FOLLOW_UP_HISTORY_WEIGHT * min(1, 6 / sum(history_weights.values()))
        weights = {term: factor * weight for term, weight in history_weights.items()} | weights
    parsed_query = ParsedQuery(
        text=text,
        now=query.now,
        # "to be or not to be" has only stop words.
        term_weights=weights or dict.fromkeys(extract_terms(text), 1.0),
        question_text=_truncate_middle(question, _MAX_EMBEDDED_CHARS),
        context_text=context_text,
        context_weight=context_weight,
        cues=_detect_cues(text),
        identifiers=tuple(dict.fromkeys(identifiers)),
        periods=tuple(periods),
        history_term_weights=history_weights,
        is_follow_up=is_follow_up,
        subject_terms=subject_terms,
    )
    if "speaker" in disabled_signals:
        return parsed_query
    return _resolve_speakers(parsed_query, index.speaker_id_by_name)


def _discount_context_terms(weights: Mapping[str, float], question: str) -> tuple[dict[str, float], float]:
    """Return `weights` with lower values for the terms outside `question`, and the context's weight.

    The less `question` says on its own, the higher the weight of the sentences around it.
    """
    question_weights = extract_weighted_terms(question)
    question_total = sum(question_weights.values())
    if question_total < 1 or (question_total <= 2 and is_follow_up_turn(question)):
        return dict(weights), 1.0
    is_dependent = question_total < 2 or cues.has_anaphora(question)
    context_weight = _DEPENDENT_CONTEXT_WEIGHT if is_dependent else _INDEPENDENT_CONTEXT_WEIGHT
    context_total = sum(weight for term, weight in weights.items() if term not in question_weights)
    factor = context_weight * min(1, 6 / max(context_total, 1))
    discounted = {
        term: weight * (1 if term in question_weights else factor) for term, weight in weights.items()
    }
    return discounted, context_weight


def _detect_cues(text: str) -> QueryCues:
    return QueryCues(
        asks_time=cues.is_time_query(text),
        asks_number=cues.is_quantity_query(text),
        asks_about_past=cues.is_past_query(text),
        asks_latest=cues.is_recency_query(text),
        asks_about_assistant=cues.is_assistant_query(text),
        is_first_person=cues.is_first_person(text),
    )


def _resolve_speakers(query: ParsedQuery, speaker_id_by_name: Mapping[str, int]) -> ParsedQuery:
    """Return `query` with `speaker_ids` set.

    Speakers refer to themselves in the first person, so their names get a low term weight and are replaced
    by a pronoun in the texts to embed.
    """
    normalized_text = normalize_text(query.text)
    patterns = {
        speaker_id: pattern
        for name, speaker_id in speaker_id_by_name.items()
        if normalize_text(name) in normalized_text
        and (pattern := _compile_name_pattern(name)).search(query.text)
    }
    if not patterns:
        return query
    text_without_names, embedded_texts = query.text, [query.question_text, query.context_text]
    for pattern in patterns.values():
        text_without_names = pattern.sub(" ", text_without_names)
        embedded_texts = [
            pattern.sub(lambda match: _get_first_person_pronoun(match, query.text), text)
            for text in embedded_texts
        ]
    if not (other_terms := extract_weighted_terms(text_without_names)):
        return replace(query, speaker_ids=tuple(patterns))
    name_terms = extract_weighted_terms(query.text).keys() - other_terms.keys()
    weights = {
        term: weight * (_SPEAKER_TERM_WEIGHT if term in name_terms else 1)
        for term, weight in query.term_weights.items()
    }
    question_text, context_text = embedded_texts
    return replace(
        query,
        term_weights=weights,
        question_text=question_text,
        context_text=context_text,
        speaker_ids=tuple(patterns),
    )


def _select_history(messages: Sequence[Message]) -> list[Message]:
    """Return the last user and assistant messages that have text."""
    dialogue = [
        message for message in messages if message.effective_role in ("user", "assistant") and message.text
    ]
    return dialogue[-_MAX_HISTORY_MESSAGES:]


def _compute_history_weights(history: Sequence[Message]) -> dict[str, float]:
    """Return term weights that decay with each round, with a cap on each message's total weight."""
    weights: dict[str, float] = {}
    for age, message in enumerate(reversed(history)):
        message_weights = extract_weighted_terms(message.text[:_MAX_HISTORY_MESSAGE_CHARS])
        factor = _HISTORY_DECAY ** (age // 2) * min(1, 6 / max(sum(message_weights.values()), 1))
        for term, weight in message_weights.items():
            weights[term] = weights.get(term, 0) + factor * weight
    return weights


def _truncate_middle(text: str, max_chars: int) -> str:
    """Keep the start and end of `text`, because a request precedes or follows a long pasted text."""
    return text if len(text) <= max_chars else f"{text[: max_chars // 2]}\n{text[-max_chars // 2 :]}"


def _compile_name_pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z\d]){re.escape(name)}(['’]s)?(?![a-z\d])", re.IGNORECASE)


def _get_first_person_pronoun(name_match: re.Match[str], query_text: str) -> str:
    return ("my" if name_match[1] else "I") if query_text.replace("’", "").isascii() else "我"
