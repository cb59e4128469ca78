"""The recognizer for dates, times and deadlines.

The date grammar in `text.dates` finds the calendar dates. Each is masked with a placeholder, and the patterns
here add the surrounding time of day and deadline words.
"""

from memory_engine.text.dates import find_calendar_dates
from memory_engine.text.patterns import RANGE_SEPARATOR, Span, compile_pattern, find_spans

# Placeholders by (is_chinese, is_month_only). They are uppercase, so they cannot occur in lowercased text.
_PLACEHOLDERS = {(False, False): "D", (False, True): "M", (True, False): "Δ", (True, True): "Ω"}

_CLOCK = r"""(?:(?:[01]?\d(?::[0-5]\d)?[ ]?(?:[ap]m\b|[ap]\.m\.|o'clock)|[012]?\d:[0-5]\d(?::[0-5]\d)?(?![\d:]))
    (?:[ ](?:utc|gmt|[ecmp][sd]t)\b)?)"""
_DATE = r"(?:(?:every[ ])?D++)"
_RELATIVE_DAY = r"(?:today|tonight|tomorrow)\b"
_ENGLISH_EXPRESSION = compile_pattern(rf"""
    \b(?=\w)(?<![./:-])(?:
        (?:(?:by|before|until)[ ])?
        (?:{_DATE}(?:(?:,?[ ](?:at[ ])?|t){_CLOCK})?|{_RELATIVE_DAY}[ ](?:at[ ])?{_CLOCK}
           |{_CLOCK}(?:{RANGE_SEPARATOR}{_CLOCK})?(?:[ ](?:on[ ])?(?:{_DATE}|{_RELATIVE_DAY}))?)
      | (?:by|before|until|due)[ ](?:{_RELATIVE_DAY}|noon|midnight|next[ ](?:week|month)|the[ ]\d\d?(?:st|nd|rd|th)\b
           |[01]?\d/[0-3]?\d\b|(?:the[ ])?end[ ]of[ ](?:the[ ])?(?:day|week|month|year|M++|D++))
      | within[ ]\d{{1,3}}(?:{RANGE_SEPARATOR}\d{{1,3}})?[ ](?:business[ ]|working[ ])?(?:hour|day|week)s?\b
    )
""")
_SMALL_NUMBER = r"(?:\d{1,2}|[一二两三四五六七八九十]{1,3})"
_CHINESE_DATE = r"(?:(?:每个?)?Δ++(?:底|[至到-](?:Δ++|\d\d?[日号]))?|(?<!Ω)Ω++底)"
_DAY_PART = "(?:[上中下]午|[早晚]上|凌晨|傍晚)"
_MINUTES = rf"(?:半|整|钟|{_SMALL_NUMBER}分|[0-5]\d)"
_CHINESE_CLOCK = rf"""(?:{_DAY_PART}?(?:{_CLOCK}(?:{RANGE_SEPARATOR}{_CLOCK})?|\d\d?点{_MINUTES}?)
    |{_DAY_PART}{_SMALL_NUMBER}[点时]{_MINUTES}?)"""
_BEFORE = "(?:[之以]前|前(?![往台面]))"
_CHINESE_EXPRESSION = compile_pattern(rf"""
    (?<!\d)(?: {_CHINESE_DATE}(?:[ ]?{_CHINESE_CLOCK})?{_BEFORE}? | (?:[今明后][天晚早])?{_CHINESE_CLOCK}{_BEFORE}?
      | [今明后][天晚早](?:{_SMALL_NUMBER}点{_MINUTES}?{_BEFORE}?|{_DAY_PART}?{_BEFORE}) | [月年]底{_BEFORE}
      | {_SMALL_NUMBER}(?:{RANGE_SEPARATOR}{_SMALL_NUMBER})?个?(?:工作日|天|小时)[之以]?内 )
""")
_PREFILTERS = {
    _CHINESE_EXPRESSION: compile_pattern("[周期拜月点时午天晚早底日]"),
    _ENGLISH_EXPRESSION: compile_pattern(r"\d|day|by[ ]|before[ ]|until[ ]|due[ ]"),
}


def find_dates(text: str) -> list[Span]:
    """Return the spans of dates, times and deadlines, sorted by start and then by descending length."""
    lowercased = text.lower()
    patterns = [pattern for pattern, prefilter in _PREFILTERS.items() if prefilter.search(lowercased)]
    if not patterns:
        return []
    segments, position = [], 0
    for (start, end), is_chinese, is_month_only in find_calendar_dates(text):
        start = max(start, position)
        segments += [lowercased[position:start], _PLACEHOLDERS[is_chinese, is_month_only] * (end - start)]
        position = end
    masked_text = "".join(segments) + lowercased[position:]
    spans = [span for pattern in patterns for span in find_spans(pattern, masked_text)]
    return sorted(spans, key=lambda span: (span[0], -span[1]))
