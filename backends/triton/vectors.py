"""Foresees which vector accesses Triton finds by itself, so that only the others are cluttered with hints.

Triton follows contiguity, constancy and divisibility through integer arithmetic. This claims a subset of what it does.
"""

import math

from dslc.backends.triton.interface import KNOWN_MULTIPLE
from dslc.program.build import conjuncts
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile.ir import Access, Axis, Kernel, Let, Loop, Position, Scalar, Value, axes_in, instructions

_ADD = ("add", "index_add")
_SUBTRACT = ("sub", "index_sub")
_MULTIPLY = ("mul", "index_mul")


class Vectors:
    def __init__(self, kernel: Kernel) -> None:
        self._definitions: dict[Expr, Expr] = {}
        self._multiples: dict[Expr, int] = {p.value: p.multiple for p in kernel.parameters if isinstance(p, Scalar)}
        for instruction in instructions(kernel.body):
            match instruction:
                case Let(result, value) if not result.dtype.is_float:
                    self._definitions[result] = value
                    self._multiples[result] = self._multiple(value)
                case Loop(counter, start, _, step):
                    self._multiples[counter] = math.gcd(self._multiple(start), self._multiple(step))

    def finds_addresses(self, access: Access, axis: Axis, width: int) -> bool:
        """Whether Triton sees aligned runs of `width` consecutive addresses along `axis`."""
        return access.buffer.alignment >= KNOWN_MULTIPLE and self._counts_up(access.offset, axis, width)

    def finds_mask(self, mask: Expr, axis: Axis, width: int) -> bool:
        """Whether Triton sees that `mask` has one value on each such run."""
        return all(self._is_uniform(condition, axis, width) for condition in conjuncts(mask))

    def sources(self, *exprs: Expr) -> set[Expr]:
        """The leaves that these are computed from, through named integers and conditions."""
        seen: set[Expr] = set()
        pending = list(exprs)
        while pending:
            new = [node for node in walk(pending.pop(), stop=seen.__contains__) if node not in seen]
            seen.update(new)
            pending += [self._definitions[node] for node in new if node in self._definitions]
        return seen

    def _is_uniform(self, condition: Expr, axis: Axis, width: int) -> bool:
        if axis not in axes_in(condition):
            return True
        match condition:
            case Value() if condition in self._definitions:
                return self.finds_mask(self._definitions[condition], axis, width)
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
