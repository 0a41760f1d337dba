"""Factors of many numbers at once: of a vector, or of all the numeric fields together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.features.factors import Coded, Derived, Factor, OfField, Rank, standardised
from propense_policies.features.rows import Rows
from propense_policies.stored import stored

_FITTED_ROWS = 4000
_NEAREST = 4
_ITERATIONS = 6


@stored("vector")
@dataclass(frozen=True, eq=False)
class Vector(OfField):
    """A vector as it is, scaled to a usual length of about 1. A far longer one is shortened."""

    length: int
    usual_norm: float

    @classmethod
    def fit(cls, table: Rows, field: str, length: int) -> "Vector | None":
        norms = np.linalg.norm(Rows.of(table[-_FITTED_ROWS:]).vectors(field, length), axis=1)
        return cls(field, length, float(np.median(norms[norms > 0]))) if norms.any() else None

    @property
    def width(self) -> int:
        return self.length

    @property
    def entries(self) -> int:
        return self.length

    def encode(self, table: Rows) -> Coded:
        def scaled() -> Coded:
            vectors = table.vectors(self.field, self.length)
            norms = np.sqrt(np.vecdot(vectors, vectors))[:, None]
            vectors /= np.maximum(self.usual_norm, norms / 3)
            return Coded(vectors)

        return table.kept(self, scaled)


@stored("ranks")
@dataclass(frozen=True, eq=False)
class Ranks(Factor):
    """The ranks of several numbers, side by side."""

    ranks: list[Rank]

    @property
    def parts(self) -> Sequence[Factor]:
        return self.ranks

    @property
    def width(self) -> int:
        return len(self.ranks)

    @property
    def entries(self) -> int:
        return len(self.ranks)

    def encode(self, table: Rows) -> Coded:
        def side_by_side() -> Coded:
            return Coded(standardised(np.array([rank.of(table) for rank in self.ranks]).T))

        return table.kept(self, side_by_side)


@stored("components")
@dataclass(frozen=True, eq=False)
class Components(Derived[Factor]):
    """The leading principal components of another factor's columns, each with a variance of 1."""

    mean: Floats
    basis: Floats  # (the source's width, components)
    spreads: Floats  # of the components before they were scaled

    @classmethod
    def fit(
        cls, table: Rows, source: Factor, count: int, random: np.random.Generator
    ) -> "Components | None":
        """Finds the components by a randomised SVD (Halko, Martinsson and Tropp, 2011)."""
        rows = _some_rows(source.encode(table).values)
        centred = rows - (mean := rows.mean(axis=0))
        span = random.normal(size=(source.width, min(source.width, count + 8)))
        for _ in range(3):
            span = np.linalg.qr(centred.T @ (centred @ span))[0]
        projected = centred @ span
        variances, rotation = np.linalg.eigh(projected.T @ projected / len(rows))
        kept = np.argsort(-variances)[:count]
        kept = kept[variances[kept] > max(1e-4 * variances.max(), 1e-12)]
        spreads = np.sqrt(variances[kept])
        return cls(source, mean, span @ rotation[:, kept] / spreads, spreads) if len(kept) else None

    @property
    def width(self) -> int:
        return len(self.spreads)

    @property
    def entries(self) -> int:
        return len(self.spreads)

    @property
    def kind(self) -> str:
        return f"components of {self.source.kind}"

    def encode(self, table: Rows) -> Coded:
        def projected() -> Coded:
            values = self.source.encode(table).values @ self.basis - self.mean @ self.basis
            return Coded(values.clip(-5, 5))

        return table.kept(self, projected)


@stored("clusters")
@dataclass(frozen=True, eq=False)
class Clusters(Derived[Components]):
    """How near a row is to each of some centres, found by k-means among principal components."""

    centres: Floats
    bandwidth: float  # a squared distance

    @classmethod
    def fit(
        cls, table: Rows, components: Components, count: int, random: np.random.Generator
    ) -> "Clusters":
        points = _some_rows(components.encode(table).values) * components.spreads
        centres = points[random.choice(len(points), count, replace=False)]
        for _ in range(_ITERATIONS):
            distances = _squared_distances(points, centres)
            members = np.eye(count)[distances.argmin(axis=1)]
            centres = (members.T @ points + 1e-9 * centres) / (members.sum(axis=0) + 1e-9)[:, None]
        return cls(components, centres, max(float(distances.min(axis=1).mean()), 1e-12))

    @property
    def width(self) -> int:
        return len(self.centres)

    @property
    def entries(self) -> int:
        return _NEAREST

    @property
    def kind(self) -> str:
        return f"{self.width} clusters of {self.source.source.kind}"

    def encode(self, table: Rows) -> Coded:
        def nearness() -> Coded:
            points = self.source.encode(table).values * self.source.spreads
            distances = _squared_distances(points, self.centres)
            nearest = np.argpartition(distances, _NEAREST - 1, axis=1)[:, :_NEAREST]
            distances = np.take_along_axis(distances, nearest, axis=1)
            weights = np.exp(
                2 * (distances.min(axis=1, keepdims=True) - distances) / self.bandwidth
            )
            return Coded(weights / weights.sum(axis=1, keepdims=True), nearest.astype(np.int64))

        return table.kept(self, nearness)


def _some_rows(values: Floats) -> Floats:
    return values[:: len(values) // _FITTED_ROWS + 1]


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    lengths = np.vecdot(points, points)[:, None] + np.vecdot(centres, centres)
    return np.asarray(lengths - 2 * points @ centres.T)
