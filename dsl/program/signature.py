"""What a kernel takes and gives, before its compile-time parameters have values."""

from dataclasses import dataclass
from typing import Literal

from dslc.dtypes import I64, DType, Number
from dslc.errors import Span
from dslc.program.expr import Expr, Var

# The product of the dimensions that `...` stands for. They are the same in every tensor that has them.
LEADING = Var(I64, "...")


@dataclass(frozen=True)
class Constant:
    """A compile-time parameter. A default may name an earlier dtype, or be an expression of other names."""

    name: str
    kind: Literal["dtype", "int", "bool"]
    span: Span
    default: DType | str | int | bool | Expr | None = None


@dataclass(frozen=True)
class Parameter:
    """A parameter or an output. In `shape`, compile-time integers are Vars, as sizes are."""

    name: str
    dtype: DType | str  # a string names a Constant
    shape: tuple[Expr, ...] | None  # None for a scalar; LEADING may come first
    inout: bool = False
    optional: bool = False  # a tensor that defaults to none
    default: Number | None = None
    like: str | None = None  # for an output: the parameter whose order in memory it takes


@dataclass(frozen=True)
class Signature:
    name: str
    doc: str  # the comment above the kernel
    text: str  # as written, on one line
    constants: tuple[Constant, ...]
    parameters: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    sizes: tuple[str, ...]  # the run-time sizes; one that no parameter's shape gives comes by keyword
