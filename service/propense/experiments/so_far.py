"""How a trial with a long window stands before its decisions have closed."""

import math
from collections.abc import Mapping
from operator import attrgetter

import numpy as np

from propense.domain.decision import REWARD, Side
from propense.domain.verdict import Lift, OutcomeSoFar, SoFar
from propense.evaluation.intervals.mixture import sequence_reach
from propense.store.experiments.versions import Stretch, first_alike
from propense.store.redis.link import Link
from propense.store.verdicts.standing import SumsSoFar, read_standing
from propense.store.verdicts.trials import LiveTrial

_SHORT_WINDOW_S = 600
_SIDES: tuple[Side, ...] = "champion", "challenger"
_LEAST_OUTCOMES = 15  # on each side, in effect, for a normal interval

_Standing = Mapping[tuple[int, Side, str], SumsSoFar]


async def standing_so_far(link: Link, name: str, trial: LiveTrial) -> SoFar | None:
    config, first = trial.live.config, trial.since_version
    if config.longest_window_s <= _SHORT_WINDOW_S:
        return None
    standing, blanks = await read_standing(link, name), config.blank_values
    if (reward := outcome_so_far(standing, first, REWARD, blanks[REWARD])) is None:
        return None
    known = Stretch(since_version=first, through_version=first)
    since = await first_alike(link, name, trial.live, known, attrgetter("metrics_json"))
    metrics = {one: outcome_so_far(standing, since, one, blanks[one]) for one in config.metrics}
    champion, challenger = (
        sum(
            sums.draws
            for (version, its, _), sums in standing.items()
            if version >= first and its == side
        )
        for side in _SIDES
    )
    return SoFar(
        champion_draws=round(champion),
        challenger_draws=round(challenger),
        reward=reward,
        metrics={metric: one for metric, one in metrics.items() if one},
    )


def outcome_so_far(standing: _Standing, since: int, name: str, blank: float) -> OutcomeSoFar | None:
    """Compares the sides within each version, whose draws are of the same ages on both.

    Otherwise a share that was raised would set the challenger's young draws against older ones.
    """
    strata = [
        [
            (
                standing[version, side, REWARD].draws,
                *standing.get((version, side, name), SumsSoFar())[1:],
            )
            for side in _SIDES
        ]
        for version in {version for version, _, _ in standing if version >= since}
        if all(standing.get((version, side, REWARD), SumsSoFar()).draws for side in _SIDES)
    ]
    if not strata:
        return None
    draws, totals, squares = np.array(strata).transpose(2, 0, 1)
    weights = 1 / (1 / draws).sum(1)
    weights /= weights.sum()
    means = weights @ (totals / draws)
    # A version with one draw on a side shows no spread, so its whole square stands for that.
    spreads = (squares - (draws > 1) * totals**2 / draws) / np.maximum(draws - 1, 1)
    error = math.sqrt(max((weights**2 @ (spreads / draws)).sum(), 0.0))
    gain = None
    if (totals.sum(0) ** 2 > _LEAST_OUTCOMES * squares.sum(0)).all():
        value, reach = means[1] - means[0], sequence_reach(0.05, draws.sum()) * error
        gain = Lift(value=value, low=value - reach, high=value + reach)
    return OutcomeSoFar(champion=blank + means[0], challenger=blank + means[1], gain=gain)
