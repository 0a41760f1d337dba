"""Times as microseconds since 1970, typed or spelled: 15.03.2024, 3/15/24 2:30 PM, 15 March 2024.

A time without a zone is taken as UTC.
"""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

import dateutil.parser
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.domain.times import EPOCH, to_microseconds
from propense.log.format import TIMESTAMP
from propense.log.values.distinct import distinct, is_text, plain
from propense.log.values.numbers import NumberReader
from propense.log.values.refusals import BadValueError, Column, require, require_present

_EXPECTED = (
    "expected a time such as 2024-03-15T10:30:00Z, or seconds or milliseconds since 1970 "
    "that fall between 1990 and 2100"
)
# The span is narrow enough for a number to fit under one unit at most, and to leave out row
# counters and spreadsheets' day numbers.
_EPOCH_SECONDS = (631_152_000, 4_102_444_800)
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_EXPECTED_STEP = "expected a step number from 0 to 631,151,999, as in the first row"
_COMPACT_DATE = re.compile(r"\s*(199|20\d)\d[01]\d[0-3]\d\s*")
_NO_TIME = np.iinfo(np.int64).min
_NAMES, _DEFAULTS = dateutil.parser.parserinfo(), (datetime(2001, 1, 1), datetime(2004, 3, 2))
# Dates recur in a log and are slow to parse, so each is split from its time of day and parsed once.
_DATE_AND_CLOCK = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(?P<date>[^:]{5,30}?)"
    r"(?:(?:,? |T| AT )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[AP]M)?)?"
    r" ?(?:Z|UTC|GMT)? ?(?P<offset>(?(hour)[+-]\d\d(?::?\d\d)?))?",
    re.ASCII,
)


def parse_time(text: str) -> datetime:
    """An ISO 8601 date or date-time, as given to --since and --until."""
    try:
        return EPOCH + timedelta(microseconds=_from_iso(text.strip().upper()))
    except (ValueError, OverflowError):
        raise LogError(
            f"{text!r} is not a time; write 2024-03-15, 2024-03-15T10:30 (both UTC) "
            "or 2024-03-15T10:30+01:00"
        ) from None


def format_time(microseconds: int, unit: str = "s") -> str:
    return f"{np.datetime64(microseconds, 'us').astype(f'datetime64[{unit}]')}Z"


def iso_time(microseconds: float) -> str | None:
    """A time in ISO 8601; None without times, and for a step counter that stands in for them."""
    if not 6.3e14 < microseconds < 1e17:
        return None
    return (EPOCH + timedelta(microseconds=microseconds)).isoformat()


class TimeReader:
    """Reads the times of one file, and remembers whether its dates put the day or month first."""

    def __init__(self, *, steps_allowed: bool) -> None:
        self._orders: set[str] = set()
        # The file's first value decides, so that a 0 among real times is still refused.
        self._counts_steps: bool | None = None if steps_allowed else False

    def read(self, column: Column) -> NDArray[np.int64]:
        """The column as times. A step counter gives only an order, and is read as seconds."""
        column = plain(column)
        require_present(column, _EXPECTED)
        if self._counts_steps is None:
            self._counts_steps = _is_step(column[:1])
        return _from_steps(column) if self._counts_steps else self._read_times(column)

    def _read_times(self, column: Column) -> NDArray[np.int64]:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return np.asarray(column.cast(TIMESTAMP, safe=False).cast(pa.int64()))
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return _from_epoch(np.asarray(column))
        if not is_text(column):
            raise BadValueError(0, _EXPECTED)
        # A cast that fails is slow, so the first value tries it alone.
        for kind in (TIMESTAMP, pa.timestamp("us"), pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
            with suppress(pa.ArrowInvalid):
                column[:1].cast(kind)
                return self._read_times(column.cast(kind))
        for number in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid, BadValueError):
                column[:1].cast(number)
                return self._read_times(column.cast(number))
        return self._read_spelled(column)

    def _read_spelled(self, column: Column) -> NDArray[np.int64]:
        readings = distinct(column).map(_readings)
        day_first, month_first = np.array(readings.values, dtype=np.int64)[readings.index].T
        for order, other in (("day", month_first), ("month", day_first)):
            if (other == _NO_TIME).any():
                self._orders.add(order)
        if len(self._orders) == 1:
            return np.ascontiguousarray(day_first if "day" in self._orders else month_first)
        cause = "some dates put the day first and others the month"
        if not self._orders:
            cause = "the day could be first or the month, and the dates around do not show which"
        require(day_first == month_first, f"{cause}; write dates as 2024-03-15")
        return np.ascontiguousarray(day_first)


