"""Rows that share a unit, further metrics, and the holdout."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from harness import simulated_logs as simulated
from propense import PropenseError, evaluate
from tests.support.logs import evaluate_json


def by_user(seed, users=60, rows=20_000, lift=0.0):
    random = np.random.default_rng(seed)
    user, is_b = random.integers(users, size=rows), random.random(users) < 0.5
    reward = random.random(rows) < (random.beta(1, 3, users) + lift * is_b)[user]
    columns = {"arm": np.where(is_b[user], "b", "a"), "propensity": [0.5] * rows}
    return pa.table(columns | {"reward": 1 * reward, "visitor": user, "hour": np.arange(rows) % 24})


@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_was_randomised_by_user_is_undecided_by_unit_and_called_out_otherwise(seed):
    log = by_user(seed)
    assert "--column unit=visitor" in evaluate(log, "always:b").warnings[0]
    result = evaluate(log, "always:b", columns={"unit": "visitor"})
    assert (result.policies[0].verdict, result.policies[0].lift.interval) == (
        "undecided",
        "approximate",
    )
    assert not any("unit" in warning or "weight" in warning for warning in result.warnings)


@pytest.mark.parametrize("method", ["exact", "asymptotic", "fixed"])
def test_a_real_lift_is_found_by_unit_and_a_csv_reads_alike(method, tmp_path):
    log = by_user(0, users=3000, rows=9000, lift=0.15)
    pa.csv.write_csv(log, tmp_path / "log.csv")
    [result] = evaluate(log, "always:b", columns={"unit": "visitor"}, method=method).policies
    options = ["--column=unit=Visitor", f"--method={method}"]
    [read] = evaluate_json(tmp_path / "log.csv", "always:b", options=options)["policies"]
    assert result.verdict == "better"
    assert result.lift.low < 0.075 < result.lift.high
    assert read["lift"]["low"] == pytest.approx(result.lift.low)


@pytest.mark.parametrize("method", ["asymptotic", "fixed"])
def test_a_small_side_that_may_lack_the_few_keen_users_is_declined(method):
    [known] = simulated.keen_few(400, 1, 12_000, seed=0)
    [result] = evaluate(known.table, "always:1", columns=known.columns, method=method).policies
    assert "more effective units" in result.reason


def test_an_arms_own_attribute_is_not_taken_for_a_user():
    arm = np.random.default_rng(0).integers(30, size=3000)
    log = {"arm": arm, "propensity": [1 / 30] * 3000, "reward": arm % 2, "price": 3.0 * arm}
    assert not any("by user" in warning for warning in evaluate(log, "uniform").warnings)


def test_the_audit_by_unit_still_finds_a_split_that_was_off():
    log = by_user(0, users=3000, rows=9000)
    log = log.set_column(1, "propensity", [[0.3] * len(log)])
    assert evaluate(log, "always:b", columns={"unit": "visitor"}).audit.faulty_period


def test_our_own_units_widen_the_interval_where_they_differ_in_taste():
    [known] = simulated.users(20, False, 1, 100_000, seed=0)
    for method in ("exact", "fixed"):
        with_units, without = (
            evaluate(known.table, "always:1", columns=columns, method=method).policies[0].lift
            for columns in ({}, {"unit": ""})
        )
        assert with_units.high - with_units.low > 1.5 * (without.high - without.low)


def test_a_policy_that_could_learn_each_unit_is_refused():
    with pytest.raises(PropenseError, match="each unit's own outcome"):
        evaluate(by_user(0, rows=100), "linucb", columns={"unit": "visitor"})


def with_complaints():
    """Arm 1 earns more and draws more complaints. The first 1,000 rows have no such metric."""
    log = simulated.fixed_log(np.array([0.5, 0.5]), [0.2, 0.5], 5000, seed=0)
    complains = np.random.default_rng(1).random(5000) < 0.05 + 0.2 * (log["arm"].to_numpy() == "1")
    defined = json.dumps({"complaint": {"range": [0, 1], "better": "lower"}})
    log = log.append_column("metrics", [np.where(complains, '{"complaint": 1}', "{}")])
    log = log.append_column("metric_definitions", [[None] * 1000 + [defined] * 4000])
    return log.append_column("returns", [1.0 * complains]), complains


def test_a_metrics_verdict_follows_its_direction_and_policies_still_learn_from_the_reward():
    log, complains = with_complaints()
    result = evaluate(log, ["always:0", "always:1", "thompson"], metric="complaint")
    assert [one.verdict for one in result.policies] == ["better", "worse", "worse"]
    assert result.policies[0].lift.high < 0
    assert (result.rows, result.left_out) == (4000, {"unmeasured": 1000})
    assert result.logged_value == pytest.approx(complains[1000:].mean())
    with pytest.raises(PropenseError, match="log's metrics are: 'complaint'"):
        evaluate(log, "uniform", metric="refund")


def test_a_column_of_another_log_can_be_the_metric():
    result = evaluate(with_complaints()[0], "always:1", metric="Returns")
    assert (result.rows, result.policies[0].verdict) == (5000, "better")


VISITS = (2 / 3) / (1 - np.exp(-2 / 3))  # of each unit that comes during one version


def with_holdout(gain):
    """Rates fall from one version to the next, while the holdout grows from nothing to a half."""
    random, version = np.random.default_rng(0), np.arange(12_000) // 4000
    unit = random.integers(6000, size=12_000)
    held_out = random.random(6000)[unit] < np.array([0, 0.1, 0.5])[version]
    reward = random.random(12_000) < 0.7 - 0.3 * version + gain * ~held_out
    source = np.where(held_out, "holdout", np.where(np.arange(12_000) % 2, "drawn", "repeat"))
    columns = {"arm": ["a"] * 12_000, "propensity": [1.0] * 12_000, "reward": 1 * reward}
    return pa.table(columns | {"unit": unit, "source": source, "version": version})


@pytest.mark.parametrize("method", ["exact", "asymptotic"])
@pytest.mark.parametrize(("gain", "verdict"), [(0, "undecided"), (0.2, "worse")])
def test_the_holdout_is_compared_with_the_traffic_of_its_own_time(method, gain, verdict):
    result = evaluate(with_holdout(gain), "holdout", method=method)
    [holdout] = result.policies
    assert (holdout.verdict, result.rows, result.left_out) == (verdict, 8000, {"no_holdout": 4000})
    assert holdout.lift.low < -gain * VISITS < holdout.lift.high
    assert result.logged_value == pytest.approx((0.25 + gain) * VISITS, abs=0.04)
    assert holdout.value.value == pytest.approx(result.logged_value + holdout.lift.value)


def test_a_segment_with_more_than_its_share_of_the_holdout_has_no_false_lift():
    log = with_holdout(0)[8000:]
    is_held_out, is_odd = log["source"].to_numpy() == "holdout", log["unit"].to_numpy() % 4 == 0
    log = log.append_column("plan", [np.where(is_held_out ^ is_odd, "free", "paid")])
    # With these, it is taken for Propense's own log.
    log = log.append_column("slot", pa.nulls(4000)).append_column("shown", [[True] * 4000])
    log = log.append_column("policy_parameters", [["{}"] * 4000])
    [holdout] = evaluate(log, "holdout", by="plan", method="fixed").policies
    assert [one.logged_value for one in holdout.segments] == pytest.approx(
        [0.1 * VISITS] * 2, abs=0.05
    )
    assert [one.verdict for one in holdout.segments] == ["undecided"] * 2


def test_a_log_without_a_holdout_says_so():
    with pytest.raises(PropenseError, match="no version in this log has both"):
        evaluate(with_holdout(0)[:4000], "holdout")
    with pytest.raises(PropenseError, match="give it alone"):
        evaluate(with_holdout(0), ["uniform", "holdout"])
