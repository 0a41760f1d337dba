"""A context or an arm's features as flat fields, which is the form that every consumer reads.

An object's fields are named by path, as in `reader.age`, and null is absent. A list of text is
tags, and a list of numbers is a vector. Any other list is an object with its positions as names.
"""

import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from propense_policies.visits import Features

# Each field inside an object repeats its path, so a long one would multiply the object's size.
MAX_PATH = 1_000
MAX_CATEGORY_LENGTH = 256  # A contextual policy does not learn from longer text.
LONG_TEXT = "\0long"  # stands for any such text

_LARGEST = sys.float_info.max
_SCALARS = frozenset({str, bool, int, float})
_NUMBERS = frozenset({int, float})
_TEXT_OR_NULL = frozenset({str, type(None)})


class FieldLimits(NamedTuple):
    """How much one object may hold. The defaults are those for a log, which may be anyone's."""

    depth: int = 32
    fields: int = 10_000
    items: int = 10_000  # numbers in all, and tags in all
    name: float = math.inf
    text: float = math.inf
    nan_is_absent: bool = True  # as pandas means it


LOG_LIMITS = FieldLimits()


class FieldError(ValueError):
    """An object cannot be read as fields. `field` is the path of the one to blame."""

    def __init__(self, field: str, problem: str) -> None:
        self.field, self.problem = field if len(field) <= 200 else f"{field[:200]}...", problem
        super().__init__(f"in {self.field!r}, {problem}")


class Flattened(dict[str, Any]):
    """A nested object that keeps its fields, so that it is flattened only once. It is read-only."""

    __slots__ = ("fields",)

    def __init__(self, nested: Mapping[str, Any], limits: FieldLimits) -> None:
        self.update(nested)
        self.fields = flatten(nested, limits)

    @classmethod
    def joining(cls, checked: Mapping[str, Any], more: Features) -> "Flattened":
        """An object with those of some further fields that it does not have itself."""
        own, joined = fields_of(checked), cls.__new__(cls)
        joined.fields = {**more, **own}
        is_apart = len(joined.fields) == len(more) + len(own)
        joined.update(more if is_apart else {n: one for n, one in more.items() if n not in own})
        joined.update(checked)
        return joined


def _is_flat(nested: Mapping[str, Any]) -> bool:
    """Whether it has only text, numbers and booleans."""
    return _SCALARS.issuperset(map(type, nested.values()))


def fields_of(checked: Mapping[str, Any]) -> Features:
    """The fields of an object that `flatten` has accepted before. Quick if it is flat."""
    if type(checked) is Flattened:
        return checked.fields
    return checked if _is_flat(checked) else flatten(checked)


def flatten(nested: Mapping[Any, Any], limits: FieldLimits = LOG_LIMITS) -> Features:
    """The fields of any JSON object. Raises FieldError."""
    flattener = _Flattener(limits)
    flattener.add_all("", nested, 1)
    return flattener.flat


def by_position(fields: Features) -> dict[str, Any]:
    """The fields with one for each item of a list, as in `size.0`."""
    spread: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, list):
            spread.update((f"{name}.{place}", item) for place, item in enumerate(value))
        else:
            spread[name] = value
    return spread


def is_finite(value: Any) -> bool:
    try:
        return isinstance(value, int | float) and math.isfinite(value)
    except OverflowError:
        return False


class _Flattener:
    """Collects one object's fields in `flat`, and counts them against the limits."""

    def __init__(self, limits: FieldLimits) -> None:
        self.flat: dict[str, Any] = {}
        self._limits = limits
        self._room = {"fields": limits.fields, "numbers": limits.items, "tags": limits.items}

    def add_all(self, prefix: str, nested: Mapping[Any, Any], depth: int) -> None:
        limits = self._limits
        for key, value in nested.items():
            path = f"{prefix}{key}"
            if limits.name < math.inf and not 0 < len(path) - len(prefix) <= limits.name:
                raise FieldError(path, f"expected a name of 1 to {limits.name} characters")
            kind = type(value)
            if kind is bool or (kind is str and len(value) <= limits.text):
                self._keep(path, value)
            elif kind in _NUMBERS and -_LARGEST <= value <= _LARGEST:
                self._keep(path, value)
                self._use(path, "numbers", 1)
            elif isinstance(value, dict) and value:
                self._open(path, value, depth)
            elif isinstance(value, list):
                self._add_list(path, value, depth)
            elif value is None or value == {} or (value != value and limits.nan_is_absent):
                self._use(path, "fields", not limits.nan_is_absent)
            else:  # It is refused, unless it is of a subclass, as NumPy's values are.
                self._check(path, value)
                self._keep(path, value)

    def _add_list(self, path: str, items: list[Any], depth: int) -> None:
        kinds = set(map(type, items))
        if kinds <= _TEXT_OR_NULL:
            if tags := [tag for tag in items if tag is not None]:
                self._check(path, max(tags, key=len))
                self._use(path, "tags", len(tags))
                self._keep(path, tags)
            else:
                self._use(path, "fields", not self._limits.nan_is_absent)
        elif kinds <= _NUMBERS and _has_finite_sum(items):
            self._use(path, "numbers", len(items))
            self._keep(path, items)
        else:
            self._open(path, _by_name(items), depth)

    def _open(self, path: str, nested: Mapping[Any, Any], depth: int) -> None:
        if depth >= self._limits.depth:
            raise FieldError(path, f"expected at most {self._limits.depth} levels of nesting")
        if len(path) > MAX_PATH:
            raise FieldError(path, f"expected names of at most {MAX_PATH:,} characters")
        self.add_all(f"{path}.", nested, depth + 1)

    def _check(self, path: str, value: Any) -> None:
        if isinstance(value, str):
            if len(value) > self._limits.text:
                raise FieldError(path, f"expected text of at most {self._limits.text:,} characters")
        elif not is_finite(value):
            raise FieldError(path, "Input should be a finite number, a boolean, or text")

    def _keep(self, path: str, value: Any) -> None:
        if path in self.flat:
            raise FieldError(path, f"two fields would both be named {path[:60]!r}; rename one")
        self._use(path, "fields", 1)
        self.flat[path] = value

    def _use(self, path: str, what: str, count: int) -> None:
        self._room[what] -= count
        if self._room[what] < 0:
            most = self._limits.fields if what == "fields" else self._limits.items
            raise FieldError(path, f"expected at most {most:,} {what} in all")


def _has_finite_sum(numbers: list[Any]) -> bool:
    try:
        return math.isfinite(sum(numbers, 0.0))
    except OverflowError:
        return False


def _by_name(items: list[Any]) -> dict[Any, Any]:
    """A list's items by position, or by key where Personalizer spreads one object over it."""
    if all(isinstance(item, dict) for item in items):
        # Arrow gives every object of a list the keys of all of them, with nulls.
        pairs = [pair for item in items for pair in item.items() if pair[1] is not None]
        if pairs and len(merged := dict(pairs)) == len(pairs):
            return merged
    return dict(enumerate(items))
