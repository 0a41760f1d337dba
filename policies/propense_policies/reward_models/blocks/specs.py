"""Blocks: the terms of the model. Each crosses a factor of the context with one of the arm."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.features.factors import Coded, Constant, Factor, Levels
from propense_policies.features.rows import ARM_ID, Rows
from propense_policies.stored import stored


class Design(NamedTuple):
    """A block's columns in each example. `places` may have a single row for all."""

    values: Floats  # (examples, entries)
    places: Ints
    width: int

    @classmethod
    def ones(cls, count: int) -> "Design":
        """The design of the intercept, which is 1 in each of `count` examples."""
        return cls(np.ones((count, 1)), np.zeros((1, 1), np.int64), 1)

    def times(self, weights: Floats) -> Floats:
        """Each example's sum of its values times their weights."""
        if self.values.shape[1] == 1:
            return self.values[:, 0] * weights[self.places[:, 0]]
        return np.asarray(np.vecdot(self.values, weights[self.places]))

    def sums(self, by_example: Floats, squared: bool = False) -> Floats:
        """For each column, the sum of its values, or their squares, times `by_example`."""
        values = self.values**2 if squared else self.values
        if len(self.places) < len(values):
            return sums_by(self.places[0], by_example @ values, self.width)
        return sums_by(self.places.ravel(), (values * by_example[:, None]).ravel(), self.width)


@stored("block")
@dataclass(frozen=True, eq=False)
class BlockSpec:
    """A weight for each column of a context's factor with each column of an arm's.

    With `match`, the two factors have the same columns, and one weight goes with their dot product:
    the tags or words that a visitor and an arm share, or the likeness of their vectors.
    """

    context: Factor
    arm: Factor
    match: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return (1, 1) if self.match else (self.context.width, self.arm.width)

    @property
    def width(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def entries(self) -> int:
        return 1 if self.match else self.context.entries * self.arm.entries

    @property
    def by_arm_id(self) -> bool:
        return is_arm_id(self.arm) and not self.match

    @property
    def is_numeric(self) -> bool:
        """Whether its columns hold amounts, and not which of several segments an example is in."""
        factors = (self.context, self.arm)
        return self.match or any(
            f.fields and f.entries == f.width and not isinstance(f, Levels) for f in factors
        )

    @property
    def affects_choice(self) -> bool:
        return not isinstance(self.arm, Constant)

    @property
    def kind(self) -> tuple[str, str]:
        """The kinds of its two factors. Blocks of one kind are about equally likely to matter."""
        return (
            self.context.kind,
            "match" if self.match else "id" if self.by_arm_id else self.arm.kind,
        )

    @property
    def name(self) -> tuple[object, ...]:
        """An identity for the block that stays the same when its factors are fitted again."""
        return self.kind, self.context.fields, self.arm.fields

    @property
    def match_scale(self) -> float:
        """Brings the dot product of two unrelated vectors to a spread of about 1."""
        return 1.0 if isinstance(self.context, Levels) else float(self.context.width**0.5)

    def design(self, x: Coded, z: Coded) -> Design:
        """The block's columns, given the codes of each example's context and arm."""
        count = len(x.values)
        if self.match:
            shared = x.dot(z.take(np.arange(count)[:, None])) * self.match_scale
            return Design(shared, np.zeros((1, 1), np.int64), 1)
        values = (x.values[:, :, None] * z.values[:, None, :]).reshape(count, -1)
        places = x.places[:, :, None] * self.arm.width + z.places[:, None, :]
        return Design(values, places.reshape(len(places), -1), self.width)

    def design_of(self, contexts: Rows, arms: Rows) -> Design:
        return self.design(self.context.encode(contexts), self.arm.encode(arms))


@stored("fitted block")
@dataclass(frozen=True, eq=False)
class FittedBlock:
    """A block in the model, with the normal posterior of each of its weights."""

    spec: BlockSpec
    prior_variance: float
    weights: Floats  # in the spec's shape
    variances: Floats

    @classmethod
    def new(cls, spec: BlockSpec, prior_variance: float) -> "FittedBlock":
        return cls(spec, prior_variance, np.zeros(spec.shape), np.full(spec.shape, prior_variance))


def is_arm_id(factor: Factor) -> bool:
    return isinstance(factor, Levels) and factor.field == ARM_ID
