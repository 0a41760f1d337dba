"""Reads multi-label data in the layout of Wiki10-31K. A row is a context and a label an item."""

import heapq
from pathlib import Path
from typing import NamedTuple

import numpy as np

from propense.domain.errors import SetupError
from propense.studies.two_stage.task import Task
from propense.studies.two_stage.text import at_line, number_within, read_text, whole_number
from propense_policies.arrays import Ints
from propense_policies.visits import Features, Item

# Every row is padded to the longest, and a Wiki10-31K row has hundreds of features.
FEATURES_PER_ROW = 64
_MAX_LABELS = 200_000
_MAX_VALUE = 1e30


class TaggedRows(NamedTuple):
    """The content of one file."""

    feature_count: int
    label_count: int
    features: list[Features]
    labels: list[Ints]


def read_multilabel(folder: Path) -> Task:
    train, test = read_rows(folder / "train.txt"), read_rows(folder / "test.txt")
    if (train.feature_count, train.label_count) != (test.feature_count, test.label_count):
        raise SetupError(
            f"{folder / 'test.txt'}, line 1: expected {train.feature_count} features and "
            f"{train.label_count} labels, as in train.txt"
        )
    return Task(
        f"{len(train.labels):,} training rows, {len(test.labels):,} test rows and "
        f"{train.label_count:,} labels.",
        [Item(str(label), {}) for label in range(train.label_count)],
        train.features + test.features,
        train.labels + test.labels,
        training_count=len(train.labels),
    )


def read_rows(path: Path) -> TaggedRows:
    header, *lines = read_text(path).removesuffix("\n").split("\n")
    with at_line(path, 1):
        if len(header.split()) != 3:
            raise ValueError(f"expected `rows features labels`, found {header[:40]!r}")
        row_count, feature_count, label_count = (whole_number("count", n) for n in header.split())
        if label_count > _MAX_LABELS:
            raise ValueError(f"{label_count:,} labels are more than the {_MAX_LABELS:,} allowed")
        # Within the count, a blank line is a row with neither labels nor features.
        while len(lines) > row_count and not lines[-1].strip():
            lines.pop()
        if len(lines) != row_count:
            raise ValueError(f"announces {row_count:,} rows, but {len(lines):,} lines follow")
    rows = TaggedRows(feature_count, label_count, [], [])
    for number, line in enumerate(lines, 2):
        with at_line(path, number):
            fields = line.split()
            listed = fields.pop(0).split(",") if fields and ":" not in fields[0] else []
            labels = [_index("label", label, label_count) for label in listed]
            rows.labels.append(np.unique(np.array(labels, np.int64)))
            rows.features.append(_largest_features(fields, feature_count))
    if not any(map(len, rows.labels)):
        raise SetupError(f"{path}: no row has a label")
    return rows


def _largest_features(fields: list[str], feature_count: int) -> Features:
    values: dict[int, float] = {}
    for field in fields:
        name, colon, value = field.partition(":")
        if not colon:
            raise ValueError(f"expected FEATURE:VALUE, found {field[:40]!r}")
        if (feature := _index("feature", name, feature_count)) in values:
            raise ValueError(f"feature {feature} comes twice")
        values[feature] = number_within("value", value, -_MAX_VALUE, _MAX_VALUE)
    kept = heapq.nlargest(FEATURES_PER_ROW, values, key=lambda feature: abs(values[feature]))
    return {str(feature): values[feature] for feature in kept}


def _index(what: str, text: str, count: int) -> int:
    if (index := whole_number(what, text)) >= count:
        raise ValueError(f"{what} {index} is not among the {count} of line 1, which start at 0")
    return index
