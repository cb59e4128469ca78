"""Attribute keys: a later value with the same key supersedes an earlier one."""

from collections.abc import Sequence

from memory_engine.core.results import PERSONAL_KEY_PREFIX
from memory_engine.extraction.entity_tracker import EntityTracker
from memory_engine.extraction.heads import predict_probabilities
from memory_engine.extraction.phrases import CLAUSE_END, SENTENCE_END, find_enclosing_span, mask_value
from memory_engine.extraction.values import CONTACT_KINDS, Value
from memory_engine.text.excerpts import get_content_terms
from memory_engine.text.patterns import HAN, build_alternation, compile_pattern, mask_spans

# The attributes that have one value at a time, with their nouns, by the kind of that value.
_NOUNS = {
    "phone": {
        "phone": "phone telephone number phone_number mobile cell 电话 电话号码 手机 手机号 手机号码 号码 号 联系方式"
    },
    "email": {"email": "email e-mail email_address e-mail_address address 邮箱 电子邮箱 邮箱地址"},
    "address": {"address": "address 地址 住址"},
    "name": {"name": "name 名字 姓名"},
    "amount": {"budget": "budget 预算", "rent": "rent 房租 租金 月租", "salary": "salary 工资 月薪 薪水"},
    "date": {
        "deadline": "deadline due due_date 截止 截止日期 截止时间 期限",
        "meeting": "meeting 会议 会议时间",
        "appointment": "appointment 预约 预约时间",
        "delivery": "delivery delivery_date 送达 送货 送货时间",
    },
}
_NOUN_PATTERNS = {
    kind: {
        name: compile_pattern(rf"(?<![a-z]){build_alternation(nouns)}(?![a-z])")
        for name, nouns in group.items()
    }
    for kind, group in _NOUNS.items()
}
_PERSONAL_ATTRIBUTES = (*CONTACT_KINDS, "rent", "salary")
# The modifiers of a noun: the words between it and its determiner, and a prepositional phrase after it.
_PREMODIFIER = compile_pattern(rf"""
    \b(?:my|our|your|the|an?)[ ]((?:(?!(?:my|our|your|the|an?|in|on|of|for)\b)[a-z'-]{{1,20}}[ ]){{0,3}})$
  | ([a-z]{{1,20}}'s[ ](?:[a-z]{{1,20}}[ ])?)$
  | ((?:(?![我们您你把将了个的是在说换改涨这那])[{HAN}]){{0,6}})的?新?$
""")
_POSTMODIFIER = compile_pattern(
    r"[ ](?:for|with|of|at)[ ]((?:(?!(?:is|was|has|to|on|will)\b)[a-z'-]{1,20}\b[ ]?){1,3})"
)
# Modifiers that do not distinguish one instance of an attribute from another.
_NEUTRAL_MODIFIER = compile_pattern(rf"""
    \b{build_alternation("new old previous current updated correct own full total monthly mobile cell contact home")}\b
  | {build_alternation("新 旧 老 之前 以前 原来 原先 现在 目前 最近 以后 今年 每月 月 起 开始 联系 本人 家 总 对了 一下")}
""")
_TIME_OF_DAY = compile_pattern(
    r"(?:by[ ]|[上中下]午|[早晚]上)?(?:\d\d?(?::\d\d|[ ]?[ap]\.?m)|.{1,2}点).{0,6}"
)
_UPDATE_LEAD = compile_pattern("[我要得是为了一个改换涨降调变成到]*")
_ALTERNATIVE_GAP = compile_pattern(
    r"[ ,，、/]*(?:and|和)?[ ]*|[^.。!?]{0,60}(?:\bor\b|或|还是)[^.。!?]{0,60}"
)
# A salary can be stated with a verb. Any other words in the clause may describe another income.
_EARNINGS_CLAUSE = compile_pattern(r"""
    (?:now[ ])?i[ ](?:now[ ]|currently[ ])?(?:make|earn)[ ](?:about[ ]|around[ ])?\#
    (?:[ ](?:a|per)[ ](?:year|month)|[ ]annually)?(?:[ ]now|[ ]these[ ]days)?
  | 我(?:现在|目前)?(?:一个月|每个?月|一年|每年)能?[挣赚]\#了?
""")
_BARE_FIELD = compile_pattern(r"@[ ]?:[ ]?\#[.。]?")  # "Phone: ..." with no heading before it
_HAN_WORD = compile_pattern(f"[{HAN}]+")
_MAX_INACTIVE_PROBABILITY = 0.45
_MAX_RECENT_KEYS = 8
_MAX_SHORT_SENTENCE_CHARS = 12


