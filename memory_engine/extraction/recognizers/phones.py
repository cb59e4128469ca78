"""The recognizer for phone numbers."""

from collections.abc import Iterator

from memory_engine.extraction.recognizers.ids import has_account_label, has_id_label
from memory_engine.text.patterns import (
    DIGITS_END,
    DIGITS_START,
    Span,
    compile_pattern,
    find_spans,
    is_preceded_by,
    mask_spans,
)

_PHONE_PREFIX = compile_pattern(r"""
    (?:\b(?:(?:tele|cell)?phone|tel|mobile|cell|fax|whatsapp|call|text|dial|reach|contact|(?:my|new|his|her)[ ]number)(?![a-z])
       |电话|手机|座机|热线|传真|号码|联系|致电|拨打|微信)
    (?:[^\d。!?;\n]{0,24}|\D{0,8}(?:[\d -]{7,16}(?:[、,，/;和或]|or|and)[ ]?){1,3})$
""")
_COUNTRY_86 = r"(?:\(?(?:\+|00)?86\)?[ -]?)?"
_SEPARATOR = r"(?:[ ]?[.—-][ ]?|[ ]{1,2})"
_EXTENSION = r"(?:[ ]?(?:转|分机|ext\.?|x)[ ]?\d{1,5}|-\d{1,4})?"
_UNAMBIGUOUS_PHONE = compile_pattern(rf"""
    (?=[\d(+]){DIGITS_START}(?:
        {_COUNTRY_86}1[3-9]\d(?:{_SEPARATOR}?\d{{4}}{_SEPARATOR}?\d{{4}}|\d{_SEPARATOR}\d{{3,4}}{_SEPARATOR}\d{{3,4}}|{_SEPARATOR}\d{{3}}{_SEPARATOR}\d{{5}})
      | {_COUNTRY_86}(?:\(0\d{{2,3}}\)[ ]?|0\d{{2,3}}{_SEPARATOR})[2-9]\d{{2,3}}[ -]?\d{{4}}
      | (?:\+?1{_SEPARATOR}?)?(?:\(\d{{3}}\){_SEPARATOR}?\d{{3}}{_SEPARATOR}?|\d{{3}}{_SEPARATOR}\d{{3}}{_SEPARATOR})\d{{4}}
      | [48]00{_SEPARATOR}\d{{4}}{_SEPARATOR}\d{{3}}
    ){_EXTENSION}{DIGITS_END}
""")
_DIGIT_GROUPS = compile_pattern(
    r"(?:\(?\+[ ]?|\((?=\d{1,5}\)))?(?<!\d)\d(?:(?:\)?[ .-]?\(?|[ ]-[ ])\d){6,16}(?!\d)"
)
_ID_FORMAT = compile_pattern(r"(?!\d{3}-\d{3,4}-\d{4}$)[\d-]+")
_GROUP = compile_pattern(r"\d+")
_START_BOUNDARY = compile_pattern(DIGITS_START)
_END_BOUNDARY = compile_pattern(rf"{_EXTENSION}{DIGITS_END}")
_DATE_OR_DECIMAL = compile_pattern(
    r"(?:19|20)\d\d[.-]\d\d?[.-]\d|\d\d?[.-]\d\d?[.-](?:19|20)\d\d|\d+\.\d+$|\d+(?:\.\d{1,3}){3}$"
)
_SEVEN_DIGITS = compile_pattern(r"\d(?:\D{0,3}\d){6}")
_TRUNK_PREFIX_REGIONS = ("CN", "GB", "FR", "AU", "JP", "TW", "IN", "DE")


def find_phones(text: str) -> Iterator[Span]:
    """Yield the spans of phone numbers, recognized by format, numbering plan or a preceding keyword."""
    if not _SEVEN_DIGITS.search(text):
        return
    lowercased = text.lower()
    unambiguous_spans = list(find_spans(_UNAMBIGUOUS_PHONE, lowercased))
    ambiguous_spans = _find_ambiguous_phones(mask_spans(lowercased, unambiguous_spans), lowercased)
    for start, end in (*unambiguous_spans, *ambiguous_spans):
        is_id = has_id_label(text, start) or (end - start == 10 and has_account_label(text, start))
        if not (is_id and _ID_FORMAT.fullmatch(text, start, end)):
            yield start, end


def _find_ambiguous_phones(masked_text: str, lowercased: str) -> Iterator[Span]:
    position = 0
    while match := _DIGIT_GROUPS.search(masked_text, position):
        start, position = match.span()
        has_keyword = is_preceded_by(_PHONE_PREFIX, lowercased, start, max_distance=60)
        if _DATE_OR_DECIMAL.match(match[0]) or not (_START_BOUNDARY.match(lowercased, start) or has_keyword):
            continue
        # The match may include the next number, as in "020 7946 0958 24 hours", so also try its prefixes.
        groups = reversed(list(_GROUP.finditer(lowercased, start, position)))
        endings = [ending for group in groups if (ending := _END_BOUNDARY.match(lowercased, group.end()))]
        selected_ending = next(
            (ending for ending in endings if _is_valid_number(lowercased[start : ending.start()])), None
        )
        if not selected_ending and (has_keyword or "+" in match[0]):
            lengths = ((ending, _count_digits(lowercased[start : ending.start()])) for ending in endings)
            selected_ending = next(
                (ending for ending, length in lengths if (7 if has_keyword else 10) <= length <= 15), None
            )
        if selected_ending:
            position = selected_ending.end()
            yield start, position


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _is_valid_number(number: str) -> bool:
    length = _count_digits(number)
    regions: tuple[str, ...]
    if number.lstrip("(").startswith(("+", "00")) and length >= 8:
        regions = ("CN",)  # Any region with the international prefix 00 is equivalent.
    elif number.lstrip("(").startswith("0") and 10 <= length <= 12:
        regions = _TRUNK_PREFIX_REGIONS
    elif length in (10, 11) and len(_GROUP.findall(number)) <= 2:
        regions = ("CN",) if number.startswith("400") else ("US",)
    else:
        return False

    import phonenumbers  # Imported lazily: the import is slow, and most texts return earlier.

    try:
        return any(phonenumbers.is_valid_number(phonenumbers.parse(number, region)) for region in regions)
    except phonenumbers.NumberParseException:
        return False
