"""A trained model, and its file. Nothing in the file is ever run.

It is a line that names its format, a line of JSON, little-endian float32 arrays, and their SHA-256.
Format 1 had no tags, and scaled a number by its mean and deviation alone. Format 2 had no signals.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from propense_policies.arrays import Floats, Ints
from propense_policies.catalogue.signals import LEVELS, SIGNALS
from propense_policies.features.scale import Scale
from propense_policies.features.vocabulary import Vocabulary
from propense_policies.trained.networks import EncodedItems, NetworkWeights, Sizes
from propense_policies.visits import Item

FORMAT_VERSION = 3
MAX_SET_SIZE = 200

_MAGIC = b"propense-model "
_DIGEST_BYTES = 32
# Training that has not diverged stays far below this.
_MAX_WEIGHT = 1e3
_MAX_WIDTH = 512

_Id = Annotated[str, Field(min_length=1)]
_Value = str | bool | int | float | Annotated[list[str] | list[float], Field(min_length=1)]
# A field, its value, and the parts of its Scale; in format 1, its mean and 1 / deviation.
_Term = tuple[str, str | bool | None, float, float, float, float, float, float]
_Terms = Annotated[
    list[_Term] | list[tuple[str, str | bool | None, float, float]], Field(min_length=1)
]
_Curve = Annotated[
    list[Annotated[float, Field(ge=-_MAX_WEIGHT, le=_MAX_WEIGHT)]],
    Field(min_length=LEVELS, max_length=LEVELS),
]


@dataclass(frozen=True)
class TrainedModel:
    """What `propense train` makes: the networks, their vocabularies and the known items."""

    catalogue: Sequence[Item]
    contexts: Vocabulary
    features: Vocabulary
    generator: NetworkWeights
    ranker: NetworkWeights | None  # with one, the model serves in two stages
    set_size: int = 30  # the draws that make a candidate set
    # How it was made, for people to read.
    notes: Mapping[str, str | float] = field(default_factory=dict)
    # If it was trained on a catalogue's log: what each level of each signal adds to the ranker.
    signals: Floats | None = None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {item.id: place for place, item in enumerate(self.catalogue)}

    def places_of(self, ids: Sequence[str]) -> Ints:
        """Each one's place in its catalogue, or else −1."""
        return np.array([self._places.get(id, -1) for id in ids])

    def encode(self, items: Sequence[Item]) -> EncodedItems:
        """Items as the networks take them. One without features has those of the catalogue."""
        places = [self._places.get(item.id, -1) for item in items]
        features = [
            item.features or (self.catalogue[place].features if place >= 0 else {})
            for item, place in zip(items, places, strict=True)
        ]
        return EncodedItems(np.array(places, np.int32) + 1, self.features.bags(features))


class ModelFileError(ValueError):
    """A model file cannot be used. The message completes "the model file ..."."""


class _Header(BaseModel):
    """The line of JSON in a model file."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    catalogue: list[tuple[_Id, dict[str, _Value]]] = Field(min_length=1)
    contexts: _Terms
    features: _Terms
    width: int = Field(ge=1, le=_MAX_WIDTH)
    hidden: int = Field(ge=1, le=_MAX_WIDTH)
    stages: Literal[1, 2]
    set_size: int = Field(ge=1, le=MAX_SET_SIZE)
    notes: dict[str, str | int | float]
    signals: Annotated[list[_Curve], Field(min_length=1, max_length=len(SIGNALS))] | None = None

    def shapes(self) -> list[dict[str, tuple[int, ...]]]:
        counts = len(self.contexts), len(self.features), len(self.catalogue)
        sizes = Sizes(*counts, self.width, self.hidden)
        return [sizes.generator_shapes(), sizes.ranker_shapes()][: self.stages]


def dump_model(model: TrainedModel) -> bytes:
    """The content of the model's file, in the present format."""
    networks = [model.generator] if model.ranker is None else [model.generator, model.ranker]
    width, hidden = model.generator["context_in"].shape
    contexts, features = (
        [(*key, *scale) for key, scale in zip(v.keys, v.scales.T.tolist(), strict=True)]
        for v in (model.contexts, model.features)
    )
    header = _Header.model_validate(
        {
            "catalogue": [(item.id, dict(item.features)) for item in model.catalogue],
            "contexts": contexts,
            "features": features,
            "width": width,
            "hidden": hidden,
            "stages": len(networks),
            "set_size": model.set_size,
            "notes": dict(model.notes),
            "signals": None if model.signals is None else model.signals.tolist(),
        }
    )
    parts = [b"%b%d\n%b\n" % (_MAGIC, FORMAT_VERSION, header.model_dump_json().encode())]
    for weights, shapes in zip(networks, header.shapes(), strict=True):
        parts += [np.asarray(weights[name], "<f4").tobytes() for name in shapes]
    content = b"".join(parts)
    return content + hashlib.sha256(content).digest()


