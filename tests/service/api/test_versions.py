"""Kept versions, edits that race, the config file, and initial counts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

CHALLENGER = {"policy": {"type": "ucb"}, "share": 0.2}


def versions(service, name, **query):
    return service.http.get(f"/experiments/{name}/versions", params=query).json()["versions"]


def post(service, name, action, **body):
    return service.http.post(f"/experiments/{name}/{action}", json=body)


def patch(service, name, headers=None, **fields):
    return service.http.patch(f"/experiments/{name}", json=fields, headers=headers)


def test_learning_survives_a_trial_a_promotion_and_a_rollback(service, name):
    first = service.put(name, arms=["a"], floor=0.2)["config"]
    service.reward(service.choose(name))
    assert post(service, name, "promote").status_code == 409
    assert patch(service, name, challenger=CHALLENGER).json()["config"]["floor"] == 0.2
    promoted = post(service, name, "promote").json()["config"]
    assert (promoted["policy"]["type"], promoted["challenger"]) == ("ucb", None)
    assert post(service, name, "rollback").json()["config"]["challenger"]["share"] == 0.2
    last = post(service, name, "rollback", version=1).json()
    assert (last["config"], last["version"], service.choose(name)["version"]) == (first, 5, 5)
    assert (last["arms"][0]["pulls"], last["arms"][0]["reward_sum"]) == (1, 1)

    assert [(one["version"], one["source"], one["changed"]) for one in versions(service, name)] == [
        (5, "rollback to 1", ["challenger"]),
        (4, "rollback to 2", ["policy", "challenger"]),
        (3, "promote", ["policy", "challenger"]),
        (2, "patch", ["challenger"]),
        (1, "put", []),
    ]
    assert versions(service, name, before=4, limit=2) == versions(service, name)[2:4]
    assert versions(service, name, before=1) == []
    assert post(service, name, "rollback", version=9).json()["error"]["code"] == "unknown_version"


def test_an_edit_of_an_old_version_is_refused(service, name):
    url = f"/experiments/{name}"
    seen = {"if-match": service.http.put(url, json={"arms": ["a"]}).headers["etag"]}
    assert patch(service, name, seen, challenger=CHALLENGER).status_code == 200
    for reply in (
        service.http.put(url, json={"arms": ["b"]}, headers=seen),
        service.http.put(url, json={"arms": ["b"]}, headers={"if-none-match": "*"}),
        patch(service, name, seen, floor=0.5),
        service.http.post(f"{url}/promote", headers=seen),
        service.http.post(f"{url}/rollback", headers=seen),
    ):
        assert (reply.status_code, reply.json()["error"]["code"]) == (412, "stale_version")
    assert service.get(name)["version"] == 2


def test_of_edits_at_once_one_wins_or_all_are_merged(service, name):
    service.put(name, arms=["a"])
    edits = [{"floor": 0.5}, {"half_life_s": 9}, {"arms": ["b"]}, {"reward_window_s": 7}]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda edit: patch(service, name, {"if-match": "1"}, **edit), edits)
        assert sorted(reply.status_code for reply in replies) == [200, 412, 412, 412]
        list(pool.map(lambda edit: patch(service, name, **edit).raise_for_status(), edits))
    assert all(edit.items() <= service.get(name)["config"].items() for edit in edits)


@pytest.mark.parametrize(
    ("method", "path", "options", "named"),
    [
        ("PATCH", "", {"json": {"flor": 1}}, "flor: unknown field"),
        ("PATCH", "", {"json": {"default_reward": 2}}, "default_reward"),
        ("PATCH", "", {"json": []}, "body"),
        ("PATCH", "", {"content": '{"floor": NaN}'}, "floor"),
        ("PATCH", "", {"json": {}, "headers": {"if-match": "latest"}}, "If-Match"),
        ("POST", "/rollback", {"json": {"version": "1"}}, "version"),
        ("GET", "/versions?limit=101", {}, "limit"),
        ("GET", "/history?span=year", {}, "span"),
    ],
)
def test_a_bad_change_names_its_cause(service, name, method, path, options, named):
    service.put(name, arms=["a"])
    reply = service.http.request(method, f"/experiments/{name}{path}", **options)
    assert (reply.status_code, service.get(name)["version"]) == (422, 1)
    assert reply.json()["error"]["message"].startswith(named)


def test_a_restart_applies_edits_of_the_file_and_keeps_other_changes(
    redis_server, start_service, tmp_path
):
    def started_with(table):
        (tmp_path / "propense.toml").write_text(f"[experiments.e]\n{table}")
        return start_service(
            "--redis-url", redis_server.url, "--config", tmp_path / "propense.toml"
        )

    service = started_with('arms = ["a"]')
    patch(service, "e", challenger=CHALLENGER, floor=0.3)
    promoted = post(service, "e", "promote").json()
    service = started_with('arms = ["a"]')
    assert service.get("e") == promoted
    assert "keeping the live policy, floor" in service.output.read_text()

    service = started_with('arms = ["a", "b"]\nfloor = 0.1')
    config = service.get("e")["config"]
    assert (config["arms"], config["floor"], config["policy"]["type"]) == (["a", "b"], 0.1, "ucb")
    assert "replaces floor of version 3" in service.output.read_text()
    assert versions(service, "e")[0]["source"] == "config file"

    service.http.delete("/experiments/e")
    service = started_with('arms = ["a", "b"]\nfloor = 0.1')
    assert service.http.get("/experiments/e").status_code == 404
    assert "was deleted and stays so" in service.output.read_text()

    said = started_with('policy = {type = "model", name = "absent"}').output.read_text()
    assert "is made again" in said
    assert "cannot use the model absent" in said


def test_initial_counts_steer_the_policy_and_count_once(service, name):
    counts = {"a": {"pulls": 1000, "reward_sum": 100}, "b": {"pulls": 1000, "reward_sum": 10}}
    report = service.put(name, arms=["a", "b"], initial_counts=counts, floor=0)
    assert (report["decisions"], report["arms"][0]["probability"]) == (0, pytest.approx(1))
    service.reward(service.choose(name))

    def totals():
        return [(arm["pulls"], arm["reward_sum"]) for arm in service.get(name)["arms"]]

    patch(service, name, floor=0.1)
    patch(service, name, initial_counts={})
    post(service, name, "rollback", version=1)
    assert totals() == [(1001, 101), (1000, 10)]
    patch(service, name, initial_counts={"a": {"pulls": 500, "reward_sum": 50}})
    assert totals() == [(501, 51), (1000, 10)]
    patch(service, name, initial_counts={"b": {"pulls": 0, "reward_sum": 0}})
    assert totals() == [(501, 51), (0, 0)]
    refused = patch(service, name, initial_counts={"a": {"pulls": 5, "reward_sum": 50}})
    assert "5 pulls of 'a' cannot earn 50" in refused.json()["error"]["message"]
