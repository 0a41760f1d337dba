"""What a caller wants from a log, and which of the log's columns hold it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from propense.errors import LogError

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
)
FIELDS = REQUIRED_FIELDS + OPTIONAL_FIELDS

_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Query:
    # From a field to the log's name for it, or to "" for an optional field that is to be ignored.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The optional fields to decode. Asking for `probabilities` brings `arms` too.
    fields: frozenset[str] = frozenset()
    # Further columns to read, each of numbers in [0, 1].
    probability_columns: tuple[str, ...] = ()
    # Names or shell-style patterns of the columns that make up the context.
    context_columns: tuple[str, ...] = ()
    experiment: str | None = None
    # Both have a time zone. `since` is inclusive and `until` exclusive.
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        # Weights come unasked and from no column, but asking does no harm.
        for name in (*self.columns, *(self.fields - {"weight"})):
            if name not in FIELDS:
                raise LogError(
                    f"there is no field {name!r}; in --column FIELD=NAME, "
                    f"FIELD is one of {', '.join(FIELDS)}"
                )
        if self.since and self.until and self.since >= self.until:
            raise LogError(f"--since ({self.since}) must be earlier than --until ({self.until})")

    @property
    def filters_by_time(self) -> bool:
        return self.since is not None or self.until is not None

    def name_of(self, field: str) -> str:
        return self.columns.get(field, field)


def probability_key(name: str) -> str:
    """The key of a probability column among the fields, which it must not collide with."""
    return f"column:{name}"


def fold(name: str) -> str:
    """A column name without what typing changes: letter case and spacing."""
    return "_".join(name.casefold().replace("-", " ").split())


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN])
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown or "none"


def choose_columns(
    source: str, header: Sequence[str], query: Query, *, experiment_known: bool
) -> dict[str, str]:
    """From each field to be read to its name in `header`."""

    def find(name: str) -> str | None:
        matches = [column for column in header if column == name] or [
            column for column in header if fold(column) == fold(name)
        ]
        if len(matches) > 1:
            raise LogError(
                f"{source}: more than one column is named {name!r} ({listing(matches)}); "
                "rename or delete all but one"
            )
        return matches[0] if matches else None

    def require(name: str, reason: str) -> str:
        column = find(name)
        if column is None:
            raise LogError(
                f"{source} has no column {name!r}{reason}. Its columns are: {listing(header)}"
            )
        return column

    def require_field(field: str, reason: str = "") -> str:
        return require(
            query.name_of(field), f"{reason}; if it has another name, pass --column {field}=NAME"
        )

    for mapped, name in query.columns.items():
        require(name, f", which --column {mapped}={name} asks for")
    chosen = {field: require_field(field) for field in REQUIRED_FIELDS}
    for name in query.probability_columns:
        chosen[probability_key(name)] = require(name, f", which the policy column:{name} needs")
    if query.filters_by_time:
        chosen["timestamp"] = require_field("timestamp", ", which --since and --until need")
    if query.experiment is not None and not experiment_known:
        chosen["experiment"] = require_field("experiment", ", which --experiment needs")

    wanted = set(query.fields) - {"experiment"}
    if "probabilities" in wanted:
        wanted.add("arms")
    if not experiment_known:
        wanted.add("experiment")
    for optional in OPTIONAL_FIELDS:
        if optional in wanted and (found := find(query.name_of(optional))) is not None:
            chosen[optional] = found
    if "arms" not in chosen:
        chosen.pop("probabilities", None)
    return chosen
