"""Simulated visitors to a trial whose truth is known, as the rows that its verdict is given."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.evaluation.pipeline.block import ArmCodes, Block
from propense_policies.arrays import Floats, Ints
from propense_policies.visits import VisitBatch

CLICK_RATE, GUARDRAIL_RATE = 0.15, 0.25  # for a visit of an average unit
REVENUE_RANGE = (0.0, 3000.0)
SHOWN, LATE = 0.7, 0.1  # the shares of deferred visits that are shown, and of values that are late
_RETURNS, _KEENNESS = 2.0, 2.0  # further visits on average, and the shape of the units' spread
# The share of a page's outcomes that its first slot earns, under each policy.
_FIRST_SLOT = np.array([0.7, 0.4])
_CODES = ArmCodes(["champion's", "challenger's"])


class World(NamedTuple):
    slots: bool
    sticky: bool
    deferred: bool
    returning: bool
    late: bool
    revenue: bool


@dataclass
class Values:
    """What each visit earned of one outcome."""

    counted: Floats
    late: Floats  # which came after the window
    slot: Ints


@dataclass
class Visits:
    """The visits that were shown, in time order. Time is counted in new units."""

    time: Floats
    unit: Ints
    draw: Ints  # the place of the visit that drew its arms, which may be itself
    side: Ints  # 1 for the challenger
    reward: Values
    guardrail: Values

    @classmethod
    def of(
        cls, world: World, units: int, share: float, lift: float, gap: float, seed: int
    ) -> "Visits":
        """The challenger earns `lift` more for each draw. Units come back after about `gap`."""
        random = np.random.default_rng([seed, *world])
        keenness = random.gamma(_KEENNESS, 1 / _KEENNESS, units)
        unit = np.arange(units).repeat(1 + world.returning * random.poisson(_RETURNS * keenness))
        is_first = np.diff(unit, prepend=-1) > 0
        time = unit + ~is_first * random.exponential(gap, len(unit))
        is_shown = (time < units) & (random.random(len(unit)) < (SHOWN if world.deferred else 1))
        order = np.flatnonzero(is_shown)[np.argsort(time[is_shown], kind="stable")]
        unit, time, draw = unit[order], time[order], np.arange(len(order))
        if world.sticky:
            _, firsts, unit_of = np.unique(unit, return_index=True, return_inverse=True)
            draw = firsts[unit_of]
        side = (random.random(len(unit)) < share).astype(np.int64)[draw]
        # The champion leaves some draws cold, so the lift is the same however rewards are combined.
        responds = (random.random(len(unit)) < np.where(side, 1, 1 / (1 + lift)))[draw]

        def values(rates: Floats, amounts: Floats | float) -> Values:
            earned = (random.random(len(unit)) < rates * keenness[unit]) * amounts
            is_late = world.late & (random.random(len(unit)) < LATE)
            slot = world.slots & (random.random(len(unit)) >= _FIRST_SLOT[side[draw]])
            return Values(earned * ~is_late, earned * is_late, slot.astype(np.int64))

        amounts = random.lognormal(3, 1, len(unit)).clip(max=1000) if world.revenue else 1.0
        reward = values(CLICK_RATE * responds, amounts)
        guardrail = values(np.array(GUARDRAIL_RATE), 1.0)
        guardrail.slot[:] = 0  # It names no slot.
        return cls(time, unit, draw, side, reward, guardrail)

    def changes(self, values: Values, adds_up: bool) -> tuple[Floats, Floats]:
        """What each visit adds to its stay's total, and to the square of that total.

        Unless the values add up, only the first in each slot of a stay counts.
        """
        change = values.counted.copy()
        if not adds_up:
            earning = np.flatnonzero(change)
            cells = 2 * self.draw[earning] + values.slot[earning]
            change[np.delete(earning, np.unique(cells, return_index=True)[1])] = 0.0
        earning = np.flatnonzero(change)
        earning = earning[np.argsort(self.draw[earning], kind="stable")]
        totals, draws = change[earning].cumsum(), self.draw[earning]
        totals -= (totals - change[earning])[draws.searchsorted(draws)]
        squares = np.zeros(len(change))
        squares[earning] = totals**2 - (totals - change[earning]) ** 2
        return change, squares

    def block(self, rows: Ints, values: Values, world: World, share: float, high: float) -> Block:
        """These draws as the evaluator reads them from the log."""
        slots = 1 + world.slots
        side = self.side[rows].repeat(slots)
        earned = np.zeros((len(rows), slots))
        earned[np.arange(len(rows)), values.slot[rows]] = values.counted[rows]
        units = (self.unit[rows].repeat(slots) + 1).astype(np.uint64) * np.uint64(
            0x9E3779B97F4A7C15
        )
        arms = np.arange(2)[None]
        return Block(
            _CODES,
            arms,
            side,
            None,
            VisitBatch([{}], np.zeros(len(side), np.int64), _CODES.items, arms),
            np.where(side, share, 1 - share),
            earned.ravel(),
            earned.ravel() / high,
            None,
            None,
            {"challenger_propensity": 1.0 * side, "challenger_share": np.full(len(side), share)},
            decision=rows.repeat(slots) if world.slots else None,
            unit=units,
            drawn_by=(1 + side).astype(np.int8),
        )
