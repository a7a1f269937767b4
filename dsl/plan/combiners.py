"""Turns every reduction and scan into one form: a Combiner, over plain inclusive points."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from dslc.dtypes import BOOL, F32, I32, I64, DType, Number
from dslc.operations import ORDERED_POINTS
from dslc.plan.context import Context
from dslc.program.build import cast, const, folded, op, product
from dslc.program.expr import FALSE, TRUE, Argument, Combiner, Expr, Index, Reduce, Scan, rewriter
from dslc.program.intervals import fits
from dslc.program.ir import Statement
from dslc.program.poly import count_of, extent, poly

Items = Sequence[Expr]
Combining = TypeVar("Combining", Reduce, Scan)
_OPERATION = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}
_LOG2_E = math.log2(math.e)


def expand_combiners(statements: list[Statement], context: Context) -> list[Statement]:
    def expand(node: Expr) -> Expr:
        if isinstance(node, Reduce) and isinstance(node.how, str):
            return _reduction(node, node.how, context)
        return _scan(node, context) if isinstance(node, Scan) else node

    rewrite = rewriter(expand)
    return [statement.map(rewrite) for statement in statements]


def combiner_of(node: Reduce | Scan) -> Combiner:
    assert isinstance(node.how, Combiner)
    return node.how


def items(node: Combining) -> list[Combining]:
    """The nodes for each item of the tuple that `node` is one item of."""
    return [replace(node, dtype=value.dtype, item=item) for item, value in enumerate(node.values)]


def first_item(node: Reduce | Scan) -> Expr:
    """The node that stands for the whole tuple."""
    return replace(node, dtype=node.values[0].dtype, item=0)


def combine(results: Items, earlier: Items, later: Items) -> tuple[Expr, ...]:
    """A Combiner's `results` (or `step`) for these operands."""
    known: dict[Expr, Expr] = {
        Argument(value.dtype, side, item): value
        for side, values in enumerate((earlier, later))
        for item, value in enumerate(values)
    }
    return tuple(map(rewriter(folded, known), results))


def masked(keep: Expr, values: Items, combiner: Combiner) -> tuple[Expr, ...]:
    return tuple(op("where", keep, value, identity) for value, identity in zip(values, combiner.identity, strict=True))


def flipped(combiner: Combiner) -> Combiner:
    """The combiner that, run forward, gives what this one gives in reverse."""
    if combiner.commutative:
        return combiner
    earlier, later = _arguments([value.dtype for value in combiner.identity])
    return Combiner(f"{combiner.name}_flipped", combine(combiner.results, later, earlier), combiner.identity)


def product_of(combiners: Sequence[Combiner]) -> Combiner:
    """Commutative combiners side by side, on one long tuple."""
    identity = tuple(value for combiner in combiners for value in combiner.identity)
    earlier, later = _arguments([value.dtype for value in identity])
    results: list[Expr] = []
    steps: list[Expr] = []
    for combiner in combiners:
        own = slice(len(results), len(results) + len(combiner.identity))
        results += combine(combiner.results, earlier[own], later[own])
        steps += combine(combiner.step or combiner.results, earlier[own], later[own])
    name = "_".join(dict.fromkeys(combiner.name for combiner in combiners))
    return Combiner(name, tuple(results), identity, commutative=True, step=tuple(steps))


def fixed_points(axes: Sequence[Index]) -> int | None:
    """The number of points, if the ranges' lengths are known at compile time."""
    lengths = [poly(extent(axis)).constant for axis in axes]
    return None if None in lengths else math.prod(max(length or 0, 0) for length in lengths)


def simple(how: str, dtype: DType) -> Combiner:
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.smallest, dtype.largest)
    identity = {"sum": 0, "prod": 1, "max": lowest, "min": highest, "any": 0, "all": 1}[how]
    operation = _OPERATION[{"max": "any", "min": "all"}[how] if dtype == BOOL and how in ("max", "min") else how]
    return _combiner(how, [(identity, dtype)], lambda a, b: [op(operation, a[0], b[0])], commutative=True)


