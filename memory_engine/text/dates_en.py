"""Date rules for English and for numeric formats."""

from datetime import date
from typing import cast

from memory_engine.text import periods
from memory_engine.text.date_grammar import Grammar, Match, compile_date_pattern
from memory_engine.text.periods import (
    DAY,
    WEEK,
    DateRange,
    Unit,
    get_calendar_range,
    get_day_range,
    get_month_range,
    list_yearly_candidates,
)

_MONTH_CUES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_WEEKDAY_NAMES = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"
_NUMBER_WORDS = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen"
    "|seventeen|eighteen|nineteen|twenty"
)
_UNITS = "day|weekend|week|month|quarter|year"
_DAY_PARTS = "morning|afternoon|evening|night"
_COUNTED_UNITS = f"{_UNITS}|{_DAY_PARTS}"
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_OFFSETS = {"last": -1, "past": -1, "previous": -1, "this": 0, "current": 0, "next": 1, "coming": 1}
_ORDINALS = {"first": 0, "1st": 0, "second": 1, "2nd": 1, "third": 2, "3rd": 2, "fourth": 3, "4th": 3}
_THIRDS = {"early": 0, "beginning": 0, "start": 0, "mid": 1, "middle": 1, "late": 2, "end": 2}
_APPROXIMATE_COUNTS = {"a": (1, 1), "couple": (2, 3), "few": (2, 5), "several": (3, 7)}
# Keyed by the unit of "a ... and a half". The empty key is "half a year".
_FRACTIONAL_OFFSETS: dict[str, tuple[Unit, int]] = {
    "fortnight": ("week", 2),
    "": ("month", 6),
    "year": ("month", 18),
    "month": ("week", 6),
}
_HOLIDAYS = {
    "new year's day": (1, 1),
    "valentine's day": (2, 14),
    "halloween": (10, 31),
    "christmas eve": (12, 24),
    "christmas": (12, 25),
    "new year's eve": (12, 31),
}

_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
    r"(?:(?:(?<=\b[a-z]{3})|(?<=sept))(?<!may)\.(?= \d))?"
)
_WEEKDAY_STEM = rf"(?P<weekday>{_WEEKDAY_NAMES})"
_WEEKDAY = rf"{_WEEKDAY_STEM}\b"
_SHORT_WEEKDAY = r"(?P<weekday>mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun)\b"
_SEASON = "|".join(_SEASONS)
_STEP = r"(?:this (?=past|coming))?(?P<step>last|past|this|next|coming)"
_COUNT = rf"(?:a )?(?P<count>\d{{1,3}}|{_NUMBER_WORDS}|a|couple|few|several)(?: of)?"
# A number is not a date if it is part of an id, a price, a version or a quantity.
_NUMBER_START = r"(?<![\w$€£¥#/])(?<!\d[.,:])(?<![a-z]-)"
_NOT_QUANTITY = (
    r"\b(?![.:/]\d|,\d{3}\b|%| (?:[ap]m|dollars|euros|pounds|yuan|usd|words|steps|calories|miles"
    r"|meters|km|kg|people|users|tokens|lines|rows|items|points|times|seconds|minutes|hours|days|years)\b)"
)
_FULL_YEAR = r"(?:19|20)\d\d"
_YEAR = rf"(?:(?!\r?\n\r?\n)(?:, ?| (?:of |in )?)(?P<year>{_FULL_YEAR}{_NOT_QUANTITY}|(?:last|this|next) year\b))?"
_ORDINAL_SUFFIX = "(?:st|nd|rd|th)"
_RANGE_SEPARATOR = r"(?: ?[-–—] ?| (?:to|through|until|till) )"
_WEEKDAY_PREFIX = rf"(?:\b(?:{_WEEKDAY_NAMES}),? \(?)?"
# "The last day of term" and "the next week" are not relative to today.
_NO_DETERMINER = r"(?<!\bthe\s)(?<!\bmy\s)(?<!\bhis\s)(?<!\bher\s)(?<!\bour\s)(?<!\btheir\s)(?<!\byour\s)"
# "The day before last Friday" is an offset from that Friday.
_NO_UNIT = rf"(?! (?:{_COUNTED_UNITS}|{_WEEKDAY_NAMES}|{_SEASON}|{_MONTH_CUES}|christmas))"

