"""A large catalogue gives true propensities with any retriever."""

import asyncio

import numpy as np
import pytest

from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.serving.catalogue import LargeCatalogue
from propense.serving.policies import ServedPolicies
from propense_policies.retrieval import Shortlist

ITEMS, FLOOR = 1000, 0.2


class Cheapest:
    """The two cheapest items that are eligible, equally."""

    def __init__(self, items):
        self._order = np.argsort([item.features["price"] for item in items])

    def shortlists(self, lookups, floor):
        found = []
        for _, excluded in lookups:
            eligible = self._order[~np.isin(self._order, excluded)]
            places = np.sort(eligible[:2])
            found.append(Shortlist.floored(places, np.full(2, 0.5), len(eligible), floor))
        return found


def test_each_item_is_drawn_with_its_logged_probability():
    config = ExperimentConfig(floor=FLOOR)
    described = {f"item-{n}": {"price": n} for n in range(ITEMS)}
    catalogue = LargeCatalogue(described, [Cheapest], config, ServedPolicies(config, {}).offer)
    request = ChooseRequest(experiment="e", exclude=["item-1"])
    distribution = asyncio.run(catalogue.distribution(request))

    [marginal], each = distribution.marginals, FLOOR / (ITEMS - 1)
    *shortlisted, other, excluded = marginal.arm_set.arms
    assert (shortlisted, excluded) == (["item-0", "item-2"], "item-1")
    assert other not in (*shortlisted, excluded)
    assert marginal.probabilities == pytest.approx([0.4 + each, 0.4 + each, each, 0])
    # The other item stands for all the rest, of which it is one at random.
    drawn = np.bincount([distribution.draw(u)[0] for u in np.arange(1000) / 1000])
    assert drawn / 1000 == pytest.approx([0.4, 0.4, (ITEMS - 3) * each], abs=0.002)
