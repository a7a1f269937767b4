"""The loads of a window that lie side by side. In the code of one thread, each such row is one array."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from dslc.program.build import const
from dslc.program.expr import Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_SHORTEST = 3  # of single elements


@dataclass(frozen=True)
class Window(ir.Pack):
    """A Pack that may be printed as a part of a Row."""


@dataclass(frozen=True)
class Neighbour(ir.Load):
    """A load of one element that may be printed as a part of a Row."""


@dataclass(frozen=True)
class Row:
    """Its loads have one buffer, which nothing writes, and one mask. None is read before the last of them is made."""

    loads: tuple[ir.Load, ...]
    start: Expr  # what their offsets have in common
    offsets: tuple[Expr, ...]  # from there
    places: Mapping[ir.Value, int]  # of each element, and of the first of each run and each window
    steps: frozenset[ir.Instruction]  # all that it stands for
    last: ir.Load


def rows_in(body: Body) -> list[Row]:
    """The body has no control flow, if it has a Window or a Neighbour."""
    windows = [step for step in body if isinstance(step, Window) and ir.held(step.result.axes) == len(step.values)]
    neighbours = [step for step in body if isinstance(step, Neighbour)]
    if not (windows or neighbours):
        return []
    finder = _Finder(body, windows)
    rows = list(filter(None, map(finder.row, finder.slid_over() if windows else finder.with_one_start(neighbours))))
    return [replace(row, steps=row.steps | _unread(body, rows)) for row in rows[:1]] + rows[1:]


def _unread(body: Body, rows: Sequence[Row]) -> set[ir.Instruction]:
    """The lines for whole offsets, which the rows have taken apart."""
    read = set(walk(*(part for row in rows for part in (row.start, *row.offsets, row.last.access.mask))))
    unread: set[ir.Instruction] = set()
    for step in (step for step in reversed(body) if not any(step in row.steps for row in rows)):
        if isinstance(step, ir.Let) and step.result not in read:
            unread.add(step)
        else:
            read |= walking.values_in((step,))
    return unread


class _Finder:
    def __init__(self, body: Body, windows: Sequence[Window]) -> None:
        self._body, self._windows = body, windows
        self._unpacks = [step for step in body if isinstance(step, ir.Unpack)]
        self._lets: dict[Expr, ir.Let] = {step.result: step for step in body if isinstance(step, ir.Let)}
        loads = (step for step in body if isinstance(step, ir.Load) and _is_one_plain_access(step))
        self._loads: dict[Expr, ir.Load] = {load.result: load for load in loads}

    def slid_over(self) -> Iterator[list[Expr]]:
        """The longest lines that overlapping windows and runs make, unless an element has two neighbours on a side."""
        lines = [*(window.values for window in self._windows), *(unpack.results for unpack in self._unpacks)]
        pairs = list(dict.fromkeys(pair for line in lines for pair in pairwise(line)))
        following: dict[Expr, Expr] = dict(pairs)
        later, firsts = set(following.values()), {window.values[0] for window in self._windows}
        for first in (each for each in following if each not in later and len(later) == len(pairs) == len(following)):
            chain = [first]
            while chain[-1] in following:
                chain.append(following[chain[-1]])
            yield from [chain] * (not firsts.isdisjoint(chain))

    def with_one_start(self, loads: Sequence[ir.Load]) -> Iterator[list[Expr]]:
        """Those whose offsets have one first term. Rows with the same second terms all get the most common order."""
        rows: dict[object, dict[Expr, Expr]] = defaultdict(dict)
        for load in loads:
            if terms := self._terms(load.access.offset):
                rows[load.access.buffer, load.access.mask, terms[0]][terms[1]] = load.result
        orders = [order for order, _ in Counter(map(tuple, rows.values())).most_common()]
        for row in (row for row in rows.values() if len(row) >= _SHORTEST):
            yield [row[column] for column in next(order for order in orders if set(order) == row.keys())]

    def row(self, elements: list[Expr]) -> Row | None:
        windows = [window for window in self._windows if window.values[0] in elements]
        unpacks = [unpack for unpack in self._unpacks if unpack.results[0] in elements]
        runs: dict[Expr, Expr] = {lane: unpack.value for unpack in unpacks for lane in unpack.results}
        parts = dict.fromkeys(runs.get(element, element) for element in elements)
        loads = [self._loads[part] for part in parts if part in self._loads]
        if len(loads) < len(parts) or len({(load.access.buffer, load.access.mask) for load in loads}) > 1:
            return None
        places = {element: at for at, element in enumerate(elements) if isinstance(element, ir.Value)}
        places |= {unpack.value: elements.index(unpack.results[0]) for unpack in unpacks}
        places |= {window.result: elements.index(window.values[0]) for window in windows}
        steps, last = frozenset[ir.Instruction]([*loads, *unpacks, *windows]), max(loads, key=self._body.index)
        earlier = tuple(step for step in self._body[: self._body.index(last)] if step not in steps)
        if not walking.values_in(earlier).isdisjoint(places):
            return None
        start, offsets = self._common_start([load.access.offset for load in loads])
        read = [*offsets, last.access.mask, *walking.values_in(tuple(s for s in self._body if s not in steps))]
        if (let := self._lets.get(start)) and not let.label and start not in walk(*read):  # it needs no name
            start, steps = let.value, steps | {let}
        return Row(tuple(loads), start, offsets, places, steps, last)

    def _terms(self, offset: Expr) -> tuple[Expr, ...]:
        offset = _of_first_lane(offset)
        total = _of_first_lane(self._lets[offset].value) if offset in self._lets else offset
        return total.args if isinstance(total, Op) and total.name == "index_add" else ()

    def _common_start(self, offsets: Sequence[Expr]) -> tuple[Expr, tuple[Expr, ...]]:
        zero = const(0, offsets[0].dtype)
        rests = [  # for each term, what is left without it
            {_of_first_lane(offset): zero, **dict(zip(terms, reversed(terms), strict=True))}
            for offset, terms in zip(offsets, map(self._terms, offsets), strict=True)
        ]
        start = next((term for term in rests[0] if all(term in rest for rest in rests)), None)
        return (start, tuple(rest[start] for rest in rests)) if start else (zero, tuple(offsets))


def _is_one_plain_access(load: ir.Load) -> bool:
    access = load.access
    is_plain = not (load.zeroed or access.last_use or access.buffer.written) and load.result.dtype.size >= 4
    return is_plain and ir.held(load.result.axes) == (access.width if access.along else 1)


def _of_first_lane(offset: Expr) -> Expr:
    match offset:
        case Op(name="index_add", args=(first, ir.Position(axis))) if axis.threads == 1:
            return first
    return offset
