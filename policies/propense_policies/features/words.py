"""The words of prose, in languages with spaces and without, and the factors that read them."""

import math
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.features.factors import COLUMN_BITS, Coded, OfField
from propense_policies.features.rows import Rows
from propense_policies.stored import stored

KNOWN_WORDS = "\0words"  # the key under which Rows keeps each text's words
MAX_CHARACTERS = 2_048  # that are read of a text
MAX_WORDS = 64  # that count in one text

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uf900-\ufaff"
# \w leaves out combining marks, which are the vowels of Arabic, Hebrew and the Indic scripts.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_RUN, _WORD = re.compile(f"[{_UNSPACED}]+"), re.compile(rf"[\w{_MARKS}]{{1,40}}")
_SAMPLED = 200
_LEAST_TEXTS = 8
_COMMON_WORDS = 256


def abridged(text: str) -> str:
    """A long text's start and end, where a prompt or a message says what it is about."""
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[: half - 1]} {text[-half:]}"


def words_of(text: str) -> tuple[str, ...]:
    """A text's different words, in lower case. Without spaces, each two characters are one."""
    text, pairs = abridged(text).casefold(), []
    if not text.isascii():
        runs, text = _RUN.findall(text), _RUN.sub(" ", text)
        pairs = [run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1))]
    return tuple(map(sys.intern, dict.fromkeys(_WORD.findall(text) + pairs)))


def _words_by_row(rows: Rows, field: str) -> list[Sequence[str]]:
    known: dict[str, tuple[str, ...]] = rows.kept(KNOWN_WORDS, dict)
    texts = [one if type(one) is str else _as_text(one) for one in rows.column(field)]
    return [known.get(text) or known.setdefault(text, words_of(text)) for text in texts]


def _as_text(value: Any) -> str:
    return " ".join(value) if type(value) is list and type(value[0]) is str else ""


def has_phrases(rows: Rows, field: str) -> bool:
    """Whether a good part of a field's different texts have several words."""
    texts = _latest_texts(rows, field)
    return sum(" " in text.strip() or bool(_RUN.search(text)) for text in texts) > len(texts) / 4


def _latest_texts(rows: Rows, field: str) -> list[str]:
    latest = rows.column(field)[-_SAMPLED * 10 :]
    return list({one: 0 for one in latest if type(one) is str})[:_SAMPLED]


def is_prose(rows: Rows, field: str) -> bool:
    """Whether a field has too many different phrases to learn each one by itself."""
    return len(_latest_texts(rows, field)) >= _LEAST_TEXTS and has_phrases(rows, field)


@stored("words")
@dataclass(frozen=True, eq=False)
class WordWeights(OfField):
    """A column for each common word. A text's words are weighted by TF-IDF, to a length of 1."""

    words: list[str]  # the rarest last
    rarities: Floats
    most_words: int  # that count in one text, which are its rarest

    @classmethod
    def fit(cls, rows: Rows, field: str, width: int) -> "WordWeights | None":
        by_row = _words_by_row(rows, field)
        counts = Counter(chain.from_iterable(by_row)).most_common(width)
        if not (found := {word: count for word, count in counts if count > 1}):
            return None
        rarities = 1 + np.log(len(rows) / np.array(list(found.values())))
        usual = int(np.quantile(list(map(len, by_row)), 0.98))
        return cls(field, list(found), rarities, min(max(usual, 4), MAX_WORDS))

    @property
    def width(self) -> int:
        return len(self.words)

    @property
    def entries(self) -> int:
        return self.most_words

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def values(self) -> set[Any]:
        return set(self.words)

    def encode(self, table: Rows) -> Coded:
        return table.kept(self, lambda: self._weighted(_words_by_row(table, self.field)))

    def _weighted(self, by_row: list[Sequence[str]]) -> Coded:
        counts = np.array(list(map(len, by_row)))
        found = map(self._places.get, chain.from_iterable(by_row), repeat(-1))
        places = np.full((len(by_row), max(counts.max(), 1)), -1, np.int32)
        places[np.arange(places.shape[1]) < counts[:, None]] = np.fromiter(found, np.int32)
        rarest = np.sort(places, axis=1)[:, -self.most_words :].astype(np.int64)
        weights = np.where(rarest >= 0, self.rarities[rarest], 0.0)
        return Coded(_of_length_1(weights), np.maximum(rarest, 0))


@stored("any words")
@dataclass(frozen=True, eq=False)
class AnyWords(OfField):
    """A column for every word, even one never seen, by which to match two texts.

    Columns are Python's hashes, so they differ between processes, and can have no weights.
    """

    rarities: dict[str, float]  # of the commonest words
    rarest: float  # of any other

    @classmethod
    def fit(cls, rows: Rows, field: str) -> "tuple[AnyWords, set[str]]":
        """The factor, and all the words of the latest rows."""
        texts = set(_words_by_row(Rows.of(rows[-_SAMPLED * 10 :]), field))
        counts = Counter(chain.from_iterable(sorted(map(tuple, texts))))
        common = [(word, n) for word, n in counts.most_common(_COMMON_WORDS) if n > 1]
        rarities = {word: math.log((len(texts) + 1) / n) for word, n in common}
        return cls(field, rarities, math.log(len(texts) + 1)), set(counts)

    @property
    def entries(self) -> int:
        return MAX_WORDS

    def values(self) -> set[Any]:
        return set(self.rarities)

    def encode(self, table: Rows) -> Coded:
        by_row = [words[:MAX_WORDS] for words in _words_by_row(table, self.field)]
        counts, words = np.array(list(map(len, by_row))), list(chain.from_iterable(by_row))
        is_word = np.arange(max(counts.max(), 1)) < counts[:, None]
        weights, columns = np.zeros(is_word.shape), np.zeros(is_word.shape, np.int64)
        weights[is_word] = np.fromiter(map(self.rarities.get, words, repeat(self.rarest)), float)
        columns[is_word] = np.fromiter(map(hash, words), np.int64) % 2**COLUMN_BITS
        return Coded(_of_length_1(weights), columns)


def _of_length_1(weights: Floats) -> Floats:
    return np.asarray(weights / np.sqrt(np.maximum(np.vecdot(weights, weights), 1e-9))[:, None])
