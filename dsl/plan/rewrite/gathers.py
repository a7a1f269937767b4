"""A scatter becomes a gather, in which each element reduces the points that reach it: no atomics, and a fixed order.

An affine subscript is solved for one of its indices. Any other is compared with each place, if there are few.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dslc.dtypes import BOOL, I64
from dslc.plan.analysis.accesses import LOAD_COST, arithmetic
from dslc.plan.analysis.footprint import determined
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.estimates import data_in
from dslc.plan.ir import name_of
from dslc.program.bounds import inside, is_rectangular, may_fault, restrict_faults
from dslc.program.build import all_of, cast, conjuncts, const, on_host, op, product, unnamed
from dslc.program.expr import TRUE, Const, Expr, Index, Named, Op, Read, Reduce, Scan, free_in, rewriter, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import extent, may_wrap, poly

_ATOMIC_COST = 32  # instructions, for one element of a wide atomic
_MOST_COMPARED = 64  # places, so that the work stays linear in the sizes


@dataclass
class Inverse:
    """The points that store to one element."""

    subscripts: list[Expr] = field(default_factory=list)  # of that element
    point: dict[Index, Expr] = field(default_factory=dict)  # the axes that were solved for
    loops: list[Index] = field(default_factory=list)  # the new axes that lead through those points
    tests: list[Expr] = field(default_factory=list)  # which of them are real
    compared: list[Expr] = field(default_factory=list)  # the sizes of the dimensions that could not be solved


def gather_scatters(statements: list[Statement], context: Context) -> list[Statement]:
    """The statements stay `+=`, `max=` or `min=`, but with subscripts that tell which points meet."""
    result: list[Statement] = []
    kept: dict[Expr, Expr] = {}  # the values that now have temporaries

    def with_kept(store: Statement) -> Statement:
        return store.map(rewriter(lambda node: node, kept)) if kept else store

    for store in map(with_kept, statements):
        inverse = _inverse(store, context) if _can_gather(store, context) else None
        if not (inverse and context.choose(f"gather {name_of(store)}", _options(store, inverse, context))):
            result.append(store)
            continue
        if inverse.compared:
            context.assume(product(inverse.compared), _MOST_COMPARED)
        for value in _shared_values(store, inverse):
            name = value.name if isinstance(value, Named) else f"{store.tensor.name}_term"
            own = rewriter(lambda node: node, kept)(value)  # one may hold another
            keep, kept[value] = context.stored(name, own, [axis for axis in store.axes if axis in value.free], store)
            kept[own] = kept[value]
            first = next((at for at, earlier in enumerate(result) if own in nodes_in(earlier)), len(result))
            reading = rewriter(lambda node: node, {own: kept[own]})  # only this one, or a kept value would read itself
            result[first:] = [keep, *(earlier.map(reading) for earlier in result[first:])]
        result += [check_of(store, context)] if store.checked else []
        result.append(_as_gather(with_kept(store), inverse, context))
    return result


def _can_gather(store: Statement, context: Context) -> bool:
    if not store.accumulate or not all(is_rectangular(axis) and not may_wrap(axis) for axis in store.axes):
        return False
    # A gather never comes to a point whose place is out of range, and so would miss a fault in its guard.
    if may_fault(store.guard):
        return False
    used = tuple(axis for axis in store.axes if axis in free_in(store.subscripts))
    collides = determined(store.subscripts, store.subscripts, used, context.facts) != set(used)
    return collides and not any(isinstance(node, Scan) for node in nodes_in(store))


def _inverse(store: Statement, context: Context) -> Inverse | None:
    inverse = Inverse()
    for dim, (at, size) in enumerate(zip(store.subscripts, store.tensor.shape, strict=True)):
        if on_host(at) or (isinstance(at, Index) and at not in inverse.subscripts):
            inverse.subscripts.append(at)
            continue
        own = at.free - free_in([*store.subscripts[:dim], *store.subscripts[dim + 1 :]])
        axes = sorted((axis for axis in store.axes if axis in own), key=context.length, reverse=True)
        place = context.index(axes[0].name if axes and not data_in(at) else "place", size)
        inverse.subscripts.append(place)
        solvers = () if data_in(at) or not axes else (_solve_group, _solve_upsampling, solve_affine)
        if not any(solve(at, axes, place, inverse, context) for solve in solvers):
            inverse.compared.append(size)
            inverse.tests.append(op("eq", at, place))
    for axis, at in inverse.point.items():
        inverse.tests += [op("ge", at, axis.start), op("lt", at, axis.stop)]
    compared = context.bound(product(inverse.compared))
    return inverse if compared and compared <= _MOST_COMPARED else None


def _is_step(value: Expr, context: Context) -> bool:
    return on_host(value) and context.facts.at_most(1, value)


def _solve_group(at: Expr, axes: list[Index], place: Index, inverse: Inverse, context: Context) -> bool:
    """`n // G` and `n % G`."""
    match unnamed(at):
        case Op(name="floordiv" | "mod" as name, args=(Index() as axis, size)) if axis in axes:
            if _is_step(size, context) and context.facts.at_most(0, axis.start):
                groups = context.op("floordiv", context.op("sub", context.op("add", axis.stop, size), 1), size)
                loop = context.index(axis.name, groups if name == "mod" else size)
                group, member = (loop, place) if name == "mod" else (place, loop)
                inverse.point[axis] = context.op("add", context.op("mul", group, size), member)
                inverse.loops.append(loop)
                inverse.tests.append(op("lt", member, size))
                return True
    return False


def _solve_upsampling(at: Expr, axes: list[Index], place: Index, inverse: Inverse, context: Context) -> bool:
    """`(n + shift) // G + rest`, for the longest axis `n`."""
    axis = axes[0]
    match [atom for atom in poly(at).atoms if axis in atom.free]:
        case [Op(name="floordiv", args=(value, Const(value=int(size)))) as quotient] if size > 1:
            shift, rest = poly(value) - poly(axis), poly(at) - poly(quotient)
            is_exact = context.facts.is_exact(at) and context.facts.is_exact(value)
            if is_exact and on_host(shift.expr()) and axis not in free_in(rest.atoms):
                inverse.loops.append(member := context.index(axis.name, size))
                inverse.point[axis] = ((poly(place) - rest) * size + poly(member) - shift).expr()
                return True
    return False


def solve_affine(at: Expr, axes: list[Index], place: Index, inverse: Inverse, context: Context) -> bool:
    """`step * n + rest`, for the longest axis `n`."""
    parts = poly(at).linear_in(axis := axes[0])
    if parts is None or axis in free_in(parts[1].atoms):
        return False
    sign = -1 if (parts[0].constant or 0) < 0 else 1
    step, gap = (parts[0] * sign).expr(), (poly(place) - parts[1]) * sign
    if step != const(1) and not (
        _is_step(step, context) and context.facts.is_exact(at) and context.facts.is_exact(gap.expr())
    ):
        return False
    for tap in axes[1:] if step != const(1) else ():
        slope, rest = gap.linear_in(tap) or (gap, gap)
        if slope.constant == -1 and tap not in free_in(rest.atoms):
            # Only every `step`th tap of a strided window reaches an element.
            count = context.op("floordiv", (poly(extent(tap)) + poly(step) - 1).expr(), step)
            loop, ahead = context.index(tap.name, count), (rest - poly(tap.start)).expr()
            first = context.op("add", tap.start, context.op("mod", ahead, step))
            inverse.point[tap] = context.op("add", first, context.op("mul", loop, step))
            inverse.point[axis] = context.op("sub", context.op("floordiv", ahead, step), loop)
            inverse.loops.append(loop)
            return True
    inverse.point[axis] = context.op("floordiv", gap.expr(), step)
    inverse.tests.append(op("eq", context.op("mod", gap.expr(), step), 0))
    return True


def _axes(store: Statement, inverse: Inverse) -> tuple[Index, ...]:
    places = [at for at in inverse.subscripts if isinstance(at, Index)]
    return (*places, *(axis for axis in store.axes if axis not in (*places, *inverse.point)), *inverse.loops)


def _options(store: Statement, inverse: Inverse, context: Context) -> Mapping[bool, Work]:
    size = context.points(free_in(inverse.subscripts)) * store.tensor.dtype.size
    return {
        True: Work(size, context.points(_axes(store, inverse)) * LOAD_COST),
        False: Work(context.launch_bytes, context.points(store.axes) * _ATOMIC_COST),
    }


def _shared_values(store: Statement, inverse: Inverse) -> list[Expr]:
    """What a point computes once and sends to several elements. In a temporary, the gather need not repeat it."""
    spreading = free_in(store.subscripts) - {at for at in store.subscripts if isinstance(at, Index)}
    taps = spreading - inverse.point.keys()

    def is_shared(node: Expr) -> bool:
        return node.free <= set(store.axes) - taps and not spreading <= node.free

    return [
        node
        for node in walk(store.guard, store.value, stop=lambda node: is_shared(node) or isinstance(node, Read))
        if is_shared(node)
        and not node.free.isdisjoint(inverse.point)
        and node.dtype.is_float
        and (arithmetic(node) > 2 * LOAD_COST or any(isinstance(part, Reduce) for part in walk(node)))
    ]


def _as_gather(store: Statement, inverse: Inverse, context: Context) -> Statement:
    move = context.substitution(inverse.point)
    real = all_of(test for test in inverse.tests if not context.facts.holds(test))
    guard, value = restrict_faults(map(move, (store.guard, store.value)), real)
    guard = all_of(test for test in conjuncts(all_of([real, guard])) if not context.facts.holds(test))
    # Only a subscript that was kept can still be out of range, and the store is skipped there.
    axes, subscripts = _axes(store, inverse), tuple(inverse.subscripts)
    return replace(store, axes=axes, subscripts=subscripts, value=value, guard=guard, checked=False)


def check_of(store: Statement, context: Context) -> Statement:
    """A store that does nothing but fault where this one would."""
    outside = op("not", inside(store.subscripts, store.tensor.shape, context.facts))
    axes = tuple(axis for axis in store.axes if axis in free_in([outside, store.guard]))
    running = [op("lt", axis.start, axis.stop) for axis in store.axes if axis not in axes]
    flag, guard = (
        context.scratch(f"{store.tensor.name}_check", BOOL, [const(1)]),
        all_of([store.guard, *running, outside]),
    )
    return Statement(
        flag,
        1,
        axes,
        (cast(outside, I64),),
        TRUE,
        store.span,
        store.text,
        guard,
        reported=store.reported or store.tensor,
    )
