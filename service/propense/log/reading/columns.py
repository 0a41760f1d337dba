"""Finds the columns that hold what a query asks for."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from propense.domain.errors import LogError
from propense.log.format import SCHEMA
from propense.log.reading.query import (
    CONTEXT_PREFIX,
    FIELDS,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    Query,
    fold,
    listing,
    probability_key,
    way_out,
)

# What pandas calls an index that has no name.
ROW_NUMBERS = ("__index_level_", "Unnamed: ")
_TRIAL_COLUMNS = (
    "challenger",
    "challenger_model",
    "policy",
    "policy_parameters",
    "model",
    "version",
)


def choose_columns(
    source: str,
    header: Sequence[str],
    query: Query,
    *,
    experiment_known: bool,
    own_format: bool = False,
) -> dict[str, str]:
    """From each field to be read to its name in `header`."""

    def require(name: str, reason: str) -> str:
        column = find_column(source, header, name)
        if column is None:
            raise _absent(source, header, name, reason)
        return column

    def require_field(field: str, reason: str = "") -> str:
        return require(
            query.name_of(field), f"{reason}; if it has another name, pass --column {field}=NAME"
        )

    for mapped, name in query.columns.items():
        if name:
            require(name, f", which --column {mapped}={name} asks for")
    chosen = {field: require_field(field) for field in REQUIRED_FIELDS}
    if query.challenged:
        reason = ", so it cannot compare a champion and a challenger; only Propense's log can"
        chosen |= {name: require(name, reason) for name in _TRIAL_COLUMNS}
    for name in query.probability_columns:
        chosen[probability_key(name)] = require(name, f", which the policy column:{name} needs")
    if query.filters_by_time:
        chosen["timestamp"] = require_field("timestamp", ", which --since and --until need")
    if query.experiment is not None and not experiment_known:
        chosen["experiment"] = require_field("experiment", ", which --experiment needs")

    own_format = own_format or "policy_parameters" in map(fold, header)
    wanted = set(query.fields) - {"experiment"}
    if query.wants("probabilities"):
        wanted.add("arms")
    if not experiment_known:
        wanted.add("experiment")
    if not own_format and "floor" not in query.columns:
        wanted.discard("floor")  # Elsewhere it is a storey, or the lowest bid.
    if query.context_columns and "context" in wanted:
        wanted.remove("context")
        for name in _context_columns(source, header, query, _reserved(query, own_format)):
            chosen[CONTEXT_PREFIX + name] = name
    for optional in OPTIONAL_FIELDS:
        name = query.name_of(optional)
        if optional in wanted and name and (found := find_column(source, header, name, optional)):
            chosen[optional] = found
    if "arms" not in chosen:
        chosen.pop("probabilities", None)
    return chosen


def find_column(source: str, header: Sequence[str], name: str, field: str = "") -> str | None:
    matches = [column for column in header if column == name] or [
        column for column in header if fold(column) == fold(name)
    ]
    if len(matches) > 1:
        raise LogError(
            f"{source}: more than one column is named {name!r} ({listing(matches)}); "
            f"rename or delete all but one{way_out(field)}"
        )
    return matches[0] if matches else None


def _absent(source: str, header: Sequence[str], name: str, reason: str) -> LogError:
    return LogError(f"{source} has no column {name!r}{reason}. Its columns are: {listing(header)}")


def _reserved(query: Query, own_format: bool) -> dict[str, str]:
    """From the folded name of each column that cannot be context to what it holds."""
    known = [*FIELDS, *SCHEMA.names] if own_format else [f for f in FIELDS if f != "floor"]
    reserved = {field: f"the field {field}" for field in known}
    reserved |= {fold(name): "a policy's probabilities" for name in query.probability_columns}
    return reserved | {fold(name): f"the field {f}" for f, name in query.columns.items() if name}


def _context_columns(
    source: str, header: Sequence[str], query: Query, reserved: Mapping[str, str]
) -> list[str]:
    eligible = [
        name
        for name in header
        if name and fold(name) not in reserved and not name.startswith(ROW_NUMBERS)
    ]
    picked: set[str] = set()
    for pattern in query.context_columns:
        if named := find_column(source, header, pattern):
            if fold(named) in reserved:
                raise LogError(
                    f"{source}: --context cannot take the column {named!r}, which holds "
                    f"{reserved[fold(named)]}; the log's own fields could leak the outcome to "
                    "a policy, so name only what was known before the decision"
                )
            matches = [named]
        else:
            # Folding the pattern would turn a range such as [0-9] into other characters.
            matches = [
                name
                for name in eligible
                if any(
                    fnmatchcase(form, pattern.casefold()) for form in (name.casefold(), fold(name))
                )
            ]
        if not matches:
            raise _absent(source, header, pattern, " that --context can take")
        picked.update(find_column(source, header, name) or name for name in matches)
    return [name for name in header if name in picked]
