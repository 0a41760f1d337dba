"""Cells that are read as they stand, but look like slips of typing."""

from collections.abc import Iterable
from unicodedata import normalize


def doubt_about(column: str, values: Iterable[object]) -> str | None:
    """A warning, if the column has one text in two spellings, or text among numbers."""
    distinct = dict.fromkeys(values)
    texts = [value for value in distinct if isinstance(value, str)]
    if texts and any(type(value) in (int, float) for value in distinct):
        return (
            f"the column {column!r} holds numbers, and also text such as {texts[0][:60]!r}, which "
            "counts as a category. If it is a number, retype it; if it is missing, empty the cell."
        )
    first_spellings: dict[str, str] = {}
    for text in texts:
        first = first_spellings.setdefault(normalize("NFKC", text).casefold().rstrip("."), text)
        if first != text:
            return (
                f"the column {column!r} holds both {first[:60]!a} and {text[:60]!a}, which count "
                "as different values. If they mean the same, spell them alike."
            )
    return None
