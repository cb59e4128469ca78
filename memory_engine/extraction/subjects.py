"""Resolution of the entity that each value in a message belongs to."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from memory_engine.extraction.entity_tracker import EntityTracker
from memory_engine.extraction.name_tagger import find_name_spans
from memory_engine.extraction.phrases import CLAUSE_END, HAN_CHARACTER, SENTENCE_END, find_enclosing_span
from memory_engine.extraction.values import CONTACT_KINDS, Value
from memory_engine.text.patterns import HAN, compile_pattern, is_preceded_by, mask_spans

_MAX_TAGGED_CHARS = 600
_MAX_REQUEST_CHARS = 40
_PERSONAL_PRONOUN = compile_pattern(
    rf"(?i)\b(?:my|our|your|me|I|his|her)\b|(?![他她]家)[我你您他她][{HAN}]{{0,2}}的|[我你您](?:电话|手机|家|住|叫)"
)
_ANAPHOR = compile_pattern(
    r"(?i)\b(?:it|its|they|their|this)\b|[它这那]"
    r"|\bthe[ ](?:\w+[ ])?(?:phone|number|email|address|price|cost|rate|rating|total|fee|amount|refund|delivery)\b"
)
_DEFINITE_NOUN = compile_pattern(
    rf"(?i)(?:[这那][个家间款台所]|[该此])([{HAN}]{{2}})|\b(?:the|that)[ ]([a-z]{{4,20}})\b"
)
_LIST_FIELD = compile_pattern(r"(?i)[ ]*[-*•][ ](?![*]*total)")
_PERSONAL_ID_LABEL = compile_pattern(r"(?i)(?:user|customer|member|account|card|用户|会员|账号)[^\n]{0,16}$")
_LIST_SEPARATOR = compile_pattern(r"[ ,，、]{0,3}(?:and|or|和|与|或者?|以及|还有)?[ ]?")
# The text between a value and a subject that follows it, as in "68元的老店" and "$20 for order A8812".
_POSTPOSED_SUBJECT_GAP = compile_pattern(rf"""
    (?:[，、]?[{HAN}]{{0,6}}[\d.]{{1,8}}[元分]){{0,2}} [{HAN}]{{0,3}}的[{HAN}]{{0,4}}
  | [ ](?:for|on|at)[ ](?:[a-z]{{1,12}}[ ]){{0,3}}
""")


class Subject(NamedTuple):
    """An entity's name, and the offset at which its mention ends (0 if the message does not name it)."""

    name: str = ""
    mention_end: int = 0


class _Mention(NamedTuple):
    start: int
    end: int
    is_name: bool = True


def resolve_subjects(
    text: str, normalized: str, values: Sequence[Value], speaker: str, tracker: EntityTracker
) -> list[Subject]:
    """Return the subject of each of `values`, and update `tracker` with the mentions in `text`."""
    mentions = _find_mentions(normalized, values, speaker)
    if speaker == "user":
        has_name = any(mention.is_name for mention in mentions)
        tracker.last_request = "" if has_name else normalized[-_MAX_REQUEST_CHARS:]
    pending = mentions[::-1]
    # With several ids in a message, a pronoun is ambiguous.
    has_several_ids = len({value.text for value in values if _is_entity_id(normalized, value)}) > 1
    latest = _Mention(-1, 0)

    def apply_mention(mention: _Mention) -> None:
        if mention.is_name:
            tracker.set_focus(text[mention.start : mention.end])
        else:
            tracker.resolve_reference(normalized[mention.start : mention.end].lower())

    subjects = []
    for value in values:
        while pending and (pending[-1].start < value.start or _is_postposed(pending[-1], value, normalized)):
            apply_mention(mention := pending.pop())
            latest = mention if mention.is_name else latest
        if tracker.focus and _belongs_to_focus(
            normalized, value, latest.start, speaker, allow_anaphora=not has_several_ids
        ):
            subjects.append(Subject(tracker.focus, latest.end))
            tracker.focus_age = 0
        else:
            subjects.append(Subject())
    for mention in reversed(pending):
        apply_mention(mention)
    if has_several_ids:
        tracker.focus = ""
    return subjects


def _find_mentions(text: str, values: Sequence[Value], speaker: str) -> list[_Mention]:
    mentions = [_Mention(value.start, value.end) for value in values if _is_entity_id(text, value)]
    if len(text) > _MAX_TAGGED_CHARS:
        return mentions
    names = [
        (start, end)
        for start, end in find_name_spans(text)
        if not any(value.start <= start < value.end for value in values)
    ]
    # An enumeration of names does not move the focus, since no single item is the topic.
    enumerated = {
        span
        for first, second in pairwise(names)
        if _LIST_SEPARATOR.fullmatch(text, first[1], second[0])
        for span in (first, second)
    }
    mentions += [_Mention(*span) for span in names if span not in enumerated]
    if speaker == "user" and not mentions:
        references = _DEFINITE_NOUN.finditer(mask_spans(text, names))
        mentions += [_Mention(*match.span(match.lastindex or 0), is_name=False) for match in references]
    return sorted(mentions)


def _is_entity_id(text: str, value: Value) -> bool:
    return (
        value.kind == "id"
        and "_" not in value.text
        and not is_preceded_by(_PERSONAL_ID_LABEL, text, value.start)
    )


def _is_postposed(mention: _Mention, value: Value, text: str) -> bool:
    if value.kind == "id" or not mention.is_name or mention.start < value.end:
        return False
    return _POSTPOSED_SUBJECT_GAP.fullmatch(text, value.end, mention.start) is not None


def _belongs_to_focus(
    text: str, value: Value, mention_start: int, speaker: str, *, allow_anaphora: bool
) -> bool:
    if value.kind in ("id", "name"):
        return False
    sentence_start, _ = find_enclosing_span(text, value, SENTENCE_END)
    clause_start, clause_end = find_enclosing_span(text, value, CLAUSE_END)
    if mention_start >= clause_start:
        return True
    if speaker == "user" and text[clause_end : clause_end + 1] == "?":  # a requirement, not a description
        return False
    if _PERSONAL_PRONOUN.search(text, clause_start, value.start):
        return mention_start >= sentence_start and value.kind not in CONTACT_KINDS
    if mention_start >= 0 and _is_in_same_list(text, mention_start, sentence_start, value):
        return True
    if not allow_anaphora:
        return mention_start >= sentence_start
    if HAN_CHARACTER.search(text):  # Chinese omits a subject that is known
        return speaker != "user" or bool(_ANAPHOR.search(text, clause_start, value.start))
    return mention_start >= sentence_start or bool(_ANAPHOR.search(text, clause_start, clause_end))


def _is_in_same_list(text: str, mention_start: int, line_start: int, value: Value) -> bool:
    """Return whether `value` is in a list item below the mention, with no blank line between them."""
    return bool(_LIST_FIELD.match(text, line_start)) and "\n\n" not in text[mention_start : value.start]
