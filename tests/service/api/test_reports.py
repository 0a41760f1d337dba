"""What the console shows: intervals, history and signs of trouble."""

import asyncio
import time

import numpy as np
import pytest

from harness.processes import eventually, keys_file
from harness.traffic import send_batches, send_visitors
from propense import Client, ServiceError, evaluate
from propense.domain.experiment import ExperimentConfig
from propense.experiments.intervals import dispersions, mean_intervals
from propense.experiments.trouble import troubles
from propense.store.experiments import history
from propense.store.redis.link import Link
from propense_policies import ArmStats


@pytest.mark.parametrize("mean", [0.02, 0.5])
@pytest.mark.parametrize("clicks", [True, False])
def test_an_arms_interval_holds_at_every_look(mean, clicks):
    random, shape = np.random.default_rng(0), (300, 1000)
    rewards = random.random(shape) < mean if clicks else random.beta(mean, 1 - mean, shape)
    wins = rewards.cumsum(axis=1, dtype=float)[:, 9::10]
    low, high = mean_intervals(np.broadcast_to(np.arange(10.0, 1001, 10), wins.shape), wins)
    # 15 of 300 may miss, give or take three standard deviations.
    assert ((low > mean) | (high < mean)).any(axis=1).sum() <= 15 + 3 * 15**0.5
    # Less than twice as wide as the normal interval for a single look.
    assert (high - low)[:, -1].mean() < 2 * 2 * 1.96 * (mean * (1 - mean) / 1000) ** 0.5


@pytest.mark.parametrize(("rate", "sigma"), [(0.03, 0.5), (0.03, 1.2), (0.3, 1.2), (1, 0.3)])
@pytest.mark.slow
def test_an_interval_for_revenue_holds_and_is_useful(rate, sigma):
    random, shape, most = np.random.default_rng(0), (200, 20_000), 1e5
    rewards = (random.random(shape) < rate) * random.lognormal(3, sigma, shape) / most
    mean, looks = rate * np.exp(3 + sigma**2 / 2) / most, np.geomspace(20, shape[1], 20).astype(int)
    sums, squares = (values.cumsum(axis=1)[:, looks - 1] for values in (rewards, rewards**2))
    pulls = np.broadcast_to(looks.astype(float), sums.shape)
    one_by_one = np.stack([pulls, sums, squares], axis=-1).reshape(-1, 3, 1)
    scales = np.reshape(
        [dispersions(ArmStats.from_sums(*one, (0, 1)), 0) for one in one_by_one], sums.shape
    )
    low, high = mean_intervals(pulls / scales, sums / scales)
    assert ((low > mean) | (high < mean)).any(axis=1).sum() <= 10 + 3 * 10**0.5
    # Less than three times as wide as the normal interval for a single look.
    assert np.median((high - low)[:, -1]) < 3 * 2 * 1.96 * rewards.std() / shape[1] ** 0.5


def test_the_leader_goes_by_what_was_observed(service, name):
    counts = {"a": {"pulls": 10_000, "reward_sum": 9000}}
    settings = {"policy": {"type": "uniform"}, "initial_counts": counts, "reward_window_s": 2}
    assert service.put(name, arms=["a", "b", "c"], **settings)["leader"] is None
    send_batches(
        service, name, [{"arms": ["a", "b"]}] * 200, lambda _, arm, __: [{}] * (arm == "b")
    )
    leader = service.get(name)["leader"]
    assert leader == {
        "arm": "b",
        "chance": pytest.approx(1, abs=0.01),
        "runner_up": "a",
        "comparable": True,
        "proven": False,
    }
    service.http.patch(f"/experiments/{name}", json={"blocked": ["c"]})  # It was never tried.
    assert eventually(lambda: service.get(name)["leader"]["proven"])
    for mode in ("shadow", "live"):
        leader = service.http.patch(f"/experiments/{name}", json={"mode": mode}).json()["leader"]
        assert (leader["comparable"], leader["proven"]) == (False, False)


def test_taught_rows_prove_no_leader(service, name):
    service.put(name, arms=["a", "b"])
    rows = [{"id": str(n), "arm": "ab"[n % 2], "reward": n % 2} for n in range(400)]
    service.http.post(f"/experiments/{name}/teach", json={"examples": rows}).raise_for_status()
    report = service.get(name)
    assert (report["arms"][0]["taught_pulls"], report["leader"]["proven"]) == (200, False)


@pytest.mark.parametrize(("default", "rewards"), [(0, [1]), (0.1, []), (50, [51] * 20)])
def test_a_few_rewards_in_mid_range_tell_nothing_of_the_variance(default, rewards):
    earned = np.array([[*rewards, *[default] * (1000 - len(rewards))]], float)
    sums = np.array([1000.0]), earned.sum(axis=1), (earned**2).sum(axis=1)
    assert dispersions(ArmStats.from_sums(*sums, (-100, 100)), (default + 100) / 200) == [1]


def test_a_page_s_metric_counts_once(service, name):
    service.put(name, arms=list("abc"), metrics={"stars": {"range": [1, 5]}}, reward_window_s=2)
    rated, _ = service.choose_many(name, [{"slots": 3}] * 2)
    service.reward(rated, metric="stars", reward=5).raise_for_status()
    eventually(lambda: service.get(name)["metrics"][0]["decisions"] == 2)
    assert service.get(name)["metrics"][0]["mean"] == 3


