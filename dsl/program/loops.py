"""Turns a `for` loop into recurrences, if each point needs only a few elements from the pass before.

What is stored at a place of its own in each pass is stored for all passes at once, from the recurrences' scans. Any
other tensor is stored once, from their last step.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dslc.program.bounds import inside, is_rectangular, restrict_faults
from dslc.program.build import cast, conjuncts, const, flat_index, op, picked
from dslc.program.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    Index,
    Named,
    Op,
    Read,
    Reduce,
    Scan,
    Tensor,
    free_in,
    rewriter,
    walk,
)
from dslc.program.fresh import Fresh
from dslc.program.ir import Program, Statement, nodes_in, reads_in
from dslc.program.loop_pass import MOST_STATES, Loop, NotRollable, Pass, places_along
from dslc.program.poly import count_of, poly
from dslc.program.prove import Facts
from dslc.program.recurrences import after_each_step, after_last_step, state, with_states
from dslc.program.short_reductions import written_out
from dslc.program.simplify import normal, normalizer


def with_recurrences(program: Program, loops: Sequence[Loop], *, shares_states: bool) -> Program:
    """Raises NotRollable. Unless it `shares_states`, each value of an index has a copy of those that it depends on."""
    if not loops:
        return program
    facts, fresh = Facts(rule.condition for rule in program.requirements), Fresh(program)
    by_serial = {loop.serial: loop for loop in loops}
    runs = itertools.groupby(program.statements, lambda s: by_serial.get(s.axes[0].serial) if s.axes else None)
    statements: list[Statement] = []
    later = list(program.statements)
    for loop, run in runs:
        body = list(run)
        later = later[len(body) :]
        needed = {*program.interface, *(read.tensor for read in reads_in(*later))}
        if loop:
            body = [_over_rectangles(store.map(normalizer(facts)), facts, fresh) for store in body]
            body = _Rolling(Pass(loop, body, facts, fresh), fresh, shares_states).statements(body, needed)
        statements += body
    statements = _renumbered(statements)
    used = [*(store.tensor for store in statements), *(read.tensor for read in reads_in(*statements))]
    temporaries = tuple(tensor for tensor in dict.fromkeys(used) if tensor.role == "temporary")
    return replace(program, statements=tuple(statements), temporaries=temporaries)


def _over_rectangles(store: Statement, facts: Facts, fresh: Fresh) -> Statement:
    """A ragged axis runs over its whole dimension under a guard, so that each element keeps its place in all passes."""
    scans = any(isinstance(node, Scan) for node in nodes_in(store))
    for axis, size in zip(store.subscripts, store.tensor.shape, strict=True):
        if isinstance(axis, Index) and not is_rectangular(axis) and not scans and facts.within(axis, size):
            whole = fresh.index(axis.name, const(0), size)
            store = store.map(normalizer(facts, {axis: whole}))
            real = op("and", op("le", axis.start, whole), op("lt", whole, axis.stop))
            guard, value, *place = restrict_faults([store.guard, store.value, *store.subscripts], real)
            store = replace(store, guard=op("and", real, guard), value=value, subscripts=tuple(place))
            return _over_rectangles(store, facts, fresh)
    return store


def _renumbered(statements: Sequence[Statement]) -> list[Statement]:
    """Closes the gaps among each tensor's versions."""
    versions: dict[Tensor, list[int]] = defaultdict(list)
    for store in statements:
        versions[store.tensor].append(store.version)

    def number(access: Read | Statement) -> int:
        return sum(version <= access.version for version in versions[access.tensor])

    rewrite = rewriter(lambda node: replace(node, version=number(node)) if isinstance(node, Read) else node)
    return [replace(store.map(rewrite), version=number(store)) for store in statements]


def _in_memory_order(store: Statement) -> Statement:
    """Moves the loop's index among the axes to where the subscripts have it, as temporaries will be laid out."""
    index, *others = store.axes
    earlier = free_in(itertools.takewhile(lambda at: index not in at.free, store.subscripts))
    at = len(list(itertools.takewhile(lambda axis: axis in earlier and index not in axis.free, others)))
    return replace(store, axes=(*others[:at], index, *others[at:]))


