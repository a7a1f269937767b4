"""What stays the same, or counts up, over aligned runs of neighbouring positions."""

import math

from dslc.program.build import conjuncts
from dslc.program.expr import Const, Expr, Op
from dslc.tile.ir import Axis, Kernel, Let, Load, Loop, Position, Scalar, Store, Value, axes_in
from dslc.tile.walking import instructions

LONGEST_RUN = 16

_ADD = ("add", "index_add")
_SUBTRACT = ("sub", "index_sub")
_MULTIPLY = ("mul", "index_mul")


class Runs:
    """A run's `width` is a power of two, up to LONGEST_RUN. The promise of a `forgotten` parameter is not used."""

    def __init__(self, kernel: Kernel, forgotten: Scalar | None = None) -> None:
        self._definitions: dict[Expr, Expr] = {}
        self._uniform: dict[tuple[Expr, Axis, int], bool] = {}
        scalars = [p for p in kernel.parameters if isinstance(p, Scalar) and p != forgotten]
        self._multiples: dict[Expr, int] = {scalar.value: scalar.multiple for scalar in scalars}
        for instruction in instructions(kernel.body):
            match instruction:
                case Let(result, value) if not result.dtype.is_float:
                    self._definitions[result] = value
                    self._multiples[result] = self.multiple(value)
                case Loop(counter, start, _, step):
                    self._multiples[counter] = math.gcd(self.multiple(start), self.multiple(step))

    def with_promises(self, kernel: Kernel) -> "Runs":
        """Adds what wide accesses promise of their masks, which a compiler could not find out."""
        for step in instructions(kernel.body):
            if isinstance(step, Load | Store) and (axis := step.access.along):
                terms, widths = [step.access.mask], [1 << bits for bits in range(step.access.width.bit_length())]
                for term in terms:
                    parts = conjuncts(self._definitions.get(term, term))
                    terms += parts * (len(parts) > 1)
                    self._uniform |= {(term, axis, width): True for width in widths}
        return self

    def is_uniform(self, condition: Expr, axis: Axis, width: int) -> bool:
        """Whether a condition has one value on each run."""
        key = condition, axis, width
        if key not in self._uniform:
            self._uniform[key] = self._find_uniform(*key)
        return self._uniform[key]

    def _find_uniform(self, condition: Expr, axis: Axis, width: int) -> bool:
        if axis not in axes_in(condition):
            return True
        match condition:
            case Value() if condition in self._definitions:
                return self.is_uniform(self._definitions[condition], axis, width)
            case Op(name="and" | "xor", args=conditions):
                return all(self.is_uniform(each, axis, width) for each in conditions)
            case Op(name="eq" | "ne", args=(Op(name="and", args=(run, Const(value=int(bits)))), Const())):
                return bits % width == 0 and self.counts_up(run, axis, width)
            case Op(name="lt" | "ge", args=(run, limit)) | Op(name="gt" | "le", args=(limit, run)):
                return self.counts_up(run, axis, width) and self._is_base(limit, axis, width)
        return False

    def counts_up(self, expr: Expr, axis: Axis, width: int) -> bool:
        """Whether each run holds consecutive integers, from a multiple of the width on."""
        match expr:
            case Position():
                return expr.axis == axis
            case Value() if expr in self._definitions:
                return self.counts_up(self._definitions[expr], axis, width)
            case Op(name="cast", args=(value,)) if not expr.dtype.is_float:
                return self.counts_up(value, axis, width)
            case Op(name=name, args=(left, right)) if name in _ADD + _SUBTRACT:
                if name in _ADD and axis in axes_in(right):
                    left, right = right, left
                return self._is_base(right, axis, width) and self.counts_up(left, axis, width)
        return False

    def _is_base(self, expr: Expr, axis: Axis, width: int) -> bool:
        return axis not in axes_in(expr) and self.multiple(expr) >= width

    def multiple(self, expr: Expr) -> int:
        """A power of two, up to LONGEST_RUN, that divides every element."""
        match expr:
            case Const(value=int(value)):
                multiple = value
            case Op(name="cast", args=(value,)):
                multiple = self.multiple(value) if value.dtype.kind == "int" else 1
            case Op(name=name, args=(left, right)) if name in _ADD + _SUBTRACT:
                multiple = math.gcd(self.multiple(left), self.multiple(right))
            case Op(name=name, args=(left, right)) if name in _MULTIPLY:
                multiple = self.multiple(left) * self.multiple(right)
            case _:
                multiple = self._multiples.get(expr, 1)
        return math.gcd(multiple, LONGEST_RUN)