ENGLISH = Grammar(
    ambiguous=compile_date_pattern(
        rf"[a-z]{{3}}|sept|march|april|june|august|{_SEASON}|\d{{4}}(?:-\d\d|\.\d+\.\d+)?|the \d+{_ORDINAL_SUFFIX}"
        r"|(?-i:(?:may|mar|march|dec) \d\d?|\d\d? (?:may|mar|march|dec)|[Tt]his (?:may|march))"
        r"|the (?:month|year)"
    ),
    introducer=compile_date_pattern(
        r"\b(?:in|on|during|since|until|till|throughout|before|after|as of|due|month of|year)(?: the)? $"
    ),
    exclusion=compile_date_pattern(
        r"\b(?:(?:every|each)(?: other| single| \w+ (?:on|in|from))?(?: the)?|version|black|cyber) $"
    ),
    list_separator=compile_date_pattern(r",? (?:and|or|&) |, ?|/"),
    range_separator=compile_date_pattern(_RANGE_SEPARATOR),
    range_prefix=compile_date_pattern(r"\bbetween $"),
)


def _parse_month(match: Match) -> int:
    return _MONTH_CUES.split("|").index(match["month"][:3].lower()) + 1


def _parse_weekday(match: Match) -> int:
    return [name[:3] for name in _WEEKDAY_NAMES.split("|")].index(match["weekday"][:3].lower())


def _parse_unit(match: Match) -> Unit:
    unit = match["unit"].lower()
    return "day" if unit in _DAY_PARTS.split("|") else cast(Unit, unit)


def _parse_year(match: Match, today: date) -> int | None:
    if not (year := match["year"]):
        return None
    return int(year) if year.isdigit() else today.year + _OFFSETS[year[:4].lower()]


def _parse_count_range(word: str) -> tuple[int, int]:
    """Return the minimum and maximum count that `word` denotes."""
    if approximate := _APPROXIMATE_COUNTS.get(word.lower()):
        return approximate
    count = int(word) if word.isdigit() else _NUMBER_WORDS.split("|").index(word.lower()) + 1
    return count, count


def _filter_by_direction(match: Match, today: date, candidates: list[DateRange]) -> list[DateRange]:
    """Filter `candidates` by the "last", "this" or "next" in `match`, if present."""
    if not match["step"] or len(candidates) == 1:
        return candidates
    step = _OFFSETS[match["step"].lower()]
    if step < 0:
        return [date_range for date_range in candidates if date_range.end <= today][-1:]
    if step > 0:
        return [date_range for date_range in candidates if date_range.start > today][:1]
    current = [date_range for date_range in candidates if date_range.start <= today < date_range.end]
    return current or [date_range for date_range in candidates if date_range.start.year == today.year][-1:]


@ENGLISH.register_rule(
    "day|night|evening",
    r"\b(?:(?:the )?(?:day|night) (?P<far>before|after) )?(?:yesterday|today|tonight|last (?:night|evening))\b(?!\()",
)
@ENGLISH.register_rule("tomorrow", r"\b(?:(?:the )?day (?P<far>after) )?tomorrow\b")
def _resolve_relative_day(match: Match, today: date) -> list[DateRange]:
    phrase = match[0].lower()
    offset = -1 if "yesterday" in phrase or "last" in phrase else int("tomorrow" in phrase)
    extra_offset = {"before": -1, "after": 1}.get((match["far"] or "").lower(), 0)
    return [get_calendar_range(today, "day", offset + extra_offset)]


@ENGLISH.register_rule("morning|noon|evening", r"\bthis (?:morning|afternoon|evening)\b")
def _resolve_part_of_today(match: Match, today: date) -> list[DateRange]:
    return [get_day_range(today)]


