"""What an automatic trial waits for, and what keeps it from promoting harm."""

import json
import time
from random import Random

import pytest
from typer.testing import CliRunner

from harness.traffic import send_batches
from propense import evaluate
from propense.cli.main import app
from tests.support import trials
from tests.support.logs import invoke
from tests.support.trials import A, B, trouble, units


def at_rates(*parts):
    """Outcomes for `send_batches`. Each part is a rate for each arm, and a reward's fields."""
    return lambda request, arm, random: [
        fields for rates, fields in parts if random.random() < rates.get(arm, 0)
    ]


def test_a_slot_that_steals_its_neighbours_clicks_is_worse(service, name):
    trials.start(service, name, arms=["hero", "a", "b"])
    random, request = Random(0), {"slots": [{"id": "top", "pin": "hero"}, {"id": "side"}]}
    rates = {"a": {"top": 0.30, "side": 0.03}, "b": {"top": 0.15, "side": 0.10}}
    for _ in range(32):  # The pages then differ by eight standard errors.
        rewards = [
            {"decision_id": told["decision_id"], "slot": slot}
            for told in service.choose_many(name, [request] * 300)
            for slot, rate in rates[told["slots"][1]["arm"]].items()
            if random.random() < rate
        ]
        trials.send_rewards(service, rewards)
    step = trials.automatic_step(service, name)
    assert (step["source"], step["evidence"]["per"]) == ("automatic end", "page")
    assert "slots affect each other" in trouble(service, name)["slots_interact"]

    trials.all_archived(service, name)
    result = evaluate(service.logs, ["challenger", "fixed:arm=b,floor=0"], experiment=name)
    assert result.policies[0].verdict == "worse"
    assert "judged slot by slot" in result.policies[1].reason
    assert any("slots affect each other" in warning for warning in result.warnings)


def test_a_guardrail_must_be_proved_safe(service, name, tmp_path):
    trials.start(service, name, {"share": 0.1}, metrics={"purchase": {"guardrail": True}})
    outcomes = at_rates(({"a": 0.1, "b": 0.8}, {}), ({"a": 0.04}, {"metric": "purchase"}))
    send_batches(service, name, [{}] * 600, outcomes)
    live = trials.counted(service, name, 600)
    assert (live["verdict"], live["guardrails"]["purchase"]["safe"]) == ("better", False)
    assert live["gain"]["value"] == pytest.approx(live["lift"]["value"] / 0.9)
    assert "'purchase' is not proved safe" in live["waiting_for"]
    assert live["waiting_for"] == service.get(name)["waiting_for"]
    assert trials.promote(service, name).status_code == 409
    shown = CliRunner().invoke(app, ["experiments", "verdict", name, "--url", service.url])
    assert "It is waiting for proof" in shown.stdout

    for seed in range(1, 40):
        if trials.verdict(service, name):
            send_batches(service, name, [{}] * 400, outcomes, seed)
    assert trials.automatic_step(service, name)["source"] == "automatic end"

    trials.all_archived(service, name)
    page, logs = tmp_path / "page.html", service.logs / f"experiment={name}"
    told = invoke(logs, "--policy=challenger", "--require=better", "--html", page)
    assert (told.exit_code, "guardrail 'purchase' is worse" in told.stdout) == (3, True)
    assert "better, but does harm" in page.read_text()
    assert 'class="card good"' not in page.read_text()


def test_harm_within_the_margin_does_not_end_a_trial(service, name):
    metrics = {"slow": {"better": "lower", "guardrail": True, "margin": 0.5}}
    trials.start(service, name, metrics=metrics)
    outcomes = at_rates(({"a": 0.2, "b": 0.6}, {}), ({"b": 0.2}, {"metric": "slow"}))
    send_batches(service, name, [{}] * 800, outcomes)
    step = trials.automatic_step(service, name)
    slow = step["evidence"]["guardrails"]["slow"]
    assert (step["source"], slow["verdict"], slow["safe"]) == ("automatic promotion", "worse", True)


def test_a_sticky_trial_runs_for_its_least_duration(service, name):
    trials.start(service, name, {"min_duration_s": None}, sticky_s=30 * 86_400)
    send_batches(service, name, units(400), at_rates(({"a": 0.1, "b": 0.7}, {})))
    assert "604,800 seconds" in trials.counted(service, name, 400)["waiting_for"]
    trials.start(service, name, {"min_duration_s": 1}, sticky_s=30 * 86_400)
    assert trials.automatic_step(service, name)["source"] == "automatic promotion"


