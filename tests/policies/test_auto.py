"""The model of `auto`: what it finds, what it keeps, and how it is stored."""

import numpy as np
import pytest

from propense.store.learning import examples_format
from propense_policies import POLICIES, stored
from propense_policies.agent import LearningAgent
from propense_policies.arrays import NO_ARM
from propense_policies.state import examples
from propense_policies.state.examples import ExampleSample
from propense_policies.state.refitted import Refitted
from propense_policies.visits import Feedback, Item, VisitBatch
from tests.support.learning import teach

pytestmark = pytest.mark.filterwarnings("error")
ARMS = [Item("a", {}), Item("b", {})]


def clutter(random):
    return {
        "user": f"u{random.integers(10**6)}",
        "os": f"os{random.integers(4)}",
        "n": random.random(),
    }


def taught(count, context_of, best_of, rates=(0.1, 0.6)):
    """A model that has seen both arms at random, and the contexts that it saw."""
    random, rows = np.random.default_rng(0), []
    for _ in range(count):
        context, arm = clutter(random) | context_of(random), random.integers(2)
        rows.append((context, ARMS[arm], random.random() < rates[int(arm == best_of(context))]))
    return teach(Refitted(), rows, count), [row[0] for row in rows]


def probabilities(model, contexts, items=ARMS):
    return LearningAgent(POLICIES["auto"](), 0, model).probabilities(
        VisitBatch.among(items, contexts)
    )


@pytest.mark.slow
def test_an_arm_that_was_only_tried_at_its_worst_is_tried_again():
    """The hour rises through each day, and `a` is bad at first. Only the floor would show more."""
    shares = []
    for seed in range(3):
        random, agent = np.random.default_rng(seed), LearningAgent.new(POLICIES["auto"](), 0.05)
        for hours in np.tile(np.linspace(0, 1, 3000), 2).reshape(30, -1):
            contexts = [clutter(random) | {"hour": hour} for hour in hours.tolist()]
            arms, each = agent.draw(VisitBatch.among(ARMS, contexts), random), np.arange(len(hours))
            clicks = 1.0 * (random.random(len(hours)) < np.where(arms, 0.3, 0.1 + 0.4 * hours))
            agent.learn(Feedback(contexts, each, ARMS, arms, np.ones(len(each)), clicks, clicks), 0)
        shares.append(1 - arms.mean())
    assert min(shares) > 0.5


