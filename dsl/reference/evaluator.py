"""Runs a Program statement by statement, each on all of its points at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dslc.dtypes import BOOL, Number
from dslc.errors import Span
from dslc.program import expr
from dslc.program.accumulation import adds_floats
from dslc.program.build import const
from dslc.program.combiners import first_item, in_source_order
from dslc.program.depth import deep_recursion
from dslc.program.expr import Combiner, Const, Expr, Index, Named, Op, Read, Reduce, Scan, Var, walk
from dslc.program.ir import Order, Program, Statement
from dslc.program.ordering import ONE_TREE
from dslc.program.recurrences import is_recurrence
from dslc.program.runaway import without_runaways
from dslc.program.sorting import KEY, PLACE
from dslc.program.text import fault_message
from dslc.reference.elementwise import apply, bits, cast, constant, torch_dtype
from dslc.reference.monoids import Monoid, State, choose, fold, monoid_for, prefixes, stepwise, to_front
from dslc.reference.ordered import fixed_point_totals, paired_prefixes, paired_total, stacked, with_ordered_zeros
from dslc.reference.places import Place, locate
from dslc.reference.scope import Scope
from dslc.reference.shapes import broadcast_shapes

# A reduction takes its range in slabs of about this many points, so that a window never multiplies an image's memory.
_SLAB_POINTS = 1 << 22
_SCATTER_REDUCTIONS = {"add": "sum", "max": "amax", "min": "amin"}


def run(program: Program, tensors: Mapping[str, Tensor], values: Mapping[str, Number]) -> None:
    """Writes the outputs and inouts among `tensors`. `values` has every size and scalar.

    As in a kernel, an access out of range is skipped, and IndexError is raised once the program has run.
    """
    evaluator = Evaluator(program, tensors, values)
    evaluator.run()
    if evaluator.faults:
        raise IndexError(evaluator.faults[0])


class Evaluator:
    """Values are tensors. A subclass may compute with others by replacing the public methods."""

    def __init__(self, program: Program, tensors: Mapping[str, Tensor], values: Mapping[str, Number]) -> None:
        self.program = without_runaways(program)
        self.values = values
        self.device = next((tensor.device for tensor in tensors.values()), torch.device("cpu"))
        self.faults: list[str] = []
        self.memory: dict[tuple[expr.Tensor, int], Any] = {
            (tensor, 0): tensors[tensor.name].detach() for tensor in program.interface
        }

    def run(self) -> None:
        last_reader = {
            (node.tensor, node.version): number
            for number, statement in enumerate(self.program.statements)
            for node in walk(*statement.expressions)
            if isinstance(node, Read)
        }
        with deep_recursion():
            self.allocate()
            for number, statement in enumerate(self.program.statements):
                before = statement.tensor, statement.version - 1
                contents = self.memory[statement.tensor, statement.version] = self.memory[before]
                if last_reader.get(before, number) > number:
                    self.memory[before] = contents.clone()
                for scope in self._domain(self._everywhere(), statement.axes):
                    self.store(scope, statement, contents)

    def _everywhere(self) -> Scope:
        return Scope(self.compute, constant(True, BOOL, self.device))

    def allocate(self) -> None:
        for tensor in self.program.temporaries:
            shape = [max(int(self.exactly(self._everywhere(), size)), 0) for size in tensor.shape]
            self.memory[tensor, 0] = torch.empty(shape, dtype=torch_dtype(tensor.dtype), device=self.device)
        for tensor in (*self.program.outputs, *self.program.temporaries):
            bits(self.memory[tensor, 0]).zero_()

    def _domain(self, scope: Scope, axes: Sequence[Index]) -> Iterator[Scope]:
        """The one scope that binds all of `axes`, or none if they have no point."""
        if not axes:
            yield scope
            return
        for inner in scope.slabs(axes[0], *self._range(scope, axes[0]), None, -len(axes)):
            yield from self._domain(inner, axes[1:])

    def _range(self, scope: Scope, index: Index) -> tuple[Tensor, Tensor]:
        return self.exactly(scope, index.start), self.exactly(scope, index.stop)

    def exactly(self, scope: Scope, node: Expr) -> Tensor:
        """A value that shapes the computation: a size, the bound of a range, or a reset."""
        value: Tensor = scope[node]
        return value

    def compute(self, scope: Scope, node: Expr) -> Any:
        match node:
            case Const():
                return constant(node.value, node.dtype, self.device)
            case Var():
                return constant(self.values[node.name], node.dtype, self.device)
            case Index():
                return scope.bindings[node].values
            case Named():
                return scope[node.value]
            case Op():
                return apply(node.name, node.dtype, *[scope[arg] for arg in node.args])
            case Read():
                return self.read(scope, node)
            case Reduce() if node.how in (PLACE, KEY):
                return self._place(scope, node)
            case Reduce() | Scan() if is_recurrence(node):
                if (key := Named(BOOL, "all items", first_item(node))) not in scope.known:
                    scope.known[key] = self._recurrence(scope, node, self.monoid(node))
                return self.monoid(node).finish(*scope.known[key])
            case Reduce():
                monoid = self.monoid(node)
                if points := _pairing_of(node):
                    return monoid.finish(*self._paired_total(scope, node, monoid, points))
                return monoid.finish(*(self._fold(scope, node, monoid, 0, None) or monoid.identity))
            case Scan():
                return self._scan(scope.along(node.along), node, self.monoid(node))
        raise TypeError(f"a {type(node).__name__} has no value here")

    def read(self, scope: Scope, node: Read) -> Any:
        contents = self.memory[node.tensor, node.version]
        place = locate([scope[subscript] for subscript in node.subscripts], contents.shape, node.boundary, self.device)
        if not place.inside.all():
            self.check(scope.live & scope[node.guard] & ~place.inside, node.tensor, node.span)
        return place.read(contents, scope[node.fill])

    def check(self, faulty: Tensor, tensor: expr.Tensor, span: Span | None) -> None:
        if span is not None and faulty.any():
            self.faults.append(fault_message(tensor, span))

    def monoid(self, node: Reduce | Scan) -> Monoid:
        ordered = isinstance(node, Reduce) and in_source_order(node)
        return monoid_for(node.how, node.values[0].dtype, node.item, self.device, ordered=ordered)

    def _fold(self, scope: Scope, node: Reduce, monoid: Monoid, depth: int, state: State | None) -> State | None:
        """`state`, combined with the points of the axes from `depth` on."""

        def then(later: State) -> State:
            return later if state is None else monoid.combine(state, later)

        if depth == len(node.axes):
            point = self.point(scope, node, monoid)
            for axis in node.axes:
                point = _identity_unless(scope.bindings[axis].in_range, point, monoid)
            return then(point)
        axis, dim = node.axes[depth], -len(scope.shape) - 1
        width = 1 if in_source_order(node) else max(_SLAB_POINTS // math.prod(scope.shape), 1)
        for slab in scope.slabs(axis, *self._range(scope, axis), width, dim):
            if slab.shape[0] == 1:
                state = self._fold(slab, node, monoid, depth + 1, state)
                state = state and [item[0] if item.dim() == -dim else item for item in state]
            elif inner := self._fold(slab, node, monoid, depth + 1, None):
                state = then(fold(monoid.combine, to_front(inner, dim, slab.shape[0])))
        return state

    def _recurrence(self, scope: Scope, node: Reduce | Scan, monoid: Monoid) -> State:
        def states(line: Scope, dim: int, *, reverse: bool = False) -> list[State]:
            points = to_front(monoid.lift(*[line[value] for value in node.values]), dim, line.shape[dim])
            return stepwise(monoid, points, reverse=reverse)

        if isinstance(node, Scan):
            dim = scope.bindings[node.along].dim
            return [
                item.movedim(0, dim) for item in stacked(states(scope.along(node.along), dim, reverse=node.reverse))
            ]
        (axis,), dim = node.axes, -len(scope.shape) - 1
        lines = scope.slabs(axis, *self._range(scope, axis), None, dim)
        return next((states(line, dim)[-1] for line in lines), monoid.identity)

    def _place(self, scope: Scope, node: Reduce) -> Any:
        (axis,), (key, rank, *_), dim = node.axes, node.values, -len(scope.shape) - 1
        for row in scope.slabs(axis, *self._range(scope, axis), None, dim):
            select = self.sorted_key if node.how == KEY else self.sorted_place
            return select(row[key], row[node.filter], scope[rank], dim, row.shape[0])
        return scope[const(0, node.dtype)]

    def sorted_key(self, keys: Any, kept: Any, rank: Any, dim: int, length: int) -> Any:
        keys, kept = to_front([keys, kept], dim, length)
        return _at_rank(keys.where(kept, torch.iinfo(keys.dtype).max).sort(dim=0).values, rank)

    def sorted_place(self, keys: Any, kept: Any, rank: Any, dim: int, length: int) -> Any:
        """The keys of a row lie along `dim`."""
        keys, kept = to_front([keys, kept], dim, length)
        order = keys.argsort(dim=0, stable=True)
        order = order.gather(0, (~kept).gather(0, order).byte().argsort(dim=0, stable=True))
        return _at_rank(order, rank)

    def _paired_total(self, scope: Scope, node: Reduce, monoid: Monoid, points: int) -> State:
        (axis,), dim = node.axes, -len(scope.shape) - 1
        width = points if points < ONE_TREE else 1 << (_SLAB_POINTS // math.prod(scope.shape)).bit_length()
        totals = []
        for slab in scope.slabs(axis, *self._range(scope, axis), width, dim):
            state = _identity_unless(slab.bindings[axis].in_range, self.point(slab, node, monoid), monoid)
            totals.append(paired_total(monoid, to_front(state, dim, slab.shape[0]), points))
        return paired_total(monoid, stacked(totals), points // width) if totals else monoid.identity

    def point(self, scope: Scope, node: Reduce, monoid: Monoid) -> State:
        """What each point gives a reduction."""
        operands = (*node.values, *node.axes) if node.how in ("argmax", "argmin") else node.values
        return _identity_unless(scope[node.filter], monoid.lift(*[scope[operand] for operand in operands]), monoid)

    def _scan(self, scope: Scope, node: Scan, monoid: Monoid) -> Any:
        along = scope.bindings[node.along]
        if points := _pairing_of(node):
            line = _identity_unless(along.in_range, [scope[value] for value in node.values], monoid)
            line = to_front(line, along.dim, scope.shape[along.dim])
            line = paired_prefixes(monoid, line, points, reverse=node.reverse, exclusive=node.exclusive)
            return line[node.item].movedim(0, along.dim)
        start, stop = self._range(scope, node.along)
        starts = (along.values == (stop - 1 if node.reverse else start)) | self.exactly(scope, node.reset)
        lines = to_front([starts, *self.step(scope, node, monoid, starts)], along.dim, scope.shape[along.dim])
        starts, *state = [item.flip(0) for item in lines] if node.reverse else lines
        results = prefixes(monoid.combine, state, starts)
        if node.exclusive:
            results = choose(starts, monoid.identity, [item.roll(1, 0) for item in results])
        return monoid.finish(*[(item.flip(0) if node.reverse else item).movedim(0, along.dim) for item in results])

    def step(self, scope: Scope, node: Scan, monoid: Monoid, starts: Tensor) -> State:
        """What each point gives a scan."""
        if node.how != "linrec":
            return monoid.lift(*[scope[value] for value in node.values])
        factor, addend, initial = (scope[value] for value in node.values)
        return monoid.lift(factor, torch.where(starts, factor * initial + addend, addend))

    def store(self, scope: Scope, statement: Statement, contents: Any) -> None:
        place = locate([scope[subscript] for subscript in statement.subscripts], contents.shape, None, self.device)
        wanted = scope.live & scope[statement.guard]
        values = scope[statement.value]
        if statement.checked:
            self.check(wanted & ~place.inside, statement.tensor, statement.span)
        _scatter(contents, place, values, (wanted & place.inside).expand(scope.shape), statement, self.program.order)


def _pairing_of(node: Reduce | Scan) -> int:
    return node.how.paired if isinstance(node.how, Combiner) else 0


def _identity_unless(condition: Tensor, state: State, monoid: Monoid) -> State:
    return state if condition.dim() == 0 and condition else choose(condition, state, monoid.identity)


def _scatter(
    contents: Tensor, place: Place, values: Tensor, stored: Tensor, statement: Statement, order: Order
) -> None:
    def chosen(grid: Tensor) -> Tensor:
        return grid.expand(stored.shape).flatten() if everywhere else grid.expand(stored.shape)[stored]

    if not stored.any():
        return
    everywhere = stored.all()
    elements = bits(contents) if contents.dim() else bits(contents)[None]
    values = chosen(bits(values)).view(values.dtype)
    if statement.accumulate:
        offsets, slots = torch.unique(chosen(place.offset), return_inverse=True)
        coordinates = torch.unravel_index(offsets, elements.shape)
        old = cast(elements[coordinates].view(contents.dtype), statement.value.dtype)
        if order == "reproducible" and adds_floats(statement):
            combined = old + fixed_point_totals(values, slots, len(old), statement.value.dtype)
        else:
            combined = old.scatter_reduce(0, slots, values, _SCATTER_REDUCTIONS[statement.accumulate])
            if order == "reproducible" and old.is_floating_point():
                combined = with_ordered_zeros(combined, old, slots, values, lowest=statement.accumulate == "min")
        values = cast(combined, statement.tensor.dtype)
    else:
        coordinates = tuple(map(chosen, place.coordinates or (place.offset,)))
        if order != "any":
            offsets, slots = torch.unique(chosen(place.offset), return_inverse=True)
            numbers = torch.arange(len(slots), device=slots.device)
            last = torch.zeros_like(offsets).scatter_reduce(0, slots, numbers, "amax")
            coordinates, values = tuple(each[last] for each in coordinates), bits(values)[last]
    elements[coordinates] = bits(values)


def _at_rank(ordered: Tensor, rank: Tensor) -> Tensor:
    rank = rank.clamp(0, len(ordered) - 1).expand(broadcast_shapes(rank.shape, ordered.shape[1:]))
    return ordered.expand(len(ordered), *rank.shape).gather(0, rank[None])[0]