def test_the_totals_of_closed_decisions_agree_with_the_log(service, name):
    def outcomes(request, arm, random):
        costs = [{"metric": "cost", "reward": 3}] * (arm == "b")
        return [{}] * (random.random() < {"a": 0.1, "b": 0.5}[arm]) + costs

    holdout = {"share": 0.4, "policy": {"type": "fixed", "arm": "a"}}
    settings = {"metrics": {"cost": {"range": [0, 9]}}, "holdout": holdout, "reward_window_s": 2}
    service.put(name, arms=["a", "b"], **settings)
    for seed in range(2):
        send_batches(service, name, [{"unit": f"u{n}"} for n in range(800)], outcomes, seed)
        eventually(
            lambda seed=seed: service.get(name)["metrics"][0]["decisions"] == 800 + 800 * seed
        )
        service.http.patch(f"/experiments/{name}", json={"floor": 0.05 + seed / 100})
    report, offline = service.get(name), evaluate(service.logs, "holdout", experiment=name)
    [cost], live = report["metrics"], report["holdout"]
    assert cost["by_arm"] == {"a": 0, "b": 3}
    assert cost["mean"] == pytest.approx(3 * report["arms"][1]["pulls"] / 1600)
    assert (live["rows"], live["verdict"], live["since_version"]) == (1600, "better", 1)
    assert live["rest_mean"] == pytest.approx(offline.logged_value)
    assert live["gain"]["value"] == pytest.approx(-offline.policies[0].lift.value)

    changes = {"metrics": {"cost": {"range": [0, 5]}}, "holdout": holdout | {"share": 0.5}}
    report = service.http.patch(f"/experiments/{name}", json=changes).json()
    assert (report["metrics"][0]["mean"], report["holdout"]) == (None, None)


def test_a_preview_needs_only_a_read_key_that_reaches_the_experiment(start_service, tmp_path):
    keys = {"ops": ("a" * 16, "admin"), "viewer": ("r" * 16, "read", ["e"])}
    service = start_service("--keys-file", keys_file(tmp_path / "keys.toml", keys))
    service.http.headers["x-api-key"] = "a" * 16
    for name in ("e", "other"):
        service.put(name, arms=["a", "b", "c"], policy={"type": "fixed", "arm": "b"}, floor=0.2)
    with Client(service.url, "r" * 16) as client:
        [slot] = client.preview("e", exclude=["c"])["slots"]
        with pytest.raises(ServiceError, match="only for e"):
            client.preview("other")
    assert [(one["arm"], round(one["probability"], 9)) for one in slot["arms"]] == [
        ("b", 0.9),
        ("a", 0.1),
    ]
    assert service.get("e")["decisions"] == 0


def test_intervals_are_in_units_of_reward(service, name):
    counts = {"a": {"pulls": 10_000, "reward_sum": 200_000}}
    arms = service.put(name, arms=["a", "b"], reward_range=[-50, 50], initial_counts=counts)["arms"]
    assert 18 < arms[0]["low"] < 20 < arms[0]["high"] < 22
    assert (arms[1]["low"], arms[1]["high"]) == (-50, 50)


def test_history_adds_up_to_the_traffic(service, name):
    service.put(name, arms=["a", "b"], initial_counts={"a": {"pulls": 3, "reward_sum": 1}})
    told = send_visitors(service.url, name, {"a": 0.5, "b": 0.5}, 200)
    clicks = sum(decision["clicked"] for decision in told)

    def complete(span):
        reply = service.http.get(f"/experiments/{name}/history", params={"span": span})
        points = reply.json()["points"]
        totals = [sum(point[field] for point in points) for field in ("decisions", "reward_sum")]
        return totals == [200, clicks] and points

    for span in ("minutes", "day", "month"):
        points = eventually(lambda span=span: complete(span))
        for arm in "ab":
            pulls = sum(point["pulls"].get(arm, 0) for point in points)
            assert pulls == sum(decision["arm"] == arm for decision in told)


def test_history_is_bounded(redis_server, start_service, monkeypatch):
    service = start_service("--redis-url", redis_server.url)
    service.put("e")
    monkeypatch.setattr(history, "STEPS", {0.001: 3})

    async def sample_often():
        async with Link(redis_server.url) as link:
            for arm in range(50):
                service.choose("e", arms=[f"{arm:0200}"])
                await history.record_history(link, ["e"])

    asyncio.run(sample_often())
    samples = redis_server.client.lrange(history.history_keys("e")[0], 0, -1)
    assert [len(sample) for sample in samples] == [60 + 20 * history.ARMS_SAMPLED] * 3


def test_rewards_that_come_late_or_stop_are_flagged(service, name):
    def codes():
        return [trouble["code"] for trouble in service.get(name)["trouble"]]

    service.put(name, arms=["a"], reward_window_s=1)
    send_visitors(service.url, name, {"a": 1}, 40)
    assert codes() == []
    unrewarded = [service.choose(name) for _ in range(30)]
    time.sleep(1.1)
    assert codes() == ["rewards_stopped"]
    for decision in unrewarded:
        assert service.reward(decision).status_code == 410
    service.reward(service.choose(name))
    assert codes() == ["rewards_late"]


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, []),
        ({"archive_lag_s": 301}, ["archive_behind"]),
        ({"unrewarded_s": 9999, "unrewarded_decisions": 500}, []),
        ({"unrewarded_s": 10, "unrewarded_decisions": 5000}, []),
        ({"unrewarded_s": 301, "unrewarded_decisions": 5000}, ["rewards_stopped"]),
        ({"unrewarded_s": 301, "unrewarded_decisions": 1000, "rewards": 0}, ["rewards_stopped"]),
        ({"recent_late": 5}, []),
        ({"stale_s": 5}, []),
        ({"stale_s": 21}, ["model_stale"]),
    ],
)
def test_a_quiet_spell_is_no_trouble(changes, codes):
    activity = history.Activity(30, 100_000, 1000, 0, 0, 200, 0)._replace(**changes)
    config = ExperimentConfig(policy={"type": "auto"})
    assert [trouble.code for trouble in troubles(activity, config)] == codes
