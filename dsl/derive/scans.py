"""The derivatives of scans. Each is a scan that runs the other way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dslc.derive.checkpoints import Checkpoint
from dslc.derive.flows import Flow, scanned_axes, sum_of
from dslc.derive.reductions import wins
from dslc.derive.tape import Tape
from dslc.dtypes import BOOL, DType
from dslc.program.build import cast, const, op
from dslc.program.combiners import combine, items, simple
from dslc.program.expr import TRUE, Argument, Combiner, Expr, Read, Scan

if TYPE_CHECKING:
    from dslc.derive.expressions import Expressions


def through_scan(node: Scan, flow: Flow, expressions: Expressions) -> Iterator[tuple[Expr, Flow]]:
    line = Line(node, flow, expressions.tape)
    gradient = flow.everywhere()
    if node.how == "sum":
        yield node.values[0], line.flow(line.back("sum", gradient, exclusive=node.exclusive))
        return
    if node.exclusive:  # the inclusive scan, a step later
        shifted = op("where", line.ends, 0, line.next(gradient))
        yield replace(node, exclusive=False), Flow(flow.axes, shifted, source=shifted)
    elif node.how in ("max", "min"):  # among ties the latest point counts, as in PyTorch
        takes = wins(node.values[0], line.state(node))
        total = line.back("sum", gradient, reset=line.next(takes))
        yield node.values[0], line.flow(total).then(total, takes)
    elif node.how == "linrec":
        factor, term, initial = node.values
        total = line.carried([[line.next(factor)]], [gradient])[0]
        onward = line.flow(total)
        yield term, onward
        yield initial, onward.then(op("mul", total, factor), line.starts)
        if expressions.varies(factor):
            before = _before_each_step(node, line, expressions.checkpoints.get(node))
            is_new = expressions.tape.known(before) == before  # else its statement may come after this scan's
            earlier = line.state(before, "before")
            if is_new and isinstance(earlier, Read):
                expressions.last_steps[node] = op("add", op("mul", factor, earlier), term)
            yield factor, onward.then(op("mul", total, earlier))
    else:
        yield from _through_combiner(node, gradient, line, expressions)


def _before_each_step(node: Scan, line: Line, checkpoint: Checkpoint | None) -> Scan:
    """A recurrence of its own, since reading a neighbour's state would send all states through memory."""
    (factor, term, initial), starts, reset = node.values, line.starts, node.reset
    if checkpoint:
        initial = op("where", starts, initial, checkpoint.state)
        starts, reset = (op("or", checkpoint.border, each) for each in (starts, reset))
    factors, terms = op("where", starts, 0, line.previous(factor)), op("where", starts, initial, line.previous(term))
    return replace(node, values=(factors, terms, const(0, node.dtype)), reset=reset)


def _through_combiner(node: Scan, gradient: Expr, line: Line, expressions: Expressions) -> Iterator[tuple[Expr, Flow]]:
    """A state is the combiner's result for the state before and the point's values, so the chain rule applies."""
    combiner = node.how if isinstance(node.how, Combiner) else simple(node.how, node.dtype)
    active = [item for item, value in enumerate(node.values) if expressions.varies(value)]
    for _ in combiner.results:  # an item also varies if it is computed from one that does
        active = [at for at, each in enumerate(combiner.results) if at in active or expressions.slopes(each, active)]
    if node.item not in active:
        return
    dtype = max((node.values[item].dtype for item in active), key=lambda dtype: dtype.size)
    slopes = {item: expressions.slopes(combiner.results[item], active) for item in active}
    states, zero = [line.state(item) for item in items(node)], const(0, dtype)

    def matrix(side: int, earlier: Sequence[Expr], later: Sequence[Expr]) -> list[list[Expr]]:
        """A row for each item of one operand, and a column for each of the result."""
        rows = ([slopes[j].get(Argument(node.values[i].dtype, side, i), zero) for j in active] for i in active)
        return [[cast(slope, dtype) for slope in combine(row, earlier, later)] for row in rows]

    own = [cast(gradient, dtype) if item == node.item else zero for item in active]
    totals = line.carried(matrix(0, states, [line.next(value) for value in node.values]), own)
    shares = matrix(1, [line.previous(state) for state in states], node.values)
    for item, total, row in zip(active, totals, shares, strict=True):
        terms = [
            line.flow(each).then(op("mul", each, slope))
            for slope, each in zip(row, totals, strict=True)
            if slope != zero
        ]
        value = op("where", line.starts, total, sum_of([term.guarded() for term in terms] or [zero]))
        # A value that the combiner passes over is left out, as by a `where`.
        yield node.values[item], Flow(line.axes, value, source=value)


