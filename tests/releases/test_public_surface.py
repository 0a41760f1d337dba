"""Every name, argument, flag, route and metric of a release is still there, and means the same."""

import shutil
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from propense.cli import two_stage
from propense.training.settings import PRESETS, Preset
from tests.releases.comparison import differences, json_of, under_both
from tests.support.processes import eventually

SURFACE = Path(__file__).with_name("surface.py")
PROSE = {"description", "summary", "title", "example", "examples", "tags", "operationId"}
LIMITS = ("maxProperties", "propertyNames", "additionalProperties")  # on an object's fields


def breaks(before, now):
    """What would stop a caller: something lost or changed, or newly required."""
    relaxed = ("/required is gone", *(f"/{limit} is gone" for limit in LIMITS))
    changed = [line for line in differences(before, now) if not line.endswith(relaxed)]
    return changed + list(newly_required(before, now))


def newly_required(before, now, path=""):
    for key, value in now.items():
        if isinstance(value, dict):
            if value.get("required") is True and not before.get(key, {}).get("required"):
                yield f"{path}/{key} is newly required"
            elif isinstance(before.get(key), dict):
                yield from newly_required(before[key], value, f"{path}/{key}")


def routes(document):
    """An OpenAPI document's routes in the form of surface.py, without prose or references."""

    def schema(node, needed):
        if "$ref" in node:
            named = document["components"]["schemas"][node["$ref"].rpartition("/")[2]]
            node = named | {key: value for key, value in node.items() if key != "$ref"}
        found = {}
        for key, value in node.items():
            if key == "properties":
                required = {name: {needed: True} for name in node.get("required", ())}
                found[key] = {n: schema(v, needed) | required.get(n, {}) for n, v in value.items()}
            elif key in ("anyOf", "oneOf"):
                options = [schema(option, needed) for option in value]
                found["one of"] = {kind(option): option for option in options}
                assert len(found["one of"]) == len(options)
            elif key == "enum":
                found[key] = {str(choice): {} for choice in value}
            elif key == "prefixItems":
                found[key] = [schema(item, needed) for item in value]
            elif key == "discriminator":
                found[key] = value["propertyName"]
            elif isinstance(value, dict) and key != "default":
                found[key] = schema(value, needed)
            elif key not in PROSE | {"required", "$defs"}:
                found[key] = value
        return found

    def kind(option):
        tag = option.get("properties", {}).get("type", {}).get("const")
        return tag or option.get("type", "any")

    def content(body, needed):
        media = body.get("content", {})
        return {name: schema(one.get("schema", {}), needed) for name, one in media.items()}

    def demand(part):
        return {"required": True} if part.get("required") else {}

    def route(operation):
        found = {
            f"{one['in']} {one['name']}": schema(one["schema"], "required") | demand(one)
            for one in operation.get("parameters", ())
        }
        if body := operation.get("requestBody"):
            found["body"] = content(body, "required") | demand(body)
        return found | {code: content(r, "always") for code, r in operation["responses"].items()}

    return {
        f"{method.upper()} {path}": route(operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def metrics(service):
    """Each metric's type, series and labels, once a decision has given all of them a value."""
    service.put("e", arms=["a"], policy={"type": "linucb"})
    service.reward(service.choose("e")).raise_for_status()
    eventually(lambda: "propense_decisions_total{" in service.http.get("/metrics").text)
    return {
        family.name: {"type": family.type} | {s.name: sorted(s.labels) for s in family.samples}
        for family in text_string_to_metric_families(service.http.get("/metrics").text)
    }


def test_the_python_names_and_the_commands(release):
    before = json_of("python", SURFACE, **release)
    assert before["places"]["propense.errors:LogError"]
    assert "--policy" in before["commands"]["evaluate-logs"]
    assert set(breaks(before, json_of("python", SURFACE, *before["places"]))) == set(from_presets())


def from_presets():
    """The flags whose defaults now come from `--preset`, which without one are what they were."""
    training, study = PRESETS[Preset.DEFAULT], two_stage.SETTINGS[Preset.DEFAULT]
    flags = {"train/--sets": training.sets, "train/--normalise": training.normalise}
    for command, visits in ("multilabel", two_stage.ROW_VISITS), ("ratings", two_stage.USER_VISITS):
        values = {"visits": visits[Preset.DEFAULT], "epochs": study.epochs, "sets": study.sets}
        flags |= {f"two-stage/{command}/--{name}": value for name, value in values.items()}
    return [
        f"/commands/propense/{flag}/default was '{was}' and is 'None'"
        for flag, was in flags.items()
    ]


def test_the_routes_and_the_metrics(release, start_service, tmp_path):
    def surface(label, settings):
        service = start_service(folder=tmp_path / label, **settings)
        return service.http.get("/openapi.json").json(), metrics(service)

    (document, measured), (document_now, measured_now) = under_both(release, surface)
    assert "propense_decisions" in measured
    assert breaks(measured, measured_now) == []
    before = routes(document)
    kept = {path: one for path, one in document_now["paths"].items() if path in document["paths"]}
    assert breaks(before, routes(document_now | {"paths": kept})) == []

    # The comparison can fail.
    del document["paths"]["/models"]
    document["components"]["schemas"]["ArmReport"]["properties"].pop("pulls")
    document["paths"]["/experiments/{name}/versions"]["get"]["parameters"][-1]["required"] = True
    found = "\n".join(breaks(before, routes(document)))
    for sign in ("GET /models is gone", "/pulls is gone", "is newly required"):
        assert sign in found


def test_a_release_that_was_tampered_with_shows_as_broken(release, tmp_path):
    service, policies = release["PYTHONPATH"].split(":")
    package = Path(shutil.copytree(service, tmp_path / "service")) / "propense"
    with (package / "__init__.py").open("a") as file:
        file.write(
            "__all__.remove('Visits')\n"
            "def evaluation_page(evaluation, theme): ...\n"
            "def evaluate(policies, log, *, confidence=0.9, harmless=None): ...\n"
        )
    for path in package.rglob("*.py"):
        path.write_text(path.read_text().replace("PROPENSE_PORT", "PORT"))
    before = json_of("python", SURFACE, **release)
    now = json_of("python", SURFACE, *before["places"], PYTHONPATH=f"{package.parent}:{policies}")
    found = breaks(before, now)
    assert {
        "/names/propense/Visits is gone",
        "/names/propense/evaluation_page/parameters/theme is newly required",
        "/names/propense/evaluate/parameters/log/position was 0 and is 1",
        "/names/propense/evaluate/parameters/confidence/default was '0.95' and is '0.9'",
        "/names/propense/evaluate/parameters/seed is gone",
        "/commands/propense/serve/--port/variables/PROPENSE_PORT is gone",
    } <= set(found)
    assert not any("harmless" in line for line in found)
