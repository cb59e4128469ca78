"""Parsing of English and Chinese date expressions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Literal, NamedTuple

from memory_engine.text.date_grammar import MAX_CUE_DISTANCE, Adjuster, Grammar, Match, Resolver
from memory_engine.text.dates_en import ENGLISH
from memory_engine.text.dates_zh import CHINESE
from memory_engine.text.han import simplify_characters
from memory_engine.text.periods import DateRange

Preference = Literal["past", "nearest"]

_LEAP_YEAR_DATE = date(2000, 1, 1)
_MONTH_AND_TWO_DIGITS = re.compile(r"[A-Za-z]+ \d\d")
_LEADING_DAY = re.compile(r"(?<!\S)[0-3]?\d $")


@dataclass(frozen=True)
class Period:
    """The half-open interval [`start`, `end`). `span` is the offset range of its expression in the text."""

    start: datetime
    end: datetime
    span: tuple[int, int]


def find_periods(text: str, now: datetime, *, prefer: Preference = "past") -> list[Period]:
    """Return the periods in `text` in order, as whole days relative to `now` and in its time zone.

    An expression such as "in May" has several candidates. `prefer="past"` selects the latest that has
    started, which suits queries; `prefer="nearest"` selects the closest in either direction, which suits
    messages.
    """
    text = simplify_characters(text)
    phrases = _match_phrases(text)
    for phrase in phrases:
        phrase.attach_modifier()
    periods = []
    for first, last in _pair_range_endpoints(text, _select_non_overlapping(phrases)):
        if date_range := _resolve_range(first, last, now.date(), prefer):
            start, end = (datetime.combine(day, time(), now.tzinfo) for day in date_range)
            periods.append(Period(start, end, (first.start, last.end)))
    return periods


class CalendarDate(NamedTuple):
    """A date expression. `is_month_only` marks a month with neither a day nor a numeric year."""

    span: tuple[int, int]
    is_chinese: bool
    is_month_only: bool


def find_calendar_dates(text: str) -> Iterator[CalendarDate]:
    """Yield the expressions in `text` that name a weekday, a day of a month or a month, in order.

    They are not resolved, so a date such as 5/8/2023, which `find_periods` cannot interpret, is included.
    """
    for phrase in _select_non_overlapping(_match_phrases(simplify_characters(text))):
        fields = phrase.match.groupdict()
        if fields.get("month") and not phrase.list_candidates(_LEAP_YEAR_DATE):
            continue  # invalid, such as "March 45"
        has_month = fields.get("month") or (fields.get("unit") == "月" and fields.get("step"))
        has_day = fields.get("first_number") or (fields.get("day") and (has_month or fields.get("step")))
        has_weekday = fields.get("weekday") not in (None, "末")
        has_year = (fields.get("year") or "").isdigit()
        if phrase.is_ambiguous() and (phrase.match[0].endswith("may") or (has_year and not has_day)):
            continue  # the verb in "5 may fail", or the year range "2011-12"
        is_date = has_day or has_weekday or (has_month and has_year)
        if is_date or has_month:
            yield CalendarDate(_extend_span(phrase), phrase.grammar is CHINESE, not is_date)


def _extend_span(phrase: _Phrase) -> tuple[int, int]:
    """Return the span of `phrase` with the day of "1 Jan 17" and the parenthesis of "Monday (March 3)"."""
    match = phrase.match
    start, end = match.span()
    if _MONTH_AND_TWO_DIGITS.fullmatch(match[0]) and (day := phrase.match_prefix(_LEADING_DAY)):
        start = day.start()
    if match[0].count("(") > match[0].count(")") and match.string.startswith(")", end):
        end += 1
    return start, end


@dataclass
class _Phrase:
    """A rule match with its adjacent modifier, if any."""

    grammar: Grammar
    match: Match
    resolve: Resolver
    start: int
    end: int
    modifier: tuple[Match, Adjuster] | None = None

    def match_prefix(self, pattern: re.Pattern[str]) -> Match | None:
        return pattern.search(self.match.string, max(self.start - MAX_CUE_DISTANCE, 0), self.start)

    def attach_modifier(self) -> None:
        adjacent_matches = [(self.match_prefix(pattern), adjust) for pattern, adjust in self.grammar.prefixes]
        adjacent_matches += [
            (pattern.match(self.match.string, self.end), adjust) for pattern, adjust in self.grammar.suffixes
        ]
        for modifier_match, adjust in adjacent_matches:
            if modifier_match:
                self.modifier = modifier_match, adjust
                self.start, self.end = (
                    min(self.start, modifier_match.start()),
                    max(self.end, modifier_match.end()),
                )
                return

    def is_ambiguous(self) -> bool:
        return not self.modifier and bool(self.grammar.ambiguous.fullmatch(self.match[0]))

    def list_candidates(self, today: date) -> list[DateRange]:
        with suppress(ValueError, OverflowError):  # invalid calendar date
            candidates = self.resolve(self.match, today)
            if not self.modifier:
                return candidates
            modifier_match, adjust = self.modifier
            return [adjust(modifier_match, date_range) for date_range in candidates]
        return []


def _match_phrases(text: str) -> list[_Phrase]:
    grammars = [ENGLISH] if text.isascii() else [ENGLISH, CHINESE]
    return [
        _Phrase(grammar, match, resolve, *match.span())
        for grammar in grammars
        for match, resolve in grammar.find_matches(text)
    ]


def _select_non_overlapping(phrases: list[_Phrase]) -> list[_Phrase]:
    """Return `phrases` in order. Overlaps are resolved by earliest start, then by greatest length."""
    selected: list[_Phrase] = []
    for phrase in sorted(phrases, key=lambda phrase: (phrase.start, -phrase.end)):
        if not selected or phrase.start >= selected[-1].end:
            selected.append(phrase)
    return selected


def _pair_range_endpoints(text: str, phrases: list[_Phrase]) -> Iterator[tuple[_Phrase, _Phrase]]:
    """Yield the first and last phrase of each date range. A single date is both; non-dates are skipped."""
    index, previous_end, is_excluded, is_introduced = 0, None, False, False
    while index < len(phrases):
        first = last = phrases[index]
        if index + 1 < len(phrases) and _is_range(text, first, phrases[index + 1]):
            last = phrases[index + 1]
        index += 1 if last is first else 2
        grammar = first.grammar
        in_list = previous_end is not None and bool(
            grammar.list_separator.fullmatch(text, previous_end, first.start)
        )
        is_excluded = (in_list and is_excluded) or bool(first.match_prefix(grammar.exclusion))
        is_introduced = (
            (in_list and is_introduced)
            or last is not first
            or not first.is_ambiguous()
            or bool(first.match_prefix(grammar.introducer))
        )
        previous_end = last.end
        if is_introduced and not is_excluded:
            yield first, last


def _is_range(text: str, first: _Phrase, last: _Phrase) -> bool:
    gap = text[first.end : last.start]
    if any(grammar.range_separator.fullmatch(gap) for grammar in (ENGLISH, CHINESE)):
        return True
    return bool(
        first.grammar.list_separator.fullmatch(gap) and first.match_prefix(first.grammar.range_prefix)
    )


def _resolve_range(first: _Phrase, last: _Phrase, today: date, prefer: Preference) -> DateRange | None:
    starts = first.list_candidates(today)
    if last is first:
        return _select_candidate(starts, today, prefer)
    ends = last.list_candidates(today)
    if len(ends) == 1 and len(starts) > 1:  # "March 3 to March 9, 2023": the end gives the year
        start_range = _select_candidate(first.list_candidates(ends[0].start), ends[0].start, "past")
    else:
        start_range = _select_candidate(starts, today, prefer)
    if start_range is None:
        return None
    if len(ends) > 1:
        ends = last.list_candidates(start_range.start)
    return next(
        (
            DateRange(start_range.start, date_range.end)
            for date_range in ends
            if date_range.end > start_range.start
        ),
        start_range,
    )


def _select_candidate(candidates: list[DateRange], today: date, prefer: Preference) -> DateRange | None:
    if prefer == "past" and (
        started := [date_range for date_range in candidates if date_range.start <= today]
    ):
        return started[-1]
    return min(candidates, key=lambda date_range: date_range.get_distance(today), default=None)
