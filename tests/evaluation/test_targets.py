"""Learning policies, replay and users' functions as targets."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.simulated_logs import fixed_log
from propense import PropenseError, evaluate
from tests.support.logs import evaluate_json, invoke
from tests.support.policies import LEARNING

LOG = fixed_log(np.full(3, 1 / 3), [0.1, 0.2, 0.6], 6000, seed=0)


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("policy", LEARNING)
@pytest.mark.slow
def test_every_learning_policy_beats_a_uniform_log(policy, replay):
    [result] = evaluate(LOG, f"{policy}:floor=0.1", replay=replay).policies
    assert result.verdict == "better"
    assert result.value.low < 0.57


def test_parameters_and_the_logs_floor_reach_the_policy():
    def largest_weight(log, spec):
        return evaluate(log, spec).policies[0].diagnostics.max_weight

    assert largest_weight(LOG, "epsilon_greedy:epsilon=0.3") == pytest.approx(0.8 * 3)
    ours = LOG.append_column("floor", [[0.6] * 6000]).append_column(
        "policy_parameters", [["{}"] * 6000]
    )
    assert largest_weight(ours, "ucb") == pytest.approx(0.6 * 3)
    assert largest_weight(ours, "ucb:floor=0") == pytest.approx(3)


def test_a_policy_is_never_scored_on_rows_that_it_has_seen():
    """Each pair of arms is offered once, so only a policy that peeked could beat a coin."""
    random = np.random.default_rng(0)
    rows = [
        {"arms": [f"a{n}", f"b{n}"], "arm": f"{side}{n}", "propensity": 0.5, "reward": 1}
        for n, side in enumerate(random.choice(["a", "b"], 500))
    ]
    [result] = evaluate(pa.Table.from_pylist(rows), "epsilon_greedy:epsilon=0").policies
    assert result.diagnostics.max_weight == 1


def test_replay_of_uniform_on_a_uniform_log_keeps_every_row():
    result = evaluate(LOG, "uniform", replay=True)
    assert result.policies[0].rows_kept == 6000
    assert result.policies[0].value.value == pytest.approx(result.logged_value)


def test_replay_undoes_the_logs_preference():
    log = fixed_log(np.array([0.8, 0.2]), [0, 1], 10_000, seed=0)
    [result] = evaluate(log, "uniform", replay=True).policies
    assert result.rows_kept == pytest.approx(4000, abs=4 * 2400**0.5)
    assert result.value.value == pytest.approx(0.5, abs=4 * 0.5 / 4000**0.5)


def test_replay_with_a_tiny_propensity_names_no_winner():
    log = fixed_log(np.array([0.9993, 0.0007]), [0.1, 0.9], 20_000, seed=0)
    [result] = evaluate(log, "thompson", replay=True).policies
    assert (result.verdict, result.rows_kept < 40) == ("not_estimable", True)
    assert f"kept only {result.rows_kept} of 20,000 rows" in result.reason


@pytest.mark.parametrize("replay", [False, True])
def test_every_estimator_refuses_propensities_that_cannot_be_true(replay):
    arms = np.where(np.random.default_rng(0).random(20_000) < 0.9, "b", "a")
    propensity = np.where(arms == "b", 0.1, 0.9)
    log = pa.table({"arm": arms, "propensity": propensity, "reward": np.arange(20_000) % 2})
    result = evaluate(log, "always:b", replay=replay)
    [policy] = result.policies
    assert (policy.verdict, result.audit.faulty_period.arm) == ("not_estimable", "b")
    assert policy.diagnostics.mean_weight == pytest.approx(10 * np.mean(arms == "b"))
    assert policy.diagnostics.max_weight == 10


@pytest.mark.parametrize("replay", [False, True])
def test_every_estimator_refuses_a_target_whose_probabilities_cannot_be_true(replay):
    log = fixed_log(np.array([0.5, 0.5]), [0.3, 0.5], 2000, seed=0)
    result = evaluate(log.append_column("p", [np.ones(2000)]), "column:p", replay=replay)
    [policy] = result.policies
    assert policy.verdict == "not_estimable"
    assert "weights average well above 1" in policy.reason
    assert any("not estimable" in warning for warning in result.warnings)


@pytest.mark.parametrize("spec", ["always:1", "always:9", "weights:0=0.995,9=0.005", "uniform"])
def test_replay_has_the_same_diagnostics_and_warnings(spec):
    log = fixed_log(np.array([0.98, 0.02]), [0.1, 0.9], 3000, seed=0)
    weighed, replayed = (evaluate(log, spec, replay=replay) for replay in (False, True))
    [expected], [found] = weighed.policies, replayed.policies
    assert vars(found.diagnostics) == pytest.approx(vars(expected.diagnostics))
    assert (found.weights, replayed.warnings) == (expected.weights, weighed.warnings)


def test_a_function_from_the_working_directory(tmp_path, monkeypatch):
    pq.write_table(LOG, tmp_path / "log.parquet")
    (tmp_path / "my_policy.py").write_text(
        "def last(visits):\n    return [[arm == '2' for arm in arms] for arms in visits.arms]\n"
    )
    monkeypatch.chdir(tmp_path)
    mine, fixed = evaluate_json("log.parquet", "python:my_policy:last", "always:2")["policies"]
    assert mine["lift"] == pytest.approx(fixed["lift"])
    assert "cannot load it" in invoke("log.parquet", "--policy", "python:my_policy:first").stderr


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda visits: 1 / 0, "ZeroDivisionError"),
        (lambda visits: None, "a row for each visit"),
        (lambda visits: np.ones(len(visits)), "a row for each visit"),
        (lambda visits: np.ones((len(visits), 2)) / 2, "a row for each visit"),
        (lambda visits: np.ones((len(visits), 3)), "sum to 1"),
        (lambda visits: [[np.nan, 0, 1]] * len(visits), "sum to 1"),
        (lambda visits: [[-1, 1, 1]] * len(visits), "0 or more"),
    ],
)
def test_a_function_that_misbehaves(function, message):
    with pytest.raises(PropenseError, match=message):
        evaluate(LOG, function)


def test_a_pandas_table_gives_the_same_result():
    assert evaluate(LOG.to_pandas(), "always:2") == evaluate(LOG, "always:2")


@pytest.mark.parametrize(
    ("spec", "better", "not_worse"),
    [("always:2", 0, 0), ("uniform", 3, 0), ("always:0", 3, 3), ("always:9", 3, 3)],
)
@pytest.mark.slow
def test_the_exit_status_can_gate_a_launch(tmp_path, spec, better, not_worse):
    pq.write_table(LOG, path := tmp_path / "log.parquet")
    statuses = [
        invoke(path, "--policy", spec, "--policy", "logged", *gate).exit_code
        for gate in ([], ["--require", "better"], ["--require", "not-worse"])
    ]
    assert statuses == [0, better, not_worse]


def test_the_command_writes_the_report(tmp_path):
    pq.write_table(LOG, path := tmp_path / "log.parquet")
    assert "better" in invoke(path, "--policy=always:2", "--html", tmp_path / "report.html").stdout
    assert "always:2" in (tmp_path / "report.html").read_text()
    assert (
        "--html" in invoke(path, "--policy=always:2", "--html", tmp_path / "no" / "r.html").stderr
    )


def test_a_contextual_policy_uses_the_logs_context():
    arm = np.array(LOG["arm"]).astype(int)
    best = np.random.default_rng(1).integers(3, size=len(arm))
    log = LOG.set_column(4, "reward", [arm == best]).append_column("group", [best.astype(str)])
    blind, contextual = evaluate(log, ["thompson", "linucb"], context=["group"]).policies
    assert blind.value.high < 0.5 < 0.85 < contextual.value.low


def test_a_half_life_goes_by_the_logs_timestamps():
    later = fixed_log(np.full(3, 1 / 3), [0.6, 0.2, 0.1], 3000, seed=1)
    log = pa.concat_tables([LOG, later])
    with pytest.raises(PropenseError, match="timestamps"):
        evaluate(log, "thompson:half_life_s=300")
    timed = log.append_column("timestamp", [1_800_000_000 + np.arange(len(log))])
    specs = ["thompson:half_life_s=1e9", "thompson:half_life_s=300", "thompson"]
    steady, fading, unaided = evaluate(timed, specs).policies
    assert min(fading.value.value, unaided.value.value) > steady.value.value + 0.07
