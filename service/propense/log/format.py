"""The format of the decision log, whose columns are the fields of domain/decision.py.

docs/log-format.md describes it for users. Readers pass over columns that they do not know, so the
version must rise only for a change that an earlier release would misread.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from propense.domain.decision import (
    Decision,
    Doubles,
    JsonText,
    Offer,
    Outcome,
    Timestamp,
    field_types,
)
from propense.domain.errors import LogError
from propense.log.storage.locations import Location

FORMAT_VERSION = 3

# Keys of each file's Parquet metadata.
FORMAT_KEY = b"propense.format"
EXPERIMENT_KEY = b"propense.experiment"
CLOSED_THROUGH_KEY = b"propense.closed_through"
CATALOGUE_PREFIX = b"propense.catalogue."  # then a digest

# The underscore keeps these out of a dataset of the decisions.
EVENTS_FOLDER, OPEN_FOLDER, CATALOGUES_FOLDER = "_events", "_open", "_catalogues"

TIMESTAMP = pa.timestamp("us", tz="UTC")

_ARROW_TYPES: dict[object, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    JsonText: pa.string(),
    Timestamp: TIMESTAMP,
    Sequence[str]: pa.list_(pa.string()),
    Doubles: pa.list_(pa.float64()),
}
# The columns of format 1 keep their places, and any others follow. The experiment is a folder
# name and not a column: Arrow refuses a dataset that has it as both.
_FORMAT_1 = """decision_id timestamp policy version key context arms probabilities arm propensity
    reward rewarded arm_features policy_parameters floor reward_low reward_high closed_at model
    catalogue other_probability challenger challenger_model challenger_share champion_propensity
    challenger_propensity"""
FORMAT_1_COLUMNS = _FORMAT_1.split()

COLUMNS = {kind: field_types(kind, logged_only=True) for kind in (Decision, Offer, Outcome)}
_TYPES = {name: _ARROW_TYPES[hint] for some in COLUMNS.values() for name, hint in some.items()}
SCHEMA = pa.schema({name: _TYPES[name] for name in (*FORMAT_1_COLUMNS, *_TYPES)})
# Null unless a trained model or a challenger took part in the decision.
SPECIAL_COLUMNS = FORMAT_1_COLUMNS[FORMAT_1_COLUMNS.index("model") :]


def check_version(source: str, labels: Mapping[bytes, bytes]) -> None:
    """Refuses a file whose metadata names a later format."""
    version = labels.get(FORMAT_KEY)
    if version is not None and not (version.isdigit() and int(version) <= FORMAT_VERSION):
        raise LogError(
            f"{source} is in log format {version.decode(errors='replace')}, but this Propense "
            f"reads formats up to {FORMAT_VERSION}; upgrade Propense"
        )


def experiments_in(logs: Location) -> dict[str, Location]:
    """Each experiment's folder in a log."""
    folders = (name for name in sorted(logs.names()) if name.startswith("experiment="))
    return {name.partition("=")[2]: logs / name for name in folders}


def open_table(experiment: str) -> str:
    """The name of an experiment's open decisions among the tables, which no experiment can have."""
    return f"{OPEN_FOLDER}-{experiment}"


def tables_in(logs: Location) -> dict[str, Location]:
    """The folders of open decisions, of closed ones and of any events, in that order."""
    opened = {open_table(name): one for name, one in experiments_in(logs / OPEN_FOLDER).items()}
    events = {EVENTS_FOLDER: logs / EVENTS_FOLDER} if EVENTS_FOLDER in logs.names() else {}
    return opened | experiments_in(logs) | events


def to_table(
    decisions: Sequence[Decision], outcomes: Sequence[Outcome] | None, offers: Mapping[bytes, Offer]
) -> pa.Table:
    """A row for each decision. The text of the offers, which repeats, is dictionary-encoded."""
    places = {digest: place for place, digest in enumerate(offers)}
    offer_of = pa.array([places[decision.offer] for decision in decisions], pa.int32())
    columns = _columns(Decision, decisions) | (
        {} if outcomes is None else _columns(Outcome, outcomes)
    )
    for name, column in _columns(Offer, list(offers.values())).items():
        columns[name] = _encoded(column).take(offer_of)
    return pa.table({name: columns[name] for name in SCHEMA.names if name in columns})


def offer_in(table: pa.Table, row: int) -> Offer:
    """The offer of a row that `to_table` made."""
    fields: dict[str, Any] = {}
    for name in COLUMNS[Offer].keys() & table.column_names:
        cell: Any = table[name][row]
        value = cell.value if COLUMNS[Offer][name] == Timestamp else cell.as_py()
        fields[name] = value.encode() if value and COLUMNS[Offer][name] == JsonText else value
    return Offer(**fields)


def _columns(kind: Any, rows: Sequence[Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    fields = dict(zip(kind._fields, zip(*rows, strict=True), strict=False))
    for name, hint in COLUMNS[kind].items():
        values = fields[name] if name in fields else list(map(attrgetter(name), rows))
        if values and values[0] is None and values.count(None) == len(values):
            columns[name] = pa.nulls(len(values), SCHEMA.field(name).type)
        elif hint == Doubles:
            offsets = pa.array(np.cumsum([0, *map(len, values)]) // 8, pa.int32())
            doubles = pa.array(np.frombuffer(b"".join(values), "<f8"))
            columns[name] = pa.ListArray.from_arrays(offsets, doubles)
        else:
            columns[name] = pa.array(values, SCHEMA.field(name).type)
    return columns


def _encoded(column: Any) -> Any:
    if isinstance(column, pa.ListArray):
        return pa.ListArray.from_arrays(column.offsets, _encoded(column.flatten()))
    return column.dictionary_encode() if column.type == pa.string() else column
