from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.simulated_logs import fixed_log
from propense import evaluate, evaluation_page
from propense.evaluation.audit.messages import candidate_warnings

LOG = fixed_log(np.array([0.6, 0.3, 0.1]), [0.05, 0.2, 0.6], 10_000, seed=0)
WITH_IDS = LOG.append_column("decision_id", [[f"id-{row}" for row in range(len(LOG))]])


def test_a_sound_log_has_no_warnings():
    result = evaluate(WITH_IDS, ["always:2", "uniform", "thompson"])
    assert result.warnings == []
    assert (result.audit.duplicate_ids, result.audit.frequencies) == (0, "agree")


def test_duplicates_are_counted_and_many_withhold_the_verdict():
    for copies, verdict in [(7, "better"), (5000, "not_estimable")]:
        result = evaluate(pa.concat_tables([WITH_IDS, WITH_IDS[:copies]]), "always:2")
        assert (result.audit.duplicate_ids, result.policies[0].verdict) == (copies, verdict)
        assert "duplicate" in result.warnings[0]


def test_a_log_of_clicks_alone_disagrees_with_its_probabilities():
    result = evaluate(LOG.filter(pc.field("reward") == 1), "always:2")
    assert (result.audit.frequencies, result.policies[0].verdict) == ("disagree", "not_estimable")
    assert "rows are missing" in result.warnings[0]


def test_wrong_propensities_show_without_the_other_arms_probabilities():
    def logged_at(propensity):
        return LOG.select(["arm", "reward"]).append_column("propensity", [[propensity] * len(LOG)])

    assert evaluate(logged_at(1 / 3), "always:2").policies[0].verdict == "not_estimable"
    assert "where 1 is expected" in " ".join(evaluate(logged_at(0.6), "always:2").warnings)


def equal_arms(shares_of_b, rates, **more):
    """Periods of 10,000 rows, all logged as an even split."""
    random = np.random.default_rng(0)
    is_b, reward = (random.random(20_000) < np.repeat(p, 10_000) for p in (shares_of_b, rates))
    columns = {"arm": np.where(is_b, "b", "a"), "propensity": [0.5] * 20_000, "reward": 1 * reward}
    return pa.table(columns | more)


def test_a_split_that_was_off_for_a_time_is_named_though_it_cancels_in_all():
    times = 1_700_000_000 + 60 * np.arange(20_000)
    result = evaluate(equal_arms([0.25, 0.8], [0.05, 0.2], timestamp=times), "always:b")
    period, [policy] = result.audit.faulty_period, result.policies
    assert (period.arm, period.first_row, period.last_row) == ("b", 10_001, 20_000)
    assert policy.verdict == "not_estimable"
    assert "rows 10,001 to 20,000 (2023-11-21T20:53:20" in policy.reason
    assert "through time: disagree" in evaluation_page(result)


def test_rows_of_one_day_may_be_in_any_order():
    days = 1_700_000_000 + 86_400 * (np.arange(20_000) // 4000)
    log = equal_arms([0.5, 0.5], [0.05, 0.2], timestamp=days)
    by_arm = log.sort_by([("timestamp", "ascending"), ("arm", "ascending")])
    assert evaluate(by_arm, "always:b").audit.faulty_period is None


def test_fractions_rest_on_an_assumed_range():
    halved = LOG.drop_columns("reward").append_column("reward", [LOG["reward"].to_numpy() / 2])
    assumed, stated = (evaluate(halved, "always:2", reward_range=one) for one in (None, (0, 1)))
    assert (assumed.reward_range, assumed.policies[0].lift.interval) == ((0, 1), "approximate")
    assert "assumed to be [0, 1]" in assumed.warnings[0]
    assert (stated.warnings, stated.policies[0].lift.interval) == ([], "anytime-valid")


def test_a_spreadsheets_day_numbers_are_called_out():
    for start, warned in [(46_094.42, True), (0, False)]:
        log = LOG.append_column("timestamp", [start + np.arange(len(LOG)) / 100])
        assert any("day numbers" in one for one in evaluate(log, "uniform").warnings) == warned


def test_a_pair_of_estimators_that_disagree_is_called_out():
    [result] = evaluate(LOG, "always:2").policies
    ips = result.estimates["ips"]
    apart = {"ips": ips, "dm": replace(ips, value=0.1, low=0.1)}
    assert candidate_warnings(result, len(LOG)) == []
    assert "dm 0.1 and ips" in candidate_warnings(replace(result, estimates=apart), len(LOG))[0]


def test_a_small_effective_sample_is_called_out():
    rare = fixed_log(np.array([0.998, 0.002]), [0.1, 0.1], 5000, seed=0)
    assert "effective sample size" in evaluate(rare, "always:1").warnings[0]


def test_a_log_sorted_by_its_outcome_is_called_out():
    result = evaluate(LOG.sort_by("reward"), "always:2")
    assert "sorted by reward" in result.warnings[0]
    assert result.policies[0].lift.interval == "approximate"
