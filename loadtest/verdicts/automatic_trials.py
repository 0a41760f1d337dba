"""Plays automatic trials and holdouts whose truth is known, and looks at them continuously.

The rows are simulated, and go through the sums, findings and steps that the service uses.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise, product
from typing import TypeVar

import numpy as np
import scipy
import typer

from loadtest.verdicts.shoppers import REVENUE_RANGE, Values, Visits, World
from propense.domain.experiment import ExperimentConfig
from propense.domain.findings import Measure
from propense.domain.losses import LostValues
from propense.evaluation.live.running import RunningHoldout, RunningTrial
from propense.evaluation.pipeline.scoring import Candidate, score
from propense.evaluation.pipeline.survey import Span
from propense.evaluation.results import Terms
from propense.evaluation.targets.contestant import ContestantTarget
from propense.experiments.verdicts import verdict_of
from propense.store.experiments.versions import Version
from propense.store.verdicts.trials import LiveTrial, TrialRecord
from propense_policies.arrays import Floats, Ints

T = TypeVar("T")

app = typer.Typer()

LIFT, POWER, MARGIN = 0.2, 0.9, 0.1
WORLDS = [World(*switches) for switches in product((False, True), repeat=len(World._fields))]
_Z = float(scipy.special.ndtri(0.975))
# In units, as time is: how soon they come back, and how late a late value is.
_GAP, _LATENESS = 2_000, 100
_LONGEST, _FIRST_LOOK = 3.0, 0.03  # as multiples of the traffic that the z-test needs
_PILOTS, _PILOT_UNITS = 30, 60_000


def _each(run: Callable[[int], T], count: int, pool: ProcessPoolExecutor, label: str) -> list[T]:
    results = pool.map(run, range(count), chunksize=5)
    with typer.progressbar(results, count, label, file=sys.stderr) as bar:
        return list(bar)


def _looks(first: float, last: float, growth: float) -> Floats:
    return np.geomspace(first, last, round(np.log(last / first) / np.log1p(growth)) + 1)


def _config(world: World, share: float) -> ExperimentConfig:
    """Default settings, but that a sticky trial need not run for a week."""
    challenger = {"policy": {"type": "fixed", "arm": "b"}, "share": share, "automatic": True}
    fields = {"arms": ["a", "b"], "challenger": challenger | {"min_duration_s": 0}}
    fields |= {"reward_window_s": 1, "sticky_s": 1e9 if world.sticky else None}
    fields |= {"metrics": {"guardrail": {"guardrail": True, "aggregation": "first"}}}
    if world.revenue:
        fields |= {"reward_range": REVENUE_RANGE, "reward_aggregation": "sum"}
    return ExperimentConfig().with_fields(fields)


class _Counting:
    """One outcome of one run, as the archiver counts it."""

    def __init__(self, world: World, visits: Visits, outcome: Measure, share: float) -> None:
        self.running = RunningTrial(first_version=1)
        self._world, self._visits, self._outcome, self._share = world, visits, outcome, share
        self._values = visits.guardrail if outcome.name else visits.reward
        self._changes = visits.changes(self._values, world.revenue and not outcome.name)
        late = [self._values.late * (visits.side == side) for side in (0, 1)]
        self._late = np.cumsum([[one > 0, one, one**2] for one in late], axis=2)

    def add(self, rows: Ints) -> None:
        running, visits, bounds = self.running, self._visits, self._outcome.terms.range
        draws = rows[visits.draw[rows] == rows]
        if len(draws):
            block = visits.block(draws, self._values, self._world, self._share, bounds[1])
            needs_bets = bounds == (0, 1) and not self._world.sticky
            terms = Terms(bounds, 0.05, "anytime-valid", "exact" if needs_bets else "asymptotic")
            scored = [ContestantTarget("challenger")], [Candidate(running.tally)]
            score([block], *scored, terms, running.model, running.schedule)
            running.times += Span(*(1e6 * visits.time[draws[[0, -1]]]))
        if self._world.sticky:
            weights = visits.side / self._share
            running.tally.stays.add_draws(
                weights[draws], np.zeros(len(weights[draws])), self._share, 1 + self._world.slots
            )
            running.tally.stays.revise(
                weights[rows], np.zeros(len(weights[rows])), *(one[rows] for one in self._changes)
            )

    def losses(self, now: float) -> Iterator[LostValues]:
        come = int(self._visits.time.searchsorted(now - _LATENESS))
        for side, sums in zip(("champion", "challenger"), self._late, strict=True):
            count, total, squares = sums[:, come - 1].tolist()
            if come and count:
                where = 1, side, True, "late", self._outcome.name
                yield LostValues(*where, count, total, squares, count * _LATENESS, now + 1, 1)


def trial(
    world: World, share: float, lift: float, looks: Floats, seed: int
) -> tuple[bool, str, float]:
    """Whether the reward ever got a verdict, the first automatic step, and when that came."""
    visits = Visits.of(world, round(looks[-1]), share, lift, _GAP, seed)
    live = LiveTrial(Version(1, 0, "", config := _config(world, share)), 1, [None, None], None)
    assert config.challenger is not None
    outcomes, guardrails = live.outcomes, live.guardrails
    counting = {name: _Counting(world, visits, one, share) for name, one in outcomes.items()}
    methods = {
        name: config.challenger.method_for(one.terms.range) for name, one in outcomes.items()
    }
    record = TrialRecord(
        since_version=1,
        through_version=1,
        models=live.models,
        guardrails=guardrails,
        findings={},
        closed_through=datetime.now(UTC),
    )
    had_verdict, action, when = False, "", np.inf
    for now, ends in zip(looks, pairwise([0, *visits.time.searchsorted(looks)]), strict=True):
        for name, one in counting.items():
            one.add(np.arange(*ends))
            found = one.running.finding(methods[name], outcomes[name], projects=False)
            record.findings[name] = {methods[name]: found}
        losses = [loss for one in counting.values() for loss in one.losses(now)]
        verdict, step = verdict_of(live._replace(record=record), losses, now)
        had_verdict |= verdict.verdict in ("better", "worse")
        if step.action and not action:
            action, when = step.action, now
        if action and had_verdict:
            break
    return had_verdict, action, when


def z_scores(world: World, share: float, looks: Floats, seed: int) -> Floats:
    """At each look, the true z-scores of the reward's lift and of the guardrail's margin."""
    visits = Visits.of(world, round(looks[-1]), share, LIFT, _GAP, seed)
    ends, is_draw = visits.time.searchsorted(looks) - 1, visits.draw == np.arange(len(visits.draw))

    def z_score(values: Values, adds_up: bool, gap: float) -> Floats:
        terms = np.array([is_draw, *visits.changes(values, adds_up)])
        sides = (np.cumsum(terms * (visits.side == side), axis=1)[:, ends] for side in (0, 1))
        (old, of_old), (_, of_new) = (
            (total / n, (squares / n - (total / n) ** 2) / n) for n, total, squares in sides
        )
        return gap * old / np.sqrt(of_old + of_new)

    return np.array(
        [z_score(visits.reward, world.revenue, LIFT), z_score(visits.guardrail, False, MARGIN)]
    )


def _z_test_units(world: World, share: float, pool: ProcessPoolExecutor) -> float:
    """The units at which one look finds the reward better and the guardrail safe in 90% of runs."""
    looks = _looks(2_000, _PILOT_UNITS * 0.25 / (share * (1 - share)), 0.02)
    scores = np.mean(_each(partial(z_scores, world, share, looks), _PILOTS, pool, "z-test"), axis=0)
    return float(np.interp(POWER, scipy.special.ndtr(scores - _Z).prod(axis=0), looks))


def _visits_by(world: World, units: float) -> float:
    """The traffic by then, which outgrows the units while those are starting to come back."""
    return units + world.returning * 2 * (units - _GAP * -np.expm1(-units / _GAP))


@app.command()
def trials(
    runs: int = 200, share: float = 0.5, growth: float = 0.2, every: int = 1, processes: int = 2
) -> None:
    """In each world, how often an equal challenger gets a verdict, and how soon a better one wins.

    An equal one is looked at whenever the traffic has grown by --growth. --every N takes every
    Nth world.
    """
    columns = "World", "Equal: a verdict", "Equal: a step", "z-test's units", "Traffic ÷ z-test's"
    print(f"| {' | '.join(columns)} | Promoted within 2.5 |\n" + "|---" * 6 + "|", flush=True)
    with ProcessPoolExecutor(processes) as pool:
        for world in WORLDS[::every]:
            needed = _z_test_units(world, share, pool)
            evenly = needed * _looks(_FIRST_LOOK, _LONGEST, growth)
            # To time a promotion, the looks are closer where that comes, and fewer before.
            closely = needed * np.append(_looks(0.1, 1, 0.5)[:-1], _looks(1, _LONGEST, 0.03))
            equal = _each(partial(trial, world, share, 0.0, evenly), runs, pool, "equal")
            better = _each(partial(trial, world, share, LIFT, closely), runs, pool, "better")
            times = np.array([when if step == "promote" else 1e18 for _, step, when in better])
            ratios = _visits_by(world, times) / _visits_by(world, needed)
            figures = (
                ", ".join(name for name, is_on in world._asdict().items() if is_on) or "plain",
                f"{np.mean([had for had, _, _ in equal]):.1%}",
                f"{np.mean([bool(step) for _, step, _ in equal]):.1%}",
                f"{needed:,.0f}",
                f"{np.quantile(ratios, POWER, method='inverted_cdf'):.2f}",
                f"{np.mean(ratios <= 2.5):.1%}",
            )
            print(f"| {' | '.join(figures)} |", flush=True)


def holdout(world: World, share: float, lift: float, looks: Floats, seed: int) -> str:
    """The first verdict on the rest of the traffic, or "" if there is none."""
    visits = Visits.of(world, round(looks[-1]), 1 - share, lift, 10 * _GAP, seed)
    bounds, running = REVENUE_RANGE if world.revenue else (0.0, 1.0), RunningHoldout()
    for start, stop in pairwise([0, *visits.time.searchsorted(looks)]):
        block = visits.block(np.arange(start, stop), visits.reward, world, share, bounds[1])
        running.era.add(replace(block, position=1 - block.position))
        running.rows += len(block)
        if (verdict := running.verdict(share, bounds, 1, ()).verdict) in ("better", "worse"):
            return verdict
    return ""


@app.command()
def holdouts(
    runs: int = 200, units: int = 200_000, growth: float = 0.06, processes: int = 2
) -> None:
    """How often a policy that equals its holdout gets a verdict, and one that is 20% better."""
    print("| Reward | Held out | Equal: a verdict | Better: found so |\n" + "|---" * 4 + "|")
    with ProcessPoolExecutor(processes) as pool:
        for revenue, share in product((False, True), (0.05, 0.5)):
            # Each unit keeps its side, as it would a sticky arm.
            world, looks = (
                World(False, True, False, True, False, revenue),
                _looks(200, units, growth),
            )
            equal, better = (
                _each(partial(holdout, world, share, lift, looks), runs, pool, f"lift {lift}")
                for lift in (0.0, LIFT)
            )
            found = np.mean([one != "" for one in equal]), better.count("better") / runs
            reward = "revenue" if revenue else "clicks"
            print(f"| {reward} | {share:.0%} | {found[0]:.1%} | {found[1]:.1%} |", flush=True)


if __name__ == "__main__":
    app()
