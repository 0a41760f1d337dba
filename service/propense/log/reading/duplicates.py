"""Counts repeated decision ids."""

from typing import Self

import pyarrow as pa


class DuplicateCounter:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def add(self, ids: pa.StringArray) -> None:
        raise NotImplementedError

    def count(self) -> int:
        raise NotImplementedError
