"""Finds the blocks that matter, by the evidence for each: its marginal likelihood against zero.

A block's weights are independent draws from a normal prior. Its evidence is averaged over a range
of variances for that prior, and weighed against the share of blocks of its kind that matter, which
is learned too. Blocks are added strongest first, each against what those before have left.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import scipy

from propense_policies.arrays import Floats
from propense_policies.features.factors import Coded, Constant, Factor, Levels
from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.blocks.regression import Regression, Residuals
from propense_policies.reward_models.blocks.specs import BlockSpec, Design

_VARIANCES = 10 * 3.0 ** -np.arange(24)  # of a weight, in logits squared
_LEAST_VARIANCES = 8
_EXPECTED_OF_A_KIND = 0.2  # blocks that matter, before any evidence
_WORK_PER_SCREENING = 4e7  # entries of designs
_WORK_PER_BLOCK = 5_000
_RECONSIDERED = 100  # of the candidates that a screening ranked highest
_REFINED = 3
_SOLVED_ONE_BY_ONE = 6  # blocks; the first are the strongest, and the others must not repeat them
_AGAINST_TIMESTAMPS = 4.0  # in log odds
_SURE = 3.0  # log odds from which a block is reported as mattering
_WORTH_TRYING = -3.0  # log odds from which one more block is tried
_MAX_BLOCKS = 48
_MAX_WEIGHTS = 100_000
_MAX_ENTRIES = 12_000_000
_NEWTON_STEPS = 4
_PRIOR_EXAMPLES, _FEW_TAGS = 3, 4
_LEAST_SEEN = 4  # squared standard errors
_MODERATE = 3  # the place in _VARIANCES of an effect of 0.6 logits


class Evidence(NamedTuple):
    """How strongly the examples support one block."""

    log_ratio: float  # of the likelihood with the block to that without
    variance: float  # the likeliest for its weights
    of_moderate: float  # the log ratio for an effect of a moderate size


class Search:
    """One search, from an empty regression. `earlier` are the blocks that the last one found."""

    def __init__(
        self,
        regression: Regression,
        candidates: Candidates,
        earlier: Sequence[BlockSpec],
        random: np.random.Generator,
    ) -> None:
        self._regression, self._candidates, self._random = regression, candidates, random
        self._earlier = earlier
        self._log_odds: dict[BlockSpec, float] = {}  # before its own evidence
        self._found: dict[BlockSpec, float] = {}  # the log odds after it, when last looked at
        self._of_moderate: dict[BlockSpec, float] = {}
        self._by_id = BlockSpec(Constant(), candidates.arm_id)
        self._of_time = candidates.of_time()
        self._ones = Design.ones(len(regression.logits))
        # No smaller variance could be told from zero.
        telling = int((_VARIANCES * regression.residuals.curvature.sum() > 10).sum())
        self._variances = _VARIANCES[: max(telling, _LEAST_VARIANCES)]

    def run(self) -> None:
        regression, candidates = self._regression, self._candidates
        # Features come before the id, so that they get what they can explain, for new arms to use.
        self._add_best(of_arms := self._screen(candidates.of_arms()))
        design = regression.design_of(self._by_id)
        regression.add(
            self._by_id, self._evidence(self._by_id, design, regression.residuals).variance, design
        )
        regression.solve(_NEWTON_STEPS)
        # Pairs come later, or one could stand in for two fields that each act alone.
        singles = self._screen([*candidates.of_fields(self._earlier), *self._of_time]) + of_arms
        self._add_best(singles)
        self._spread_drift()
        self._settle()
        pairs = candidates.of_pairs(self._earlier)
        self._add_best(self._screen([*singles, *candidates.of_vectors(), *pairs]))
        self._settle()
        strongest = sorted(regression.blocks, key=lambda spec: -self._found.get(spec, 0.0))
        refined = candidates.refining(
            [spec for spec in strongest if spec.affects_choice][:_REFINED]
        )
        if self._add_best(ranked := self._screen([*singles, *refined])):
            self._settle()
        self._add_changes()
        self._add_runner_up(ranked)
        regression.solve(_NEWTON_STEPS)

    def keep_every_field(self) -> None:
        """In place of `run`: gives every field a block, as far as there is room.

        A field's weights for each arm are shrunk no more than by a few examples. Evidence for a
        small effect comes only while the policy acts on it, so it must not wait for that evidence.
        """
        regression, candidates = self._regression, self._candidates
        per_example = regression.residuals.curvature.sum() / regression.data.weights.sum()

        def variance(spec: BlockSpec, residuals: Residuals) -> float:
            found = self._evidence(spec, design := regression.design_of(spec), residuals).variance
            # A long list of tags shares what a short one has for a few.
            tags = max(float(np.vecdot(design.values, design.values).mean()) / _FEW_TAGS, 1.0)
            is_kept_open = spec.by_arm_id and spec.context.fields
            return max(found, 1 / (_PRIOR_EXAMPLES * per_example * tags)) if is_kept_open else found

        ranked = self._screen([*candidates.of_arms(), *candidates.of_every_field()])
        self.keep([self._by_id, *self._of_time])
        for spec in ranked:
            if self._has_room(spec, design := regression.design_of(spec)):
                regression.add(spec, variance(spec, regression.residuals), design)
        regression.solve(_NEWTON_STEPS)
        regression.renew_dispersion()
        for spec, block in regression.blocks.items():
            prior = variance(spec, regression.residuals_without(spec))
            regression.blocks[spec] = replace(block, prior_variance=prior)
        self._add_changes()
        regression.solve(_NEWTON_STEPS)

    def keep(self, specs: Sequence[BlockSpec], openness: float = 1.0) -> None:
        """Adds these blocks, each with so many times the variance that its evidence suggests."""
        regression = self._regression
        for spec in specs:
            design = regression.design_of(spec)
            variance = self._evidence(spec, design, regression.residuals).variance
            if self._has_room(spec, design):
                regression.add(spec, openness * variance, design)
        regression.solve(_NEWTON_STEPS)

    def _spread_drift(self) -> None:
        """Lets long runs explain what they can of any drift, before the short ones.

        Short runs alone would forget all about an arm that has not been played in the latest.
        """
        of_time = [spec for spec in self._of_time if spec in self._log_odds]
        if found := [spec for spec in of_time if spec in self._regression.blocks]:
            for spec in found:
                self._regression.remove(spec)
            self.keep(of_time)

    def _add_changes(self) -> None:
        """Lets blocks differ in the latest examples, from where the evidence says that they do."""
        self._add_best(self._screen(self._candidates.of_changes(list(self._regression.blocks))))

    @property
    def ruled_out(self) -> list[BlockSpec]:
        """The blocks for each arm in which an effect of a moderate size would have shown."""
        data, curvature = self._regression.data, self._regression.residuals.curvature

        def is_seen_enough(factor: Factor) -> bool:
            """Evidence against a rare value would come only from the common one beside it."""
            if not isinstance(factor, Levels):
                return True
            design = BlockSpec(factor, Constant()).design_of(data.contexts, data.arms)
            beside = curvature.sum() - design.sums(curvature).max()
            return bool(factor.entries > 1 or beside * _VARIANCES[_MODERATE] > _LEAST_SEEN)

        against = (s for s, ratio in self._of_moderate.items() if s.by_arm_id and ratio < -1)
        return [spec for spec in against if is_seen_enough(spec.context)]

    @property
    def sure(self) -> list[BlockSpec]:
        """The blocks whose evidence is strong. The model may also hold doubtful ones."""
        return [spec for spec in self._regression.blocks if self._found.get(spec, _SURE) >= _SURE]

    def _evidence(self, spec: BlockSpec, design: Design, residuals: Residuals) -> Evidence:
        gradient = design.sums(residuals.gradient)
        curvature = design.sums(residuals.curvature, squared=True)
        # One rare reward alone in a column is far likelier than a normal approximation allows, so
        # each decision's own squared gradient is replaced by its expectation.
        correction = curvature - design.sums(residuals.noise, squared=True)
        if spec.is_numeric:
            # Where the policy chooses by a number, an arm sees only a narrow range of it. The
            # number's mean there says what the arm's id already says, so only its variation counts
            # as evidence.
            base = self._regression.design_of(self._by_id) if spec.by_arm_id else self._ones
            totals = design.sums(residuals.curvature).reshape(-1, base.width)
            means = totals / (base.sums(residuals.curvature) + 1e-9)
            gradient -= (means * base.sums(residuals.gradient)).ravel()
            varying = 1 - (means * totals).ravel() / np.maximum(curvature, 1e-300)
            curvature, correction = curvature * varying, correction * varying
        # Columns that overlap say the same thing several times.
        overlap = 1.0
        if design.values.shape[1] > 1:
            step = gradient / (curvature + 1)
            together = float(residuals.curvature @ design.times(step) ** 2)
            apart = float(design.sums(residuals.curvature, squared=True) @ step**2)
            overlap = max(together / max(apart, 1e-300), 1.0)

        used = curvature > 1e-9
        shrinkage = 1 + self._variances[:, None] * curvature[used]
        fit = self._variances * ((1 / shrinkage) @ (gradient**2 + correction)[used])
        ratios = (fit / overlap - np.log(shrinkage).sum(axis=1) / overlap**0.5) / 2
        shares = np.exp(ratios - (highest := ratios.max()))
        variance = np.exp(shares @ np.log(self._variances) / shares.sum()) / overlap**0.5
        return Evidence(float(highest + np.log(shares.mean())), float(variance), ratios[_MODERATE])

    def _screen(self, specs: Sequence[BlockSpec]) -> list[BlockSpec]:
        """The most promising of these blocks, best first."""
        regression, data = self._regression, self._regression.data
        specs = self._affordable([spec for spec in specs if spec not in regression.blocks])
        arm_codes: dict[Factor, Coded] = {}
        ratios = []
        for context, alike in groupby(specs, key=lambda spec: spec.context):
            codes = context.encode(data.contexts)
            for spec in alike:
                if spec.arm not in arm_codes:
                    arm_codes[spec.arm] = spec.arm.encode(data.arms)
                design = spec.design(codes, arm_codes[spec.arm])
                evidence = self._evidence(spec, design, regression.residuals)
                ratios.append(evidence.log_ratio)
                self._of_moderate[spec] = evidence.of_moderate
        self._learn_odds(specs, np.array(ratios))
        self._found |= {
            s: self._log_odds[s] + ratio for s, ratio in zip(specs, ratios, strict=True)
        }
        return sorted(specs, key=lambda spec: -self._found[spec])[:_RECONSIDERED]

    def _affordable(self, specs: Sequence[BlockSpec]) -> list[BlockSpec]:
        """As many of the blocks as there is time to screen. Later searches draw others."""
        earlier = {spec.name for spec in self._earlier}
        rows = len(self._regression.logits)
        work = np.array([rows * spec.entries + _WORK_PER_BLOCK for spec in specs], float)
        turns = self._random.random(len(specs))
        turns -= [2 * (s.name in earlier) + (s.match or s.by_arm_id or s.width == 1) for s in specs]
        order = np.argsort(np.where(work > _MAX_ENTRIES, np.inf, turns))
        order = order[(work[order].cumsum() <= _WORK_PER_SCREENING) & (work[order] <= _MAX_ENTRIES)]
        return [specs[place] for place in np.sort(order).tolist()]

    def _learn_odds(self, specs: Sequence[BlockSpec], ratios: Floats) -> None:
        """Gives blocks that have none yet the prior odds of their kind, by empirical Bayes."""
        is_new = [spec not in self._log_odds for spec in specs]
        specs, ratios = [s for s, new in zip(specs, is_new, strict=True) if new], ratios[is_new]
        sizes = Counter(spec.kind for spec in specs)
        place_of = {kind: place for place, kind in enumerate(sizes)}
        kind_of = np.array([place_of[spec.kind] for spec in specs], np.int64)
        members = np.array(list(sizes.values()), float)[kind_of]
        mattering = np.zeros(len(specs))
        for _ in range(3):
            # A block's prior goes by the other blocks of its kind, or its evidence would count
            # twice.
            others = np.bincount(kind_of, mattering)[kind_of] - mattering
            share = np.minimum((others + _EXPECTED_OF_A_KIND) / (members + 1), 0.5)
            mattering = scipy.special.expit((log_odds := np.log(share / (1 - share))) + ratios)
        # Where a feature explains as much as the id, it is the one that carries over to new arms.
        log_odds -= [0.5 * spec.by_arm_id for spec in specs]
        # A timestamp's values never come back, so any field that explains as much is of more use.
        log_odds -= [_AGAINST_TIMESTAMPS * self._candidates.reads_timestamp(spec) for spec in specs]
        self._log_odds |= dict(zip(specs, log_odds.tolist(), strict=True))

    def _add_best(self, ranked: Sequence[BlockSpec]) -> bool:
        """Adds blocks for as long as one is likelier to matter than not. Says whether any was."""
        regression, count = self._regression, len(self._regression.blocks)
        waiting = {
            s: self._found[s] for s in ranked if s not in regression.blocks and s in self._found
        }
        # A block's evidence seldom grows as others are added, so only the leader's is renewed.
        while waiting and waiting[spec := max(waiting, key=waiting.__getitem__)] > 0:
            del waiting[spec]
            design = regression.design_of(spec)
            evidence = self._evidence(spec, design, regression.residuals)
            self._found[spec] = log_odds = self._log_odds[spec] + evidence.log_ratio
            if log_odds < max(waiting.values(), default=0.0):
                waiting[spec] = log_odds
            elif log_odds > 0 and self._has_room(spec, design):
                regression.add(spec, evidence.variance, design)
                if len(regression.blocks) <= _SOLVED_ONE_BY_ONE:
                    regression.solve(1)
        return len(regression.blocks) > count

    def _add_runner_up(self, ranked: Sequence[BlockSpec]) -> None:
        """Adds the likeliest block that would change the choice, even against moderate odds.

        A false block sends traffic to where it is soon refuted. A true one that is left out keeps
        traffic from the very arm that would prove it, and so can stay out for good.
        """
        regression = self._regression
        left = [spec for spec in ranked if spec.affects_choice and spec not in regression.blocks]
        if spec := max(left, key=self._found.__getitem__, default=None):
            design = regression.design_of(spec)
            evidence = self._evidence(spec, design, regression.residuals)
            self._found[spec] = self._log_odds[spec] + evidence.log_ratio
            if self._found[spec] > _WORTH_TRYING and self._has_room(spec, design):
                regression.add(spec, evidence.variance, design)

    def _has_room(self, spec: BlockSpec, design: Design) -> bool:
        blocks = self._regression.blocks
        fits = (
            len(blocks) < _MAX_BLOCKS
            and spec.width + sum(one.width for one in blocks) <= _MAX_WEIGHTS
            and design.values.size + self._regression.entries <= _MAX_ENTRIES
        )
        if not fits:
            self._candidates.context.left_out.update(spec.context.fields)
        return fits

    def _settle(self) -> None:
        """Fits the blocks together. Then each gets the variance that suits it, or is dropped."""
        regression = self._regression
        regression.solve(_NEWTON_STEPS)
        regression.renew_dispersion()
        for spec, block in reversed(list(regression.blocks.items())):
            design, residuals = regression.design_of(spec), regression.residuals_without(spec)
            evidence = self._evidence(spec, design, residuals)
            if spec is not self._by_id:
                self._found[spec] = self._log_odds[spec] + evidence.log_ratio
            if self._found.get(spec, 0.0) < 0:
                regression.remove(spec)
            else:
                regression.blocks[spec] = replace(block, prior_variance=evidence.variance)
