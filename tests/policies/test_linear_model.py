import numpy as np
import pytest

from propense.store.learning import sums_format
from propense_policies import POLICIES, ContextualPolicy
from propense_policies.agent import LearningAgent
from propense_policies.arrays import NO_ARM
from propense_policies.reward_models.ridge import sums
from propense_policies.state.summed import Summed
from propense_policies.visits import Feedback, Item, VisitBatch
from tests.support.learning import teach

pytestmark = pytest.mark.filterwarnings("error")
CONTEXTUAL = [kind() for kind in POLICIES.values() if issubclass(kind, ContextualPolicy)]
A, B = Item("a", {}), Item("b", {})


def visit(context, *items):
    return VisitBatch([context], np.zeros(1, int), items, np.arange(len(items))[None])


def means(model, context, *items):
    return model.model.means(visit(context, *items))[0]


def test_it_is_ridge_regression_on_standardised_numbers_and_their_squares():
    random = np.random.default_rng(0)
    raw = random.normal([41, 19_999, 1.8e9], [12, 9_000, 3e4], (500, 3))
    rewards = random.random(500) + (raw[:, 0] - 41) / 50
    contexts = [dict(zip(("age", "price", "time"), row, strict=True)) for row in raw.tolist()]
    model = teach(Summed(), [(c, A, r) for c, r in zip(contexts, rewards, strict=True)], 500)

    standard = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    x = np.c_[np.ones(500), standard, (np.minimum(standard**2, 9) - 1) / 4]
    inverse = np.linalg.inv(x.T @ x + sums.RIDGE * np.eye(7))
    expected = rewards.mean() + x[7] @ inverse @ x.T @ (rewards - rewards.mean())
    predictor = model.model
    predicted = predictor.predict(visit(contexts[7], A))
    assert predicted.mean.item() == pytest.approx(expected)
    assert predicted.deviation.item() == pytest.approx(
        predictor.noise * (x[7] @ inverse @ x[7]) ** 0.5
    )
    assert predictor.noise == pytest.approx(12**-0.5, rel=0.1)


@pytest.mark.parametrize("policy", CONTEXTUAL, ids=lambda policy: policy.type)
@pytest.mark.parametrize("row_count", [0, 1, 30])
@pytest.mark.parametrize(
    "context", [{}, {"constant": 0, "x": 0}, {"constant": 1e300, "new": "y"}, {"x": "text"}]
)
def test_degenerate_data_gives_a_valid_distribution(policy, row_count, context):
    model = teach(Summed(), [({"constant": 7, "x": 0}, A, 1)] * row_count)
    [probabilities] = LearningAgent(policy, 0, model).probabilities(visit(context, A, B))
    assert probabilities.min() >= 0
    assert probabilities.sum() == pytest.approx(1)


def test_fading_ends_at_the_prior():
    model = teach(Summed(), [({"x": "y"}, A, 1), ({"x": "y"}, B, 0)] * 50)
    model.fade(2.0**-10_000)
    assert means(model, {"x": "y"}, A, B).tolist() == [0, 0]
    teach(model, [({"x": "y"}, A, 0), ({"x": "y"}, B, 1)])
    first, second = means(model, {"x": "y"}, A, B)
    assert 0 < first < second < 1


def test_its_size_is_bounded_and_ids_do_not_crowd_out_what_matters(monkeypatch):
    monkeypatch.setattr(sums, "MAX_ARMS", 20)
    model = Summed()
    teach(model, [({"user": f"u{n}", f"once-{n}": 1}, Item(f"arm{n}", {}), 0) for n in range(400)])
    rows = [({"user": f"v{n}", "member": n % 2 == 0}, A, n % 2 == 0) for n in range(400)]
    teach(model, rows)
    assert (len(model.sums.context.keys), len(model.sums.arms)) == (sums.CONTEXT_SLOTS, 20)
    assert means(model, {"member": True}, A) > 0.9 > 0.1 > means(model, {"member": False}, A)