@ENGLISH.register_rule(
    "week|month|quarter|year", rf"\b{_NO_DETERMINER}{_STEP} (?P<unit>(?!day)(?:{_UNITS}))\b"
)
@ENGLISH.register_rule("weekend", r"\bthe (?P<step>past|last|coming) (?P<unit>weekend)\b(?! of)")
def _resolve_calendar_unit(match: Match, today: date) -> list[DateRange]:
    step = match["step"].lower()
    if _parse_unit(match) == "weekend" and step == "coming":
        return _filter_by_direction(match, today, periods.list_adjacent_ranges(today, "weekend"))
    if _parse_unit(match) != "weekend" and step in ("past", "coming"):
        return [periods.get_rolling_range(today, _parse_unit(match), _OFFSETS[step])]
    return [get_calendar_range(today, _parse_unit(match), _OFFSETS[step])]


@ENGLISH.register_rule(
    "before last|after next",
    rf"\b(?:the )?(?P<unit>{_COUNTED_UNITS}) (?:(?P<back>before last)|after next)\b{_NO_UNIT}",
)
def _resolve_double_offset(match: Match, today: date) -> list[DateRange]:
    return [get_calendar_range(today, _parse_unit(match), -2 if match["back"] else 2)]


@ENGLISH.register_rule("weekend", r"\b(?:over|during|at|on|from) the weekend\b(?! (?:of|before|after)\b)")
def _resolve_weekend(match: Match, today: date) -> list[DateRange]:
    return periods.list_adjacent_ranges(today, "weekend")


@ENGLISH.register_rule(
    _COUNTED_UNITS, rf"\b(?P<step>last|past|next|coming) {_COUNT} (?P<unit>{_COUNTED_UNITS})s?\b(?! of\b)"
)
@ENGLISH.register_rule(
    "week|month|year", r"\bthe (?P<step>last|past|coming) (?P<count>)(?P<unit>week|month|year)\b(?! of\b)"
)
def _resolve_rolling_range(match: Match, today: date) -> list[DateRange]:
    _, max_count = _parse_count_range(match["count"] or "one")
    return [periods.get_rolling_range(today, _parse_unit(match), max_count * _OFFSETS[match["step"].lower()])]


@ENGLISH.register_rule(
    "ago|back|from now",
    rf"{_NUMBER_START}(?<!half\s)(?<!ty\s)(?<!ty-){_COUNT} (?P<unit>{_COUNTED_UNITS})s? (?:(?P<back>ago|back(?! to))|from now)\b",
)
@ENGLISH.register_rule(_UNITS, rf"\bin {_COUNT} (?P<unit>{_UNITS})s?(?P<back>)['’]? time\b")
def _resolve_counted_offset(match: Match, today: date) -> list[DateRange]:
    min_count, max_count = _parse_count_range(match["count"])
    return [
        periods.get_offset_range(
            today,
            _parse_unit(match),
            *((-max_count, -min_count) if match["back"] else (min_count, max_count)),
        )
    ]


@ENGLISH.register_rule("other", rf"\bthe other (?:day|{_DAY_PARTS})\b(?! of\b)")
def _resolve_recent_day(match: Match, today: date) -> list[DateRange]:
    return [periods.get_offset_range(today, "day", -7, -1)]


@ENGLISH.register_rule(
    "fortnight|half",
    r"\b(?:(?P<fortnight>a fortnight)|half a year|a (?P<unit>year|month) and a half) (?:ago|back(?! to))\b",
)
def _resolve_fractional_offset(match: Match, today: date) -> list[DateRange]:
    unit, count = _FRACTIONAL_OFFSETS[(match["unit"] or ("fortnight" if match["fortnight"] else "")).lower()]
    return [periods.get_offset_range(today, unit, -count, -count)]


