"""Creating and changing experiments in the console, also when others get in the way."""

import pytest
from playwright.sync_api import expect

from harness.browser import cell, field, press, refused, region, saved, sign_in, visit
from harness.processes import eventually, keys_file
from propense.domain.experiment import ExperimentConfig
from tests.support.shelves import put_items

TRIAL = {"arms": ["a", "b"], "challenger": {"policy": {"type": "ucb"}}}


def lose_replies(page, method):
    """Such requests reach the service, and their replies do not reach the page."""

    def cut(route):
        if route.request.method != method:
            return route.fallback()
        route.fetch()
        return route.abort()

    page.route("**/experiments/**", cut)


def freeze(page):
    """Stops a page's refreshes, so that it goes stale."""
    page.evaluate("Object.defineProperty(document, 'hidden', {get: () => true})")


def test_errors_stand_beside_their_fields(page, service, name):
    page.goto(f"{service.url}/#/new/custom")
    for label, text in {"Name": name, "Arms": "a\na", "Reward window": "0", "alpha": "-1"}.items():
        field(page, label).fill(text)
    press(page, "Create")
    for label, complaint in {"Arms": "more than once", "Reward window": "1", "alpha": "0"}.items():
        refused(page, label, complaint)
    expect(field(page, "Arms")).to_be_focused()

    service.put(name, arms=["theirs"])
    for label, text in {"Arms": "a", "Reward window": "", "alpha": ""}.items():
        field(page, label).fill(text)
    press(page, "Create")
    refused(page, "Name", "already exists")
    assert service.get(name)["config"]["arms"] == ["theirs"]


def test_no_experiment_is_half_made(page, service, name):
    page.goto(f"{service.url}/#/new/custom")
    field(page, "Name").fill(name)
    page.keyboard.press("Enter")
    expect(field(page, "Arms")).to_be_focused()
    press(page, "Create")
    refused(page, "Arms", "Give some arms")
    for typed in (
        '{"id": "a", "features": {"x": 1}',
        "{id: 'a'}",
        '{\n  "id": "a"\n  "features": {}\n}',
        '["a", "b"',
        'a\n"id": "b"}',
        '{"name": "a"}',
    ):
        field(page, "Arms").fill(typed)
        press(page, "Create")
        refused(page, "Arms", "looks like JSON")
    assert service.http.get(f"/experiments/{name}").status_code == 404

    field(page, "Arms").fill("")
    field(page, "Every request brings its own arms").check()
    press(page, "Create")
    assert saved(page, service, name, 1)["arms"] == []
    visit(page, service, name, "/edit")
    field(page, "Every request brings its own arms").uncheck()
    field(page, "Arms").fill('[\n  {"id": "a",\n   "features": {"x": 1}},\n  "Hi {name}"\n]')
    press(page, "Save")
    assert saved(page, service, name, 2)["arms"] == [{"id": "a", "features": {"x": 1}}, "Hi {name}"]


