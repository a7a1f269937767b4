"""Scans that run opposite ways, as in a backward pass, keep one state for each chunk instead of one for each step.

No loop can carry both, so at least one would go through memory whole. Here a scan only stores its state between
one chunk and the next, and each reader replays a chunk from there. `steps.py` writes the replays out.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from dslc.plan.analysis.accesses import arithmetic, read_bytes
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.plan.rewrite.ends import catch_passing_values
from dslc.plan.rewrite.extract import extract_combining
from dslc.plan.rewrite.fills import drop_dead_stores
from dslc.plan.rewrite.inline import dissolve_temporaries, inline_temporaries
from dslc.plan.rewrite.periods import restarts_every
from dslc.plan.rewrite.split import pieces, with_axis_replaced
from dslc.plan.rewrite.steps import Steps, total_of
from dslc.plan.schedule import Option
from dslc.program.bounds import inside, is_rectangular, restrict_faults
from dslc.program.build import all_of, named, op
from dslc.program.combiners import combiner_of, exclusive, first_item, items, masked
from dslc.program.expr import FALSE, TRUE, Argument, Exchange, Expr, Index, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.ordering import ONE_TREE
from dslc.program.poly import poly
from dslc.program.simplify import Rewrite, normalizer
from dslc.program.text import show

Range = tuple[Expr, Expr]
Scans = Mapping[Tensor, tuple[Statement, Scan]]
_NOT = "no"
_LENGTHS = (4, 8, 16)
_LONGEST = 32  # that a schedule may ask for
_SPARSEST = 64  # threads of the card for each scan: several share it, and each has a chunk's loads in flight
_MOST_WORK = 1000  # instructions for one chunk in one reader, which bounds registers and compile time


def offer_replays(statements: list[Statement], context: Context) -> list[Statement]:
    """Chooses early, since a reader's short sum must stay a loop: as copies, it would hold all chunks at once."""
    scans = [node for node in nodes_in(*statements) if isinstance(node, Scan)]
    forward, backward = ({_range(scan.along) for scan in scans if scan.reverse == way} for way in (False, True))
    if forward.isdisjoint(backward):
        return statements
    trial, preview = context.fork({}), statements
    for rewrite in extract_combining, dissolve_temporaries, drop_dead_stores, inline_temporaries, catch_passing_values:
        preview = rewrite(preview, trial)
    for span in dict.fromkeys(_range(scan.along) for scan in scans):
        if found := _replayable(preview, span, trial):
            site = f"replay scans over {show(span[0])}..{show(span[1])}"
            length = context.choose(site, _options(preview, found, trial), _is_length)
            if isinstance(length, int):
                sums = [store.value for store in _readers(preview, found) if isinstance(store.value, Reduce)]
                context.replayed = {**context.replayed, span: length}
                context.loops |= {axis for node in sums for axis in node.axes}
    return statements


def replay_scans(statements: list[Statement], context: Context) -> list[Statement]:
    for span, length in context.replayed.items():
        if scans := _replayable(statements, span, context):
            statements = _Chunks(scans, length, _in_passing(statements, scans, length, context), context).cut(
                statements
            )
    return statements


def _is_length(option: Option) -> bool:
    return type(option) is int and 2 <= option <= _LONGEST and option.bit_count() == 1


def _range(axis: Index) -> Range:
    return axis.start, axis.stop


def _readers(statements: Iterable[Statement], tensors: Collection[Tensor]) -> list[Statement]:
    return [store for store in statements if any(read.tensor in tensors for read in reads_in(store))]


def _replayable(statements: Sequence[Statement], span: Range, context: Context) -> Scans:
    """The scans over a range that all of their readers can replay. None, unless opposite ones meet."""
    stores = Counter(store.tensor for store in statements)
    scans = {
        store.tensor: (store, store.value)
        for store in statements
        if isinstance(store.value, Scan) and _range(store.value.along) == span and stores[store.tensor] == 1
    }

    def directions(store: Statement) -> set[bool]:
        tensors = {store.tensor, *(read.tensor for read in reads_in(store))}
        return {scans[tensor][1].reverse for tensor in tensors if tensor in scans}

    if all(len(directions(store)) < 2 for store in statements):
        return {}
    reads = [read for read in reads_in(*statements) if read.tensor in scans]
    scans = {
        tensor: pair
        for tensor, pair in scans.items()
        if _can_be_cut(*pair, context) and all(_index_of_state(r, *pair, context) for r in reads if r.tensor == tensor)
    }
    while stuck := [store for store in _readers(statements, scans) if not _axis_of(store, scans, context)]:
        needed_whole = {read.tensor for read in reads_in(*stuck)}
        scans = {tensor: pair for tensor, pair in scans.items() if tensor not in needed_whole}
    return scans


