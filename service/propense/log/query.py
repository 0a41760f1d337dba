"""What a caller wants from a log, and which of a file's columns hold it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase

from propense.domain.errors import LogError
from propense.log.format import FORMAT_1_COLUMNS, SCHEMA

REQUIRED_FIELDS = ("arm", "propensity", "reward")
OPTIONAL_FIELDS = (
    "arms",
    "probabilities",
    "timestamp",
    "decision_id",
    "reward_low",
    "reward_high",
    "experiment",
    "context",
    "arm_features",
    "floor",
    "slot",
    "slot_features",
    "source",
    "shown",
    "unit",
)
FIELDS = REQUIRED_FIELDS + OPTIONAL_FIELDS
DOCUMENT_FIELDS = ("context", "arm_features", "slot_features")
# These start the keys of context columns and probability columns among the fields.
CONTEXT_PREFIX = "context:"
PROBABILITY_PREFIX = "column:"

# Columns of Propense's own log that say how its rows belong together. They have no other names.
OF_DRAWS = frozenset({"drawn_by", "sticky_s", "holdout_share", "raw_reward"})
OF_STAYS = frozenset({"draw_id", "stay_reward", "stay_metrics", "raw_reward", "rewarded"})

# One of these shows an export of our log for what it is, whichever columns were left out of it.
_OURS_ALONE = (OF_DRAWS | OF_STAYS | {"policy_parameters"}) - {"rewarded", "raw_reward"}
_TRIAL_COLUMNS = (
    "challenger",
    "challenger_model",
    "policy",
    "policy_parameters",
    "model",
    "version",
)
_NAMES_SHOWN = 30
_NEEDED_BY = {"timestamp": " by --since and --until", "experiment": " by --experiment"}


@dataclass(frozen=True)
class Query:
    """The rows and the fields to read from a log, and the log's names for those fields."""

    # From a field to the log's name for it, or to "" for an optional field that is to be ignored.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The optional fields to decode. Asking for `probabilities` brings `arms` too.
    fields: frozenset[str] = frozenset()
    # Further columns to read, each of numbers in [0, 1].
    probability_columns: tuple[str, ...] = ()
    # Names or shell-style patterns of the columns that make up the context.
    context_columns: tuple[str, ...] = ()
    experiment: str | None = None
    # Only the rows that had a challenger, which must all be of one trial.
    challenged: bool = False
    # Instead, the rows of every unit, whether it was held out or not.
    holdout: bool = False
    # Instead of the draws, the repeats of sticky units.
    repeats: bool = False
    joins_repeats: bool = True  # to their draws, so that each draw has its whole stay's outcome
    own_fields: frozenset[str] = frozenset()  # to decode, of OF_DRAWS and OF_STAYS
    # A further metric to read, or in someone else's log a column.
    metric: str | None = None
    # Both have a time zone. `since` is inclusive and `until` exclusive.
    since: datetime | None = None
    until: datetime | None = None
    # Also the rows that a live policy can learn from but no estimator can weigh, with their fields
    # named as live requests name them.
    to_teach: bool = False

    def __post_init__(self) -> None:
        # Weights come unasked and from no column, but asking does no harm.
        for name in (*self.columns, *(self.fields - {"weight"})):
            if name not in FIELDS:
                raise LogError(
                    f"there is no field {name!r}; in --column FIELD=NAME, "
                    f"FIELD is one of {', '.join(FIELDS)}"
                )
        for name, column in self.columns.items():
            if not column and self.needs(name):
                raise LogError(
                    f"--column {name}= would ignore a field that is needed"
                    f"{_NEEDED_BY.get(name, '')}; write --column {name}=NAME"
                )
        if self.context_columns and self.columns.get("context"):
            raise LogError("--context and --column context=NAME both give the context; keep one")
        if self.since and self.until and self.since >= self.until:
            raise LogError(f"--since ({self.since}) must be earlier than --until ({self.until})")

    @property
    def filters_by_time(self) -> bool:
        return self.since is not None or self.until is not None

    @property
    def by_unit(self) -> bool:
        """Whether a unit's rows may share one draw. Propense's own `drawn` rows never do."""
        return self.holdout or bool(self.columns.get("unit"))

    def name_of(self, field: str) -> str:
        return self.columns.get(field, field)

    def wants(self, field: str) -> bool:
        return field in self.fields and self.name_of(field) != ""

    def needs(self, field: str) -> bool:
        if field == "timestamp":
            return self.filters_by_time
        return self.experiment is not None if field == "experiment" else field in REQUIRED_FIELDS


def choose_columns(
    source: str, header: Sequence[str], query: Query, experiment: str | None, own: bool = False
) -> dict[str, str]:
    """From each field to be read to its name in `header`.

    `experiment` is that of the whole file, if known. `own` says that Propense wrote the file.
    """

    def require(field: str, reason: str = "") -> str:
        reason += f"; if it has another name, pass --column {field}=NAME"
        return require_column(source, header, query.name_of(field), reason)

    for mapped, name in query.columns.items():
        if name:
            require_column(source, header, name, f", which --column {mapped}={name} asks for")
    chosen = {field: require(field) for field in REQUIRED_FIELDS}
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
        wanted -= {"context"}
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


def find_column(source: str, header: Sequence[str], name: str, field: str = "") -> str | None:
    """The column of this name, or else the one that differs only in letter case and spacing."""
    matches = [column for column in header if column == name] or [
        column for column in header if fold(column) == fold(name)
    ]
    if len(matches) > 1:
        raise LogError(
            f"{source}: more than one column is named {name!r} ({listing(matches)}); "
            f"rename or delete all but one{how_to_ignore(field)}"
        )
    return matches[0] if matches else None


def require_column(source: str, header: Sequence[str], name: str, reason: str) -> str:
    if (column := find_column(source, header, name)) is None:
        columns = listing(header)
        raise LogError(f"{source} has no column {name!r}{reason}. Its columns are: {columns}")
    return column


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


def feature_columns(header: Sequence[str]) -> list[str]:
    """The columns that have a name, other than the one that pandas gives its row numbers."""
    return [
        name for name in header if name and not name.startswith(("__index_level_", "Unnamed: "))
    ]


def how_to_ignore(field: str) -> str:
    """The end of an error message that says how to ignore a field, or "" if it is required."""
    if field.startswith(CONTEXT_PREFIX):
        return ". Or leave the column out of --context"
    return f". Or pass --column {field}= to ignore it" if field in OPTIONAL_FIELDS else ""


def fold(name: str) -> str:
    """A column name in a form that ignores letter case, spaces and hyphens."""
    return "_".join(name.casefold().replace("-", " ").split())


def listing(names: Sequence[str]) -> str:
    """Names for a message, quoted and cut short if they are many."""
    shown = ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN])
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown or "none"
