"""What models learn depends on the earlier rows, and on nothing else."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from propense import evaluate
from propense.evaluation.pipeline import predicting
from propense.evaluation.pipeline.predicting import ModelledReward
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.pipeline.stream import Log
from propense.log.read.query import Query
from propense_policies.reward_models.ridge import sums

ROWS = 3_000


def table(catalogue=12, rewards=None):
    """Contexts that repeat, with their fields in any order, and five candidates with features."""
    random, rows = np.random.default_rng(0), []
    for row in range(ROWS):
        fields = [("age", int(random.integers(900))), ("visits", row % 2), ("plan", "ab"[row % 2])]
        arms = random.choice(catalogue, 5, replace=False).tolist()
        features = {arm: {"price": arm + row // 1000, "kind": str(arm % 3)} for arm in arms if arm}
        rows.append(
            {
                "context": json.dumps(dict(fields[:: random.choice([1, -1])][: 2 + row % 5])),
                "arms": list(map(str, arms)),
                "arm_features": json.dumps(features),
                "probabilities": [0.2] * 5,
                "arm": str(arm := arms[random.integers(5)]),
                "propensity": 0.2,
                "reward": float(random.random() < arm / catalogue * fields[0][1] / 900),
            }
        )
    if rewards is not None:
        rows = [row | {"reward": reward} for row, reward in zip(rows, rewards, strict=True)]
    return pa.Table.from_pylist(rows)


@pytest.mark.parametrize("catalogue", [12, 200])
@pytest.mark.slow
def test_results_do_not_depend_on_how_the_log_is_divided(tmp_path, monkeypatch, catalogue):
    monkeypatch.setattr(sums, "MAX_ARMS", 100)
    monkeypatch.setattr(predicting, "_PERIODS_LEARNED_IN_FULL", 20)
    monkeypatch.setattr(predicting, "_ENOUGH_ROWS_PER_WEIGHT", 1)
    monkeypatch.setattr(predicting, "_FIRST_ROWS", 60)
    log, found = table(catalogue), []
    for rows in (ROWS, 700, 47):
        pq.write_table(log, tmp_path / "log.parquet", row_group_size=rows)
        results = evaluate(tmp_path / "log.parquet", ["uniform", "linucb"]).policies
        found.append(
            [n for r in results for n in (r.estimates["dm"].value, r.lift.low, r.lift.high)]
        )
    assert found[1] == pytest.approx(found[0], rel=1e-8)
    assert found[2] == pytest.approx(found[0], rel=1e-8)


@pytest.mark.parametrize("catalogue", [12, 200])
@pytest.mark.slow
def test_a_row_is_predicted_from_earlier_periods_only(catalogue):
    def predictions(rewards):
        fitted, found = ModelledReward(), []
        log = Log.surveyed(table(catalogue, rewards), Query(), (0, 1))
        with log.blocks() as blocks:
            for block, ends_period in Schedule().cut(blocks):
                found.append(fitted.predict(block))
                if ends_period:
                    fitted.refit()
        return found

    rewards = np.random.default_rng(1).random(ROWS)
    before = predictions(rewards)
    start = sum(map(len, before[:-10]))
    after = predictions(np.r_[rewards[:start], 1 - rewards[start:]])
    assert np.array_equal(np.vstack(before[:-9]), np.vstack(after[:-9]))
    assert not np.array_equal(before[-1], after[-1])


def test_the_reward_model_reads_words_and_fields_that_act_together():
    random, count = np.random.default_rng(0), 3000
    topic, is_new, arm = random.integers(2, size=(3, count))
    message = [f"number {n} is about {('cats', 'dogs')[one]}" for n, one in enumerate(topic)]
    rates = np.where(arm, 0.1 + 0.8 * topic, 0.1 + 0.8 * (is_new ^ (np.arange(count) % 2)))
    columns = {"message": message, "new": is_new == 1, "odd": np.arange(count) % 2 == 1}
    rewards = 1.0 * (random.random(count) < rates)
    log = pa.table({"arm": arm, "propensity": [0.5] * count, "reward": rewards, **columns})

    def by_topic(visits):
        return [[0, 1] if "dogs" in context["message"] else [1, 0] for context in visits.contexts]

    [result] = evaluate(log, by_topic, context=list(columns)).policies
    # The truth is 0.7. A model that read no words would say 0.5, as it must of the first rows.
    assert result.estimates["dm"].value > 0.63
    assert result.estimates["dr"].value == pytest.approx(0.7, abs=4 * 0.7 / count**0.5)
