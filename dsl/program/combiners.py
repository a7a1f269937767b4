"""The Combiners of the built-in reductions and scans, and ways to make one Combiner from another."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from dslc.dtypes import BOOL, F32, I32, DType, Number
from dslc.operations import ORDERED_POINTS
from dslc.program.build import const, folded, op, unnamed
from dslc.program.expr import TRUE, Argument, Combiner, Const, Expr, Index, Levelled, Op, Reduce, Scan, rewriter
from dslc.program.poly import extent, poly

Items = Sequence[Expr]
Combining = TypeVar("Combining", bound=Reduce | Scan)
_OPERATION = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}
_LOG2_E = math.log2(math.e)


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


def in_combiner(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """`node`, with `change` applied to its Combiner's results if it has one. They are no children of it."""
    if isinstance(node, Reduce | Scan) and isinstance(node.how, Combiner):
        return replace(node, how=replace(node.how, results=tuple(map(change, node.how.results))))
    return node


def working_type(dtype: DType) -> DType:
    """In which an item is combined."""
    return dtype if dtype == BOOL else dtype.widened


def masked(keep: Expr, values: Items, combiner: Combiner) -> tuple[Expr, ...]:
    return tuple(op("where", keep, value, identity) for value, identity in zip(values, combiner.identity, strict=True))


def flipped(combiner: Combiner) -> Combiner:
    """The combiner that, run forward, gives what this one gives in reverse."""
    if combiner.commutative:
        return combiner
    earlier, later = arguments_of([value.dtype for value in combiner.identity])
    return replace(
        combiner, name=f"{combiner.name}_flipped", results=combine(combiner.results, later, earlier), step=()
    )


def paired_indices(nodes: Iterable[Expr]) -> dict[Index, set[int]]:
    """The indices along which the order is fixed, each with the sizes of its trees."""
    found: dict[Index, set[int]] = {}
    for node in nodes:
        if isinstance(node, Reduce | Scan) and (points := combiner_of(node).paired):
            found.setdefault(node.along if isinstance(node, Scan) else node.axes[0], set()).add(points)
    return found


def is_symmetric(combiner: Combiner) -> bool:
    """Whether swapping the operands changes no bit, but for which NaN it is."""
    earlier, later = arguments_of([value.dtype for value in combiner.identity])
    return all(
        isinstance(result, Op) and result.name in ("add", "mul", "or") and result.args == pair
        for result, pair in zip(combiner.results, zip(earlier, later, strict=True), strict=True)
    )


def product_of(combiners: Sequence[Combiner]) -> Combiner:
    """Commutative combiners side by side, on one long tuple."""
    identity = tuple(value for combiner in combiners for value in combiner.identity)
    earlier, later = arguments_of([value.dtype for value in identity])
    results: list[Expr] = []
    steps: list[Expr] = []
    for combiner in combiners:
        own = slice(len(results), len(results) + len(combiner.identity))
        results += combine(combiner.results, earlier[own], later[own])
        steps += combine(combiner.step or combiner.results, earlier[own], later[own])
    name = "_".join(dict.fromkeys(combiner.name for combiner in combiners))
    return Combiner(name, tuple(results), identity, commutative=True, step=tuple(steps))


def folds_each_pass(combiner: Combiner) -> bool:
    """Whether a thread should combine its own points in each pass, since a total for each would take many registers."""
    is_wide = all(value.dtype.size == 8 for value in combiner.identity)
    return is_wide and combiner.commutative and not combiner.paired and combiner.step in ((), combiner.results)


def fixed_points(axes: Sequence[Index]) -> int | None:
    """The number of points, if the ranges' lengths are known at compile time."""
    lengths = [poly(extent(axis)).constant for axis in axes]
    return None if None in lengths else math.prod(max(length or 0, 0) for length in lengths)


def in_source_order(node: Reduce) -> bool:
    """Whether this is a float sum, product or mean whose order the language fixes."""
    if node.how not in ("sum", "prod", "mean") or not node.dtype.is_float:
        return False
    points = 1
    for axis in node.axes:
        start, stop = unnamed(axis.start), unnamed(axis.stop)
        if not (isinstance(start, Const) and isinstance(stop, Const)):
            return False
        points *= max(int(stop.value - start.value), 0)
    return points <= ORDERED_POINTS


def simple(how: str, dtype: DType) -> Combiner:
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.smallest, dtype.largest)
    identity = {"sum": 0, "prod": 1, "max": lowest, "min": highest, "any": 0, "all": 1}[how]
    operation = _OPERATION[{"max": "any", "min": "all"}[how] if dtype == BOOL and how in ("max", "min") else how]
    return combiner_from(how, [(identity, dtype)], lambda a, b: [op(operation, a[0], b[0])], commutative=True)


def exponential_sum(dtype: DType, rate: float | None = _LOG2_E, *, depths: bool = False) -> Combiner:
    """Tuples (top, total), where `total` sums `exp2(rate * (v - top))`, with one exponential a step.

    Two more items come with `depths`, or without a `rate` (which must be above 0). The third sums those terms times
    `top - v`, or else carries any rate along. The fourth is the lowest `v`.
    """
    exp2 = "rough_exp2" if dtype == F32 else "exp2"

    def results(a: Items, b: Items) -> Items:
        rises, level, gap = op("gt", a[0], b[0]), op("eq", a[0], b[0]), op("abs", op("sub", a[0], b[0]))
        top = op("max", a[0], b[0])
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

    def below(top: Expr, b: Items) -> Items:
        gap = op("sub", b[0], top)
        scale = op(exp2, op("mul", gap, b[2] if rate is None else rate))
        term = op("mul", b[1], scale)
        if rate is None:
            return op("where", op("eq", b[1], 0), b[1], term), *b[2:]
        if not depths:
            return (term,)
        return term, op("fma", op("min", op("neg", gap), dtype.largest), term, op("mul", b[2], scale)), b[3]

    more = ["max", "min"] if rate is None else ["sum", "min"] if depths else []
    rest = product_of([simple(how, dtype) for how in ("sum", *more)])
    identity = [(-math.inf, dtype), *((each.value, dtype) for each in rest.identity)]
    a, b = arguments_of([dtype] * len(identity))
    combiner = combiner_from("exp_sum", identity, results, commutative=True)
    return replace(combiner, levelled=Levelled(tuple(below(a[0], b)), rest))