def _can_be_cut(store: Statement, scan: Scan, context: Context) -> bool:
    is_plain = store.tensor.role == "temporary" and store.guard == TRUE and not store.accumulate
    is_plain &= store.subscripts == tuple(context.op("sub", axis, axis.start) for axis in store.axes)
    return is_plain and _is_associative(scan) and _is_flat(store)


def _is_associative(node: Reduce | Scan) -> bool:
    return not combiner_of(node).serial and combiner_of(node).paired in (0, ONE_TREE)


def _is_flat(store: Statement) -> bool:
    """Whether all of its ranges are rectangular, and nothing but its very value combines points."""
    nodes = nodes_in(store)
    inner = (node for node in nodes if isinstance(node, Reduce | Scan | Exchange) and node != store.value)
    return not any(inner) and all(is_rectangular(node) for node in nodes if isinstance(node, Index))


def _axis_of(reader: Statement, scans: Scans, context: Context) -> Index | None:
    """The one index along which a statement follows these scans, if it can be cut into chunks there."""
    axes = {_index_of_state(read, *scans[read.tensor], context) for read in reads_in(reader) if read.tensor in scans}
    if len(axes) > 1 or (axis := axes.pop()) is None or not _is_flat(reader):
        return None
    match reader.value:
        case Scan() as scan:
            return axis if reader.tensor in scans and scan.along == axis else None
        case Reduce() as node if axis in node.axes:
            return axis if _is_associative(node) and (combiner_of(node).commutative or axis == node.axes[-1]) else None
    return axis


def _index_of_state(read: Read, store: Statement, scan: Scan, context: Context) -> Index | None:
    """The index at which a read takes the scan's state, or the state of one step earlier."""
    dim = store.axes.index(scan.along)
    others = [
        (at, size) for own, (at, size) in enumerate(zip(read.subscripts, read.tensor.shape, strict=True)) if own != dim
    ]
    if len(read.subscripts[dim].free) != 1 or read.guard != FALSE or read.version != store.version:
        return None
    (axis,) = read.subscripts[dim].free
    if _range(axis) != _range(scan.along) or axis in free_in(at for at, _ in others):
        return None
    # A fixed order makes each state afresh, and some items of a state are no part of the next.
    keeps_state = not combiner_of(scan).paired and scan.item in _carried_items(scan)
    lags = (0, 1) if keeps_state else (0,)
    return axis if _lag(read, dim, scan, axis) in lags and all(context.facts.within(*pair) for pair in others) else None


def _lag(read: Read, dim: int, scan: Scan, axis: Index) -> int | None:
    """By how many of the scan's steps a read stays behind `axis`."""
    ahead = (poly(read.subscripts[dim]) + poly(axis.start) - poly(axis)).constant
    return ahead if ahead is None or scan.reverse else -ahead


def _carried_items(scan: Scan) -> set[int]:
    """The items of an earlier state that the scan's own item depends on, over any number of steps."""
    results = combiner_of(scan).step or combiner_of(scan).results
    found: set[int] = set()
    for _ in results:
        nodes = walk(*(results[item] for item in (scan.item, *found)))
        found = {node.item for node in nodes if isinstance(node, Argument) and node.side == 0}
    return found


