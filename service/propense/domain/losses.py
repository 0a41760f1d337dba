"""Rewards and metric values that did not count in full, and what putting them back would do."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from propense.domain.decision import Side
from propense.domain.verdict import Lift, LostCounts, Verdict, verdict_on

Kind = Literal["late", "refused", "clipped"]

_REACH = 3.0  # about how many standard errors an interval that holds at every look reaches
_MOST_STILL_TO_COME = 4.0  # the late values that are expected in all, for each that has come


class LostValues(NamedTuple):
    """The values of one outcome that one group of one version's decisions lost in one way."""

    version: int
    side: Side
    has_unit: bool
    kind: Kind
    metric: str  # or REWARD
    values: float  # how many. It is an estimate where only a sample of keys is kept
    total: float  # that they would have added
    squares: float
    lateness_s: float  # after their windows closed, in all
    last_at_s: float
    window_s: float


class PutBack(NamedTuple):
    """What lost values would add to a difference of means, and to its variance."""

    shift: float = 0.0
    variance: float = 0.0

    def plus(self, other: "PutBack") -> "PutBack":
        return PutBack(self.shift + other.shift, self.variance + other.variance)

    def moved(self, lift: Lift) -> Lift:
        """The lift as it would be with the values put back."""
        if lift.value is None or self == PutBack():
            return lift
        noise, centre = _REACH * math.sqrt(max(self.variance, 0.0)), lift.value + self.shift
        below, above = (math.hypot(lift.value - end, noise) for end in (lift.low, lift.high))
        return Lift(value=centre, low=centre - below, high=centre + above)

    def changes(self, verdict: Verdict, lift: Lift, width: float, lower_is_better: bool) -> bool:
        """Whether the values would change a verdict that was given on this lift."""
        moved = self.moved(lift)
        other = verdict_on(moved.low, moved.high, width, lower_is_better)
        return verdict not in (other, "not_estimable")


def put_back(
    losses: Sequence[LostValues],
    weight_of: Callable[[LostValues], float],
    span_s: tuple[float, float],
) -> PutBack:
    """The effect of these losses on decisions that were made over this span.

    `weight_of` gives what one more unit of reward for a loss's group adds to the difference.
    """
    found, (first_s, last_s) = PutBack(), span_s
    heard_through_s = max([last_s, *(one.last_at_s - one.window_s for one in losses)])
    for loss in losses:
        weight = weight_of(loss)
        if loss.kind == "late" and last_s > first_s:
            # Those of the latest decisions have yet to come.
            due_s = heard_through_s - loss.lateness_s / loss.values - first_s
            weight /= min(max(due_s / (last_s - first_s), 1 / _MOST_STILL_TO_COME), 1.0)
        found = found.plus(PutBack(weight * loss.total, weight**2 * loss.squares))
    return found


def counts_of(losses: Iterable[LostValues]) -> LostCounts:
    counts: Counter[str] = Counter()
    for loss in losses:
        counts[loss.kind] += round(loss.values)
    return LostCounts(**counts)


_ADVICE = {
    "late": "raise reward_window_s",
    "refused": "widen the range or mend the requests",
    "clipped": "widen the range",
}


def why_withheld(groups: dict[str, LostCounts], moved: Lift, what: str = "the lift") -> str:
    """The reason for a verdict that is withheld, given what each named group lost."""
    counts = {group: {kind: n for kind, n in one if n} for group, one in groups.items()}
    told = "; ".join(
        f"{group} had {', '.join(f'{n:,} {kind}' for kind, n in some.items()) or 'none'}"
        for group, some in counts.items()
    )
    advice = [text for kind, text in _ADVICE.items() if any(kind in c for c in counts.values())]
    return (
        f"Lost values could change the verdict: {told}. With them, {what} would be from "
        f"{moved.low:+.3g} to {moved.high:+.3g}. To count them, {', and '.join(advice)}."
    )
