"""The service's reports on experiments, for a terminal."""

from typing import Any

from propense.cli.terminal import print_json, print_table, warn

Json = dict[str, Any]


def _policy(policy: Json) -> str:
    return f"model {policy['name']}" if policy["type"] == "model" else str(policy["type"])


def _policies(config: Json) -> str:
    trial = config["challenger"]
    against = trial and f", challenged by {_policy(trial['policy'])} at {trial['share'] * 100:g}%"
    return _policy(config["policy"]) + (against or "")


def print_state(report: Json, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        config = report["config"]
        arms = f"; {count} arm{'s' * (count > 1)}" if (count := len(config["arms"])) else ""
        print(f"{report['name']} is at version {report['version']}: {_policies(config)}{arms}")
    warn(trouble["message"] for trouble in report["trouble"])


def print_arms(report: Json, as_json: bool) -> None:
    print_state(report, as_json)
    if as_json:
        return
    rows = [
        (
            arm["id"],
            f"{arm['pulls']:,}",
            f"{arm['mean']:.3g}",
            f"{arm['low']:.3g} to {arm['high']:.3g}",
            f"{arm['probability']:.1%}",
        )
        for arm in sorted(report["arms"], key=lambda arm: -arm["pulls"])
    ]
    print_table(["arm", "pulls", "mean", "95% interval", "chance now"], rows)


def print_experiments(experiments: list[Json], as_json: bool) -> None:
    if as_json:
        print_json({"experiments": experiments})
    else:
        rows = [
            (one["name"], one["version"], f"{one['decisions']:,}", _policies(one["config"]))
            for one in experiments
        ]
        print_table(["experiment", "version", "decisions", "policy"], rows)
    warn(f"{one['name']}: {each['message']}" for one in experiments for each in one["trouble"])


def print_versions(versions: list[Json], as_json: bool) -> None:
    if as_json:
        print_json({"versions": versions})
        return
    rows = [
        (
            one["version"],
            one["created_at"][:19].replace("T", " "),
            one["source"],
            ", ".join(one["changed"]),
            _policies(one["config"]),
        )
        for one in versions
    ]
    print_table(["version", "made, UTC", "by", "changed", "policy"], rows)
