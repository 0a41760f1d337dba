"""Changes that would do something else than their author expects."""

import pytest
from playwright.sync_api import expect

from harness.browser import cell, field, press, refused, region, saved, sign_in, unfold, visit
from harness.processes import keys_file


def test_a_double_click_replaces_nobody_s_value(page, service, name):
    service.put(name, arms=["a"])
    visit(page, service, name, "/edit")
    field(page, "Floor").fill("20%")
    service.http.patch(f"/experiments/{name}", json={"floor": 0.3})
    page.get_by_role("button", name="Save").dblclick(delay=100)
    expect(page.get_by_text("You both changed floor")).to_be_visible()
    press(page, "Save")
    refused(page, "Replace their floor with mine", "Tick this")
    field(page, "Floor").fill("30%")
    press(page, "Save")
    assert saved(page, service, name, 2)["floor"] == 0.3


def test_a_rollback_says_what_stays_and_how_to_undo_it(page, service, name):
    service.put(name, arms=["a", "b"])
    service.put(name, arms=["a", "b"], blocked=["b"])
    visit(page, service, name)
    press(page, "Roll back to version 1")
    news = page.locator(".notice.news")
    expect(news).to_contain_text("Nothing was changed. The block on “b” stays. To lift it")

    service.put(name, arms=["a", "b"], initial_counts={"a": {"pulls": 90, "reward_sum": 9}})
    saved(page, service, name, 3)
    press(page, "Roll back to version 1")
    expect(news).to_contain_text("The initial counts of “a” stay in what was learned")
    assert "initial counts of “a” stay" in page.questions[-1]
    advice = news.inner_text().rpartition(" to ")[2].removesuffix(".")
    visit(page, service, name, "/edit")
    unfold(page, "initial counts")
    field(page, "Initial counts").fill(advice)
    press(page, "Save")
    saved(page, service, name, 5)
    assert service.arms(name)["a"]["pulls"] == 0


def test_initial_counts_that_are_deleted_no_longer_act(page, service, name):
    service.put(name, arms=["a"], initial_counts={"a": {"pulls": 90, "reward_sum": 9}})
    visit(page, service, name, "/edit")
    field(page, "Initial counts").fill("")
    press(page, "Save")
    saved(page, service, name, 2)
    assert service.arms(name)["a"]["pulls"] == 0


def test_headlines_are_kept_as_typed_and_rewording_one_is_asked_about(page, service, name):
    arms = [
        "[New] Spring sale",
        '"Best deal ever"',
        "[2027]",
        "{name}, it's back",
        '"Wow": a review',
    ]
    page.goto(f"{service.url}/#/new")
    field(page, "Name").fill(name)
    field(page, "Arms").fill("\n".join(arms))
    press(page, "Create")
    assert saved(page, service, name, 1)["arms"] == arms
    service.reward(service.choose(name, arms=arms[:1]))

    visit(page, service, name, "/edit")
    expect(field(page, "Arms")).to_have_value("\n".join(arms))
    field(page, "Arms").fill("\n".join(arms).replace("Spring", "Summer"))
    page.agrees = False
    with page.expect_event("dialog"):
        press(page, "Save")
    assert "“[New] Summer sale” will start from nothing" in page.questions[0]
    assert service.get(name)["version"] == 1


@pytest.mark.parametrize("address", ["new", "new/custom"])
def test_a_form_is_not_left_unasked(page, service, address):
    page.goto(f"{service.url}/#/{address}")
    field(page, "Arms").click()
    page.keyboard.type("a draft")
    page.agrees = False
    with page.expect_event("dialog"):
        page.get_by_role("link", name="Events").click()
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    expect(field(page, "Arms")).to_have_value("a draft")
    assert (page.url, len(page.questions)) == (f"{service.url}/#/{address}", 2)
    page.agrees = True
    page.get_by_role("link", name="Events").click()
    expect(page.get_by_role("heading", name="Events", exact=True)).to_be_visible()


def test_settings_that_would_do_nothing_or_stop_everything_are_explained(page, service, name):
    service.put(name, arms=["plain", "bold"])
    visit(page, service, name, "/edit")
    field(page, "Every request brings its own arms").check()
    press(page, "Save")
    refused(page, "Every request brings its own arms", "Arms are listed above")
    field(page, "Every request brings its own arms").uncheck()
    unfold(page, "Blocked arms")
    for version, (blocked, question, notice) in enumerate(
        [
            ("blod", "No arm so far is named “blod”", "If 'bold' was meant"),
            ("plain\nbold", "This blocks every arm", "Every arm is blocked"),
        ],
        2,
    ):
        field(page, "Blocked arms").fill(blocked)
        press(page, "Save")
        saved(page, service, name, version)
        assert page.questions[-1].startswith(question)
        expect(page.locator(".notice", has_text=notice)).to_be_visible()
        page.get_by_role("link", name="Edit").click()


def test_the_validator_s_complaints_are_sentences(page, service, name):
    service.put(name, arms=["a"], metrics={"spam": {}})
    visit(page, service, name, "/edit")
    typed = {"Metric": "spam complaints", "Reward window": "200 days", "Most sticky units": "1.5"}
    unfold(page, "sticky arms")
    for label, text in typed.items():
        field(page, label).fill(text)
    press(page, "Save")
    refused(page, "Metric", "^Use 1 to 64 letters, digits")
    refused(page, "Reward window", r"^Give at most 180 days\.")
    refused(page, "Most sticky units", r"^Give a whole number\.")


def test_versions_are_readable(page, service, name):
    note = "Owned by the growth team. " * 20
    service.put(name, arms=["a"], notes={"why": f"{note}Ends in March. {note}"})
    metrics = {"spam": {"better": "lower", "guardrail": True}}
    notes = {"why": f"{note}Ends in June. {note}"}
    service.put(name, arms=["a", "Buy one, get one", "Now, or never"], metrics=metrics, notes=notes)
    visit(page, service, name)

    def after(setting):
        return cell(region(page, "Versions").locator("tbody tr", has_text=setting), "After")

    expect(after("arms, added").locator("li")).to_have_text(["Buy one, get one", "Now, or never"])
    expect(after("metrics.spam").locator("li")).to_have_text(
        ["range: 0 to 1", "better: lower", "guardrail"]
    )
    expect(after("notes.why")).to_contain_text("Ends in June")
    assert len(after("notes.why").inner_text()) < 80


def test_keys_that_are_padded_mistyped_or_only_for_reading(page, start_service, tmp_path):
    reader, admin = "r" * 16, "a" * 16
    file = keys_file(tmp_path / "keys.toml", {"viewer": (reader, "read"), "ops": (admin, "admin")})
    page.goto(start_service("--keys-file", file).url)
    sign_in(page, f"{reader} ")
    page.get_by_role("link", name="New experiment").click()
    refused(page, "Admin key", "a read key is not enough")
    expect(field(page, "Arms")).to_have_count(0)
    sign_in(page, admin[:-1])
    refused(page, "Admin key", "does not know that key")
    press(page, "Cancel")
    page.get_by_role("link", name="All experiments").click()
    page.get_by_role("link", name="A headline").click()  # The read key has shown this page.
    sign_in(page, admin)
    expect(field(page, "Arms")).to_be_visible()
