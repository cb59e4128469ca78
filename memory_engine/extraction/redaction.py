"""Redaction of personal data and secrets with placeholders such as `[PHONE]`."""

import html
import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

from memory_engine.extraction.recognizers.contacts import find_addresses, find_emails
from memory_engine.extraction.recognizers.ids import has_id_label
from memory_engine.extraction.recognizers.phones import find_phones
from memory_engine.text.patterns import (
    DIGITS_START,
    Recognizer,
    Span,
    compile_pattern,
    find_custom_spans,
    find_spans,
    normalize_width,
)

_MAX_PASSES = 6
# One character in percent encoding (single or double), as an HTML entity, or as a JSON escape.
_ESCAPE = re.compile(
    r"(?i)%e[\da-f](?:%[89ab][\da-f]){2}|%(?:25)?[2-7][\da-f]|&(?:#\d{2,5}|#x[\da-f]{2,4}|commat|nbsp);"
    r"|\\u[\da-f]{4}|\\t"
)


def redact(text: str, presets: Collection[str], patterns: Sequence[str] = ()) -> str:
    """Replace matches of `presets` with their placeholders, and of `patterns` with `[REDACTED]`.

    The operation is idempotent. Raises ValueError for an unknown preset.
    """
    if unknown := sorted(set(presets) - set(PRESETS)):
        raise ValueError(f"presets: unknown values {unknown}; expected any of {list(PRESETS)}.")
    return _redact_between_placeholders(text, presets, patterns, _MAX_PASSES)


def _redact_between_placeholders(
    text: str, presets: Collection[str], patterns: Sequence[str], remaining_passes: int
) -> str:
    # Skip placeholders, so that "[PHONE]" is neither a context keyword nor a pattern match.
    segments = _PLACEHOLDER.split(text)
    for index in range(0, len(segments), 2):
        redacted = _redact_once(segments[index], presets, patterns)
        if redacted == segments[index]:
            continue
        # Redacting a value can expose an adjacent one. After the last pass, redact the entire segment.
        segments[index] = (
            _redact_between_placeholders(redacted, presets, patterns, remaining_passes - 1)
            if remaining_passes
            else "[REDACTED]"
        )
    return "".join(segments)


def _redact_once(text: str, presets: Collection[str], patterns: Sequence[str]) -> str:
    matches = _find_matches(text, presets, patterns)
    if _ESCAPE.search(text):
        decoded, offsets = _decode_escapes(text)
        matches += [
            (name, (offsets[start], offsets[end]))
            for name, (start, end) in _find_matches(decoded, presets, patterns)
        ]
    segments, position = [], 0
    for name, (start, end) in sorted(matches, key=lambda item: (item[1][0], -item[1][1])):
        # Redact all overlapping matches: selecting one would leak part of the other.
        if end > max(start, position):
            segments += [text[position:start], f"[{name.upper()}]"]
            position = end
    return "".join(segments) + text[position:]


def _find_matches(text: str, presets: Collection[str], patterns: Sequence[str]) -> list[tuple[str, Span]]:
    normalized = normalize_width(text).replace("\t", " ")
    return [("redacted", span) for pattern in patterns for span in find_custom_spans(pattern, text)] + [
        (preset, span)
        for preset, recognize in _RECOGNIZERS.items()
        if preset in presets
        for span in recognize(normalized)
    ]


def _decode_escapes(text: str) -> tuple[str, list[int]]:
    """Return `text` without escapes, and the offset in `text` of each of its characters and of its end."""
    segments, position = [], 0
    offsets: list[int] = []
    for match in _ESCAPE.finditer(text):
        if match[0].startswith("\\"):
            character = chr(int(match[0][2:] or "9", 16))
        else:
            character = html.unescape(unquote(unquote(match[0])))
        segments += [text[position : match.start()], character[:1] or " "]
        offsets += range(position, match.start() + 1)
        position = match.end()
    return "".join(segments) + text[position:], [*offsets, *range(position, len(text) + 1)]


_CARD_START = compile_pattern(rf"(?=\d){DIGITS_START}(?=\d(?:[\s.+_-]{{0,4}}\d){{12}})\d{{4}}")
# Layouts are tried in order, so that a trailing expiry date or security code does not prevent a match.
_CARD_LAYOUTS = [
    compile_pattern(layout.replace(" ", r"(?:[ ]?-[ ]?|\s{1,4}|[.+_])") + r"(?![\w元])")
    for layout in (
        r"\d{13,19}",
        r"\d{4} \d{4} \d{4} \d{4} \d{1,3}",
        r"\d{4} \d{4} \d{4} \d{1,7}",
        r"\d{4} \d{6} \d{4,5}",
        r"\d{6,8} \d{8,13}",
    )
]
_LABELLED_CARD = compile_pattern(r"""
    (?:(?<![a-z])(?:card|visa|mastercard|amex)|卡号|银行卡|信用卡|储蓄卡)(?:(?!order|订单)[^\d\n。]){0,16}
    (\d{13,19}|\d{4}(?:[ -]\d{4}){3})(?![ -]?\d)
""")
_DIGIT = compile_pattern(r"[\dx]")


