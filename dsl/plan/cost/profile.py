"""What a launch does in each of its loops, whatever its tiles. It follows lowering, which hoists and shares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from dslc.plan.analysis.accesses import accesses
from dslc.plan.analysis.demand import shares
from dslc.plan.analysis.lanes import Run, read_runs, store_runs
from dslc.plan.cost.instructions import Unit, cost_of, unit_of
from dslc.plan.cost.strides import Estimate, Path, Paths, Stride, strides_of
from dslc.plan.ir import Phase, Tile, Turn
from dslc.plan.launch.riders import Host, riders_in
from dslc.plan.launch.staging import transposed_reads, turns
from dslc.plan.launch.survey import Survey
from dslc.program.combiners import arguments_of, combine, combiner_of, first_item, folds_each_pass
from dslc.program.expr import (
    FALSE,
    TRUE,
    Argument,
    Combiner,
    Exchange,
    Expr,
    Index,
    Op,
    Read,
    Reduce,
    Scan,
    Tensor,
    free_in,
    walk,
)
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import extent

Numbers = tuple[int, ...]  # of indices, as `Survey.indices` orders them
Kind = Literal["load", "store", "atomic"]


@dataclass(eq=False)
class Stream:
    """The accesses to one tensor, in one loop, that move alike."""

    tensor: Tensor
    kind: Kind
    free: Numbers
    along: int  # the index along which accesses can be vectors, or -1
    accesses: Counter[tuple[int, int]] = field(default_factory=Counter)  # by lanes of a run, and widest vector
    paths: list[list[Path]] = field(default_factory=list)
    strides: tuple[Stride, ...] = ()
    slack: int = 0  # bytes by which a piece may straddle sectors
    loose: int = -1  # the index along which loose runs follow each other
    line: int = 0  # of the source
    share: float = 0  # of its points, those that a condition does not leave out
    footprints: dict[tuple[float, ...], tuple[float, float]] = field(default_factory=dict)  # counted so far


@dataclass(frozen=True)
class Collective:
    """A reduction's or a scan's meeting of threads."""

    kept: Numbers
    axes: Numbers
    words: float
    cost: float  # of the combiner
    scan: bool
    paired: int = 0  # as the Combiner's


@dataclass(frozen=True)
class Swap:
    """An Exchange."""

    free: Numbers
    along: int
    bits: int
    fixed: bool


@dataclass(eq=False)
class Loop:
    """The kernel's body, or the body of a nest of loops."""

    parent: Loop | None = None
    own: frozenset[Index] = frozenset()
    around: Numbers = ()  # its own indices and those of the loops that hold it
    work: Counter[tuple[Unit, Numbers]] = field(default_factory=Counter)  # instructions, by what they vary with
    carried: Counter[Numbers] = field(default_factory=Counter)  # words
    streams: dict[object, Stream] = field(default_factory=dict)
    collectives: list[Collective] = field(default_factory=list)
    swaps: list[Swap] = field(default_factory=list)
    depths: dict[Expr, int] = field(default_factory=dict)  # of each node: the loads that it waits for in a row
    barriers: int = 0
    waits: int = 0

    def owner(self, indices: frozenset[Index]) -> Loop:
        loop = self
        while loop.parent is not None and indices.isdisjoint(loop.own):
            loop = loop.parent
        return loop


class Profile:
    def __init__(self, survey: Survey, estimate: Estimate | None = None) -> None:
        """`estimate` gives sizes; by default they are those of the class of arguments."""
        self.survey = survey
        self.context = context = survey.context
        self.estimate = estimate or context.estimate
        self.numbers = {index: number for number, index in enumerate(survey.indices)}
        self.lengths = [self.estimate(extent(index)) for index in survey.indices]
        self.multiples = [context.facts.multiple(extent(index)) for index in survey.indices]
        self.unevenness = [context.estimate.unevenness(extent(index)) for index in survey.indices]
        self.grid = tuple(self.numbers[index] for index in survey.block_order)
        self.shares = shares(survey.group.statements, context)
        self.paths = Paths(self.estimate)
        self.runs = read_runs(reads_in(*survey.group.statements), context) if context.target.fuse else {}
        self.stores = {phase: store_runs(phase.statements, context) for phase in survey.group.phases}
        self._transposed = transposed_reads(survey)
        self._loops: dict[frozenset[Index], list[Loop]] = {}
        self._numbered: dict[frozenset[Index], Numbers] = {}
        self._bytes: dict[Tensor, int] = {}
        self._masked: dict[Read, bool] = {}

    def loops(self, looped: frozenset[Index]) -> list[Loop]:
        """The kernel's body and its loops, if these indices take more than one tile."""
        if looped not in self._loops:
            self._loops[looped] = _Walk(self, looped).loops
        return self._loops[looped]

    def turns(self, tiles: Sequence[Tile]) -> dict[Tensor, Turn]:
        if not self._transposed:
            return {}
        by_index = dict(zip(self.survey.indices, tiles, strict=True))
        return turns(self._transposed, by_index, self.context.target.card.shared_bytes)

    def numbered(self, indices: frozenset[Index]) -> Numbers:
        if indices not in self._numbered:
            self._numbered[indices] = tuple(sorted(self.numbers[i] for i in indices if i in self.numbers))
        return self._numbered[indices]

    def is_masked(self, read: Read) -> bool:
        if read not in self._masked:
            self._masked[read] = not all(map(self.context.facts.within, read.subscripts, read.tensor.shape))
        return self._masked[read]

    def bytes_of(self, tensor: Tensor) -> int:
        if tensor not in self._bytes:
            self._bytes[tensor] = math.prod(map(self.estimate, tensor.shape)) * tensor.dtype.size
        return self._bytes[tensor]


