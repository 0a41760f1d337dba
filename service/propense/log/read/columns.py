"""Which of a file's columns hold the fields that a query wants."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from propense.domain.errors import LogError
from propense.log.format import FORMAT_1_COLUMNS, SCHEMA
from propense.log.read.header import feature_columns, find_column, fold, require_column
from propense.log.read.query import (
    CONTEXT_PREFIX,
    FIELDS,
    OF_DRAWS,
    OF_STAYS,
    OPTIONAL_FIELDS,
    PROBABILITY_PREFIX,
    Query,
)

# Only our own log has these columns, so any of them marks an export of it.
_OURS_ALONE = (OF_DRAWS | OF_STAYS | {"policy_parameters"}) - {
    "rewarded",
    "raw_reward",
    "prior",
    "caps",
}
_TRIAL_COLUMNS = (
    "challenger",
    "challenger_model",
    "policy",
    "policy_parameters",
    "model",
    "version",
)


def choose_columns(
    source: str, header: Sequence[str], query: Query, experiment: str | None, own: bool = False
) -> dict[str, str]:
    """From each field to be read to its name in `header`.

    `experiment` is that of the whole file, if known. `own` says that Propense wrote the file.
    """

    def require(field: str, reason: str = "") -> str:
        reason += f"; if it has another name, pass --column {field}=NAME"
        if field == "propensity":
            reason += ", and if the split was fixed, state it with --propensity"
        return require_column(source, header, query.name_of(field), reason)

    for mapped, name in query.columns.items():
        if name:
            require_column(source, header, name, f", which --column {mapped}={name} asks for")
    chosen = {field: require(field) for field in query.required}
    for name in map(query.name_of, ("propensity", "probabilities") if query.split else ()):
        if name and find_column(source, header, name):
            raise LogError(f"{source} records its own {name}, so leave out --propensity")
    if query.challenged:
        reason = ", so it cannot compare a champion and a challenger; only Propense's log can"
        chosen |= {name: require_column(source, header, name, reason) for name in _TRIAL_COLUMNS}
    for name in query.probability_columns:
        reason = f", which the policy column:{name} needs"
        chosen[PROBABILITY_PREFIX + name] = require_column(source, header, name, reason)
    if query.filters_by_time:
        chosen["timestamp"] = require("timestamp", ", which --since and --until need")
    if query.experiment is not None and not experiment:
        chosen["experiment"] = require("experiment", ", which --experiment needs")

    if find_column(source, header, "stay_reward") and query.name_of("source"):
        require("source", ", which tells a sticky unit's repeats from its draws")

    own = own or "policy_parameters" in map(fold, header)
    if query.metric:
        chosen |= _metric_columns(source, header, query.metric, own)
    if query.holdout and not own:
        chosen |= {name: require(name, ", which the holdout needs") for name in ("source", "unit")}
    if query.holdout and (version := find_column(source, header, "version")):
        chosen["version"] = version
    wanted = query.fields - {"experiment"} if experiment else query.fields | {"experiment"}
    if query.holdout:
        wanted |= {"unit"}
    if query.wants("probabilities"):
        wanted |= {"arms"}
    if not own and "floor" not in query.columns:
        wanted -= {"floor"}  # Elsewhere it is a storey, or the lowest bid.
    wanted |= {"source", "shown"} | ({"slot", "slot_features"} if "context" in wanted else set())
    wanted -= _foreign_names(header, query)
    if query.context_columns and "context" in wanted:
        for name in _context_columns(source, header, query, own):
            chosen[CONTEXT_PREFIX + name] = name
    for optional in OPTIONAL_FIELDS:
        name = query.name_of(optional)
        if optional in wanted and name and (found := find_column(source, header, name, optional)):
            chosen[optional] = found
    own_fields = query.own_fields if "source" in chosen else frozenset()
    own_fields |= {"challenger_method", "metric_definitions"} if query.challenged else set()
    chosen |= {name: found for name in own_fields if (found := find_column(source, header, name))}
    if "arms" not in chosen:
        chosen.pop("probabilities", None)
    return chosen


def _metric_columns(source: str, header: Sequence[str], name: str, own: bool) -> dict[str, str]:
    found = {f: find_column(source, header, f) for f in ("metrics", "metric_definitions")}
    if own or (found["metrics"] and not find_column(source, header, name)):
        return {field: column for field, column in found.items() if column}
    return {"metric": require_column(source, header, name, ", which --metric asks for")}


def _foreign_names(header: Sequence[str], query: Query) -> set[str]:
    """The columns that format 2 added, and that this log may use for something else."""
    names = set(map(fold, header))
    is_ours = "source" in names and ({"slot", "shown"} <= names or bool(names & _OURS_ALONE))
    if is_ours and not {"source", "shown"} & _taken(query):
        return set()
    foreign = set(SCHEMA.names[len(FORMAT_1_COLUMNS) :]).difference(query.columns)
    is_context = any(_matches("slot", pattern) for pattern in query.context_columns)
    if "decision_id" in names and not is_context and "slot" not in _taken(query):
        foreign.discard("slot")
    return foreign


def _taken(query: Query) -> set[str]:
    """The names of columns that the user has given to fields of other names."""
    return {fold(name) for field, name in query.columns.items() if fold(name) != field}


def _context_columns(source: str, header: Sequence[str], query: Query, own: bool) -> list[str]:
    # From the folded name of each column that cannot be context to what it holds.
    known = [*FIELDS, *SCHEMA.names] if own else [f for f in FIELDS if f != "floor"]
    foreign = _foreign_names(header, query)
    reserved = {field: f"the field {field}" for field in known if field not in foreign}
    reserved |= {fold(name): "a policy's probabilities" for name in query.probability_columns}
    reserved |= {fold(query.metric): "the metric"} if query.metric else {}
    reserved |= {fold(name): f"the field {f}" for f, name in query.columns.items() if name}
    eligible = [name for name in feature_columns(header) if fold(name) not in reserved]
    picked: set[str] = set()
    for pattern in query.context_columns:
        named = find_column(source, header, pattern)
        if named and fold(named) in reserved:
            raise LogError(
                f"{source}: --context cannot take the column {named!r}, which holds "
                f"{reserved[fold(named)]}; the log's own fields could leak the outcome to "
                "a policy, so name only what was known before the decision"
            )
        matches = [named] if named else [name for name in eligible if _matches(name, pattern)]
        if not matches:
            require_column(source, header, pattern, " that --context can take")
        picked.update(find_column(source, header, name) or name for name in matches)
    return [name for name in header if name in picked]


def _matches(name: str, pattern: str) -> bool:
    # Folding the pattern would turn a range such as [0-9] into other characters.
    return any(fnmatchcase(form, pattern.casefold()) for form in (name.casefold(), fold(name)))
