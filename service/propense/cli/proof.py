"""Holds an evaluation against the challenger that is about to be promoted."""

from pathlib import Path

from propense.cli.remote import read_object
from propense.domain.errors import SetupError

_MAX_BYTES = 64 * 1024 * 1024


def check_proof(path: Path, name: str, live_version: int) -> int:
    """Refuses an evaluation that does not prove the live challenger. Returns its version."""
    evaluation = read_object(path, _MAX_BYTES)
    try:
        experiment, judged = evaluation["experiment"], int(evaluation["trial"]["last_version"])
        result = next(one for one in evaluation["policies"] if one["policy"] == "challenger")
        verdict, reason = result["verdict"], result["reason"]
    except (KeyError, TypeError, ValueError, OverflowError, StopIteration):
        raise SetupError(
            f"{path}: expected the output of evaluate-logs --policy challenger --json"
        ) from None
    if experiment != name:
        raise SetupError(f"{path}: it is about the experiment {experiment!r}, not {name!r}")
    if judged != live_version:
        raise SetupError(
            f"{path}: its newest row is of version {judged}, but {name} is at version "
            f"{live_version}; evaluate again once rows of that version have reached the log"
        )
    if verdict != "better":
        raise SetupError(f"{path}: the challenger is not proven, but {verdict}. {reason}")
    return judged
