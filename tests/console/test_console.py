"""The console, in headless Chromium."""

import re

from playwright.sync_api import expect

from harness.browser import MARKUP, arm_rows, cell, field, press, region, sticks_out
from harness.processes import ADMIN_KEY, DECIDE_KEY, KEYS
from harness.traffic import send_visitors


def test_shares_of_the_traffic_count_every_slot(page, service, name):
    service.put(name, arms=["a", "b"])
    service.choose_many(name, [{"slots": 2}] * 10)
    page.goto(service.url)
    page.get_by_role("link", name=name, exact=True).click()
    expect(arm_rows(page).first.locator("[data-heading='Share so far']")).to_have_text("50.0%")


def test_create_watch_edit_and_roll_back(page, service, name):
    page.goto(service.url)
    page.get_by_role("link", name="New experiment").click()
    field(page, "Name").fill(name)
    field(page, "Arms").fill(f"plain\n{MARKUP}\n")
    press(page, "Create")
    marked = arm_rows(page).filter(has_text=MARKUP)
    expect(marked).to_contain_text("50.0%")

    send_visitors(service.url, name, {"plain": 0.05, MARKUP: 0.6}, 2000)
    expect(arm_rows(page).first.locator("bdi")).to_have_text(MARKUP)
    expect(marked.locator("[data-heading='Chance now']")).to_have_text("97.5%")
    expect(cell(marked, "Share so far")).to_have_text(re.compile(r"^[7-9]\d\.\d%"))
    expect(page.locator(".legend li").filter(has_text=MARKUP)).to_be_visible()
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Edit").click()
    field(page, "Policy").select_option("uniform")
    press(page, "Save")
    expect(marked.locator("[data-heading='Chance now']")).to_have_text("50.0%")
    expect(cell(region(page, "Versions"), "After")).to_have_text("uniform")

    press(page, "Roll back to version 1")
    expect(marked.locator("[data-heading='Chance now']")).to_have_text("97.5%")
    report = service.get(name)
    assert (report["version"], report["decisions"]) == (3, 2000)

    press(page, "Delete")
    expect(page.get_by_role("heading", name="Experiments", exact=True)).to_be_visible()
    assert service.http.get(f"/experiments/{name}").status_code == 404


def test_trouble_shows_on_a_narrow_screen(page, service, name):
    service.put(name, arms=["w" * 256], reward_window_s=1)
    send_visitors(service.url, name, {"w" * 256: 0}, 1000)
    page.set_viewport_size({"width": 340, "height": 700})
    for address, awaited in (
        (f"#/experiments/{name}", "It gets no rewards"),
        ("#/", "New experiment"),
        ("#/audit", "create"),
        (f"#/experiments/{name}/edit", "Reward window"),
    ):
        page.goto(f"{service.url}/{address}")
        expect(page.get_by_text(awaited).first).to_be_visible()
        assert not sticks_out(page)


def test_a_first_visit_with_keys_and_a_keyboard_alone(page, start_service):
    def tab_to(element):
        expect(element).to_be_visible()
        for _ in range(60):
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
    enter(field(page, "Name"), "first")
    page.keyboard.type("only")
    enter(page.get_by_role("button", name="Create"))
    tab_to(field(page, "Make a real decision"))
    page.keyboard.press("Space")
    enter(page.get_by_role("button", name="Choose"))
    enter(field(page, "Reward"), "1")
    expect(page.get_by_text("Recorded the reward for only")).to_be_visible()
    assert service.arms("first")["only"]["reward_sum"] == 1

    enter(page.get_by_role("link", name="Catalogues"))
    enter(field(page, "Name of the catalogue"), "teas")
    expect(field(page, "File")).to_be_focused()
    field(page, "File").set_input_files({"name": "a.csv", "mimeType": "", "buffer": b"id\ngreen"})
    for button in ("Check the file", "Load 1 item", "Take off green"):
        enter(page.get_by_role("button", name=button))
    expect(page.get_by_role("button", name="Put back green")).to_be_focused()
    enter(page.get_by_role("link", name="Users", exact=True))
    enter(field(page, "Unit"), "nobody")
    enter(page.get_by_role("button", name="Erase this user"))
    expect(page.get_by_text("Erased from Redis")).to_be_focused()
    enter(page.get_by_role("link", name="Events", exact=True))
    expect(page.get_by_text("No events yet")).to_be_visible()

    service.stop()
    expect(page.get_by_text("These figures are no longer current")).to_be_visible()


def test_the_audit_trail_and_an_erasure(page, start_service):
    service = start_service()
    service.put("e", arms=["a"], sticky_s=99)
    service.http.patch("/experiments/e", json={"floor": 0.5})
    service.choose("e", unit="team/7")
    page.goto(f"{service.url}/#/experiments/e")
    page.get_by_role("link", name="Who changed it").click()
    rows = region(page, "Changes").locator("tbody tr")
    expect(cell(rows, "Did")).to_have_text(["patch", "create"])
    expect(cell(rows.first, "Changed")).to_have_text("floor")

    page.get_by_role("link", name="Users", exact=True).click()
    field(page, "Unit").fill("team/7")
    press(page, "Look up")
    press(page, "Erase this user")
    expect(page.get_by_text("Erased from Redis")).to_be_visible()
    page.get_by_role("link", name="Audit trail", exact=True).click()
    expect(cell(rows.first, "Did")).to_have_text("erase unit")
    assert service.get("e")["sticky_units"] == 0


def test_many_experiments_and_many_arms(page, start_service):
    service = start_service()
    for number in range(60):
        service.put(f"e{number}", arms=["a"])
    service.put("wide", arms=[f"arm-{number}" for number in range(5000)])
    service.choose("wide", arms=["arm-4321"])
    page.goto(service.url)
    expect(page.locator("tbody tr")).to_have_count(25)
    expect(page.locator("tbody th").first).to_have_text("wide")  # The others are idle.
    page.get_by_role("searchbox").fill("E5")
    expect(page.locator("tbody tr")).to_have_count(11)

    page.goto(f"{service.url}/#/experiments/wide")
    expect(arm_rows(page)).to_have_count(25)
    expect(arm_rows(page).first.locator("th")).to_have_text("arm-4321")
    for first in ("arm-0", "arm-4999"):
        press(page, "Arm")
        expect(arm_rows(page).first.locator("th")).to_have_text(first)
    press(page, "Show more arms")
    expect(arm_rows(page)).to_have_count(225)
