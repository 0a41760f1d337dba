"""Logs with slots whose true lift is known."""

import numpy as np
import pyarrow as pa

from propense import evaluate
from propense.domain.messages import ChooseRequest
from propense.serving.layout import Layout
from propense_policies import POLICIES
from propense_policies.agent import LearningAgent
from propense_policies.arrays import Floats
from propense_policies.sampler import draw_each
from propense_policies.slots import ranking_count
from propense_policies.visits import Feedback, Item, VisitBatch

_VISITS_PER_ROUND = 50
_RATES = np.array([0.1, 0.2, 0.3, 0.5, 0.7, 0.9])
_SLOTS = [{"exclude": ["5"]}, {"pin": "2"}, {}, {"exclude": ["0", "1"]}]
_VISIBILITIES = np.array([1, 0.8, 0.7, 0.6])


def slot_log(visits: int, seed: int) -> tuple[pa.Table, Floats]:
    """A log of Thompson and a challenger, and each visit's true lift of `uniform` and `challenger`.

    It has a pin and exclusions. Half the visitors click nothing, so a page's slots go together.
    """
    random, items = np.random.default_rng(seed), [Item(str(arm), {}) for arm in range(len(_RATES))]
    champion = LearningAgent.new(POLICIES["thompson"](), 0.05)
    agents = champion, LearningAgent(POLICIES["softmax"](temperature=0.2), 0.05, champion.state)
    places, allowed = {item.id: n for n, item in enumerate(items)}, np.ones(len(items), bool)
    request = ChooseRequest.model_validate({"experiment": "e", "slots": _SLOTS})
    layout, slots = Layout(request, places, allowed, (), random), np.array([*"0123"], object)
    wanted = VisitBatch.among(items, layout.contexts()), ranking_count(3, len(items)), random
    worth, rows, lifts = np.outer(_VISIBILITIES, _RATES) / 2, [], []

    def with_pin(free: Floats) -> Floats:
        return np.insert(free, 1, np.eye(len(items))[2], axis=0)

    even = with_pin(layout.possible / layout.possible.sum(axis=1, keepdims=True))
    for start in range(0, visits, _VISITS_PER_ROUND):
        filled = layout.fill([agent.priorities(*wanted) for agent in agents], 0.05, 0.3)
        first, second = map(with_pin, filled.parts)
        mixed = np.minimum(0.7 * first + 0.3 * second, 1)
        drawn = draw_each(np.tile(filled.weights, (_VISITS_PER_ROUND, 1)), random)
        arms = np.insert(filled.arms[drawn], 1, 2, axis=1)
        is_keen = random.random((len(arms), 1)) < 0.5
        clicks = 1.0 * (random.random(arms.shape) < 2 * worth[range(4), arms] * is_keen)
        listed = [([items[n].id for n in np.flatnonzero(p)], p[p > 0].tolist()) for p in mixed]
        rows += [
            (
                f"d{start + visit}",
                slots[n],
                *listed[n],
                items[arm].id,
                mixed[n, arm],
                clicks[visit, n],
                second[n, arm],
            )
            for (visit, n), arm in np.ndenumerate(arms)
        ]
        lifts += [[((target - mixed) * worth).sum() for target in (even, second)]] * len(arms)
        sums = np.ones(arms.size), clicks.ravel(), clicks.ravel()
        each = np.zeros(arms.size, np.int64)
        champion.learn(
            Feedback([{}], each, items, arms.ravel(), *sums, slots=np.tile(slots, len(arms))), 0
        )
    names = [
        "decision_id",
        "slot",
        "arms",
        "probabilities",
        "arm",
        "propensity",
        "reward",
        "challenger",
    ]
    return pa.table(dict(zip(names, zip(*rows, strict=True), strict=True))), np.array(lifts)


def held(visits: int, seed: int) -> list[tuple[bool, float]]:
    """For each target: whether its interval held the true lift at every check, and its error."""
    log, lifts = slot_log(visits, seed)
    found = []
    for spec, own in zip(("uniform", "column:challenger"), lifts.T, strict=True):
        [result] = evaluate(log, spec).policies
        counts = np.array([point.rows for point in result.history]) // len(_SLOTS)
        truth = own.cumsum()[counts - 1] / counts
        low, high = np.array([(point.lift.low, point.lift.high) for point in result.history]).T
        found.append((((low <= truth) & (truth <= high)).all(), result.lift.value - truth[-1]))
    return found
