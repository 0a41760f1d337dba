"""What must hold for any registered reward model. A new one joins by itself."""

import asyncio

import numpy as np
import pyarrow as pa
import pytest

from propense import evaluate
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.evaluation.pipeline import predicting
from propense.experiments.service import ExperimentService
from propense.jobs.learner import Learner
from propense.simulation.engine import simulate
from propense.simulation.environments import Arms
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from propense_policies import stored
from propense_policies.arrays import NO_ARM
from propense_policies.reward_models.registry import REWARD_MODELS
from propense_policies.state.refitted import Refitted
from propense_policies.visits import Feedback, Item, VisitBatch
from tests.support.learning import teach
from tests.support.serving import InProcess

ITEMS = [Item("a", {"price": 3}), Item("b", {"price": 5})]
RATES, ROWS = np.array([0.2, 0.6]), 2000
ERROR = 4 * 0.5 / (ROWS / 2) ** 0.5  # four standard errors of an arm's mean


@pytest.fixture(autouse=True, params=REWARD_MODELS)
def kind(request, monkeypatch):
    """The model that `auto` goes by, wherever it runs."""
    monkeypatch.setattr(Refitted, "model_type", REWARD_MODELS[request.param])
    return Refitted.model_type


def rows(count=ROWS):
    random = np.random.default_rng(0)
    return [
        (
            {"os": f"os{n % 3}", "n": random.random(), "v": random.random(40).tolist()},
            ITEMS[n % 2],
            random.random() < RATES[n % 2],
        )
        for n in range(count)
    ]


def visits(items=ITEMS):
    return VisitBatch.among(items, [context for context, _, _ in rows(200)])


def test_it_learns_each_arm_and_is_less_sure_of_a_new_one(kind):
    model = teach(Refitted(), [(c, Item(arm.id, {}), r) for c, arm, r in rows()], ROWS).model
    assert type(model) is kind
    assert model.means(visits()).mean(axis=0) == pytest.approx(RATES, abs=ERROR)
    predicted = model.predict(visits([*ITEMS, Item("new", {})]))
    first, second, _ = predicted.mean.mean(axis=0)
    assert first < second
    assert predicted.deviation.mean(axis=0).argmax() == 2
    assert model.weight_count >= len(ITEMS)


def test_means_are_in_the_range_of_the_state_whatever_the_examples_span():
    state = teach(Refitted(reward_range=(0, 100)), [(c, a, 20 * r) for c, a, r in rows()], ROWS)
    assert state.means(visits()).mean(axis=0) == pytest.approx(RATES / 5, abs=ERROR / 5)


def test_each_visit_of_a_batch_gets_what_it_would_alone():
    model, contexts = teach(Refitted(), rows(400), 400).model, [{"os": "os1"}, {"n": "odd"}]
    candidates = np.array([[1, NO_ARM], [1, 0]])
    together = model.predict(VisitBatch(contexts, np.arange(2), ITEMS, candidates))
    alone = model.predict(VisitBatch.among(ITEMS[::-1], contexts[1:]))
    assert together.mean[1] == pytest.approx(alone.mean[0])
    assert together.deviation[1] == pytest.approx(alone.deviation[0])


def test_it_is_stored_whole_and_under_no_class_name(kind):
    model = teach(Refitted(), rows(400), 400).model
    read = stored.unpack(packed := stored.pack(model))
    assert (read.means(visits()) == model.means(visits())).all()
    assert (read.predict(visits()).deviation == model.predict(visits()).deviation).all()
    assert read.explain() == model.explain()
    assert read.values() <= model.values()  # A blend also holds the members that it does not serve.
    assert kind.__name__.encode() not in packed


def test_it_owns_up_to_each_value_that_it_stores():
    taught = [({"town": f"town-{n % 5}"}, ITEMS[n % 2], n % 5 == n % 2) for n in range(1000)]
    model, towns = teach(Refitted(), taught, 1000).model, {f"town-{n}" for n in range(5)}
    assert towns & model.values() == {one for one in towns if one.encode() in stored.pack(model)}


def test_what_is_left_after_an_erasure_still_predicts_and_names_nothing_erased():
    taught = [
        ({"town": f"town-{n % 5}", "x": n, "y": n % 7}, ITEMS[n % 2], n % 5 == n % 2)
        for n in range(1000)
    ]
    left = teach(Refitted(), taught, 1000).model.without({"town-1"})
    assert b"town-1" not in stored.pack(left)
    assert left is None or np.isfinite(left.predict(visits()).deviation).all()


def test_a_biased_head_start_gives_way_to_drawn_decisions():
    state, arm_of = Refitted(), np.arange(5000) % 2
    wrong = 1.0 * (np.random.default_rng(0).random(5000) < RATES[1 - arm_of])
    sums, more = (np.ones(5000), wrong, wrong), {"is_head_start": np.ones(5000, bool)}
    state.learn(Feedback([{}], 0 * arm_of, ITEMS, arm_of, *sums, **more))
    asked = VisitBatch.among(ITEMS, [{}])
    assert state.means(asked).argmax() == 0
    for start in range(0, 1000, 200):
        teach(state, [({}, item, reward) for _, item, reward in rows(1000)[start : start + 200]])
        best = state.means(asked).argmax()
    assert best == 1


def test_the_simulator_plays_by_it():
    found = simulate(Arms(RATES.tolist(), horizon=300), ["auto", "uniform"], runs=1)
    assert found.policies[0].regret.mean < found.policies[1].regret.mean / 2


def test_the_evaluator_estimates_by_it(monkeypatch):
    monkeypatch.setattr(predicting, "Summed", Refitted)
    columns = [(item.id, 0.5, float(reward)) for _, item, reward in rows()]
    log = pa.table(list(zip(*columns, strict=True)), ["arm", "propensity", "reward"])
    [result] = evaluate(log, "always:b").policies
    for estimator in ("dm", "dr"):
        assert result.estimates[estimator].value == pytest.approx(RATES[1], abs=1.5 * ERROR)


def test_the_live_learner_fits_and_stores_it(kind, redis_server):
    async def learned():
        async with Link(redis_server.url) as link:
            config = ExperimentConfig(arms=["a", "b"], policy={"type": "auto"})
            await ExperimentService(link).put("e", config)
            service, learner, models = InProcess(link), Learner(link), LearnedModels("e")
            for _ in range(100):
                decision, _ = await service.choose(ChooseRequest(experiment="e"))
                if decision.arm == "b":
                    await service.reward(RewardRequest(decision_id=decision.decision_id))
            async with asyncio.timeout(60):
                while not models.auto.model:
                    await learner.one_pass()
                    await models.update(link)
            return models.auto

    state = asyncio.run(learned())
    assert type(state.model) is kind
    assert state.means(VisitBatch.among(ITEMS, [{}])).argmax() == 1
