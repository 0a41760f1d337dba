"""Summaries that add up, and the same evaluation on a real Dask cluster."""

import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.simulated_logs import fixed_log
from propense import PropenseError, evaluate
from propense.evaluation.cluster import local_cluster
from tests.support.logs import evaluate_json, write_csv

pytestmark = pytest.mark.slow
ROWS = 8000
LOG = fixed_log(np.array([0.5, 0.3, 0.2]), [0.1, 0.2, 0.4], ROWS, seed=0)
LOG = LOG.append_column("decision_id", [[f"d{row % (ROWS - 5)}" for row in range(ROWS)]])
LOG = LOG.append_column("timestamp", [1_800_000_000 + np.arange(ROWS)])
LOG = LOG.append_column("device", [["ios", "web"] * (ROWS // 2)])
LOG = LOG.append_column("visitor", [np.arange(ROWS) % 3000])


@pytest.fixture(scope="module")
def address():
    with local_cluster(2) as cluster:
        yield cluster.scheduler_address


def in_files(folder, log, count=8):
    for number, rows in enumerate(np.array_split(np.arange(len(log)), count)):
        pq.write_table(log.take(rows), folder / f"part-{number}.parquet")
    return folder


def assert_alike(one, other):
    assert (one.rows, one.audit.duplicate_ids) == (other.rows, other.audit.duplicate_ids)
    assert (one.first_time, one.last_time) == (other.first_time, other.last_time)
    assert (one.warnings, one.notes) == (other.warnings, other.notes)
    for mine, theirs in zip(one.policies, other.policies, strict=True):
        assert (mine.verdict, mine.weights) == (theirs.verdict, theirs.weights)
        assert mine.estimates["ips"].value == pytest.approx(theirs.estimates["ips"].value, 1e-12)
        assert [(s.value, s.rows) for s in mine.segments] == [
            (s.value, s.rows) for s in theirs.segments
        ]
        # Each part has its own model of the reward, which moves the bounds a little.
        width = mine.lift.high - mine.lift.low
        assert mine.lift.low == pytest.approx(theirs.lift.low, abs=width / 10)


def test_a_cluster_gives_the_single_process_s_results(address, tmp_path):
    folder, policies = in_files(tmp_path, LOG), ["always:2", "always:0", "uniform"]
    for options in (
        {"by": ["device", "visitor"]},
        {"method": "fixed", "since": "2027-01-15T08:40:00"},
        {"method": "asymptotic", "columns": {"unit": "visitor"}},
    ):
        single, spread = (
            evaluate(folder, policies, scheduler=s, **options) for s in (None, address)
        )
        assert_alike(single, spread)
        assert [one.verdict for one in spread.policies[:2]] == ["better", "worse"]


def test_one_large_file_is_divided_by_its_row_groups(address, tmp_path):
    pq.write_table(LOG, path := tmp_path / "log.parquet", row_group_size=ROWS // 3)
    parts_seen = []
    spread = evaluate(path, "always:2", scheduler=address, progress=parts_seen.append)
    assert_alike(evaluate(path, "always:2"), spread)
    assert len(parts_seen) >= 2 * 4


def test_files_that_overlap_in_time_are_audited_as_one_log(address, tmp_path):
    is_late = np.arange(ROWS) >= ROWS // 2
    log = LOG.select(["arm", "reward", "timestamp"])
    log = log.append_column(
        "propensity", [LOG["propensity"].to_numpy() * np.where(is_late, 0.5, 1)]
    )
    folder = in_files(tmp_path, log.sort_by("arm"))
    single, spread = (evaluate(folder, "always:2", scheduler=s) for s in (None, address))
    assert spread.audit.faulty_period == single.audit.faulty_period
    assert spread.audit.faulty_period.first_row == pytest.approx(ROWS / 2, abs=ROWS / 16)
    assert len(spread.policies[0].history) == 1


def test_ids_are_spelled_alike_across_the_parts(address, tmp_path):
    for number, arms in enumerate([("1", "3"), ("1.0", "3"), ("2.0", "3"), ("2.0", "3")]):
        rows = [(arm, 0.25, row % 2) for row in range(50) for arm in arms]
        write_csv(tmp_path / f"{number}.csv", "arm,propensity,reward", rows)
    policies = ["always:1", "always:2"]
    assert_alike(*(evaluate(tmp_path, policies, scheduler=s) for s in (None, address)))


def test_experiments_are_spelled_alike_across_the_parts(address, tmp_path):
    for number, name in enumerate(["7", "7.0", "7.0", "7"]):
        rows = [(name, row % 2, 0.5, row % 3 == 0) for row in range(50)]
        write_csv(tmp_path / f"{number}.csv", "experiment,arm,propensity,reward", rows)
    assert evaluate(tmp_path, "uniform", scheduler=address, experiment="7").rows == 100


def test_bad_input_is_refused_as_in_one_process(address, tmp_path):
    bad = LOG.set_column(4, "reward", pa.array([0.0] * (ROWS - 1) + [None]))
    with pytest.raises(PropenseError, match=r"part-7\.parquet, row 1000, column 'reward'"):
        evaluate(in_files(tmp_path, bad), "uniform", scheduler=address)
    folder = in_files(tmp_path, LOG)
    for policy, options, message in [
        ("thompson", {}, "cannot be divided"),
        ("fixed:arm=9", {}, "no arm '9'"),
        ("uniform", {"since": "2030-01-01"}, "runs from 2027-01-15T08:00:00"),
    ]:
        with pytest.raises(PropenseError, match=message):
            evaluate(folder, policy, scheduler=address, **options)


def test_a_worker_that_dies_loses_and_repeats_no_row(address, tmp_path):
    folder, marker, own = in_files(tmp_path, LOG), tmp_path / "died", os.getpid()

    def dies_once(visits):
        if os.getpid() != own and len(visits) > 100 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [[0, 0, 1]] * len(visits)

    assert_alike(*(evaluate(folder, dies_once, scheduler=s) for s in (None, address)))
    assert marker.exists()


def test_local_starts_a_cluster(tmp_path):
    result = evaluate_json(in_files(tmp_path, LOG), "always:2", options=["--scheduler=local"])
    assert (result["rows"], result["policies"][0]["verdict"]) == (ROWS, "better")
