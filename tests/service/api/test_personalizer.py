"""Personalizer's API, on the wire."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.processes import eventually
from harness.traffic import assert_frequencies_match, wait_for_rows
from propense.api.personalizer.bodies import rank_request
from propense.domain.errors import RequestError
from propense.domain.personalizer import merged_features
from propense.store.decisions.writes import random_pieces

ACTIONS = [{"id": arm, "features": [{"is": {"name": arm}}, {"_note": "x"}]} for arm in "abc"]
SLOTS = [
    {"id": "top", "baselineAction": "b", "features": [{"size": 2}], "excludedActions": ["a"]},
    {"id": "side", "baselineAction": "a"},
]


class Loop:
    def __init__(self, service, name):
        self.service, self.name = service, name

    def call(self, method, path, body=None, version="/v1.1-preview.3", **options):
        url = f"/loops/{self.name}/personalizer{version}/{path}"
        return self.service.http.request(method, url, json=body, **options)

    def configure(self, **fields):
        return self.call("PUT", "configurations/service", fields).raise_for_status().json()

    def rank(self, prefix="", **fields):
        reply = self.call("POST", f"{prefix}rank", {"actions": ACTIONS, **fields})
        assert reply.status_code == 201, reply.text
        return reply.json()

    def earned(self):
        return sum(arm["reward_sum"] for arm in self.service.arms(self.name).values())


@pytest.fixture
def loop(service, name):
    made = Loop(service, name)
    made.configure()
    return made


def test_a_rank_is_logged_as_it_was_told(loop, service, name):
    loop.configure(rewardWaitTime="PT2S")
    context = [{"user": {"tier": "gold", "_id": 7}}, {"user": {"age": 3}}, {"hour": None}]
    event = "a/b c+%41é"
    fields = {"contextFeatures": context, "excludedActions": ["a"], "eventId": event}
    ranked = loop.rank(**fields)
    assert loop.rank(**fields) == ranked
    reply = loop.call("POST", f"events/{quote(event, safe='')}/reward", {"value": -3})
    assert (reply.status_code, reply.content) == (204, b"")

    [row] = wait_for_rows(service.logs, name, 1)
    told = {one["id"]: one["probability"] for one in ranked["ranking"]}
    assert told == {"a": 0} | dict(zip(row["arms"], row["probabilities"], strict=True))
    assert ranked["ranking"][0]["id"] == ranked["rewardActionId"] == row["arm"]
    assert (row["key"], row["policy"], row["reward"], row["raw_reward"]) == (event, "auto", -1, -3)
    assert json.loads(row["context"]) == {"user": {"tier": "gold", "age": 3}}
    assert json.loads(row["arm_features"])["b"] == {"is": {"name": "b"}}


def test_the_probabilities_are_the_true_ones_as_the_actions_change(service, name):
    service.put(name, policy={"type": "fixed", "weights": {"a": 8, "b": 1, "c": 3}}, blocked=["c"])
    loop, rows = Loop(service, name), []
    for number in range(400):
        ranked = loop.rank(actions=ACTIONS[:: 1 if number % 2 else -1])
        arms, chances = zip(*(one.values() for one in ranked["ranking"]), strict=True)
        rows.append({"arm": ranked["rewardActionId"], "arms": arms, "probabilities": chances})
    assert dict(zip(arms, chances, strict=True)) == pytest.approx({"a": 8 / 9, "b": 1 / 9, "c": 0})
    assert_frequencies_match(rows)
    service.http.patch(f"/experiments/{name}", json={"blocked": ["a", "b"]})
    assert loop.rank()["rewardActionId"] == "c"


def test_a_retried_reward_counts_once_under_sum(loop):
    loop.configure(rewardAggregation="Sum")
    path = f"events/{loop.rank()['eventId']}/reward"
    for request_id in ("first", "first", "second"):
        loop.call("POST", path, {"value": 0.25}, headers={"x-ms-client-request-id": request_id})
    assert loop.earned() == 0.5


@pytest.mark.parametrize(("how", "total"), [("sum", 3.5), ("Average", 0.875), ("earliest", 1)])
def test_rewards_without_ids_are_aggregated_as_personalizer_does(loop, how, total):
    loop.configure(rewardAggregation="sum")
    assert loop.configure(rewardAggregation=how)["rewardAggregation"] == how.lower()
    path = f"events/{loop.rank()['eventId']}/reward"
    for value in (1, 1, 0.5, 1):
        loop.call("POST", path, {"value": value}).raise_for_status()
    assert loop.earned() == pytest.approx(total)


def test_a_range_of_its_owners_choosing_is_kept(loop, service, name):
    service.http.patch(f"/experiments/{name}", json={"reward_range": [0, 50]})
    loop.configure(rewardAggregation="sum")
    assert service.get(name)["config"]["reward_range"] == [0, 50]


def test_a_reward_without_an_id_that_is_retried_after_a_503_counts_once(start_service):
    service = start_service("--workers", 2)
    loop = Loop(service, "shop")
    loop.configure(rewardAggregation="sum")
    path = f"events/{loop.rank()['eventId']}/reward"
    loop.call("POST", path, {"value": 0.5}).raise_for_status()
    with service.private_redis() as redis:
        # Writes wait until the pause is over, and reads do not.
        redis.client_pause(60_000, all=False)
        assert loop.call("POST", path, {"value": 1}).status_code == 503
        redis.client_unpause()
    for total in (1.5, 2.5):
        loop.call("POST", path, {"value": 1}).raise_for_status()
        assert loop.earned() == total


@pytest.mark.parametrize("settings", [{}, {"rewardAggregation": "sum"}], ids=["earliest", "sum"])
def test_a_rank_is_in_the_models_order(loop, settings):
    loop.configure(**settings)
    earns = {"nothing": 0, "little": 0.1, "much": 0.8, "most": 0.9}
    actions = [{"id": arm} for arm in ("little", "nothing", "excluded", "most", "much")]

    def is_in_order():
        for _ in range(20):
            ranked = loop.rank(actions=actions, excludedActions=["excluded"])
            value = earns[winner := ranked["rewardActionId"]]
            loop.call("POST", f"events/{ranked['eventId']}/reward", {"value": value})
        others = [arm for arm in reversed(earns) if arm != winner]
        return [one["id"] for one in ranked["ranking"]] == [winner, *others, "excluded"]

    eventually(lambda: is_in_order() and is_in_order(), within=90)


def test_slots_and_activation(loop, service, name):
    ranked = loop.rank("multislot/", slots=SLOTS, deferActivation=True)
    top, side = ranked["slots"]
    assert (top["id"], side["id"], top["rewardActionId"] in "bc") == ("top", "side", True)
    events = f"multislot/events/{ranked['eventId']}"
    rewards = [{"slotId": "side", "value": 0.5}, {"slotId": "top", "value": 0.25}]
    assert loop.call("POST", f"{events}/reward", {"reward": rewards}).status_code == 204
    assert loop.earned() == 0
    assert loop.call("POST", f"{events}/activate").status_code == 204
    assert service.arms(name)[side["rewardActionId"]]["reward_sum"] == 0.5
    wrong = loop.call("POST", f"{events}/reward", {"reward": [{"slotId": "x", "value": 1}]})
    assert (wrong.status_code, wrong.json()["error"]["code"]) == (400, "InvalidRewardRequest")


@pytest.mark.parametrize("mode", ["Apprentice", "LoggingOnly"])
def test_apprentice_mode_answers_with_the_baseline(loop, service, name, mode):
    assert loop.configure(learningMode=mode)["learningMode"] == mode
    assert service.get(name)["config"]["mode"] == "shadow"
    assert loop.rank(excludedActions=["a"])["ranking"][0] == {"id": "b", "probability": 1}
    filled = loop.rank("multislot/", slots=SLOTS)["slots"]
    assert [slot["rewardActionId"] for slot in filled] == ["b", "a"]


def test_rewards_for_no_open_event_are_taken_and_shown_as_trouble(loop, service, name):
    for path in ["events/gone/reward"] * 5 + ["events/gone/activate"]:
        assert loop.call("POST", path, {"value": 1}).status_code == 204
    eventually(lambda: "6 rewards had a key with no open decision" in str(service.get(name)))


def test_the_service_configuration_maps_onto_the_experiment(loop, service, name):
    theirs = {
        "rewardWaitTime": "PT4H",
        "defaultReward": -0.5,
        "rewardAggregation": "sum",
        "explorationPercentage": 0.2,
        "learningMode": "Online",
        "modelExportFrequency": "PT5M",
        "logRetentionDays": 7,
        "modelRetrainDays": 3,
    }
    assert loop.configure(**theirs, logMirrorSasUri="https://secret") == theirs
    assert loop.configure() == loop.call("GET", "configurations/service").json() == theirs
    report = service.get(name)
    ours = {"reward_window_s": 14_400, "default_reward": -0.5, "floor": 0.2, "mode": "live"}
    assert (ours.items() <= report["config"].items(), report["version"]) == (True, 2)
    assert "secret" not in str(report)


def test_the_policy_configuration(loop, service, name):
    def after(method, **policy):
        told = loop.call(method, "configurations/policy", policy).raise_for_status().json()
        return told["name"], service.get(name)["config"]["policy"]["type"]

    assert after("PUT", name="vw", arguments="--cb_explore_adf") == ("vw", "auto")
    assert after("PUT", name="ours", arguments="linucb:alpha=2") == ("ours", "linucb")
    service.http.patch(f"/experiments/{name}", json={"policy": {"type": "ucb"}})
    assert after("GET") == ("ucb", "ucb")
    assert after("DELETE") == ("auto", "auto")


RANK, SETTINGS = {"actions": ACTIONS}, "configurations/service"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "cause"),
    [
        ("POST", "rank", [], 400, "InvalidRankRequest", "body"),
        ("POST", "rank", {"actions": []}, 400, "InvalidRankRequest", "actions"),
        ("POST", "rank", {"actions": ACTIONS * 2}, 400, "InvalidRankRequest", "actions: 'a'"),
        ("POST", "rank", {"actions": [{}]}, 400, "InvalidRankRequest", "actions.0.id"),
        ("POST", "rank", {"actions": [*ACTIONS, 7]}, 400, "", "actions.3: expected an object"),
        ("POST", "rank", {"actions": {}}, 400, "", "actions: expected a list"),
        ("POST", "rank", RANK | {"contextFeatures": {}}, 400, "", "contextFeatures"),
        ("POST", "rank", RANK | {"excludedActions": [*"abc"]}, 400, "", "excludedActions"),
        ("POST", "rank", RANK | {"eventId": "e" * 257}, 400, "", "eventId"),
        ("POST", "rank", RANK | {"eventId": "e" * 2**21}, 413, "PayloadSizeExceeded", "body"),
        ("POST", "multislot/rank", RANK, 400, "", "slots"),
        ("POST", "multislot/rank", RANK | {"slots": [{"id": "x"}]}, 400, "", "baselineAction"),
        ("POST", "events/e/reward", {}, 400, "InvalidRewardRequest", "value"),
        ("PUT", SETTINGS, {"rewardWaitTime": "soon"}, 400, "InvalidService", "rewardWaitTime"),
        ("PUT", SETTINGS, {"explorationPercentage": 20}, 400, "", "explorationPercentage"),
        ("PUT", "configurations/policy", {"name": "n", "arguments": "x"}, 400, "", "arguments"),
        ("GET", "rank", None, 405, "", "POST"),
        ("GET", "evaluations/7", None, 404, "ResourceNotFound", "evaluate-logs"),
        ("DELETE", "logs", None, 404, "ResourceNotFound", "Parquet"),
        ("GET", "nonsense", None, 404, "ResourceNotFound", "no such route"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_are_in_personalizers_words(loop, method, path, body, status, code, cause):
    reply = loop.call(method, path, body)
    error = reply.json()["error"]
    assert (reply.status_code, reply.headers["x-ms-error-code"]) == (status, error["code"])
    assert error["code"].startswith(code)
    assert cause in error["message"]


def test_finding_the_loop(loop, service, name):
    for path in ("personalizer", "/personalizer/v1.1-preview.1", "Personalizer/v1.0"):
        reply = service.http.post(f"/loops/{name}/{path}/rank", json={"Actions": ACTIONS})
        assert reply.status_code == 201
    assert loop.call("POST", "rank", {}, "/v1.0").json()["error"]["code"] == "BadRequest"
    for path, advice in {
        f"/loops/{name}": "without a path",
        "/personalizer/v1.0/rank": "name the loop",
        "/loops/absent/personalizer/rank": "no such loop",
        "/loops/absent/personalizer/events/e/reward": "no such loop",
    }.items():
        reply = service.http.post(path, json=RANK | {"value": 1})
        assert (reply.status_code, advice in reply.text) == (404, True)


def test_without_keys_another_site_cannot_configure(loop):
    reply = loop.call("PUT", SETTINGS, {}, headers={"origin": "https://evil.example"})
    assert reply.status_code == 403


NAMES = st.sampled_from(["a", "b", "_c", "actions", "id", "features", "slots", "contextFeatures"])
SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner)
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.dictionaries(NAMES, JSON), st.booleans(), st.booleans())
@pytest.mark.slow
def test_any_json_is_a_request_or_a_refusal(body, has_actions, slots):
    text = json.dumps(body | (RANK if has_actions else {})).encode()
    try:
        request, _ = rank_request("loop", text, random_pieces(16), slots)
    except RequestError:
        return
    assert request.arms
    assert not any(name.startswith("_") for name in request.context)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.dictionaries(
        st.text("ab", min_size=1), st.dictionaries(st.text("xy"), st.integers(), min_size=1)
    )
)
def test_features_mean_the_same_however_they_are_spread(namespaces):
    spread = [{space: {name: n}} for space, one in namespaces.items() for name, n in one.items()]
    assert merged_features(spread) == merged_features([namespaces]) == namespaces
    assert merged_features([{"tag": "x"}, {"tag": "y"}]) == {"tag": ["x", "y"]}
