"""Times as microseconds since 1970. A time without a zone is taken as UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.log.format import TIMESTAMP
from propense.log.reading.cells import is_text, parse_distinct, plain
from propense.log.reading.chunk import BadValueError, Column, require, require_present
from propense.log.reading.dates import read_date
from propense.log.reading.numbers import NumberReader

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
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


def parse_time(text: str) -> datetime:
    """An ISO 8601 date or date-time, as given to --since and --until."""
    try:
        return _in_utc(datetime.fromisoformat(text.strip().upper()))
    except (ValueError, OverflowError):
        raise LogError(
            f"{text!r} is not a time; write 2024-03-15, 2024-03-15T10:30 (both UTC) "
            "or 2024-03-15T10:30+01:00"
        ) from None


def to_microseconds(time: datetime) -> int:
    aware = time if time.tzinfo else time.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1)


def format_time(microseconds: int, unit: str = "s") -> str:
    return f"{np.datetime64(microseconds, 'us').astype(f'datetime64[{unit}]')}Z"


class TimeReader:
    """Reads the times of one file, and remembers whether its dates put the day or month first."""

    def __init__(self, *, steps_allowed: bool) -> None:
        self._orders: set[str] = set()
        # The file's first value decides, so that a 0 among real times is still refused.
        self._counts_steps: bool | None = None if steps_allowed else False

    def read(self, column: Column) -> NDArray[np.int64]:
        """A step counter gives only an order. Its steps are read as seconds since 1970."""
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
        readings, codes = parse_distinct(column, _readings)
        day_first, month_first = np.array(readings, dtype=np.int64)[codes].T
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


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _readings(text: str) -> list[int]:
    times = read_date(text)
    if any(times):
        return [_NO_TIME if time is None else to_microseconds(time) for time in times]
    try:
        return [int(_from_epoch(np.array([float(text.replace(",", "."))]))[0])] * 2
    except (ValueError, BadValueError):
        raise ValueError(_EXPECTED) from None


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