class _Walk:
    def __init__(self, profile: Profile, looped: frozenset[Index]) -> None:
        self._profile, self._looped, self._context = profile, looped, profile.context
        self._card, group = self._context.target.card, profile.survey.group
        self._riders = riders_in(group, looped) if self._context.target.fuse else {}
        self._accessed: set[object] = set()
        self._line = 0
        root = Loop()
        self.loops = [root]
        written: set[Tensor] = set()
        for phase in group.phases:
            if not written.isdisjoint(tensor for tensor, _ in accesses(phase.statements)):
                root.barriers, root.waits, written = root.barriers + 1, root.waits + 1, set()
            written.update(statement.tensor for statement in phase.statements)
            self._phase(phase, root)
        for loop in self.loops:
            loop.waits += max(loop.depths.values(), default=0)
            for stream in loop.streams.values():
                self._settle(stream)

    def _open(self, outer: Loop, axes: Iterable[Index], host: Host) -> Loop:
        own = frozenset(axis for axis in axes if axis in self._looped)
        if not own:
            return outer
        for axis in own:
            for bound in axis.children:
                self._visit(bound, outer)
        self.loops.append(loop := Loop(outer, own, (*outer.around, *self._profile.numbered(own))))
        for rider in self._riders.get(host, ()):
            if rider not in outer.depths:
                outer.depths[rider] = self._combine(rider, outer, loop)
        return loop

    def _phase(self, phase: Phase, root: Loop) -> None:
        inner = self._open(root, phase.inner, phase)
        for run, statements in self._profile.stores[phase]:
            first, loop = statements[0], inner.owner(frozenset(statements[0].axes))
            self._line = first.span.line
            for statement in statements:
                for expr in (statement.guard, statement.value):
                    self._visit(expr, loop)
            self._access(first, run, frozenset(first.axes), loop)

    def _visit(self, node: Expr, loop: Loop) -> int:
        loop = loop.owner(node.free)
        node = first_item(node) if isinstance(node, Reduce | Scan) and node.item else node
        if node not in loop.depths:
            loop.depths[node] = self._count(node, loop)
        return loop.depths[node]

    def _within(self, nodes: Iterable[Expr], loop: Loop) -> int:
        """Visits operands, and gives the most loads in a row that any waits for in this very loop."""
        depths = [self._visit(node, loop) * (loop.owner(node.free) is loop) for node in nodes]
        return max(depths, default=0)

    def _count(self, node: Expr, loop: Loop) -> int:
        free = self._profile.numbered(node.free)
        if isinstance(node, Index):
            return 0
        if isinstance(node, Read):
            run = self._profile.runs[node][0] if node in self._profile.runs else None
            loop.work["arithmetic", free] += node.dtype.size < 4
            if self._profile.is_masked(node):
                loop.work["indexing", free] += 1 + (node.guard != FALSE)
            indices = free_in(node.subscripts)
            return 1 + self._access(node, run, indices, loop.owner(indices))
        if isinstance(node, Reduce):
            return self._combine(node, loop, self._open(loop, node.axes, node))
        depth = self._within(node.children, loop)
        if isinstance(node, Scan):
            combiner = _without_flags(node)
            words, cost = _words(combiner), self._apply(combiner.results, free, loop)
            along, kept = (self._profile.numbers[node.along],), self._profile.numbered(node.free - {node.along})
            loop.collectives.append(Collective(kept, along, words, cost, scan=True, paired=combiner_of(node).paired))
            loop.carried[kept] += words * (node.along in self._looped)
        elif isinstance(node, Exchange):
            loop.swaps.append(Swap(free, self._profile.numbers[node.along], node.bits, node.fixed))
        elif isinstance(node, Op):
            loop.work[unit_of(node), free] += cost_of(node, self._card)
        return depth

    def _apply(self, results: Sequence[Expr], free: Numbers, loop: Loop) -> int:
        """Counts a combiner's instructions for each point, and gives their number."""
        costs = [(unit_of(node), cost_of(node, self._card)) for node in walk(*results) if isinstance(node, Op)]
        for unit, cost in costs:
            loop.work[unit, free] += cost
        return sum(cost for _, cost in costs)

    def _combine(self, node: Reduce, outer: Loop, inner: Loop) -> int:
        numbered, combiner = self._profile.numbered, combiner_of(node)
        depth = self._within((node.filter, *node.values), inner)
        words, points = _words(combiner), numbered(node.free | set(node.axes))
        if (form := combiner.levelled) and not (combiner.paired or self._context.target.features.own_layout):
            self._apply((*form.items, *form.combiner.results, combiner.results[0]), points, inner)
            inner.carried[points] += 1  # each waits for the maximum
            points = numbered(node.free)  # a thread then has one tuple for all of its own
        cost = self._apply((inner is not outer and combiner.step) or combiner.results, points, inner)
        as_scan = not (combiner.commutative or combiner.paired)
        meeting = Collective(numbered(node.free), numbered(frozenset(node.axes)), words, cost, as_scan, combiner.paired)
        (outer if combiner.commutative else inner).collectives.append(meeting)
        if inner is outer:
            return depth
        folds = folds_each_pass(combiner) and not self._context.target.features.own_layout
        if combiner.commutative and not folds:
            inner.carried[points] += words
            self._apply(combiner.results, points, outer)  # each point of the tile has had a total of its own
        else:
            inner.carried[meeting.kept] += words
        return 0

    def _access(self, access: Read | Statement, run: Run | None, indices: frozenset[Index], loop: Loop) -> int:
        """Notes an access, and gives the loads that its address waits for."""
        profile, tensor = self._profile, access.tensor
        subscripts = run.first if run else access.subscripts
        kind: Kind = "load" if isinstance(access, Read) else "atomic" if access.accumulate else "store"
        along, longest = (None, 1) if run else profile.survey.vector_of(access)
        # A vector needs one address for all of its elements.
        depth = self._within((at for at in subscripts if longest == 1 or along not in at.free), loop)
        if (key := (loop, tensor, access.version, kind, run or subscripts)) not in self._accessed:
            self._accessed.add(key)
            paths = [profile.paths(subscript) for subscript in subscripts]
            family = tensor, kind, indices, tuple(path.motions for path in paths)
            if family not in loop.streams:
                number = -1 if along is None else profile.numbers[along]
                line = access.span.line if access.span else self._line
                loop.streams[family] = Stream(tensor, kind, profile.numbered(indices), number, line=line)
            loop.streams[family].accesses[run.width if run else 1, longest] += 1
            loop.streams[family].paths.append(paths)
            if run and run.loose:
                loop.streams[family].loose = profile.numbers[run.loose]
            loop.streams[family].share = max(loop.streams[family].share, profile.shares.get(access, 1))
        return depth

    def _settle(self, stream: Stream) -> None:
        tensor, profile = stream.tensor, self._profile
        lengths = [profile.estimate(size) for size in tensor.shape]
        steps = _steps(lengths, self._context.unit_dim(tensor), tensor.dtype.size)
        stream.strides = strides_of(stream.paths, steps, lengths, profile.numbers)
        aligned = max(lanes * longest for lanes, longest in stream.accesses) * tensor.dtype.size
        stream.slack = max(16 - aligned, 0) * (stream.along >= 0) if stream.loose < 0 else 16 - tensor.dtype.size


def _steps(lengths: Sequence[int], unit: int | None, size: int) -> list[float]:
    """The strides, in bytes, of a tensor that is dense with `unit` as its innermost dimension."""
    steps, step = [0.0] * len(lengths), float(size)
    for dim in sorted(range(len(lengths)), key=lambda dim: (dim != unit, -dim)):
        steps[dim], step = step, step * lengths[dim]
    return steps


def _without_flags(scan: Scan) -> Combiner:
    """A fixed order's last item says that a run has points. Lowering sees that all runs have."""
    combiner = combiner_of(scan)
    if not combiner.paired or scan.values[-1] != TRUE:
        return combiner
    earlier, later = ([*side[:-1], TRUE] for side in arguments_of([value.dtype for value in scan.values]))
    return replace(combiner, results=combine(combiner.results, earlier, later)[:-1], identity=combiner.identity[:-1])


def _words(combiner: Combiner) -> int:
    earlier = (node for node in walk(*combiner.results) if isinstance(node, Argument) and node.side == 0)
    return sum(max(item.dtype.size // 4, 1) for item in (earlier if combiner.recurrent else combiner.identity))
