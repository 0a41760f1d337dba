"""What a unit has done and has been shown, as fields of a context."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from propense.domain.attribution import IndexedVisit
from propense.domain.events import is_within

MOST_NAMES, MOST_ITEMS, MOST_VISITS = 32, 5, 10
_MOST_SHOWN = 64


class Habit(NamedTuple):
    """A unit's events of one name."""

    events: int
    total: float
    latest_us: float
    items: list[str]  # the latest first


# By a scope and a name, with a NUL between them.
Habits = dict[str, Habit]


def history_fields(
    experiment: str, of_ids: Iterable[Habits], visits: Sequence[IndexedVisit], now_us: int
) -> dict[str, Any]:
    """The fields for a person, given the habits of each of their ids. A stranger has none."""
    by_names: dict[tuple[str, ...], Habit] = {}
    for habits in of_ids:
        for label, habit in habits.items():
            if names := _field_names(label, experiment):
                by_names[names] = _joined(habit, by_names[names]) if names in by_names else habit
    fields: dict[str, Any] = {}
    for names, (events, total, latest_us, items) in by_names.items():
        fields[names[0]], fields[names[1]] = events, total
        fields[names[2]] = _age_s(latest_us, now_us)
        if items:
            fields[names[3]] = items
    if shown := [one for one in visits if one.is_shown][-MOST_VISITS:]:
        arms = dict.fromkeys(arm for one in reversed(shown) for arm in one.arms)
        fields["history.visits"] = len(shown)
        fields["history.visit_age_s"] = _age_s(shown[-1].decided_us, now_us)
        fields["history.shown"] = list(arms)[:_MOST_SHOWN]
        fields["history.last_shown"] = list(shown[-1].arms)
    return fields


def worth(experiment: str, of_ids: Iterable[Habits], multipliers: Mapping[str, float]) -> float:
    """What a person's events so far would have earned as rewards."""
    labelled = ((label.split("\0"), habit) for habits in of_ids for label, habit in habits.items())
    return sum(
        multipliers.get(name, 0.0) * habit.total
        for (scope, name), habit in labelled
        if is_within(scope, experiment)
    )


@lru_cache(maxsize=4096)
def _field_names(label: str, experiment: str) -> tuple[str, ...]:
    """Those of a habit, or none if its events are not for this experiment."""
    scope, _, name = label.partition("\0")
    parts = ("count", "total", "age_s", "items") if is_within(scope, experiment) else ()
    return tuple(f"history.{name}.{part}" for part in parts)


def _age_s(then_us: float, now_us: int) -> int:
    return int(now_us - then_us) // 1_000_000 if now_us > then_us else 0


def _joined(*habits: Habit) -> Habit:
    early, late = sorted(habits, key=lambda habit: habit.latest_us)
    items = list(dict.fromkeys(late.items + early.items))[:MOST_ITEMS]
    return Habit(early.events + late.events, early.total + late.total, late.latest_us, items)
