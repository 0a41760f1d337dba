"""A moved decision as rows of a file, and back."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from propense.domain.decision import TOKEN_BYTES, Decision, Offer, closing_time_us
from propense.domain.errors import LogError
from propense.domain.stays import without_unit
from propense.log import format
from propense.log.open_files import OpenFiles, day_of
from propense.log.write.writer import LogWriter
from propense.store.decisions.records import pack_parts, unpack_decisions
from propense.store.moving.stubs import Stub

logger = logging.getLogger(__name__)

# An operator makes this file to say that the missing files will not come back.
GIVEN_UP = "_lost"
_OF_VISITOR: dict[str, Any] = {"context": b"{}", "key": None, "unit": None}


def open_rows(decisions: Sequence[Decision], offers: Mapping[bytes, Offer]) -> pa.Table:
    """A row for each decision. What is personal is in the columns that erasure blanks, alone."""
    table = format.to_table(decisions, None, offers)
    plain = (one._replace(sticky=without_unit(one.sticky), **_OF_VISITOR) for one in decisions)
    table = table.append_column("deferred", pa.array([one.deferred for one in decisions]))
    return table.append_column("record", pa.array([pack_parts([one]) for one in plain]))


class MovedRows:
    """Some rows of a file of open decisions."""

    def __init__(self, experiment: str, table: pa.Table) -> None:
        self._experiment, self.table = experiment, table.combine_chunks()
        self._columns: dict[str, Any] = {
            name: self.table[name].chunk(0) for name in (*_OF_VISITOR, "record", "probabilities")
        }
        self._offers: dict[bytes, Offer] = {}

    @cached_property
    def _rows(self) -> dict[bytes, list[int]]:
        rows: dict[bytes, list[int]] = {}
        ids: Any = self.table["decision_id"].to_pylist()
        for row, id in enumerate(ids):
            rows.setdefault(bytes.fromhex(id[-2 * TOKEN_BYTES :]), []).append(row)
        return rows

    def pages(self) -> Iterator[list[Decision]]:
        return (self.page(token)[0] for token in self._rows)

    def page(self, token: bytes) -> tuple[list[Decision], dict[bytes, Offer]]:
        """The decisions with this token that these rows have, and their offers."""
        page, columns = [], self._columns
        for row in self._rows.get(token, ()):
            [one] = unpack_decisions(self._experiment, token, columns["record"][row].as_py())
            one = one._replace(
                probabilities=columns["probabilities"][row].values.to_numpy().tobytes(),
                context=columns["context"][row].as_py().encode(),
                key=columns["key"][row].as_py(),
                unit=columns["unit"][row].as_py(),
            )
            if one.offer not in self._offers:
                self._offers[one.offer] = format.offer_in(self.table, row)
            page.append(one)
        return page, {one.offer: self._offers[one.offer] for one in page}


class MovedDecisions:
    """Finds moved decisions by their stubs. An `erased` unit's come without their visitor."""

    def __init__(self, files: OpenFiles, log: LogWriter, erased: Collection[str] = ()) -> None:
        self._files, self._log, self._erased = files, log, erased
        self._held: list[tuple[pa.Table, MovedRows]] = []
        self.left_out = 0

    def recall(self, stub: Stub) -> tuple[list[Decision], Mapping[bytes, Offer]]:
        page: list[Decision] = []
        offers: dict[bytes, Offer] = {}
        for group in self._files.groups_at(stub.timestamp):
            slots, theirs = self._rows_of(group).page(stub.token)
            page += slots
            offers |= theirs
        if not page:
            self._allow_missing(stub)
        elif page[0].unit in self._erased:
            page = [one._replace(**_OF_VISITOR) for one in page]
        return page, offers

    def _rows_of(self, group: pa.Table) -> MovedRows:
        for held, rows in self._held:
            if held is group:
                return rows
        self._held = [(group, MovedRows(self._files.experiment, group)), *self._held[:3]]
        return self._held[0][1]

    def _allow_missing(self, stub: Stub) -> None:
        """Raises LogError, unless the decision is in the log already or has been given up.

        It is in the log if Redis has been restored from a backup.
        """
        if self._log.reaches_us(day_of(stub.timestamp)) >= closing_time_us(stub.token):
            return
        folder = self._files.folder
        if (folder / GIVEN_UP).kind() != "file":
            raise LogError(
                f"{folder} lacks open decisions of {day_of(stub.timestamp)} that were moved out of "
                "Redis. Give every archiver the --logs that has them. If they are lost for good, "
                f"make an empty file {folder / GIVEN_UP}, and they will be left out of the log"
            )
        self.left_out += 1
