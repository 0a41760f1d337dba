"""Reads a table of items, as a catalogue takes them. Each column but two is a feature."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

from propense.domain.catalogue import CatalogueItem
from propense.domain.errors import LogError, RequestError
from propense.domain.validation import validated
from propense.log.importers.any_table import ENDINGS, OTHER_PREFIX, Wanted, read_columns
from propense.log.read.chunk import Chunk
from propense.log.read.files import find_files
from propense.log.read.header import fold
from propense.log.values.context import parse_list
from propense.log.values.distinct import Distinct, distinct
from propense.log.values.ids import read_ids
from propense.log.values.json_cells import parse_json
from propense.log.values.numbers import NumberReader, type_cells

Item = dict[str, Any]

_BOOLEANS = {"true": True, "yes": True, "y": True, "1": True, "1.0": True}
_BOOLEANS |= {"false": False, "no": False, "n": False, "0": False, "0.0": False}
_SEPARATORS = "|;"  # A comma is as often part of a name, so it must be asked for.
_CELLS_JUDGED = 5_000
_PRICE = re.compile(r"([$€£¥₹])\s?(\d[\d.,]*)|(\d[\d.,]*)\s?([$€£¥₹])")
_FULL_WIDTH_NUMBER = re.compile(r"－?[０-９][０-９．，.,]*")
_FORMULA_ERROR = re.compile(r"#(DIV/0!|REF!|VALUE!|NUM!|NAME\?)")


class ItemTable:
    """Some files of items. `check` reads them all, so that a bad row stops a load at once."""

    def __init__(self, paths: Sequence[str], id_column: str, tagged: Collection[str]) -> None:
        self._files = find_files(paths, ENDINGS, lambda file: False)
        names = {"id": id_column}
        self._wanted = Wanted(["id"], ["available"], names, takes_others=True, option="--id NAME")
        self._tagged = {fold(name): name for name in tagged}
        self.separators: dict[str, str] = {}  # of the columns whose cells are lists of tags
        self._currencies: dict[str, str] = {}
        self._judged: set[str] = set()
        self.ids: set[str] = set()

    def check(self, progress: Callable[[float], None]) -> None:
        digests: dict[str, bytes] = {}
        for chunk, items in self._chunks(progress):
            for row, item in zip(chunk.rows.tolist(), items, strict=True):
                place = f"{chunk.source}, {chunk.unit} {row}"
                try:
                    validated(CatalogueItem, item)
                except RequestError as error:
                    raise LogError(f"{place}: {error}") from None
                digest = hashlib.blake2b(repr(item).encode(), digest_size=8).digest()
                if digests.setdefault(item["id"], digest) != digest:
                    raise LogError(
                        f"{place}: the id {item['id'][:64]!r} has come before with other values; "
                        "keep one row for each item, or name the right column with --id"
                    )
        if not digests:
            raise LogError("there are no items in these files")
        for missing in self._tagged.keys() - set(map(fold, self._judged)):
            raise LogError(f"--tags {self._tagged[missing]}: there is no such column")
        self.ids = set(digests)

    def items(self, progress: Callable[[float], None]) -> Iterator[Item]:
        return (item for _, items in self._chunks(progress) for item in items)

    def _chunks(self, progress: Callable[[float], None]) -> Iterator[tuple[Chunk, list[Item]]]:
        total, before = sum(file.size for file in self._files) or 1, 0
        for file in self._files:
            numbers = NumberReader()
            for chunk in read_columns(file, self._wanted):
                yield chunk, self._items(chunk, numbers)
                progress((before + chunk.done * file.size) / total)
            before += file.size

    def _items(self, chunk: Chunk, numbers: NumberReader) -> list[Item]:
        with chunk.checking("id", needed=True) as column:
            items: list[Item] = [
                {"id": id, "features": {}}
                for id in read_ids(column, untyped=chunk.untyped).to_pylist()
            ]
        if "available" in chunk.columns:
            with chunk.checking("available", needed=True) as column:
                for item, value in zip(
                    items, distinct(column).map(_as_boolean).per_row(), strict=True
                ):
                    item["available"] = value
        for key in (key for key in chunk.columns if key.startswith(OTHER_PREFIX)):
            name = chunk.names[key]
            with chunk.checking(key, needed=True) as column:
                values = self._cells(name, distinct(column), numbers, chunk.untyped).per_row()
            for item, value in zip(items, values, strict=True):
                if isinstance(value, dict) and fold(name) == "features":
                    item["features"] |= {n: one for n, one in value.items() if one is not None}
                elif value is not None and value != "" and value == value:
                    item["features"][name] = value
        return items

    def _cells(
        self, name: str, cells: Distinct[Any], numbers: NumberReader, untyped: bool
    ) -> Distinct[Any]:
        if name not in self._judged:
            texts = [one for one in cells.values[:_CELLS_JUDGED] if isinstance(one, str)]
            if fold(name) in self._tagged:
                self.separators[name] = max("|;,", key="".join(texts).count)
            elif separator := _separator_of(texts, np.bincount(cells.index)):
                self.separators[name] = separator
            self._judged.add(name)
        if separator := self.separators.get(name):
            return cells.map(lambda cell: _as_tags(cell, separator))
        if untyped:
            cells = type_cells(cells.map(lambda cell: self._bare(name, cell)), name, numbers)
        return cells.map(_as_feature)

    def _bare(self, name: str, cell: Any) -> Any:
        """A number in plain digits and with no currency, so that a filter's range can match it."""
        if isinstance(cell, str) and _FORMULA_ERROR.fullmatch(cell):
            raise ValueError("this is a spreadsheet's error; mend the cell, or empty it")
        if isinstance(cell, str) and _FULL_WIDTH_NUMBER.fullmatch(cell):
            return unicodedata.normalize("NFKC", cell)
        if not (isinstance(cell, str) and (price := _PRICE.fullmatch(cell))):
            return cell
        if self._currencies.setdefault(name, sign := price[1] or price[4]) != sign:
            raise ValueError(f"other cells are in {self._currencies[name]}; use one currency")
        return price[2] or price[3]


def _separator_of(texts: Sequence[str], counts: Any) -> str | None:
    """What parts a column's tags, if some cells have several and the parts recur."""
    for separator in _SEPARATORS:
        parted = [text.split(separator) for text in texts]
        if any(len(parts) > 1 for parts in parted) and not any(
            text.startswith(("[", "{")) for text in texts
        ):
            seen: Counter[str] = Counter()
            for parts, count in zip(parted, counts.tolist(), strict=False):
                seen.update(dict.fromkeys(map(str.strip, parts), count))
            inner = [part.strip() for parts in parted if len(parts) > 1 for part in parts]
            is_short = max(map(len, inner)) <= 64 and separator == "|" and len(inner) >= len(texts)
            if 2 * sum(seen[part] > 1 for part in inner) > len(inner) or is_short:
                return separator
    return None


def _as_tags(cell: Any, separator: str) -> Any:
    if not isinstance(cell, str):
        return cell
    return [tag for part in cell.split(separator) if (tag := part.strip())] or None


def _as_feature(value: Any) -> Any:
    """A list or an object that a cell holds as text, and any other text as it is."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        with suppress(ValueError):
            return parse_json(value) if value[0] == "{" else _list_in(value)
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, date | time) else value


def _list_in(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)
    return parse_list(text, "expected a list")


def _as_boolean(cell: Any) -> bool:
    if (found := _BOOLEANS.get(str(cell).strip().lower())) is None:
        raise ValueError("expected true or false")
    return found
