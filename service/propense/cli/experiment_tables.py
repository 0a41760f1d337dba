"""How `propense experiments` prints the service's replies."""

import json
from collections.abc import Iterator

from propense.cli.remote import Json
from propense.cli.terminal import print_json, print_table, printable, warn

_FIELD_LISTS = {
    "fields_that_matter": "Fields that matter",
    "fields_that_affect_all_arms": "Fields that affect all arms alike",
    "fields_that_do_not_matter": "Fields that do not matter",
    "fields_undecided": "Fields with too little evidence so far",
    "left_out": "Fields left out in part",
}

_ITEMS_LISTED = 20


def _policy(policy: Json) -> str:
    return f"model {policy['name']}" if policy["type"] == "model" else str(policy["type"])


def _policies(config: Json) -> str:
    trial = config["challenger"]
    against = trial and f", challenged by {_policy(trial['policy'])} at {trial['share'] * 100:g}%"
    return (
        _policy(config["policy"])
        + (against or "")
        + " (automatic)" * bool(trial and trial.get("automatic"))
    )


def print_state(report: Json, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        config = report["config"]
        arms = f"; {count} arm{'s' * (count > 1)}" if (count := len(config["arms"])) else ""
        arms += "; in shadow mode" * (config["mode"] == "shadow")
        arms += printable(f"; blocked: {', '.join(ids)}") if (ids := config["blocked"]) else ""
        print(f"{report['name']} is at version {report['version']}: {_policies(config)}{arms}")
    warn(trouble["message"] for trouble in report["trouble"])


def print_arms(report: Json, as_json: bool) -> None:
    print_state(report, as_json)
    if as_json:
        return
    arms = sorted(report["arms"], key=lambda arm: -arm["pulls"])
    rows = [[arm["id"], f"{arm['pulls']:,}", *_observed(arm)] for arm in arms]
    if report["config"].get("catalogue"):
        print_table(["most shown", "pulls", "observed mean", "95% interval"], rows[:_ITEMS_LISTED])
    else:
        rows = [[*row, f"{arm['probability']:.1%}"] for row, arm in zip(rows, arms, strict=True)]
        print_table(["arm", "pulls", "observed mean", "95% interval", "chance now"], rows)
    for line in _learned(report):
        print(printable(line))


def _observed(arm: Json) -> tuple[str, str]:
    if seen := arm["observed"]:
        return f"{seen['mean']:.3g}", f"{seen['low']:.3g} to {seen['high']:.3g}"
    return "n/a", ""


def _learned(report: Json) -> Iterator[str]:
    """Sentences on the leader, the holdout, metrics, delays, slots, units and the model."""
    if (leader := report["leader"]) and not report["model"]:
        how = "proven" if leader["proven"] else "not proven"
        yield f"{leader['arm']} leads, with a chance of {leader['chance']:.0%}; that is {how}."
    if holdout := report["holdout"]:
        words = holdout["words"]
        yield f"Against the holdout it is {words['label']}, by {_lift(holdout['gain'])}."
        yield from words["sentences"]
    for metric in report["metrics"]:
        if metric["decisions"]:
            yield f"The metric {metric['name']} is {metric['mean']:.3g} for each decision."
    if (delays := report["delays"])["rewards"]:
        yield (
            f"Half the rewards come within {delays['median_s']:.3g} s and 90% within "
            f"{delays['p90_s']:.3g} s. The window cuts off {delays['cut_off'] or 0:.1%}."
        )
    if slots := report["slots"]:
        seen = ", ".join(f"{slot['id']} {slot['visibility']:.0%}" for slot in slots)
        yield f"How much each slot is seen, against the best: {seen}"
    if units := report["sticky_units"]:
        yield f"Units with an arm to keep: {units:,}"
    model = report["model"] or {}
    for key, label in _FIELD_LISTS.items():
        if fields := model.get(key):
            more = f" and {len(fields) - 20} more" if len(fields) > 20 else ""
            yield f"{label}: {', '.join(fields[:20])}{more}"
    for best in model.get("best_arms") or ():
        whom = json.dumps(best["when"], ensure_ascii=False) if best["when"] else "everyone together"
        yield f"Best for {whom}: {best['arm']}, at about {best['reward']:.3g}"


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


def print_verdict(trial: Json) -> None:
    print(
        f"The challenger since version {trial['since_version']}, by the {trial['method']} method, "
        f"for each {trial['per']}:"
    )
    outcomes = {"reward": trial} | {f"guardrail {n}": one for n, one in trial["guardrails"].items()}
    rows = (
        (name, one["verdict"], f"{one['rows']:,}", _lift(one["gain"]))
        for name, one in outcomes.items()
    )
    print_table(["outcome", "verdict", "rows", "gain over the champion, 95% interval"], rows)
    for name, one in trial["guardrails"].items():
        print(printable(f"{name}: {one['words']['sentences'][0]}."))
    for sentence in filter(None, [*trial["words"]["sentences"], trial["waiting_for"]]):
        print(printable(sentence))
    if standing := trial.get("so_far"):
        _print_so_far(standing)


def _lift(lift: Json) -> str:
    point = "n/a" if lift["value"] is None else f"{lift['value']:+.4g}"
    return f"{point} [{lift['low']:+.3g}, {lift['high']:+.3g}]"


def _print_so_far(standing: Json) -> None:
    print("So far, which is no verdict, since rewards are still to come:")
    outcomes = {"reward": standing["reward"], **standing["metrics"]}
    rows = [
        (
            name,
            f"{one['champion']:.4g}",
            f"{one['challenger']:.4g}",
            _lift(one["gain"]) if one["gain"] else "too few to say",
        )
        for name, one in outcomes.items()
    ]
    print_table(["outcome", "champion", "challenger", "gain so far, 95% interval"], rows)
