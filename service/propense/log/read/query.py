"""What a caller wants from a log, and which of a file's columns hold it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from propense.domain.errors import LogError
from propense.log.read.split import Split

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
OF_DRAWS = frozenset(
    {"drawn_by", "sticky_s", "holdout_share", "raw_reward", "prior", "entry_prior", "caps"}
)
OF_STAYS = frozenset({"draw_id", "stay_reward", "stay_metrics", "raw_reward", "rewarded"})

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
    # Names or shell-style patterns of columns to add to the context.
    context_columns: tuple[str, ...] = ()
    # The propensities of a log that records none.
    split: Split | None = None
    # Whether arms that look alike, such as `bold` and `BOLD`, are known to differ.
    distinct_arms: bool = False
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
        # `weight` has no column, and is always given where a format has it.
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
        if self.split and "propensity" in self.columns:
            raise LogError("--propensity and --column propensity=NAME both give it; keep one")
        if self.since and self.until and self.since >= self.until:
            raise LogError(f"--since ({self.since}) must be earlier than --until ({self.until})")

    @property
    def required(self) -> list[str]:
        """The fields that every file must have."""
        return [name for name in REQUIRED_FIELDS if not (self.split and name == "propensity")]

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


def how_to_ignore(field: str) -> str:
    """The end of an error message that says how to ignore a field, or "" if it is required."""
    if field.startswith(CONTEXT_PREFIX):
        return ". Or leave the column out of --context"
    return f". Or pass --column {field}= to ignore it" if field in OPTIONAL_FIELDS else ""
