"""Reads a fit of `auto` in state format 2, which named Python's classes and their fields.

The learner's next fit replaces it, so the upgrade leaves it as it is.
"""

import json
from dataclasses import replace
from typing import Any

from propense_policies import stored
from propense_policies.state.refitted import Fit

# Any other class has its name in lower case as its tag.
_TAGS = {
    "BlockSpec": "block",
    "FittedBlock": "fitted block",
    "JointCovariance": "joint covariance",
    "FittedModel": "blocks",
}
_FINDINGS = (
    "fields_that_matter fields_that_affect_all_arms fields_that_do_not_matter left_out best_arms "
    "examples"
)
_BEST_ARM = "when share arm reward runner_up_reward"


def fit_of_format_2(packed: bytes) -> Fit:
    line, _, doubles = packed.partition(b"\n")
    top, named = json.loads(line)
    objects = [
        (_TAGS.get(name, name.lower()), content if name == "array" else list(content.values()))
        for name, content in named
    ]
    kinds = stored.KINDS | {"findings": _as_dict(_FINDINGS), "bestarm": _as_dict(_BEST_ARM)}
    line = json.dumps({"top": top, "objects": objects}).encode()
    model, findings, *rest = stored.unpack(line + b"\n" + doubles, kinds)
    return Fit(replace(model, findings=findings) if model.blocks else None, *rest)


def _as_dict(names: str) -> Any:
    return lambda *values: dict(zip(names.split(), values, strict=True))