CENTRES = np.random.default_rng(1).normal(size=(2, 100))
CASES = {
    "400 towns": (8000, lambda r: {"x": f"t{r.integers(400)}"}, lambda c: int(c["x"][1:]) % 2),
    "the last of 256": (
        800,
        lambda r: {f"f{n}": r.random() for n in range(255)} | {"x": r.random()},
        lambda c: c["x"] > 0.5,
    ),
    "an id as a number": (2000, lambda r: {"x": int(r.integers(40))}, lambda c: c["x"] % 2),
    "a long tail": (1500, lambda r: {"x": r.lognormal(0, 5)}, lambda c: c["x"] > 1),
    "absence": (800, lambda r: {"x": r.random()} if r.random() < 0.5 else {}, lambda c: "x" in c),
    "two fields together": (
        1500,
        lambda r: {"x": bool(r.integers(2)), "y": r.normal()},
        lambda c: c["x"] ^ (c["y"] > 0),
    ),
    "fields of 18 and 2 values together": (
        4000,
        lambda r: {"x": f"x{r.integers(18)}", "y": bool(r.integers(2))},
        lambda c: (int(c["x"][1:]) + c["y"]) % 2,
    ),
    "two middle bands": (
        4000,
        lambda r: {"x": r.random(), "y": r.random()},
        lambda c: (0.25 < c["x"] < 0.75) == (0.25 < c["y"] < 0.75),
    ),
    "the last of 70 ids": (
        1500,
        lambda r: {"x": [*r.integers(2, 5000, 69).tolist(), int(r.integers(2))]},
        lambda c: c["x"][-1],
    ),
    "a vector": (
        800,
        lambda r: {"x": (CENTRES[r.integers(2)] + r.normal(size=100)).tolist()},
        lambda c: np.dot(c["x"], CENTRES[1] - CENTRES[0]) > 0,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_finds_what_matters_and_says_so(case):
    model, contexts = taught(*CASES[case])
    best = [int(CASES[case][2](context)) for context in contexts[:500]]
    found = probabilities(model, contexts[:500])
    assert found[np.arange(500), best].mean() > 0.9
    findings = model.explain()
    assert set(findings.fields_that_matter) == {"x", "y"} & {
        name for one in contexts for name in one
    }
    assert {"os", "n"} <= {*findings.fields_that_do_not_matter, *findings.fields_undecided}
    assert "user" in findings.fields_undecided  # No user came often enough to tell.

    read = Refitted(fit=examples_format.unpack_fit(stored.pack(model.fit)))
    assert read.explain().best_arms == findings.best_arms
    assert (probabilities(read, contexts[:500]) == found).all()


def test_it_tells_what_changes_the_choice_from_what_changes_every_reward():
    random, rows = np.random.default_rng(0), []
    for _ in range(3000):
        plan, is_bot, arm = random.integers(2, size=3).tolist()
        context = clutter(random) | {"plan": ("free", "paid")[plan], "bot": bool(is_bot)}
        rate = 1 / (1 + np.exp(1 + 1.5 * is_bot - 2 * (plan == arm)))
        rows.append((context, ARMS[arm], random.random() < rate))
    model = teach(Refitted(), rows, 3000)
    probabilities(model, [{}])
    found = model.explain()
    assert (found.fields_that_matter, found.fields_that_affect_all_arms) == (["plan"], ["bot"])
    best = {one.when["plan"]: one for one in found.best_arms if one.when}
    assert {plan: one.arm for plan, one in best.items()} == {"free": "a", "paid": "b"}
    assert best["paid"].reward == pytest.approx(0.554, abs=4 * 0.5 / 750**0.5)


def test_a_value_that_was_seldom_seen_is_undecided():
    model, _ = taught(3000, lambda r: {"rare": r.random() < 0.004}, lambda c: 1)
    assert "rare" in model.explain().fields_undecided
    assert "os" in model.explain().fields_that_do_not_matter


def test_where_nothing_matters_everyone_gets_the_same():
    model, contexts = taught(3000, lambda random: {}, lambda context: 1, (0.1, 0.15))
    chances = probabilities(model, contexts[:200])[:, 1]
    assert chances.min() > 0.5
    assert chances.mean() > 0.98
    assert model.explain().fields_that_matter == []


@pytest.mark.parametrize("follows_the_model", [False, True])
def test_a_new_arm_is_matched_to_visitors_by_its_tags(follows_the_model):
    """Traffic that follows the model has a match in nearly every example, yet must show it."""
    random, rows = np.random.default_rng(0), []
    for number in range(1500):
        likes, topic = (f"topic{n}" for n in random.integers(30, size=2))
        topic = likes if random.random() < (0.9 if follows_the_model else 0.3) else topic
        item = Item(f"story-{number % 200}", {"tags": ["news", topic]})
        rows.append(({"likes": [likes]}, item, random.random() < (0.4 if likes == topic else 0.05)))
    new = [Item(f"new-{n}", {"tags": [f"topic{n}"]}) for n in range(3)]
    found = probabilities(teach(Refitted(), rows, 1500), [{"likes": ["topic2"]}], new)
    assert found[0, 2] > 0.95


def test_an_arm_that_it_has_never_seen_is_explored():
    rows = [({}, Item(f"arm{n % 8}", {}), (n // 8) % 10 < n % 8 / 2) for n in range(4000)]
    middling = Item("arm3", {})
    assert (
        probabilities(teach(Refitted(), rows, 4000), [{}], [middling, Item("new", {})])[0, 1] > 0.3
    )


def test_amounts_are_learned_whatever_their_scale_and_sign():
    def chances(scale, shift):
        random, rows = np.random.default_rng(0), []
        for x, arm in random.integers(2, size=(400, 2)).tolist():
            rows.append(({"x": bool(x)}, ARMS[arm], shift + scale * random.normal(x == arm)))
        return probabilities(teach(Refitted(), rows, 400), [{"x": False}, {"x": True}]).diagonal()

    for scale, shift in ((1, 0), (1e-6, 0), (1e6, -1e7), (1, 1000)):
        assert chances(scale, shift).min() > 0.95


@pytest.mark.parametrize("reward", [0, 1, 0.5])
@pytest.mark.parametrize("count", [1, 2, 60])
def test_fields_that_change_their_type_give_a_valid_distribution(count, reward):
    values = [
        1e308,
        -1e308,
        "x",
        True,
        0,
        ["x"],
        [1, 2],
        [0.0] * 40,
        [1e300] * 40,
        "y" * 300,
        2**64,
    ]
    contexts = [{"f": value, "zeros": [0, 0], "same": 7} for value in values] + [{}]
    items = [Item(f"arm{n % 3}", context) for n, context in enumerate(contexts)]
    rows = [(contexts[n % 12], items[n * 5 % 12], reward * (n % 3 != 1)) for n in range(count)]
    found = probabilities(teach(Refitted(), rows), contexts, items)
    assert found.min() >= 0
    assert found.sum(axis=1) == pytest.approx(1)


def test_a_field_that_was_one_value_may_come_as_several():
    def context_of(random):
        return {"x": "ab"[random.integers(2)], "y": "abc"[random.integers(3)]}

    model, _ = taught(
        800, context_of, lambda context: (context["x"] == "a") ^ (context["y"] == "a")
    )
    found = probabilities(model, [{"x": ["a", "b"], "y": ["a", "b", "c"]}, {"x": "a", "y": "b"}])
    assert found.sum(axis=1) == pytest.approx(1)
    assert found[1, 1] > 0.9


def test_visits_with_different_arms_get_what_they_would_alone():
    model, contexts = taught(*CASES["a long tail"])
    agent, items = LearningAgent(POLICIES["auto"](), 0.1, model), [*ARMS, Item("new", {})]
    candidates = np.array([[1, 0, NO_ARM], [2, 0, 1]])
    together = agent.probabilities(VisitBatch(contexts, np.arange(2), items, candidates))
    for row, context, found in zip(candidates, contexts, together, strict=False):
        [alone] = agent.probabilities(
            VisitBatch.among([items[n] for n in row if n >= 0], [context])
        )
        assert found == pytest.approx([*alone, 0][:3])


@pytest.mark.parametrize("drifts", [True, False])
def test_between_fits_the_latest_errors_correct_only_a_model_that_has_found_drift(drifts):
    random = np.random.default_rng(0)

    def rows(count, rates):
        arms = random.integers(2, size=count)
        return [({}, ARMS[arm], random.random() < rates[arm]) for arm in arms]

    usual, other = (0.7, 0.3), (0.3, 0.7)
    spells = [other if drifts and at % 2 == 0 else usual for at in range(8)]
    state = teach(Refitted(), [row for rates in spells for row in rows(400, rates)], 3200)
    assert probabilities(state, [{}])[0, 0] > 0.9
    teach(state, rows(400, other), 400).next_fit()  # which has yet to end
    state.correct()
    copy = examples_format.unpack_sample(examples_format.pack_sample(state), state)
    assert (probabilities(copy, [{}])[0, 1] > 0.9) == drifts


def sampled(clicks, lateness, step=500):
    sample, count = ExampleSample(), len(clicks)
    for start in range(0, count + lateness, step):
        for first, is_pull in ((start, True), (start - lateness, False)):
            ids = np.arange(max(first, 0), min(first + step, count))
            ids = ids if is_pull else ids[clicks[ids]]
            pulls, rewards = (
                np.full(len(ids), float(is_pull)),
                np.full(len(ids), float(not is_pull)),
            )
            sample.add(
                Feedback([{}], 0 * ids, ARMS, 0 * ids, pulls, rewards, rewards, ids * 1.0, ids), 0
            )
    return sample


@pytest.mark.parametrize("lateness", [0, 20_000])
@pytest.mark.slow
def test_the_sample_is_bounded_and_misleads_no_estimate(monkeypatch, lateness):
    monkeypatch.setattr(examples, "MAX_ROWS", 5000)
    clicks = np.random.default_rng(0).random(200_000) < 0.05
    sample = sampled(clicks, lateness)
    assert len(set(sample.ids)) == len(sample) <= 5250
    assert (sample.rows["rewards"] == clicks[sample.ids]).all()
    assert set(range(199_900, 200_000)) <= set(sample.ids)
    weights = sample.weights(0)
    assert sample.rows["rewards"].mean() > 0.1
    error = (0.05 / weights.sum()) ** 0.5
    assert weights @ sample.rows["rewards"] / weights.sum() == pytest.approx(0.05, abs=4 * error)


def test_wide_examples_are_fewer(monkeypatch):
    monkeypatch.setattr(examples, "MAX_BYTES", 600_000)
    model = teach(Refitted(), [({"v": [0.5] * 1000}, ARMS[0], 0)] * 500)
    assert 90 < len(model.examples) <= 105
    assert model.pulls == 500
