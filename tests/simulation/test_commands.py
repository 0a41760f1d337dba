import json

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from propense import evaluate
from propense.cli.main import app
from propense.log.format import SCHEMA
from propense.simulation import run_log
from propense.studies import ten_arms


def propense(command, *more):
    return CliRunner().invoke(app, [*command.split(), *map(str, more)], catch_exceptions=False)


def test_json_has_each_policy_in_order():
    result = propense(
        "simulate --means 0,1 --horizon 7 --runs 1 --policy always:0 --policy ucb --json"
    )
    fixed, ucb = json.loads(result.stdout)["policies"]
    names = ("policy", "total_reward", "mean_reward", "regret", "best_arm_rate")
    assert [fixed[name] for name in names] == ["always:0", 0, 0, 7, 0]
    assert (ucb["regret"], ucb["best_arm_rate"], ucb["spread"]["regret"]) == (1, 1, None)


def test_the_page_has_three_plots_and_shows_names_as_text(tmp_path):
    rows, page = tmp_path / "rows.csv", tmp_path / "page.html"
    rows.write_text("x,kind\n1,<b>\n2,a\n")
    result = propense("simulate --label kind --policy always:<b> --dataset", rows, "--html", page)
    assert "always:<b>" in result.stdout
    html = page.read_text(encoding="utf-8")
    assert html.count("<svg") == 3
    assert "always:&lt;b&gt;" in html


def test_the_study_sends_the_best_of_each_family_to_the_final(monkeypatch, tmp_path):
    monkeypatch.setattr(ten_arms, "HORIZON", 100)
    found = json.loads(propense("study --runs 20 --json --html", tmp_path / "page.html").stdout)
    regrets = {result["policy"]: result["regret"] for result in found["policies"]}
    *families, final, _ = (comparison["policies"] for comparison in found["comparisons"])
    assert final[:2] == [min(family, key=regrets.get) for family in families]
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<svg") == 12


def test_logs_hold_the_first_run_with_true_propensities(monkeypatch, tmp_path):
    monkeypatch.setattr(run_log, "_ROWS_AT_ONCE", 128)
    command = "simulate --means 2,3,4 --noise 1 --horizon 300 --runs 1 --delay 3 --json"
    command += " --policy thompson --policy squarecb:floor=0.3 --logs"
    results = json.loads(propense(command, tmp_path).stdout)["policies"]
    for experiment, result in zip(["thompson", "squarecb-floor-0.3"], results, strict=True):
        evaluation = evaluate(tmp_path, "logged", experiment=experiment)
        assert (evaluation.rows, list(evaluation.warnings)) == (300, [])
        assert evaluation.audit.frequencies == "agree"
        assert evaluation.logged_value == pytest.approx(result["mean_reward"])
    assert pq.read_schema(next(tmp_path.rglob("*.parquet"))).equals(SCHEMA)
    assert "exists" in propense(command, tmp_path).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "either --means"),
        ("--dataset rows.csv", "--label"),
        ("--dataset absent.csv --label kind", "absent.csv cannot be read"),
        ("--dataset rows.csv --label kind --noise 1", "--means only"),
        ("--means 0.5", "number of arms"),
        ("--means a,b", "expected numbers"),
        ("--means 1,2", "--noise"),
        ("--means 0,nan --noise 1", "not nan"),
        ("--means 0,1 --noise 0", "--noise must"),
        ("--means 0,1 --means-after 1", "expected 2 means"),
        ("--means 0,1 --change-over 5", "needs --means-after"),
        ("--means 0,1 --horizon 0", "--horizon must"),
        ("--means 0,1 --runs 0", "--runs must"),
        ("--means 0,1 --runs 10000 --horizon 1000000", "lower --runs"),
        ("--means 0,1 --floor nan", "--floor must"),
        ("--means 0,1 --delay -1", "--delay must"),
        ("--means 0,1 --policy always:2", "'0', '1'"),
        ("--means 0,1 --policy logged", "always:ARM"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    result = propense(f"simulate --policy ucb {options}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.slow
def test_slots_are_played_logged_evaluated_and_trained_on(tmp_path):
    arms = "--means 0.1,0.9,0.2,0.6 --slots 1,0.5 --horizon 1500 --runs 2 --delay 3"
    policies = "--policy uniform --policy thompson --policy linucb"
    result = propense(f"simulate {arms} {policies} --json --logs", tmp_path)
    uniform, *learners = json.loads(result.stdout)["policies"]
    assert uniform["regret"] / 1500 == pytest.approx(1.2 - 0.45 * 1.5, abs=0.03)
    for learner in learners:
        assert learner["mean_reward"] == pytest.approx(1.2, abs=0.08)
        assert learner["best_arm_rate"] > 0.9

    model = tmp_path / "model"
    trained = propense(
        "train --experiment uniform --stages 1 --loss ips --epochs 3 --out", model, tmp_path
    )
    assert trained.exit_code == 0, trained.output
    found = evaluate(tmp_path, [f"file:{model}"], experiment="uniform")
    assert (found.rows, found.decisions, found.audit.frequencies) == (3000, 1500, "agree")
    assert found.policies[0].verdict == "better"
    assert found.policies[0].value.low < 1.2
    assert "share of visitors" in propense("simulate --means 0,1 --slots 2 --policy ucb").stderr
