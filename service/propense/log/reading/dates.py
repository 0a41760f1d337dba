"""Dates as people and spreadsheets spell them: 15.03.2024, 3/15/24 2:30 PM, 15 March 2024."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

# Spelled out here because the calendar module's names follow the locale.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.upper().split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_DATE_TIME = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
    r"(?P<first>\d{1,4}|[A-Z]{3,9})(?:ST|ND|RD|TH)?(?P<mark>[-/. ]) ?"
    r"(?P<second>\d\d?|[A-Z]{3,9})(?:ST|ND|RD|TH)?[-/., ] ?(?P<third>\d{1,4})"
    r"(?:(?:,? |T| AT )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[AP]M)?)?"
    r" ?(?:Z|UTC|GMT)? ?(?P<offset>(?(hour)[+-]\d\d(?::?\d\d)?))?",
    re.ASCII,
)


class DateReadings(NamedTuple):
    """The same time twice, unless the order matters. None where that order gives no date."""

    day_first: datetime | None
    month_first: datetime | None


def read_date(text: str) -> DateReadings:
    text = " ".join(text.upper().split())
    parts = _DATE_TIME.fullmatch(text)
    if parts is None:
        with suppress(ValueError):
            # Python would take a number's eleventh digit onwards for a time of day.
            if not text[:9].isdigit() or len(text) == 8:
                time = datetime.fromisoformat(text)
                return DateReadings(time, time)
        return DateReadings(None, None)

    first, second, third = parts["first"], parts["second"], parts["third"]
    if first.isalpha():
        only = _assemble(parts, year=third, month=first, day=second)
    elif len(first) == 4:
        only = _assemble(parts, year=first, month=second, day=third)
    elif second.isalpha() or parts["mark"] == ".":
        only = _assemble(parts, year=third, month=second, day=first)
    else:
        day_first = _assemble(parts, year=third, month=second, day=first)
        month_first = _assemble(parts, year=third, month=first, day=second)
        if len(third) == 2 and month_first is None:
            # 24/03/15 could as well start with its year.
            return DateReadings(None, None)
        return DateReadings(day_first, month_first)
    return DateReadings(only, only)


def _assemble(parts: re.Match[str], *, year: str, month: str, day: str) -> datetime | None:
    hour = int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "PM" else 0)
    year = f"20{year}" if len(year) == 2 else year
    date = f"{year}-{_MONTHS.get(month, month):0>2}-{day:0>2}"
    try:
        return datetime.fromisoformat(
            f"{date}T{hour:02}{parts['rest'] or ''}{parts['offset'] or ''}"
        )
    except ValueError:
        return None
