"""Concurrent visitors over real HTTP, and the log that they leave."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from random import Random

import pyarrow.parquet as pq

from harness.processes import eventually


class Connection:
    """One kept-alive connection. Several times lighter than httpx, which matters in bulk."""

    def __init__(self, url):
        self._http = HTTPConnection(url.removeprefix("http://"), timeout=60)
        self.close = self._http.close

    def post(self, path, body):
        self._http.request("POST", path, json.dumps(body))
        reply = self._http.getresponse()
        return reply.status, json.loads(reply.read())


def in_parallel(url, visit, count, connections=8):
    """The results of `visit(connection, random)`, called `count` times in all."""

    def visitor(seed):
        random = Random(seed)
        with closing(Connection(url)) as connection:
            return [visit(connection, random) for _ in range(count // connections)]

    with ThreadPoolExecutor(connections) as pool:
        return [result for results in pool.map(visitor, range(connections)) for result in results]


def send_visitors(url, name, click_rates, count, connections=8):
    """The replies to /choose, each with `clicked` true if its reward was acknowledged."""

    def visit(connection, random):
        status, decision = connection.post("/choose", {"experiment": name})
        assert status == 200, decision
        clicked = random.random() < click_rates[decision["arm"]]
        if clicked:
            clicked = connection.post("/reward", {"decision_id": decision["decision_id"]})[0] == 200
        return decision | {"clicked": clicked}

    return in_parallel(url, visit, count, connections)


def send_batches(service, name, requests, outcomes, seed=0):
    """Sends the requests, and the rewards that `outcomes(request, arm, random)` lists for each."""
    random = Random(seed)
    for start in range(0, len(requests), 200):
        some = requests[start : start + 200]
        rewards = [
            {"decision_id": told["decision_id"], **fields}
            for request, told in zip(some, service.choose_many(name, some), strict=True)
            for slot in told.get("slots", [told])
            for fields in outcomes(request, slot["arm"], random)
        ]
        service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()


def _log_files(logs, name):
    return map(pq.ParquetFile, sorted((logs / f"experiment={name}").glob("*/*.parquet")))


def log_rows(logs, name):
    return [row for file in _log_files(logs, name) for row in file.read().to_pylist()]


def wait_for_rows(logs, name, count):
    eventually(lambda: sum(file.metadata.num_rows for file in _log_files(logs, name)) >= count)
    return log_rows(logs, name)


def assert_frequencies_match(rows):
    """Bernstein's bound for martingales, at a false-alarm rate of about one in a billion."""
    log_term = math.log(2e9)
    for arm in {arm for row in rows for arm in row["arms"]}:
        probabilities = [
            dict(zip(r["arms"], r["probabilities"], strict=True)).get(arm, 0) for r in rows
        ]
        variance = sum(p * (1 - p) for p in probabilities)
        tolerance = math.sqrt(2 * variance * log_term) + 2 * log_term / 3
        assert abs(sum(row["arm"] == arm for row in rows) - sum(probabilities)) <= tolerance, arm