def decide_and_reward_later(service, name, requests, outcomes):
    """Sends the rewards that `outcomes` lists, but those marked late only after the window."""
    random, late = Random(0), []
    for start in range(0, len(requests), 250):
        some, in_time = requests[start : start + 250], []
        for request, told in zip(some, service.choose_many(name, some), strict=True):
            named = (
                {"experiment": name, **request} if request else {"decision_id": told["decision_id"]}
            )
            for fields in outcomes(request, told["arm"], random):
                (late if fields.get("late") else in_time).append(named | fields | {"late": None})
        trials.send_rewards(service, [without_marks(one) for one in in_time])
    trials.after_the_window()
    trials.send_rewards(service, [without_marks(one) for one in late])
    trials.all_archived(service, name)


def without_marks(reward):
    return {field: value for field, value in reward.items() if field != "late"}


def assert_stays_withheld(service, name, kind):
    live = trials.verdict(service, name)
    assert (live["verdict"], live["lift"]["low"] > 0) == ("not_estimable", True)
    assert f"{live['lost']['champion'][kind]:,} {kind}" in live["reason"]
    assert live["reason"] in live["waiting_for"]
    trials.assert_agrees(live, service.logs / f"experiment={name}", name)


@pytest.mark.parametrize("by_key", [False, True], ids=["by id", "by key"])
def test_late_rewards_withhold_a_verdict_that_they_would_change(service, name, by_key):
    trials.start(service, name)
    outcomes = at_rates(({"a": 0.2, "b": 0.4}, {}), ({"a": 0.35}, {"late": True}))
    requests = [{"key": f"k{n}"} if by_key else {} for n in range(1000)]
    decide_and_reward_later(service, name, requests, outcomes)
    assert_stays_withheld(service, name, "late")
    assert trials.verdict(service, name)["lost"]["challenger"]["late"] == 0


def test_late_rewards_that_would_not_change_it_do_not(service, name):
    trials.start(service, name)
    outcomes = at_rates(({"a": 0.2, "b": 0.6}, {}), ({"a": 0.02, "b": 0.06}, {"late": True}))
    decide_and_reward_later(service, name, [{}] * 1000, outcomes)
    assert trials.automatic_step(service, name)["source"] == "automatic promotion"


def test_refused_orders_withhold_a_verdict(service, name):
    trials.start(service, name, reward_range=[0, 100])

    def orders(request, arm, random):
        amount = 60 if arm == "b" else 400 if random.random() < 0.2 else 30
        return [{"reward": amount}] * (random.random() < 0.3)

    send_batches(service, name, [{}] * 1600, orders)
    trials.all_archived(service, name)
    assert_stays_withheld(service, name, "refused")


def test_a_guardrail_whose_values_all_come_late_is_not_safe(service, name):
    metrics = {"refund": {"better": "lower", "guardrail": True, "margin": 0.05}}
    trials.start(service, name, metrics=metrics)
    refund = {"metric": "refund", "late": True}
    outcomes = at_rates(({"a": 0.2, "b": 0.6}, {}), ({"a": 0.02, "b": 0.2}, refund))
    decide_and_reward_later(service, name, [{}] * 1000, outcomes)
    live = trials.verdict(service, name)
    assert (live["verdict"], live["guardrails"]["refund"]["safe"]) == ("better", False)
    assert "late" in live["waiting_for"]
    assert "'refund'" in trouble(service, name)["metric_late"]
    trials.assert_agrees(live, service.logs / f"experiment={name}", name)


def test_sums_that_are_clipped_withhold_a_verdict(service, name):
    summing = {"reward_aggregation": "sum"}
    unstated = service.http.put(f"/experiments/{name}", json=summing)
    assert unstated.json()["error"]["message"].startswith("reward_range:")
    service.put(name)
    assert service.http.patch(f"/experiments/{name}", json=summing).status_code == 422

    trials.start(service, name, **summing, reward_range=[0, 1])
    outcomes = at_rates(({"b": 0.4}, {"reward": 20}), ({"a": 0.25}, {"reward": 50}))
    send_batches(service, name, [{}] * 2400, outcomes)
    trials.all_archived(service, name)
    assert_stays_withheld(service, name, "clipped")
    lost = trials.verdict(service, name)["lost"]
    taken = 49 * lost["champion"]["clipped"] + 19 * lost["challenger"]["clipped"]
    assert f"took {taken:,} off" in trouble(service, name)["values_clipped"]

    # A copy of the rows alone still tells, and so does any other candidate's verdict.
    logs = service.logs / f"experiment={name}"
    for file in logs.glob("_lost-*"):
        file.unlink()
    result = evaluate(logs, ["challenger", "always:b"])
    assert [one.verdict for one in result.policies] == ["not_estimable"] * 2
    assert any(f"took {taken:,} off" in warning for warning in result.warnings)