def _options(statements: Sequence[Statement], scans: Scans, context: Context) -> dict[int | str, Work]:
    costs: dict[Tensor, int] = {}  # instructions for one point, with those of the scans that it reads

    def cost(store: Statement) -> int:
        return arithmetic(store.value) + sum(costs.get(tensor, 0) for tensor in {r.tensor for r in reads_in(store)})

    states, loaded, repeated = Counter[Scan](), Counter[Scan](), Counter[Scan]()
    for tensor, (store, scan) in scans.items():
        costs[tensor] = cost(store)
        # Readers with the same axes share a launch.
        passes = len({reader.tensor.shape for reader in _readers(statements, [tensor])})
        states[scan] += context.elements(tensor) * tensor.dtype.size * (1 + passes)
        repeated[scan] += context.elements(tensor) * costs[tensor] * passes
        loaded[scan] += sum(size for read, size in read_bytes([store], context.estimate).items() if read not in scans)
    heaviest = max(map(cost, _readers(statements, scans)), default=0)
    along = next(iter(scans.values()))[1].along
    options: dict[int | str, Work] = {}
    for length in _LENGTHS:
        seeded = [scan for scan in states if not restarts_every(scan, length, context)]
        # A scan that starts afresh in each chunk needs no launch for its states, which leaves room for more code.
        restarts = len(seeded) < len(states)
        if length < context.length(along) and length * heaviest <= _MOST_WORK * (1 + restarts):
            size = sum(states[scan] / length + loaded[scan] / 2 for scan in seeded)
            options[length] = Work(size, sum(repeated[scan] for scan in seeded))
        if restarts:
            break
    # The other choices and the launches of a schedule that does not ask for replays are those of whole scans.
    is_pinned = context.target.schedule.choices or context.target.schedule.launches
    return {_NOT: Work(0 if is_pinned else states.total()), **options}


def _in_passing(statements: Sequence[Statement], scans: Scans, length: int, context: Context) -> set[Tensor]:
    """The scans of one direction that need no stored states, since their readers can go through the chunks in turn."""

    def can_pass(store: Statement) -> bool:
        readers = _readers(statements, [store.tensor])
        reads = [(reader, read) for reader in readers for read in reads_in(reader) if read.tensor == store.tensor]
        return all(
            not isinstance(reader.value, Reduce | Scan) and set(read.subscripts) == set(reader.axes)
            for reader, read in reads
        )

    seeded = [(store, scan) for store, scan in scans.values() if not restarts_every(scan, length, context)]
    for reverse in (True, False):
        found = [pair for pair in seeded if pair[1].reverse == reverse]
        if found and all(can_pass(store) for store, _ in found):
            (store, scan), card = found[0], context.target.card
            size = sum(read_bytes([store], context.estimate).values())
            idle = card.multiprocessors * card.threads / _SPARSEST * context.length(scan.along)
            options = {True: Work(size * idle / context.points(store.axes)), False: Work(size + context.launch_bytes)}
            return {each.tensor for each, _ in found if context.choose(f"replay {name_of(store)} in passing", options)}
    return set()


