import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loadtest.simulated_logs import fixed_log
from propense import evaluate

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


def test_understated_propensities_show_in_the_weights():
    wrong = pa.table({"arm": LOG["arm"], "reward": LOG["reward"], "propensity": [1 / 3] * len(LOG)})
    too_often, too_seldom = (evaluate(wrong, spec) for spec in ("always:0", "always:2"))
    assert too_often.policies[0].verdict == "not_estimable"
    assert any("where 1 is expected" in warning for warning in too_seldom.warnings)


def test_a_small_effective_sample_is_called_out():
    rare = fixed_log(np.array([0.998, 0.002]), [0.1, 0.1], 5000, seed=0)
    assert "effective sample size" in evaluate(rare, "always:1").warnings[0]


def test_a_log_sorted_by_its_outcome_is_called_out():
    result = evaluate(LOG.sort_by("reward"), "always:2")
    assert "sorted by reward" in result.warnings[0]
    assert result.policies[0].lift.interval == "approximate"
