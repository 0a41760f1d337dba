"""Which champion and which challenger a log's rows were served by."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic_core import to_json

from propense.domain.errors import LogError
from propense.log.reading.cells import parse_distinct, parse_json
from propense.log.reading.chunk import Chunk, Column, require
from propense.log.reading.numbers import NumberReader
from propense.log.reading.times import format_time

_EXPECTED_POLICY = "expected a policy as Propense logs it"
_EXPECTED_VERSION = "expected a version number"


@dataclass(frozen=True)
class Trial:
    """Both policies as specs, a model's with the digest of its file."""

    champion: str
    challenger: str
    last_version: int  # of the experiment, in the newest row

    def sentence(self) -> str:
        return (
            f"The challenger is {self.challenger} and the champion is {self.champion}, "
            f"up to version {self.last_version}."
        )


def challenged_rows(chunk: Chunk) -> NDArray[np.int64]:
    return np.flatnonzero(np.asarray(pc.binary_length(_text(chunk, "challenger"))))


def trial_of(chunk: Chunk, times: NDArray[np.int64] | None, earlier: Trial | None) -> Trial:
    """Of these rows, which all had a challenger, and those before. Refuses a second pair."""
    champions, champion_of = _specs(chunk, "policy_parameters", "model", _text(chunk, "policy"))
    challengers, challenger_of = _specs(chunk, "challenger", "challenger_model", "")
    with chunk.checking("version") as column:
        versions = NumberReader().read("version", column, _EXPECTED_VERSION)
        require(np.isfinite(versions), _EXPECTED_VERSION)
    first = earlier or Trial(champions[0], challengers[0], 0)
    for role, known, specs, spec_of in (
        ("challenger", first.challenger, challengers, challenger_of),
        ("champion", first.champion, champions, champion_of),
    ):
        if other := next((spec for spec in specs if spec != known), None):
            rows = spec_of == specs.index(other)
            start = "" if times is None else f" from {format_time(int(times[rows].min()), 'us')}"
            raise LogError(
                f"the log has two {role}s, whose rows cannot be pooled: {known[:200]}, and{start} "
                f"{other[:200]}. Choose one trial with --since or --until"
            )
    return Trial(first.champion, first.challenger, max(first.last_version, int(versions.max())))


def _text(chunk: Chunk, field: str) -> Column:
    return chunk.columns[field].cast(pa.string()).fill_null("")


def _specs(
    chunk: Chunk, parameters: str, digest: str, kind: Column | str
) -> tuple[list[str], NDArray[Any]]:
    join: Any = pc.binary_join_element_wise
    with chunk.checking(parameters):
        return parse_distinct(
            join(kind, _text(chunk, digest), _text(chunk, parameters), " "), _spec
        )


def _spec(joined: str) -> str:
    kind, digest, document = joined.split(" ", 2)
    parameters = parse_json(document)
    if not isinstance(parameters, dict):
        raise ValueError(_EXPECTED_POLICY)
    kind = str(parameters.pop("type", kind))
    listed = ",".join(f"{key}={to_json(value).decode()}" for key, value in parameters.items())
    return f"{kind}:{listed}".replace('"', "").rstrip(":") + (f" (file {digest})" if digest else "")