class _Rolling:
    def __init__(self, one_pass: Pass, fresh: Fresh, shares_states: bool) -> None:
        self._shares_states = shares_states
        self._pass, self._fresh, self._index, self._facts = one_pass, fresh, one_pass.index, one_pass.facts
        self._steps: dict[Read, Expr] = {}
        self._axes: dict[tuple[Expr, int], Index] = {}
        self._scanned: set[Tensor] = set()
        self._flat = rewriter(self._without_reduction)

    def statements(self, body: Sequence[Statement], needed: Collection[Tensor]) -> list[Statement]:
        one_pass = self._pass
        together = [tensor for tensor in one_pass.stores if one_pass.runs_at_once(tensor)]
        each = [self._for_all_passes(store) for store in body if store.tensor in together]
        last = [tensor for tensor in one_pass.stores if tensor not in together and tensor in needed]
        return [*each, *self._after_loop(last)]

    # The states

    def _cells(self, *roots: Expr) -> list[Read]:
        return [node for node in walk(*roots) if isinstance(node, Read) and self._pass.is_cell(node)]

    def _step(self, cell: Read) -> Expr:
        """What the next pass finds."""
        if cell not in self._steps:
            onward = normalizer(self._facts, {self._index: op("add", self._index, 1)})
            self._steps[cell] = self._flat(self._pass.element(cell.tensor, None, list(map(onward, cell.subscripts))))
        return self._steps[cell]

    def _without_reduction(self, node: Expr) -> Expr:
        node = normal(node, self._facts)
        if not (isinstance(node, Reduce) and self._cells(node)):
            return node
        if (flat := written_out(node, self._facts)) is None:
            raise self._pass.refusal(f"each pass reduces many elements of `{self._cells(node)[0].tensor.name}`")
        return flat

    def _closure(self, cells: Iterable[Read]) -> list[Read]:
        """With all that their steps need, in an order that does not depend on the indices' names."""
        found = list(dict.fromkeys(cells))
        for cell in found:
            found += [other for other in self._cells(self._step(cell)) if other not in found]
            if len(found) > MOST_STATES:
                raise self._pass.refusal(f"an element of `{cell.tensor.name}` comes to depend on many others")
        return sorted(
            found, key=lambda cell: (cell.tensor.name, [(bool(s.free), poly(s).offset) for s in cell.subscripts])
        )

    def _listed(self, cell: Read) -> Expr:
        """As a choice among the elements of a short dimension, if its recurrence has to keep them all anyway.

        Each value of its index would otherwise have a copy of that recurrence.
        """
        kept, place = set(self._closure([cell])), cell.subscripts
        for dim, (at, size) in enumerate(zip(place, cell.tensor.shape, strict=True)):
            if isinstance(at, Index) and isinstance(size, Const) and 0 < size.value < len(kept):
                cells = [replace(cell, subscripts=each) for each in places_along(place, dim, size)]
                if kept.issuperset(cells):
                    return picked(at, list(map(self._listed, cells)))
        return cell

    def _recurrence(self, cells: Sequence[Read]) -> tuple[list[Expr], list[Expr]]:
        """The starts and the steps."""
        first = normalizer(self._facts, {self._index: self._index.start})
        starts: list[Expr] = [
            self._pass.before_loop(cell.tensor, map(first, cell.subscripts)) if self._pass.is_cell(cell) else cell.fill
            for cell in cells
        ]
        states: dict[Expr, Expr] = {cell: state(item, cell.dtype) for item, cell in enumerate(cells)}
        steps = list(map(rewriter(self._without_needless_guard, states), map(self._step, cells)))
        for node in with_states(steps):
            if node.children and not isinstance(node, Op | Named):
                what = f"a read of `{node.tensor.name}`" if isinstance(node, Read) else "a range"
                raise self._pass.refusal(f"{what} depends on the pass before")
        return starts, steps

    def _scans(self, cells: Sequence[Read]) -> list[Scan]:
        """Each cell as each pass leaves it, and then each as the pass finds it."""
        starts, steps = self._recurrence(cells)
        found = [state(item, cell.dtype) for item, cell in enumerate(cells)]
        names = [cell.tensor.name for cell in cells]
        return after_each_step(self._index, [*starts, *(cell.fill for cell in cells)], [*steps, *found], names * 2)

    def _ends(self, cells: Sequence[Read]) -> list[Reduce]:
        return after_last_step(self._index, *self._recurrence(cells), [cell.tensor.name for cell in cells])

    def _without_needless_guard(self, node: Expr) -> Expr:
        """A read that cannot fault does not have to wait for the condition that it stands under."""
        if not isinstance(node, Read) or not with_states([node.guard]):
            return node
        known = self._facts.given(*(test for test in conjuncts(node.guard) if not with_states([test])))
        place = (const(0),) * len(node.subscripts) if node.boundary else node.subscripts
        return replace(node, guard=FALSE, span=None) if inside(place, node.tensor.shape, known) == TRUE else node

    def _by_owner(self, cells: Iterable[Read]) -> Iterator[list[Read]]:
        """The cells of each recurrence: those that the same indices pick share one."""
        groups: dict[frozenset[Index], list[Read]] = defaultdict(list)
        for cell in cells:
            groups[cell.free - {self._index}].append(cell)
        return map(self._closure, groups.values())

    # The stores

    def _for_all_passes(self, store: Statement) -> Statement:
        store = store.map(self._pass.in_cells)
        if self._shares_states:
            listed: dict[Expr, Expr] = {cell: self._listed(cell) for cell in self._cells(*store.expressions)}
            store = store.map(rewriter(lambda node: node, listed))
        if self._cells(*store.axes):
            raise self._pass.refusal("a range depends on the pass before")
        known: dict[Expr, Expr] = {}
        for cells in self._by_owner(self._cells(*store.expressions)):
            self._scanned |= {cell.tensor for cell in cells}
            for value, scan in zip([*map(self._step, cells), *cells], self._scans(cells), strict=True):
                if self._cells(value) and scan.free <= value.free | {self._index}:
                    known[value] = cast(scan, value.dtype)
        store = store.map(rewriter(lambda node: node, known))
        if left := self._cells(*store.expressions):
            raise self._pass.refusal(f"an element of `{left[0].tensor.name}` comes to depend on many others")
        return _in_memory_order(store)

    def _after_loop(self, tensors: Sequence[Tensor]) -> Iterator[Statement]:
        roots = {tensor: self._roots(tensor) for tensor in tensors}
        last: dict[Read, Expr] = {}
        for cells in self._by_owner(cell for _, _, own in roots.values() for cell in own):
            is_scanned = self._scanned >= {cell.tensor for cell in cells}
            results = self._scans(cells) if is_scanned else self._ends(cells)
            last |= {
                cell: end for cell, end in zip(cells, results, strict=False) if end.free <= {*cell.free, self._index}
            }
        runs = op("lt", self._index.start, self._index.stop)
        for tensor, (axes, listed, cells) in roots.items():
            origin, ends = self._pass.stores[tensor][-1], [last[cell] for cell in cells]
            for number, end in enumerate(ends):
                if isinstance(end, Scan):  # so that a plan can share it with the other stores
                    history, ends[number] = self._history(end, axes, origin)
                    yield history
            value = cast(picked(flat_index(listed), ends), tensor.dtype)
            value = value if self._facts.holds(runs) else op("where", runs, value, self._pass.before_loop(tensor, axes))
            yield Statement(tensor, origin.version, axes, axes, value, origin.span, origin.text)

    def _history(self, scan: Scan, owners: Sequence[Index], origin: Statement) -> tuple[Statement, Read]:
        """A store of a whole scan, and a read of its last point."""
        index, owners = self._index, [axis for axis in owners if axis in scan.free]
        at, passed = max(len(owners) - 1, min(len(owners), 1)), normalizer(self._facts)(op("sub", index, index.start))
        count = count_of(index) if self._facts.at_most(0, count_of(index)) else op("max", count_of(index), 0)

        def around(values: Sequence[Expr], own: Expr) -> tuple[Any, ...]:
            return (*values[:at], own, *values[at:])

        shape = around([axis.stop for axis in owners], count)
        tensor = Tensor(self._fresh.name(f"{origin.tensor.name}_steps"), scan.dtype, shape, "temporary")
        store = Statement(tensor, 1, around(owners, index), around(owners, passed), scan, origin.span, origin.text)
        return store, Read(scan.dtype, tensor, 1, around(owners, op("sub", count, 1)), const(0, scan.dtype))

    def _roots(self, tensor: Tensor) -> tuple[tuple[Index, ...], list[Index], list[Read]]:
        """Axes for a whole tensor, those of them whose elements one point keeps together, and their cells."""
        keys = [(size, tensor.shape[:dim].count(size)) for dim, size in enumerate(tensor.shape)]
        axes = tuple(self._axes.setdefault(key, self._fresh.axes([key[0]])[0]) for key in keys)
        whole = self._pass.cell(tensor, axes)
        try:
            if sum(cell.tensor == tensor for cell in self._closure([whole])) == 1:
                return axes, [], [whole]
        except NotRollable:
            pass
        sizes: dict[Index, int] = {}
        for axis in reversed(axes):
            if isinstance(axis.stop, Const) and 0 < axis.stop.value * math.prod(sizes.values()) <= MOST_STATES:
                sizes = {axis: int(axis.stop.value), **sizes}
        points = (
            dict(zip(sizes, map(const, at), strict=True)) for at in itertools.product(*map(range, sizes.values()))
        )
        return axes, list(sizes), [self._pass.cell(tensor, [point.get(a, a) for a in axes]) for point in points]
