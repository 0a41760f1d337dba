"""A program that was written against a release sees the same under today's code."""

import json
import re
from pathlib import Path

from harness.processes import KEYS
from tests.releases.comparison import differences, json_of, under_both

PROGRAM = Path(__file__).with_name("program.py")
# A decision whose reward may still come counts only in part, where release 0.1 counted a miss.
_FIGURES = r" was ([\d.e-]+) and is ([\d.e-]+)"
PROBABILITY = re.compile(r".*/(?:arms/\d+/probability|leader/chance)" + _FIGURES)
OBSERVED = re.compile(
    r".*/(?:arms/\d+/(?:observed/\w+|pending|assumed_mean)|delays/\w+)" + _FIGURES
)
# The program's arms are level, so the leader among them depends on how far the clock has gone.
LEADER = re.compile(r".*/leader/(?:arm|runner_up) was .*")
WITH_A_DELAY = re.compile(r"/simulation/\d/policies/\d/[\w/]+ was [\d.e-]+ and is [\d.e-]+")


def is_from_pending_rewards(difference):
    if found := PROBABILITY.fullmatch(difference):
        return abs(float(found[1]) - float(found[2])) < 0.1
    return any(kind.fullmatch(difference) for kind in (LEADER, OBSERVED, WITH_A_DELAY))


def test_a_users_program_gives_the_same_output(release, start_service, tmp_path):
    def output(label, settings):
        service = start_service(folder=tmp_path / label, **KEYS, **settings)
        return json_of("python", PROGRAM, service.url, tmp_path / label, **KEYS, **settings)

    # A refusal names the roles that would do, and the first release had one fewer.
    both = json.dumps(under_both(release, output))
    before, now = json.loads(both.replace("needs a read or admin key", "needs an admin key"))
    # The page no longer says that a log's propensities are taken on trust, as it checks them.
    found = [line for line in differences(before, now) if "taken on trust" not in line]
    assert [line for line in found if not is_from_pending_rewards(line)] == []


def test_a_simulation_without_a_delay_gives_the_same_figures(release):
    command = (
        "simulate --policy thompson --policy ucb --means 0.1,0.5 --horizon 200 --runs 2 --json"
    )
    before, now = under_both(
        release, lambda _, settings: json_of("propense", *command.split(), **settings)
    )
    assert before["policies"][0]["regret"] > 0
    assert list(differences(before, now)) == []


def test_only_additions_and_rounding_pass_as_the_same():
    before = {"rows": 3, "lifts": [0.3, 0.5], "by": None}
    assert not list(differences(before, before | {"lifts": [0.1 + 0.2, 0.5], "new": 1}))
    assert list(differences(before, {"rows": 3.0, "lifts": [0.3, 0.5001]})) == [
        "/rows was 3 and is 3.0",
        "/lifts/1 was 0.5 and is 0.5001",
        "/by is gone",
    ]
