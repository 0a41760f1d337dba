"""A sticky unit's stay is one outcome, for the policies and for the verdicts."""

import json

import pytest
from typer.testing import CliRunner

from harness.processes import eventually
from harness.traffic import log_rows, send_batches, wait_for_rows
from propense import evaluate
from propense.cli.main import app
from tests.support import trials
from tests.support.trials import A, B, units

SUMS = {"reward_aggregation": "sum", "reward_range": [0, 100], "sticky_s": 86_400}
COMPLAINT = {"complaint": {"better": "lower", "guardrail": True}}


def visit_four_times(service, name, count):
    """`a` earns 0.30 and then 0.05 a visit, and `b` always 0.20."""
    for visit in range(4):
        rates = {"a": 0.05 if visit else 0.3, "b": 0.2}

        def outcomes(request, arm, random, rates=rates):
            return [{}] * (random.random() < rates[arm])

        send_batches(service, name, units(count), outcomes, seed=visit)


def test_a_challenger_that_wins_only_the_first_visit_is_worse(service, name):
    trials.start(service, name, {"policy": A, "min_duration_s": None}, policy=B, sticky_s=86_400)
    visit_four_times(service, name, 1600)
    step = trials.automatic_step(service, name)
    assert (step["source"], step["evidence"]["verdict"]) == ("automatic end", "worse")
    assert step["evidence"]["per"] == "unit"


@pytest.mark.parametrize("policy", ["thompson", "linucb", "auto"])
def test_every_policy_learns_from_the_whole_stay(service, name, policy):
    terms = {"sticky_s": 86_400, "reward_window_s": trials.WINDOW_S}
    service.put(name, arms=["a", "b"], policy={"type": policy}, floor=1, **terms)
    visit_four_times(service, name, 1200)
    service.http.patch(f"/experiments/{name}", json={"floor": 0.05}).raise_for_status()
    eventually(lambda: service.arms(name)["b"]["probability"] > 0.9)
    assert sum(arm["pulls"] for arm in service.arms(name).values()) == 1200
    if policy == "thompson":
        leader = eventually(lambda: (found := service.get(name)["leader"])["proven"] and found)
        assert leader["arm"] == "b"


def test_complaints_on_a_second_visit_end_a_trial_and_its_units_draw_again(service, name):
    trials.start(service, name, sticky_s=86_400, metrics=COMPLAINT)
    first = service.choose_many(name, units(600))

    def complaints(request, arm, random):
        return [{"metric": "complaint"}] * (random.random() < {"a": 0.02, "b": 0.4}[arm])

    send_batches(service, name, units(600), complaints)
    step = trials.automatic_step(service, name)
    assert step["source"] == "automatic end"
    assert step["evidence"]["guardrails"]["complaint"]["verdict"] == "worse"
    for before, now in zip(first, service.choose_many(name, units(600)), strict=True):
        assert (now["arm"], now.get("source")) == ("a", "repeat" if before["arm"] == "a" else None)


def test_a_promotion_keeps_its_units_and_a_rollback_frees_them(service, name):
    def arms():
        return [one["arm"] for one in service.choose_many(name, units(200))]

    service.put(name, arms=["a", "b"], policy=A, floor=0, sticky_s=86_400)
    trials.start(service, name, {"automatic": False}, sticky_s=86_400)
    assert set(drawn := arms()) == {"a", "b"}
    service.http.post(f"/experiments/{name}/promote").raise_for_status()
    assert arms() == drawn
    assert service.choose(name, unit="late")["arm"] == "b"
    service.http.post(f"/experiments/{name}/rollback", json={"version": 1}).raise_for_status()
    assert {*arms(), service.choose(name, unit="late")["arm"]} == {"a"}


def test_a_refund_by_key_after_the_window_comes_off_the_stay(service, name):
    service.put(name, arms=["a"], reward_window_s=2, **SUMS)
    by_key = {"experiment": name, "key": "u"}
    service.reward(service.choose(name, unit="u", key="u"), reward=50).raise_for_status()
    wait_for_rows(service.logs, name, 1)
    service.choose(name, unit="u", key="u")
    assert (
        service.http.post("/reward", json=by_key | {"reward": -30}).json()["status"] == "recorded"
    )
    assert service.arms(name)["a"]["reward_sum"] == 20
    assert [row["stay_reward"] for row in wait_for_rows(service.logs, name, 2)] == [50, -30]
    assert evaluate(service.logs, "uniform", experiment=name).logged_value == 20


@pytest.mark.parametrize(
    ("aggregation", "outcome"), [("first", 3), ("last", 2), ("max", 9), ("sum", 10)]
)
def test_a_stays_rewards_are_aggregated_and_held_to_the_range(service, name, aggregation, outcome):
    terms = {"reward_aggregation": aggregation, "reward_range": [-1, 10], "default_reward": -1}
    service.put(name, arms=["a"], sticky_s=600, reward_window_s=2, **terms)
    visits = [service.choose(name, unit="u") for _ in range(4)]
    for visit, reward in zip((2, 0, 1), (3, 9, 2), strict=True):
        service.reward(visits[visit], reward=reward).raise_for_status()
    assert service.arms(name)["a"]["reward_sum"] == outcome
    wait_for_rows(service.logs, name, 4)
    assert evaluate(service.logs, "uniform", experiment=name).logged_value == outcome


