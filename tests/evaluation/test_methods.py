"""The asymptotic and fixed methods, and `propense plan`."""

import json

import numpy as np
import pytest
import scipy
from typer.testing import CliRunner

from harness import simulated_logs as simulated
from harness.simulated_logs import fixed_log, log_table
from propense import PropenseError, evaluate, evaluation_page
from propense.cli.main import app
from propense.evaluation.intervals.normal import critical_value
from propense_policies.sampler import draw_each

NORMAL = ["asymptotic", "fixed"]


def result_of(log, method, policy="always:1", **options):
    return evaluate(log, policy, method=method, **options).policies[0]


def test_fixed_is_as_wide_as_welchs_interval_on_revenue_where_exact_is_far_wider():
    [known] = simulated.revenue(0.5, 0.5, 1, 100_000, seed=0)
    reward, is_second = known.table["reward"].to_numpy(), known.table["arm"].to_numpy() == "1"
    welch = scipy.stats.ttest_ind(reward[is_second], reward[~is_second], equal_var=False)
    low, high = welch.confidence_interval()
    fixed, exact = (result_of(known.table, m, reward_range=(0, 5000)) for m in ("fixed", "exact"))
    # The lift is over the mixture, which is half the gap between the arms.
    assert (2 * fixed.lift.low, 2 * fixed.lift.high) == pytest.approx((low, high), abs=0.05)
    assert (fixed.verdict, fixed.lift.interval, exact.verdict) == ("better", "fixed", "undecided")


@pytest.mark.parametrize("method", NORMAL)
def test_the_width_depends_on_neither_the_range_nor_the_offset(method):
    random, even = np.random.default_rng(0), np.full((3000, 2), 0.5)
    arm = draw_each(even, random)
    noise = random.normal(0.1 * arm)
    near = result_of(log_table(even, arm, noise), method, reward_range=(-9, 9)).lift
    far = result_of(log_table(even, arm, 500 + noise), method, reward_range=(0, 1e4)).lift
    assert (far.low, far.high) == pytest.approx((near.low, near.high), abs=1e-6)


def test_a_segment_that_starts_late_shows_its_whole_lift():
    log = fixed_log(np.array([0.5, 0.5]), [0.1, 0.5], 40_000, seed=0)
    log = log.append_column("day", [np.arange(40_000) // 4000])
    segments = result_of(log, "fixed", by="day", confidence=0.999).segments
    assert [one.lift.low < 0.2 < one.lift.high for one in segments] == [True] * 10


def test_the_asymptotic_boundary_is_crossed_no_more_often_than_it_says():
    """By Gaussian random walks, at α = 0.5, where an invalid boundary would show."""
    counts = np.geomspace(10, 1e9, 400)
    steps = np.random.default_rng(0).normal(0, np.diff(counts, prepend=0) ** 0.5, (4000, 400))
    reaches = np.array([critical_value("asymptotic", 0.5, count) for count in counts])
    crossed = (np.abs(steps.cumsum(axis=1)) > reaches * counts**0.5).any(axis=1)
    assert 0.35 < crossed.mean() < 0.5 + 3 * 0.5 / 4000**0.5


@pytest.mark.parametrize("method", NORMAL)
@pytest.mark.parametrize(
    ("logged", "rates"), [([0.998, 0.002], [0.3, 0.3]), ([0.5, 0.5], [0.001, 0.002])]
)
def test_thin_logs_are_declined(method, logged, rates):
    result = result_of(fixed_log(np.array(logged), rates, 2000, seed=0), method)
    assert (result.verdict, result.lift.low, result.lift.high) == ("not_estimable", -1, 1)
    assert "more effective rows" in result.reason


def test_fixed_declines_a_logger_that_adapted_and_asymptotic_does_not():
    random, share = np.random.default_rng(0), np.linspace(0.5, 0.05, 20_000)
    logged = np.c_[1 - share, share]
    arm = draw_each(logged, random)
    log = log_table(logged, arm, random.random(20_000) < 0.3 + 0.1 * arm)
    assert "adapted too fast" in result_of(log, "fixed").reason
    assert result_of(log, "asymptotic").verdict == "better"


@pytest.mark.parametrize("method", NORMAL)
def test_a_candidate_whose_arms_are_partly_unseen_is_declined(method):
    log = fixed_log(np.array([0.5, 0.5]), [0.3, 0.5], 4000, seed=0)
    log = log.append_column("new", [0.6 * (log["arm"].to_numpy() == "1")])
    assert "weights that average 1" in result_of(log, method, "column:new").reason


@pytest.mark.parametrize("method", NORMAL)
def test_each_says_what_it_assumes_and_the_logged_policy_has_no_lift(method):
    log = fixed_log(np.array([0.3, 0.7]), [0.3, 0.5], 2000, seed=0)
    result = evaluate(log, ["logged", "weights:0=0.3,1=0.7"], method=method)
    assert [one.verdict for one in result.policies] == ["undecided"] * 2
    assert result.policies[0].value.low < 0.44 < result.policies[0].value.high
    assert "assumes" in result.notes[0]
    assert "anytime-valid" not in evaluation_page(result)
    with pytest.raises(PropenseError, match="does not go with --replay"):
        evaluate(log, "ucb", method=method, replay=True)


def plan(*options):
    return CliRunner().invoke(app, ["plan", *options])


def test_a_plan_for_one_look_is_a_z_tests():
    found = json.loads(
        plan("--rate=3%", "--lift=10%", "--share=.5", "--per-day=1e4", "--json").stdout
    )
    z_test = 2 * (1.96 + 0.8416) ** 2 * (0.03 * 0.97 + 0.033 * 0.967) / 0.003**2
    fixed, asymptotic, exact = (found["methods"][m] for m in ("fixed", "asymptotic", "exact"))
    assert fixed["decisions"] == pytest.approx(z_test, rel=0.01)
    assert fixed["days"] == pytest.approx(z_test / 1e4, rel=0.01)
    assert z_test < asymptotic["decisions"] < min(2 * z_test, exact["decisions"])


def test_a_plan_allows_for_clicks_coming_one_at_a_time():
    found = json.loads(plan("--rate=0.1%", "--lift=900%", "--share=0.01", "--json").stdout)
    # Fewer than two clicks cannot be 40 times likelier at a rate of 1% than at one of 0.1%.
    assert all(need["decisions"] * 0.01 * 0.01 > 2 for need in found["methods"].values())


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--rate=3", "--lift=10%"], "--rate 3"),
        (["--rate=0.03", "--lift=10"], "--lift 10"),
        (["--rate=0.03", "--lift=0"], "--lift"),
        (["--rate=0.9", "--lift=20%"], "--lift"),
        (["--rate=nan%", "--lift=20%"], "--rate"),
        (["--rate=0.1", "--lift=20%", "--share=100%"], "--share"),
        (["--rate=0.1", "--lift=20%", "--per-day=0"], "--per-day"),
    ],
)
def test_a_plan_names_the_option_that_is_wrong(options, named):
    result = plan(*options)
    assert (result.exit_code, result.stderr.startswith(f"error: {named}")) == (1, True)
