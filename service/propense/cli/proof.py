"""`promote --proof`: whether an evaluation proves the challenger that is live now."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from propense.cli.remote import Json, read_object
from propense.domain.errors import SetupError

if TYPE_CHECKING:
    from propense.client.blocking import Client

_MOST_BYTES = 64 * 1024 * 1024


def check_proof(path: Path, live: Json, client: "Client") -> None:
    """Raises SetupError unless the file judges the live trial of this experiment to be better."""
    evaluation, name = read_object(path, _MOST_BYTES), live["name"]
    try:
        experiment, trial = evaluation["experiment"], evaluation["trial"]
        judged = int(trial["last_version"])
        specs = {role: str(trial[role]) for role in ("champion", "challenger")}
        result = next(one for one in evaluation["policies"] if one["policy"] == "challenger")
        verdict, reason = result["verdict"], result["reason"]
        guardrails = {n: one["safe"] for n, one in result.get("guardrails", {}).items()}
        metric = evaluation.get("metric")
    except (KeyError, TypeError, ValueError, OverflowError, StopIteration, AttributeError):
        raise SetupError(
            f"{path}: expected the output of evaluate-logs --policy challenger --json"
        ) from None
    if experiment != name:
        raise SetupError(f"{path}: it is about the experiment {experiment!r}, not {name!r}")
    if metric:
        raise SetupError(f"{path}: it is about the metric {metric!r}; leave out --metric")
    config = live["config"]
    then = (
        client.versions(name, before=judged + 1, limit=1) if 0 < judged <= live["version"] else []
    )
    if not (then and then[0]["version"] == judged and _goes_on(then[0]["config"], config)):
        raise SetupError(
            f"{path}: its newest row is of version {judged}, but {name} is at version "
            f"{live['version']}; evaluate again once rows of that version have reached the log"
        )
    policies = {
        "champion": config["policy"],
        "challenger": (config["challenger"] or {}).get("policy"),
    }
    for role, policy in policies.items():
        is_model = policy and policy["type"] == "model"
        if is_model and f"(file {client.model(policy['name'])['digest']})" not in specs[role]:
            raise SetupError(
                f"{path}: the {role}'s model {policy['name']!r} has been replaced since; evaluate "
                "the rows of its new file, with --since"
            )
    if verdict != "better":
        raise SetupError(f"{path}: the challenger is not proven, but {verdict}. {reason}")
    for guardrail, defined in config["metrics"].items():
        if defined["guardrail"] and not guardrails.get(guardrail):
            raise SetupError(f"{path}: the guardrail {guardrail!r} is not proved safe")


def _goes_on(then: Json, now: Json) -> bool:
    """Whether it is the same trial: only how it is run or its notes differ, or arms were added."""

    def terms(config: Json) -> Json:
        challenger = config["challenger"] and config["challenger"]["policy"]
        return config | {"arms": None, "notes": None, "challenger": challenger}

    arms_then, arms_now = (set(map(json.dumps, config["arms"])) for config in (then, now))
    return terms(then) == terms(now) and arms_then <= arms_now
