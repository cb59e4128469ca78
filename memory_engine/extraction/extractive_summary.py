"""The default summarizer, which quotes the sentences that a lexical classifier assigns to a section.

It adds one message at a time, so the result does not depend on how the messages were batched.
"""

import re
from collections.abc import Iterable, Iterator
from typing import cast

from memory_engine.core.content_parts import TextPart, extract_text
from memory_engine.core.messages import Message
from memory_engine.core.results import Summary, SummaryLine, SummarySectionName
from memory_engine.extraction.classifier import DURABLE_LABELS, LABELS, load_lexical_classifier
from memory_engine.extraction.heads import normalize_contractions, predict_probabilities
from memory_engine.extraction.profile.segmentation import list_own_sentences
from memory_engine.extraction.prose import LONG_REPLY_CHARS, clean_text
from memory_engine.text.cues import is_first_person, is_question
from memory_engine.text.excerpts import get_content_terms, truncate_line
from memory_engine.text.terms import is_chinese

_MAX_LINES_PER_SECTION = 8
_MAX_LINES_PER_MESSAGE = {"user": 3, "assistant": 2}
_MAX_SENTENCES = 12
_MAX_LONG_REPLY_SENTENCES = 2
_MAX_LINE_CHARS, _MAX_CHINESE_LINE_CHARS = 200, 80
_MIN_TERM_COUNT = 2
_MIN_SENTENCE_CHARS = 6
_MIN_PROBABILITY = {"user": 0.7, "assistant": 0.6}
_MIN_ENTITY_PROBABILITY = 0.8
_MIN_RULE_PROBABILITY = 0.5
_MIN_RULE_SECTION_PROBABILITY = 0.3
_MIN_FRAME_PROBABILITY = 0.7
_MIN_DUPLICATE_OVERLAP = 0.7
_MIN_RESOLUTION_OVERLAP = 0.3
_WEIGHT_DECAY_PER_TURN = 0.002
_SECTION_WEIGHTS = {"goal": 1.6, "entities": 1.4, "confirmed": 1.8, "open": 1.7}
_RULE_WEIGHT = 3.9  # of a constraint or an instruction
_FIRST_GOAL_WEIGHT = 4.0
_MIN_CLAUSE_PROBABILITY = 0.7
_MAX_FOREIGN_PROBABILITY = 0.4
_MAX_CLAUSES = 4
_CLAUSE_SEPARATOR = re.compile(r", |，")
_MIN_LEAD_TERM_COUNT = 4
_INTERROGATIVE = r"(?:how|what|which|why|where|who|any|(?:can|could|would|will|should|do|does|is|are) \w+)\b"
_QUESTION_OPENING = re.compile(rf"(?i){_INTERROGATIVE}")
_QUESTION_CLAUSE = re.compile(rf"(?:[,;]| [-–—]) (?:(?:so|and|but),? )?{_INTERROGATIVE}|，[^，]*$")
_FOREIGN_COLUMNS = [LABELS.index(label) for label in ("hypothetical", "reported", "pasted")]
_RULE_COLUMNS = [LABELS.index("constraint"), LABELS.index("instruction")]


def update_summary(summary: Summary, messages: Iterable[Message]) -> Summary:
    """Return `summary` extended with `messages`."""
    lines, last_turn = list(summary.lines), summary.through
    for message in messages:
        last_turn = message.turn
        for line in _select_lines(message, has_goal=any(old.section == "goal" for old in lines)):
            lines = [old for old in lines if not _is_replaced_by(old, line)] + [line]
            quoted_lines = [old for old in lines if old.section == line.section and old.turn is not None]
            if len(quoted_lines) > _MAX_LINES_PER_SECTION:
                lines.remove(min(quoted_lines, key=_compute_retention_priority))
    return Summary(tuple(lines), last_turn)


def _compute_retention_priority(line: SummaryLine) -> tuple[bool, float]:
    return line.weight >= _RULE_WEIGHT, line.weight + _WEIGHT_DECAY_PER_TURN * (line.turn or 0)


def _select_lines(message: Message, *, has_goal: bool) -> list[SummaryLine]:
    role = message.effective_role
    if role not in _MAX_LINES_PER_MESSAGE:
        return []
    lines = []
    for sentence in _iter_sentences(message):
        quotation, classification = sentence, _classify_sentence(sentence, role)
        if not classification and role == "user" and (statement := _remove_final_question(sentence)):
            quotation, classification = f"{statement}…", _classify_sentence(statement, role)
        if classification:
            section, weight = classification
            if section == "goal" and not has_goal:
                weight, has_goal = _FIRST_GOAL_WEIGHT, True
            text = truncate_line(
                quotation, _MAX_CHINESE_LINE_CHARS if is_chinese(quotation) else _MAX_LINE_CHARS
            )
            lines.append(
                SummaryLine(section, f"{message.name or role}: {text}", round(weight, 2), message.turn)
            )
    selected = sorted(lines, key=lambda line: -line.weight)[: _MAX_LINES_PER_MESSAGE[role]]
    return [line for line in lines if line in selected]


