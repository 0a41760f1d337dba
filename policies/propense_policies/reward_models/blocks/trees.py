"""The model for fields that act together: boosted trees, whose leaves are then fitted as blocks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from propense_policies.features.factors import Constant
from propense_policies.features.forest import Forest, Questions, grow_tree
from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.blocks.model import Blocks
from propense_policies.reward_models.blocks.regression import Regression
from propense_policies.reward_models.blocks.search import Search
from propense_policies.reward_models.blocks.specs import BlockSpec
from propense_policies.reward_models.data import FittingData
from propense_policies.stored import stored

_TREES = 32
_LEARNING_RATE = 0.3
_MOST_NUMBERS, _MOST_CATEGORIES, _MOST_VALUES = 40, 32, 24
_MOST_ROWS = 12_000  # the latest, from which the trees are grown
_QUESTIONS_PER_TREE = 96
_MOST_ARMS, _LEAST_ROWS = 128, 400
_OPENNESS = 5.0  # The leaves overlap, so the evidence for them understates their variance.


@stored("trees")
@dataclass(frozen=True, eq=False)
class Trees(Blocks):
    """Its leaves have a weight for each arm, with the same doubt as any block's weights."""

    kind = "trees"

    @classmethod
    def suits(cls, data: FittingData) -> bool:
        if len(data.ids) < _LEAST_ROWS:
            return False
        candidates = Candidates.of(data)
        return candidates.arm_id.width <= _MOST_ARMS and len(_questions(candidates).parts) > 1

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        random, regression = np.random.default_rng(data.seed), Regression(data)
        candidates = Candidates.of(data)
        search = Search(regression, candidates, [], random)
        search.keep([BlockSpec(Constant(), candidates.arm_id), *candidates.of_time()])
        if (questions := _questions(candidates)).parts:
            forest = _boosted(questions, regression, candidates, random)
            leaves = [BlockSpec(forest, arm) for arm in (Constant(), candidates.arm_id)]
            search.keep(leaves, _OPENNESS)
        return cls._of(regression)


def _questions(candidates: Candidates) -> Questions:
    side = candidates.context
    numeric = {rank.field for rank in side.ranks}
    levels = {one.field: one for one in side.levels if one.field not in numeric}
    commonest = [replace(one, labels=one.labels[:_MOST_VALUES]) for one in levels.values()]
    return Questions(side.ranks[:_MOST_NUMBERS], commonest[:_MOST_CATEGORIES])


def _boosted(
    questions: Questions, start: Regression, candidates: Candidates, random: np.random.Generator
) -> Forest:
    """Grows each tree, from some of the questions, on what those before it have left."""
    data, latest = start.data, slice(-_MOST_ROWS, None)
    answers, logits = questions.answers(data.contexts)[latest], start.logits[latest].copy()
    arm_of = candidates.arm_id.encode(data.arms).places[latest, 0]
    weights = data.weights[latest] / start.dispersion
    pulls, rewards, trees = weights * data.pulls[latest], weights * data.rewards[latest], []
    asked_of_each = min(_QUESTIONS_PER_TREE, (questions.width + 1) // 2)
    for _ in range(_TREES):
        some = random.permutation(questions.width)[:asked_of_each]
        means = scipy.special.expit(logits)
        derivatives = rewards - pulls * means, pulls * means * (1 - means)
        asked, step = grow_tree(answers.take(some, axis=1).astype(np.float32), arm_of, *derivatives)
        logits += _LEARNING_RATE * step
        trees.append(np.where(asked >= 0, some[asked], -1))
    return Forest(questions, np.array(trees, np.float64))