@ENGLISH.register_rule(
    "ago|back", rf"{_NUMBER_START}{_COUNT} (?:{_WEEKDAY_STEM}|(?P<season>{_SEASON}))s (?:ago|back(?! to))\b"
)
@ENGLISH.register_rule(
    "before last", rf"\b(?:the )?(?P<count>)(?:{_WEEKDAY_STEM}|(?P<season>{_SEASON})) before last\b{_NO_UNIT}"
)
def _resolve_earlier_occurrence(match: Match, today: date) -> list[DateRange]:
    """Resolve "two Fridays ago" and "the summer before last", counting the last one as the first."""
    min_count, max_count = _parse_count_range(match["count"] or "two")
    offsets = range(0, -max_count - 2, -1)
    if match["season"]:
        first_month = _SEASONS[match["season"].lower()]
        occurrences = [get_month_range(today.year + offset, first_month, 3) for offset in offsets]
    else:
        weeks = (get_calendar_range(today, "week", offset) for offset in offsets)
        occurrences = [periods.get_weekday_range(week, _parse_weekday(match)) for week in weeks]
    finished = [occurrence for occurrence in occurrences if occurrence.end <= today]
    return [DateRange(finished[max_count - 1].start, finished[min_count - 1].end)] if min_count else []


@ENGLISH.register_rule("ago", rf"{_NUMBER_START}{_COUNT} weeks? ago,? (?:on )?(?:{_WEEKDAY}|today\b)")
@ENGLISH.register_rule("ago", rf"\b{_WEEKDAY},? {_COUNT} weeks? ago\b")
def _resolve_day_weeks_ago(match: Match, today: date) -> list[DateRange]:
    week = get_calendar_range(today, "week", -_parse_count_range(match["count"])[0])
    return [periods.get_weekday_range(week, _parse_weekday(match) if match["weekday"] else today.weekday())]


# "Sat" and "sun" are also words: "I last sat there".
@ENGLISH.register_rule("last|next|this", rf"\b{_STEP} (?!(?-i:sat|sun|wed)\b){_SHORT_WEEKDAY}")
@ENGLISH.register_rule(_WEEKDAY_NAMES, rf"\b(?:{_STEP} )?{_WEEKDAY}")
def _resolve_weekday(match: Match, today: date) -> list[DateRange]:
    candidates = [
        periods.get_weekday_range(week, _parse_weekday(match))
        for week in periods.list_adjacent_ranges(today, "week")
    ]
    return (
        candidates[1:2]
        if (match["step"] or "").lower() == "this"
        else _filter_by_direction(match, today, candidates)
    )


@ENGLISH.register_rule("week", rf"\b{_WEEKDAY},? (?:of )?{_STEP} week\b")
@ENGLISH.register_rule("week", rf"\b{_STEP} week,? (?:on )?{_WEEKDAY}")
def _resolve_weekday_in_week(match: Match, today: date) -> list[DateRange]:
    return [
        periods.get_weekday_range(
            get_calendar_range(today, "week", _OFFSETS[match["step"].lower()]), _parse_weekday(match)
        )
    ]


@ENGLISH.register_rule(
    _MONTH_CUES,
    rf"(?P<pair>(?<=between\s))?{_WEEKDAY_PREFIX}\b{_MONTH} (?:the )?(?P<day>\d\d?){_ORDINAL_SUFFIX}?"
    rf"(?:(?(pair) and |{_RANGE_SEPARATOR})(?P<last>\d\d?){_ORDINAL_SUFFIX}?(?! (?:{_MONTH_CUES})))?{_NOT_QUANTITY}{_YEAR}",
)
@ENGLISH.register_rule(
    _MONTH_CUES,
    rf"{_WEEKDAY_PREFIX}{_NUMBER_START}(?:the )?(?P<day>\d\d?){_ORDINAL_SUFFIX}?(?:{_RANGE_SEPARATOR}(?P<last>\d\d?){_ORDINAL_SUFFIX}?)?"
    rf" (?:of )?{_MONTH}(?! \d\d?{_ORDINAL_SUFFIX}?\b(?!:)){_YEAR}",
)
def _resolve_month_day(match: Match, today: date) -> list[DateRange]:
    month, first = _parse_month(match), int(match["day"])
    last = max(first, int(match["last"] or first))
    return list_yearly_candidates(
        today,
        _parse_year(match, today),
        lambda y: DateRange(date(y, month, first), date(y, month, last) + DAY),
    )


