"""Every nest of the cheap operations, which an assembler may fuse into one instruction."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from dslc.dtypes import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, F64, I8, I16, I32, I64, U8, DType

MOST_OPERATIONS = 3
COMPUTE_TYPES = (I32, I64, F32, F64)
_NARROW_TYPES = (I8, U8, I16, F8E4M3, F8E5M2, F16, BF16)


@dataclass(frozen=True)
class Step:
    """One operation on operands of fixed types."""

    form: str  # with `{}` for each operand
    operands: tuple[DType, ...]
    result: DType
    commutes: bool = False  # in its first two operands


@dataclass(frozen=True)
class Nest:
    """A step on other nests. None stands for an input, and no input is used twice."""

    step: Step
    parts: tuple[Nest | None, ...]

    @cached_property
    def form(self) -> str:
        return self.step.form.format(*(part.form if part else "{}" for part in self.parts))

    @cached_property
    def inputs(self) -> tuple[DType, ...]:
        pairs = zip(self.parts, self.step.operands, strict=True)
        return tuple(each for part, dtype in pairs for each in (part.inputs if part else [dtype]))


@dataclass(frozen=True)
class Probe:
    """A nest where it is tried: alone, or inside a reduction."""

    nest: Nest
    reduction: str = ""
    stored: DType | None = None  # the narrow type that its inputs and its result are held in

    @property
    def inputs(self) -> list[DType]:
        return [self._held(dtype) for dtype in self.nest.inputs]

    @property
    def result(self) -> DType:
        return I64 if self.reduction == "sum" else self._held(self.nest.step.result)

    def _held(self, dtype: DType) -> DType:
        return self.stored if self.stored and self.stored.widened == dtype else dtype

    def text(self, operands: Sequence[str]) -> str:
        value = self.nest.form.format(*operands)
        if self.reduction:
            return f"{self.reduction}({value} for n)"
        return f"{self.result}({value})" if self.result == self.stored else value


def _steps_on(dtype: DType) -> Iterator[Step]:
    one, two = (dtype,), (dtype, dtype)
    commuting = ["({} + {})", "({} * {})", "min({}, {})", "max({}, {})"]
    unary = ["(-{})", "abs({})", "max({}, 0)"]
    if dtype.is_float:
        yield Step("fma({}, {}, {})", (dtype,) * 3, dtype, commutes=True)
        yield Step("({} <= {})", two, BOOL)  # which for integers is the opposite of `<`
    else:
        commuting += ["({} & {})", "({} | {})", "({} ^ {})"]
        unary += ["(~{})", "({} << 3)", "({} >> 5)"]  # a count that varies has guards around it, and so joins nothing
    yield from (Step(form, two, dtype, commutes=True) for form in commuting)
    yield from (Step(form, one, dtype) for form in unary)
    yield Step("({} - {})", two, dtype)
    yield Step("({} < {})", two, BOOL)
    yield Step("({} == {})", two, BOOL, commutes=True)
    yield Step("where({}, {}, {})", (BOOL, *two), dtype)
    yield Step(f"{dtype}({{}})", (BOOL,), dtype)


def _conversions() -> Iterator[Step]:
    for pair in (I32, I64), (F32, F64), (I32, F32):
        yield from (Step(f"{target}({{}})", (source,), target) for source, target in itertools.permutations(pair))
    for narrow in I16, F16:
        yield Step(f"{narrow.widened}({narrow}({{}}))", (narrow.widened,), narrow.widened)


STEPS = (
    *(step for dtype in COMPUTE_TYPES for step in _steps_on(dtype)),
    *_conversions(),
    *(Step(f"({{}} {symbol} {{}})", (BOOL, BOOL), BOOL, commutes=True) for symbol in "&|^"),
    Step("(~{})", (BOOL,), BOOL),
)


def nests(steps: Sequence[Step], most: int) -> list[list[Nest]]:
    """Those of one operation, those of two, and so on. Of two that differ by swapping operands that commute, one."""
    levels: list[list[Nest]] = []

    def numbered(size: int, dtype: DType) -> list[tuple[tuple[int, int], Nest | None]]:
        if size == 0:
            return [((0, 0), None)]
        return [((size, number), nest) for number, nest in enumerate(levels[size - 1]) if nest.step.result == dtype]

    for below in range(most):
        level = []
        for step in steps:
            for sizes in itertools.product(range(below + 1), repeat=len(step.operands)):
                if sum(sizes) == below:
                    choices = itertools.product(*map(numbered, sizes, step.operands))
                    kept = (parts for parts in choices if not step.commutes or parts[0][0] <= parts[1][0])
                    level += [Nest(step, tuple(nest for _, nest in parts)) for parts in kept]
        levels.append(level)
    return levels


def probes(steps: Sequence[Step] = STEPS, most: int = MOST_OPERATIONS) -> list[Probe]:
    """A reduction counts as one of the operations, and so does being held in a narrow type."""
    levels = nests(steps, most)
    found = [Probe(nest) for level in levels for nest in level]
    for nest in itertools.chain(*levels[:-1]):
        result = nest.step.result
        # A float sum may take any order, so it has no one right value.
        reductions = {"bool": ("any", "all"), "int": ("max", "min", "sum"), "float": ("max", "min")}[result.kind]
        found += [Probe(nest, reduction) for reduction in reductions]
        found += [Probe(nest, stored=narrow) for narrow in _NARROW_TYPES if narrow.widened in nest.inputs]
    return found
