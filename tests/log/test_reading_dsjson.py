"""The logs of Vowpal Wabbit and Azure Personalizer."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from propense.domain.errors import LogError
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from tests.support.logs import evaluate_json, invoke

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


@pytest.mark.parametrize(
    ("actions", "arms"),
    [
        ([{"n": 1}, {"n": 2}, {}], ["1", "2", "3"]),
        ([{"_tag": "item", "n": n} for n in range(3)], ["1", "2", "3"]),
        ([*ACTIONS[:2], {}], ["tea", "cola", "3"]),
        ([{"_tag": 3}, {"_tag": "cola"}, {}], ["3", "cola", "#3"]),
    ],
)
def test_only_actions_that_no_tag_names_are_numbered(read, actions, arms):
    batch = read(EVENT | {"c": {"_multi": actions}})
    assert (batch.arm.to_pylist(), batch.arms.to_pylist()) == (arms[2:], [arms])


def test_a_tag_that_is_listed_twice_is_one_arm_with_both_probabilities(read):
    event = EVENT | {"c": {"_multi": [*ACTIONS[:2], {"_tag": "tea"}]}}
    batch = read(event)
    assert (batch.arm.to_pylist(), batch.arms.to_pylist()) == (["tea"], [["tea", "cola"]])
    assert (batch.propensity[0], batch.probabilities.to_pylist()) == (0.7, [[0.7, 0.3]])
    assert batch.arm_features.values[0]["tea"] == {"j.hot": True, "j.size": 2}
    with pytest.raises(LogError, match="agree"):
        read(event | {"_label_probability": 0.1})

    # Without `p`, the other copy's probability is unknown.
    del event["p"]
    batch = read(event)
    assert (batch.arms.to_pylist(), batch.propensity[0]) == ([["tea", "cola", "tea#2"]], 0.5)
    assert read(event, to_teach=True).arm.to_pylist() == ["tea"]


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
        ({"_outcomes": []}, "column '_outcomes'"),
        ({"c": {"_slots": [{}], "_multi": [{"_slot_id": 0}]}}, "'_slot_id' marks"),
        ({"_label_ca": {}}, "'_label_ca' marks"),
        ({"c": {"_multi": [3]}}, "column 'c'"),
        *(({"_labelIndex": index}, "from 0 to 2") for index in (-1, 3, True, None)),
        ({"_label_cost": "NaN"}, "column '_label_cost'"),
        ({"_label_probability": 0}, "column '_label_probability'"),
        ({"_label_probability": 0.1}, "column 'p'.*agree.*--column probabilities="),
        *(({"a": a}, "column 'a'") for a in ([3, 1], [3, 3, 1], [2, 0, 1], [[3], 1, 2])),
        ({"pdrop": 1.5}, "column 'pdrop'"),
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


def saved(folder, events, name="log.json"):
    (folder / name).write_text("\n".join(map(json.dumps, events)))
    return folder / name


def test_checkpoints_and_events_that_cannot_be_weighed_are_skipped(tmp_path):
    checkpoint, empty = [{"_checkpoint": {}}], EVENT | {"c": {"_multi": []}}
    events = [checkpoint, empty, EVENT, EVENT | {"pdrop": 1}, EVENT | {"c": {}}, checkpoint]
    result = evaluate_json(saved(tmp_path, events), "uniform")
    assert result["rows"] == 1
    assert "events without actions: 2; events with a pdrop of 1: 1" in " ".join(result["warnings"])


def test_actions_are_named_by_their_aid(read):
    actions = [{"__aid": 2**63 + n} for n in range(3)]
    assert read(EVENT | {"c": {"_multi": actions}}).arm.to_pylist() == [str(2**63 + 2)]


PAGE = {
    "EventId": "page",
    "c": {
        "FromUrl": [{"city": "Oslo"}],
        "_multi": ACTIONS,
        "_slots": [{"_id": "top", "_inc": [1, 2], "size": 2}, {"_id": "0" * 32}],
    },
    "_outcomes": [
        {"_label_cost": -1, "_a": [2, 1], "_p": [0.9, 0.1]},
        {"_label_cost": 0, "_a": [0, 1], "_p": [0.5, 0.5]},
    ],
}


def test_a_first_slot_is_evaluated_and_all_are_taught(read, tmp_path):
    first = read(PAGE)
    assert (first.arms.to_pylist(), first.propensity.tolist()) == ([["cola", "milk"]], [0.9])
    assert "first slot alone" in " ".join(evaluate_json(tmp_path, "uniform")["warnings"])
    both = read(PAGE, to_teach=True)
    assert (both.arm.to_pylist(), both.reward.tolist()) == (["milk", "tea"], [1, 0])
    assert both.context.per_row() == [
        {"city": "Oslo", "slot": "top", "slot.size": 2},
        {"city": "Oslo", "slot": "1"},
    ]
    assert both.arm_features.values[0]["tea"] == {"hot": True, "size": 2}


@pytest.mark.parametrize("to_teach", [False, True])
def test_a_slot_s_included_actions_may_be_among_its_features(read, to_teach):
    def seen(slot):
        batch = read(PAGE | {"c": PAGE["c"] | {"_slots": [slot, {}]}}, to_teach=to_teach)
        return batch.arms.to_pylist()[0], batch.context.per_row()[0]

    on_the_slot = seen({"_inc": [1, 2], "sj": [{"size": 2}]})
    assert on_the_slot[0] == ["cola", "milk"]
    assert seen({"sj": [{"size": 2}, {"_inc": [1, 2]}]}) == on_the_slot
    with pytest.raises(LogError, match=r"slot 0.*'_inc'.*from 0 to 2"):
        seen({"sj": [{"_inc": [1, 3]}]})


def switching(modes):
    """Three actions that earn 0.1, and an event a minute. LoggingOnly mode shows the first."""
    random, chances = np.random.default_rng(0), [0.1, 0.8, 0.1]
    for number, is_logging_only in enumerate(modes):
        drawn = 0 if is_logging_only else int(random.choice(3, p=chances))
        order = [drawn, *(other for other in range(3) if other != drawn)]
        yield {
            "_label_cost": -float(random.random() < 0.1),
            "_label_probability": chances[drawn],
            "_labelIndex": drawn,
            "Timestamp": f"{np.datetime64('2024-03-15T00:00:00') + 60 * number}.0000000Z",
            "a": [action + 1 for action in order],
            "p": [chances[action] for action in order],
            "c": {"_multi": ACTIONS},
        }


@pytest.mark.parametrize(
    ("is_first", "advice"),
    [(True, "--since 2024-03-15T08:2"), (False, "--until 2024-03-16T0")],
)
def test_logging_only_mode_is_named_and_left_out(tmp_path, is_first, advice):
    events = list(switching(([True] * 500 + [False] * 1500)[:: 1 if is_first else -1]))
    # The file in between is too short to give its mode away, and the others are out of order.
    cut, shuffled = 300 if is_first else 1800, np.random.default_rng(0).permutation
    for number, part in enumerate([events[:cut], events[cut : cut + 2], events[cut + 2 :]]):
        saved(tmp_path, shuffled(part), f"{number}.json")
    result = evaluate_json(tmp_path, "always:tea")
    [warning], [tea] = result["warnings"], result["policies"]
    assert 500 <= result["left_out"]["logging_only"] < 505
    assert "LoggingOnly" in warning
    assert advice in warning
    assert tea["estimates"]["ips"]["value"] == pytest.approx(0.1, abs=3 * (1 / 1500) ** 0.5)

    followed = evaluate_json(tmp_path, "always:tea", options=warning.split()[-2:])
    assert (followed["warnings"], followed["rows"]) == ([], result["rows"])
    assert followed["policies"][0]["verdict"] == tea["verdict"] == "undecided"
    assert sum(map(len, read_log(tmp_path, Query(to_teach=True)))) == 2000


def test_logging_only_events_among_online_ones_are_named_as_a_cause(tmp_path):
    result = evaluate_json(saved(tmp_path, switching([True, False, False, False] * 200)), "uniform")
    assert result["policies"][0]["verdict"] == "not_estimable"
    assert "LoggingOnly" in " ".join(result["warnings"])


def history(modes, rewards_imitation):
    """Three actions that earn alike. In Apprentice mode the first is shown, whatever is drawn."""
    random = np.random.default_rng(0)
    for number, is_apprentice in enumerate(modes):
        drawn, cost = int(random.integers(3)), -float(random.random() < 0.3)
        imitation = -float(drawn == 0) if rewards_imitation else cost * (drawn == 0)
        yield {
            "_label_cost": imitation if is_apprentice else cost,
            "_original_label_cost": cost,
            "_label_probability": 1 / 3,
            "_labelIndex": drawn,
            "EventId": str(number),
            "c": {"_multi": ACTIONS},
        }


@pytest.mark.parametrize("rewards_imitation", [False, True])
@pytest.mark.slow
def test_apprentice_mode_supports_no_verdict(tmp_path, rewards_imitation):
    log = saved(tmp_path, history([True] * 3000, rewards_imitation))
    assert "3,000 rows of shadow or Apprentice mode" in invoke(log, "--policy=always:tea").stderr
    [batch] = read_log(log, Query(to_teach=True))
    assert set(batch.arm.to_pylist()) == {"tea"}
    assert batch.reward.mean() == pytest.approx(0.3, abs=4 * (0.21 / 3000) ** 0.5)

    events = list(history([True] * 2000 + [False] * 2000 + [True] * 1000, rewards_imitation))
    # The files in between are too short to give their mode away.
    parts = [events[:1990], *([event] for event in events[1990:2000]), events[2000:]]
    log.unlink()
    for number, part in enumerate(parts):
        saved(tmp_path, part, f"{number}.json")
    result = evaluate_json(tmp_path, "always:tea")
    assert result["policies"][0]["verdict"] == "undecided"
    # An online row gives itself away one time in five, so a stretch is seldom 60 rows too long.
    assert 3000 <= result["left_out"]["baseline"] < 3120


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-1, 3) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from([EVENT, PAGE]), st.integers(0, 10_000), JSON, st.booleans(), st.booleans())
@pytest.mark.slow
def test_an_event_with_any_value_anywhere_is_read_or_refused(
    tmp_path_factory, whole, place, value, to_teach, is_apprentice
):
    event = json.loads(json.dumps(whole | {"pdrop": 0, "_ba": [0, 1]}))
    for label in event.get("_outcomes", [event]) if is_apprentice else ():
        label["_original_label_cost"] = 5
    parent, key = (found := list(places(event)))[place % len(found)]
    parent[key] = value
    try:
        [batch] = read_log(
            saved(tmp_path_factory.mktemp("dsjson"), [event]),
            Query(fields=FIELDS, to_teach=to_teach),
        )
    except LogError:
        return
    assert np.isfinite(batch.reward).all()
    assert ((batch.propensity > 0) & (batch.propensity <= 1)).all()
