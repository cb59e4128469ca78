"""Parser for the timestamp formats of chat logs and spreadsheets."""

import re
import reprlib
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import combinations
from typing import Literal, get_args

from dateutil import parser

from memory_engine import InputError
from memory_engine.importers.report import AmbiguousFileError

DateOrder = Literal["dmy", "mdy", "ymd"]

_EXCEL_EPOCH = datetime.fromisoformat("1899-12-30")
_EXCEL_SERIAL_RANGE = (25_569, 73_051)  # 1970 to 2100
_UNIX_SECONDS_RANGE = (1e8, 1e10)  # 1973 to 2286
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_COMPACT_DATE = re.compile(r"((?:19|20)\d{6})(\d{6})?")
_AMBIGUOUS_DATE = re.compile(r"(?<![\d:./-])(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d?)(?![\d:])")
_YEAR_FIRST = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)((?: .*)?)")
_NORMALIZATION_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\(?(星期|周)[一二三四五六日天]\)?", " "),
        (r"^(\d\d)\s*年", r"20\1年"),
        (r"(\d{4})\s*[年./]\s*(\d\d?)\s*[月./]\s*(\d\d?)\s*[日号]?", r"\1-\2-\3 "),
        (r"(\d+)\s*秒", r":\1"),
        (r"(\d)\s*[时点]\s*$", r"\1:00"),
        (r"(\d)\s*[时点]\s*(\d+)\s*分?", r"\1:\2"),
        (r"(?:上午|早上|凌晨)\s*([\d:.]+)", r"\1 AM"),
        (r"(?:下午|晚上|中午(?!\s*11))\s*([\d:.]+)", r"\1 PM"),
        (r"中午", ""),
        (r"(GMT|UTC)\s*(?=[+-])", ""),  # dateutil reads GMT+8 as POSIX does, eight hours behind
        (r"([+-][\d:]+) \(.*\)$", r"\1"),
    ]
]
# An incomplete date parses differently under these two defaults, which is how it is detected.
_DEFAULT_DATES = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02"))


class TimestampParser:
    """Parses one file's timestamps, inferring the date order (as in 03/04/2025) from those observed."""

    def __init__(self, order: DateOrder | None = None) -> None:
        if order not in (None, *get_args(DateOrder)):
            raise InputError(f"date_order: expected dmy, mdy or ymd, got {order!r}.")
        self._is_order_explicit = order is not None
        self._orders: set[DateOrder] = {order} if order else set(get_args(DateOrder))
        self._first_ambiguous: dict[tuple[DateOrder, DateOrder], tuple[str, str]] = {}

    def observe(self, location: str, value: str | None) -> None:
        """Eliminate the date orders that `value` contradicts. Raise `AmbiguousFileError` if none remains."""
        if self._is_order_explicit or value is None or not (candidates := _parse_candidates(value)):
            return
        for first, second in combinations(candidates, 2):
            if candidates[first] != candidates[second]:
                self._first_ambiguous.setdefault((first, second), (location, value))
        self._orders &= candidates.keys()
        if not self._orders:
            raise AmbiguousFileError(
                f"{location}: {value!r} has a different date order from the preceding dates. "
                "Correct it, or pass --date-order dmy or mdy to skip the dates that do not fit."
            )

    def check_unambiguous(self) -> None:
        """Raise `AmbiguousFileError` if any observed timestamp is still ambiguous."""
        for orders, (location, value) in self._first_ambiguous.items():
            if self._orders.issuperset(orders):
                self.parse(location, value)

    def parse(self, location: str, text: str | None) -> datetime | None:
        """Return `text` as a datetime, which is naive if `text` has no offset."""
        if text is None:
            return None
        candidates = {order: at for order, at in _parse_candidates(text).items() if order in self._orders}
        if len(set(candidates.values())) > 1:
            choices = " or ".join(
                f"--date-order {order} for {at:%d %B %Y}" for order, at in candidates.items()
            )
            raise AmbiguousFileError(f"{location}: the date {text!r} is ambiguous. Pass {choices}.")
        if not candidates:
            raise InputError(
                f"cannot read {reprlib.repr(text)} as a time. It needs a valid day, month and year, "
                "and any zone as an offset, as in 2025-03-04 14:05 +08:00."
            )
        return next(iter(candidates.values()))


def _parse_candidates(text: str) -> dict[DateOrder, datetime]:
    """Return the datetime that `text` denotes under each valid date order."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return _parse_normalized_candidates(text.strip()) if len(text) < 100 else {}


@lru_cache(maxsize=4096)
def _parse_normalized_candidates(text: str) -> dict[DateOrder, datetime]:
    candidates = {}
    date_match = _AMBIGUOUS_DATE.search(text)
    for order in get_args(DateOrder):
        with suppress(ValueError, OverflowError):
            if not date_match:
                return dict.fromkeys(get_args(DateOrder), _parse_datetime(text))
            parts = dict(zip(order, date_match.groups(), strict=True))
            if len(parts["y"]) > 1:
                iso_date = f"{parts['y'].rjust(3, '0').rjust(4, '2')}-{parts['m']:0>2}-{parts['d']:0>2}"
                datetime.fromisoformat(iso_date)  # dateutil would swap an impossible month with the day
                candidates[order] = _parse_datetime(text.replace(date_match[0], iso_date, 1))
    return candidates


def _parse_datetime(text: str) -> datetime:
    if compact := _COMPACT_DATE.fullmatch(text):
        return datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")
    if _NUMBER.fullmatch(text):
        return _parse_numeric_timestamp(float(text.replace(",", ".")))
    with suppress(ValueError):
        return datetime.fromisoformat(text.replace("/", "-"))
    for pattern, replacement in _NORMALIZATION_RULES:
        text = pattern.sub(replacement, text)
    if year_first := _YEAR_FIRST.fullmatch(text):
        return datetime.combine(
            date(*map(int, year_first.groups()[:3])), _parse_time_of_day(year_first[4].strip())
        )
    first, second = (
        parser.parse(text, default=default, tzinfos=_resolve_timezone) for default in _DEFAULT_DATES
    )
    if first != second:
        raise ValueError("part of the date is missing")
    return first


@lru_cache(maxsize=100_000)  # dateutil parsing is slower than storing the message
def _parse_time_of_day(text: str) -> time:
    with suppress(ValueError):
        return time.fromisoformat(text or "00:00")
    return parser.parse(f"2000-01-01 {text}", tzinfos=_resolve_timezone).timetz()


def _parse_numeric_timestamp(number: float) -> datetime:
    """Convert an Excel serial date, or Unix time in seconds, milliseconds, microseconds or nanoseconds."""
    if _EXCEL_SERIAL_RANGE[0] <= number < _EXCEL_SERIAL_RANGE[1]:
        return _EXCEL_EPOCH + timedelta(seconds=round(number * 86_400))
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if _UNIX_SECONDS_RANGE[0] <= number / units_per_second < _UNIX_SECONDS_RANGE[1]:
            return datetime.fromtimestamp(number / units_per_second, UTC)
    raise ValueError("timestamp out of range")


def _resolve_timezone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError("time zone abbreviations such as CST are ambiguous")
    return None if offset is None else timezone(timedelta(seconds=offset))
