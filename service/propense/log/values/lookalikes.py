"""Ids that a person would read as one: `bold`, `BOLD` and `bold `, or é in two Unicode forms."""

from collections import defaultdict
from collections.abc import Iterable
from unicodedata import category, normalize


def appearance(name: str) -> str:
    """A name without its letter case, its Unicode form, odd spacing and invisible characters."""
    if not name.isascii():
        name = "".join(one for one in normalize("NFKC", name) if category(one) != "Cf")
        name = normalize("NFKC", name.casefold())
    return " ".join(name.lower().split())


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Each group of two or more of these names that look alike."""
    groups = defaultdict(list)
    for name in names:
        groups[appearance(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def shown_apart(first: str, second: str) -> tuple[str, str]:
    """Both names in quotes, and with escapes if they might otherwise be printed the same."""
    show = ascii if normalize("NFKC", first) == normalize("NFKC", second) else repr
    return show(first), show(second)
