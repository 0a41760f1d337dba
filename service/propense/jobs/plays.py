"""Closed draws beside the chance that each arm had: to compare arms, and to check activations."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.domain.decision import REWARD, Decision
from propense.domain.stays import checksum
from propense.evaluation.live.arm_pairs import MOST_ARMS, Plays
from propense.jobs.closed_rows import ClosedRows
from propense.store.verdicts.totals import ClosedTotals
from propense_policies.arrays import Floats, Ints, sums_by

_MOST_CHECKED_ARMS = 200
_MOST_CHECKED = 200_000  # activations, past which older ones count for less


class _Chances(NamedTuple):
    """An entry for each arm of each of some rows."""

    row: Ints
    arm: Ints  # its place in `names`
    chance: Floats
    names: list[str]
    played: Ints  # for each row

    @classmethod
    def of(cls, rows: pa.Table) -> "_Chances":
        lists: Any = rows["arms"].combine_chunks()
        arms, chances = lists.flatten().dictionary_encode(), pc.list_flatten(rows["probabilities"])
        return cls(
            np.asarray(lists.value_parent_indices()),
            np.asarray(arms.indices, np.int64),
            np.asarray(chances),
            arms.dictionary.to_pylist(),
            np.asarray(pc.index_in(rows["arm"], arms.dictionary), np.int64),
        )


def _alike(
    closed: ClosedRows, born: int, is_wanted: Callable[[Decision], bool]
) -> tuple[_Chances, Floats] | None:
    """The wanted draws that were shown, as a row for those of one moment that were drawn alike.

    The sums have each row's count, its rewards and their squares, its propensity and its time.
    """
    groups: dict[tuple[object, ...], list[float]] = {}
    for row, (one, outcome) in enumerate(zip(closed.decisions, closed.outcomes, strict=True)):
        if is_wanted(one) and outcome.shown and one.source == "drawn" and one.version >= born:
            key = one.offer, one.probabilities, one.arm, one.token[:6]
            if (sums := groups.get(key)) is None:
                sums = groups[key] = [0, 0.0, 0.0, one.propensity, one.timestamp / 1e6, row]
            sums[0] += 1
            if reward := outcome.reward:
                sums[1], sums[2] = sums[1] + reward, sums[2] + reward**2
    *sums_of, rows = np.array(list(groups.values())).reshape(-1, 6).T
    table = closed.table.select(["arm", "arms", "probabilities", "catalogue"]).take(
        rows.astype(int)
    )
    lists_all = table["catalogue"].is_null()
    if not len(table := table.filter(lists_all)):
        return None
    return _Chances.of(table), np.array(sums_of)[:, np.asarray(lists_all)]


def _is_plain(one: Decision) -> bool:
    return one.slot is None and not one.sticky and len(one.probabilities) <= 8 * MOST_ARMS


def plays_in(closed: ClosedRows, born: int, after_us: int) -> Iterator[Plays]:
    """The decisions without slots, and the revisions of the stays that closed `after_us`."""
    if found := _alike(closed, born, _is_plain):
        (row, arm, chance, names, played), sums = found
        codes, sums = np.array(list(map(checksum, names))), sums[:, row]
        yield Plays(codes[played[row]], sums[3], codes[arm], chance, sums[:3], sums[4])
    has_stays = closed.table["sticky_s"].null_count < len(closed)
    if has_stays and (entries := list(_of_stays(closed, born, after_us))):
        played, propensity, other, chance, *changes, made_at_s = np.array(entries).T
        arms = played.astype(np.int64), propensity, other.astype(np.int64), chance
        yield Plays(*arms, np.array(changes), made_at_s)


def _of_stays(closed: ClosedRows, born: int, after_us: int) -> Iterator[tuple[float, ...]]:
    for visit in closed.visits:
        origin, first = visit.origin, visit.page[0]
        if origin and origin.chances and origin.version >= born:
            if (closed_at_us := visit.draw_closed_at_us) <= after_us:
                continue
            chances, played = origin.probabilities, checksum(first.arm)
            change = visit.is_draw, *visit.change(REWARD, first.default_reward)
            made_at_s = (closed_at_us - first.window_us) / 1e6
            for other, chance in chances.items():
                yield played, max(chances[played], 1e-38), other, chance, *change, made_at_s


def add_activations(totals: ClosedTotals, closed: ClosedRows) -> None:
    """Counts the arms of the deferred draws that were shown, beside what their chances lead to."""
    is_deferred = attrgetter("deferred")
    if not (
        any(map(is_deferred, closed.decisions))
        and (alike := _alike(closed, totals.born, is_deferred))
    ):
        return
    (row, arm, chance, names, played), counts = alike[0], alike[1][0]
    of_arms = [
        sums_by(arm, counts[row] * one, len(names)) for one in (chance, chance * (1 - chance))
    ]
    sums = np.array([sums_by(played, counts, len(names)), *of_arms]).T
    found = {name: np.array(one) for name, one in totals.activated.items()}
    if sum(one[0] for one in found.values()) > _MOST_CHECKED:
        found = {name: one * [0.5, 0.5, 0.25] for name, one in found.items()}
    for place in np.argsort(sums[:, 1])[-_MOST_CHECKED_ARMS:].tolist():  # the busiest last
        found[names[place]] = found.pop(names[place], 0.0) + sums[place]
    latest = list(found.items())[-_MOST_CHECKED_ARMS:]
    totals.activated = {name: tuple(one.tolist()) for name, one in latest}
