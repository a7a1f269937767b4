"""Foresees which vector accesses Triton finds by itself, so that only the others are cluttered with hints.

Triton follows contiguity, constancy and divisibility through integer arithmetic. This claims a subset of what it does.
"""

import math

from dslc.backends.triton.interface import ACCESS_BYTES, KNOWN_MULTIPLE
from dslc.program.expr import Const, Expr, Op
from dslc.tile.ir import (
    Access,
    Atomic,
    Axis,
    Kernel,
    Let,
    Load,
    Loop,
    Position,
    Scalar,
    Store,
    Value,
    axes_in,
    instructions,
)

_ADD = ("add", "index_add")
_SUBTRACT = ("sub", "index_sub")
_MULTIPLY = ("mul", "index_mul")


def run_width(access: Access) -> int:
    return min(access.width, ACCESS_BYTES // access.buffer.dtype.size)


def needed_multiples(kernel: Kernel) -> list[Scalar]:
    """The parameters whose promise Triton's launcher cannot pass on, and without which an access would be narrow."""
    accesses = [each.access for each in instructions(kernel.body) if isinstance(each, Load | Store | Atomic)]

    def findings(forgotten: Scalar | None) -> list[tuple[bool, bool]]:
        vectors = Vectors(kernel, forgotten)
        return [(vectors.finds_addresses(access), vectors.finds_mask(access)) for access in accesses]

    found = findings(None)
    scalars = [p for p in kernel.parameters if isinstance(p, Scalar) and 1 < p.multiple < KNOWN_MULTIPLE]
    return [scalar for scalar in scalars if findings(scalar) != found]


class Vectors:
    def __init__(self, kernel: Kernel, forgotten: Scalar | None = None) -> None:
        self._definitions: dict[Expr, Expr] = {}
        scalars = [p for p in kernel.parameters if isinstance(p, Scalar) and p != forgotten]
        self._multiples: dict[Expr, int] = {scalar.value: scalar.multiple for scalar in scalars}
        for instruction in instructions(kernel.body):
            match instruction:
                case Let(result, value) if not result.dtype.is_float:
                    self._definitions[result] = value
                    self._multiples[result] = self._multiple(value)
                case Loop(counter, start, _, step):
                    self._multiples[counter] = math.gcd(self._multiple(start), self._multiple(step))

    def finds_addresses(self, access: Access) -> bool:
        """Whether Triton sees that each run of the access has consecutive, aligned addresses."""
        if access.along is None or access.width == 1:
            return True
        is_aligned = access.buffer.alignment >= KNOWN_MULTIPLE
        return is_aligned and self._counts_up(access.offset, access.along, run_width(access))

    def finds_mask(self, access: Access) -> bool:
        """Whether Triton sees that the mask has one value on each run."""
        return (
            access.along is None or access.width == 1 or self._is_uniform(access.mask, access.along, run_width(access))
        )

    def _is_uniform(self, condition: Expr, axis: Axis, width: int) -> bool:
        if axis not in axes_in(condition):
            return True
        match condition:
            case Value() if condition in self._definitions:
                return self._is_uniform(self._definitions[condition], axis, width)
            case Op(name="and", args=conditions):
                return all(self._is_uniform(each, axis, width) for each in conditions)
            case Op(name="lt" | "ge", args=(run, limit)) | Op(name="gt" | "le", args=(limit, run)):
                return self._counts_up(run, axis, width) and self._is_base(limit, axis, width)
        return False

    def _counts_up(self, expr: Expr, axis: Axis, width: int) -> bool:
        match expr:
            case Position():
                return expr.axis == axis
            case Value() if expr in self._definitions:
                return self._counts_up(self._definitions[expr], axis, width)
            case Op(name="cast", args=(value,)):
                return self._counts_up(value, axis, width)
            case Op(name=name, args=(left, right)) if name in _ADD + _SUBTRACT:
                if name in _ADD and axis in axes_in(right):
                    left, right = right, left
                return self._is_base(right, axis, width) and self._counts_up(left, axis, width)
        return False

    def _is_base(self, expr: Expr, axis: Axis, width: int) -> bool:
        return axis not in axes_in(expr) and self._multiple(expr) >= width

    def _multiple(self, expr: Expr) -> int:
        """A power of two, up to KNOWN_MULTIPLE, that divides every element."""
        match expr:
            case Const(value=int(value)):
                multiple = value
            case Op(name="cast", args=(value,)):
                multiple = self._multiple(value) if value.dtype.kind == "int" else 1
            case Op(name=name, args=(left, right)) if name in _ADD + _SUBTRACT:
                multiple = math.gcd(self._multiple(left), self._multiple(right))
            case Op(name=name, args=(left, right)) if name in _MULTIPLY:
                multiple = self._multiple(left) * self._multiple(right)
            case _:
                multiple = self._multiples.get(expr, 1)
        return math.gcd(multiple, KNOWN_MULTIPLE)
