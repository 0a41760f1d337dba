"""The logs of Vowpal Wabbit and Azure Personalizer."""

import json

import pytest

from propense.domain.errors import LogError
from propense.log.query import Query
from propense.log.reading import read_log

FIELDS = frozenset({"probabilities", "timestamp", "decision_id", "context", "arm_features"})
ACTIONS = [{"_tag": "tea", "j": [{"hot": True}, {"size": 2}]}, {"_tag": "cola"}, {"_tag": "milk"}]
EVENT = {
    "_label_cost": -2,
    "_label_probability": 0.5,
    "_labelIndex": 2,
    "Timestamp": "2024-03-15T00:00:00.2460000Z",
    "EventId": "e",
    "a": [3, 1, 2],
    "p": [0.5, 0.2, 0.3],
    "c": {"user": [{"city": "Oslo"}], "tags": [{"t": "x"}, {"t": "y"}], "_multi": ACTIONS},
}


@pytest.fixture
def read(tmp_path):
    def read(*events, **query):
        path = tmp_path / "log.dsjson"
        path.write_text("\n".join(map(json.dumps, events)))
        (batch,) = read_log(path, Query(fields=FIELDS, **query))
        return batch

    return read


def test_an_event(read):
    batch = read({"RewardValue": 1, "EventId": "late"}, EVENT | {"_skipLearn": True}, EVENT)
    assert (batch.rows.tolist(), batch.arm.to_pylist()) == ([3], ["milk"])
    assert (batch.propensity[0], batch.reward[0], batch.weight[0]) == (0.5, 2, 1)
    assert batch.arms.to_pylist() == [["tea", "cola", "milk"]]
    assert batch.probabilities.to_pylist() == [[0.2, 0.3, 0.5]]
    assert (batch.timestamp[0], batch.decision_id.to_pylist()) == (1_710_460_800_246_000, ["e"])
    assert batch.context.values == [{"user.city": "Oslo", "tags.0.t": "x", "tags.1.t": "y"}]
    assert batch.arm_features.values == [{"tea": {"j.hot": True, "j.size": 2}}]


@pytest.mark.parametrize("last", [{}, {"_tag": "tea"}])
def test_actions_without_distinct_tags_are_numbered(read, last):
    batch = read(EVENT | {"c": {"_multi": [*ACTIONS[:2], last]}})
    assert (batch.arm.to_pylist(), batch.arms.to_pylist()) == (["3"], [["1", "2", "3"]])


@pytest.mark.parametrize("label", [0.5, 0.125])
def test_dropping_counts_once(read, label):
    batch = read(EVENT | {"pdrop": 0.75, "_label_probability": label})
    assert (batch.propensity[0], batch.weight[0]) == (0.5, 4)


def test_the_labels_are_trusted(read):
    assert read(EVENT | {"a": [1, 3], "p": [0.5, 0.5]}).arm.to_pylist() == ["milk"]
    batch = read(EVENT | {"_label_probability": 0.1}, columns={"probabilities": ""})
    assert (batch.propensity[0], batch.probabilities) == (0.1, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"_outcomes": []}, "'_outcomes' marks"),
        ({"c": {"_slots": []}}, "'_slots' marks"),
        ({"_label_ca": {}}, "'_label_ca' marks"),
        ({"c": {"_multi": []}}, "column 'c'"),
        *(({"_labelIndex": index}, "from 0 to 2") for index in (-1, 3, True, None)),
        ({"_label_cost": "NaN"}, "column '_label_cost'"),
        ({"_label_probability": 0}, "column '_label_probability'"),
        ({"_label_probability": 0.1}, "column 'p'.*agree.*--column probabilities="),
        *(({"a": a}, "column 'a'") for a in ([3, 1], [3, 3, 1], [2, 0, 1], [[3], 1, 2])),
        ({"pdrop": 1}, "column 'pdrop'"),
        ({"_skipLearn": "false"}, "column '_skipLearn'"),
        ({"Timestamp": None}, "column 'Timestamp'.*--column timestamp="),
    ],
)
def test_a_bad_event_is_refused(read, change, message):
    with pytest.raises(LogError, match=rf"log\.dsjson, line 2.*{message}"):
        read(EVENT, EVENT | change)


def test_a_log_of_skipped_events_says_so(read):
    with pytest.raises(LogError, match=r"no decisions.*_skipLearn"):
        read(EVENT | {"_skipLearn": True})
