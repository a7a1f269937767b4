"""Takes the reductions with a `rank=` out of a Program, so that later stages know only a `PLACE` and a `KEY`.

Such a Reduce has `RANK` after its name, and its values are the term, the rank and perhaps the weight.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dslc.dtypes import I8, I64, INTEGER_OF_SIZE
from dslc.errors import CompileError, Diagnostic
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, cast, const, folded, op, picked, product
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Read, Reduce, Scan, Tensor, free_in, rewriter, walk
from dslc.program.fresh import Fresh
from dslc.program.intervals import Intervals
from dslc.program.ir import Program, Statement, nodes_in
from dslc.program.keys import Keys
from dslc.program.poly import extent
from dslc.program.prove import Facts
from dslc.program.simplify import normal
from dslc.program.sorting import KEY, PLACE, RANK, bisected, through_network
from dslc.program.steering import KINKED, steered

RANKED = ("max", "min", "argmax", "argmin")
# Both ways print their steps one by one, so these bound the size of the code.
_NETWORK_POINTS = 32
_ROUNDS = 16


def without_ranks(program: Program) -> Program:
    if not any(map(_is_ranked, nodes_in(*program.statements))):
        return program
    sorter = _Sorter(program)
    for statement in program.statements:
        sorter.add(statement)
    added = [store.tensor for store in sorter.statements if store.tensor not in sorter.known]
    return replace(program, temporaries=(*program.temporaries, *added), statements=tuple(sorter.statements))


def _is_ranked(node: Expr) -> bool:
    return isinstance(node, Reduce) and isinstance(node.how, str) and node.how.endswith(RANK)


def _evaluated_at(root: Expr, point: Index, place: Expr) -> Expr:
    nodes = walk(root, stop=lambda node: point not in node.free)
    return rewriter(folded, {node: node for node in nodes if point not in node.free} | {point: place})(root)


class _Sorter:
    """Collects statements, each after those of the sorts that it needs."""

    def __init__(self, program: Program) -> None:
        self.fresh = Fresh(program)
        self.facts = Facts(rule.condition for rule in program.requirements)
        self.known = {*program.interface, *program.temporaries}
        self.statements: list[Statement] = []
        self._points: dict[tuple[Expr, ...], Index] = {}
        self._binders: dict[tuple[Expr, ...], Index] = {}

    def add(self, statement: Statement) -> None:
        rewrite = rewriter(lambda node: _Selection(node, self, statement).result() if _is_ranked(node) else node)
        self.statements.append(statement.map(rewrite))

    def point(self, name: str, length: Expr, rows: frozenset[Index]) -> Index:
        """The same for like selections, such as the values and the indices of a top-k, so that they share work."""
        key = (length, *sorted(rows, key=lambda row: row.order))
        if key not in self._points:
            self._points[key] = self.fresh.index(name, const(0), length)
        return self._points[key]

    def reduced(self, how: str, point: Index, value: Expr, kept: Expr, *rank: Expr) -> Expr:
        """Over an index of its own, since these nest."""
        if (point, value, kept) not in self._binders:
            self._binders[point, value, kept] = self.fresh.index(point.name, point.start, point.stop)
        axis = self._binders[point, value, kept]
        value, kept = (_evaluated_at(each, point, axis) for each in (value, kept))
        return Reduce(I64 if how.startswith("argmin") else value.dtype, how, (axis,), (value, *rank), kept)


class _Selection:
    """The points are numbered from 0 by one index, `point`."""

    def __init__(self, node: Expr, sorter: _Sorter, origin: Statement) -> None:
        assert isinstance(node, Reduce)
        self._node, self._sorter, self._origin = node, sorter, origin
        self._how = str(node.how).removesuffix(RANK)
        term, self._rank, *weights = node.values
        lengths = [self._length(axis) for axis in node.axes]
        if free_in(lengths) & set(node.axes):
            raise self._irregular()
        self._rows = free_in([term, node.filter, *weights, *node.axes]) - set(node.axes)
        self._point = point = sorter.point(node.axes[-1].name, product(lengths), self._rows)
        places: dict[Expr, Expr] = {}
        for number, axis in enumerate(node.axes):
            place = op("floordiv", point, product(lengths[number + 1 :]))
            start = rewriter(folded, places)(axis.start)
            places[axis] = op("add", start, op("mod", place, lengths[number]) if number else place)
        self._term, self._kept, *self._weights = map(rewriter(folded, places), (term, node.filter, *weights))
        self._keys = Keys(self._term, descending=self._how.endswith("max"))
        count = int(point.stop.value) if isinstance(point.stop, Const) and not weights else 0
        self._window = [const(at) for at in range(count if count <= _NETWORK_POINTS else 0)]

    def _length(self, axis: Index) -> Expr:
        length = normal(extent(axis), self._sorter.facts)
        return length if self._sorter.facts.at_most(0, length) else op("max", length, 0)

    def result(self) -> Expr:
        rank, dtype = self._rank, self._term.dtype
        inside = all_of([op("ge", rank, 0), op("lt", rank, self._total(TRUE))])
        if self._how.startswith("arg"):
            return op("where", inside, op("add", self._node.axes[0].start, self._place()), -1)
        ends = (-math.inf, math.inf) if dtype.is_float else (dtype.smallest, dtype.largest)
        return op("where", inside, self._value(), const(ends[self._how == "min"], dtype))

    def _value(self) -> Expr:
        """Where the key alone is cheaper to find than its place, only the derivative looks for the place."""
        if self._window:
            keys = through_network(self._in_window(self._keys.of_values()), _min_and_max)
            value = self._keys.value(picked(self._rank, keys))
        elif self._rounds() is None and self._rank.free <= self._rows:
            value = self._keys.value(self._threshold())
        else:
            return self._at_place()
        return steered(value, self._at_place(), KINKED) if value.dtype.is_float else value

    def _at_place(self) -> Expr:
        [term] = restrict_faults([self._term], FALSE)  # finding the place has met them all
        if not any(isinstance(node, Scan) and self._point in node.free for node in walk(term)):
            return _evaluated_at(term, self._point, self._place())
        # Inside a scan, the place would change from step to step.
        if self._window or self._rounds():
            return self._reduced("max", term, op("eq", self._point, self._place()))
        return self._stored("values", term)(self._place())

    def _reduced(self, how: str, value: Expr, kept: Expr) -> Expr:
        return self._sorter.reduced(how, self._point, value, kept)

    def _in_window(self, key: Expr) -> list[Expr]:
        return [
            _evaluated_at(op("where", self._kept, key, self._keys.highest), self._point, place)
            for place in self._window
        ]

    def _total(self, counted: Expr) -> Expr:
        """The weight of the points at which `counted` holds."""
        counted = op("and", self._kept, counted)
        if counted == TRUE and not self._weights:
            return self._point.stop
        [weight] = self._weights or [const(1)]
        return self._reduced("sum", weight, counted)

    def _rounds(self) -> int | None:
        most = Intervals()(self._rank)[1]
        return max(most, 0) + 1 if most < _ROUNDS and not self._weights else None

    def _place(self) -> Expr:
        key = self._keys.of_places()
        if self._window:
            places = [
                op("where", _evaluated_at(self._kept, self._point, at), at, len(self._window)) for at in self._window
            ]
            pairs = through_network(list(zip(self._in_window(key), places, strict=True)), _ordered_pairs)
            return picked(self._rank, [place for _, place in pairs])
        if rounds := self._rounds():
            return picked(self._rank, self._winners(key, rounds))
        return self._by_sorting(key)

    def _winners(self, key: Expr, rounds: int) -> list[Expr]:
        """Each round finds the best of the points that are left. Where a key is to spare, the others get that one."""
        winners: list[Expr] = []
        spare, left = self._keys.spare, self._kept
        for _ in range(rounds):
            if spare:
                key, left = op("where", left, key, spare), TRUE
            winners.append(self._reduced("argmin", key, left))
            left = op("and", left, op("ne", self._point, winners[-1]))
        return winners

    def _threshold(self) -> Expr:
        key, bits = self._keys.of_values(), self._keys.bits
        if self._is_regular() and not self._weights:
            return self._sorter.reduced(KEY, self._point, key, self._kept, self._rank, const(bits))
        bound = bisected(lambda trial: self._total(op("lt", key, trial)), self._rank, bits, key.dtype)
        if not self._rank.dtype.is_float:
            return bound
        # Sums that round differently could leave the bound between two keys.
        return self._reduced("max", key, op("and", self._kept, op("le", key, bound)))

    def _by_sorting(self, key: Expr) -> Expr:
        point, rank = self._point, self._rank
        self._check_is_regular()
        key = cast(key, I8 if self._keys.bits <= I8.bits else INTEGER_OF_SIZE[self._keys.bits // 8])
        order = partial(self._sorter.reduced, PLACE, point, key, self._kept)
        for weight in self._weights:
            weights = self._stored("weights", op("where", self._kept, weight, 0))
            running = self._stored("running", Scan(weight.dtype, "sum", point, (weights(order(point)),)))
            first = self._reduced("min", point, op("gt", running(point), rank))
            rank = op("min", first, op("sub", self._reduced("sum", const(1), self._kept), 1))
        return order(rank)

    def _stored(self, name: str, value: Expr) -> Callable[[Expr], Expr]:
        """Keeps a value for each point in a temporary. Gives the read at any place of the current row."""
        self._check_is_regular()
        rows, point, origin = sorted(self._rows, key=lambda row: row.serial), self._point, self._origin
        row = tuple(op("sub", axis, axis.start) for axis in rows)
        tensor = Tensor(self._sorter.fresh.name(name), value.dtype, (*map(self._length, rows), point.stop), "temporary")
        store = Statement(tensor, 1, (*rows, point), (*row, point), value, origin.span, origin.text, checked=False)
        self._sorter.statements.append(store)
        return lambda at: Read(value.dtype, tensor, 1, (*row, at), const(0, value.dtype))

    def _is_regular(self) -> bool:
        return all(map(is_rectangular, (*self._rows, self._point)))

    def _check_is_regular(self) -> None:
        if not self._is_regular():
            raise self._irregular()

    def _irregular(self) -> CompileError:
        message = f"`{self._how}` with this `rank=` needs ranges that depend on no index and no tensor"
        hint = "run over the whole range and filter, as in `for n if n < length[b]`"
        return CompileError([Diagnostic(self._origin.span, message, hint)])


_Pair = tuple[Expr, Expr]  # a key and its place


def _min_and_max(a: Expr, b: Expr) -> _Pair:
    return op("min", a, b), op("max", a, b)


def _precedes(a: _Pair, b: _Pair) -> Expr:
    return op("or", op("lt", a[0], b[0]), op("and", op("eq", a[0], b[0]), op("lt", a[1], b[1])))


def _ordered_pairs(a: _Pair, b: _Pair) -> tuple[_Pair, _Pair]:
    stay, (low, high) = _precedes(a, b), _min_and_max(a[0], b[0])
    return (low, op("where", stay, a[1], b[1])), (high, op("where", stay, b[1], a[1]))
