"""Calendar arithmetic on whole days. Weeks start on Monday, and seasons are northern-hemisphere."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, timedelta
from typing import Literal, NamedTuple

Unit = Literal["day", "week", "weekend", "month", "quarter", "year"]

DAY = timedelta(days=1)
WEEK = timedelta(weeks=1)
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}


class DateRange(NamedTuple):
    """The half-open date interval [`start`, `end`)."""

    start: date
    end: date

    @property
    def day_count(self) -> int:
        return (self.end - self.start).days

    def get_distance(self, day: date) -> timedelta:
        return max(self.start - day, day - (self.end - DAY), timedelta())


def get_day_range(day: date) -> DateRange:
    return DateRange(day, day + DAY)


def get_month_range(year: int, first_month: int, count: int = 1) -> DateRange:
    """Return `count` months from `first_month`, which may be outside 1 to 12."""
    start, end = (
        date(year + index // 12, index % 12 + 1, 1) for index in (first_month - 1, first_month - 1 + count)
    )
    return DateRange(start, end)


def get_calendar_range(today: date, unit: Unit, offset: int) -> DateRange:
    """Return the calendar `unit` at `offset` from the one that contains `today`."""
    if unit == "day":
        return get_day_range(today + offset * DAY)
    if size := _MONTHS_PER_UNIT.get(unit):
        return get_month_range(today.year, today.month - (today.month - 1) % size + offset * size, size)
    monday = today - today.weekday() * DAY + offset * WEEK
    return DateRange(monday + 5 * DAY if unit == "weekend" else monday, monday + WEEK)


def add_units(day: date, unit: Unit, offset: int) -> date:
    """Return `day` plus `offset` units, clamped to the last day of the month."""
    if size := _MONTHS_PER_UNIT.get(unit):
        month = get_month_range(day.year, day.month + offset * size)
        return month.start + (min(day.day, month.day_count) - 1) * DAY
    return day + offset * (DAY if unit == "day" else WEEK)


def get_offset_range(today: date, unit: Unit, min_offset: int, max_offset: int) -> DateRange:
    """Return the range from `min_offset` to `max_offset` units after `today`.

    A week offset, as in "two weeks ago", is approximate and so is widened by three days on each side.
    """
    if unit == "week":
        return DateRange(today + min_offset * WEEK - 3 * DAY, today + max_offset * WEEK + 4 * DAY)
    return DateRange(
        get_calendar_range(today, unit, min_offset).start, get_calendar_range(today, unit, max_offset).end
    )


def get_rolling_range(today: date, unit: Unit, offset: int) -> DateRange:
    """Return `today` and the `offset` units after it, or before it if `offset` is negative."""
    first, last = sorted([today, add_units(today, unit, offset)])
    return DateRange(first, last + DAY)


def get_weekday_range(week: DateRange, weekday: int) -> DateRange:
    return get_day_range(week.start + weekday * DAY)


def get_subrange(period: DateRange, index: int, part_count: int) -> DateRange:
    """Return part `index` of `part_count` equal parts of `period`. A month is treated as 30 days."""
    if period.day_count in (365, 366):
        return get_month_range(
            period.start.year, period.start.month + index * 12 // part_count, 12 // part_count
        )
    size = max(round(period.day_count / part_count), 1) * DAY
    if 28 <= period.day_count <= 31:
        size = 30 // part_count * DAY
    start = min(period.start + index * size, period.end - DAY)
    return DateRange(start, period.end if index == part_count - 1 else start + size)


def get_nth_week_range(
    period: DateRange, index: int, day_count: int, weekday: int | None = None
) -> DateRange:
    """Return `day_count` days in week `index` of `period` (-1 is the last), starting on `weekday`."""
    week = period.end - WEEK if index < 0 else period.start + index * WEEK
    if weekday is None:
        start = period.end - day_count * DAY if index < 0 else week
    else:
        start = week + (weekday - week.weekday()) % 7 * DAY
    return DateRange(start, start + day_count * DAY)


def _build_valid_ranges(build: Callable[[int], DateRange], choices: Iterable[int]) -> list[DateRange]:
    ranges = []
    for choice in choices:
        with suppress(ValueError):
            ranges.append(build(choice))
    return ranges


def list_yearly_candidates(
    today: date, year: int | None, build: Callable[[int], DateRange]
) -> list[DateRange]:
    """Return `build(year)`, or the valid ranges for the years near `today` if `year` is None."""
    if year is not None:
        return [build(year)]
    nearby_ranges = _build_valid_ranges(build, range(today.year - 2, today.year + 2))
    return (
        nearby_ranges
        if len(nearby_ranges) > 1
        else _build_valid_ranges(build, range(today.year - 8, today.year + 9))
    )  # 29 February


def list_monthly_candidates(today: date, day: int) -> list[DateRange]:
    """Return `day` of each month near `today` that has it."""
    return _build_valid_ranges(
        lambda n: get_day_range(get_calendar_range(today, "month", n).start.replace(day=day)), range(-2, 3)
    )


def list_adjacent_ranges(today: date, unit: Unit) -> list[DateRange]:
    return [get_calendar_range(today, unit, offset) for offset in (-1, 0, 1)]