def test_every_setting_can_be_edited_as_people_write_it(page, service, name):
    before = service.put(name, arms=["a"])["config"]
    visit(page, service, name, "/edit")
    for label, text, complaint in (
        ("Floor", "20", "such as 20%"),
        ("Floor", "0,2", "a point for decimals"),
        ("Reward window", "2 months", "Give a time"),
    ):
        field(page, label).fill(text)
        press(page, "Save")
        refused(page, label, complaint)
        field(page, label).fill("")
    for summary in page.locator("summary").all():
        summary.click()
    press(page, "Add a metric")
    for label, option in {
        "Policy": "auto",
        "Mode": "shadow",
        "Read each unit's past": "false",
        "Of several rewards": "sum",
        "Challenger": "linucb",
        "Method of the verdict": "asymptotic",
        "It is better if": "lower",
        "Of several values": "max",
        "The holdout's policy": "fixed",
    }.items():
        field(page, label).select_option(option)
    for label, text in {
        "Arms": "a\nb",
        "Floor": "7%",
        "Reward window": "2 days",
        "Default reward": "−1",
        "Lowest reward": "-1",
        "Share": "20 %",
        "Run for at least": "2 days",
        "Metric": "refund",
        "Margin": "2",
        "Its window": "90 days",
        "Its events": '{"refund": 1}',
        "Events that are rewards": '{"purchase": 1}',
        "Caps": '{"b": {"count": 9}}',
        "Highest value": "500",
        "A unit keeps its arm for": "1h 30min",
        "Most sticky units": "1000",
        "arm": "a",
        "Held out": ".1",
        "Salt": "all",
        "Half-life": "1.5 Weeks",
        "Forget arms after": "90",
        "Initial counts": '{"a": {"pulls": 9, "reward_sum": 1}}',
        "Blocked arms": "b",
        "Notes": '{"owner": "growth"}',
    }.items():
        field(page, label).fill(text)
    for label in ("Clip a reward outside the range", "Automatic", "Guardrail"):
        field(page, label).check()
    press(page, "Save")

    config = saved(page, service, name, 2)
    changed = {key for key in config if config[key] != before[key]}
    assert changed == set(ExperimentConfig.model_fields) - {"catalogue", "exclude_after"}
    times = [
        config[f"{key}_s"] for key in ("reward_window", "sticky", "half_life", "forget_arms_after")
    ]
    assert (config["floor"], times) == (0.07, [172_800, 5400, 907_200, 90])
    assert config["metrics"] == {
        "refund": {"range": [0, 500], "better": "lower", "guardrail": True, "aggregation": "max"}
        | {"margin": 2, "window_s": 90 * 86_400, "events": {"refund": 1}}
    }
    assert config["challenger"]["min_duration_s"] == 172_800
    assert [config["challenger"][key] for key in ("share", "automatic", "method")] == [
        0.2,
        True,
        "asymptotic",
    ]
    assert (config["holdout"]["share"], config["holdout"]["policy"]["arm"]) == (0.1, "a")

    visit(page, service, name, "/edit")
    expect(field(page, "Reward window")).to_have_value("2 days")
    press(page, "Save")
    assert saved(page, service, name, 2) == config


def test_a_catalogue_can_take_the_place_of_the_arms(page, service, name):
    put_items(service, name, [{"id": "tea"}])
    service.put(name, arms=["a"])
    visit(page, service, name, "/edit")
    page.locator("summary", has_text="Catalogue").click()
    typed = {"Arms": "", "Or a catalogue": name, "Events that bar an item": "purchase"}
    for label, text in typed.items():
        field(page, label).fill(text)
    press(page, "Save")
    config = saved(page, service, name, 2)
    assert (config["catalogue"], config["exclude_after"]) == (name, ["purchase"])


def test_two_people_s_changes_are_both_shown_and_both_kept(page, service, name):
    arms = [" padded ", "two\nlines", "{brace", {"id": "b", "features": {"topic": "arts"}}]
    challenger = {"policy": {"type": "ucb"}, "share": 1 / 3}
    service.put(name, arms=arms, challenger=challenger)
    visit(page, service, name, "/edit")
    field(page, "Floor").fill("0.2")
    field(page, "Automatic").check()
    field(page, "Arms").fill(field(page, "Arms").input_value() + "\nmine")
    theirs = {"arms": [*arms[1:], "theirs"], "challenger": challenger | {"share": 2 / 3}}
    service.put(name, **theirs, reward_window_s=99)
    press(page, "Save")
    expect(region(page, "Their changes")).to_contain_text("10 minutes99 seconds")
    expect(region(page, "Your changes")).to_contain_text("floor5%20%")
    expect(field(page, "Reward window")).to_have_value("99 seconds")
    assert service.get(name)["version"] == 2

    service.http.patch(f"/experiments/{name}", json={"floor": 0.3})
    press(page, "Save")
    expect(page.get_by_text("You both changed floor")).to_be_visible()
    field(page, "Replace their floor with mine").check()
    press(page, "Save")
    config = saved(page, service, name, 4)
    assert (config["floor"], config["reward_window_s"]) == (0.2, 99)
    assert (config["challenger"]["share"], config["challenger"]["automatic"]) == (2 / 3, True)
    assert config["arms"] == [*arms[1:], "theirs", "mine"]


@pytest.mark.parametrize("button", ["Promote", "End trial", "Delete", "Roll back to version 1"])
def test_a_stale_page_changes_nothing_and_says_so(page, service, name, button):
    service.put(name, arms=["a"])
    service.put(name, **TRIAL)
    visit(page, service, name)
    expect(page.get_by_role("button", name="Roll back to version 1")).to_be_visible()
    freeze(page)
    service.http.patch(f"/experiments/{name}", json={"floor": 0.3})
    press(page, button)
    expect(page.get_by_role("alert")).to_contain_text(
        "Nothing was changed: someone else has made version 3"
    )
    assert saved(page, service, name, 3)["challenger"]
    expect(page.locator(".notice.good")).to_be_hidden()


