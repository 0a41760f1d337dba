"""Logs with a row for each slot, and rows that no candidate can be scored on."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from harness.simulated_logs import fixed_log
from harness.slot_logs import held, slot_log
from propense import PropenseError, evaluate
from propense.log.read import pages
from tests.support.logs import (
    PUBLIC_DATA,
    evaluate_json,
    invoke,
    needs_public_data,
    values,
    write_csv,
)


@pytest.mark.slow
def test_intervals_on_slot_logs_hold_and_estimates_are_unbiased():
    holds, errors = np.array([held(500, seed) for seed in range(20)]).transpose(2, 0, 1)
    assert holds.mean() >= 0.95
    assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / 20**0.5).all()


def test_slots_that_go_together_are_no_fresh_evidence():
    single = fixed_log(np.array([0.5, 0.5]), [0.3, 0.5], 2000, seed=0)
    copied = single.take(np.arange(2000).repeat(10))
    copied = copied.append_column("decision_id", [np.arange(2000).repeat(10).astype(str)])
    copied = copied.append_column("slot", [np.tile(np.arange(10), 2000)])
    one, ten = (
        evaluate(log.append_column("p", [1.0 * (log["arm"].to_numpy() == "1")]), "column:p")
        for log in (single, copied)
    )
    assert (ten.rows, ten.decisions, ten.audit.duplicate_ids) == (20_000, 2000, 0)
    assert ten.logged_value == pytest.approx(10 * one.logged_value)
    assert ten.policies[0].estimates["ips"].value == pytest.approx(
        10 * one.policies[0].estimates["ips"].value
    )
    widths = [result.policies[0].lift.high - result.policies[0].lift.low for result in (one, ten)]
    assert 9 < widths[1] / widths[0] < 13


def test_no_arm_is_credited_with_several_slots_of_a_page():
    log, _ = slot_log(50, seed=0)
    with pytest.raises(PropenseError, match="several of a page's 3 slots"):
        evaluate(log, "always:3")
    assert evaluate(log, "fixed:arm=3,floor=0").decisions == 50


@pytest.mark.slow
def test_a_page_stays_whole_however_its_rows_are_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_REACH", 10)
    log, _ = slot_log(300, seed=0)
    pq.write_table(log, tmp_path / "cut.parquet", row_group_size=101)
    by_slot = log.sort_by("slot")
    timed = by_slot.append_column("timestamp", [np.tile(np.arange(300), 4)])
    expected, *others = (
        evaluate(source, ["uniform", "weights:0=0.3,3=0.3,4=0.3,5=0.1"])
        for source in (log, tmp_path / "cut.parquet", by_slot, timed)
    )
    for result in others:
        assert (result.decisions, result.audit.duplicate_ids) == (300, 0)
        assert result.policies[0].lift.value == pytest.approx(expected.policies[0].lift.value)
    twice = evaluate(pa.concat_tables([log, log]), "uniform")
    assert (twice.audit.duplicate_ids, twice.policies[0].verdict) == (300, "not_estimable")


@pytest.mark.parametrize("kind", ["thompson", "linucb"])
@pytest.mark.slow
def test_a_candidate_fills_each_page_with_different_arms(kind):
    """Arms earn 0.9, 0.6 and 0.1 in any slot. Two slots can earn 1.5, and not 1.8."""
    random, count = np.random.default_rng(0), 4000
    arms = random.permuted(np.tile(np.arange(3), (count, 1)), axis=1)[:, :2].ravel()
    log = {
        "decision_id": np.arange(count).repeat(2),
        "slot": ["top", "low"] * count,
        "arm": arms,
        "propensity": np.full(2 * count, 1 / 3),
        "reward": np.array([0.9, 0.6, 0.1])[arms],
    }
    result = evaluate(log, kind, by="slot")
    assert result.policies[0].value.value == pytest.approx(1.5, abs=0.05)
    by_slot = {one.value: one.logged_value + one.lift.value for one in result.policies[0].segments}
    assert by_slot == pytest.approx({"top": 0.9, "low": 0.6}, abs=0.05)
    with pytest.raises(PropenseError, match="--replay does not go with a log that has slots"):
        evaluate(log, kind, replay=True)

    by_column = evaluate(log | {"day": np.arange(2 * count) // count}, "uniform", by="day")
    assert len(by_column.policies[0].segments) == 2

    del log["decision_id"]
    log["slot"] = [10, 2] * count
    [alone] = evaluate(log, kind, columns={"slot": "slot"}, by="slot").policies
    by_slot = {one.value: one.logged_value + one.lift.value for one in alone.segments}
    assert by_slot == pytest.approx({"2": 0.9, "10": 0.6}, abs=0.05)


def test_only_rows_that_were_drawn_and_shown_are_scored(tmp_path):
    rows = [("drawn", "TRUE", 1), ("", "", 0), ("drawn", "False", 1)]
    rows += [(source, "true", 1) for source in ("repeat", "holdout", "Baseline")]
    header = "arm,propensity,slot,source,shown,reward"
    log = write_csv(tmp_path / "log.csv", header, [("a", 1, "", *row) for row in rows])
    result = evaluate_json(log, "uniform")
    assert (result["rows"], result["logged_value"]) == (2, 0.5)
    assert result["left_out"] == dict.fromkeys(["unshown", "repeat", "holdout", "baseline"], 1)
    assert "1 row never activated" in " ".join(invoke(log, "--policy=uniform").stdout.split())
    write_csv(log, header, [("a", 1, "", "google", "true", 1)])
    assert "--column source=" in " ".join(invoke(log, "--policy=uniform").stderr.split())


def test_another_log_may_mean_something_else_by_those_names(tmp_path):
    rows = [("a", 1, 1, "google", "x", "kg", "top")] * 3
    log = write_csv(tmp_path / "log.csv", "shown,propensity,reward,source,metrics,unit,slot", rows)
    options = ["--column=arm=shown", "--context=source", "--context=unit", "--context=slot"]
    result = evaluate_json(log, "uniform", options=[*options, "--by=source"])
    assert (result["notes"], result["policies"][0]["segments"][0]["value"]) == ([], "google")


@needs_public_data("obd")
@pytest.mark.parametrize("file", ["random-men.csv", "bts-men.csv"])
@pytest.mark.slow
def test_open_bandit_data_is_evaluated_with_its_positions(file):
    reference = json.loads((PUBLIC_DATA / "obd" / "reference.json").read_text())["logs"][file]
    columns = {
        "arm": "item_id",
        "propensity": "propensity_score",
        "reward": "click",
        "slot": "position",
    }
    options = [*(f"--column={field}={name}" for field, name in columns.items()), "--by=slot"]
    result = evaluate_json(PUBLIC_DATA / "obd" / file, "uniform", "thompson", options=options)
    uniform, thompson = result["policies"]
    assert values(uniform)["ips"] == pytest.approx(reference["uniform"]["ipw"], abs=1e-12)
    assert thompson["diagnostics"]["mean_weight"] == pytest.approx(1, abs=0.25)
    table, by_position = (
        pa.csv.read_csv(PUBLIC_DATA / "obd" / file),
        reference["uniform"]["by_position"],
    )
    assert {one["value"]: one["rows"] for one in uniform["segments"]} == {
        position: one["rows"] for position, one in by_position.items()
    }
    for position, one in by_position.items():
        rows = table.filter(np.asarray(table["position"]) == int(position))
        [found] = evaluate(rows, "uniform", columns=columns).policies
        assert found.estimates["ips"].value == pytest.approx(one["ipw"], abs=1e-12)
