"""The paths for many visits at once give what a single visit gets."""

from dataclasses import replace

import numpy as np
import pytest

from propense_policies import ArmStats
from propense_policies.features.rows import ABSENT, Labels, Rows, join_rows
from propense_policies.rules.thompson import Thompson
from propense_policies.state.summed import Summed
from propense_policies.visits import Feedback, Item, VisitBatch

ROWS = 400


def contexts(random):
    """The same rows as objects and as columns."""
    spend = np.where(random.random(ROWS) < 0.2, np.nan, random.lognormal(0, 2, ROWS))
    spend[7], labels = 1e300, ["web", "ios", True]
    device = random.integers(ABSENT, len(labels), ROWS)
    objects = [
        ({} if np.isnan(number) else {"spend": number})
        | ({"device": labels[code]} if code >= 0 else {})
        for number, code in zip(spend.tolist(), device, strict=True)
    ]
    columns = {"spend": spend, "device": Labels(labels, device)}
    return objects, Rows(ROWS, lambda: pytest.fail("objects were made"), columns)


def learned(rows, items):
    random, model = np.random.default_rng(1), Summed()
    rewards, played = random.random(ROWS), random.integers(len(items) - 3, size=ROWS)
    model.learn(Feedback(rows, np.arange(ROWS), items, played, np.ones(ROWS), rewards, rewards**2))
    return model


@pytest.mark.parametrize(("width", "alike"), [(60, True), (30, False), (3, False)])
def test_predictions(width, alike):
    random = np.random.default_rng(0)
    objects, columns = contexts(random)
    items = [Item(str(n), {"price": n % 7}) for n in range(60)]
    candidates = np.array([random.permutation(60)[:width] for _ in range(1 if alike else ROWS)])
    visits = VisitBatch(columns, np.arange(ROWS), items, candidates)
    together, model = learned(columns, items).estimates(visits), learned(objects, items)
    for row in range(0, ROWS, 7):
        alone = model.estimates(replace(visits, contexts=objects).take(np.array([row])))
        assert together.mean[row] == pytest.approx(alone.mean[0])
        assert together.deviation[row] == pytest.approx(alone.deviation[0])


def test_rows_are_joined_as_objects_unless_their_columns_are_alike():
    numbers = Rows(1, lambda: [{"a": 1}], {"a": np.array([1.0])})
    words = Rows(1, lambda: [{"a": "x"}], {"a": Labels(["x"], np.array([0]))})
    assert join_rows([numbers, words]) == [{"a": 1}, {"a": "x"}]
    assert join_rows([numbers, [{}]]) == [{"a": 1}, {}]
    assert join_rows([words, words]).columns["a"].values == ["x"]


@pytest.mark.parametrize("most_pulls", [1, 4, 10_000])
def test_thompson_among_many_arms(most_pulls):
    random = np.random.default_rng(0)
    pulls = random.integers(most_pulls, size=(5, 300))
    wins = random.binomial(pulls, 0.3)
    pulls[1] = wins[1] = 0
    stats = ArmStats.of_clicks(1.0 * pulls, 1.0 * wins)
    # Rows share the number of knots, so each is compared among the same rows.
    plain = Thompson().probabilities(
        ArmStats(stats.pulls[None], stats.wins[None], stats.spread[None])
    )
    assert Thompson().probabilities(stats) == pytest.approx(plain[0], abs=1e-9)
