"""The forward pass keeps one state of a scan for each chunk, from which the backward pass resumes it.

Otherwise the backward pass would go through the scan's inputs once more, only to find those states.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from dslc.derive.tape import Tape, element
from dslc.program.bounds import is_rectangular
from dslc.program.build import ceil_div, const, op, unnamed
from dslc.program.combiners import combine, fixed_points, simple
from dslc.program.expr import TRUE, Const, Expr, Read, Scan, Tensor, walk
from dslc.program.ir import Statement

USUAL_LENGTH = 1024  # of a dimension; what is saved must not depend on the sizes of a call
_STEPS = 8  # of a chunk: a thread can hold them in registers, beside those of the scan that runs the other way


@dataclass(frozen=True)
class Checkpoint:
    border: Expr  # the condition that a scan enters a chunk
    state: Expr  # with which it does

    def resumed(self, scan: Scan) -> Scan:
        """The same values, from a scan that starts afresh in each chunk."""
        along = scan.along
        starts = op("or", op("eq", along, op("sub", along.stop, 1) if scan.reverse else along.start), scan.reset)
        values: tuple[Expr, ...]
        if scan.how == "linrec":
            (factor, term, initial), afresh = scan.values, op("or", self.border, starts)
            first = op("add", op("mul", factor, op("where", starts, initial, self.state)), term)
            values = op("where", afresh, 0, factor), op("where", afresh, first, term), const(0, scan.dtype)
        else:
            (joined,) = combine(simple(str(scan.how), scan.dtype).results, [self.state], scan.values)
            values = (op("where", op("and", self.border, op("not", starts)), joined, *scan.values),)
        return replace(scan, values=values, reset=op("or", self.border, scan.reset))


def bytes_of(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.dtype.size * _points(tensor.shape) for tensor in tensors)


def _points(sizes: Iterable[Expr]) -> int:
    return math.prod(int(size.value) if isinstance(size, Const) else USUAL_LENGTH for size in sizes)


def is_worth_resuming(node: Expr, statements: Sequence[Statement]) -> bool:
    """Whether this scan's checkpoints are small beside the inputs that it comes from.

    A block holds a whole row of the last dimension, so a scan along that needs none.
    """
    if not (isinstance(node, Scan) and isinstance(node.how, str) and node.dtype.is_float) or node.exclusive:
        return False
    if not all(axis.start == const(0) and is_rectangular(axis) for axis in node.free):
        return False
    reads = [read for read in walk(node) if isinstance(read, Read) and node.along in read.free]
    is_long = (fixed_points([node.along]) or USUAL_LENGTH) > _STEPS**2
    fastest = (next((at for at in reversed(read.subscripts) if at.free), node.along) for read in reads)
    if not is_long or all(node.along in at.free for at in fastest):
        return False
    states = node.dtype.size * _points(axis.stop for axis in node.free) / _STEPS
    return 4 * states <= bytes_of(_sources({read.tensor for read in reads}, statements))


def _sources(tensors: Collection[Tensor], statements: Sequence[Statement]) -> set[Tensor]:
    found = set(tensors)
    for store in reversed(statements):
        if store.tensor in found:
            found |= {node.tensor for node in walk(store.value) if isinstance(node, Read)}
    return {tensor for tensor in found if tensor.role == "input"}


def add_checkpoints(store: Statement, tape: Tape) -> Tensor:
    """For a statement that gives a scan a temporary of its own."""
    scan, tape.origin = unnamed(store.value), store
    assert isinstance(scan, Scan)
    along = scan.along
    chunks = ceil_div(along.stop, _STEPS) if scan.reverse else op("floordiv", along.stop, _STEPS)
    shape = [chunks if axis == along else size for axis, size in zip(store.axes, store.tensor.shape, strict=True)]
    states = tape.temporary(f"{store.tensor.name}_states", scan.dtype, shape)
    value = element(store.tensor, store.version, store.axes)
    tape.add(Statement(states, 1, store.axes, _place(store, scan), value, store.span, store.text, _leaves(scan)))
    return states


def checkpoints_in(statements: Sequence[Statement], saved: Collection[Tensor]) -> dict[Expr, Checkpoint]:
    """For each scan whose checkpoints are among the `saved` tensors."""
    found: dict[Expr, Checkpoint] = {}
    kept = {store.value: store for store in statements if store.tensor in saved and store.guard != TRUE}
    for store in statements if kept else ():
        scan, keeper = unnamed(store.value), kept.get(element(store.tensor, store.version, store.axes))
        if (
            isinstance(scan, Scan)
            and keeper
            and (keeper.subscripts, keeper.guard) == (_place(store, scan), _leaves(scan))
        ):
            border = op("eq", op("mod", scan.along, _STEPS), _STEPS - 1 if scan.reverse else 0)
            found[scan] = Checkpoint(border, element(keeper.tensor, 1, _place(store, scan, behind=1)))
    return found


def _leaves(scan: Scan) -> Expr:
    return op("eq", op("mod", scan.along, _STEPS), 0 if scan.reverse else _STEPS - 1)


def _place(store: Statement, scan: Scan, behind: int = 0) -> tuple[Expr, ...]:
    chunk = op("floordiv", scan.along, _STEPS)
    chunk = op("add" if scan.reverse else "sub", chunk, behind) if behind else chunk
    return tuple(chunk if axis == scan.along else axis for axis in store.axes)
