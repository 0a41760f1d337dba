import itertools

import numpy as np
import pytest
from scipy.special import softmax

from harness.models import random_model
from propense_policies.retrieval import Lookup
from propense_policies.trained import networks
from propense_policies.trained.shortlists import LISTED, TrainedRetriever
from propense_policies.visits import Item

NONE, CONTEXT = np.zeros(0, int), {"user": "u3", "age": 41}


def probabilities_of(model, count=1, floor=0.0, excluded=NONE, items=None, context=CONTEXT):
    items = items or model.catalogue
    random = np.random.default_rng(0)
    shortlists = TrainedRetriever(model, items, random).shortlists(
        [Lookup(context, excluded)] * count, floor
    )
    return np.array([one.spread(len(items), excluded) for one in shortlists])


def towers(model, weights):
    context = networks.context_vectors(weights, model.contexts.bags([CONTEXT]))
    return context, *networks.item_vectors(weights, model.encode(model.catalogue))


def test_two_stages_average_to_the_enumerated_policy():
    model = random_model(6, set_size=3)
    p = softmax(networks.generator_logits(*towers(model, model.generator))[0])
    ranker = networks.ranker_logits(model.ranker, *towers(model, model.ranker))[0]
    exact = np.zeros(6)
    for draws in itertools.product(range(6), repeat=3):
        members = list(set(draws))
        exact[members] += p[list(draws)].prod() * softmax(ranker[members])
    # Four standard errors of a mean of 16,000 shares, each within [0, 1].
    assert probabilities_of(model, 2000).mean(axis=0) == pytest.approx(
        exact, abs=4 * 0.5 / 16_000**0.5
    )


def test_one_stage_keeps_the_likeliest_items_exact():
    model = random_model(1000, stages=1)
    p = softmax(networks.generator_logits(*towers(model, model.generator))[0].astype(float))
    likeliest = np.argsort(-p)[:LISTED]
    assert probabilities_of(model)[0, likeliest] == pytest.approx(p[likeliest], rel=1e-4)


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("count", [4, LISTED + 2, 3000])
def test_the_floor_covers_the_catalogue_but_not_the_exclusions(stages, count):
    [served] = probabilities_of(
        random_model(count, stages, spread=2), floor=0.1, excluded=np.array([0, 2])
    )
    assert served.sum() == pytest.approx(1, abs=1e-9)
    assert served[[0, 2]].tolist() == [0, 0]
    assert np.delete(served, [0, 2]).min() >= 0.1 / (count - 2)


def test_unknown_items_go_by_their_features():
    items = [Item("x", {"genre": "g1"}), Item("y", {"genre": "g1"}), Item("z", {"genre": "new"})]
    [(x, y, z)] = probabilities_of(
        random_model(20, stages=1), items=items, context={"never": "seen"}
    )
    assert x == pytest.approx(y)
    assert x != pytest.approx(z)
