import pytest


def test_create_change_list_and_delete(service, name):
    url = f"/experiments/{name}"
    created = service.http.put(url, json={"arms": ["a", "b"]})
    assert created.status_code == 201
    assert created.json()["config"]["policy"]["type"] == "thompson"
    assert [arm["probability"] for arm in created.json()["arms"]] == pytest.approx([0.5, 0.5])

    same = service.http.put(url, json=created.json()["config"])
    assert (same.status_code, same.json()["version"]) == (200, 1)
    assert service.put(name, arms=["a", "c"])["version"] == 2

    def listed():
        return name in [
            one["name"] for one in service.http.get("/experiments").json()["experiments"]
        ]

    assert listed()
    assert service.http.delete(url).status_code == 204
    assert not listed()
    assert service.http.get(url).status_code == 404
    assert service.http.delete(url).status_code == 404


def test_a_change_applies_to_the_very_next_decision(service, name):
    for version, arm in enumerate("abcdef", 1):
        service.put(name, arms=[arm])
        decision = service.choose(name)
        assert (decision["arm"], decision["version"]) == (arm, version)
    service.http.delete(f"/experiments/{name}")
    assert service.http.post("/choose", json={"experiment": name}).status_code == 404


def test_a_removed_arm_is_still_credited(service, name):
    service.put(name, arms=["old"])
    decision = service.choose(name)
    service.put(name, arms=["new"])
    assert service.reward(decision).json() == {"status": "recorded"}
    old = service.arms(name)["old"]
    assert (old["reward_sum"], old["probability"], old["configured"]) == (1, 0, False)

    service.put(name, arms=["old", "new"], floor=0)
    assert service.arms(name)["old"]["probability"] == pytest.approx(2 / 3, abs=1e-5)


def test_a_reward_from_before_a_deletion_leaves_the_successor_alone(service, name):
    service.put(name, arms=["a"])
    old = service.choose(name, key="visitor")
    service.http.delete(f"/experiments/{name}")
    service.put(name, arms=["a"])
    assert service.choose(name, key="visitor")["decision_id"] != old["decision_id"]
    before = service.lasting(name)

    assert service.reward(old).status_code == 200
    assert service.lasting(name) == before
    assert (before["decisions"], before["arms"][0]["pulls"]) == (1, 1)


def test_experiments_come_from_a_config_file(start_service, tmp_path):
    config = tmp_path / "propense.toml"
    config.write_text(
        """
        [experiments.offer]
        arms = ["a", { id = "b", features = { price = 9.5 } }]
        policy = { type = "softmax", temperature = 1, anneal = true }
        reward_range = [0, 100]
        """
    )
    stored = start_service(PROPENSE_CONFIG=str(config)).get("offer")["config"]
    assert stored["arms"] == ["a", {"id": "b", "features": {"price": 9.5}}]
    assert stored["policy"] == {"type": "softmax", "temperature": 1, "anneal": True}
    assert stored["reward_range"] == [0, 100]
