"""The manual's how-to pages, followed against a running service."""

import json
import math
import shutil
import subprocess
import sys
import time
import tomllib
from heapq import heappop, heappush
from random import Random

from harness.processes import ADMIN_KEY, BIN, DECIDE_KEY, KEYS, RedisServer, eventually
from harness.traffic import log_rows, send_visitors, wait_for_rows
from tests.support.docs import EXAMPLE, code_blocks, examples, run_example
from tests.support.shelves import past_purchases, preview, products, taste_of

SHELL = ["bash", "-e"]


def test_wiring_in_an_app(start_service):
    service = start_service("--config", EXAMPLE, **KEYS)
    for language, interpreter in (("python", [sys.executable]), ("sh", SHELL)):
        for program in examples("docs/client.md", language, service):
            patient = program.replace("deadline_s=0.5", "deadline_s=30")  # on a busy machine
            run_example(interpreter, patient, service, PROPENSE_KEY=DECIDE_KEY)
    assert sum(arm["reward_sum"] for arm in service.arms("headline").values()) == 2.5


def test_rolling_out_a_change(start_service):
    service = start_service()
    rates = {"plain": 0.05, "question": 0.05, "bold": 0.9}
    service.put("headline", arms=list(rates), policy={"type": "uniform"}, reward_window_s=2)
    challenge, promote, go_back, add_counts, shadow, block = examples(
        "docs/rollouts.md", "sh", service
    )

    run_example(SHELL, challenge.replace("0.1", "0.5"), service)
    for rows in (400, 1600):
        send_visitors(service.url, "headline", rates, rows - service.get("headline")["decisions"])
        wait_for_rows(service.logs, "headline", rows)
    assert "version 3: linucb" in run_example(SHELL, promote, service)
    assert "version 4: uniform" in run_example(SHELL, go_back, service)
    before = service.arms("headline")["bold"]["pulls"]
    run_example(SHELL, add_counts, service)
    assert service.arms("headline")["bold"]["pulls"] == before + 5000
    assert '"source":"baseline"' in run_example(SHELL, shadow, service)
    version = service.get("headline")["version"]
    run_example(SHELL, block, service)
    assert service.get("headline")["version"] == version + 2


def test_live_verdicts(start_service, tmp_path):
    service, rates = start_service(), {"plain": 0.05, "question": 0.05, "bold": 0.9}
    service.put("headline", arms=list(rates), policy={"type": "uniform"}, reward_window_s=2)
    plan, watch, promote = examples("docs/verdicts.md", "sh", service)
    assert "106,000" in run_example(SHELL, plan, service)
    assert "undecided" in run_example(SHELL, watch, service)
    for rows in (400, 1200):
        send_visitors(service.url, "headline", rates, rows - service.get("headline")["decisions"])
        wait_for_rows(service.logs, "headline", rows)
    eventually(lambda: 'verdict="better"} 1' in service.http.get("/metrics").text)
    assert "version 3: linucb" in run_example(SHELL, promote, service)


def test_moving_from_personalizer(start_service, tmp_path):
    page = "docs/personalizer.md"
    [keys] = code_blocks(page, "toml")
    (keys_file := tmp_path / "keys.toml").write_text(keys)
    service = start_service("--keys-file", keys_file, **KEYS)
    actions = [{"_tag": arm, "j": [{"hot": arm == "tea"}]} for arm in ("cola", "tea")]
    event = {"_label_probability": 0.5, "c": {"_multi": actions}}
    events = [
        event | {"EventId": str(n), "_labelIndex": n % 2, "_label_cost": -(n % 2)}
        for n in range(200)
    ]
    (old_logs := service.data_dir.parent / "personalizer-logs").mkdir()
    (old_logs / "01_0.json").write_text("\n".join(map(json.dumps, events)))
    settings = {"PROPENSE_KEY": ADMIN_KEY, "SHOP_KEY": tomllib.loads(keys)["keys"]["shop"]["key"]}

    def run(step):
        return run_example(SHELL, step, service, **settings)

    make, teach, rank = examples(page, "sh", service)
    assert json.loads(run(make))["rewardAggregation"] == "sum"
    assert "learned from 200 rows" in run(teach)
    eventually(lambda: '"id":"tea","probability":0.9' in run(rank))


def test_an_openfeature_flag(start_service):
    service, page = start_service("--config", EXAMPLE, **KEYS), "docs/openfeature.md"
    [program], [shown] = examples(page, "sh", service), code_blocks(page, "json")
    reply = json.loads(run_example(SHELL, program, service, PROPENSE_KEY=DECIDE_KEY))
    shown = json.loads(shown)
    assert (reply.keys(), reply["metadata"].keys()) == (shown.keys(), shown["metadata"].keys())


def follow(page, service):
    """The lines that a page's program prints."""
    [program] = examples(f"docs/how-to/{page}.md", "python", service)
    patient = program.replace("deadline_s=0.5", "deadline_s=30")
    return run_example([sys.executable], patient, service).splitlines()


def test_a_home_page(service):
    filled = dict(map(str.split, follow("home-page", service)))
    assert (filled["right"], len(set(filled.values()))) == ("appeal", 3)
    assert filled["hero"] != "quiz"
    assert service.arms("home")[filled["left"]]["reward_sum"] == 1
    assert service.get("card")["decisions"] == 1


def test_events(start_service):
    service = start_service()
    run_example(SHELL, examples("docs/events.md", "sh", service)[0], service)
    eventually(lambda: sum(arm["reward_sum"] for arm in service.arms("offer").values()) == 39.9)