def _iter_sentences(message: Message) -> Iterator[str]:
    """Yield the complete sentences of `message`, up to one that introduces pasted text."""
    text = extract_text(part for part in message.parts if isinstance(part, TextPart))
    text = clean_text(text, message.effective_role)
    is_user = message.effective_role == "user"
    is_long_reply = not is_user and len(text) > LONG_REPLY_CHARS
    sentences = [
        sentence.text for sentence in list_own_sentences(text[:LONG_REPLY_CHARS] if is_long_reply else text)
    ]
    sentences = sentences[: _MAX_LONG_REPLY_SENTENCES if is_long_reply else _MAX_SENTENCES]
    if is_user and len(sentences) > 1:
        is_frame = load_lexical_classifier().predict_frames(sentences[:-1]) >= _MIN_FRAME_PROBABILITY
        sentences = sentences[: int(is_frame.argmax()) + 1] if is_frame.any() else sentences
    for sentence in sentences:
        is_fragment = sentence.rstrip("* ").endswith((":", "：", "{", ";")) or sentence.startswith(
            ("{", "[", '"', "|", "#", "*")
        )
        if (
            not is_fragment
            and len(get_content_terms(sentence)) >= _MIN_TERM_COUNT
            and len(sentence) >= _MIN_SENTENCE_CHARS
        ):
            yield sentence


def _classify_sentence(sentence: str, role: str) -> tuple[SummarySectionName, float] | None:
    """Return the section and the weight of `sentence`, or None if it does not belong in the summary."""
    probabilities = predict_probabilities(f"summary_{role}", sentence)
    probability = 1 - probabilities.pop("none")
    section = cast("SummarySectionName", max(probabilities, key=probabilities.__getitem__))
    weight = _SECTION_WEIGHTS[section] + probability
    if role == "user":
        has_constraint_clause = _has_constraint_clause(sentence)
        if probability < _MIN_RULE_SECTION_PROBABILITY and not has_constraint_clause:
            return None
        scores = load_lexical_classifier().predict_labels([normalize_contractions(sentence)])[0].tolist()
        is_rule = sum(scores[column] for column in _RULE_COLUMNS) >= _MIN_RULE_PROBABILITY
        is_own = sum(scores[column] for column in _FOREIGN_COLUMNS) < _MAX_FOREIGN_PROBABILITY
        if (is_rule and not is_question(sentence)) or (is_own and has_constraint_clause):
            return "entities", _RULE_WEIGHT
        weight += sum(scores[: len(DURABLE_LABELS)]) / 2
    elif section == "entities":
        weight -= 1
    threshold = _MIN_ENTITY_PROBABILITY if section == "entities" else _MIN_PROBABILITY[role]
    if probability < threshold or (section != "goal" and is_question(sentence)):
        return None
    return section, weight


def _remove_final_question(sentence: str) -> str:
    """Return the first-person clauses before the question in "I'm doing X, how do I Y?", or "" if there are none."""
    if not (is_question(sentence) and (match := _QUESTION_CLAUSE.search(sentence))):
        return ""
    statement = sentence[: match.start()]
    is_informative = is_first_person(statement) and len(get_content_terms(statement)) >= _MIN_LEAD_TERM_COUNT
    return statement if is_informative and not _QUESTION_OPENING.match(statement) else ""


def _has_constraint_clause(sentence: str) -> bool:
    """Return whether one clause is a constraint, as in "I'm allergic to nuts, so what can I bake?"."""
    clauses = _CLAUSE_SEPARATOR.split(normalize_contractions(sentence))[:_MAX_CLAUSES]
    statements = [clause for clause in clauses if is_first_person(clause) and not is_question(clause)]
    if len(clauses) == 1 or not statements:
        return False
    scores = load_lexical_classifier().predict_labels(statements)
    return bool(scores[:, LABELS.index("constraint")].max() >= _MIN_CLAUSE_PROBABILITY)


def _is_replaced_by(old: SummaryLine, new: SummaryLine) -> bool:
    """Return whether `new` repeats `old`, or confirms the item that `old` left open."""
    if old.turn is None or old.turn == new.turn:
        return False
    is_resolution = old.section == "open" and new.section == "confirmed"
    if not is_resolution and (old.section != new.section or old.weight >= _FIRST_GOAL_WEIGHT):
        return False
    old_terms, new_terms = (get_content_terms(line.text.partition(": ")[2]) for line in (old, new))
    overlap = len(old_terms & new_terms) / max(len(old_terms), 1)
    if is_resolution:
        return overlap >= _MIN_RESOLUTION_OVERLAP
    if old.weight >= _RULE_WEIGHT:  # two allergies can differ in a single term
        return overlap == 1
    has_other_number = any(term[0].isdigit() or term[-1].isdigit() for term in old_terms - new_terms)
    return overlap >= _MIN_DUPLICATE_OVERLAP and not has_other_number