def test_a_lost_reply_is_blamed_on_nobody(page, service, name):
    page.goto(f"{service.url}/#/new/custom")
    field(page, "Name").fill(name)
    field(page, "Arms").fill("a\nb")
    for method in ("PUT", "PATCH", "POST"):
        lose_replies(page, method)
    press(page, "Create")
    saved(page, service, name, 1)

    # Here even the question of what happened gets no answer at first.
    page.get_by_role("link", name="Edit").click()
    field(page, "Challenger").select_option("linucb")
    page.route(
        "**/experiments/*",
        lambda one: one.abort() if one.request.method == "GET" else one.fallback(),
        times=2,
    )
    press(page, "Save")
    expect(page.get_by_text("may or may not have been made")).to_be_visible()
    page.unroute("**/experiments/*")
    press(page, "Save")
    saved(page, service, name, 2)

    press(page, "Promote")
    expect(page.get_by_text("Promoted linucb. This is version 3.")).to_be_visible()


def test_a_save_that_was_not_confirmed_can_be_taken_back(page, service, name):
    arms = [{"id": "a", "features": {"sku": 2**53 + 1}}]
    service.put(name, arms=arms)
    visit(page, service, name, "/edit")
    field(page, "Floor").fill("90%")
    lose_replies(page, "PATCH")
    lose_replies(page, "GET")
    press(page, "Save")
    expect(page.get_by_text("may or may not have been made")).to_be_visible()
    page.unroute_all()
    field(page, "Floor").fill("5%")
    field(page, "Arms").fill(field(page, "Arms").input_value() + "\nb")
    press(page, "Save")
    config = saved(page, service, name, 3)
    assert (config["floor"], config["arms"]) == (0.05, [*arms, "b"])


def test_versions_have_values_and_like_policies_their_differences(page, service, name):
    greedy = {"type": "epsilon_greedy", "epsilon": 0.1}
    service.put(name, arms=["a", "b"], policy=greedy)
    challenger = {"policy": greedy | {"epsilon": 0.3}}
    service.put(name, arms=["a", "c"], policy=greedy, challenger=challenger, reward_window_s=7200)
    visit(page, service, name)
    expect(region(page, "Trial")).to_contain_text("Challenger: epsilon_greedy (epsilon 0.3) at 10%")
    expect(region(page, "Trial")).to_contain_text("Against epsilon_greedy (epsilon 0.1)")
    rows = region(page, "Versions").locator("tbody tr")
    expect(rows.filter(has_text="reward_window_s").locator("td")).to_have_text(
        ["10 minutes", "2 hours"]
    )
    expect(cell(rows.filter(has_text="arms, removed"), "Before")).to_have_text("b")
    press(page, "Promote")
    expect(rows.filter(has_text="policy.epsilon").locator("td")).to_have_text(["0.1", "0.3"])


def test_a_key_that_was_replaced_is_asked_for_and_the_form_kept(page, start_service, tmp_path):
    old, new, reader = "o" * 16, "n" * 16, "r" * 16
    file = keys_file(tmp_path / "keys.toml", {"ops": (old, "admin")})
    service = start_service("--keys-file", file)
    service.http.headers["x-api-key"] = old
    service.put("e", arms=["a"])
    visit(page, service, "e", "/edit")
    sign_in(page, old)
    field(page, "Floor").fill("30%")
    keys_file(file, {"ops": (new, "admin"), "viewer": (reader, "read")})
    service.http.headers["x-api-key"] = new
    eventually(lambda: service.http.get("/experiments").is_success)

    press(page, "Save")
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    expect(field(page, "Floor")).to_have_value("30%")
    press(page, "Save")
    sign_in(page, reader)
    expect(page.get_by_text("a read key is not enough")).to_be_visible()
    sign_in(page, new)
    assert saved(page, service, "e", 2)["floor"] == 0.3

    keys_file(file, {"ops": (old, "admin")})
    expect(page.get_by_role("dialog")).to_contain_text("does not know that key")


def test_a_policy_s_text_can_be_edited(page, service, name):
    service.put(name, policy={"type": "scores"})
    visit(page, service, name, "/edit")
    field(page, "field").fill("new_score")
    press(page, "Save")
    assert saved(page, service, name, 2)["policy"]["field"] == "new_score"
