"""The words of prose, in languages with spaces and without, and the factor that reads them."""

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
from propense_policies.features.factors import Coded, OfField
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
    texts = [one if type(one) is str else "" for one in rows.column(field)]
    return [known.get(text) or known.setdefault(text, words_of(text)) for text in texts]


def is_prose(rows: Rows, field: str) -> bool:
    """Whether a field has many different texts, and a good part of them have several words."""
    latest = rows.column(field)[-_SAMPLED * 10 :]
    texts = list({one: 0 for one in latest if type(one) is str})[:_SAMPLED]
    several = sum(" " in text.strip() or bool(_RUN.search(text)) for text in texts)
    return len(texts) >= _LEAST_TEXTS and several > len(texts) / 4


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
        weights /= np.sqrt(np.maximum(np.vecdot(weights, weights), 1e-9))[:, None]
        return Coded(weights, np.maximum(rarest, 0))