def digest_of(file: bytes) -> str:
    """A short name for a file's content."""
    return file[-_DIGEST_BYTES:].hex()[:16]


def load_model(file: bytes) -> TrainedModel:
    """Reads and checks a model file of any format so far. Raises ModelFileError."""
    header, packed = _split(file)
    if len({item_id for item_id, _ in header.catalogue}) < len(header.catalogue):
        raise ModelFileError("lists an item twice")
    shapes = header.shapes()
    if len(packed) != 4 * sum(math.prod(shape) for some in shapes for shape in some.values()):
        raise ModelFileError("has weights that do not fit its header")
    values = np.frombuffer(packed, "<f4").copy()
    if not np.abs(values).max() <= _MAX_WEIGHT:
        raise ModelFileError("has weights that are huge or not numbers; its training diverged")
    networks: list[NetworkWeights] = []
    for some in shapes:
        weights = {}
        for name, shape in some.items():
            own, values = np.split(values, [math.prod(shape)])
            weights[name] = own.reshape(shape)
        networks.append(weights)
    contexts, features = map(_vocabulary, (header.contexts, header.features))
    catalogue = [Item(*item) for item in header.catalogue]
    ranker = networks[1] if header.stages == 2 else None
    return TrainedModel(
        catalogue,
        contexts,
        features,
        networks[0],
        ranker,
        header.set_size,
        header.notes,
        np.array(header.signals) if header.signals else None,
    )


def _vocabulary(terms: Sequence[tuple[Any, ...]]) -> Vocabulary:
    keys, scales = [term[:2] for term in terms], [term[2:] for term in terms]
    if is_format_1 := len(scales[0]) == 2:
        scales = [Scale(origin=mean, factor=factor) for mean, factor in scales]
    return Vocabulary(keys, np.array(scales).T, reads_tags=not is_format_1)


def _split(file: bytes) -> tuple[_Header, memoryview]:
    first_line = file[:40].partition(b"\n")[0]
    if not first_line.startswith(_MAGIC):
        raise ModelFileError("was not written by `propense train`")
    if first_line not in (b"%b%d" % (_MAGIC, n) for n in range(1, FORMAT_VERSION + 1)):
        found = first_line.removeprefix(_MAGIC).decode(errors="replace")
        raise ModelFileError(
            f"is in format {found}, and this Propense reads up to {FORMAT_VERSION}; upgrade it"
        )
    content = memoryview(file)[:-_DIGEST_BYTES]
    if hashlib.sha256(content).digest() != file[-_DIGEST_BYTES:]:
        raise ModelFileError("is cut short or damaged; with curl, send it with --data-binary")
    header_end = file.find(b"\n", len(first_line) + 1)
    try:
        header = _Header.model_validate_json(file[len(first_line) : header_end])
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))[:100]
        raise ModelFileError(f"has a bad header: {place}: {problem['msg']}") from None
    return header, content[header_end + 1 :]
