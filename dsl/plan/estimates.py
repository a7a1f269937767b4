"""Guesses how long ranges are. A wrong guess costs speed, never a result."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from dslc.dtypes import I64
from dslc.program.build import conjuncts, const, folded, op
from dslc.program.expr import Const, Expr, Index, Op, Read, Reduce, Scan, Tensor, Var, free_in, rewriter, walk
from dslc.program.intervals import Intervals, whole
from dslc.program.ir import Program, Statement, nodes_in, reads_in
from dslc.program.poly import extent, poly
from dslc.program.runaway import repeats_of

_COUNT = 1 << 17  # of a scalar that counts a tensor's elements or a statement's points
_MOST_COUNTED = 1 << 20  # of a product of such scalars, which are not all large at once
_RADIUS = 8  # of any other, such as a window's
_BAG = 64  # of a range from data of which nothing more is known
_PLACES = 8  # of an index, at which a length that depends on it is sampled


class _Contents(NamedTuple):
    """What a tensor that bounds ranges is taken to hold."""

    level: int = 0
    step: int = 0  # from one element to the next, as offsets have it
    unevenness: float = 1  # the longest of its ranges over their mean


class Estimates:
    def __init__(self, program: Program, hint: Callable[[Var], int]) -> None:
        self._hint = hint
        self._hinted = Intervals(hint)
        self._known: dict[Expr, int] = {}
        self._contents: dict[Tensor, _Contents] = {}
        self.supposed: dict[Tensor, Expr] = {}  # about what the temporaries hold that rewrites put into ranges
        self.chances: dict[tuple[Tensor, str], float] = {}  # that a comparison of a temporary's element holds
        shapes = [size for tensor in (*program.interface, *program.temporaries) for size in tensor.shape]
        accesses: list[Read | Statement] = [*reads_in(*program.statements), *program.statements]
        indices = [at for access in accesses for at in access.subscripts if isinstance(at, Index)]
        indices += [axis for store in program.statements for axis in store.axes]
        self._counts = {count for size in (*shapes, *map(extent, indices)) for count in _counts(size)} - _radii(program)
        for node in nodes_in(*program.statements):
            if isinstance(node, Index) and data_in(node.start, node.stop):
                self._note_contents(node, accesses)

    def _note_contents(self, index: Index, accesses: Sequence[Read | Statement]) -> None:
        """A range fills the room that its subscripts leave it. Ranges that data place in one dimension share that."""
        ends = data_in(index.start, index.stop)
        rows = free_in(ends)
        count = math.prod(self(extent(row)) for row in rows)
        room: list[tuple[int, bool]] = []
        for access in (access for access in accesses if index in free_in(access.subscripts)):
            for dim, (at, size) in enumerate(zip(access.subscripts, access.tensor.shape, strict=True)):
                if repeats := repeats_of(at, index):
                    others = [*access.subscripts[:dim], *access.subscripts[dim + 1 :]]
                    shared = bool(free_in(data_in(at, index.start))) and rows.isdisjoint(free_in(others))
                    room.append((max(self(size) * repeats // (count if shared else 1), 1), shared))
        mean, shared = min(room, default=(_BAG, True))
        # Cuts at random places leave lengths that are exponentially distributed.
        unevenness = 1 + math.log(count) if shared else 1
        new = [tensor for tensor in dict.fromkeys(read.tensor for read in ends) if tensor not in self._contents]
        self._contents |= dict.fromkeys(new, _Contents())
        for tensor in new:
            # A tensor gets whichever contents make the range longest: a start stays 0, and offsets rise.
            lengths = {}
            for contents in (_Contents(), _Contents(mean, 0, unevenness), _Contents(0, mean, unevenness)):
                self._contents[tensor] = contents
                length = self._sampled(extent(index), _COUNT)
                lengths[contents] = length.value if isinstance(length, Const) else 0
            self._contents[tensor] = max(lengths, key=lengths.__getitem__)

    def __call__(self, value: Expr) -> int:
        """About how large an integer gets, erring high. Of lengths that data decide, it is the mean."""
        if value not in self._known:
            self._known[value] = max(min(self._hinted(value)[1], self._guess(value)), 1)
        return self._known[value]

    def unevenness(self, length: Expr) -> float:
        """How many times the mean a length may be, if data decide it."""
        return max(self._from_data(length, longest=True) / self(length), 1) if data_in(length) else 1

    def chance(self, condition: Expr) -> float:
        """That a condition holds, erring high."""
        tests = (test for test in conjuncts(condition) if isinstance(test, Op))
        return math.prod(self.chances.get((read.tensor, test.name), 1) for test in tests for read in data_in(test))

    def _guess(self, value: Expr) -> int:
        if data_in(value):
            return self._from_data(value)
        if all(map(self._is_bounded_by_sizes, walk(value, stop=lambda node: isinstance(node, Index)))):
            return int(I64.largest)
        large, small = (self._longest(value, count) for count in (_COUNT, _RADIUS))
        return min(large, max(small, _MOST_COUNTED))

    def _from_data(self, value: Expr, *, longest: bool = False) -> int:
        is_supposed = any(read.tensor in self.supposed for read in data_in(value))
        # Where a range is cut into parts, the last ones may be empty.
        places = [0.0] if longest or is_supposed else [(number + 0.5) / _PLACES for number in range(_PLACES)]
        found = [self._sampled(value, _COUNT, place=place, longest=longest) for place in places]
        lengths = [max(int(each.value), 0) for each in found if isinstance(each, Const)]
        return math.ceil(fmean(lengths)) if lengths and (any(lengths) or is_supposed) else _BAG

    def _longest(self, value: Expr, count: int) -> int:
        ends = [self._sampled(value, count, place=place) for place in (0, 1)]
        return max(int(end.value) if isinstance(end, Const) else _BAG for end in ends)

    def _is_bounded_by_sizes(self, node: Expr) -> bool:
        """Otherwise its interval is no estimate: past a float, say, it spans the whole type."""
        if isinstance(node, Index) or (isinstance(node, Var) and not node.is_size) or node.dtype.is_float:
            return False
        return node.dtype.kind == "bool" or self._hinted(node) != whole(node.dtype)

    def _sampled(self, value: Expr, count: int, *, place: float = 0, longest: bool = False) -> Expr:
        """`value` for typical sizes, scalars and data, with each index between its first point (0) and its last (1)."""

        def sample(node: Expr) -> Expr:
            if isinstance(node, Var):
                return const(
                    self._hint(node) if node.is_size else count if node in self._counts else _RADIUS, node.dtype
                )
            if isinstance(node, Index):
                return _point_of(node, place)
            if isinstance(node, Read) and node.tensor in self.supposed:
                return self._sampled(self.supposed[node.tensor], count)
            if isinstance(node, Read):
                level, step, unevenness = self._contents.get(node.tensor, _Contents(_BAG))
                level += step * sum(int(at.value) for at in node.subscripts if isinstance(at, Const))
                return const(min(int(level * (unevenness if longest else 1)), node.dtype.largest), node.dtype)
            return const(_BAG, node.dtype) if isinstance(node, Reduce | Scan) else folded(node)

        return rewriter(sample)(value)


def data_in(*values: Expr) -> list[Read]:
    """The reads that values are computed from, other than by way of an index or a subscript."""
    nodes = walk(*values, stop=lambda node: isinstance(node, Index | Read))
    return [node for node in nodes if isinstance(node, Read)]


def _point_of(index: Index, place: float) -> Expr:
    last = op("sub", index.stop, 1)
    if isinstance(index.start, Const) and isinstance(last, Const):
        return const(index.start.value + round((last.value - index.start.value) * place))
    return last if place == 1 else index.start


def _counts(length: Expr) -> list[Var]:
    """The scalars that set a length. Beside a size, as in `W // k` or `W - k + 1`, a scalar only adjusts it."""
    variables = [node for node in walk(length) if isinstance(node, Var)]
    return [] if any(variable.is_size for variable in variables) else variables


def _radii(program: Program) -> set[Expr]:
    """What sets the reach of a sliding window. It is small even where it also sizes the window's weights."""
    expressions = (expr for statement in program.statements for expr in statement.expressions)
    reduced = {axis for node in walk(*expressions) if isinstance(node, Reduce) for axis in node.axes}
    offsets: set[Index] = set()
    for subscript in (subscript for read in reads_in(*program.statements) for subscript in read.subscripts):
        added = {term[0] for term, _ in poly(subscript).terms if len(term) == 1 and isinstance(term[0], Index)}
        if added - reduced:
            offsets |= added & reduced
    return {node for node in walk(*map(extent, offsets)) if isinstance(node, Var)}
