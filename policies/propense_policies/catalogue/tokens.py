"""What a policy sees of an item's features, and those as tokens, which are small hashes."""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.features.words import words_of
from propense_policies.visits import Features

TOKENS = 1 << 20  # Token 0 is padding.
WIDTH = 24  # the most tokens of one item, of which the first stands for its id

_MOST_FIELDS, _MOST_TAGS, _MOST_CHARACTERS, _MOST_WORDS = 32, 16, 200, 10
# A vector becomes a tag for each of these numbers of its signs along random directions. The nearer
# two vectors are, the more tags they share (Charikar, 2002).
_BANDS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18)


def code_of(item_id: str) -> bytes:
    """The eight bytes by which a unit's events name an item."""
    return hashlib.blake2b(item_id.encode(), digest_size=8).digest()


def is_embedding(value: Any) -> bool:
    return type(value) is list and type(value[0]) is not str and any(one % 1 for one in value)


def abridged(fields: Features) -> dict[str, Any]:
    """The fields that policies go by, which are few and short enough to hold for every item."""
    kept: dict[str, Any] = {}
    for name, value in islice(fields.items(), _MOST_FIELDS):
        if isinstance(value, list):
            tags = _bands(value) if is_embedding(value) else map(str, value[:_MOST_TAGS])
            value = [tag[:_MOST_CHARACTERS] for tag in tags]
        kept[name] = value[:_MOST_CHARACTERS] if isinstance(value, str) else value
    return kept


def _bands(vector: Any) -> Iterator[str]:
    signs = int.from_bytes(np.packbits(_directions(len(vector)) @ vector > 0).tobytes(), "little")
    for bits in _BANDS:
        signs, band = divmod(signs, 1 << bits)
        yield f"{bits}:{band:x}"


@lru_cache(maxsize=8)
def _directions(length: int) -> Floats:
    """They come from a hash, since a generator's numbers may change between releases of NumPy."""
    count = 8 * math.ceil(sum(_BANDS) / 8)
    drawn = np.frombuffer(hashlib.shake_128(b"directions").digest(count * length), np.uint8)
    return np.asarray(drawn.reshape(count, length) - 127.5)


def token(text: str) -> int:
    # The multiplication spreads a checksum's bits, which are linear in those of the text.
    return (zlib.crc32(text.encode()) * 0x9E3779B1 >> 20) % (TOKENS - 1) + 1


def item_tokens(item_id: str, fields: Features) -> list[int]:
    """Those of an item's id and its abridged fields, padded to WIDTH."""
    texts = chain([f"\0{item_id}"], _terms(fields.items()), _words(fields))
    tokens = list(islice(dict.fromkeys(map(token, texts)), WIDTH))
    return tokens + [0] * (WIDTH - len(tokens))


def context_tokens(fields: Iterable[tuple[str, Any]], most: int) -> list[int]:
    return list(dict.fromkeys(map(token, islice(_terms(fields, fine=False), most))))


def _terms(fields: Iterable[tuple[str, Any]], fine: bool = True) -> Iterator[str]:
    for name, value in fields:
        if isinstance(value, list | np.ndarray):
            tags = _bands(value) if is_embedding(list(value)) else value[:_MOST_TAGS]
            yield from (f"{name}={tag}" for tag in tags)
        elif isinstance(value, str | bool) or value == 0:
            yield f"{name}={value}"
        else:
            # A number's scale is not known, so it has a wide band, as for prices, and a narrow
            # one, as for years.
            yield f"{name}~{value > 0}{round(2 * math.log2(abs(value)))}"
            if fine:
                digits = f"{value:.5e}"
                yield f"{name}~{digits[:4]}{digits[-4:]}"


def _words(fields: Features) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, str) and " " in value:
            yield from (f"{name} {word}" for word in words_of(value)[:_MOST_WORDS])
