"""Times and durations, as whole milliseconds."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import isodate

# Milliseconds since the epoch.
Clock = Callable[[], int]

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 36500 * DAY
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


def format_time(time: int) -> str:
    seconds, milliseconds = divmod(time, SECOND)
    return f"{_format_seconds(seconds)}.{milliseconds:03}Z"


# Each status shows about ten times, most of them within the last few seconds.
@lru_cache(256)
def _format_seconds(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")


def parse_time(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is not None:
            return (moment.astimezone(UTC) - _EPOCH) // _MILLISECOND
    except (ValueError, OverflowError):
        pass
    raise ValueError(f'"{text}" is not an RFC 3339 time, such as 2030-01-31T09:00:00Z')


def parse_duration(text: str) -> int:
    """Reads an ISO 8601 duration. A month is 30 days and a year 365."""
    try:
        parsed = isodate.parse_duration(text)
        if text.endswith(("P", "T")):
            raise ValueError(text)
        if isinstance(parsed, isodate.Duration):
            parsed = parsed.tdelta + timedelta(days=float(parsed.years * 365 + parsed.months * 30))
    except (ValueError, OverflowError):
        raise ValueError(f'"{text}" is not an ISO 8601 duration, such as PT30S, PT5M or P1D') from None
    length: int = parsed // _MILLISECOND
    if not 0 <= length <= LONGEST:
        raise ValueError(f'"{text}" is not between zero and 100 years')
    return length


def parse_wait(text: str, now: int) -> int:
    """How long to wait for an ISO 8601 duration, or until an RFC 3339 time. A time that has passed takes no wait."""
    if text.startswith(("P", "-P", "+P")):
        return parse_duration(text)
    try:
        return max(parse_time(text) - now, 0)
    except ValueError:
        examples = "an ISO 8601 duration, such as PT30S, PT5M or P1D, or an RFC 3339 time, such as 2030-01-31T09:00:00Z"
        raise ValueError(f'"{text}" is not {examples}') from None


def format_duration(length: int) -> str:
    """The two largest units, as in 1h5m."""
    if length < SECOND:
        return f"{length}ms"
    if length < MINUTE:
        return f"{round(length / SECOND, 1):g}s"
    units = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"))
    first = next(index for index, (unit, _) in enumerate(units) if length >= unit)
    (large, large_name), (small, small_name) = units[first : first + 2]
    rest = length % large // small
    return f"{length // large}{large_name}" + (f"{rest}{small_name}" if rest else "")
