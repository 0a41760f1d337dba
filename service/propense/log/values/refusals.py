"""How a bad cell is reported: by its position at first, and then by its file, row and column."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from propense.domain.errors import LogError

# An Arrow array. Its class depends on the file, so only the run can know it.
Column: TypeAlias = Any
DAMAGED = "the file is damaged; copy or export it again"
UNSHOWN = "a value that cannot be shown"

_CHARACTERS_SHOWN = 80


class BadValueError(Exception):
    """A bad cell, found by a conversion that knows its position but not its file or column."""

    def __init__(self, position: int, advice: str) -> None:
        super().__init__(advice)
        self.position = position
        self.advice = advice


def require(valid: NDArray[np.bool_], advice: str) -> None:
    """Raises BadValueError at the first position that is not valid."""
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


def row_of_item(offsets: NDArray[Any]) -> Callable[[int], Any]:
    """A function from the position of a list's item to that of its row."""
    return lambda item: np.searchsorted(offsets, item, side="right") - 1


def refusal(place: str, column: str, value: object, advice: str) -> LogError:
    """The error for a bad cell, which names its place, its column and its value."""
    shown = repr(value) if isinstance(value, str) else str(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        shown = "no value"
    elif len(shown) > _CHARACTERS_SHOWN:
        shown = shown[:_CHARACTERS_SHOWN] + "..."
    return LogError(f"{place}, column {column!r}: found {shown}; {advice}")