# Matches only before punctuation or a stop word, which excludes "the 5th floor".
@ENGLISH.register_rule(
    "1st|2nd|3rd|1th|2th|3th|4th|5th|6th|7th|8th|9th|0th",
    rf"\bthe (?P<day>\d\d?){_ORDINAL_SUFFIX}(?: of {_STEP} month\b|(?![\w-])"
    r"(?! (?!(?:at|and|or|but|so|to|for|in|with|if|when|until|i|we|you|he|she|they|it)\b)\w))",
)
def _resolve_day_number(match: Match, today: date) -> list[DateRange]:
    if not match["step"]:
        return periods.list_monthly_candidates(today, int(match["day"]))
    month = get_calendar_range(today, "month", _OFFSETS[match["step"].lower()])
    return [get_day_range(month.start.replace(day=int(match["day"])))]


@ENGLISH.register_rule(_MONTH_CUES, rf"\b(?:{_STEP} )?{_MONTH}(?!['’]s){_YEAR}")
def _resolve_month(match: Match, today: date) -> list[DateRange]:
    return _filter_by_direction(
        match,
        today,
        list_yearly_candidates(
            today, _parse_year(match, today), lambda y: get_month_range(y, _parse_month(match))
        ),
    )


@ENGLISH.register_rule(_SEASON, rf"\b(?:{_STEP} )?(?P<season>{_SEASON})\b(?! (?:boot|framework)\b){_YEAR}")
def _resolve_season(match: Match, today: date) -> list[DateRange]:
    first = _SEASONS[match["season"].lower()]
    return _filter_by_direction(
        match,
        today,
        list_yearly_candidates(today, _parse_year(match, today), lambda y: get_month_range(y, first, 3)),
    )


@ENGLISH.register_rule("q1|q2|q3|q4", rf"\bq(?P<number>[1-4])(?:(?<=\bin\sq.)|(?= (?:of )?\d{{4}}))\b{_YEAR}")
def _resolve_quarter(match: Match, today: date) -> list[DateRange]:
    return list_yearly_candidates(
        today, _parse_year(match, today), lambda y: get_month_range(y, 3 * int(match["number"]) - 2, 3)
    )


@ENGLISH.register_rule(
    "new year|valentine|halloween|christmas",
    rf"\b(?:{_STEP} |(?<=\b(?:on|at)\s)|(?<=\bfor\s))(?P<name>{'|'.join(_HOLIDAYS)})\b{_YEAR}".replace(
        "'", "['’]"
    ),
)
def _resolve_holiday(match: Match, today: date) -> list[DateRange]:
    month, day = _HOLIDAYS[" ".join(match["name"].lower().replace("’", "'").split())]
    return _filter_by_direction(
        match,
        today,
        list_yearly_candidates(
            today, _parse_year(match, today), lambda y: get_day_range(date(y, month, day))
        ),
    )


@ENGLISH.register_rule("19|20", rf"{_NUMBER_START}(?<!\d-)(?P<year>{_FULL_YEAR}){_NOT_QUANTITY}(?!-\w)")
@ENGLISH.register_rule("-19|-20", rf"(?<=mid-)(?P<year>{_FULL_YEAR})\b")
def _resolve_year(match: Match, today: date) -> list[DateRange]:
    return [get_month_range(int(match["year"]), 1, 12)]


@ENGLISH.register_rule("year", r"(?<=\bof\s)the year\b(?! \d)")
@ENGLISH.register_rule("month", r"(?<=\bof\s)the month\b(?! of)")
def _resolve_implicit_unit(match: Match, today: date) -> list[DateRange]:
    return periods.list_adjacent_ranges(today, "year" if match[0].lower().endswith("year") else "month")