def _is_step(first: Column) -> bool:
    try:
        _from_steps(first)
    except BadValueError:
        return False
    return not (is_text(first) and _COMPACT_DATE.fullmatch(first[0].as_py()))


def _from_steps(column: Column) -> NDArray[np.int64]:
    steps = NumberReader().read("timestamp", column, _EXPECTED_STEP)
    require((steps >= 0) & (steps < _EPOCH_SECONDS[0]), _EXPECTED_STEP)
    return np.round(steps * 10**6).astype(np.int64)


def _from_epoch(numbers: NDArray[np.number]) -> NDArray[np.int64]:
    microseconds = np.full(len(numbers), _NO_TIME)
    earliest, latest = _EPOCH_SECONDS
    exact = numbers.dtype.kind != "f"
    wide = numbers.astype(np.int64 if exact else np.float64)
    for units in _UNITS_PER_SECOND:
        fits = (wide >= earliest * units) & (wide < latest * units)
        if units > 10**6:
            microseconds[fits] = wide[fits] // (units // 10**6)
        else:
            microseconds[fits] = np.round(wide[fits] * (10**6 // units))
    require(microseconds != _NO_TIME, _EXPECTED)
    return microseconds


def _from_iso(text: str) -> int:
    return to_microseconds(datetime.fromisoformat(text))


def _readings(text: str) -> tuple[int, ...]:
    """A text's time with the day first and with the month first; _NO_TIME where it has none."""
    text = " ".join(text.upper().split())
    with suppress(ValueError, OverflowError):
        if (parts := _DATE_AND_CLOCK.fullmatch(text)) and any(days := _days(parts["date"])):
            hour = int(parts["hour"] or 0)
            if parts["half"] and hour <= 12:
                hour = hour % 12 + (12 if parts["half"] == "PM" else 0)
            clock = f"{hour:02}{parts['rest'] or ''}{parts['offset'] or ''}"
            return tuple(_from_iso(f"{day}T{clock}") if day else _NO_TIME for day in days)
        # Python would take a number's eleventh digit onwards for a time of day.
        if not text[:9].isdigit() or len(text) == 8:
            return (time := _from_iso(text)), time
    with suppress(ValueError, BadValueError):
        return (time := int(_from_epoch(np.array([float(text.replace(",", "."))]))[0])), time
    raise ValueError(_EXPECTED)


@lru_cache(maxsize=4096)
def _days(text: str) -> tuple[date | None, date | None]:
    """A date with the day first and with the month first; None where it cannot be read so."""
    numbers = re.findall(r"[0-9]+", text)
    if len(numbers) == 2 and any(map(_NAMES.month, re.findall(r"[A-Z]+", text))):
        # dateutil fills in whatever is missing from its default, so two defaults must agree.
        first, second = (dateutil.parser.parse(text, default=day).date() for day in _DEFAULTS)
        return (first, first) if first == second else (None, None)

    def read(*formats: str) -> date | None:
        for one in formats:
            with suppress(ValueError):
                return datetime.strptime(re.sub(r"[-/., ]+", " ", text), one).date()
        return None

    day_first, month_first = read("%d %m %Y", "%d %m %y"), read("%m %d %Y", "%m %d %y")
    if only := read("%Y %m %d") or ("." in text and day_first):
        return only, only
    # 24/03/15 could as well start with its year.
    is_unclear = "." in text or (day_first and not month_first and len(numbers[2]) == 2)
    return (None, None) if is_unclear else (day_first, month_first)


def is_real_time(microseconds: int) -> bool:
    """Whether a timestamp is a time, and not a step counter."""
    return microseconds >= _EPOCH_SECONDS[0] * 10**6
