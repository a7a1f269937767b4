"""What an expression evaluates to, and the rules by which a value gets or changes its type."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dslc.check.mistakes import Mismatch, Mistake
from dslc.dtypes import BOOL, F32, I64, U64, DType
from dslc.program import build
from dslc.program.expr import Const, Expr


@dataclass(frozen=True, eq=False)
class Literal:
    """A number that has no type until it meets one."""

    value: int | float
    bit_pattern: bool = False  # written in hexadecimal

    @property
    def dtype(self) -> DType:
        """The type that it has alone."""
        return F32 if isinstance(self.value, float) else I64

    def __eq__(self, other: object) -> bool:
        # By repr, which tells 1 from 1.0 and 0.0 from -0.0.
        return isinstance(other, Literal) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


Scalar = Expr | Literal
Value = Scalar | tuple[Scalar, ...]


def scalar(value: Value) -> Scalar:
    if isinstance(value, tuple):
        raise Mistake("a tuple cannot stand here", "name its items first, as in `a, b = ...`")
    return value


def typed(value: Scalar) -> Expr:
    """A value that stands alone."""
    return convert(value, value.dtype)


def common_type(values: Iterable[Scalar]) -> DType:
    """The type in which an operator takes these operands."""
    values = list(values)
    dtypes = [value.dtype.widened for value in values if isinstance(value, Expr) or value.dtype.is_float]
    common = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.size, dtype.is_unsigned), default=I64)
    signed = [value.dtype for value in values if isinstance(value, Expr) and not value.dtype.is_unsigned]
    if common.is_unsigned and signed:
        hint = f"cast one of them, as in `{common}(...)` or `i64(...)`"
        raise Mismatch(f"{common} meets {signed[0]}, and neither holds all values of the other", hint)
    return common


def float_type(values: Iterable[Scalar]) -> DType:
    dtype = common_type(value for value in values if value.dtype.is_float)
    return dtype if dtype.is_float else F32


def convert(value: Scalar, dtype: DType) -> Expr:
    """`value` in a type that it takes without a written cast. An integer literal must fit."""
    if isinstance(value, Expr):
        return build.cast(value, dtype)
    if isinstance(value.value, int) and not _fits(value, dtype.widened if dtype.is_float else dtype):
        shown = str(value.value) if abs(value.value) < 10**24 else "this integer"
        hint = f"it runs from {dtype.smallest} to {dtype.largest}; only hexadecimal gives a bit pattern"
        raise Mismatch(f"{shown} does not fit in {dtype}", "" if dtype.is_float or value.bit_pattern else hint)
    return build.const(value.value, dtype)


def _fits(literal: Literal, dtype: DType) -> bool:
    if literal.bit_pattern and dtype.kind == "int":
        return abs(literal.value) < 1 << dtype.bits
    return dtype.smallest <= literal.value <= dtype.largest


def explicit_cast(value: Scalar, dtype: DType) -> Expr:
    """`dtype(value)`. A literal reaches a float type directly, so that `f64(0.1)` keeps all of its digits."""
    is_large = dtype == U64 and isinstance(value, Literal) and isinstance(value.value, int) and value.value > 0
    return convert(value, dtype) if dtype.is_float or is_large else build.cast(typed(value), dtype)


def check_storable(value: Scalar, dtype: DType, name: str) -> None:
    if dtype == BOOL and value.dtype != BOOL:
        raise Mismatch(f"`{name}` holds bool, and this value is {value.dtype}", "compare it, or cast it: `bool(...)`")
    if dtype.kind == "int" and value.dtype.is_float:
        hint = f"cast it with `{dtype}(...)`, which truncates, or give `{name}` a float type"
        raise Mismatch(f"`{name}` holds {dtype}, and this value is {value.dtype}", hint)


def truth(value: Scalar) -> Expr:
    """A condition. As in Python, a number is true unless it is 0."""
    return build.const(value.value, BOOL) if isinstance(value, Literal) else build.cast(value, BOOL)


def integer(value: Scalar, what: str) -> Expr:
    """An i64 for a subscript, a bound or a dimension."""
    if value.dtype.kind != "int":
        hint = "divide with `//`, or cast with `i64(...)`" if value.dtype.is_float else "cast it with `i64(...)`"
        raise Mismatch(f"{what} must be an integer, and this is {value.dtype}", hint)
    return convert(value, I64)


def constant(value: Scalar) -> int | float | None:
    """The number, if it is known at compile time."""
    return value.value if isinstance(value, Literal | Const) else None


def holds_exactly(dtype: DType, value: Scalar) -> bool:
    """Whether `value` can be kept as a `dtype`, and an operator then sees what it would have seen."""
    mixed = common_type([build.const(0, dtype), value])
    if mixed != dtype.widened:
        return False
    wide = convert(value, mixed)
    survives = isinstance(wide, Const) and build.cast(build.cast(wide, dtype), mixed) == wide
    return survives or dtype in (mixed, value.dtype)
