"""Parsing of timestamps and time zones."""

import reprlib
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from memory_engine.core.errors import InputError

TimeLike = datetime | date | str | int | float

_VALID_YEARS = range(1000, 9000)  # date arithmetic cannot overflow in any time zone


def parse_timezone(timezone: str | tzinfo) -> tzinfo:
    """Return the time zone with this IANA name. Raise `InputError` if it is unknown."""
    if isinstance(timezone, tzinfo):
        return timezone
    try:
        return ZoneInfo(timezone)
    except ZoneInfoNotFoundError, ValueError, TypeError, OSError:
        raise InputError(
            f"timezone: {timezone!r} is unknown. Use an IANA name such as 'UTC' or 'Asia/Shanghai'."
        ) from None


def parse_time(field: str, value: object, timezone: tzinfo, *, default_time: time = time.min) -> datetime:
    """Parse `value` into a UTC datetime.

    Args:
        field: The parameter name to use in the error message.
        value: A datetime, a date, an ISO 8601 string, or epoch seconds.
        timezone: The time zone of a value that has no UTC offset.
        default_time: The time of day of a value that has only a date.

    Raises:
        InputError: `value` cannot be parsed, or its year is out of range.
    """
    with suppress(ValueError, OverflowError, OSError):
        parsed = _parse_iso(value.strip()) if isinstance(value, str) else value
        if isinstance(parsed, int | float) and not isinstance(parsed, bool):
            parsed = datetime.fromtimestamp(parsed, UTC)
        elif isinstance(parsed, date) and not isinstance(parsed, datetime):
            parsed = datetime.combine(parsed, default_time)
        if isinstance(parsed, datetime) and parsed.year in _VALID_YEARS:
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone)).astimezone(UTC)
    raise InputError(
        f"{field}: cannot read {reprlib.repr(value)} as a time. Pass a datetime, "
        "ISO text such as '2026-03-02T14:05:00Z', or epoch seconds (not milliseconds)."
    )


def _parse_iso(text: str) -> date:
    is_bare_date = len(text) <= len("2026-03-02")
    return date.fromisoformat(text) if is_bare_date else datetime.fromisoformat(text)


def convert_from_epoch(seconds: float) -> datetime:
    """Convert epoch seconds to a UTC datetime."""
    return datetime.fromtimestamp(seconds, UTC)