def _find_cards(text: str) -> Iterator[Span]:
    from stdnum import luhn

    lowercased = text.lower()
    # Skip the checksum after a keyword: a mistyped number still reveals most of the card number.
    yield from find_spans(_LABELLED_CARD, lowercased)
    position = 0
    for start, _ in find_spans(_CARD_START, lowercased):
        is_id = lowercased[start : start + 13].isdigit() and has_id_label(text, start)
        if start < position or lowercased[start] not in "23456" or is_id:
            continue
        for layout in _CARD_LAYOUTS:
            if (match := layout.match(lowercased, start)) and luhn.is_valid(
                "".join(_DIGIT.findall(match[0]))
            ):
                position = match.end()
                yield match.span()
                break


_CHINESE_ID = compile_pattern(
    r"(?<!\d)[1-8]\d{5}[ -]?(?:19|20)\d\d[ -]?[01]\d[ -]?[0-3]\d[ -]?\d{3}[ -]?[\dx](?!\d)"
)
_LABELLED_CHINESE_ID = compile_pattern(r"""
    (?:身份证|证件号|\b(?:id[ ](?:card|number)|(?:national|resident|chinese)[ ]id))[^\d\n。]{0,16}
    ((?:\d[ -]?){17}[\dx]|\d{15})(?!\d)
""")


def _find_chinese_ids(text: str) -> Iterator[Span]:
    from stdnum.cn import ric

    lowercased = text.lower()
    yield from find_spans(_LABELLED_CHINESE_ID, lowercased)
    for match in _CHINESE_ID.finditer(lowercased):
        number = "".join(_DIGIT.findall(match[0])).upper()
        # Validate only the check digit: ric.is_valid also rejects districts missing from its table.
        if ric.calc_check_digit(number) == number[-1]:
            yield match.span()


_VENDOR_KEY = compile_pattern(r"""
    (?:(?<![\w-])|(?<=\\[nrt]))(?:
        (?:sk-|[spr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_|npm_|pypi-|xai-)
        (?=[a-z_-]{0,40}[A-Z\d]|[a-z]{20})[\w-]{12,}
      | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{30,} | LTAI\w{12,} | AKID\w{28,} | ya29\.[\w-]{20,}
      | (?:SG\.|eyJ)[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]+)?
    )
  | -----BEGIN[A-Z ]{1,20}PRIVATE[ ]KEY-----(?:[\w\s+/=\\:,]|-(?!-))*+(?:-----END[A-Z ]{1,20}PRIVATE[ ]KEY-----)?
""")
_KEY_VALUE = r"(?=[a-z_+/.-]{0,40}\d)([\w+/-][\w+/.-]{14,}[\w+/-]={0,2})"
_LABELLED_KEY = compile_pattern(
    r"""
    (?:(?:api|access|secret|private|app)[ _-]?key|secret|token|bearer|authorization:[ ]basic|密钥|秘钥|令牌)s?
    (?:\s{0,12}(?:is\b|are\b|\n[ ]{0,12}-[ ]|[:=>"'`\\\[(是为])){0,8}[ ]{0,2}(?<![a-z])
"""
    + _KEY_VALUE
)
_NEXT_KEY = compile_pattern(
    r"""["'`\\]{0,2}(?:[,，、]|\n[ ]{0,12}-[ ])[\s"'`\\]{0,16}""" + _KEY_VALUE + r"""(?!["'\\]{0,2}[:=])"""
)


def _find_api_keys(text: str) -> Iterator[Span]:
    yield from find_spans(_VENDOR_KEY, text)
    lowercased = text.lower()
    for first_match in _LABELLED_KEY.finditer(lowercased):
        match: re.Match[str] | None = first_match
        while match:  # the label applies to each item of a list
            yield match.span(1)
            match = _NEXT_KEY.match(lowercased, match.end())


# If two presets match the same span, the first determines the placeholder.
_RECOGNIZERS: dict[str, Recognizer] = {
    "api_key": _find_api_keys,
    "email": find_emails,
    "chinese_id": _find_chinese_ids,
    "card": _find_cards,
    "phone": find_phones,
    "address": find_addresses,
}
PRESETS = tuple(_RECOGNIZERS)
_PLACEHOLDER = re.compile(rf"(\[(?:{'|'.join(PRESETS).upper()}|REDACTED)\])")
