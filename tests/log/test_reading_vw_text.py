"""Vowpal Wabbit's text format, and finding a format by a file's content."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from propense.domain.errors import LogError
from propense.log.importers.vw_text import parse_features
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from tests.support.logs import evaluate_json

QUERY = Query(fields=frozenset({"arms", "context", "arm_features"}))
SINGLE = "1:-1:0.5 | age:3 ios\n2:0:0.25 'visit|user plan=pro tag=a tag=b\n| age:4\n"
ADF = """shared |user age:3
tea|drink hot
0:-1:0.8 cola|drink size:2

shared |user age:4
0:0:0.5 |drink hot
|drink size:2

shared |user age:5
|drink hot
"""
DSJSON = json.dumps(
    {"_label_cost": -1, "_label_probability": 1, "_labelIndex": 0, "c": {"_multi": [{}]}}
)


def rows(path):
    return [
        row
        for batch in read_log(path, QUERY)
        for row in zip(
            batch.arm.to_pylist(),
            batch.reward.tolist(),
            batch.propensity.tolist(),
            batch.context.per_row(),
            strict=True,
        )
    ]


def written(folder, text, name="log.vw"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def test_an_example_on_each_line(tmp_path):
    assert rows(written(tmp_path, SINGLE)) == [
        ("1", 1, 0.5, {"age": 3, "ios": True}),
        ("2", 0, 0.25, {"user.plan": "pro", "user.tag": ["a", "b"]}),
    ]
    result = evaluate_json(tmp_path, "always:1")
    assert result["policies"][0]["estimates"]["ips"]["value"] == 1
    assert "examples without a label: 1" in " ".join(result["warnings"])
    [batch] = read_log(written(tmp_path, "1 3:0:0.5 4 | a\n"), QUERY)
    assert batch.arms.to_pylist() == [["1", "3", "4"]]


def test_examples_of_several_lines(tmp_path):
    [batch] = read_log(log := written(tmp_path, ADF), QUERY)
    assert rows(log) == [("cola", 1, 0.8, {"user.age": 3}), ("1", 0, 0.5, {"user.age": 4})]
    assert (batch.rows.tolist(), batch.arms.to_pylist()) == ([1, 5], [["tea", "cola"], ["1", "2"]])
    assert batch.arm_features.values[0] == {"tea": {"drink.hot": True}, "cola": {"drink.size": 2}}
    assert rows(written(tmp_path, "| a\n1:-1:0.5 | b\n")) == [("2", 1, 0.5, {})]


@pytest.mark.parametrize("text", [SINGLE, ADF, DSJSON], ids=["single", "ADF", "DSJSON"])
@pytest.mark.parametrize("name", ["log.txt", "log.csv", "log.json", "log.dat", "log", "log.1.gz"])
def test_the_name_and_the_line_ends_do_not_matter(tmp_path, text, name):
    expected = rows(written(tmp_path, text))
    (folder := tmp_path / "export").mkdir()
    saved = ("\ufeff\n" + text.replace("\n", " \r\n")).encode()
    (folder / name).write_bytes(gzip.compress(saved) if name.endswith(".gz") else saved)
    written(folder, "Notes | on this log", "README.txt")
    assert rows(folder / name) == rows(folder) == expected


def test_a_copy_beside_a_log_is_not_read_and_bars_can_still_separate_cells(tmp_path):
    for name in ("log.dsjson", "log.dsjson.bak"):
        written(tmp_path, DSJSON, name)
    assert len(rows(tmp_path)) == 1
    table = "time | arm | propensity | reward | context\n12:30:01 | a | 1 | 0 |\n"
    assert rows(written(tmp_path, table, "log.txt")) == [("a", 0, 1, {})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My log\n" + SINGLE, "line 1.*no bar"),
        (SINGLE + "1:-1 | a\n", "line 4.*'1:-1'"),
        (SINGLE + "1:-1:0,5 | a\n", "line 4.*'1:-1:0,5'"),
        (SINGLE + "1:-1:0,5| a\n", "line 4.*'1:-1:0,5'"),
        (SINGLE + "1:0:0 | a\n", "line 4, column 'probability'"),
        (SINGLE + "1:0:0.5 2:1:0.5 | a\n", "line 4.*several actions"),
        ("ccb shared | a\n", "'ccb'"),
        (ADF.replace("\n\n", "\n"), "line 1.*empty line"),
        (ADF.replace("\n", "\n\n"), "line 1.*a line for each"),
        (ADF.replace("hot\n0:-1", "hot\n\n0:-1"), "line 4.*splits an example"),
        ("| a\n0:1:0.5 | b\n\n| a\n\n0:1:0.5 | b\n", "line 6.*splits the example"),
        ("| a\n| b\n", "without a label: 2"),
    ],
)
def test_what_cannot_be_read_is_refused_by_its_line(tmp_path, text, message):
    with pytest.raises(LogError, match=message):
        rows(written(tmp_path, text))


WORDS = st.text("abcé_-", min_size=1, max_size=4)
NUMBERS = st.floats(-1e9, 1e9)
FEATURES = st.dictionaries(
    WORDS, st.dictionaries(WORDS, st.just(True) | NUMBERS | WORDS, min_size=1), max_size=3
)
EXAMPLES = st.lists(st.tuples(st.integers(1, 3), NUMBERS, st.floats(1e-9, 1), FEATURES), min_size=1)


def spelled(namespaces, gap):
    def word(name, value):
        return name if value is True else f"{name}{'=' if type(value) is str else ':'}{value}"

    spaces = (gap.join([space, *map(word, one, one.values())]) for space, one in namespaces.items())
    return "|" + f"{gap}|".join(spaces)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(EXAMPLES, st.booleans(), st.sampled_from([" ", "  ", "\t"]), st.sampled_from(["\n", "\r\n"]))
@pytest.mark.slow
def test_what_is_written_is_read(tmp_path_factory, examples, is_multiline, gap, end):
    lines, expected = [], []
    for action, cost, probability, namespaces in examples:
        label, features = f"{action}:{cost}:{probability}{gap}", spelled(namespaces, gap)
        actions = [f"{label * (n == action)}| n:{n}" for n in (1, 2, 3)]
        lines += [f"shared {features}", *actions, ""] if is_multiline else [label + features]
        flat = {f"{s}.{name}": v for s, one in namespaces.items() for name, v in one.items()}
        expected.append((str(action), -cost, probability, flat))
    assert rows(written(tmp_path_factory.mktemp("vw"), end.join(lines))) == expected


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"|:= '\n\n01.e-a", "shared", "1:0:0.5 ", "1e999", "nan"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    text = "".join(pieces)
    assert all(name for name in parse_features(text))
    try:
        found = rows(written(tmp_path_factory.mktemp("vw"), text))
    except LogError:
        return
    assert all(0 < propensity <= 1 for _, _, propensity, _ in found)


@pytest.mark.parametrize(("to_teach", "arm"), [(False, "tea#2"), (True, "tea")])
def test_a_repeated_tag_renames_no_other_arm(tmp_path, to_teach, arm):
    (path := tmp_path / "log.vw").write_text("shared | x\ntea| a\ncola| b\n0:-1:0.5 tea| c\n")
    [batch] = read_log(path, Query(fields=frozenset({"arms"}), to_teach=to_teach))
    assert batch.arm.to_pylist() == [arm]
    assert sorted(batch.arms.to_pylist()[0]) == ["cola", "tea", "tea#2"]
