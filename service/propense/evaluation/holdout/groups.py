"""A log as one with two arms that were drawn by unit: the holdout, and the rest.

A holdout that was added or widened is compared only with the traffic of its own time, which is
called an era here. A row's propensity is its group's share of the units in its era.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from propense.evaluation.holdout.units import UnitSample
from propense.evaluation.pipeline.block import Block
from propense.evaluation.sums.additive import Summable, merged, zeros
from propense.evaluation.targets.base import Target, TargetChoice
from propense.log.read.batch import Batch
from propense_policies.arrays import Floats

GROUPS = ("the rest", "holdout")
_KEPT = ("timestamp", "decision_id", "metric", "unit", "context", "slot", "weight", "entry_prior")
_SURVEYED_UNITS = 4_096
_CLEARLY = 4.0  # standard errors


class HoldoutTarget(Target):
    """The holdout, with the rest in the place of the logged policy."""

    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice(block.position.astype(float))


@dataclass
class VersionGroups(Summable):
    """What a survey finds of the two groups in one version of an experiment."""

    rows: Floats = zeros(2)
    share: float = merged(max, float)  # as it was logged, or else 0
    is_logged: bool = merged(operator.or_, bool)
    units: UnitSample = field(default_factory=lambda: UnitSample(_SURVEYED_UNITS))

    @property
    def is_compared(self) -> bool:
        return 0 < self.share < 1 if self.is_logged else bool(self.rows.all())


def groups_by_version(batch: Batch) -> dict[float, VersionGroups]:
    if batch.version is None or batch.held_out is None or batch.unit is None:
        return {}
    found = {}
    for version in np.unique(batch.version).tolist():
        rows = batch.version == version
        groups = found[version] = VersionGroups()
        groups.rows += np.bincount(batch.held_out[rows], minlength=2)
        groups.units.add(batch.unit[rows], batch.held_out[rows])
        if batch.holdout_share is not None and not np.isnan(batch.holdout_share[rows]).all():
            groups.share, groups.is_logged = float(np.nanmax(batch.holdout_share[rows])), True
    return found


def held_out_shares(groups: Mapping[float, VersionGroups]) -> dict[float, float]:
    """The share of the units that were held out, for each version that has a holdout.

    A log of format 2 does not state it. Its versions are of one era until their units say not.
    """
    compared = {version: one for version, one in sorted(groups.items()) if one.is_compared}
    if all(one.is_logged for one in compared.values()):
        return {version: one.share for version, one in compared.items()}
    eras: list[tuple[list[float], VersionGroups]] = []
    for version, one in compared.items():
        if eras and _goes_on(eras[-1][1].units, one.units):
            eras[-1] = [*eras[-1][0], version], eras[-1][1] + one
        else:
            eras.append(([version], deepcopy(one)))
    return {
        version: float(era.units.held_out.sum() + 0.5) / (len(era.units.held_out) + 1)
        for versions, era in eras
        for version in versions
    }


def _goes_on(era: UnitSample, later: UnitSample) -> bool:
    """Whether no unit has changed its group, and as many of the new units are held out as before.

    Those that come again say nothing of the share, as the policy may have driven others away.
    """
    known, keys = era.sampled(), later.sampled()
    if np.isin(keys ^ np.uint64(1), known).any():
        return False
    is_new = ~np.isin(keys, known) & ((keys <= known[-1]) | (len(known) < era.size))
    if not len(new := later.held_out[is_new]):
        return True
    share = np.append(era.held_out, new).mean()
    error = math.sqrt(share * (1 - share) * (1 / len(known) + 1 / len(new)))
    return bool(abs(new.mean() - era.held_out.mean()) <= _CLEARLY * error)


def as_two_arms(batches: Iterable[Batch], shares: Mapping[float, float]) -> Iterator[Batch]:
    for whole in batches:
        assert whole.version is not None
        if not len(batch := whole.take(np.isin(whole.version, list(shares)))):
            continue
        assert batch.version is not None
        assert batch.held_out is not None
        versions, version_of = np.unique(batch.version, return_inverse=True)
        share = np.array([shares[version] for version in versions.tolist()])[version_of]
        groups, reward, excess = np.asarray(batch.held_out, np.int32), batch.reward, batch.excess
        if batch.is_sticky and excess is not None:  # A later visit's refund comes off the total.
            reward, excess = reward + excess.clip(max=0), excess.clip(min=0)
        yield Batch(
            batch.source,
            batch.rows,
            batch.experiment,
            pa.DictionaryArray.from_arrays(groups, pa.array(GROUPS)),
            np.where(batch.held_out, share, 1 - share),
            reward,
            excess=excess,
            **{name: getattr(batch, name) for name in _KEPT},
        )
