"""Strides, and how wide an access can provably be."""

import math
from collections.abc import Iterable, Sequence

from dslc.dtypes import I64
from dslc.plan.context import Context
from dslc.program.bounds import inside
from dslc.program.build import conjuncts, const, product
from dslc.program.expr import TRUE, Expr, Index, Op, Tensor, Var, free_in
from dslc.program.poly import Poly, extent, poly


def stride_of(tensor: Tensor, dim: int, context: Context) -> Expr:
    """A Var stands for a stride that is passed at run time. No name in a program is spelled like its."""
    layout = context.layout(tensor)
    if dim == layout.unit:
        return const(1)
    if dim in layout.passed(len(tensor.shape)):
        return Var(I64, f"{tensor.name}.stride{dim}", is_size=False)
    return poly(product(tensor.shape[dim + 1 :])).expr()


def widest(tensor: Tensor, context: Context) -> int:
    """The most elements of this tensor that one access can take."""
    return max(min(context.target.access_bytes, context.layout(tensor).alignment) // tensor.dtype.size, 1)


def aligned_elements(tensor: Tensor, subscripts: Sequence[Expr], context: Context) -> int:
    """A power of two, up to `widest`, that divides the offset of these subscripts."""
    passed = context.layout(tensor).passed(len(tensor.shape))
    parts = [poly(at) * poly(stride_of(tensor, dim, context)) for dim, at in enumerate(subscripts) if dim not in passed]
    apart = math.gcd(widest(tensor, context), *(context.facts.multiple(part.expr()) for part in parts))
    # The terms may also make up for each other, but not in a temporary, which has other strides in shared memory.
    if apart == widest(tensor, context) or len(parts) < 2 or tensor.role == "temporary":
        return apart
    return max(apart, math.gcd(widest(tensor, context), context.facts.multiple(sum(parts, Poly()).expr())))


def run_length(
    tensor: Tensor,
    subscripts: Sequence[Expr],
    index: Index,
    context: Context,
    guard: Expr = TRUE,
    *,
    whole_tiles: bool = False,
) -> int:
    """How many neighbouring values of `index` can share one access, which is made where `guard` holds.

    With `whole_tiles`, the index's range is known not to end within a run.
    """
    unit = context.layout(tensor).unit
    if unit is None or index in free_in([*subscripts[:unit], *subscripts[unit + 1 :]]):
        return 1
    first = _at_start(poly(subscripts[unit]), index, steps=(1,))
    if first is None:
        return 1
    start = [*subscripts[:unit], first.expr(), *subscripts[unit + 1 :]]
    run = math.gcd(
        aligned_elements(tensor, start, context), 0 if whole_tiles else context.facts.multiple(extent(index))
    )
    tests = [test for c in (inside(subscripts, tensor.shape, context.facts), guard) for test in conjuncts(c)]
    return math.gcd(run, uniform_run(tests, index, context))


def uniform_run(tests: Iterable[Expr], index: Index, context: Context) -> int:
    """A length of aligned runs of the index within which no test changes. 0 stands for any."""
    return math.gcd(*(_uniform_run(test, index, context) for test in tests if index in test.free))


def _at_start(value: Poly, index: Index, steps: tuple[int, ...]) -> Poly | None:
    """`value` at the index's first point, if it moves with the index by one of `steps`."""
    parts = value.linear_in(index)
    if parts is None or parts[0].constant not in steps or index in free_in(parts[1].atoms):
        return None
    return parts[1] + parts[0] * poly(index.start)


def _uniform_run(test: Expr, index: Index, context: Context) -> int:
    if not (isinstance(test, Op) and test.name in ("lt", "le", "gt", "ge") and test.args[0].dtype == I64):
        return 1
    gap = poly(test.args[0]) - poly(test.args[1])
    first = _at_start(gap, index, steps=(1, -1))
    if first is None:
        return 1
    rising = dict(gap.terms)[index,] == 1
    # The test changes where the index reaches this edge.
    edge = first * (-1 if rising else 1) + int((test.name in ("le", "gt")) == rising)
    return context.facts.multiple(edge.expr())
