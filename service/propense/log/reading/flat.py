"""Nested JSON as the flat features that a policy takes: text, finite numbers and booleans."""

import math
from contextlib import suppress
from itertools import chain
from typing import Any

MAX_DEPTH = 32
MAX_FIELDS = 10_000
# Each field inside repeats it, so a long one would multiply the size of its object.
MAX_PREFIX_CHARACTERS = 1_000

TOO_DEEP = f"expected at most {MAX_DEPTH} levels of nesting"

Features = dict[str, Any]


def all_flat(objects: list[Any]) -> bool:
    """True only if `flatten` would change and refuse nothing. Far quicker than calling it."""
    with suppress(TypeError, OverflowError):
        values = chain.from_iterable(map(dict.values, objects))
        # Anything but a number raises, and one that is not finite spoils the sum.
        total = sum([value for value in values if type(value) is not str], 0.0)
        return math.isfinite(total) and max(map(len, objects), default=0) <= MAX_FIELDS
    return False


def flatten(nested: dict[Any, Any]) -> Features:
    """Dotted names, without null and NaN. Raises a ValueError that holds the advice."""
    flat: Features = {}
    for name, value in nested.items():
        _add(flat, str(name), value, 1)
    return flat


def _add(flat: Features, name: str, value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if len(name) > MAX_PREFIX_CHARACTERS:
            raise ValueError(f"expected names of at most {MAX_PREFIX_CHARACTERS:,} characters")
        for key, inner in (value if isinstance(value, dict) else _by_name(value)).items():
            _add(flat, f"{name}.{key}", inner, depth + 1)
    elif value is not None and value == value:
        if not (isinstance(value, str) or is_finite(value)):
            raise ValueError(f"expected {name[:60]!r} to be text, a finite number or a boolean")
        if name in flat:
            raise ValueError(f"two fields would both be named {name[:60]!r}; rename one")
        if len(flat) == MAX_FIELDS:
            raise ValueError(f"expected at most {MAX_FIELDS:,} fields")
        flat[name] = value


def _by_name(items: list[Any]) -> dict[Any, Any]:
    """Personalizer spreads one namespace over a list of objects. Other lists go by position."""
    if all(isinstance(item, dict) for item in items):
        # Arrow gives every object of a list the keys of all of them, with nulls.
        pairs = [pair for item in items for pair in item.items() if pair[1] is not None]
        if len(merged := dict(pairs)) == len(pairs):
            return merged
    return dict(enumerate(items))


def is_finite(value: Any) -> bool:
    try:
        return isinstance(value, int | float) and math.isfinite(value)
    except OverflowError:
        return False
