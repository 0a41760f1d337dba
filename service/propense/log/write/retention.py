"""Deletes the days of a log that are past the retention period."""

import re
from datetime import date, timedelta

from propense.domain import limits
from propense.log.format import OPEN_FOLDER, tables_in
from propense.log.storage.locations import Location

_DAY = re.compile(r"date=(\d{4}-\d\d-\d\d)")
_PART = re.compile(r"part-.*\.parquet")


def delete_old_days(logs: Location, days: int, today: date) -> int:
    """Deletes the archiver's files of each day that ended over `days` ago, and counts them."""
    count = 0
    for table, folder in tables_in(logs).items():
        # The archiver deletes open decisions as they close. These are from a Redis that is gone.
        more = timedelta(1, limits.WINDOW_S) if table.startswith(OPEN_FOLDER) else timedelta()
        first_kept = (today - timedelta(days) - more).isoformat()
        for day in filter(None, map(_DAY.fullmatch, folder.names())):
            if day[1] < first_kept:
                for name in filter(_PART.fullmatch, (folder / day[0]).names()):
                    (folder / day[0] / name).delete()
                    count += 1
                (folder / day[0]).delete_if_empty()
    return count
