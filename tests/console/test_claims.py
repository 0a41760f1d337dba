"""The console says no more, and no less, than the evidence does."""

import re
from random import Random

import pytest
from playwright.sync_api import expect

from harness.browser import cell, field, press, region, sticks_out, visit
from harness.processes import eventually
from harness.traffic import send_batches
from tests.support import trials


def clicks_at(rates):
    return lambda _, arm, random: [{}] * (random.random() < rates[arm])


def test_a_large_share_s_gain_is_over_the_champion(page, service, name):
    trials.start(service, name, {"share": 0.9, "automatic": False})
    send_batches(service, name, [{}] * 2000, clicks_at({"a": 0.8, "b": 0.2}))
    found = trials.counted(service, name, 2000)
    gain, total = found["gain"], found["total_gain"]
    assert (gain["low"] < -0.6 < gain["high"] < -0.3, total) == (
        True,
        pytest.approx(1800 * gain["value"]),
    )
    visit(page, service, name)
    trial = region(page, "Trial")
    expect(trial).to_contain_text(
        f"at least {-gain['high']:.3g} less per decision than the champion"
    )
    figures = [
        f"{gain['value']:.3g}",
        f"{100 * gain['relative']:.3g}%",
        f"{float(f'{total:.3g}'):,.0f}",
    ]
    expect(trial.locator("dd")).to_contain_text(figures)
    page.agrees = False
    press(page, "Promote")
    assert page.questions[0].startswith("It is proved worse. It earns at least")


def test_every_country_can_be_seen_and_a_blocked_arm_is_marked(page, service, name):
    service.put(name, arms=["tea", "cola"], policy={"type": "auto"}, floor=1)
    requests = [{"context": {"country": f"c{number % 20}"}} for number in range(1200)]

    def clicks(request, arm, random):
        return [{}] * (arm == ("tea", "cola")[int(request["context"]["country"][1:]) % 2])

    send_batches(service, name, requests, clicks)
    service.http.patch(f"/experiments/{name}", json={"blocked": ["cola"]})
    visit(page, service, name)
    rows = region(page, "Who likes what").locator("tbody tr", has_text="country is")
    expect(rows).to_have_count(20)
    expect(cell(rows.filter(has_text="c19"), "Best arm")).to_have_text("colablockednext is tea")


def test_a_linear_model_claims_only_what_is_more_than_chance(page, service, name):
    service.put(name, arms=["a", "b", "c"], policy={"type": "linucb"})
    random = Random(0)

    def send(count, rate):
        contexts = [
            {"city": f"c{random.randrange(9)}", "age": random.random()} for _ in range(count)
        ]
        requests = [{"context": context} for context in contexts]
        send_batches(
            service, name, requests, lambda one, *_: [{}] * (random.random() < rate(one["context"]))
        )
        eventually(lambda: service.get(name)["model"]["pulls"] == service.get(name)["decisions"])

    send(1000, lambda context: 0.1)
    visit(page, service, name)
    card = region(page, "Who likes what")
    expect(card).to_contain_text("no field has shown an effect beyond chance")
    expect(card.locator("tbody tr")).to_have_count(0)
    expect(region(page, "What has it learned?")).not_to_contain_text("Who likes what")
    send(1000, lambda context: 0.95 if context["city"] == "c3" else 0.1)
    expect(card.locator("tbody")).to_contain_text(["city is c3"])


def test_long_names_break_no_figure_and_can_be_told_apart(page, service, name):
    arms = [f"https://shop.example/campaigns/spring/banners/wide/version-{end}.png" for end in "AB"]
    service.put(name, arms=arms, policy={"type": "auto"}, metrics={"spam": {}}, reward_window_s=2)
    send_batches(
        service, name, [{}] * 1200, clicks_at(dict(zip(arms, (0.123, 0.456), strict=True)))
    )
    visit(page, service, name)
    expect(page.locator(".legend li")).to_have_count(2)
    expect(region(page, "Who likes what").locator("tbody tr")).not_to_have_count(0)
    for width in (1200, 900, 390):
        page.set_viewport_size({"width": width, "height": 800})
        broken = page.evaluate(
            r"""() => {
              const [found, main] = [[], document.querySelector("main")];
              const texts = document.createTreeWalker(main, NodeFilter.SHOW_TEXT);
              while (texts.nextNode())
                for (const match of texts.currentNode.data.matchAll(/(?<!\S)[\d.,]{3,}%?(?!\S)/g)) {
                  const range = new Range();
                  range.setStart(texts.currentNode, match.index);
                  range.setEnd(texts.currentNode, match.index + match[0].length);
                  if (range.getClientRects().length > 1) found.push(match[0]);
                }
              const isCut = (one) => one.scrollWidth > one.clientWidth;
              const cut = [...document.querySelectorAll(".legend li")].filter(isCut);
              return [...found, ...cut.map((one) => one.textContent)];
            }"""
        )
        assert broken == []
        eventually(lambda: not sticks_out(page), within=10)


def test_trying_it_in_shadow_mode_with_a_unit_slots_and_a_double_click(page, service, name):
    settings = {"mode": "shadow", "reward_aggregation": "sum", "reward_range": [0, 99]}
    service.put(name, arms=["a", "b", "c"], **settings)
    visit(page, service, name)
    for label, text in {"Unit": f"{name}-user", "Slots": "2"}.items():
        field(page, label).fill(text)
    field(page, "Make a real decision").check()
    press(page, "Choose")
    expect(field(page, "Baseline")).to_have_accessible_description(re.compile("in each slot"))
    field(page, "Baseline").fill("c\na")
    page.get_by_role("button", name="Choose").dblclick(delay=100)
    field(page, "In the slot").select_option(label="1: a")
    field(page, "Reward").fill("7")
    page.get_by_role("button", name="Send reward").dblclick(delay=100)
    expect(page.get_by_text("Recorded the reward for a")).to_be_visible()
    press(page, "Send reward")
    expect(page.get_by_text("An earlier reward stands for a")).to_be_visible()
    [decision] = service.http.get(f"/units/{name}-user").json()["decisions"]
    assert (decision["arms"], service.arms(name)["a"]["reward_sum"]) == (["c", "a"], 7)
