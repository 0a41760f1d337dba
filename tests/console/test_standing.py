"""What an experiment's page says: is it working, what has it learned, and is anything wrong?"""

import re
import time
from random import Random

from playwright.sync_api import expect

from harness.browser import arm_rows, cell, field, press, region, visit
from harness.traffic import send_batches

WORKING, LEARNED = "Is it working?", "What has it learned?"
BETTER, WRONG = "Is the challenger better?", "Is anything wrong?"


def answer(page, question):
    return region(page, question).locator(".lead")


def test_the_four_questions_through_a_trial(page, service, name):
    service.put(
        name,
        arms=["a", "b"],
        policy={"type": "fixed", "arm": "a"},
        challenger={"policy": {"type": "fixed", "arm": "b"}, "share": 0.5},
        holdout={"share": 0.3, "policy": {"type": "fixed", "arm": "a"}},
        metrics={"complaint": {"better": "lower", "guardrail": True, "margin": 0.05}},
        reward_window_s=2,
    )
    visit(page, service, name)
    expect(page.locator(".lead")).to_have_text(
        ["No traffic yet", "Nothing yet", "Not known yet", "No"]
    )

    def clicks(request, arm, random):
        return [{}] * (random.random() < {"a": 0.1, "b": 0.9}[arm])

    send_batches(service, name, [{"unit": f"u{n}"} for n in range(2000)], clicks)
    expect(page.locator(".lead")).to_have_text(
        ["It beats its holdout", "b is the best", "Yes", "No"]
    )
    verdicts = cell(region(page, "Trial"), "Verdict")
    expect(verdicts).to_have_text(["Better", "UndecidedSafe, within 0.05"])
    expect(region(page, "Holdout")).to_contain_text("Better")
    expect(region(page, "Reward delays")).to_contain_text("Half come within")

    def complaints(request, arm, random):
        return clicks(request, arm, random) + [{"metric": "complaint"}] * (arm == "b")

    send_batches(service, name, [{}] * 1000, complaints)
    expect(answer(page, BETTER)).to_have_text("No, it does harm")
    expect(region(page, WRONG)).to_contain_text("A worse challenger still has traffic")
    expect(verdicts).to_have_text(["WorseNot proved safe, within 0.05", "Better"])
    expect(page.locator(".lead").first).to_have_text("No, it does harm")
    page.agrees = False
    press(page, "Promote")
    assert page.questions[-1].startswith("It is proved to harm the guardrail complaint.")
    page.agrees = True
    expect(cell(region(page, "Metrics"), "By arm")).to_contain_text("b: 0.")
    press(page, "End trial")
    expect(answer(page, BETTER)).to_have_text("No trial is running")
    expect(answer(page, WRONG)).to_have_text("No")


def test_an_undecided_trial_says_how_much_more_it_needs(page, service, name):
    challenger = {"policy": {"type": "fixed", "arm": "b"}, "share": 0.5}
    fixed = {"type": "fixed", "arm": "a"}
    service.put(name, arms=["a", "b"], policy=fixed, challenger=challenger, reward_window_s=2)
    told = service.choose_many(name, [{}] * 200)
    for arm, count in (("a", 1), ("b", 5)):
        for decision in [one for one in told if one["arm"] == arm][:count]:
            service.reward(decision)
    visit(page, service, name)
    expect(region(page, BETTER)).to_contain_text("that may take about")
    expect(region(page, "Trial")).to_contain_text("more decisions would settle it")


def test_who_likes_what_on_a_page_with_slots(page, service, name):
    service.put(name, arms=["tea", "cola", "soup"], policy={"type": "auto"}, floor=1)
    random = Random(0)
    contexts = [
        {"season": random.choice(["summer", "winter"]), "noise": random.random()}
        for _ in range(900)
    ]

    def clicks(request, arm, random):
        return [{"arm": arm}] * (
            arm == {"summer": "cola", "winter": "tea"}[request["context"]["season"]]
        )

    send_batches(service, name, [{"context": one, "slots": 2} for one in contexts], clicks)
    visit(page, service, name)
    expect(region(page, LEARNED)).to_contain_text("The best arm depends on season")
    rows = region(page, "Who likes what").locator("tbody tr")
    expect(cell(rows.filter(has_text="season is winter"), "Best arm")).to_have_text("tea")
    expect(region(page, "Slots").locator("tbody tr")).to_have_count(2)


