"""Rewrites a window for a thread that walks along one axis: it computes each value once, and keeps it for later passes.

Every operation happens in the first pass that has all of its operands, so a sum that runs the way of the walk keeps
partial sums instead of its terms. The operations and their order stay as they are, and with them the bits.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from dslc.dtypes import BOOL, I64
from dslc.plan.context import Context
from dslc.program.bounds import inside
from dslc.program.build import cast, const, named, op
from dslc.program.combiners import combiner_of
from dslc.program.expr import Argument, Combiner, Expr, Index, Named, Op, Read, Scan, Tensor, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import poly

Dimension = tuple[Tensor, int]
FARTHEST = 32  # passes for which one value is kept
_MARGIN = 1 << 20  # more than a walk can go beyond either end of its range


@dataclass(frozen=True)
class Lagged:
    """After `warm_up` passes, `value` at the position `p` is the result for the point `p - lag`."""

    value: Expr
    lag: int
    warm_up: int = 0


@dataclass(frozen=True)
class Streams:
    """What a walk goes through."""

    sliding: Collection[Dimension]  # read at several offsets
    producers: Mapping[Dimension, Statement]  # of temporaries that the walk can compute instead of reading them
    padded: Collection[Tensor]  # the temporaries that may be read beyond their ends


def is_delay(node: Expr) -> bool:
    """A delay is a value as the pass before had it: the exclusive scan that keeps its later operand."""
    return isinstance(node, Scan) and node.exclusive and combiner_of(node).serial and not node.seed


def walks(store: Statement) -> bool:
    """Whether a statement keeps values from pass to pass. Those that walk with it have to keep the same axes."""
    return any(map(is_delay, nodes_in(store)))


def place_of(read: Read, axis: Index) -> tuple[int, int] | None:
    """The one dimension that a read moves along with `axis`, and how many steps of the axis it is ahead."""
    dims = [dim for dim, subscript in enumerate(read.subscripts) if axis in subscript.free]
    if len(dims) != 1 or axis in read.fill.free:
        return None
    for node in walk(read.subscripts[dims[0]], stop=lambda node: _step(node, axis) != 0):
        if step := _step(node, axis):
            ahead = -(-poly(node).offset // step)
            return (dims[0], ahead) if abs(ahead) <= FARTHEST else None
    return None


def _step(node: Expr, axis: Index) -> int:
    return dict(poly(node).terms).get((axis,), 0) if node.dtype == I64 else 0


class Walk:
    """A walk over the range of `axis`. Its results are in terms of `position`, which also runs beyond that range."""

    def __init__(self, axis: Index, streams: Streams, context: Context) -> None:
        self._streams, self._context = streams, context
        ends = context.op("add", axis.stop, _MARGIN), context.op("sub", axis.start, _MARGIN)
        self.position = position = context.index(axis.name, *ends)
        self.behind = cache(lambda lag: context.substitution({position: context.op("sub", position, lag)}))
        self._done: dict[Expr, Lagged | None] = {}

    def lagged(self, root: Expr) -> Lagged | None:
        """None if no part of the value is worth keeping, so that any pass can compute it for any point."""

        def is_leaf(node: Expr) -> bool:
            return node in self._done or self.position not in node.free or not isinstance(node, Op | Named)

        for node in list(walk(root, stop=is_leaf)):
            if node not in self._done:
                plain = self._read(node) if isinstance(node, Read) else None
                self._done[node] = plain if is_leaf(node) else self._operation(node)
        return self._done[root]

    def _read(self, read: Read) -> Lagged | None:
        if (place := place_of(read, self.position)) is None:
            return None
        dim, ahead = place
        if producer := self._streams.producers.get((read.tensor, dim)):
            value = self._produced(read, dim, producer)
            found = self.lagged(value) or Lagged(value, 0)
            return Lagged(found.value, found.lag + ahead, found.warm_up)
        return Lagged(self.behind(ahead)(read), ahead) if (read.tensor, dim) in self._streams.sliding else None

    def _produced(self, read: Read, dim: int, producer: Statement) -> Expr:
        """What the read would give at the walk's position."""
        context, subscripts = self._context, (*read.subscripts[:dim], self.position, *read.subscripts[dim + 1 :])
        axes = [min(subscript.free, key=lambda axis: axis.serial) for subscript in producer.subscripts]
        point = {axis: context.op("add", at, axis.start) for axis, at in zip(axes, subscripts, strict=True)}
        value = named(read.tensor.name, context.substitution(point)(producer.value))
        if read.tensor not in self._streams.padded:
            return value
        return op("where", inside(subscripts, read.tensor.shape, context.facts), value, read.fill)

    def _operation(self, node: Expr) -> Lagged | None:
        found = {child: lagged for child in node.children if (lagged := self._done[child])}
        if not found:
            return None
        lag = max(lagged.lag for lagged in found.values())
        kept = {child: lagged for child, lagged in found.items() if lag - lagged.lag <= FARTHEST}

        def operand(child: Expr) -> Expr:
            if child not in kept:
                return self.behind(lag)(child)
            return self._delayed(kept[child].value, lag - kept[child].lag)

        return Lagged(node.map(operand), lag, max(each.warm_up + lag - each.lag for each in kept.values()))

    def _delayed(self, value: Expr, passes: int) -> Expr:
        if not passes or self.position not in value.free:
            return value
        if isinstance(value, Op) and value.name == "mul" and any(self.position not in a.free for a in value.args):
            return value.map(lambda factor: self._delayed(factor, passes))  # terms with other weights share the delays
        dtype = BOOL if value.dtype == BOOL else value.dtype.widened
        combiner = Combiner("earlier", (Argument(dtype, 1, 0),), (const(0, dtype),), serial=True)
        result = cast(value, dtype)
        for _ in range(passes):
            result = Scan(dtype, combiner, self.position, (result,), exclusive=True)
        return cast(result, value.dtype)