def test_the_method_follows_the_range_and_a_trial_keeps_the_one_that_it_was_given(service, name):
    for bounds, method in (([0, 1], "exact"), ([0, 500], "asymptotic")):
        trials.start(service, name, reward_range=bounds)
        assert trials.verdict(service, name)["method"] == method
    trials.start(service, name, {"method": "exact"}, reward_range=[0, 500])
    trials.start(service, name, {"share": 0.2}, reward_range=[0, 500])
    assert trials.verdict(service, name)["method"] == "exact"
    trials.start(service, name, {"policy": A}, policy=B, reward_range=[0, 500])
    assert trials.verdict(service, name)["method"] == "asymptotic"


def test_a_proof_needs_every_guardrail_to_be_safe(service, name, tmp_path):
    trials.start(service, name, {"automatic": False}, metrics={"sale": {"guardrail": True}})
    send_batches(service, name, [{}] * 400, at_rates(({"a": 0.1, "b": 0.7}, {})))
    trials.all_archived(service, name)
    proof = evaluate(service.logs, "challenger", experiment=name).to_dict()
    (tmp_path / "proof.json").write_text(json.dumps(proof))
    command = ["experiments", "promote", name, "--proof", str(tmp_path / "proof.json")]
    refused = CliRunner().invoke(app, [*command, "--url", service.url])
    assert (proof["policies"][0]["verdict"], refused.exit_code) == ("better", 1)
    assert "'sale' is not proved safe" in " ".join(refused.stderr.split())


def run_until_settled(service, name, requests, outcomes):
    """Sends traffic until the trial takes a step. Returns that, and the verdicts on the way."""
    seen = set()
    for seed in range(400):
        if (live := trials.verdict(service, name)) is None:
            break
        seen.add(live["verdict"])
        send_batches(service, name, requests(Random(seed)), outcomes, seed + 1000)
        time.sleep(0.1)
    return trials.automatic_step(service, name), seen


def test_a_challenger_that_is_still_learning_is_not_ended_for_it(service, name):
    """Each of 8 kinds of visitor has an arm of its own. The champion knows the commonest's."""
    arms = [f"arm-{number}" for number in range(8)]
    champion = {"type": "fixed", "arm": "arm-0"}
    trials.start(service, name, {"policy": {"type": "auto"}}, arms=arms, policy=champion, floor=0.1)

    def requests(random):
        return [{"context": {"kind": f"arm-{max(random.randrange(-6, 8), 0)}"}} for _ in range(100)]

    def outcomes(request, arm, random):
        return [{}] * (random.random() < (0.38 if request["context"]["kind"] == arm else 0.01))

    # It has seen no reward when these are drawn.
    first = [one for seed in range(12) for one in requests(Random(seed))]
    random, told = Random(0), service.choose_many(name, first[:600])
    told += service.choose_many(name, first[600:])
    rewarded = (one for r, one in zip(first, told, strict=True) if outcomes(r, one["arm"], random))
    trials.send_rewards(service, [{"decision_id": one["decision_id"]} for one in rewarded])
    live = trials.counted(service, name, 1200)
    assert (live["verdict"], "still learning" in live["waiting_for"]) == ("worse", True)
    assert (
        run_until_settled(service, name, requests, outcomes)[0]["source"] == "automatic promotion"
    )


def test_one_that_has_stopped_improving_is_ended(service, name):
    trials.start(service, name, {"policy": {"type": "epsilon_greedy", "epsilon": 0.9}})
    outcomes = at_rates(({"a": 0.5, "b": 0.1}, {}))
    step, _ = run_until_settled(service, name, lambda random: [{}] * 200, outcomes)
    assert (step["source"], step["evidence"]["rows"] >= 2000) == ("automatic end", True)


def test_a_holdout_without_units_says_why_it_has_no_verdict(service, name):
    service.put(name, arms=["a", "b"], holdout={})
    service.choose_many(name, [{}] * 50)
    assert "have had no unit" in trouble(service, name)["holdout_without_units"]
    service.choose(name, unit="u")
    assert not trouble(service, name)


@pytest.mark.parametrize("bored", [0, 0.5])
def test_an_arm_that_loses_visitors_before_it_is_activated_is_trouble(service, name, bored):
    service.put(name, arms=["quick", "slow"], floor=1, reward_window_s=trials.WINDOW_S)
    random = Random(0)
    for _ in range(16):  # The shortfall then passes the tolerance by five standard deviations.
        for told in service.choose_many(name, [{"deferred": True}] * 80):
            if told["arm"] == "quick" or random.random() >= bored:
                service.activate(told)
    trials.all_archived(service, name)
    found = trouble(service, name).get("activation_depends_on_arm", "")
    assert found.startswith("'slow' was activated") == bool(bored)
