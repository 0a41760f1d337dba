"""From an interval to a verdict, and the words for it."""

from dataclasses import dataclass

from propense.evaluation.results import Estimate, IntervalKind, Verdict


@dataclass(frozen=True)
class Terms:
    """What every interval of one evaluation shares."""

    reward_range: tuple[float, float]
    alpha: float  # for one candidate
    kind: IntervalKind

    def value(self, point: float | None, bounds: tuple[float, float]) -> Estimate:
        """An estimate of a policy's value. `bounds` are scaled to [0, 1], and `point` is not."""
        low, high = self.reward_range
        return self._around(point, *(low + (high - low) * bound for bound in bounds), low, high)

    def lift(self, point: float | None, bounds: tuple[float, float]) -> Estimate:
        width = self.reward_range[1] - self.reward_range[0]
        return self._around(point, width * bounds[0], width * bounds[1], -width, width)

    def _around(self, point: float | None, *edges: float) -> Estimate:
        """An interval widened to reach the point, but never past what is possible."""
        low, high, least, most = edges
        held = [low, high] if point is None else [low, high, point]
        return Estimate(point, max(min(held), least), min(max(held), most), self.kind)


def verdict_of(lift: Estimate, obstacle: str | None) -> Verdict:
    if obstacle or lift.value is None:
        return "not_estimable"
    if lift.low > 0:
        return "better"
    return "worse" if lift.high < 0 else "undecided"


def reason_for(verdict: Verdict, lift: Estimate, more_rows: int | None) -> str:
    if verdict == "better":
        return f"It earns at least {lift.low:.3g} more per decision than the logged policy."
    if verdict == "worse":
        return f"It earns at least {-lift.high:.3g} less per decision than the logged policy."
    span = f"Its lift could be anywhere from {lift.low:+.3g} to {lift.high:+.3g}."
    if more_rows is None:
        return f"{span} The estimate is too near zero to say how much traffic would settle it."
    return f"{span} If the estimate holds, about {more_rows:,} more decisions would settle it."
