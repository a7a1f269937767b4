"""Guesses how long ranges are. A wrong guess costs speed, never a result."""

import math
from collections.abc import Callable

from dslc.dtypes import I64
from dslc.program.build import const, folded, op
from dslc.program.expr import Const, Expr, Index, Read, Reduce, Tensor, Var, rewriter, walk
from dslc.program.intervals import Intervals, whole
from dslc.program.ir import Program, Statement, reads_in
from dslc.program.poly import extent, poly

_COUNT = 1 << 17  # of a scalar that counts a tensor's elements or a statement's points
_MOST_COUNTED = 1 << 20  # of a product of such scalars, which are not all large at once
_RADIUS = 8  # of any other, such as a window's
_BAG = 64  # of a range from data of which nothing more is known


class Estimates:
    def __init__(self, program: Program, hint: Callable[[Var], int]) -> None:
        self._hint = hint
        self._hinted = Intervals(hint)
        self._known: dict[Expr, int] = {}
        self._bags: dict[Tensor, int] = {}
        shapes = [size for tensor in (*program.interface, *program.temporaries) for size in tensor.shape]
        self._counts: set[Expr] = set()
        for size in (*shapes, *(extent(axis) for store in program.statements for axis in store.axes)):
            self._note_counts(size)
        accesses: list[Read | Statement] = [*reads_in(*program.statements), *program.statements]
        for access in accesses:
            for index, size in zip(access.subscripts, access.tensor.shape, strict=True):
                if isinstance(index, Index):
                    self._note(index, size)
        self._counts -= _radii(program)

    def _note_counts(self, length: Expr) -> None:
        """Beside a size, as in `W // k` or `W - k + 1`, a scalar only adjusts it."""
        variables = [node for node in walk(length) if isinstance(node, Var)]
        if not any(variable.is_size for variable in variables):
            self._counts.update(variables)

    def _note(self, index: Index, size: Expr) -> None:
        """An index that subscripts a dimension alone shares that dimension out among the points around it."""
        self._note_counts(extent(index))
        for read in (node for node in walk(extent(index)) if isinstance(node, Read)):
            around = math.prod(self(extent(outer)) for outer in read.free)
            ragged = any(isinstance(node, Read) for node in walk(index.start))
            self._bags.setdefault(read.tensor, max(self(size) // (around if ragged else 1), 1))

    def __call__(self, value: Expr) -> int:
        """About how large an integer gets, erring high."""
        if value not in self._known:
            self._known[value] = max(min(self._hinted(value)[1], self._guess(value)), 1)
        return self._known[value]

    def _guess(self, value: Expr) -> int:
        nodes = list(walk(value, stop=lambda node: isinstance(node, Index)))
        if reads := [node for node in nodes if isinstance(node, Read)]:
            return max(self._bags.get(read.tensor, _BAG) for read in reads)
        if all(map(self._is_bounded_by_sizes, nodes)):
            return int(I64.largest)
        large, small = (self._longest(value, count) for count in (_COUNT, _RADIUS))
        return min(large, max(small, _MOST_COUNTED))

    def _longest(self, value: Expr, count: int) -> int:
        ends = [self._sampled(value, count, last=last) for last in (False, True)]
        return max(int(end.value) if isinstance(end, Const) else _BAG for end in ends)

    def _is_bounded_by_sizes(self, node: Expr) -> bool:
        """Otherwise its interval is no estimate: past a float, say, it spans the whole type."""
        if isinstance(node, Index) or (isinstance(node, Var) and not node.is_size) or node.dtype.is_float:
            return False
        return node.dtype.kind == "bool" or self._hinted(node) != whole(node.dtype)

    def _sampled(self, value: Expr, count: int, *, last: bool) -> Expr:
        """`value` for typical sizes and scalars, with each index at its first or its last point."""

        def sample(node: Expr) -> Expr:
            if isinstance(node, Var):
                return const(
                    self._hint(node) if node.is_size else count if node in self._counts else _RADIUS, node.dtype
                )
            if isinstance(node, Index):
                return op("sub", node.stop, 1) if last else node.start
            return folded(node)

        return rewriter(sample)(value)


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
