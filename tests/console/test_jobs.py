"""Each of the four jobs, from an empty service to a verdict, with the console's own code."""

import sys

import pytest
from playwright.sync_api import expect

from harness.browser import MARKUP, field, press, region, sign_in, unfold, visit
from harness.processes import ADMIN_KEY, DECIDE_KEY, KEYS, eventually
from harness.traffic import send_batches
from tests.support.events import send
from tests.support.shelves import past_purchases, preview, products, put_items, taste_of
from tests.support.typescript import run_in

RUNNERS = {
    "curl": ["bash", "-e", "-c"],
    "Python": [sys.executable, "-c"],
    "TypeScript": ["node", "--input-type=module", "-e"],
}
WINDOW = "3 seconds"


@pytest.fixture
def empty(page, start_service):
    service = start_service(**KEYS)
    page.goto(service.url)
    sign_in(page, ADMIN_KEY)
    expect(page.get_by_text("No experiments yet")).to_be_visible()
    return service


def create(page, answers):
    for label, text in {"Name": "job", **answers}.items():
        field(page, label).fill(text)
    press(page, "Create")
    expect(page.get_by_label("First decision")).to_contain_text("Waiting")


def run_the_code(page, app, service, name="job"):
    """Copies each language's code and runs it. Each must make a decision, and reward it."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    expect(page.get_by_label("Code")).to_contain_text(name)
    for done, (language, runner) in enumerate(RUNNERS.items(), 1):
        press(page, language)
        press(page, "Copy")
        expect(page.get_by_text("Copied.")).to_be_visible()
        code = page.evaluate("navigator.clipboard.readText()")
        run_in(app, *runner, code, PROPENSE_KEY=DECIDE_KEY, no_proxy="*")
        eventually(lambda done=done: service.get(name)["rewards"] == done)
        assert service.get(name)["decisions"] == done


def connect(page, app, service):
    run_the_code(page, app, service)
    for step in ("First decision", "First reward"):
        expect(page.get_by_label(step)).to_contain_text("Arrived")


def serve_until_proved(page, service, serve, users):
    """`serve` gets new users, a batch at a time, until the gain over the holdout is proved."""

    def is_proved():
        start = service.get("job")["decisions"]
        serve([f"user-{number}" for number in range(start, start + users)])
        return (service.get("job")["holdout"] or {}).get("verdict") == "better"

    eventually(is_proved, within=120)
    expect(region(page, "Is it working?")).to_contain_text("It beats its holdout")
    figures = region(page, "Holdout").locator("dt")
    expect(figures).to_have_text(["Gain for each user", "In percent", "In total", "95% interval"])


def test_a_headline(page, app, empty):
    best = f'It\'s "the" $(best) \\ {MARKUP}'
    page.get_by_role("link", name="A headline").click()
    arms = "\n".join([best, *"abcde"])
    create(
        page, {"Arms": arms, "How many are shown at once": "2", "How long a click may take": WINDOW}
    )
    connect(page, app, empty)
    empty.refusal("job", slots=7)
    expect(region(page, "Connect")).to_contain_text("1 request lately refused, as “slots")

    def serve(users):
        requests = [{"unit": user, "slots": 2} for user in users]
        send_batches(empty, "job", requests, lambda _, arm, __: [{"arm": arm}] * (arm == best))

    serve_until_proved(page, empty, serve, 200)


def test_an_offer_with_revenue(page, app, empty):
    page.get_by_role("link", name="An offer with revenue").click()
    answers = {"The most that one user spends": "500", "How long a purchase may take": WINDOW}
    create(page, {"Arms": "full price\ntrial", **answers})
    connect(page, app, empty)

    def serve(users):
        told = empty.choose_many("job", [{"unit": user} for user in users])
        prices = (
            {"trial": 60, "full price": 20}[one["arm"]] + at % 7 for at, one in enumerate(told)
        )
        send(
            empty,
            *(
                {"unit": u, "name": "purchase", "value": p}
                for u, p in zip(users, prices, strict=True)
            ),
        )

    serve_until_proved(page, empty, serve, 200)


def test_a_shelf_from_a_spreadsheet(page, app, empty, tmp_path):
    rows = [f"{one['id']};{one['features']['category']};4,5" for one in products()]
    (file := tmp_path / "products.csv").write_text(
        "\n".join(["Our range", "SKU;Category;Price", *rows])
    )
    page.get_by_role("link", name="A shelf from a catalogue").click()
    page.get_by_role("link", name="Load a catalogue").click()
    field(page, "Name of the catalogue").fill("products")
    field(page, "File").set_input_files(file)
    field(page, "Column of ids").fill("sku")
    press(page, "Check the file")
    press(page, "Load 600 items")
    page.get_by_role("link", name="New shelf").click()
    create(page, {"How long it may take": WINDOW})
    connect(page, app, empty)

    def serve(users):
        told = empty.choose_many("job", [{"unit": user, "slots": 5} for user in users])
        shown = (
            (user, slot["arm"])
            for user, one in zip(users, told, strict=True)
            for slot in one["slots"]
        )
        send(
            empty,
            *(
                {"unit": u, "name": "click", "item": i}
                for u, i in shown
                if i.startswith(taste_of(u))
            ),
        )

    def with_pasts(users):
        pasts = past_purchases("user", len(users), each=3)
        first = int(users[0].removeprefix("user-")) // 6 * 6 + 6  # so that each keeps its taste
        named = [(f"user-{first + int(user[5:])}", item) for user, item in pasts]
        send(empty, *({"unit": user, "name": "purchase", "item": item} for user, item in named))
        serve(list(dict(named)))

    serve_until_proved(page, empty, with_pasts, 120)
    eventually(lambda: "neighbours" in preview(empty, "job", unit="user-6")[0]["found_by"])
    page.get_by_role("link", name="catalogue products").click()
    # The page that is being left has a field of this name too.
    expect(region(page, "Preview a shelf")).to_be_visible()
    field(page, "Unit").fill("user-6")
    press(page, "Preview")
    shelf = region(page, "Preview a shelf").locator("tbody tr")
    expect(shelf).to_have_count(5)
    personal = shelf.filter(has_text="Category: tea · Price: 4.5Others with the same items")
    expect(personal.first).to_be_visible()


def test_routing_by_text(page, app, empty):
    page.get_by_role("link", name="New experiment").click()
    page.get_by_label("Routing by text").check()
    create(page, {"Arms": "large\nsmall", "How long a result may take": WINDOW})
    connect(page, app, empty)
    texts = {
        "large": "Prove that this sum of primes diverges",
        "small": "What time do you open today",
    }

    def serve(users):
        asked = ("large" if at % 4 == 0 else "small" for at in range(len(users)))
        requests = [
            {"unit": u, "context": {"text": f"{texts[kind]}, {u}?"}}
            for u, kind in zip(users, asked, strict=True)
        ]

        def quality(request, arm, random):
            return [
                {
                    "reward": 0.8 * request["context"]["text"].startswith(texts[arm])
                    - random.random() / 9
                }
            ]

        send_batches(empty, "job", requests, quality)

    serve_until_proved(page, empty, serve, 200)


@pytest.mark.parametrize(
    "config",
    [
        {"arms": ["it's", 'a "b"', "c"], "mode": "shadow", "notes": {"slots": 2}},
        {"policy": {"type": "scores"}, "reward_range": [-5, 5]},
        {
            "catalogue": True,
            "mode": "shadow",
            "reward_events": {"it's bought": 0.5},
            "reward_range": [0, 9],
        },
    ],
    ids=["slots in shadow mode", "scores", "a catalogue in shadow mode"],
)
def test_the_code_has_the_fields_that_the_settings_need(page, app, service, name, config):
    if "catalogue" in config:
        put_items(service, name, [{"id": f'"arm":"$x\\{n}'} for n in range(6)])
        config = config | {"catalogue": name}
    service.put(name, **config)
    visit(page, service, name)
    run_the_code(page, app, service, name)
    page.reload()
    unfold(page, "Connect your app")
    expect(page.get_by_label("Code")).not_to_contain_text("PROPENSE_KEY")


def test_a_job_says_what_it_lacks_and_opens_into_all_the_settings(page, service, name):
    page.goto(f"{service.url}/#/new/offer")
    field(page, "Name").fill(name)
    field(page, "Arms").fill("none\nhalf")
    press(page, "Create")
    expect(field(page, "The most that one user spends")).to_be_focused()
    field(page, "The most that one user spends").fill("300")
    press(page, "Show all settings")
    expect(field(page, "Highest reward")).to_have_value("300")
    field(page, "Held out").fill("20%")
    press(page, "Create")
    expect(page.get_by_text("20% of the users always get “none”")).to_be_visible()
    assert (page.questions, service.get(name)["config"]["sticky_s"]) == ([], 7 * 86_400)
