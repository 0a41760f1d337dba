import json
import math
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from harness.models import random_model
from harness.traffic import in_parallel, wait_for_rows
from propense.cli.main import app
from propense.domain.errors import SetupError
from propense_policies.trained.model import dump_model, load_model
from tests.support.logs import evaluate_json

TOPICS = ["sport", "arts", "money", "food"]
ARTICLES = [{"id": f"{t}-{n}", "features": {"topic": t}} for t in TOPICS for n in range(3)]


def train(log, out, *options):
    arguments = ["train", log, "--out", out, "--json", "--epochs", 3, *options]
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def write_log(path, rows=2000, spoil_the_end=False):
    """Each visit is offered three of the articles."""
    random, table = np.random.default_rng(0), []
    for row in range(rows):
        likes = random.choice(TOPICS)
        arms = [ARTICLES[n]["id"] for n in random.permutation(12)[:3]]
        spoiled = spoil_the_end and row >= 0.75 * rows
        reward = arms[0].startswith(likes) != spoiled
        table.append(
            {"likes": likes, "arms": arms, "arm": arms[0], "propensity": 1 / 3, "reward": reward}
        )
    pq.write_table(pa.Table.from_pylist(table), path)
    return path


def test_from_traffic_to_a_served_model(service, name, tmp_path):
    def visit(connection, random):
        likes = random.choice(TOPICS)
        decision = connection.post("/choose", {"experiment": name, "context": {"likes": likes}})[1]
        clicked = random.random() < (0.6 if decision["arm"].startswith(likes) else 0.05)
        if clicked:
            connection.post("/reward", {"decision_id": decision["decision_id"]})
        return clicked

    service.put(name, arms=ARTICLES, policy={"type": "uniform"}, reward_window_s=2)
    before = np.mean(in_parallel(service.url, visit, 6000))
    wait_for_rows(service.logs, name, 6000)
    result = train(
        service.logs, tmp_path / "model", "--loss", "two-stage-ips", "--experiment", name
    )
    evaluation = json.loads(result.stdout)
    [verdict] = evaluation["policies"]
    assert (evaluation["rows"], verdict["verdict"]) == (1500, "better")

    service.http.put(
        f"/models/{name}", content=(tmp_path / "model").read_bytes()
    ).raise_for_status()
    service.put(name, arms=ARTICLES, policy={"type": "model", "name": name})
    after = np.mean(in_parallel(service.url, visit, 2000))
    assert after > 2 * before
    noise = 4 * 0.5 / 2000**0.5
    assert verdict["value"]["low"] - noise < after < verdict["value"]["high"] + noise


@pytest.mark.parametrize("loss", ["ce", "ips", "topk-ips"])
def test_each_loss_learns_from_someone_elses_log(tmp_path, loss):
    log = write_log(tmp_path / "log.parquet")
    result = train(log, tmp_path / "model", "--loss", loss, "--context", "likes", "--set-size", 2)
    assert json.loads(result.stdout)["policies"][0]["verdict"] == "better"
    assert load_model((tmp_path / "model").read_bytes()).ranker is None
    [again] = evaluate_json(log, f"file:{tmp_path / 'model'}", options=["--context=likes"])[
        "policies"
    ]
    assert again["verdict"] == "better"


def test_the_model_depends_on_the_seed_and_not_on_the_rows_that_judge_it(tmp_path):
    def trained(seed, spoil):
        log = write_log(tmp_path / "log.parquet", spoil_the_end=spoil)
        result = train(log, tmp_path / "model", "--loss=ips", "--context=likes", "--seed", seed)
        return (tmp_path / "model").read_bytes(), json.loads(result.stdout)["policies"][0][
            "verdict"
        ]

    file, _ = trained(1, spoil=False)
    assert trained(1, spoil=True) == (file, "worse")
    tables = (load_model(one).generator["id_table"] for one in (file, trained(2, spoil=False)[0]))
    assert not np.array_equal(*tables)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", (math.e, 256, 20, False, 0, (0.01, 10))),
        ("--temperature 1 --normalise --clip none", (1, 256, 20, True, 0, None)),
        ("--preset paper", (math.e, 128, 100, True, 1e-4, (0.01, 10))),
        (
            "--batch-size 256 --sets 20 --no-normalise --weight-decay 0 --preset paper",
            (math.e, 256, 20, False, 0, (0.01, 10)),
        ),
    ],
)
def test_options_outrank_the_preset(tmp_path, monkeypatch, options, expected):
    def spy(log, s, stages, stage):
        found.append((s.temperature, s.batch_size, s.sets, s.normalise, s.weight_decay, s.clip))
        raise SetupError("far enough")

    found, log = [], write_log(tmp_path / "log.parquet", rows=20)
    monkeypatch.setattr("propense.training.train.train", spy)
    train(log, tmp_path / "model", "--loss=two-stage-ips", *options.split())
    assert found == [expected]


@pytest.mark.parametrize("option", ["--temperature=0", "--temperature=nan", "--weight-decay=nan"])
def test_a_setting_out_of_range_is_refused(tmp_path, option):
    result = train(tmp_path / "log.parquet", tmp_path / "model", "--loss=ips", option)
    assert (result.exit_code, "expected a number" in result.stderr) == (2, True)


def test_a_log_that_is_too_short(tmp_path):
    result = train(write_log(tmp_path / "log.parquet", rows=20), tmp_path / "model", "--loss=ips")
    assert (result.exit_code, "at least 100" in result.stderr) == (1, True)


def test_without_jax_a_model_still_runs_and_training_says_what_to_install(tmp_path):
    def without_jax(*arguments):
        program = "import sys; sys.modules['jax'] = None; import propense.__main__"
        return subprocess.run(
            [sys.executable, "-c", program, *arguments], capture_output=True, text=True
        )

    log = write_log(tmp_path / "log.parquet", rows=200)
    (tmp_path / "model").write_bytes(dump_model(random_model(5)))
    assert (
        without_jax("evaluate-logs", log, "--policy", f"file:{tmp_path / 'model'}").returncode == 0
    )
    refused = without_jax("train", log, "--loss=ips", "--out", tmp_path / "new")
    assert (refused.returncode, "pip install '.[learn]'" in refused.stderr) == (1, True)


def test_the_words_of_a_message_are_learned_and_no_whole_message_is_kept(tmp_path):
    random, table = np.random.default_rng(0), []
    for row in range(3000):
        topic, arm = random.choice(TOPICS, 2)
        message = f"order {row}: a question about {topic.upper()}, please"
        table.append({"message": message, "arm": arm, "propensity": 0.25, "reward": arm == topic})
    pq.write_table(pa.Table.from_pylist(table), log := tmp_path / "log.parquet")
    options = "--loss", "ce", "--context", "message", "--epochs", 10
    result = train(log, model := tmp_path / "model", *options)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["policies"][0]["value"]["value"] > 0.7
    assert b"question about" not in model.read_bytes()
