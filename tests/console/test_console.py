"""The console, in headless Chromium."""

import re

from playwright.sync_api import expect

from tests.support.processes import ADMIN_KEY, DECIDE_KEY, KEYS
from tests.support.traffic import send_visitors

MARKUP = "<img src=x onerror=alert(1)>"


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True).and_(page.locator("input, select, textarea"))


def arm_rows(page):
    return page.get_by_role("region", name="Arms").locator("tbody tr")


def test_shares_of_the_traffic_count_every_slot(page, service, name):
    service.put(name, arms=["a", "b"])
    service.choose_many(name, [{"slots": 2}] * 10)
    page.goto(service.url)
    page.get_by_role("link", name=name, exact=True).click()
    expect(arm_rows(page).first.locator("[data-heading=Traffic]")).to_have_text("50.0%")


def test_create_watch_edit_and_roll_back(page, service, name):
    page.goto(service.url)
    page.get_by_role("link", name="New experiment").click()
    field(page, "Name").fill(name)
    field(page, "Arms").fill(f"plain\n{MARKUP}\n")
    press(page, "Create")
    marked = arm_rows(page).filter(has_text=MARKUP)
    expect(marked).to_contain_text("50.0%")

    send_visitors(service.url, name, {"plain": 0.05, MARKUP: 0.6}, 2000)
    expect(arm_rows(page).first.locator("th")).to_have_text(MARKUP)
    expect(marked.locator("[data-heading='Chance now']")).to_have_text("97.5%")
    expect(marked.locator("[data-heading=Traffic]")).to_have_text(re.compile(r"^[7-9]\d\.\d%"))
    expect(page.locator(".legend li").filter(has_text=MARKUP)).to_be_visible()
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Edit").click()
    field(page, "Policy").select_option("uniform")
    press(page, "Save")
    expect(marked.locator("[data-heading='Chance now']")).to_have_text("50.0%")
    expect(page.get_by_text("changed policy")).to_be_visible()

    press(page, "Roll back to version 1")
    expect(marked.locator("[data-heading='Chance now']")).to_have_text("97.5%")
    report = service.get(name)
    assert (report["version"], report["decisions"]) == (3, 2000)

    press(page, "Delete")
    expect(page.get_by_role("heading", name="Experiments", exact=True)).to_be_visible()
    assert service.http.get(f"/experiments/{name}").status_code == 404


def test_errors_stand_beside_their_fields(page, service, name):
    page.goto(f"{service.url}/#/new")
    field(page, "Name").fill(name)
    field(page, "Arms").fill("a\na")
    field(page, "Floor").fill("2")
    field(page, "alpha").fill("-1")
    press(page, "Create")
    for label, complaint in {"Arms": "more than once", "Floor": "equal to 1", "alpha": "0"}.items():
        expect(field(page, label)).to_have_attribute("aria-invalid", "true")
        expect(field(page, label)).to_have_accessible_description(re.compile(complaint))
    expect(field(page, "Arms")).to_be_focused()

    service.put(name, arms=["theirs"])
    for label, text in {"Arms": "a", "Floor": "", "alpha": ""}.items():
        field(page, label).fill(text)
    press(page, "Create")
    expect(page.get_by_text(re.compile("already exists"))).to_be_visible()
    assert service.get(name)["config"]["arms"] == ["theirs"]


def test_an_edit_does_not_overwrite_another(page, service, name):
    arms = [" padded ", "two\nlines", "{brace", {"id": "b", "features": {"topic": "arts"}}]
    service.put(name, arms=arms)
    page.goto(f"{service.url}/#/experiments/{name}/edit")
    field(page, "Floor").fill("0.2")
    field(page, "Arms").fill(field(page, "Arms").input_value() + "\nnew")
    service.put(name, arms=arms, reward_window_s=99)
    press(page, "Save")
    expect(page.get_by_text("which changed reward_window_s")).to_be_visible()
    assert service.get(name)["version"] == 2

    press(page, "Save")
    expect(page.get_by_text("Version 3 ·")).to_be_visible()
    config = service.get(name)["config"]
    assert (config["floor"], config["reward_window_s"]) == (0.2, 99)
    assert list(service.arms(name)) == [" padded ", "two\nlines", "{brace", "b", "new"]
    assert config["arms"][3] == arms[3]


def test_a_challenger_is_added_and_promoted(page, service, name):
    service.put(name, arms=["a", "b"])
    page.goto(f"{service.url}/#/experiments/{name}/edit")
    field(page, "Challenger").select_option("linucb")
    field(page, "Share").fill("0.25")
    press(page, "Save")
    expect(page.get_by_text("Challenger: linucb at 25%")).to_be_visible()
    press(page, "Promote")
    expect(page.get_by_text("Version 3 · linucb")).to_be_visible()
    assert service.get(name)["config"]["challenger"] is None


def test_trouble_shows_on_a_narrow_screen(page, service, name):
    service.put(name, arms=["w" * 256], reward_window_s=1)
    send_visitors(service.url, name, {"w" * 256: 0}, 1000)
    page.set_viewport_size({"width": 340, "height": 700})
    for address, awaited in (
        (f"#/experiments/{name}", "Check that your app still calls /reward"),
        ("#/", "New experiment"),
        (f"#/experiments/{name}/edit", "Reward window"),
    ):
        page.goto(f"{service.url}/{address}")
        expect(page.get_by_text(awaited).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_first_visit_with_keys_and_a_keyboard_alone(page, start_service):
    def tab_to(element):
        expect(element).to_be_visible()
        for _ in range(40):
            if element.evaluate("one => one === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {element}")

    def enter(element, text=""):
        tab_to(element)
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    service = start_service(**KEYS)
    page.goto(service.url)
    for key, reply in (
        ("wrong", "does not know that key"),
        (DECIDE_KEY, "a decide key is not enough"),
        (ADMIN_KEY, "No experiments yet"),
    ):
        enter(field(page, "Admin key"), key)
        expect(page.get_by_text(reply)).to_be_visible()

    enter(page.get_by_role("link", name="New experiment"))
    enter(field(page, "Arms"), "only")
    enter(field(page, "Name"), "first")
    enter(page.get_by_role("button", name="Choose"))
    enter(page.get_by_role("button", name="Send reward"))
    expect(page.get_by_text("Recorded the reward for only")).to_be_visible()
    assert service.arms("first")["only"]["reward_sum"] == 1

    service.stop()
    expect(page.get_by_text("These figures are no longer current")).to_be_visible()