def test_a_paywall_earns_the_truth_within_its_interval(start_service):
    """A day lasts a fifth of a second here."""
    service, app, random, day_s = start_service("--workers", 2), {}, Random(0), 0.2
    [program] = examples("docs/how-to/paywall.md", "python", service)
    exec(program.replace("86_400", str(day_s)), app)
    rates, prices = {"full": 0.2, "trial": 0.6, "half": 0.9}, {"full": 60, "trial": 60, "half": 50}
    offers, later, refunded = [], [], 0.2

    def send_what_is_due(until):
        while later and later[0][0] <= until:
            due, *event = heappop(later)
            time.sleep(max(due - time.monotonic(), 0))
            app["on_billing"](*event)

    with app["propense"]:
        for number in range(900):
            visitor, user = f"anon-{number}", f"user-{number}"
            offers.append(arm := app["offer_for"](visitor, random.choice(["phone", "desk"])))
            buys = random.random() < rates[arm]
            if buys or random.random() < 0.1:
                app["on_login"](user, visitor)
                assert number % 5 or app["offer_for"](user, "desk") == arm
            for kind, days in [("purchase", 7), ("refund", 21)][
                : buys + buys * (random.random() < refunded)
            ]:
                heappush(later, (time.monotonic() + days * day_s, kind, user, prices[arm], user))
            send_what_is_due(time.monotonic())
        send_what_is_due(math.inf)
        wait_for_rows(service.logs, "paywall", service.get("paywall")["decisions"])
        eventually(lambda: service.get("paywall")["holdout"]["units"] == len(offers) + 1)
        gain = app["gain_for_each_user"]()

    drawn = [row["arm"] for row in log_rows(service.logs, "paywall") if row["source"] == "drawn"]
    worth = {arm: rates[arm] * prices[arm] * (1 - refunded) for arm in rates}
    assert 0 < gain["low"] < sum(map(worth.get, drawn)) / len(drawn) - worth["full"] < gain["high"]
    assert drawn.count("half") < 0.1 * len(drawn) + 4 * (0.09 * len(drawn)) ** 0.5
    for counts in service.get("paywall")["events"].values():
        assert counts["matched"] == sum(counts.values()) > 0


def test_a_shop_goes_from_two_files_to_a_verdict_against_popularity(start_service, tmp_path):
    service, page, app, random = start_service(), "docs/how-to/shelf.md", {}, Random(0)
    products_csv, orders_csv = code_blocks(page, "csv")
    rows = [f"{one['id']},Some {one['id']},{one['features']['category']},2" for one in products()]
    (tmp_path / "products.csv").write_text("\n".join([products_csv.split()[0], *rows]))
    rows = [f"{user},purchase,{item},2026-03-02 14:05" for user, item in past_purchases("user")]
    (tmp_path / "orders.csv").write_text("\n".join([orders_csv.split()[0], *rows]))
    load, show = examples(page, "sh", service)
    run_example(SHELL, load.replace("3600", "2"), service)
    eventually(lambda: "neighbours" in preview(service, "shelf", unit="user-0")[0]["found_by"])
    exec(examples(page, "python", service)[0], app)

    with app["propense"]:
        app["on_sold_out"]("tea-0")
        assert {arm[:4] for arm in app["shelf_for"]("user-0", "wine")} == {"wine"}
        for user in (f"user-{n}" for n in range(240)):
            for item in app["shelf_for"](user):
                assert item != "tea-0"
                if item.startswith(taste_of(user)) and random.random() < 0.7:
                    app["on_purchase"](user, item)
    eventually(lambda: (service.get("shelf")["holdout"] or {}).get("units") == 240)
    assert service.get("shelf")["holdout"]["gain"]["low"] > 0
    assert "Against the holdout it is better" in run_example(SHELL, show, service)


def test_a_mailing_that_is_run_twice(service):
    assert follow("mailing", service) == follow("mailing", service) == ["0 fell back"]
    assert (service.get("subject")["decisions"], service.get("subject")["rewards"]) == (2500, 40)


def test_routing_between_language_models(service):
    assert follow("language-models", service) == ["small", "large"]
    assert service.get("router")["rewards"] == 2


def test_a_restored_backup_repeats_no_row(start_service, redis_server, tmp_path):
    def archive(redis, rows):
        options = ["--redis-url", redis.url, "--logs", logs, "--archive-interval", "0.2"]
        with subprocess.Popen([BIN / "propense", "archive", *options]) as archiver:
            try:
                wait_for_rows(logs, "headline", rows)
                eventually(lambda: not redis.client.keys("*:open:*"))
            finally:
                archiver.terminate()

    logs, restored_folder = tmp_path / "logs", tmp_path / "restored"
    service = start_service("--redis-url", redis_server.url)
    service.put("headline", arms=["a", "b"], reward_window_s=1)
    told = [service.choose("headline") for _ in range(5)]
    redis_server.client.save()
    restored_folder.mkdir()
    shutil.copy(tmp_path / "redis" / "dump.rdb", restored_folder)
    told += [service.choose("headline") for _ in range(3)]
    archive(redis_server, 8)

    restored = RedisServer(restored_folder, "--appendonly", "no")
    try:
        restored.client.config_set("appendonly", "yes")
        service = start_service("--redis-url", restored.url, folder=restored_folder)
        assert service.get("headline")["decisions"] == 5
        told.append(service.choose("headline"))
        archive(restored, 9)
    finally:
        restored.kill()
    logged = [row["decision_id"] for row in log_rows(logs, "headline")]
    assert sorted(logged) == sorted(decision["decision_id"] for decision in told)
