"""One pass of a `for` loop, as expressions of the elements that the pass finds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from dslc.errors import Span
from dslc.program.bounds import inside, is_rectangular, restrict_faults, within_boundary
from dslc.program.build import all_of, cast, const, on_host, op, picked
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Read, Scan, Tensor, free_in, rewriter, walk
from dslc.program.fresh import Fresh
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import Poly, poly
from dslc.program.prove import Facts
from dslc.program.simplify import normal, normalizer

MOST_STATES = 64  # that one point keeps in registers


@dataclass(frozen=True)
class Loop:
    """Its statements have its index as their first axis, and their versions count the stores of one pass."""

    serial: int  # of that index
    span: Span
    found_as: Mapping[str, int]  # the version that a pass finds, for each tensor from before the loop that it may write


class NotRollable(Exception):
    """A loop has to be written out."""

    def __init__(self, span: Span, reason: str) -> None:
        self.span, self.reason = span, reason


def places_along(place: Sequence[Expr], dim: int, size: Expr) -> list[tuple[Expr, ...]]:
    """`place` with each subscript of a dimension of fixed `size`."""
    return [(*place[:dim], const(each), *place[dim + 1 :]) for each in range(poly(size).offset)]


class Pass:
    """A cell is a Read of an element as the pass finds it. Its version is one after that from before the loop."""

    def __init__(self, loop: Loop, body: Sequence[Statement], facts: Facts, fresh: Fresh) -> None:
        self.index, self.facts, self._loop, self._fresh = body[0].axes[0], facts, loop, fresh
        self.stores: dict[Tensor, list[Statement]] = {store.tensor: [] for store in body}
        for store in body:
            self.stores[store.tensor].append(store)
        self._read = {read.tensor for read in reads_in(*body) if self._is_inside(read)}
        self._times = {tensor: time for tensor in self.stores if (time := self._time_of(tensor))}
        self._found: dict[tuple[Statement, tuple[Expr, ...]], tuple[Expr, Expr]] = {}
        self.in_cells = rewriter(self._forwarded)

    def refusal(self, reason: str) -> NotRollable:
        return NotRollable(self._loop.span, reason)

    def is_cell(self, read: Read) -> bool:
        return self._is_inside(read) and not self.is_made_here(read.tensor)

    def _is_inside(self, read: Read) -> bool:
        return read.tensor in self.stores and read.version >= self._loop.found_as.get(read.tensor.name, 0)

    def is_made_here(self, tensor: Tensor) -> bool:
        return tensor.name not in self._loop.found_as

    def before_loop(self, tensor: Tensor, subscripts: Iterable[Expr]) -> Read:
        version = self._loop.found_as.get(tensor.name, 1) - 1
        return Read(tensor.dtype, tensor, version, tuple(subscripts), const(0, tensor.dtype))

    def cell(self, tensor: Tensor, subscripts: Iterable[Expr]) -> Read:
        return replace(self.before_loop(tensor, subscripts), version=self.stores[tensor][0].version - 1)

    def runs_at_once(self, tensor: Tensor) -> bool:
        """Whether the stores of all passes may be made together: they never meet, or their order is open anyway."""
        if tensor in self._times:
            return True
        stores = self.stores[tensor]
        kinds = {store.accumulate for store in stores}
        if tensor in self._read or self.is_made_here(tensor) or len(kinds) > 1 or None in kinds:
            return False
        return tensor.dtype == tensor.dtype.widened and not all(map(self._is_plain, stores))

    def _time_of(self, tensor: Tensor) -> tuple[int, Poly, int] | None:
        """A dimension in which each pass has a place of its own, that place, and its step."""
        for dim in () if self.is_made_here(tensor) else range(len(tensor.shape)):
            place, *others = {poly(store.subscripts[dim]) for store in self.stores[tensor]}
            parts = None if others else place.linear_in(self.index)
            if parts and parts[0].constant and on_host(parts[1].expr()):
                return dim, place, parts[0].constant
        return None

    def _is_plain(self, store: Statement) -> bool:
        """Whether a store cannot fault, and each element that it reaches tells the point."""
        within = inside(store.subscripts, store.tensor.shape, self.facts.given(store.guard)) == TRUE
        return (within or store.tensor in self._times) and self._point(store, store.subscripts) is not None

    def _point(self, store: Statement, place: Sequence[Expr]) -> tuple[dict[Expr, Expr], Expr] | None:
        """The point of a store that has this place, and the condition that there is one."""
        point: dict[Expr, Expr] = {}
        tests, axes = [], set(store.axes[1:])
        for own, wanted in zip(store.subscripts, place, strict=True):
            match list(own.free & axes - point.keys()):
                case []:
                    gap = poly(rewriter(lambda node: node, point)(own)) - poly(wanted)
                    tests.append(op("eq", own, wanted) if gap.constant is None else const(not gap.constant, TRUE.dtype))
                case [axis] if (rest := poly(own) - poly(axis)).expr().free.isdisjoint(axes):
                    point[axis] = (poly(wanted) - rest).expr()
                    tests += [op("le", axis.start, axis), op("lt", axis, axis.stop)]
                case _:
                    return None
        if idle := [axis for axis in store.axes[1:] if axis not in point]:
            used = free_in([store.guard, store.value, *(end for axis in axes for end in axis.children)])
            if store.accumulate or not used.isdisjoint(idle):
                return None
        return point, all_of([*tests, *(op("lt", axis.start, axis.stop) for axis in idle)])

    def _forwarded(self, node: Expr) -> Expr:
        node = normal(node, self.facts)
        if not (isinstance(node, Read) and self._is_inside(node)):
            return node
        tensor, place = node.tensor, node.subscripts
        if node.boundary:
            place = tuple(
                within_boundary(node.boundary, *pair, self.facts) for pair in zip(place, tensor.shape, strict=True)
            )
        within = inside(place, tensor.shape, self.facts.given(*[node.guard] * (node.guard != FALSE)))
        outside = replace(node, version=self.before_loop(tensor, place).version)  # gives the fill, or the fault
        return op("where", within, *restrict_faults([self.element(tensor, node.version, place)], within), outside)

    def element(self, tensor: Tensor, version: int | None, place: Sequence[Expr]) -> Expr:
        """As a version has it, or else the end of the pass."""
        place = tuple(map(normalizer(self.facts), place))
        stores = [store for store in self.stores[tensor] if version is None or store.version <= version]
        layers: list[tuple[Statement, Expr, Expr]] = []
        for store in reversed(stores):
            if (store, place) not in self._found:
                self._found[store, place] = self._stored(store, place)
            layers.append((store, *self._found[store, place]))
            if layers[-1][1] == TRUE and not store.accumulate:
                value: Expr = const(0, tensor.dtype)
                break
        else:
            value = self._at_start(tensor, place)
        for store, reaches, new in reversed(layers):
            if store.accumulate:
                new = cast(op(store.accumulate, cast(value, new.dtype), new), tensor.dtype)
            value = op("where", reaches, new, value)
        return value

    def _stored(self, store: Statement, place: Sequence[Expr]) -> tuple[Expr, Expr]:
        """Whether a store reaches an element, and with what."""
        found = self._point(store, place) if self._is_plain(store) else None
        if found is None:
            raise self.refusal(f"`{store.tensor.name}` is scattered to")
        point, exists = found
        for node in walk(store.guard, store.value):
            if isinstance(node, Scan):
                raise self.refusal("a pass has a scan")
            if isinstance(node, Index) and node not in store.axes:  # a copy must not capture an index of `place`
                point[node] = self._fresh.index(node.name, *map(normalizer(self.facts, point), node.children))
        move = normalizer(self.facts, point)
        exists = self._decided(move(exists))
        guard, value = (
            restrict_faults(map(move, (store.guard, store.value)), exists) if exists != FALSE else [FALSE] * 2
        )
        reaches = self.in_cells(op("and", exists, guard))
        return reaches, const(0, store.value.dtype) if reaches == FALSE else self.in_cells(value)

    def _decided(self, condition: Expr) -> Expr:
        return TRUE if self.facts.holds(condition) else FALSE if self.facts.holds(op("not", condition)) else condition

    def _varies(self, node: Expr) -> bool:
        """Whether a subscript with this part fails to pick the same element for a point in each pass."""
        return isinstance(node, Read) or node == self.index or (isinstance(node, Index) and not is_rectangular(node))

    def _at_start(self, tensor: Tensor, place: tuple[Expr, ...]) -> Expr:
        if self.is_made_here(tensor):
            return const(0, tensor.dtype)
        time, own, step = self._times.get(tensor, (None, None, 1))
        if own is not None and time is not None:
            if (gap := (own - poly(place[time])).constant) is None:
                raise self.refusal(f"`{tensor.name}` is read at no fixed distance from where it is written")
            if gap % step or gap // step <= 0:
                return self.before_loop(tensor, place)  # no earlier pass has written it
        for dim, (at, size) in enumerate(zip(place, tensor.shape, strict=True)):
            moves = dim != time and any(map(self._varies, walk(at)))
            is_short = dim != time and isinstance(size, Const) and 0 < size.value <= MOST_STATES // 2
            if moves and not is_short:
                raise self.refusal(f"each pass reads `{tensor.name}` at other places")
            if is_short and (moves or not isinstance(at, Const | Index)):
                return picked(at, [self._at_start(tensor, each) for each in places_along(place, dim, size)])
        return self.cell(tensor, place)