def arguments_of(dtypes: Sequence[DType]) -> tuple[Items, Items]:
    earlier, later = ([Argument(dtype, side, item) for item, dtype in enumerate(dtypes)] for side in (0, 1))
    return earlier, later


def combiner_from(
    name: str,
    identity: Sequence[tuple[Number, DType]],
    results: Callable[[Items, Items], Items],
    *,
    commutative: bool = False,
) -> Combiner:
    arguments = arguments_of([dtype for _, dtype in identity])
    return Combiner(name, tuple(results(*arguments)), tuple(const(*item) for item in identity), commutative)


def float_product(node: Combining, finished: Callable[[Combining], Expr]) -> Expr:
    """A zero times factors that overflow together is 0. A second item notes the zeros, and the factors not finite."""
    (factor,), zero, not_finite = node.values, const(1, I32), const(2, I32)
    kind = op("where", op("eq", factor, 0), zero, op("where", _is_finite(factor), const(0, I32), not_finite))
    combiner = combiner_from(
        "prod",
        [(1, node.dtype), (0, I32)],
        lambda a, b: [op("mul", a[0], b[0]), op("or", a[1], b[1])],
        commutative=True,
    )
    total, kinds = map(finished, items(replace(node, how=combiner, values=(factor, kind))))
    return op("where", op("and", op("eq", kinds, zero), op("isnan", total)), 0, total)


def _is_finite(value: Expr) -> Expr:
    return op("lt", op("abs", value), math.inf)


def is_box(node: Reduce) -> bool:
    """Whether the points are all combinations of the ranges' values."""
    return node.filter == TRUE and not any(axis.free & set(node.axes) - {axis} for axis in node.axes)


def _linear(dtype: DType) -> Combiner:
    """A product of finite factors leaves a zero alone, even if it has overflowed.

    The last item is what the factors make of a zero: a zero, or NaN if one is not finite. A bool would cost more to
    move. For a single later point the step has the bits of the results, so a fixed order may take either.
    """

    def step(a: Items, b: Items) -> Items:
        return op("mul", a[0], b[0]), op("fma", b[0], a[1], b[1]), op("mul", a[2], b[2])

    def results(a: Items, b: Items) -> Items:
        of_factor, of_state = (op("where", op("eq", earlier, 0), b[2], b[0]) for earlier in a[:2])
        return op("mul", a[0], of_factor), op("fma", of_state, a[1], b[1]), op("mul", a[2], b[2])

    combiner = combiner_from("linrec", [(1, dtype), (0, dtype), (0, dtype)], results)
    return replace(combiner, step=tuple(step(*arguments_of([dtype] * 3))))


def linear_scan(node: Scan) -> Scan:
    """A `linrec` with its Combiner. The first point takes in `init`, and nothing from before it."""
    factor, term, initial = node.values
    first = (poly(node.along.stop) - 1).expr() if node.reverse else node.along.start
    starts = op("or", op("eq", node.along, first), node.reset)
    kept, from_init = op("where", starts, const(0, node.dtype), factor), op("mul", factor, initial)
    # From a zero, a first factor that is not finite gives NaN anyway, so one product serves twice.
    of_zero = from_init if initial == const(0, node.dtype) else op("mul", kept, 0)
    values = (kept, op("where", starts, op("add", from_init, term), term), of_zero)
    return replace(node, how=_linear(node.dtype), values=values, item=1)


def exclusive(inner: Combiner) -> Combiner:
    """The first half of the items leaves out the last point.

    Its identity is one on the left alone, and in the second half on the right too. Padding after the last point spoils
    only the first half of a total, which no later result uses.
    """
    count = len(inner.identity)

    def results(a: Items, b: Items) -> Items:
        return (*combine(inner.results, a[count:], b[:count]), *combine(inner.results, a[count:], b[count:]))

    identity = [(value.value, value.dtype) for value in inner.identity]
    earlier, later = (side[count:] for side in arguments_of([value.dtype for value in inner.identity * 2]))
    step = (*earlier, *combine(inner.step, earlier, later)) if inner.step else ()
    return replace(combiner_from(f"exclusive_{inner.name}", identity * 2, results), step=step)


def segmented(inner: Combiner) -> Combiner:
    """A last item says whether a reset lies within. Choosing, rather than multiplying, keeps a NaN from crossing."""
    return flagged(f"segmented_{inner.name}", inner, lambda a, b, item, joined: op("where", b[-1], b[item], joined))


def flagged(name: str, inner: Combiner, choose: Callable[[Items, Items, int, Expr], Expr]) -> Combiner:
    """With a last item that holds if it does on either side. `choose` gives each other item from `inner`'s."""
    identity = (*inner.identity, const(False, BOOL))
    a, b = arguments_of([value.dtype for value in identity])

    def wrapped(results: Items) -> tuple[Expr, ...]:
        chosen = (choose(a, b, item, joined) for item, joined in enumerate(results))
        return (*chosen, op("or", a[-1], b[-1])) if results else ()

    return Combiner(name, wrapped(inner.results), identity, step=wrapped(inner.step))
