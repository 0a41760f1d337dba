"""Finds a column in a file's header, whatever its letter case and spacing."""

from collections.abc import Sequence

from propense.domain.errors import LogError
from propense.log.read.query import how_to_ignore

_NAMES_SHOWN = 30


def find_column(source: str, header: Sequence[str], name: str, field: str = "") -> str | None:
    """The column of this name, or else the one that differs only in letter case and spacing."""
    matches = [column for column in header if column == name] or [
        column for column in header if fold(column) == fold(name)
    ]
    if len(matches) > 1:
        raise LogError(
            f"{source}: more than one column is named {name!r} ({listing(matches)}); "
            f"rename or delete all but one{how_to_ignore(field)}"
        )
    return matches[0] if matches else None


def require_column(source: str, header: Sequence[str], name: str, reason: str) -> str:
    if (column := find_column(source, header, name)) is None:
        columns = listing(header)
        raise LogError(f"{source} has no column {name!r}{reason}. Its columns are: {columns}")
    return column


def feature_columns(header: Sequence[str]) -> list[str]:
    """The columns that have a name, other than the one that pandas gives its row numbers."""
    return [
        name for name in header if name and not name.startswith(("__index_level_", "Unnamed: "))
    ]


def fold(name: str) -> str:
    """A column name in a form that ignores letter case, spaces and hyphens."""
    return "_".join(name.casefold().replace("-", " ").split())


def listing(names: Sequence[str]) -> str:
    """Names for a message, quoted and cut short if they are many."""
    shown = ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN])
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown or "none"