class Line:
    """The points along one scan. "Next" and "previous" go by its direction."""

    def __init__(self, node: Scan, flow: Flow, tape: Tape) -> None:
        self._node, self._tape, self._is_partial, self.axes = node, tape, flow.is_partial, flow.axes
        along, self._step = node.along, -1 if node.reverse else 1
        first, last = (op("eq", along, end) for end in (along.start, op("sub", along.stop, 1))[:: self._step])
        self._reset_next = self.next(node.reset)
        self.starts, self.ends = op("or", first, node.reset), op("or", last, self._reset_next)

    def flow(self, value: Expr) -> Flow:
        return Flow(self.axes, value, source=value if self._is_partial else None)

    def state(self, scan: Scan, part: str = "state") -> Expr:
        return self._tape.kept(f"{self._tape.origin.tensor.name}_{part}", scan)

    def next(self, value: Expr) -> Expr:
        return self._shifted(value, self._step)

    def previous(self, value: Expr) -> Expr:
        return self._shifted(value, -self._step)

    def _shifted(self, value: Expr, step: int) -> Expr:
        """Past the end of the range, it is anything."""
        along = self._node.along
        if along not in scanned_axes(value):
            return self._tape.substitution({along: op("add", along, step)})(value)
        return Scan(value.dtype, _latest(value.dtype), along, (value, TRUE), reverse=step > 0, exclusive=True)

    def back(
        self, how: str | Combiner, *values: Expr, exclusive: bool = False, reset: Expr | None = None, item: int = 0
    ) -> Expr:
        node, reset = self._node, reset or self._reset_next
        scan = Scan(values[item].dtype, how, node.along, values, not node.reverse, exclusive, reset, item)
        return self._tape.kept(f"d_{self._tape.origin.tensor.name}_carried", scan)

    def carried(self, factors: Sequence[Sequence[Expr]], own: Sequence[Expr]) -> list[Expr]:
        """The vector that at each point is `own`, plus `factors` times the next point's vector."""
        entries = [op("where", self.ends, 0, factor) for row in factors for factor in row]
        if len(own) == 1:
            return [self.back("linrec", *entries, *own, const(0, own[0].dtype))]
        combiner = _affine(len(own), own[0].dtype)
        return [self.back(combiner, *own, *entries, item=item) for item in range(len(own))]


def _latest(dtype: DType) -> Combiner:
    (old, had), (new, has) = ((Argument(dtype, side, 0), Argument(BOOL, side, 1)) for side in (0, 1))
    results = op("where", has, new, old), op("or", had, has)
    return Combiner("latest", results, (const(0, dtype), const(False, BOOL)))


def _affine(size: int, dtype: DType) -> Combiner:
    """Composes maps `x -> M x + v`. The items are `v`, then `M` by rows."""
    span = range(size)
    first, second = ([Argument(dtype, side, item) for item in range(size + size * size)] for side in (0, 1))

    def times(row: int, column: Sequence[Expr]) -> Expr:
        return sum_of([op("mul", second[size + row * size + at], entry) for at, entry in enumerate(column)])

    vector = [op("add", times(row, first[:size]), second[row]) for row in span]
    matrix = [times(row, first[size + column :: size]) for row in span for column in span]
    identity = [*[0] * size, *(int(row == column) for row in span for column in span)]
    return Combiner("affine", (*vector, *matrix), tuple(const(value, dtype) for value in identity))
