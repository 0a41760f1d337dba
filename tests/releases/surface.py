"""Prints, as JSON, the Python names and the commands of whichever Propense is imported.

    python surface.py [MODULE:NAME ...]

Each argument is a place from which a public name should be importable. Without any, the places
are the modules that define the names. Whatever may grow is an object, so that growth only adds
fields, and whatever a caller must supply has `"required": true`.
"""

import dataclasses
import inspect
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import EnumType
from importlib import import_module
from importlib.metadata import distribution
from typing import get_args

from typer.main import get_command


def describe(thing):
    if isinstance(thing, Mapping):
        return {key: describe(value) for key, value in thing.items()}
    if inspect.isclass(thing):
        return describe_class(thing)
    if inspect.isroutine(thing):
        return {"async": inspect.iscoroutinefunction(thing), "parameters": parameters(thing)}
    return {"value": thing} if isinstance(thing, str | int | float) else {}


def describe_class(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("propense")]
    protocols = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__len__"}
    members = {n for base in ours for n in vars(base) if n[0] != "_" or n in protocols}
    members -= {"model_config", "model_post_init"}  # pydantic's
    found = {"members": {name: describe(getattr(cls, name, None)) for name in sorted(members)}}
    with suppress(ValueError):  # An exception without an __init__ has no signature.
        found["parameters"] = parameters(cls)
    if dataclasses.is_dataclass(cls):
        found["fields"] = {field.name: {} for field in dataclasses.fields(cls)}
    if issubclass(cls, Exception):
        found["caught as"] = {base.__name__: {} for base in cls.__mro__}
    return found


def parameters(function):
    found = {}
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            found["*" if one.kind is one.VAR_POSITIONAL else "**"] = {}
            continue
        facts = found[one.name] = {}
        if one.kind is not one.KEYWORD_ONLY:
            facts["position"] = position
        if one.kind is not one.POSITIONAL_ONLY:
            facts["by name"] = True
        if one.default is one.empty:
            facts["required"] = True
        else:
            facts["default"] = "a function" if callable(one.default) else repr(one.default)
    return found


def accepted(annotation):
    """The names of the types that an option takes, or its choices."""
    if isinstance(annotation, EnumType):
        return [choice.value for choice in annotation]
    if parts := get_args(annotation):
        return [kind for part in parts for kind in accepted(part)]
    return [getattr(annotation, "__name__", str(annotation))]


def describe_command(command):
    found = {name: describe_command(one) for name, one in getattr(command, "commands", {}).items()}
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        facts = {"required": True} if one.required else {"default": str(one.default)}
        facts |= {"values": one.nargs, "repeats": one.multiple, "range": [one.min, one.max]}
        facts["flag"] = getattr(one, "is_flag", False)
        facts["accepts"] = {kind: {} for kind in accepted(one.type_descriptor.annotation)}
        variables = [one.envvar] if isinstance(one.envvar, str) else one.envvar or ()
        facts["variables"] = {variable: {} for variable in variables}
        if one in arguments:
            found[f"argument {arguments.index(one)}"] = facts
        else:
            found |= dict.fromkeys([*one.opts, *one.secondary_opts], facts)
    return found


def main(places):
    public = {}
    for package in map(import_module, ("propense", "propense_policies")):
        public[package.__name__] = {name: getattr(package, name) for name in package.__all__}
    public["propense.errors"] = {
        name: thing
        for name, thing in vars(import_module("propense.errors")).items()
        if inspect.isclass(thing) and issubclass(thing, Exception)
    }
    named = public["propense"] | public["propense.errors"]
    importable = {}
    for place in places or [f"{thing.__module__}:{name}" for name, thing in named.items()]:
        module, name = place.split(":")
        with suppress(ImportError, AttributeError, KeyError):
            importable[place] = getattr(import_module(module), name) is named[name]
    scripts = distribution("propense").entry_points.select(group="console_scripts")
    commands = {script.name: describe_command(get_command(script.load())) for script in scripts}
    print(json.dumps({"names": describe(public), "places": importable, "commands": commands}))


if __name__ == "__main__":
    main(sys.argv[1:])
