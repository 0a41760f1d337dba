"""All that is summed for one candidate, on all the rows or on one segment."""

import math
from dataclasses import dataclass, field

from propense.evaluation.intervals.estimators import Sums
from propense.evaluation.intervals.predicted import Predicted
from propense.evaluation.intervals.row_scores import RowBets
from propense.evaluation.pipeline.block import Block
from propense.evaluation.results import Terms
from propense.evaluation.sums.additive import Summable, merged
from propense.evaluation.sums.side_effects import Clipping, Interplay
from propense.evaluation.sums.stays import StaySums
from propense.evaluation.sums.variance import DecisionTerms, Moments, UnitSums
from propense.evaluation.sums.weights import ImportanceWeights
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Floats


@dataclass
class Tally(Summable):
    """The sums of one candidate. Only those that the chosen method needs are filled in."""

    rows: int = 0
    decisions: int = 0
    sums: Sums = field(default_factory=Sums)
    weights: ImportanceWeights = field(default_factory=ImportanceWeights)
    bets: RowBets = field(default_factory=RowBets)
    moments: Moments = field(default_factory=Moments)
    units: UnitSums = field(default_factory=UnitSums)
    stays: StaySums = field(default_factory=StaySums)
    clipping: Clipping = field(default_factory=Clipping)
    interplay: Interplay = field(default_factory=Interplay)
    shares: float = 0.0  # Σ of a contestant's share of the traffic, over the decisions
    settled_rows: int = merged(max, int)  # in the periods that have ended

    def add(
        self, block: Block, choice: TargetChoice, by_arm: Floats, terms: Terms, is_fitted: bool
    ) -> None:
        """Adds a block, with a model's prediction for each of its arms."""
        weights = choice.chosen / block.propensity
        self.rows += len(block)
        self.decisions += block.decisions
        self.weights.add(block, choice, weights)
        self.clipping.add(block, weights)
        if terms.by_unit:
            choice = TargetChoice(choice.chosen)
        predicted = Predicted(block, choice, by_arm)
        if choice.share is not None:
            self.shares += float(block.of_first_slots(choice.share).sum())
            self.interplay.add(block, choice, predicted.level)
            if terms.sticky and (choice.weighs_pages or block.starts is None):
                self.stays.add_block(block, choice)
        self.sums.add(weights, predicted, terms)
        if terms.needs_bets:
            # The best stake falls as 1/√rows, so the loss that a bet can afford rises as √rows.
            self.bets.add(weights, predicted, cap=2 * math.sqrt(self.settled_rows or 1))
        has_units = terms.by_unit or block.unit is not None
        # Before the first period ends there are no predictions, and scores would vary by the whole
        # range. So those rows add nothing to the variance. They still count in the sums by unit,
        # which use no predictions.
        if terms.by_unit and not is_fitted:
            predicted = Predicted(block, choice, block.reward[:, None])
        if (terms.needs_moments or has_units) and (is_fitted or terms.by_unit):
            found = DecisionTerms.of(weights, predicted)
            if terms.needs_moments:
                self.moments.add(found)
            if has_units:
                self.units.add(block, found, terms.by_unit)

    def end_period(self) -> None:
        self.settled_rows = self.rows
        self.bets.update_guesses()
        self.moments.end_period()
