"""The feature layer: nested fields, and numbers that are wild or drift."""

import numpy as np
import pytest

from propense_policies.features.fields import by_position, fields_of, flatten
from propense_policies.features.scale import Scale
from propense_policies.features.vocabulary import Vocabulary
from propense_policies.state.refitted import Refitted
from propense_policies.state.summed import Summed
from propense_policies.visits import Feedback, Item, VisitBatch
from tests.support.learning import teach

pytestmark = pytest.mark.filterwarnings("error")
A, B = Item("a", {}), Item("b", {})


def test_any_object_becomes_fields():
    nested = {
        "reader": {"age": 41, "plan": None, "likes": ["arts", None, "money"], "seen": []},
        "prompt": [0.5, 2],
        "mixed": [1, "x", {"y": True}],
        "spread": [{"os": "ios"}, {"hour": 9}],
        "empty": {},
    }
    fields = {"reader.age": 41, "reader.likes": ["arts", "money"], "prompt": [0.5, 2]}
    fields |= {
        "mixed.0": 1,
        "mixed.1": "x",
        "mixed.2.y": True,
        "spread.os": "ios",
        "spread.hour": 9,
    }
    assert flatten(nested) == fields_of(nested) == fields_of(fields) == fields
    assert by_position({"v": [0.5, 2], "t": ["x"], "n": 1}) == {
        "v.0": 0.5,
        "v.1": 2,
        "t.0": "x",
        "n": 1,
    }


def means(model, contexts, items=(A,)):
    return model.model.means(VisitBatch.among(items, contexts))


@pytest.mark.parametrize("in_arm", [False, True])
@pytest.mark.parametrize("at", [0, 100, 1900])
@pytest.mark.slow
def test_one_absurd_age_changes_nothing(at, in_arm):
    ages = np.random.default_rng(0).integers(18, 70, 2000).tolist()

    def predicted(sent):
        rows = [({"age": n}, A, age / 100) for n, age in zip(sent, ages, strict=True)]
        asked = [{"age": 25}, {"age": 60}]
        if not in_arm:
            return means(teach(Summed(), rows, 10), asked)[:, 0]
        model = teach(Summed(), [({}, Item("a", own), r) for own, _, r in rows], 10)
        return means(model, [{}], [Item("a", own) for own in asked])[0]

    assert predicted(ages) == pytest.approx([0.25, 0.6], abs=0.01)
    assert predicted([*ages[:at], 2**31 - 1, *ages[at + 1 :]]) == pytest.approx(
        [0.25, 0.6], abs=0.02
    )


def test_a_count_with_a_long_tail_counts_by_its_logarithm():
    logs = np.random.default_rng(0).normal(6, 3, 3000)
    rows = [({"followers": round(np.exp(one))}, A, one / 15) for one in logs]
    asked = [{"followers": round(np.exp(one))} for one in (3, 6, 9)]
    assert means(teach(Summed(), rows), asked)[:, 0] == pytest.approx([0.2, 0.4, 0.6], abs=0.03)


def test_a_number_that_is_mostly_zero_keeps_its_other_values():
    values = np.r_[np.zeros(990), np.arange(1.0, 11)]
    assert np.diff(Scale.of(values).apply(np.array([0.0, 1, 2]))).min() > 0.5


@pytest.mark.parametrize("field", [lambda n: n / 4000 * 24, lambda n: 1.8e9 + 21 * n])
def test_a_drifting_number_with_late_rewards_is_learned_as_if_shuffled(field):
    count, step, lateness = 4000, 20, 1000
    rates = 0.1 + 0.6 * np.arange(count) / count
    clicks = (np.random.default_rng(0).random(count) < rates).astype(float)
    contexts = [{"when": field(n)} for n in range(count)]

    def learned(order):
        model = Summed()
        for start in range(0, count + lateness, step):
            for first, is_pull in ((start, True), (start - lateness, False)):
                if 0 <= first < count:
                    rows = order[first : first + step]
                    sums = np.full(step, float(is_pull)), *[clicks[rows] * (not is_pull)] * 2
                    model.learn(Feedback(contexts, rows, [A], 0 * rows, *sums))
        return means(model, contexts[::400])[:, 0]

    shuffled = learned(np.random.default_rng(1).permutation(count))
    assert learned(np.arange(count)) == pytest.approx(shuffled, abs=0.01)
    assert shuffled == pytest.approx(rates[::400], abs=4 * 0.5 * (9 / count) ** 0.5)


@pytest.mark.parametrize("kind", [Summed, Refitted])
def test_tags_count_in_any_order_and_a_long_vector_leaves_room_for_them(kind):
    random = np.random.default_rng(0)
    rows = []
    for _ in range(800):
        tags, arm = random.choice(list("pqrstu"), 3, replace=False).tolist(), random.integers(2)
        context = {"a_vector": random.normal(size=300).tolist(), "tags": tags}
        rows.append((context, (A, B)[arm], ("p" in tags) == arm))
    model = teach(kind(), rows, 400)
    asked = [{"tags": ["u", "t", "p"]}, {"tags": ["u", "t", "s"]}]
    assert model.estimates(VisitBatch.among([A, B], asked)).mean.argmax(axis=1).tolist() == [1, 0]


def test_a_linear_model_says_which_fields_it_has_no_room_for():
    rows = [({f"f{n:03}": float(n + row) for n in range(256)}, A, 0) for row in range(3)]
    model = teach(Summed(), rows)
    used = {name for name, _ in model.sums.context.keys[1:]}
    assert used.isdisjoint(left_out := model.sums.context.fields_left_out())
    assert len(used) + len(left_out) == 256


def test_a_trained_models_numbers_take_no_harm():
    def weights(rows, asked):
        bags = Vocabulary.fit(rows).bags(asked)
        return bags.weights[:, 1] / bags.weights[:, 0]

    rows, asked = [{"n": 18 + n % 52} for n in range(1040)], [{"n": 25}, {"n": 60}]
    assert weights([*rows, {"n": 2**31 - 1}], asked) == pytest.approx(
        weights(rows, asked), abs=0.02
    )
    latest, later = weights([{"n": 1.8e9 + n} for n in range(100)], [{"n": 1.8e9 + 99}, {"n": 2e9}])
    assert latest == later
