"""Raw columns as an importer delivers them, their cells, and how a bad cell is reported."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from propense.log.read.query import how_to_ignore
from propense.log.storage.locations import Location
from propense.log.values.refusals import UNSHOWN, BadValueError, Column, refusal


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, with a column for each field, not yet validated."""

    source: str
    unit: str  # what `rows` counts: "line" or "row"
    rows: NDArray[np.int64]
    # Both by field.
    columns: Mapping[str, Column]
    names: Mapping[str, str]
    # The fraction of the file that is read once this chunk is.
    done: float
    experiment: str | None = None
    # True for CSV, where the text "3.0" or " 3" may stand for the number 3.
    untyped: bool = False
    # A Parquet file's metadata.
    labels: Mapping[bytes, bytes] = field(default_factory=dict)
    file: Location | None = None  # of Parquet

    def take(self, positions: NDArray[np.int64]) -> Self:
        if len(positions) == len(self.rows):
            return self
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return replace(self, rows=self.rows[positions], columns=columns)

    @contextmanager
    def checking(self, name: str, *, needed: bool = False) -> Iterator[Column]:
        """Gives a field's column, and turns a BadValueError about it into the user's message."""
        column = self.columns[name]
        try:
            yield column
        except BadValueError as error:
            place = f"{self.source}, {self.unit} {self.rows[error.position]}"
            try:
                value = column[error.position].as_py()
            except (ValueError, OverflowError, IndexError):
                value = UNSHOWN
            advice = error.advice + ("" if needed else how_to_ignore(name))
            raise refusal(place, self.names[name], value, advice) from None
