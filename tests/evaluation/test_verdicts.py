import json

import numpy as np
import pyarrow as pa
import pytest

from harness.coverage import SCENARIOS, outcomes
from harness.simulated_logs import fixed_log, log_table
from propense import PropenseError, evaluate
from propense.evaluation.intervals.betting import Bets, lower_bound
from propense_policies.sampler import draw_each

EVEN = np.full(3, 1 / 3)


@pytest.fixture(scope="module")
def log():
    return fixed_log(EVEN, [0.1, 0.2, 0.3], 20_000, seed=0)


def columns(**values):
    return pa.table({"arm": ["a", "b"] * (len(values["reward"]) // 2), **values})


def test_each_verdict(log):
    results = evaluate(log, ["always:2", "always:0", "always:1", "always:9", "logged"]).policies
    verdicts = ["better", "worse", "undecided", "not_estimable", "undecided"]
    assert [result.verdict for result in results] == verdicts
    for result, truth in zip(results, [0.3, 0.1, 0.2], strict=False):
        assert result.lift.low < truth - 0.2 < result.lift.high
        assert result.lift.interval == "anytime-valid"
        assert all(one.low < truth < one.high for one in result.estimates.values())
    assert results[3].diagnostics.unsupported_mass == 1
    assert results[4].lift.value == 0


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
def test_each_methods_interval_holds(name):
    # At 95% coverage, four or more misses in 12 logs have a chance of 0.2%.
    assert outcomes(name, runs=12, rows=1000, seed=0)[..., 1].sum(axis=0).max() < 4


@pytest.mark.slow
def test_a_bound_fails_no_more_often_than_it_says():
    """At α = 0.5, where an invalid bound would show. The mean drifts from 0.1 to 0.4."""
    random, misses = np.random.default_rng(0), 0
    means = np.linspace(0.1, 0.4, 2000)
    for _ in range(200):
        bets, missed = Bets(), False
        scores = (random.random(2000) < means / 5) * 5.0
        for end in range(100, 2001, 100):
            bets.add(scores[end - 100 : end], 0.0, None)
            bets.update_guess()
            missed |= lower_bound([bets], 0.5) > means[:end].mean()
        misses += missed
    assert 0 < misses <= 100 + 3 * 50**0.5


@pytest.mark.slow
def test_it_finds_a_lift_of_under_two_points():
    log = fixed_log(np.full(5, 0.2), [0.04, 0.04, 0.04, 0.04, 0.06], 100_000, seed=1)
    assert evaluate(log, "always:4").policies[0].verdict == "better"


@pytest.mark.slow
def test_more_candidates_widen_each_interval(log):
    alone = evaluate(log, "always:2", confidence=0.99).policies[0].lift
    among_five = evaluate(log, ["always:2"] * 5).policies[0].lift
    assert (among_five.low, among_five.high) == pytest.approx((alone.low, alone.high))
    assert evaluate(log, "always:2").policies[0].lift.low > alone.low


def test_a_longer_log_repeats_the_intervals_of_a_shorter_one(log):
    checkpoint = evaluate(log, "thompson").policies[0].history[-8]
    assert evaluate(log[: checkpoint.rows], "thompson").policies[0].lift == checkpoint.lift


@pytest.mark.slow
def test_the_traffic_that_it_asks_for_settles_the_question():
    def repeated(times):
        arm = np.tile(np.repeat([0, 1], 10), times)
        reward = np.tile([1] * 4 + [0] * 6 + [1] * 5 + [0] * 5, times)
        return evaluate(log_table(np.full((20 * times, 2), 0.5), arm, reward), "always:1").policies[
            0
        ]

    early = repeated(30)
    assert early.verdict == "undecided"
    total = (600 + early.more_rows_needed) / 20
    assert repeated(int(total * 1.3)).verdict == "better"
    assert repeated(int(total * 0.6)).verdict == "undecided"


def test_no_interval_leaves_the_range_of_rewards():
    target = np.tile([0.9, 0.1, 0.3, 0.8], 50)
    log = columns(propensity=[0.5] * 200, reward=[1] * 200, new=target)
    [result] = evaluate(log, "column:new", clip=1).policies
    assert result.estimates["snips"].value == 1
    assert result.estimates["clipped_ips"].value == pytest.approx(0.7)
    assert max(one.high for one in (result.value, *result.estimates.values())) == 1
    assert result.omitted.keys() == {"dm", "dr"}


@pytest.mark.slow
def test_a_million_alternating_rows():
    half = 500_000
    log = columns(propensity=[0.5] * 2 * half, reward=[1, 0] * half, new=[0.2, 0.8] * half)
    ips = evaluate(log, "column:new").policies[0].estimates["ips"]
    assert ips.value == pytest.approx(0.2)
    assert 0.15 < ips.low < 0.2 < ips.high < 0.25


def test_an_arm_of_probability_zero_is_not_estimable():
    log = fixed_log(np.array([0.5, 0.5, 0]), [0.1, 0.1, 0.9], 2000, seed=0)
    [result] = evaluate(log, "weights:0=0.7,2=0.3").policies
    assert result.verdict == "not_estimable"
    assert result.diagnostics.unsupported_mass == pytest.approx(0.3)
    assert result.value.low < 0.07 < 0.37 < result.value.high


def test_a_deterministic_log_cannot_speak_for_other_arms():
    log = columns(propensity=[1.0] * 100, reward=[1, 0] * 50)
    [result] = evaluate(log, "uniform").policies
    assert (result.verdict, result.diagnostics.unsupported_mass) == ("not_estimable", 0.5)


@pytest.mark.slow
def test_rewards_outside_the_unit_range(log):
    unit = evaluate(log, "always:2").policies[0]
    money = log.set_column(4, "reward", [log["reward"].to_numpy() * 50 - 10])
    stated = evaluate(money, "always:2", reward_range=(-10, 40)).policies[0]
    assert (stated.lift.low, stated.lift.high) == pytest.approx(
        (50 * unit.lift.low, 50 * unit.lift.high)
    )
    assert stated.estimates["dr"].value == pytest.approx(50 * unit.estimates["dr"].value - 10)

    inferred = evaluate(money, "always:2")
    assert inferred.policies[0].lift.interval == "approximate"
    assert "--reward-range" in inferred.warnings[0]
    with pytest.raises(PropenseError, match=r"row \d+, column 'reward'"):
        evaluate(money, "always:2", reward_range=(0, 40))


def segmented_log(rows):
    """Arm 0 is best on phones and arm 1 on desktops, for equal values overall."""
    random = np.random.default_rng(0)
    phone, logged = random.random(rows) < 0.5, np.full((rows, 2), 0.5)
    arm = draw_each(logged, random)
    reward = random.random(rows) < np.where(phone == (arm == 0), 0.95, 0.05)
    return log_table(logged, arm, reward, device=np.where(phone, "phone", "desktop"))


@pytest.mark.slow
def test_the_context_narrows_the_doubly_robust_interval():
    def width(name, **options):
        one = evaluate(segmented_log(20_000), "always:0", **options).policies[0].estimates[name]
        return one.high - one.low

    assert width("dr", context=["device"]) < 0.85 * width("dr") < 0.85 * width("ips")


def test_a_breakdown_by_a_context_field():
    [result] = evaluate(segmented_log(4000), "always:0", by="device").policies
    assert result.verdict == "undecided"
    assert {one.value: one.verdict for one in result.segments} == {
        "phone": "better",
        "desktop": "worse",
    }
    assert sum(segment.rows for segment in result.segments) == 4000


def test_the_reward_model_uses_arm_features():
    """Every arm is new, so only its features can predict its reward."""
    random = np.random.default_rng(0)
    arm = random.integers(2, size=2000)
    rows = [
        {
            "arms": [f"good-{row}", f"poor-{row}"],
            "arm": f"{('good', 'poor')[chosen]}-{row}",
            "arm_features": json.dumps(
                {f"{kind}-{row}": {"kind": kind} for kind in ("good", "poor")}
            ),
            "propensity": 0.5,
            "reward": 1 - chosen,
        }
        for row, chosen in enumerate(arm)
    ]
    result = evaluate(pa.Table.from_pylist(rows), lambda visits: [[1, 0]] * len(visits))
    assert result.policies[0].estimates["dm"].value > 0.95


@pytest.mark.slow
def test_rows_are_put_in_time_order(log):
    timed = log.append_column("timestamp", [1_800_000_000 + np.arange(len(log))])
    shuffled = timed.take(np.random.default_rng(0).permutation(len(log)))
    in_order, sorted_back = (evaluate(one, "ucb").policies[0] for one in (timed, shuffled))
    assert sorted_back.lift.value == pytest.approx(in_order.lift.value)
    assert sorted_back.lift.low == pytest.approx(in_order.lift.low)


@pytest.mark.slow
def test_a_nearly_settled_question_needs_little_more_traffic():
    nearly = [
        result
        for seed in range(8)
        for result in evaluate(
            fixed_log(EVEN, [0.034, 0.04, 0.046], 30_000, seed), "always:0"
        ).policies
        if result.verdict == "undecided" and result.lift.high < -result.lift.value / 3
    ]
    assert nearly
    # A margin of at most 4/3 of the estimate needs about (4/3)² times the rows.
    assert all(result.more_rows_needed < 30_000 for result in nearly)


@pytest.mark.slow
def test_a_challengers_interval_holds_at_every_check():
    """At 50% confidence, where an invalid interval would show."""
    champion, challenger = np.array([0.8, 0.15, 0.05]), np.array([0.05, 0.15, 0.8])
    mixed, means, misses = 0.9 * champion + 0.1 * challenger, np.array([0.3, 0.5, 0.6]), 0
    for seed in range(40):
        log = fixed_log(mixed, means, 3000, seed)
        arms = np.array(log["arm"].to_pylist(), int)
        for column, values in {
            **dict.fromkeys(("model", "challenger_model"), pa.nulls(3000, pa.string())),
            "policy": ["thompson"] * 3000,
            "policy_parameters": ["{}"] * 3000,
            "version": [1] * 3000,
            "challenger": ['{"type": "ucb"}'] * 3000,
            "challenger_share": [0.1] * 3000,
            "challenger_propensity": challenger[arms],
        }.items():
            log = log.append_column(column, pa.array(values))
        [result] = evaluate(log, "challenger", confidence=0.5).policies
        truth = (challenger - mixed) @ means
        misses += any(not point.lift.low <= truth <= point.lift.high for point in result.history)
        assert result.verdict == "better"
    assert misses <= 20 + 3 * 10**0.5


def test_a_breakdown_by_tags_counts_a_row_under_each():
    contexts = [
        '{"Reader": {"likes": ["arts", "money"]}, "v": [1, 2]}',
        '{"Reader": {"likes": ["arts"]}}',
    ]
    log = {"arm": ["a"] * 30, "propensity": [1.0] * 30, "reward": [1.0] * 30}
    log["context"] = [*contexts, "{}"] * 10

    def rows(by):
        [result] = evaluate(log, "always:a", by=by).policies
        return {segment.value: segment.rows for segment in result.segments}

    assert rows("reader.likes") == {"arts": 20, "money": 10, "(missing)": 10}
    assert rows("v.1") == {"2": 10, "(missing)": 20}
    with pytest.raises(PropenseError, match=r"list of numbers; name one of them, such as v\.0"):
        rows("v")
