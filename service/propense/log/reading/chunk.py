"""Raw columns as a format delivers them, and the one way that a bad value is reported."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.log.reading.query import way_out

if TYPE_CHECKING:
    # The class of an Arrow array depends on the file, so only the run can know it.
    Column: TypeAlias = Any
else:
    Column = pa.Array

DAMAGED = "the file is damaged; copy or export it again"

_CHARACTERS_SHOWN = 80


class BadValueError(Exception):
    """Raised by a conversion, which knows the position but not the file, row or column."""

    def __init__(self, position: int, advice: str) -> None:
        super().__init__(advice)
        self.position = position
        self.advice = advice


def require(valid: NDArray[np.bool_], advice: str) -> None:
    if not valid.all():
        raise BadValueError(int(valid.argmin()), advice)


def require_present(column: Column, advice: str) -> None:
    if column.null_count:
        require(column.is_valid().to_numpy(zero_copy_only=False), advice)


@contextmanager
def relocating(to_position: Callable[[int], Any]) -> Iterator[None]:
    """Translates the position of a bad list item or dictionary entry into that of its row."""
    try:
        yield
    except BadValueError as error:
        raise BadValueError(int(to_position(error.position)), error.advice) from None


def refusal(place: str, column: str, value: object, advice: str) -> LogError:
    shown = repr(value) if isinstance(value, str) else str(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        shown = "no value"
    elif len(shown) > _CHARACTERS_SHOWN:
        shown = shown[:_CHARACTERS_SHOWN] + "..."
    return LogError(f"{place}, column {column!r}: found {shown}; {advice}")


@dataclass(frozen=True)
class Chunk:
    source: str
    # What `rows` counts: "line" or "row".
    unit: str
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
                value = "a value that cannot be shown"
            advice = error.advice + ("" if needed else way_out(name))
            raise refusal(place, self.names[name], value, advice) from None