class _Chunks:
    """Cuts scans over one range, and their readers, into the same chunks."""

    def __init__(self, scans: Scans, length: int, passing: Collection[Tensor], context: Context) -> None:
        self._scans, self._length, self._passing, self._context = scans, length, passing, context
        self._along = next(iter(scans.values()))[1].along
        self._chunk, self._within, self._point, self._real = pieces(self._along, length, context)
        self._replays: dict[Expr, Scan] = {}  # by the first item of each scan
        self._totals: dict[Expr, Reduce] = {}  # likewise

    def cut(self, statements: Sequence[Statement]) -> list[Statement]:
        result: list[Statement] = []
        dims: dict[Tensor, int] = {}  # along which each is stored by chunks
        for store in statements:
            if store.tensor in self._scans:
                # As early as can be, so that no reader is kept from sharing a launch with those of other scans.
                states = self._states(*self._scans[store.tensor])
                needed = {read.tensor for read in reads_in(*states)}
                ready = max((at + 1 for at, other in enumerate(result) if other.tensor in needed), default=0)
                result[ready:ready] = states
                continue
            is_reader = _readers([store], self._scans)
            axis = _axis_of(store, self._scans, self._context) if is_reader else self._follower_axis(store, dims)
            if axis in store.subscripts:
                dims[store.tensor] = store.subscripts.index(axis)
            result += self._by_chunks(store, axis) if axis else [store]
        return result

    def _follower_axis(self, store: Statement, dims: Mapping[Tensor, int]) -> Index | None:
        """A statement that goes on with a reader's results can share its launch only if it is cut alike."""
        if isinstance(store.value, Reduce | Scan) or not _is_flat(store):
            return None
        places = {read.subscripts[dims[read.tensor]] for read in reads_in(store) if read.tensor in dims}
        return next((axis for axis in store.axes if places == {axis} and _range(axis) == _range(self._along)), None)

    def _by_chunks(self, store: Statement, axis: Index) -> list[Statement]:
        """A reduction along the scans keeps each chunk's total, which can come with another reader's replay."""
        if axis in store.axes:
            return [with_axis_replaced(store, axis, (self._chunk, self._within), self._move(store, axis), self._real)]
        node, parts = store.value, []
        assert isinstance(node, Reduce)
        if (whole := first_item(node)) not in self._totals:
            move, axes = self._move(store, axis), self._over_chunks(node.axes, axis)
            keep, *values = restrict_faults(map(move, (node.filter, *node.values)), self._real)
            total = replace(node, axes=(self._within,), values=tuple(values), filter=all_of([keep, self._real]))
            name, own = f"{store.tensor.name}_part", [each for each in store.axes if each in node.free]
            parts = [self._context.stored(name, part, [*axes, *own], store) for part in items(total)]
            self._context.partial |= {part.tensor for part, _ in parts}
            how, totals = combiner_of(node).of_totals, tuple(read for _, read in parts)
            self._totals[whole] = replace(node, how=how, axes=axes, values=totals, filter=TRUE)
        return [*(part for part, _ in parts), replace(store, value=items(self._totals[whole])[node.item])]

    def _over_chunks(self, axes: Sequence[Index], along: Index) -> tuple[Index, ...]:
        return tuple(self._chunk if axis == along else axis for axis in axes)

    def _states(self, store: Statement, scan: Scan) -> list[Statement]:
        """A scan of the chunks' totals, once for all items of a tuple. It gives the replay its seed."""
        if (whole := first_item(scan)) in self._replays:
            return []
        combiner, move = combiner_of(scan), self._move(store, scan.along)
        # Points past the end come first in reverse, and otherwise reach no real point.
        real = self._real if scan.reverse else TRUE
        values = masked(real, restrict_faults(map(move, scan.values), self._real), combiner)
        total = total_of(combiner, Steps(self._within, self._context).points(values, reverse=scan.reverse))
        totals = replace(
            scan, how=combiner.of_totals, along=self._chunk, values=tuple(total), exclusive=bool(combiner.paired)
        )
        passes = store.tensor in self._passing
        if passes and not combiner.paired:
            totals = replace(totals, how=exclusive(combiner.of_totals), values=(*combiner.identity, *total))
        wanted = (_carried_items(other) for _, other in self._scans.values() if first_item(other) == whole)
        seed: list[Expr] = list(combiner.identity)
        stores = []
        for item in () if restarts_every(scan, self._length, self._context) else sorted(set[int]().union(*wanted)):
            seed[item] = state = items(totals)[item]
            if not passes:
                kept, seed[item] = self._kept(state, store)
                stores.append(kept)
        how = replace(combiner, serial=True)
        self._replays[whole] = replace(scan, how=how, along=self._within, values=values, seed=tuple(seed))
        return stores

    def _kept(self, state: Scan, origin: Statement) -> tuple[Statement, Expr]:
        """The store of a state for each chunk, and the read of the state with which a chunk starts."""
        context, axes = self._context, self._over_chunks(origin.axes, self._scans[origin.tensor][1].along)
        store, read = context.stored(f"{origin.tensor.name}_state", state, axes, origin)
        context.partial |= {store.tensor}
        if state.exclusive:
            return store, read
        previous = context.substitution({self._chunk: context.op("add", self._chunk, 1 if state.reverse else -1)})
        return store, previous(replace(read, fill=combiner_of(state).identity[state.item]))

    def _move(self, reader: Statement, axis: Index) -> Rewrite:
        """Puts in a chunk's point for `axis`, and replays for the reads of scans."""
        known: dict[Expr, Expr] = {axis: self._point}
        for read in reads_in(reader):
            if read.tensor in self._scans:
                known[read] = self._replayed(read, axis, normalizer(self._context.facts, known))
        return normalizer(self._context.facts, known)

    def _replayed(self, read: Read, axis: Index, move: Rewrite) -> Expr:
        context, (store, scan) = self._context, self._scans[read.tensor]
        replay, subscripts = items(self._replays[first_item(scan)])[scan.item], list(map(move, read.subscripts))
        point = {own: context.op("add", at, own.start) for own, at in zip(store.axes, subscripts, strict=True)}
        if not _lag(read, store.axes.index(scan.along), scan, axis):
            return named(read.tensor.name, context.substitution(point)(replay))
        earlier = context.substitution(point)(replace(replay, exclusive=True))
        return op("where", inside(subscripts, read.tensor.shape, context.facts), earlier, move(read.fill))
