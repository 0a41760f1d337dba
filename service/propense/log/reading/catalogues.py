"""Rows that list a few of their arms, and refer to a catalogue in their file for the rest."""

import base64
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from propense.log.format import CATALOGUE_PREFIX
from propense.log.reading.batch import Documents
from propense.log.reading.chunk import BadValueError, Chunk

_MAX_BYTES = 512 * 1024 * 1024


@lru_cache(maxsize=4)
def _unpacked(encoded: bytes) -> dict[str, Any]:
    return dict(from_json(zlib.decompressobj().decompress(base64.b64decode(encoded), _MAX_BYTES)))


def read_catalogues(chunk: Chunk) -> Documents | None:
    """For each row, its catalogue as {arm: features}, or {} if it lists all its arms."""
    if "catalogue" not in chunk.columns:
        return None
    with chunk.checking("catalogue") as column:
        digests = column.cast(pa.string()).fill_null("").dictionary_encode()
        index = np.asarray(digests.indices).astype(np.int64)
        values = []
        for code, digest in enumerate(digests.dictionary.to_pylist()):
            try:
                encoded = chunk.labels[CATALOGUE_PREFIX + digest.encode()] if digest else None
                values.append(_unpacked(encoded) if encoded else {})
            except (KeyError, ValueError, TypeError, zlib.error):
                advice = "the file's metadata lacks this catalogue; use the archiver's own file"
                raise BadValueError(int(np.argmax(index == code)), advice) from None
    return Documents(values, index)
