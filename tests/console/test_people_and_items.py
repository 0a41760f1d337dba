"""The pages of events, of a user and of a catalogue."""

import openpyxl
from playwright.sync_api import expect

from harness.browser import MARKUP, cell, field, press, refused, region
from tests.support.events import merge, send, someone
from tests.support.shelves import put_items


def test_events_arrive_match_or_say_why_not_and_a_user_is_looked_up(page, service, name):
    service.put(name, arms=["a"], reward_events={name: 1}, reward_range=[0, 99], sticky_s=99)
    user, device, misspelt = someone(), f"{MARKUP}/{name}", f"{name}{MARKUP}"
    service.choose(name, unit=device)
    merge(service, user, device)
    sent = [(user, name, 39.9), (someone(), name, 1), (user, misspelt, 1)]
    send(service, *({"unit": unit, "name": event, "value": value} for unit, event, value in sent))
    page.goto(f"{service.url}/#/events")
    expect(page.locator("tbody tr").first).to_be_visible()
    if page.get_by_role("searchbox").is_visible():
        page.get_by_role("searchbox").fill(name)
    row = page.locator("tbody tr").filter(has=page.get_by_text(name, exact=True))
    expect(row).to_contain_text("1 matched a decision1 had no earlier decision for their unit")
    expect(cell(row, "Received")).to_have_text("2")
    expect(page.locator("tbody tr", has_text=misspelt)).to_contain_text("No experiment rewards")

    page.get_by_role("link", name="Look up a user").click()
    field(page, "Unit").fill(device)
    press(page, "Look up")
    expect(region(page, "Who they are")).to_contain_text(f"In {name} they keep a")
    history = region(page, "What happened")
    expect(history.locator("tbody tr")).to_have_count(3)
    expect(history.locator("tbody tr").last).to_contain_text(f"Was shown, in {name}")
    press(page, "Erase this user")
    expect(page.get_by_text("Erased from Redis")).to_be_focused()
    field(page, "Unit").fill(user)
    press(page, "Look up")
    expect(history).to_contain_text("Nothing recent is kept")


def test_a_workbook_is_checked_before_it_is_loaded(page, service, name, tmp_path):
    book = openpyxl.Workbook()
    rows = [["Spring range"], [], ["Article", "Title", "Colours", "Price"]]
    for row in [*rows, [1001, MARKUP, "red, blue", 4.125], [1002, "Mug", "red", 9]]:
        book.active.append(row)
    book.save(file := tmp_path / "range.xlsx")
    page.goto(f"{service.url}/#/catalogues")
    field(page, "Name of the catalogue").fill(name)
    field(page, "File").set_input_files(file)
    press(page, "Check the file")
    refused(page, "Column of ids", "range.xlsx has no column 'id'.*Article")
    field(page, "Column of ids").fill("article")
    field(page, "Columns of tags").fill("colours")
    press(page, "Check the file")
    expect(page.get_by_text("It takes “Colours” as tags")).to_be_visible()
    assert service.http.get(f"/catalogues/{name}").status_code == 404
    press(page, "Load 2 items")
    expect(page.get_by_text("2 items · 2 available")).to_be_visible()
    item = service.http.get(f"/catalogues/{name}/items/1001").json()
    assert item["features"] == {"Title": MARKUP, "Colours": ["red", "blue"], "Price": 4.125}


def test_an_item_is_found_taken_off_and_put_back(page, service, name):
    special = {"id": "a/b?", "features": {"title": 'Grüner "Tee"', "stock": 2**53 + 1}}
    put_items(
        service,
        name,
        [special, *({"id": f"m{n}", "features": {"title": "Mug"}} for n in range(900))],
    )
    page.goto(f"{service.url}/#/catalogues/{name}")
    rows = region(page, "Items").locator("tbody tr")
    expect(rows).to_have_count(20)
    press(page, "Show more items")
    expect(rows).to_have_count(40)
    for words, count in (("title", 0), ("m89 mug", 11), ('"tee" GRÜNER', 1)):
        page.get_by_role("searchbox").fill(words)
        page.keyboard.press("Enter")
        expect(rows).to_have_count(count)
    for button, available in (("Take off a/b?", 900), ("Put back a/b?", 901)):
        press(page, button)
        expect(page.get_by_text(f"901 items · {available} available")).to_be_visible()
    stored = service.http.get(f"/catalogues/{name}/items/a%2Fb%3F").json()
    assert stored == special | {"available": True}