def exponential_sum(dtype: DType, rate: float | None = _LOG2_E, *, depths: bool = False) -> Combiner:
    """Tuples (top, total), where `total` sums `exp2(rate * (v - top))`, with one exponential a step.

    Two more items come with `depths`, or without a `rate` (which must be above 0). The third sums those terms times
    `top - v`, or else carries any rate along. The fourth is the lowest `v`.
    """

    def results(a: Items, b: Items) -> Items:
        rises, level, gap = op("gt", a[0], b[0]), op("eq", a[0], b[0]), op("abs", op("sub", a[0], b[0]))
        top, exp2 = op("max", a[0], b[0]), "rough_exp2" if dtype == F32 else "exp2"
        if rate is None:
            own = op("max", a[2], b[2])
            scale = op(exp2, op("where", level, const(0, dtype), op("neg", op("mul", gap, own))))
            # An empty side is infinitely far below, which only a rate above 0 turns into a scale of 0.
            joined = [op("where", op("eq", y[1], 0), x[1], op("fma", y[1], scale, x[1])) for x, y in ((a, b), (b, a))]
            return top, op("where", rises, *joined), own, op("min", a[3], b[3])
        gap = op("where", level, const(0, dtype), gap)
        # The product's rounding grows with the gap, just as the difference's does, and a term shrinks far faster.
        scale = op(exp2, op("mul", gap, -rate))

        def rescaled(item: int) -> Expr:
            return op("where", rises, op("fma", b[item], scale, a[item]), op("fma", a[item], scale, b[item]))

        if not depths:
            return top, rescaled(1)
        sunk = op("mul", op("where", rises, b[1], a[1]), scale)
        return top, rescaled(1), op("fma", op("min", gap, dtype.largest), sunk, rescaled(2)), op("min", a[3], b[3])

    more = [-math.inf, math.inf] if rate is None else [0, math.inf] if depths else []
    return _combiner("exp_sum", [(value, dtype) for value in (-math.inf, 0, *more)], results, commutative=True)


def _arguments(dtypes: Sequence[DType]) -> tuple[Items, Items]:
    earlier, later = ([Argument(dtype, side, item) for item, dtype in enumerate(dtypes)] for side in (0, 1))
    return earlier, later


def _combiner(
    name: str,
    identity: Sequence[tuple[Number, DType]],
    results: Callable[[Items, Items], Items],
    *,
    commutative: bool = False,
) -> Combiner:
    arguments = _arguments([dtype for _, dtype in identity])
    return Combiner(name, tuple(results(*arguments)), tuple(const(*item) for item in identity), commutative)


def _reduction(node: Reduce, how: str, context: Context) -> Expr:
    value = node.values[0]
    match how:
        case "mean":
            total = _reduction(node, "sum", context)
            return op("div", total, cast(point_count(node, context), total.dtype))
        case "logsumexp":
            pair = replace(node, how=exponential_sum(node.dtype), values=(value, const(1, node.dtype)))
            top, total = items(pair)
            return op("add", top, op("log", total))
        case "argmax" | "argmin":
            return _arg_extreme(node, how, context)
        case "sum" | "prod" if node.dtype.is_float and 0 < (fixed_points(node.axes) or 0) <= ORDERED_POINTS:
            combiner = simple(how, node.dtype)
            start = const(-0.0 if how == "sum" else 1, node.dtype)  # adding to -0.0 changes no bit
            ordered = replace(combiner, identity=(start,), commutative=False, serial=True)
            return Reduce(node.dtype, ordered, node.axes, masked(node.filter, [value], combiner))
        case "prod" if node.dtype.is_float:
            return _float_product(node)
    dtype = _sum_type(value, node.axes, context) if how == "sum" else _working_type(node.dtype)
    combiner = _of_type(simple(how, node.dtype if how in ("max", "min") else dtype), how, dtype)
    return cast(Reduce(dtype, combiner, node.axes, (cast(value, dtype),), node.filter), node.dtype)


