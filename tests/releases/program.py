"""A user's program, written against the first release. Never adapt it to later code.

    python program.py URL FOLDER

It runs a newspaper's headline test, judges policies on an old log and simulates others, and prints
what it saw as JSON. Each request leaves the service one arm to draw, so that the output is fixed.
"""

import asyncio
import csv
import json
import os
import re
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

import httpx

from propense import (
    AsyncClient,
    Choice,
    Client,
    Evaluation,
    PropenseError,
    ServiceError,
    Visits,
    evaluate,
    evaluation_page,
)

ARMS = ["plain", "bold", "question"]
ADMIN_KEY, DECIDE_KEY = os.environ["PROPENSE_ADMIN_KEYS"], os.environ["PROPENSE_DECIDE_KEYS"]


def command(line, status=0):
    program, *arguments = line.split()
    program = Path(sys.executable).with_name(program)
    result = subprocess.run([program, *arguments, "--json"], capture_output=True, text=True)
    assert result.returncode == status, result
    return json.loads(result.stdout)


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ServiceError as error:
        return [error.status, error.code, str(error)]
    except PropenseError as error:
        return [type(error).__name__, str(error)]
    raise AssertionError(f"{call} was not refused")


def all_but(arm):
    return [other for other in ARMS if other != arm]


def told(choice: Choice):
    return [choice.arm, choice.propensity, choice.version, choice.fell_back]


def undated(versions):
    return [version | {"created_at": None} for version in versions]


def serve_visitors(url):
    with Client(url, ADMIN_KEY) as admin, Client(url, api_key=DECIDE_KEY, deadline_s=60) as site:
        arms = ["plain", {"id": "bold", "features": {"words": 4}}, "question"]
        counts = {"plain": {"pulls": 50, "reward_sum": 9}}
        yield admin.put_experiment("headline", if_version=0, arms=arms, initial_counts=counts)
        for visit in range(12):
            arm, context = ARMS[visit % 3], {"device": "ios", "age": 20 + visit}
            choice = site.choose("headline", context=context, exclude=all_but(arm))
            yield told(choice)
            if visit % 4:
                yield [site.reward(choice, visit / 12), site.reward(choice.decision_id, 0)]
        yield told(site.choose("missing", fallback="plain"))
        yield site.reward(site.choose("missing", fallback="plain"))
        yield refusal(site.choose, "headline", exclude=ARMS)
        yield refusal(site.reward, choice, 7)
        yield refusal(site.experiments)
        yield admin.experiment("headline")


async def serve_a_returning_visitor(url):
    async with AsyncClient(url, ADMIN_KEY, 60) as client:
        first = await client.choose("headline", arms=["breaking"], key="user-17")
        again = await client.choose("headline", arms=["breaking"], key="user-17")
        status = await client.reward(again, 0.5)
        return [told(first), first == again, status, await client.experiments()]


def call_over_http(url):
    with httpx.Client(base_url=url, headers={"x-api-key": ADMIN_KEY}, timeout=60) as http:
        visitor = {"experiment": "headline", "key": "request-1"}
        for reply in (
            http.post("/choose", json=visitor | {"arms": [{"id": "bold"}]}),
            http.post("/reward", json=visitor),
            http.post("/reward", json=visitor | {"key": "request-2"}),
            http.post("/choose", json=visitor | {"colour": "red"}),
            http.patch("/experiments/headline", json={"floor": 0.1}, headers={"if-match": '"1"'}),
            http.patch("/experiments/headline", json={"floor": 0.2}, headers={"if-match": '"1"'}),
            http.get("/models/missing"),
            http.get("/readyz"),
        ):
            yield [reply.status_code, reply.headers.get("etag"), reply.json() | {"decision_id": 0}]


def roll_out(url):
    with Client(url, ADMIN_KEY) as admin:
        yield refusal(admin.promote, "headline")
        challenger = {"policy": {"type": "softmax", "temperature": 0.2}, "share": 0.25}
        yield admin.update_experiment("headline", challenger=challenger)
        yield admin.promote("headline", if_version=3)
        yield admin.rollback("headline", 2)
        remote = f"--url {url} --key {ADMIN_KEY}"
        yield command(f"propense experiments challenge headline ucb:c=2 --share 0.2 {remote}")
        yield command(f"propense experiments rollback headline --to 4 --if-version 6 {remote}")
        yield command(f"propense experiments create sport --arm a --policy linucb {remote}")
        yield undated(admin.versions("headline", before=7, limit=5))
        admin.delete_experiment("sport")
        yield [admin.experiments(), admin.models(), refusal(admin.experiment, "sport")]


def bold_on_phones(visits: Visits):
    assert len(visits) == len(visits.arm_features)
    return [
        [arm == ("bold" if context["device"] == "ios" else "plain") for arm in arms]
        for context, arms in zip(visits.contexts, visits.arms, strict=True)
    ]


def write_old_log():
    random = Random(1)
    with Path("old.csv").open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["shown", "propensity", "click", "device"])
        for _ in range(1500):
            device = random.choice(["ios", "web"])
            [(arm, propensity)] = random.choices(
                list(zip(ARMS, (0.5, 0.3, 0.2), strict=True)), (5, 3, 2)
            )
            rate = 0.7 if (arm, device) == ("bold", "ios") else 0.2
            log.writerow([arm, propensity, int(random.random() < rate), device])


def judge_policies():
    write_old_log()
    terms = {"columns": {"arm": "shown", "reward": "click"}, "context": ["device"]}
    specs = ["logged", "uniform", "always:bold", "thompson", "linucb:floor=0.1", bold_on_phones]
    result: Evaluation = evaluate("old.csv", specs, by="device", clip=4, confidence=0.9, **terms)
    yield result.to_dict()
    yield [[p.verdict, p.lift.low, p.estimates["ips"].value] for p in result.policies]
    page = re.sub(r"(?s)<(svg|style).*?</\1>", "", evaluation_page(result))
    yield dict.fromkeys(map(str.strip, re.split(r"<[^>]*>", page)), "is on the page")
    [replayed] = evaluate("old.csv", "epsilon_greedy", replay=True, seed=3, **terms).policies
    # The first release gave every replay weights of 1, which was wrong.
    yield asdict(replace(replayed, diagnostics=None, weights=[]))
    yield refusal(evaluate, "old.csv", "ucb:c=high", **terms)
    yield refusal(evaluate, "missing.csv", "uniform")


def simulate():
    specs = ["thompson", "ucb:c=2", "softmax:half_life_s=50", "epsilon_greedy", "linucb"]
    policies = " ".join(f"--policy {spec}" for spec in specs)
    yield command(
        f"propense simulate {policies} --means 0.1,0.5,0.3 --means-after 0.6,0.2,0.3 "
        "--horizon 200 --runs 2 --seed 5 --floor 0.1 --delay 4"
    )
    yield command(
        "propense simulate --policy lints --policy squarecb:half_life_s=100 --dataset old.csv "
        "--label shown --horizon 200 --runs 1 --seed 6 --floor 0.05 --delay 2"
    )
    yield command(
        "evaluate-logs old.csv --column arm=shown --column reward=click --context device "
        "--policy weights:plain=0.3,bold=0.7 --policy always:question --require better",
        status=3,
    )


def main(url, folder):
    os.chdir(folder)
    seen = {
        "visitors": list(serve_visitors(url)),
        "returning visitor": asyncio.run(serve_a_returning_visitor(url)),
        "http": list(call_over_http(url)),
        "rollout": list(roll_out(url)),
        "evaluation": list(judge_policies()),
        "simulation": list(simulate()),
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
