"""Gives every name of a signature its value for one call.

Sizes may be torch's symbolic integers, so nothing here turns one into an `int`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dslc.backends.standalone.dimensions import is_linear, name_alone
from dslc.dtypes import F32, I64, DType
from dslc.errors import ArgumentError, CompileError, Diagnostic
from dslc.program.build import fold
from dslc.program.expr import Const, Expr, Named, Op, Var, walk
from dslc.program.signature import LEADING, Constant, Parameter, Signature
from dslc.program.text import show
from dslc.program.variables import names_in
from dslc.runtime.values import Value, as_scalar
from dslc.syntax.limits import LITERAL_BITS


class UnsuitedCall(CompileError, ArgumentError):
    """A kernel that passed the check fails it with one call's compile-time values, so either may be at fault."""


@dataclass(frozen=True)
class Shaped:
    """All that binding needs of a tensor."""

    dtype: DType
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Binding:
    constants: Mapping[str, Any]  # for `Definition.program`
    absent: frozenset[str]  # likewise
    values: Mapping[str, Any]  # of every name: sizes, scalars and compile-time parameters
    leading: tuple[int, ...]  # the dimensions that `...` stands for

    def dtype(self, parameter: Parameter) -> DType:
        return parameter.dtype if isinstance(parameter.dtype, DType) else self.values[parameter.dtype]

    def shape(self, parameter: Parameter) -> tuple[int, ...]:
        """The shape that the caller sees, with the leading dimensions spelled out."""
        sizes = tuple(compute(dim, self.values) for dim in _own_dimensions(parameter))
        sizes = (*sizes[:-1], sizes[-1] // 2) if sizes and self.dtype(parameter).is_packed else sizes
        return self.leading + sizes if has_leading(parameter) else sizes


def has_leading(parameter: Parameter) -> bool:
    return parameter.shape is not None and parameter.shape[:1] == (LEADING,)


def show_type(parameter: Parameter) -> str:
    dimensions = "" if parameter.shape is None else f"[{', '.join(map(show, parameter.shape))}]"
    return f"{parameter.dtype}{dimensions}"


def compute(expr: Expr, values: Mapping[str, Any]) -> Any:
    """As `evaluate`, for a dimension: i64 arithmetic does not wrap, and so leaves symbolic sizes symbolic."""
    if isinstance(expr, Var):
        return values[expr.name]
    results: dict[Expr, Any] = {}
    for node in walk(expr):
        match node:
            case Var():
                result = values[node.name]
            case Const():
                result = node.value
            case Named():
                result = results[node.value]
            case Op() if function := fold(node.name, node.dtype):
                result = function(*[results[arg] for arg in node.args])
                if node.dtype != I64 or node.args[-1].dtype.kind != "int":
                    result = node.dtype.convert(result)
                elif type(result) is int and result.bit_length() > LITERAL_BITS:  # squaring would run away
                    raise ArgumentError(f"{show(expr)} computes an integer past the limit of {LITERAL_BITS:,} bits")
            case _:
                raise TypeError(f"the host cannot compute {show(expr)}")
        results[node] = result
    return results[expr]


def bind(
    signature: Signature,
    tensors: Mapping[str, Shaped],
    given: Mapping[str, Value],
    absent: frozenset[str] = frozenset(),
) -> Binding:
    """Binds from `tensors`, then from `given` (see `check_values`), then from defaults, then by solving."""
    binder = Binder(signature, _unpacked(signature, tensors, given))
    binder.take(given)
    binder.settle()
    return binder.finish(absent)


def _unpacked(signature: Signature, tensors: Mapping[str, Shaped], given: Mapping[str, Value]) -> dict[str, Shaped]:
    """The tensors as the language sees them. Only the signature or the caller can tell that bytes hold `u4` or `i4`."""
    seen = dict(tensors)
    for parameter in signature.parameters + signature.outputs:
        if tensor := tensors.get(parameter.name):
            stated = given.get(parameter.dtype) if isinstance(parameter.dtype, str) else parameter.dtype
            dtype = (
                stated if isinstance(stated, DType) and stated.torch_name == tensor.dtype.torch_name else tensor.dtype
            )
            if dtype.is_packed:
                seen[parameter.name] = Shaped(dtype, (*tensor.shape[:-1], *(2 * size for size in tensor.shape[-1:])))
    return seen


class Binder:
    """The steps of `bind`, for a caller that chooses some values itself."""

    def __init__(self, signature: Signature, tensors: Mapping[str, Shaped]) -> None:
        self.values: dict[str, Any] = {}
        self._signature = signature
        self._origins: dict[str, str] = {}
        self._leading: tuple[int, ...] | None = None
        self._tensors = [(p, tensors[p.name]) for p in signature.parameters + signature.outputs if p.name in tensors]
        for parameter, tensor in self._tensors:
            self._take_dtype(parameter, tensor)
            self._take_rank(parameter, tensor)
        for parameter, _, dim, size in self._dimensions():
            if (name := name_alone(dim)) and name not in self.values:
                self._set(name, size, f"from {parameter.name}")

    def take(self, given: Mapping[str, Value]) -> None:
        for name, value in given.items():
            if name not in self.values:
                self._set(name, value, "as given")
            elif self.values[name] != value:
                raise ArgumentError(f"{name}: expected {self.values[name]} ({self._origins[name]}), got {value}")

    def settle(self) -> None:
        """Applies defaults and solves dimensions. A default may wait for a name that solving gives."""
        while self._apply_defaults() or self._solve_dimension():
            pass

    def finish(self, absent: frozenset[str]) -> Binding:
        signature = self._signature
        if absent:
            self._fill_unused(absent)
        scalars = [parameter for parameter in signature.parameters if parameter.shape is None]
        for name in [*(c.name for c in signature.constants), *signature.sizes, *(p.name for p in scalars)]:
            if name not in self.values:
                other = ", or write the dimension as an expression of other sizes" * (name in signature.sizes)
                raise ArgumentError(
                    f"{name}: nothing gives it a value; pass {name}=..., or -D {name}=... to dslc{other}"
                )
        for scalar in scalars:
            if type(value := self.values[scalar.name]) in (bool, int, float):
                dtype = scalar.dtype if isinstance(scalar.dtype, DType) else self.values[scalar.dtype]
                self.values[scalar.name] = as_scalar(scalar.name, value, dtype)
        self._check_sizes()
        if self._leading is None:
            self._leading = (self.values[LEADING.name],) if LEADING.name in self.values else ()
        constants = {constant.name: self.values[constant.name] for constant in signature.constants}
        return Binding(constants, absent, self.values, self._leading)

    def _set(self, name: str, value: object, origin: str) -> None:
        self.values[name] = value
        self._origins[name] = origin

    def _take_dtype(self, parameter: Parameter, tensor: Shaped) -> None:
        expected, why = parameter.dtype, ""
        if isinstance(expected, str):
            if expected not in self.values:
                self._set(expected, tensor.dtype, f"from {parameter.name}")
            expected, why = self.values[expected], f" ({expected} {self._origins[expected]})"
        if expected != tensor.dtype:
            raise ArgumentError(
                f"{parameter.name}: expected dtype {expected}{why}, got {tensor.dtype} ({tensor.dtype.torch_name})"
            )

    def _take_rank(self, parameter: Parameter, tensor: Shaped) -> None:
        rank = len(_own_dimensions(parameter))
        extra = len(tensor.shape) - rank
        if extra < 0 or (extra > 0 and not has_leading(parameter)):
            raise ArgumentError(
                f"{parameter.name}: expected {show_type(parameter)}, of rank {rank}"
                f"{' or more' if has_leading(parameter) else ''}, got rank {len(tensor.shape)}: shape {tensor.shape}"
            )
        if not has_leading(parameter):
            return
        if self._leading is None:
            self._leading = tensor.shape[:extra]
            self._set(LEADING.name, math.prod(self._leading), f"from {parameter.name}")
        elif self._leading != tensor.shape[:extra]:
            raise ArgumentError(
                f"{parameter.name}: expected the leading dimensions {self._leading} ({self._origins[LEADING.name]}), "
                f"got {tensor.shape[:extra]} in shape {tensor.shape}"
            )

    def _dimensions(self) -> Iterator[tuple[Parameter, Shaped, Expr, int]]:
        for parameter, tensor in self._tensors:
            dims = _own_dimensions(parameter)
            for dim, size in zip(dims, tensor.shape[len(tensor.shape) - len(dims) :], strict=True):
                yield parameter, tensor, dim, size

    def _apply_defaults(self) -> bool:
        known = len(self.values)
        defaulted: tuple[Constant | Parameter, ...] = (*self._signature.constants, *self._signature.parameters)
        for entry in defaulted:
            if entry.name not in self.values and (default := self._default(entry)) is not None:
                self._set(entry.name, default, "by default")
        return len(self.values) > known

    def _default(self, entry: Constant | Parameter) -> object:
        """None if it has none, or one that waits for another name."""
        if isinstance(entry.default, str):
            return self.values.get(entry.default)
        if not (isinstance(entry, Constant) and isinstance(entry.default, Expr)):
            return entry.default
        value = None if self._unknown(entry.default) else compute(entry.default, self.values)
        if type(value) is int and I64.convert(value) != value:
            message = f"the default of `{entry.name}` does not fit in i64{self._explain(entry.default)}"
            raise UnsuitedCall([Diagnostic(entry.span, message)])
        return value

    def _unknown(self, expr: Expr) -> list[str]:
        return [name for name in names_in(expr) if name not in self.values]

    def _solve_dimension(self) -> bool:
        waiting = {constant.name for constant in self._signature.constants if constant.default is not None}
        open_dimensions = [(*row, self._unknown(row[2])) for row in self._dimensions() if not name_alone(row[2])]
        for parameter, tensor, dim, size, unknown in sorted(open_dimensions, key=lambda row: bool(waiting & {*row[4]})):
            if len(unknown) != 1 or not is_linear(dim, unknown[0]):
                continue
            offset = compute(dim, self.values | {unknown[0]: 0})
            slope = compute(dim, self.values | {unknown[0]: 1}) - offset
            if slope == 0:
                continue
            if (size - offset) % slope != 0:
                raise ArgumentError(
                    f"{parameter.name}: expected {show_type(parameter)}, got shape {tensor.shape}: "
                    f"no whole {unknown[0]} makes {show(dim)} equal to {size}{self._explain(dim)}"
                )
            self._set(unknown[0], (size - offset) // slope, f"from {parameter.name}")
            return True
        return False

    def _fill_unused(self, absent: frozenset[str]) -> None:
        """Names that only absent tensors mention get a value that does not matter."""
        signature = self._signature
        present = {name for p in signature.parameters + signature.outputs if p.name not in absent for name in _names(p)}
        for parameter in signature.parameters:
            for name in _names(parameter) if parameter.name in absent else ():
                if name not in present and name not in self.values:
                    self._set(name, F32 if name == parameter.dtype else 0, f"without {parameter.name}")
                    self.settle()

    def _check_sizes(self) -> None:
        for name in self._signature.sizes:
            if self.values[name] < 0:
                raise ArgumentError(
                    f"{name}: a size cannot be negative, got {self.values[name]} ({self._origins[name]})"
                )
        for parameter, tensor, dim, size in self._dimensions():
            if (expected := compute(dim, self.values)) != size:
                raise ArgumentError(
                    f"{parameter.name}: expected {show_type(parameter)}, got shape {tensor.shape}: "
                    f"{show(dim)} must be {expected}, not {size}{self._explain(dim)}"
                )
        for output in self._signature.outputs:
            for dim in _own_dimensions(output):
                if (size := compute(dim, self.values)) < 0:
                    raise ArgumentError(
                        f"{output.name}: a size cannot be negative, but {show(dim)} is {size}{self._explain(dim)}"
                    )
                if type(size) is int and size > I64.largest:
                    raise ArgumentError(f"{output.name}: the size {show(dim)} does not fit in i64{self._explain(dim)}")

    def _explain(self, dim: Expr) -> str:
        known = [f"{name} = {self.values[name]} {self._origins[name]}" for name in names_in(dim) if name in self.values]
        return f" ({', '.join(known)})" if known else ""


def _own_dimensions(parameter: Parameter) -> tuple[Expr, ...]:
    return (parameter.shape or ())[has_leading(parameter) :]


def _names(parameter: Parameter) -> list[str]:
    return [*([parameter.dtype] if isinstance(parameter.dtype, str) else []), *names_in(*(parameter.shape or ()))]