def _float_product(node: Combining) -> Expr:
    """A zero times factors that overflow together is 0. A second item notes the zeros, and the factors not finite."""
    (factor,), zero, not_finite = node.values, const(1, I32), const(2, I32)
    kind = op("where", op("eq", factor, 0), zero, op("where", _is_finite(factor), const(0, I32), not_finite))
    combiner = _combiner(
        "prod",
        [(1, node.dtype), (0, I32)],
        lambda a, b: [op("mul", a[0], b[0]), op("or", a[1], b[1])],
        commutative=True,
    )
    parts = items(replace(node, how=combiner, values=(factor, kind)))
    total, kinds = (_plain_scan(part) if isinstance(part, Scan) else part for part in parts)
    return op("where", op("and", op("eq", kinds, zero), op("isnan", total)), 0, total)


def _is_finite(value: Expr) -> Expr:
    return op("lt", op("abs", value), math.inf)


def _working_type(dtype: DType) -> DType:
    return dtype if dtype == BOOL else dtype.widened


def _of_type(combiner: Combiner, how: str, dtype: DType) -> Combiner:
    """`combiner` in a wider type, with the identity that it had."""
    return replace(simple(how, dtype), identity=(const(combiner.identity[0].value, dtype),))


def _sum_type(value: Expr, axes: Sequence[Index], context: Context) -> DType:
    if value.dtype != I64:
        return value.dtype
    points = math.prod(max(context.intervals(extent(axis))[1], 1) for axis in axes)
    low, high = context.intervals(value)
    return I32 if fits((low * points, high * points), I32) else I64


def is_box(node: Reduce) -> bool:
    """Whether the points are all combinations of the ranges' values."""
    return node.filter == TRUE and not any(axis.free & set(node.axes) - {axis} for axis in node.axes)


def point_count(node: Reduce, context: Context) -> Expr:
    if is_box(node):
        lengths = [count_of(axis) for axis in node.axes]
        return product(length if context.facts.at_most(0, length) else op("max", length, 0) for length in lengths)
    return _reduction(Reduce(I64, "sum", node.axes, (cast(node.filter, I64),)), "sum", context)


def _arg_extreme(node: Reduce, how: str, context: Context) -> Expr:
    (axis,), (value,) = node.axes, node.values
    low, high = context.intervals(axis)
    position_type = I32 if fits((low, high + 1), I32) else I64
    nowhere = position_type.largest
    worst = simple(how[3:], value.dtype).identity[0].value
    no_better = "le" if how == "argmax" else "ge"

    def beats(b: Expr, a: Expr) -> Expr:
        better = op("not", op(no_better, b, a))
        return op("and", better, op("not", op("isnan", a))) if a.dtype.is_float else better

    def choose(take: Expr, a: Items, b: Items) -> tuple[Expr, ...]:
        return tuple(op("where", take, new, old) for old, new in zip(a, b, strict=True))

    def results(a: Items, b: Items) -> Items:
        wins_tie = op("and", op("not", beats(a[0], b[0])), op("lt", b[1], a[1]))
        return choose(op("or", beats(b[0], a[0]), wins_tie), a, b)

    combiner = _combiner(how, [(worst, value.dtype), (nowhere, position_type)], results, commutative=True)
    a, b = _arguments([value.dtype, position_type])
    # Without a filter, a step can pass over the worst value: if there is no other, the first point wins.
    unfiltered = node.filter == TRUE
    takes = beats(b[0], a[0]) if unfiltered else op("or", beats(b[0], a[0]), op("eq", a[1], nowhere))
    combiner = replace(combiner, step=choose(takes, a, b))
    best, position = items(Reduce(value.dtype, combiner, node.axes, (value, cast(axis, position_type)), node.filter))
    if unfiltered:
        first = op("where", op("lt", axis.start, axis.stop), axis.start, -1)
        return op("where", op("eq", best, worst), first, cast(position, I64))
    return op("where", op("eq", position, nowhere), const(-1), cast(position, I64))


