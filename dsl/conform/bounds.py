"""The set of values that the language allows each element to have."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from dslc.dtypes import F64, I64, DType, Number
from dslc.reference.elementwise import bits, cast


@dataclass(frozen=True)
class Bounds:
    """Values of `dtype` from `lo` to `hi`, with -0.0 below 0.0, and NaN where `nan` holds.

    The ends are held as f64 or i64. Both are NaN where no number is allowed. The three tensors broadcast.
    """

    dtype: DType
    lo: Tensor
    hi: Tensor
    nan: Tensor

    @staticmethod
    def of(values: Tensor | Number, dtype: DType) -> Bounds:
        if not isinstance(values, Tensor):
            values = torch.tensor(dtype.convert(values), dtype=torch.float64 if dtype.is_float else torch.int64)
        wide = cast(values, F64 if dtype.is_float else I64)
        return Bounds(dtype, wide, wide, wide.isnan())

    @staticmethod
    def anything(dtype: DType) -> Bounds:
        lo, hi = (-math.inf, math.inf) if dtype.is_float else (dtype.smallest, dtype.largest)
        return Bounds(dtype, Bounds.of(lo, dtype).lo, Bounds.of(hi, dtype).hi, torch.tensor(dtype.is_float))

    @staticmethod
    def around(dtype: DType, lo: Tensor, hi: Tensor, nan: Tensor) -> Bounds:
        """From real numbers. Rounding is monotonic, so a value of `dtype` between them is between their roundings."""
        return Bounds(dtype, cast(lo, dtype).double(), cast(hi, dtype).double(), nan)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.lo, self.hi, self.nan))

    def map(self, change: Callable[[Tensor], Tensor]) -> Bounds:
        return Bounds(self.dtype, *map(change, self))

    def clone(self) -> Bounds:
        return self.map(torch.clone)

    @property
    def only_nan(self) -> Tensor:
        return self.lo.isnan()

    @property
    def spread(self) -> Tensor:
        """Where the ends differ."""
        return (bits(self.lo) != bits(self.hi)) & ~self.only_nan

    @property
    def undecided(self) -> Tensor:
        return self.spread | (self.nan & ~self.only_nan)

    @property
    def unbounded(self) -> Tensor:
        everything = Bounds.anything(self.dtype)
        return (self.lo == everything.lo) & (self.hi == everything.hi)

    @property
    def magnitude(self) -> Tensor:
        return torch.maximum(self.lo.double().abs(), self.hi.double().abs())

    @property
    def has_zero(self) -> Tensor:
        return (self.lo <= 0) & (self.hi >= 0)

    def allows(self, values: Tensor) -> Tensor:
        found = Bounds.of(values, self.dtype)
        within = (_rank(self.lo) <= _rank(found.lo)) & (_rank(found.lo) <= _rank(self.hi)) & ~self.only_nan
        return torch.where(found.nan, self.nan, within)

    def unless(self, condition: Tensor, other: Bounds) -> Bounds:
        return Bounds(
            self.dtype, *[torch.where(condition, theirs, mine) for mine, theirs in zip(self, other, strict=True)]
        )

    def lost(self, condition: Tensor) -> Bounds:
        """With any value allowed where `condition` holds."""
        return self.unless(condition, Bounds.anything(self.dtype)) if condition.any() else self

    def with_both_zeros(self, condition: Tensor) -> Bounds:
        lo = torch.where(condition & (self.lo == 0), -0.0, self.lo)
        return Bounds(self.dtype, lo, torch.where(condition & (self.hi == 0), 0.0, self.hi), self.nan)


def _rank(values: Tensor) -> Tensor:
    """Integers in the order of the values."""
    if not values.is_floating_point():
        return values
    return bits(values) ^ ((bits(values) >> 63) & I64.largest)


def hull(*choices: Bounds) -> Bounds:
    def join(a: Bounds, b: Bounds) -> Bounds:
        lo = torch.where(a.only_nan | (~b.only_nan & (_rank(b.lo) < _rank(a.lo))), b.lo, a.lo)
        hi = torch.where(a.only_nan | (~b.only_nan & (_rank(b.hi) > _rank(a.hi))), b.hi, a.hi)
        return Bounds(a.dtype, lo, hi, a.nan | b.nan)

    return reduce(join, choices)


def epsilon(dtype: DType) -> float:
    """The step above 1, which is twice the relative error of one rounding."""
    return 2.0**-dtype.mantissa


def least_normal(dtype: DType) -> float:
    return 2.0 ** (2 - math.frexp(dtype.largest)[1])