def test_a_batch_of_one_units_deferred_requests_all_get_its_arm(service, name):
    service.put(name, arms=list("abcdefgh"), reward_window_s=3, **SUMS)
    told = service.choose_many(name, [{"unit": "u", "deferred": True}] * 20)
    assert len({one["arm"] for one in told}) == 1
    for one in told[:3]:  # Rewards count from when their decision is shown.
        service.reward(one, reward=2).raise_for_status()
    for one in (told[7], *told[1:3]):
        service.activate(one).raise_for_status()
    arm = service.arms(name)[told[0]["arm"]]
    assert (arm["pulls"], arm["reward_sum"]) == (1, 4)
    shown = [row for row in wait_for_rows(service.logs, name, 20) if row["shown"]]
    draws = {row["draw_id"] or row["decision_id"] for row in shown}
    assert (len(shown), draws) == (3, {told[7]["decision_id"]})


def test_a_stay_outlives_its_unit_until_its_last_decision_closes(service, name):
    service.put(name, arms=["a"], reward_window_s=2, max_sticky_units=1, **SUMS)
    _, repeat = (service.choose(name, unit="u") for _ in range(2))
    service.choose(name, unit="other")
    service.reward(repeat, reward=7).raise_for_status()
    assert service.arms(name)["a"]["reward_sum"] == 7
    eventually(lambda: service.redis.hlen(f"propense:{{{name}}}:stays") == 1)


def test_an_erased_units_stay_keeps_nothing_of_it_and_still_takes_its_rewards(service, name):
    service.put(name, arms=["a"], policy={"type": "linucb"}, **SUMS)
    visit = {"unit": f"{name}-ada", "context": {"town": "Tromsø"}}
    _, repeat = (service.choose(name, **visit) for _ in range(2))
    stays = f"return table.concat(redis.call('HVALS', 'propense:{{{name}}}:stays')):find('Troms')"
    assert service.redis.eval(stays, 0)
    service.http.delete(f"/units/{visit['unit']}").raise_for_status()
    assert not service.redis.eval(stays, 0)
    service.reward(repeat, reward=7).raise_for_status()
    assert service.arms(name)["a"]["reward_sum"] == 7


def test_teaching_and_a_log_of_format_2_go_by_stays_too(service, name):
    service.put(name, arms=["a"], reward_window_s=2, **SUMS)
    for visit in range(3):
        send_batches(service, name, units(5), lambda *_, reward=visit + 1: [{"reward": reward}])
    wait_for_rows(service.logs, name, 15)
    logs = service.logs / f"experiment={name}"
    older = [
        {column: row[column] for column in row if not column.startswith(("stay_", "draw", "stick"))}
        for row in log_rows(service.logs, name)
    ]
    result = evaluate({column: [row[column] for row in older] for column in older[0]}, "uniform")
    assert (result.logged_value, result.policies[0].per) == (6, "unit")
    assert "10 repeats lack `draw_id`" in " ".join(result.notes)

    service.http.delete(f"/experiments/{name}")
    service.put(name, arms=["a"], reward_range=[0, 5], clip_rewards=True)
    command = ["experiments", "teach", name, str(logs), "--url", service.url, "--json"]
    taught = CliRunner().invoke(app, command)
    assert json.loads(taught.stdout)["learned"] == 5
    assert "5 rewards were clipped to the reward_range, by 5 in all" in taught.stderr
    assert service.arms(name)["a"]["reward_sum"] == 25


@pytest.mark.parametrize("slots", [None, 2], ids=["one arm", "slots"])
@pytest.mark.parametrize("sticky_s", [None, 600], ids=["drawn each time", "sticky"])
def test_the_live_verdict_is_that_of_the_log(service, name, slots, sticky_s):
    """With deferred visits, refunds, clipping, a guardrail, a holdout and a change of share."""
    arms = list("abc")
    config = {"arms": arms, "policy": {"type": "uniform"}, "holdout": {"share": 0.2}, "floor": 0.1}
    config |= SUMS | {"sticky_s": sticky_s, "metrics": COMPLAINT, "reward_range": [-5, 30]}
    service.put(name, **config, reward_window_s=trials.WINDOW_S)
    service.choose_many(name, units(40, slots=slots))  # Their repeats are not of the trial.

    def outcomes(request, arm, random):
        where = {"arm": arm} if slots else {}
        rewards = [{"reward": random.choice([-4, 9, 25] if arm == "b" else [3, 9])} | where]
        return rewards * (random.random() < 0.4) + [{"metric": "complaint"} | where] * (
            random.random() < 0.05
        )

    for share in (0.5, 0.3):
        trials.start(service, name, {"share": share, "automatic": False}, **config)
        requests = [*units(400, slots=slots), *[{"slots": slots}] * 50]
        send_batches(service, name, requests, outcomes, seed=share)
        for told in service.choose_many(name, units(80, slots=slots, deferred=True))[::2]:
            service.reward(told, reward=2, arm=told["arm"]).raise_for_status()
            service.activate(told).raise_for_status()
    trials.all_archived(service, name)
    live, logs = trials.verdict(service, name), service.logs / f"experiment={name}"
    assert (live["per"], live["method"]) == (
        "unit" if sticky_s else "page" if slots else "decision",
        "asymptotic",
    )
    trials.assert_agrees(live, logs, name)

    holdout, [offline] = service.get(name)["holdout"], evaluate(logs, "holdout").as_told().policies
    assert (holdout["verdict"], holdout["units"]) == (offline.verdict, 400)
    assert holdout["gain"] == pytest.approx({e: getattr(offline.lift, e) for e in holdout["gain"]})