def _scan(node: Scan, context: Context) -> Expr:
    if isinstance(node.how, Combiner):
        return _plain_scan(node)
    if node.how == "linrec":
        return _plain_scan(replace(node, how=_linear(node.dtype), values=_linear_values(node, context), item=1))
    if node.how == "prod" and node.dtype.is_float:
        return _float_product(node)
    dtype = _sum_type(node.values[0], [node.along], context) if node.how == "sum" else _working_type(node.dtype)
    combiner = _of_type(simple(node.how, node.dtype if node.how in ("max", "min") else dtype), node.how, dtype)
    own = cast(node.values[0], dtype)
    subtracts = node.exclusive and node.how == "sum" and not dtype.is_float
    result = _plain_scan(replace(node, dtype=dtype, how=combiner, values=(own,), exclusive=node.exclusive != subtracts))
    return cast(op("sub", result, own) if subtracts else result, node.dtype)


def _plain_scan(node: Scan) -> Scan:
    """The same scan, with its options but `reverse` taken into the combiner."""
    combiner, values = combiner_of(node), node.values
    if node.exclusive:
        combiner, values = exclusive(combiner), (*combiner.identity, *values)
    if node.reset != FALSE:
        combiner, values = _segmented(combiner), (*values, node.reset)
    return Scan(node.dtype, combiner, node.along, values, node.reverse, item=node.item)


def _linear(dtype: DType) -> Combiner:
    """A product of finite factors leaves a zero alone, even if it has overflowed.

    The last item is what the factors make of a zero: 0, or NaN if one is not finite. A bool would cost more to move.
    """

    def step(a: Items, b: Items) -> Items:
        return op("mul", a[0], b[0]), op("fma", b[0], a[1], b[1]), op("add", a[2], b[2])

    def results(a: Items, b: Items) -> Items:
        factor, state, zero = step(a, b)
        is_zero = [op("eq", earlier, 0) for earlier in a[:2]]
        return op("where", is_zero[0], b[2], factor), op("where", is_zero[1], op("add", b[1], b[2]), state), zero

    combiner = _combiner("linrec", [(1, dtype), (0, dtype), (0, dtype)], results)
    return replace(combiner, step=tuple(step(*_arguments([dtype] * 3))))


def _linear_values(node: Scan, context: Context) -> tuple[Expr, ...]:
    """The first point takes in `init`, and nothing from before it."""
    factor, term, initial = node.values
    first = context.op("sub", node.along.stop, 1) if node.reverse else node.along.start
    starts = op("or", op("eq", node.along, first), node.reset)
    return (
        op("where", starts, const(0, node.dtype), factor),
        op("where", starts, op("add", op("mul", factor, initial), term), term),
        op("mul", factor, 0),
    )


def exclusive(inner: Combiner) -> Combiner:
    """The first half of the items leaves out the last point.

    Its identity is one on the left alone, and in the second half on the right too. Padding after the last point spoils
    only the first half of a total, which no later result uses.
    """
    count = len(inner.identity)

    def results(a: Items, b: Items) -> Items:
        return (*combine(inner.results, a[count:], b[:count]), *combine(inner.results, a[count:], b[count:]))

    identity = [(value.value, value.dtype) for value in inner.identity]
    return _combiner(f"exclusive_{inner.name}", identity * 2, results)


def _segmented(inner: Combiner) -> Combiner:
    """A last item says whether a reset lies within. Choosing, rather than multiplying, keeps a NaN from crossing."""

    def results(a: Items, b: Items) -> Items:
        joined = combine(inner.results, a[:-1], b[:-1])
        return (*(op("where", b[-1], *pair) for pair in zip(b[:-1], joined, strict=True)), op("or", a[-1], b[-1]))

    identity = [(value.value, value.dtype) for value in inner.identity]
    return _combiner(f"segmented_{inner.name}", [*identity, (False, BOOL)], results)
