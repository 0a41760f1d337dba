"""Summaries of a stretch of log, which add up to the summary of the whole."""

import copy
import io
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Self, TypeVar

import numpy as np

T = TypeVar("T")

_add: Callable[[Any, Any], Any] = operator.iadd


@dataclass
class Summable:
    """A dataclass whose fields are sums, unless `merged` says otherwise.

    In `a + b`, `a` is of the earlier rows.
    """

    def __iadd__(self, later: Self) -> Self:
        for one in fields(self):
            merge = one.metadata.get("merge", _add)
            setattr(self, one.name, merge(getattr(self, one.name), getattr(later, one.name)))
        return self

    def __add__(self, later: Self) -> Self:
        return copy.deepcopy(self).__iadd__(copy.deepcopy(later))


def merged(merge: Callable[[Any, Any], Any], start: Callable[[], T]) -> T:
    """A field that starts as `start()`, and that `merge` combines."""
    return field(default_factory=start, metadata={"merge": merge})


def zeros(*shape: int) -> Any:
    return field(default_factory=lambda: np.zeros(shape))


def latest(earlier: T, later: T) -> T:
    return later


def by_key(earlier: dict[Any, T], later: dict[Any, T]) -> dict[Any, T]:
    for key, value in later.items():
        earlier[key] = _add(earlier[key], value) if key in earlier else value
    return earlier


def by_place(earlier: list[T], later: list[T]) -> list[T]:
    return [_add(*pair) for pair in zip(earlier, later, strict=True)]


def padded_sum(earlier: Any, later: Any) -> Any:
    """The sum of two arrays, of which one may stop short along the last axis."""
    short, long = sorted((earlier, later), key=lambda array: array.shape[-1])
    long[..., : short.shape[-1]] += short
    return long


def pack(summary: Any) -> bytes:
    """Nested dataclasses of numbers and arrays as an .npz file, with each named by its path."""
    buffer = io.BytesIO()
    arrays: Any = {path: getattr(owner, name) for path, owner, name in _leaves(summary)}
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def unpack(packed: bytes, empty: T) -> T:
    """Fills `empty` from what `pack` made of its kind. A field that was added since stays empty."""
    with np.load(io.BytesIO(packed)) as arrays:
        for path, owner, name in _leaves(empty):
            if (array := arrays.get(path)) is not None:
                setattr(owner, name, array if array.ndim else array.item())
    return empty


def _leaves(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    for one in fields(owner):
        if is_dataclass(value := getattr(owner, one.name)):
            yield from _leaves(value, f"{prefix}{one.name}.")
        else:
            yield prefix + one.name, owner, one.name
