"""Which elements an access touches: whether two can meet, who owns an element, and whether stores cover a tensor."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from dslc.plan.context import Context
from dslc.program.bounds import is_rectangular
from dslc.program.build import const, on_host, op
from dslc.program.expr import TRUE, Const, Expr, Index, Op, Read, Tensor, free_in, rewriter
from dslc.program.ir import Statement
from dslc.program.poly import Poly, extent, poly
from dslc.program.prove import Facts
from dslc.program.simplify import normalizer

Subscripts = tuple[Expr, ...]


def _elsewhere(expr: Expr, same: Iterable[Index] = ()) -> Expr:
    """`expr` at another point, which agrees with this one in the `same` indices alone."""

    def twin(node: Expr) -> Expr:
        return replace(node, serial=~node.serial) if isinstance(node, Index) else node

    return rewriter(twin, {index: index for index in same})(expr)


@lru_cache(maxsize=1 << 12)
def disjoint(a: Subscripts, b: Subscripts, facts: Facts) -> bool:
    """Whether no point of `a` and point of `b` name one element."""
    if any(isinstance(x, Const) and isinstance(y, Const) and x != y for x, y in zip(a, b, strict=True)):
        return True
    for here, there in zip(a, map(_elsewhere, b), strict=True):
        gap = poly(here) - poly(there)
        step = facts.multiple((gap - gap.offset).expr())
        if (step and step & (step - 1) == 0 and gap.offset % step) or facts.holds(op("ne", here, there)):
            return True
        if step and gap.offset % step and facts.is_exact(here) and facts.is_exact(there):
            return True
    return False


@lru_cache(maxsize=1 << 12)
def determined(a: Subscripts, b: Subscripts, axes: tuple[Index, ...], facts: Facts) -> frozenset[Index]:
    """Those of `axes` in which a point of `a` and a point of `b` must agree if they name one element."""
    known: set[Index] = set()

    def decides(axis: Index, here: Expr, there: Expr) -> bool:
        if (owners := _owners(here, axis)) and owners == _owners(there, axis):
            return True
        mine, theirs = poly(here).linear_in(axis), poly(there).linear_in(axis)
        if not (mine and theirs and mine[0].terms and mine[0] == theirs[0] and on_host(mine[0].expr())):
            return False
        step = mine[0] * (-1 if (mine[0].constant or 0) < 0 else 1)
        gap = mine[1] - poly(_elsewhere(theirs[1].expr(), known))
        return all(facts.at_most((gap * sign + 1).expr(), step.expr()) for sign in (1, -1))

    while found := {
        axis
        for axis in axes
        if axis not in known and any(decides(axis, *pair) for pair in zip(a, b, strict=True) if axis in pair[0].free)
    }:
        known |= found
    return frozenset(known)


def owned_axes(
    grid: tuple[Index, ...], store: Statement, others: Iterable[Subscripts], context: Context
) -> tuple[Index, ...]:
    """The axes of `grid` in which any point of `store` agrees with the other accesses to its element."""
    for subscripts in others:
        if not disjoint(store.subscripts, subscripts, context.facts):
            known = determined(store.subscripts, subscripts, store.axes, context.facts)
            grid = tuple(axis for axis in grid if axis in known)
    return grid


def own_claim(owner: Read, axis: Index) -> Expr:
    """The subscript at which `owner` is read if that names this very point, and else one that is out of range."""
    return op("where", op("eq", owner, axis), *owner.subscripts, -1)


def _owners(subscript: Expr, axis: Index) -> tuple[Tensor, int, Expr] | None:
    """For a `own_claim` subscript, the table of owners. It has one owner a row, so no two points meet there."""
    match subscript:
        case Op(name="where", args=(Op(name="eq", args=(Read(subscripts=(_,)) as owner, _)), _, _)):
            if not owner.fill.free and owner.dtype == axis.dtype and subscript == own_claim(owner, axis):
                return owner.tensor, owner.version, owner.fill
    return None


def is_injective(store: Statement, facts: Facts) -> bool:
    """Whether each point has an element of its own."""
    return determined(store.subscripts, store.subscripts, store.axes, facts) == set(store.axes)


def writer_of(store: Statement, subscripts: Subscripts, context: Context) -> dict[Index, Expr] | None:
    """The point at which `store` writes the element at `subscripts`, if there always is exactly one."""
    if not is_injective(store, context.facts):
        return None
    if subscripts == store.subscripts:
        return {axis: axis for axis in store.axes}
    point: dict[Index, Expr] = {}
    for written, wanted in zip(store.subscripts, subscripts, strict=True):
        digits = _digits(written)
        if digits is None or any(axis in point or (step.constant or 0) <= 0 for axis, step in digits[1]):
            return None
        rest = (poly(wanted) - digits[0]).expr()
        for axis, step in sorted(digits[1], key=lambda digit: -digit[1].offset):
            count, rest = context.op("floordiv", rest, step.offset), context.op("mod", rest, step.offset)
            if not context.facts.within(count, extent(axis)):
                return None
            point[axis] = context.op("add", count, axis.start)
        if rest != const(0):
            return None
    return point


def _digits(subscript: Expr) -> tuple[Poly, list[tuple[Index, Poly]]] | None:
    """An affine subscript as its value at the first point, and its step along each axis."""
    first, steps = poly(subscript), []
    for axis in sorted(subscript.free, key=lambda axis: axis.order):
        parts = first.linear_in(axis)
        if parts is None or not parts[0].terms or not on_host(parts[0].expr()) or not is_rectangular(axis):
            return None
        first = parts[1] + parts[0] * poly(axis.start)
        steps.append((axis, parts[0]))
    return (first, steps) if on_host(first.expr()) else None


@dataclass(frozen=True)
class _Runs:
    """The positions `start..stop`, repeated `count` times at a distance of `step` for each of `repeats`."""

    start: Poly
    stop: Poly
    repeats: frozenset[tuple[Poly, Poly]]

    def joined(self, facts: Facts) -> "_Runs":
        length = self.stop - self.start
        for step, count in sorted(self.repeats, key=lambda repeat: repeat[0].expr().order):
            if facts.equal(step.expr(), length.expr()) and facts.at_most(0, step.expr()):
                return _Runs(self.start, self.start + step * count, self.repeats - {(step, count)}).joined(facts)
        return self


_Box = tuple[_Runs, ...]
_MOST_BOXES = 32  # that are compared in pairs


def covers(stores: Sequence[Statement], facts: Facts) -> bool:
    """Whether stores to one tensor together write every element."""
    boxes = [box for store in stores if (box := _box(store, facts)) is not None]
    for dim in reversed(range(len(boxes[0]) if len(boxes) > 1 else 0)):
        boxes = _with_adjacent_joined(boxes, dim, facts)
    boxes = sorted(boxes, key=lambda box: _is_whole(box, stores[0].tensor.shape, facts))[-_MOST_BOXES:]
    while True:
        if any(_is_whole(box, stores[0].tensor.shape, facts) for box in boxes):
            return True
        pairs = ((a, b, _union(a, b, facts)) for a, b in itertools.permutations(boxes, 2))
        merged = next((pair for pair in pairs if pair[2] is not None), None)
        if merged is None or merged[2] is None:
            return False
        boxes = [merged[2], *(box for box in boxes if box not in merged[:2])]


def written_band(store: Statement, facts: Facts) -> tuple[int, Expr, Expr] | None:
    """If a store writes all of its tensor between two places of one dimension: that dimension, and those places."""
    box, shape = _box(store, facts), store.tensor.shape
    partial = [dim for dim, runs in enumerate(box or ()) if not _is_whole((runs,), [shape[dim]], facts)]
    if box is None or len(partial) != 1 or box[dim := partial[0]].repeats:
        return None
    ends = const(0), box[dim].start.expr(), box[dim].stop.expr(), shape[dim]
    return (dim, *ends[1:3]) if all(itertools.starmap(facts.at_most, itertools.pairwise(ends))) else None


def _with_adjacent_joined(boxes: list[_Box], dim: int, facts: Facts) -> list[_Box]:
    """Joins the boxes that plainly carry on from each other along a dimension, without comparing them in pairs."""
    by_stop: dict[object, _Box] = {}
    others = []
    for box in sorted(dict.fromkeys(boxes), key=lambda box: box[dim].start.offset):
        runs, rest = box[dim], (box[:dim], box[dim + 1 :], box[dim].repeats)
        if earlier := by_stop.pop((rest, runs.start), None):
            runs = replace(earlier[dim], stop=runs.stop)
        others += [by_stop[rest, runs.stop]] if (rest, runs.stop) in by_stop else []
        by_stop[rest, runs.stop] = (*box[:dim], runs, *box[dim + 1 :])
    return [(*box[:dim], box[dim].joined(facts), *box[dim + 1 :]) for box in (*others, *by_stop.values())]


def at_regular_points(store: Statement, facts: Facts) -> Statement:
    """A store under the guard `n % step == first`, as one over the points that pass it."""
    match store.guard:
        case Op(
            name="eq", args=(Op(name="mod", args=(Index() as axis, Const(value=int(step)))), Const(value=int(first)))
        ):
            if axis.start == const(0) and 0 <= first < step and all(map(is_rectangular, store.axes)):
                passing = replace(axis, stop=op("floordiv", (poly(axis.stop) + (step - 1 - first)).expr(), step))
                move = normalizer(facts, {axis: (poly(passing) * step + first).expr()})
                axes = tuple(passing if own == axis else own for own in store.axes)
                return replace(store, axes=axes, subscripts=tuple(map(move, store.subscripts)), guard=TRUE)
    return store


def _box(store: Statement, facts: Facts) -> _Box | None:
    store = at_regular_points(store, facts)
    used = [axis for subscript in store.subscripts for axis in subscript.free]
    unused = set(store.axes) - free_in(store.subscripts)
    if store.guard != TRUE or store.accumulate or len(used) != len(set(used)):
        return None
    if not all(facts.at_most(1, extent(axis)) for axis in unused):
        return None
    box = []
    for digits in map(_digits, store.subscripts):
        if digits is None:
            return None
        start, repeats = digits[0], set()
        for axis, step in digits[1]:
            if (step.constant or 0) < 0:
                start, step = start + step * (poly(extent(axis)) - 1), step * -1
            repeats.add((step, poly(extent(axis))))
        box.append(_Runs(start, start + 1, frozenset(repeats)).joined(facts))
    return tuple(box)


def _is_whole(box: _Box, shape: Sequence[Expr], facts: Facts) -> bool:
    return all(
        not runs.repeats and facts.at_most(runs.start.expr(), 0) and facts.at_most(size, runs.stop.expr())
        for runs, size in zip(box, shape, strict=True)
    )


def _union(a: _Box, b: _Box, facts: Facts) -> _Box | None:
    """One box for two, if `b` carries on where `a` stops."""
    differing = [dim for dim in range(len(a)) if a[dim] != b[dim]]
    if len(differing) != 1:
        return None
    dim = differing[0]
    if a[dim].repeats != b[dim].repeats or not facts.equal(a[dim].stop.expr(), b[dim].start.expr()):
        return None
    return (*a[:dim], replace(a[dim], stop=b[dim].stop).joined(facts), *a[dim + 1 :])