def test_observed_figures_are_told_from_assumed_ones(page, service, name):
    counts = {"a": {"pulls": 1000, "reward_sum": 90_000}}
    settings = {"reward_range": [0, 10_000], "half_life_s": 1e8, "reward_window_s": 3}
    service.put(name, arms=["a", "b"], initial_counts=counts, **settings)

    def purchases(request, arm, random):
        return [{"reward": 40}] * (request["context"]["n"] % 4 == 0)

    requests = [{"arms": ["a"], "context": {"n": n}} for n in range(1000)]
    send_batches(service, name, requests, purchases)
    visit(page, service, name)
    row = arm_rows(page).first
    for heading, text in (("Recent mean", "10"), ("All-time mean", "10"), ("Pulls", "1,000")):
        expect(cell(row, heading)).to_have_text(text)
    expect(cell(row, "Assumed mean")).to_have_text("501,000 initial pulls")
    low, high = map(float, cell(row, "95% interval").inner_text().split(" to "))
    assert 7 < low < 10 < high < 13
    expect(cell(arm_rows(page).last, "95% interval")).to_have_text("no data")


def test_a_pull_whose_reward_may_still_come_is_no_miss(page, service, name):
    service.put(name, arms=["a"], initial_counts={"a": {"pulls": 1000, "reward_sum": 500}})
    service.choose_many(name, [{}] * 20)
    visit(page, service, name)
    expect(cell(arm_rows(page), "Pulls")).to_contain_text("pending")
    [arm] = service.get(name)["arms"]
    assert arm["pending"] > 5
    assert (arm["observed"] or {"pulls": 0})["pulls"] < 15


def test_rewards_that_come_late_by_key_are_flagged(page, service, name):
    service.put(name, arms=["a"], reward_window_s=1)
    service.choose_many(name, [{"key": f"k{n}"} for n in range(6)])
    time.sleep(1.1)
    for n in range(6):
        assert (
            service.http.post("/reward", json={"experiment": name, "key": f"k{n}"}).status_code
            == 404
        )
    visit(page, service, name)
    expect(region(page, WRONG)).to_contain_text("Rewards are late")
    expect(page.get_by_text("6 rewards had a key with no open decision")).to_be_visible()


def test_trying_it_teaches_nothing_unless_asked(page, service, name):
    counts = {"a": {"pulls": 1000, "reward_sum": 9000}, "b": {"pulls": 1000, "reward_sum": 1000}}
    before = service.put(name, arms=["a", "b"], reward_range=[0, 100], initial_counts=counts)
    visit(page, service, name)
    press(page, "Preview")
    expect(region(page, "Try it").locator("tbody tr")).to_have_text(["a97.5%", "b2.5%"])
    field(page, "Slots").fill("2")
    press(page, "Preview")
    expect(region(page, "Try it").locator("tbody th")).to_have_text(["0", "1"])
    assert service.get(name)["arms"] == before["arms"]
    assert not service.redis.keys(f"*{{{name}}}:open*")

    field(page, "Make a real decision").check()
    press(page, "Choose")
    press(page, "Send reward")
    expect(field(page, "Reward")).to_have_attribute("aria-invalid", "true")
    assert (service.get(name)["decisions"], service.get(name)["rewards"]) == (1, 0)


def test_a_trial_with_a_long_window_shows_how_it_stands_and_that_this_is_no_verdict(
    page, service, name
):
    challenger = {"policy": {"type": "fixed", "arm": "b"}, "share": 0.5}
    champion = {
        "arms": ["a", "b"],
        "policy": {"type": "fixed", "arm": "a"},
        "metrics": {"refund": {}},
    }
    service.put(name, **champion, challenger=challenger, reward_window_s=30 * 86_400)
    send_batches(
        service,
        name,
        [{}] * 1000,
        lambda _, arm, random: [{}] * (random.random() < {"a": 0.2, "b": 0.6}[arm]),
    )
    visit(page, service, name)
    expect(answer(page, BETTER)).to_have_text("Not known yet")
    expect(region(page, "Trial")).to_contain_text("So far, which is no verdict")
    gains = cell(region(page, "Trial"), "Gain so far, with its 95% interval")
    expect(gains).to_have_text([re.compile(r"\+0\.\d+ to \+0\."), "too few to say"])