def build_attribute_key(
    lowercased: str, values: Sequence[Value], index: int, subject: str, speaker: str, tracker: EntityTracker
) -> str:
    """Return the key of `values[index]`, or "" if it is not the present value of a known attribute."""
    value = values[index]
    if value.kind not in _NOUNS or speaker == "tool":
        return ""
    attribute, modifiers = _find_attribute(lowercased, value)
    if not attribute or (attribute in _PERSONAL_ATTRIBUTES and speaker != "user" and not subject):
        return ""
    sentence = _NOUN_PATTERNS[value.kind][attribute].sub("@", _build_head_input(lowercased, values, index))
    status = predict_probabilities("status", sentence)
    if status["inactive"] > _MAX_INACTIVE_PROBABILITY or _has_earlier_alternative(lowercased, values, index):
        return ""
    is_change = status["change"] > status["current"]
    if attribute in _PERSONAL_ATTRIBUTES and speaker == "user" and not subject:
        # Without a modifier, a rent or a salary is the speaker's, but a phone number can be anyone's.
        threshold = 0.5 if attribute in CONTACT_KINDS else 0.1
        is_bare_field = _BARE_FIELD.fullmatch(sentence) and not lowercased[: value.start].count("\n")
        if is_bare_field or predict_probabilities("owner", sentence)["own"] >= threshold:
            return PERSONAL_KEY_PREFIX + " ".join([attribute, *sorted(modifiers)])
    if attribute in _PERSONAL_ATTRIBUTES and not (modifiers or subject):
        return ""
    # "The meeting is on Monday" and "the meeting is at 3pm" are both true.
    attribute += "-time" if _TIME_OF_DAY.fullmatch(lowercased, value.start, value.end) else ""
    terms = modifiers | get_content_terms(subject)
    if is_change and (
        keys := [key for key in tracker.attribute_keys if {attribute, *terms} <= set(key.split())]
    ):
        return keys[0] if len(keys) == 1 else ""
    if speaker != "user" and not subject:
        return ""
    # Any other word can distinguish two budgets or meetings, so the key includes the preceding text.
    _, clause_end = find_enclosing_span(lowercased, value, CLAUSE_END)
    context = mask_spans(lowercased, ((other.start, other.end) for other in values))
    terms |= get_content_terms(context[max(0, value.start - 80) : clause_end])
    key = " ".join([attribute, *sorted(terms)])
    tracker.attribute_keys = [*(old for old in tracker.attribute_keys if old != key), key][-_MAX_RECENT_KEYS:]
    return key


def _find_attribute(text: str, value: Value) -> tuple[str, frozenset[str]]:
    """Return the attribute whose noun is nearest to `value` in its sentence, and the noun's modifiers."""
    sentence_start, _ = find_enclosing_span(text, value, SENTENCE_END)
    clause_start, clause_end = find_enclosing_span(text, value, CLAUSE_END)
    clause = f"{text[clause_start : value.start]}#{text[value.end : clause_end]}".strip()
    if value.kind == "amount" and _EARNINGS_CLAUSE.fullmatch(clause):
        return "salary", frozenset()
    matches = [
        (match, attribute)
        for attribute, pattern in _NOUN_PATTERNS[value.kind].items()
        for start, end in ((sentence_start, value.start), (value.end, clause_end))
        for match in pattern.finditer(text, start, end)
    ]
    if not matches:
        return value.kind if value.kind in CONTACT_KINDS else "", frozenset()
    noun, attribute = min(matches, key=lambda item: abs(item[0].end() - value.start))
    if noun.start() < clause_start and value.kind not in CONTACT_KINDS:
        # "The rent is high, and parking is $90" names another thing in the clause of the value.
        lead = _NEUTRAL_MODIFIER.sub("", text[clause_start : value.start])
        if get_content_terms(lead) and not _UPDATE_LEAD.fullmatch(lead):
            return "", frozenset()
    phrases = (
        _PREMODIFIER.search(text, max(0, noun.start() - 70), noun.start()),
        _POSTMODIFIER.match(text, noun.end()),
    )
    modifiers = " ".join(match[match.lastindex or 0] for match in phrases if match)
    modifiers = _NOUN_PATTERNS[value.kind][attribute].sub(" ", _NEUTRAL_MODIFIER.sub(" ", modifiers))
    return attribute, get_content_terms(modifiers) or frozenset(_HAN_WORD.findall(modifiers))


def _build_head_input(text: str, values: Sequence[Value], index: int) -> str:
    sentence = mask_value(text, values, index, "#")
    start, _ = find_enclosing_span(text, values[index], SENTENCE_END)
    if len(sentence) <= _MAX_SHORT_SENTENCE_CHARS and (not index or values[index - 1].end < start - 60):
        return text[max(0, start - 60) : start] + sentence  # "I have a new number. It's #."
    return sentence


def _has_earlier_alternative(text: str, values: Sequence[Value], index: int) -> bool:
    """Return whether the value is listed after another of its kind, as in "call A or B"."""
    if not index or values[index - 1].kind != values[index].kind:
        return False
    return _ALTERNATIVE_GAP.fullmatch(text, values[index - 1].end, values[index].start) is not None
