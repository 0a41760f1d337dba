"""Closed draws beside the chance that each arm had: to compare arms, and to check activations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.domain.decision import REWARD
from propense.domain.stays import checksum
from propense.evaluation.arm_pairs import MOST_ARMS, Plays
from propense.jobs.closed_rows import ClosedRows
from propense.store.totals import ClosedTotals
from propense_policies.arrays import Floats, Ints, sums_by

_COLUMNS = ["arm", "arms", "probabilities", "propensity", "reward", "timestamp"]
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


def _draws(closed: ClosedRows, is_wanted: list[bool], born: int, more: Any) -> pa.Table:
    """The wanted rows that were drawn and shown, and list all their arms."""
    is_draw = (pc.field("source") == "drawn") & pc.field("shown") & (pc.field("version") >= born)
    is_draw &= pc.field("catalogue").is_null() & more
    needed = [*_COLUMNS, "source", "shown", "version", "catalogue", "slot"]
    return closed.table.select(needed).filter(pa.array(is_wanted)).filter(is_draw)


def plays_in(closed: ClosedRows, born: int, after_us: int) -> Iterator[Plays]:
    """The decisions without slots, and the revisions of the stays that closed `after_us`."""
    is_plain = [not one.sticky for one in closed.decisions]
    is_few = pc.list_value_length(pc.field("probabilities")) <= MOST_ARMS
    if len(rows := _draws(closed, is_plain, born, is_few & pc.field("slot").is_null())):
        row, arm, chance, names, played = _Chances.of(rows)
        codes, rewards = np.array(list(map(checksum, names))), np.asarray(rows["reward"])[row]
        made_at_s = np.asarray(rows["timestamp"].cast(pa.int64()))[row] / 1e6
        changes = np.array([np.ones(len(row)), rewards, rewards**2])
        propensity = np.asarray(rows["propensity"])[row]
        yield Plays(codes[played[row]], propensity, codes[arm], chance, changes, made_at_s)
    if not all(is_plain) and (entries := list(_of_stays(closed, born, after_us))):
        played, propensity, other, chance, *sums, made_at_s = np.array(entries).T
        arms = played.astype(np.int64), propensity, other.astype(np.int64), chance
        yield Plays(*arms, np.array(sums), made_at_s)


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
    is_deferred = [one.deferred for one in closed.decisions]
    if not (any(is_deferred) and len(rows := _draws(closed, is_deferred, totals.born, True))):
        return
    _, arm, chance, names, played = _Chances.of(rows)
    of_arms = [sums_by(arm, one, len(names)) for one in (chance, chance * (1 - chance))]
    sums = np.array([np.bincount(played, minlength=len(names)), *of_arms]).T
    found = {name: np.array(one) for name, one in totals.activated.items()}
    if sum(one[0] for one in found.values()) > _MOST_CHECKED:
        found = {name: one * [0.5, 0.5, 0.25] for name, one in found.items()}
    for place in np.argsort(sums[:, 1])[-_MOST_CHECKED_ARMS:].tolist():  # the busiest last
        found[names[place]] = found.pop(names[place], 0.0) + sums[place]
    latest = list(found.items())[-_MOST_CHECKED_ARMS:]
    totals.activated = {name: tuple(one.tolist()) for name, one in latest}