@ENGLISH.register_rule(
    "19|20",
    rf"{_NUMBER_START}(?<!\d-)(?P<year>{_FULL_YEAR})(?P<mark>[-/.])(?P<month>\d\d?)"
    r"(?:(?P=mark)(?P<day>\d\d?)|(?<=-\d\d))(?=T\d|\b(?![-/.]\w))",
)
def _resolve_year_first_date(match: Match, today: date) -> list[DateRange]:
    day = date(int(match["year"]), int(match["month"]), int(match["day"] or 1))
    return [get_calendar_range(day, "day" if match["day"] else "month", 0)]


@ENGLISH.register_rule(
    "/|-19|-20|.19|.20",
    rf"{_NUMBER_START}(?P<first_number>[0-3]?\d)(?P<mark>[-/.])(?P<second_number>[0-3]?\d)(?P=mark)"
    rf"(?P<year>{_FULL_YEAR}|(?<=/)\d\d)\b(?!/|[-.]\d)",
)
def _resolve_year_last_date(match: Match, today: date) -> list[DateRange]:
    month, day = sorted([int(match["first_number"]), int(match["second_number"])])
    # 5/8/2023 is in May or in August, depending on the locale. With a two-digit year, any field may be the year.
    is_unambiguous = (day > 12 or day == month) and len(match["year"]) == 4
    return [get_day_range(date(int(match["year"]), month, day))] if is_unambiguous else []


@ENGLISH.register_modifier(
    r"\b(?:(?P<word>early|mid|late)(?: in | |-)|(?P<noun>beginning|start|middle|end) of (?:the )?)$"
)
def _select_third(match: Match, period: DateRange) -> DateRange:
    return periods.get_subrange(period, _THIRDS[(match["word"] or match["noun"]).lower()], 3)


@ENGLISH.register_modifier(
    rf"\b(?P<nth>{'|'.join(_ORDINALS)}|last|final) (?:(?P<unit>half|quarter|week|weekend|day)|{_WEEKDAY})"
    r" (?:of|in) $"
)
def _select_nth_part(match: Match, period: DateRange) -> DateRange:
    index, unit = _ORDINALS.get(match["nth"].lower(), -1), (match["unit"] or "").lower()
    if part_count := {"half": 2, "quarter": 4}.get(unit):
        return periods.get_subrange(period, index % part_count, part_count)
    if unit == "day":
        return get_day_range((period.end if index < 0 else period.start) + index * DAY)
    if unit == "week":
        return periods.get_nth_week_range(period, index, 7)
    return periods.get_nth_week_range(period, index, *((2, 5) if unit else (1, _parse_weekday(match))))


@ENGLISH.register_modifier(
    rf"\b(?:the|{_COUNT}) (?:(?P<unit>day|weekend|week|month)s?|{_WEEKDAY}) (?:(?P<back>before)|after) $"
)
def _offset_from_anchor(match: Match, anchor: DateRange) -> DateRange:
    boundary, sign = (anchor.start, -1) if match["back"] else (anchor.end - DAY, 1)
    if match["count"] and match["unit"]:
        return periods.get_offset_range(
            boundary,
            _parse_unit(match),
            *sorted(sign * count for count in _parse_count_range(match["count"])),
        )
    if match["weekday"] or _parse_unit(match) == "weekend":
        week = (
            DateRange(boundary - WEEK, boundary)
            if match["back"]
            else DateRange(anchor.end, anchor.end + WEEK)
        )
        return periods.get_nth_week_range(
            week, 0, *((1, _parse_weekday(match)) if match["weekday"] else (2, 5))
        )
    target_day = periods.add_units(boundary, _parse_unit(match), sign)
    return DateRange(target_day, boundary) if match["back"] else DateRange(anchor.end, target_day + DAY)


@ENGLISH.register_modifier(r"\b(?P<unit>weekend|week) of $")
def _select_enclosing_week(match: Match, anchor: DateRange) -> DateRange:
    return get_calendar_range(anchor.start, _parse_unit(match), 0) if anchor.day_count == 1 else anchor
