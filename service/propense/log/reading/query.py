"""What a caller wants from a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from propense.domain.errors import LogError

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
DOCUMENT_FIELDS = ("context", "arm_features")
# Starts the key of a context column among the fields.
CONTEXT_PREFIX = "context:"

_NAMES_SHOWN = 30
_NEEDED_BY = {"timestamp": " by --since and --until", "experiment": " by --experiment"}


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
    # Only the rows that had a challenger, which must all be of one trial.
    challenged: bool = False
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

    def name_of(self, field: str) -> str:
        return self.columns.get(field, field)

    def wants(self, field: str) -> bool:
        return field in self.fields and self.name_of(field) != ""

    def needs(self, field: str) -> bool:
        if field == "timestamp":
            return self.filters_by_time
        return self.experiment is not None if field == "experiment" else field in REQUIRED_FIELDS


def way_out(field: str) -> str:
    """How a message about this field ends, if the user can do without the field."""
    if field.startswith(CONTEXT_PREFIX):
        return ". Or leave the column out of --context"
    return f". Or pass --column {field}= to ignore it" if field in OPTIONAL_FIELDS else ""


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
