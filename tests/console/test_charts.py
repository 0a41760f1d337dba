"""The charts and the notices over time, with an experiment's clock moved forward."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from harness.browser import arm_rows, cell, region, visit
from propense.store.experiments.history import history_keys, record_history
from propense.store.redis.link import Link

MINUTE, HOUR, DAY = 60, 3600, 86_400


def move_clock(service, name, seconds):
    """To so long after the next midnight, as an experiment's time never reads before `sealed`."""

    async def sample():
        async with Link(service.redis.url) as link:
            await record_history(link, [name])

    service.midnight = getattr(service, "midnight", (time.time() // DAY + 1) * DAY)
    sealed = int(service.midnight + seconds) * 10**6
    service.redis.client.hset(f"propense:{{{name}}}:meta", "sealed", sealed)
    with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop.
        pool.submit(asyncio.run, sample()).result()
    time.sleep(0.11)  # A worker's snapshot has the earlier time.


def send(service, name, at, requests, step=15 * MINUTE):
    """Decisions, and then the samples that a learner would take."""
    move_clock(service, name, at)
    redis = service.redis.client
    lengths = {key: redis.llen(key) for key in history_keys(name)}
    told = service.choose_many(name, requests)
    # The real learner may have sampled in the middle of the batch, which splits it over two steps.
    for key, length in lengths.items():
        redis.ltrim(key, 0, length - 1) if length else redis.delete(key)
    for later in (5, step - at % step):
        move_clock(service, name, at + later)
    return told


def test_each_span_has_its_own_traffic(page, apart, name):
    apart.put(name, arms=["a", "b"])
    now = 40 * DAY + 12 * HOUR
    for ago, count in (
        (35 * DAY, 800),
        (20 * DAY, 400),
        (3 * DAY, 200),
        (5 * HOUR, 40),
        (HOUR, 20),
    ):
        send(apart, name, now - ago + 30, [{}] * count, 6 * HOUR if ago > DAY else 15 * MINUTE)
    send(apart, name, now - 2 * MINUTE, [{}] * 7, step=2 * MINUTE)
    visit(page, apart, name)
    charts = region(page, "Over time")
    for span, decisions, steps, label in (
        ("Last 10 minutes", 7, 1, "11:5"),
        ("Last day", 67, 3, ":00"),
        ("Last month", 667, 3, " "),
    ):
        page.get_by_label("Span").select_option(label=span)
        expect(charts.locator(".hint")).to_contain_text(f"{decisions} decisions and 0 rewards")
        expect(charts.locator("circle")).to_have_count(steps)
        expect(charts.locator(".time").first).to_contain_text(label)
    # A mark stands where its time is: 20 days ago, 3 days ago and now, in 30 days.
    first, second, last = (float(one.get_attribute("cx")) for one in charts.locator("circle").all())
    assert (second - first) / (last - first) == pytest.approx(17 / 20, abs=0.02)


def test_rewards_in_a_step_without_decisions_count(page, apart, name):
    apart.put(name, arms=["a"])
    told = send(apart, name, 0, [{}] * 10, step=MINUTE)
    for decision in told[:4]:
        apart.reward(decision).raise_for_status()
    move_clock(apart, name, 2 * MINUTE)
    visit(page, apart, name)
    charts = region(page, "Over time")
    expect(charts.locator(".hint")).to_contain_text("10 decisions and 4 rewards")
    expect(charts.locator("circle title")).to_have_text("0.4 over 10 decisions")
    expect(charts.locator("title", has_text="0 decisions, 4 rewards").first).to_be_attached()


def test_shares_are_right_with_many_arms(page, apart, name):
    apart.put(name)
    rare = [{"arms": [f"rare-{n}"]} for n in range(100)]
    send(apart, name, 0, rare, step=10)
    send(apart, name, 20, [{"arms": ["busy"]}] * 100, step=10)
    for at in (40, 60, 80):  # It is no longer among the last to be played.
        send(apart, name, at, [{"arms": ["busy"]}] * 100 + rare, step=10)
    visit(page, apart, name)
    expect(cell(arm_rows(page).first, "Share so far")).to_have_text("50.0%")
    expect(region(page, "Over time").locator("title", has_text="busy: 50.0% of 200")).to_have_count(
        3
    )


def test_a_notice_goes_once_its_trouble_has_passed(page, apart, name):
    apart.put(name, arms=["a"], reward_window_s=10)
    for decision in send(apart, name, 0, [{}] * 6, step=MINUTE):
        assert apart.reward(decision).status_code == 410
    move_clock(apart, name, 2 * MINUTE)
    visit(page, apart, name)
    notice = page.get_by_text("came after their window had closed")
    expect(notice).to_be_visible()
    move_clock(apart, name, 13 * MINUTE)
    expect(notice).to_be_hidden()


def test_a_window_of_days(page, apart, name):
    apart.put(name, arms=["a"], reward_window_s=7 * DAY)
    told = send(apart, name, 0, [{}] * 20)
    for days, some, status in ((6, told[:12], 200), (8, told[12:], 410)):
        move_clock(apart, name, days * DAY)
        assert {apart.reward(decision).status_code for decision in some} == {status}
    visit(page, apart, name)
    delays = region(page, "Reward delays")
    expect(delays).to_contain_text("The window of 7 days has cut off 40.0%")
    expect(delays.locator("dd").first).to_have_text(re.compile(r"^[5-8](\.\d)? days"))
    expect(page.get_by_text(re.compile(r"8 of the last \d+ rewards came after"))).to_be_visible()


def test_a_raised_window_is_not_blamed_for_the_old_one(page, apart, name):
    apart.put(name, arms=["a"], reward_window_s=10)
    told = send(apart, name, 0, [{}] * 1000, step=MINUTE)
    for decision in told[:6]:
        assert apart.reward(decision).status_code == 410
    move_clock(apart, name, 2 * MINUTE)
    visit(page, apart, name)
    wrong = region(page, "Is anything wrong?")
    expect(wrong.locator(".hint")).to_have_text("Rewards are late.")

    apart.http.patch(f"/experiments/{name}", json={"reward_window_s": DAY})
    for decision in told[6:12]:
        assert apart.reward(decision).status_code == 410
    move_clock(apart, name, 8 * MINUTE)
    expect(wrong.locator(".hint")).to_have_text("The archive is behind.")  # There is no archiver.
    delays = region(page, "Reward delays")
    expect(delays).to_contain_text("No reward has come since the window was set to 1 day")
    apart.reward(apart.choose(name)).raise_for_status()
    expect(delays).to_contain_text("The window of 1 day has cut off 0.0%")
