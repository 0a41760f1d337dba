"""Personalizer's lists of feature objects, which its requests and its logs both have."""

from collections.abc import Iterable
from typing import Any


def merged_features(objects: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """One object with the features of all, less those whose names start with an underscore.

    A namespace may be spread over several objects, and a feature that recurs becomes a list.
    """
    merged: dict[str, Any] = {}
    repeated: dict[str, list[Any]] = {}
    for one in objects:
        for name, value in one.items():
            if value is None or name[:1] == "_":
                continue
            if name in merged:
                repeated.setdefault(name, [merged[name]]).append(value)
            else:
                merged[name] = merged_features([value]) if type(value) is dict else value
    for name, values in repeated.items():
        are_objects = all(type(value) is dict for value in values)
        merged[name] = merged_features(values) if are_objects else values
    return merged


def is_feature_list(value: Any) -> bool:
    return type(value) is list and {dict}.issuperset(map(type, value))
