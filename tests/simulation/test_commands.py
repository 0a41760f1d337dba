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
