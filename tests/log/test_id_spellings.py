"""The ids 2 and 2.0: one id if a log has one of the spellings, and two if it has both."""

import pandas as pd
import pytest

from propense import evaluate
from propense.domain.errors import LogError
from propense.log.read import lines as reading_lines
from propense.log.read.labelled import read_labelled
from propense.log.read.query import Query
from propense.log.read.reading import read_log


@pytest.fixture(params=["one batch", "several batches", "several files"])
def saved(request, tmp_path, monkeypatch):
    """Saves two rows, of which only the first is rewarded, 20 times each."""

    def saved(**columns):
        rows = pd.DataFrame({"arm": "a", "propensity": 0.5, "reward": [1, 0]} | columns)
        rows = rows.loc[rows.index.repeat(20)]
        if request.param == "several batches":
            monkeypatch.setattr(reading_lines, "BLOCK_CHARACTERS", 50)
        parts = [rows[:20], rows[20:]] if request.param == "several files" else [rows]
        for number, part in enumerate(parts):
            part.to_csv(tmp_path / f"{number}.csv", index=False)
        return tmp_path

    return saved


def values(log, *specs):
    evaluation = evaluate(log, specs)
    warnings = [warning for warning in evaluation.warnings if "spell" in warning]
    return [result.estimates["ips"].value for result in evaluation.policies], warnings


@pytest.mark.parametrize("arms", [None, "[2, 3]", "[2.0, 3.0]", "['2.0', '3.0']", "[2. 3.]"])
def test_one_spelling_is_found_by_either(saved, arms):
    log = saved(arm=["2.0", "3.0"], **({"arms": arms} if arms else {}))
    assert set(next(read_log(log, Query())).arm.to_pylist()) <= {"2", "3"}
    specs = "always:2", "always:2.0", "weights:2.0=0.25,3=0.75", "weights:2=0.5,2.0=0.5"
    assert values(log, *specs) == ([1, 1, 0.25, 1], [])


@pytest.mark.parametrize("arms", [None, "[2, 2.0]", '["2.0", "2"]'])
@pytest.mark.parametrize("spellings", [["2", "2.0"], ["2.0", "2"]])
def test_two_spellings_are_two_arms(saved, spellings, arms):
    log = saved(arm=spellings, **({"arms": arms} if arms else {}))
    found, [warning] = values(log, *(f"always:{arm}" for arm in spellings))
    assert found == [1, 0]
    assert all(repr(arm) in warning for arm in spellings)


def test_a_second_spelling_may_be_only_in_a_late_list(saved):
    log = saved(arm=["2.0", "3.0"], arms=["[2.0, 3.0]", "[2, 2.0, 3.0]"])
    found, [warning] = values(log, "always:2.0", "always:3", "always:3.0")
    assert found == [1, 0, 0]
    assert "'2.0' and '2'" in warning


def test_two_spellings_against_a_list_with_one_are_refused(saved):
    with pytest.raises(LogError, match=r"both '2' and '2\.0'.*spell them alike"):
        evaluate(saved(arm=["2", "2.0"], arms="[2, 3]"), "uniform")


def test_a_single_read_refuses_what_it_has_already_merged(tmp_path):
    for number, arm in enumerate(["2.0", "2"]):
        (tmp_path / f"{number}.csv").write_text(f"arm,propensity,reward\n{arm},1,1\n")
    with pytest.raises(LogError, match=r"both '2\.0' and '2'.*spell them alike"):
        list(read_log(tmp_path, Query()))


def test_typed_numbers_are_found_by_either_spelling_and_typed_text_by_its_own():
    rows = pd.DataFrame({"arm": [2.0, 3.0], "propensity": 0.5, "reward": [1, 0]})
    assert values(rows, "always:2", "always:2.0") == ([1, 1], [])
    [result] = evaluate(rows.assign(arm=["2", "3"]), "always:2.0").policies
    assert result.verdict == "not_estimable"


def test_two_spellings_are_two_experiments(saved):
    log = saved(experiment=["2.0", "2"])
    assert [evaluate(log, "logged", experiment=e).logged_value for e in ("2.0", "2")] == [1, 0]
    with pytest.raises(LogError, match=r"2 experiments \(2, 2\.0\)"):
        evaluate(log, "logged")


@pytest.mark.parametrize("name", ["2", "2.0"])
def test_an_experiment_with_one_spelling_is_found_by_either(saved, name):
    assert evaluate(saved(experiment=["2.0", "3.0"]), "logged", experiment=name).logged_value == 1


@pytest.mark.parametrize(("cells", "ids"), [(["2.0", "3"], ["2", "3"]), (["2", "2.0"],) * 2])
def test_decision_ids_and_labels_are_shortened_unless_that_merges_them(tmp_path, cells, ids):
    path = tmp_path / "log.csv"
    rows = pd.DataFrame({"arm": "a", "propensity": 1, "reward": 1, "decision_id": cells})
    rows.to_csv(path, index=False)
    [batch] = read_log(path, Query(fields=frozenset({"decision_id"})))
    labelled = read_labelled(path, "decision_id")
    assert batch.decision_id.to_pylist() == labelled.classes == ids
    assert any("'2' and '2.0'" in warning for warning in labelled.warnings) == (cells == ids)


@pytest.mark.parametrize("other", ["CAFÉ", "café ", "cafe\u0301", "ｃafé", "café\u200b"])
def test_arms_that_look_alike_are_refused_with_both_spellings(other):
    rows = {"arm": ["café", "tea", other, "café"], "propensity": [0.5] * 4, "reward": [1] * 4}
    with pytest.raises(LogError, match=r"line 3: .*\(1 of the rows\).*\(2\).*spell them") as error:
        evaluate(rows, "uniform")
    assert repr(other) in str(error.value) or ascii(other) in str(error.value)


def test_lookalikes_are_found_across_batches_and_lists(saved):
    log = saved(arm=["bold", "BOLD"], arms=['["bold", "plain"]', '["BOLD", "plain"]'])
    with pytest.raises(LogError, match=r"'BOLD'.*'bold'"):
        evaluate(log, "uniform")


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"propensity": 0.5, "arms": '["a", "A"]'}, {}),
        ({"propensity": 0.5, "policy_parameters": "{}", "floor": 0.1}, {}),
        ({"propensity": 0.5}, {"distinct_arms": True}),
        ({}, {"propensity": "a=0.5,A=0.5"}),
    ],
)
def test_lookalikes_that_are_known_to_differ_are_two_arms(columns, options):
    rows = pd.DataFrame({"arm": ["a", "A"], "reward": [1, 0]} | columns)
    found = evaluate(rows, ["always:a", "always:A"], **options).policies
    assert [result.estimates["ips"].value for result in found] == [1, 0]