def reader_rows(count):
    """Readers click on articles of their own topic, and every article is seen once."""
    topics = np.random.default_rng(0).choice(["sport", "arts", "money"], (count, 2)).tolist()
    return [
        ({"likes": likes}, Item(f"article-{n}", {"topic": topic, "words": n % 900}), likes == topic)
        for n, (likes, topic) in enumerate(topics)
    ]


def test_a_new_arm_starts_from_what_similar_ones_earned():
    model = teach(Summed(), reader_rows(600))
    sport, arts = Item("new-1", {"topic": "sport"}), Item("new-2", {"topic": "arts"})
    assert means(model, {"likes": "sport"}, sport, arts) == pytest.approx([1, 0], abs=0.05)
    assert means(model, {"likes": "arts"}, sport, arts) == pytest.approx([0, 1], abs=0.05)


def test_a_feature_that_changes_from_request_to_request_still_counts():
    prices = np.random.default_rng(0).uniform(10, 20, 2000).tolist()
    model = teach(Summed(), [({}, Item("a", {"price": p}), (20 - p) / 10) for p in prices])
    cheap, dear = Item("a", {"price": 11}), Item("a", {"price": 19})
    assert means(model, {}, cheap, dear) == pytest.approx([0.9, 0.1], abs=0.02)


def test_visits_with_different_arms_get_what_they_would_alone():
    model = teach(Summed(), rows := reader_rows(100))
    contexts, items = [{"likes": "arts"}, {}], [row[1] for row in rows[:4]]
    together = VisitBatch(contexts, np.arange(2), items, np.array([[2, 0, NO_ARM], [1, 3, 0]]))
    for policy in CONTEXTUAL:
        agent = LearningAgent(policy, 0.1, model)
        first, second = agent.probabilities(together)
        alone = visit(contexts[0], items[2], items[0]), visit({}, items[1], items[3], items[0])
        expected = [agent.probabilities(one)[0] for one in alone]
        assert first == pytest.approx([*expected[0], 0])
        assert second == pytest.approx(expected[1])


def test_an_arm_is_as_uncertain_among_thousands_as_alone():
    model = teach(Summed(), rows := reader_rows(100))
    items = [*(Item(f"new-{n}", {}) for n in range(3000)), *(row[1] for row in rows)]
    predict = model.model.predict
    among_all = predict(visit({"likes": "arts"}, *items)).deviation[0]
    for place in (0, 2999, 3000, 3057):
        alone = predict(visit({"likes": "arts"}, items[place])).deviation[0, 0]
        assert among_all[place] == pytest.approx(alone)


def test_a_stored_model_goes_on_as_if_it_had_not_been():
    rows = reader_rows(200)
    model = teach(Summed(), rows[:100])
    arms = {
        arm: sums_format.unpack_arm(sums_format.pack_arm(s)) for arm, s in model.sums.arms.items()
    }
    model.advance(17)
    found, now_s = sums_format.unpack_common(sums_format.pack_common(model.sums, 17), arms)
    restored = Summed(found, now_s=now_s)
    asked = rows[0][0], rows[0][1], rows[150][1]
    assert restored.now_s == 17
    assert means(teach(restored, rows[100:]), *asked) == pytest.approx(
        means(teach(model, rows[100:]), *asked)
    )


@pytest.mark.parametrize("rate", [0.01, 0.3])
def test_no_effect_of_noise_is_called_sure(rate):
    random = np.random.default_rng(0)
    for count in (30, 300, 3000) * 5:
        agent = LearningAgent.new(POLICIES["linucb"](), 0.05)
        contexts = [
            {"city": f"c{random.zipf(1.5) % 30}", "age": random.normal()} for _ in range(count)
        ]
        items = [Item(f"a{n}", {"size": n, "kind": "xy"[n % 2]}) for n in range(4)]
        rewards, rows = 1.0 * (random.random(count) < rate), np.arange(count)
        played = random.integers(4, size=count)
        agent.learn(Feedback(contexts, rows, items, played, np.ones(count), rewards, rewards), 0)
        model = agent.state.model
        found = [
            *model.explain().feature_effects,
            *(one for item in items for one in model.effects_for(item.id)),
        ]
        assert found
        assert not any(one.sure for one in found)
