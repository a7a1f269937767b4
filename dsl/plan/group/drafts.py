"""A launch while statements are joining it, and the legal ways for one more to do so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dslc.plan.analysis.accesses import accesses
from dslc.plan.analysis.footprint import disjoint, owned_axes
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.group.align import aligned
from dslc.plan.group.chains import keeps_links_apart
from dslc.plan.group.phases import Stores, appended, by_tensor, forward, racing_reads
from dslc.plan.group.places import Places, Roster
from dslc.plan.ir import Group, Phase, name_of
from dslc.plan.rewrite.atomics import can_interleave
from dslc.program.bounds import is_rectangular
from dslc.program.expr import Expr, Index, Scan, Tensor, walk
from dslc.program.ir import Statement, nodes_in, reads_in

Subscripts = tuple[Expr, ...]


@dataclass
class Draft:
    group: Group
    members: list[Statement] = field(default_factory=list)  # over the group's indices, but not yet forwarded
    values: dict[tuple[Tensor, int], Statement] = field(default_factory=dict)  # the members, forwarded
    stores: Places[Statement] = field(default_factory=Places)
    touched: Places[tuple[Subscripts, Statement | None]] = field(default_factory=Places)  # with the store, if atomic
    roster: Roster = field(default_factory=Roster)  # the group's statements

    def accept(self, join: Join) -> None:
        self.roster = join.roster
        self.roster.add(join.group.phases[-1].statements[-1], len(join.group.phases) - 1)
        self.group = join.group
        self.values.update(join.values)
        self.members.append(member := join.member)
        self.stores.add(member.tensor, member.subscripts, member)
        self.touched.add(member.tensor, member.subscripts, (member.subscripts, member if member.accumulate else None))
        for read in reads_in(member):
            self.touched.add(read.tensor, read.subscripts, (read.subscripts, None))


@dataclass(frozen=True)
class Join:
    """A launch with one more statement."""

    group: Group
    member: Statement
    values: Stores  # those that are new or changed
    plain: bool = False  # the statement runs in loops that the launch has, and needs nothing through memory
    roster: Roster = field(default_factory=Roster)  # without the new statement; a smaller grid starts a new one


def site_of(statement: Statement) -> str:
    return f"update {name_of(statement)} in place"


def alone(statement: Statement, context: Context) -> Join:
    """A launch for one statement: over all axes that can be parallel, or fewer if an update then happens in place."""
    grid = _parallel_axes(statement)
    own_reads = [read.subscripts for read in reads_in(statement) if read.tensor == statement.tensor]
    owned = owned_axes(grid, statement, own_reads, context)
    held = frozenset([statement.tensor] * (name_of(statement) in context.holding))
    if held:
        grid = owned
    elif owned != grid and not racing_reads(_phase_of(statement, owned), owned, context):
        idle = context.target.card.multiprocessors / context.points(owned)
        size = context.points(statement.axes) * statement.tensor.dtype.size
        options = {True: Work(2 * size * max(idle, 1)), False: Work(4 * size + context.launch_bytes)}
        grid = owned if context.choose(site_of(statement), options) else grid
    group = Group(grid, (_phase_of(statement, grid),), (name_of(statement),), held=held)
    return Join(group, statement, {(statement.tensor, statement.version): statement})


def joins(
    draft: Draft, statement: Statement, before: Mapping[Tensor, Sequence[Statement]], context: Context
) -> list[Join]:
    """The ways for a statement to join, if any. `before` has the stores of earlier launches."""
    if any(read.tensor in context.partial and read.tensor in draft.stores for read in reads_in(statement)):
        return []  # one block would take all chunks, as it does if there are none
    statement = aligned(statement, draft.group, draft.members, context)
    parallel = _parallel_axes(statement)

    def needs_order(store: Statement | None) -> bool:
        return not (store and can_interleave(store, statement, context))

    rivals = [at for at, atomic in draft.touched.near(statement.tensor, statement.subscripts) if needs_order(atomic)]
    grid = owned_axes(tuple(axis for axis in draft.group.grid if axis in parallel), statement, rivals, context)
    for tensor, subscripts in dict.fromkeys(accesses([statement])):
        stores = {(s.subscripts, s.axes): s for s in draft.stores.near(tensor, subscripts) if needs_order(s)}
        rivals += [subscripts] * bool(stores)
        for store in stores.values():
            grid = owned_axes(grid, store, [subscripts], context)
    group, values, roster = draft.group, draft.values, draft.roster
    if grid != draft.group.grid:
        group, values, roster = replace(draft.group, grid=grid, phases=()), {}, Roster()
        for member in draft.members:
            ways = _ways_to_join(group, member, values if roster.near(member) else {}, roster, before, context)
            if not ways:
                return []
            group, values[member.tensor, member.version] = ways[0]
            roster.add(ways[0][1], len(group.phases) - 1)
    ways = _ways_to_join(group, statement, values if rivals else {}, roster, before, context)
    found = []
    for joined, version in ways:
        if not keeps_links_apart(draft.group, joined, statement, context):
            continue
        same_loops = values is draft.values and len(joined.phases) == len(group.phases)
        same_loops &= joined.phases[-1].inner == group.phases[-1].inner
        new = {**({} if values is draft.values else values), (version.tensor, version.version): version}
        plain = same_loops and len(ways) == 1 and not _through_memory(version, roster, context)
        members = (*group.members, name_of(statement))
        found.append(Join(replace(joined, members=members), statement, new, plain, roster))
    return found


def _ways_to_join(
    group: Group,
    statement: Statement,
    values: Stores,
    roster: Roster,
    before: Mapping[Tensor, Sequence[Statement]],
    context: Context,
) -> list[tuple[Group, Statement]]:
    """With values forwarded where that repeats no loop, and then wherever it can be. Else with fewer forwarded."""
    tried: list[Statement] = []
    for stores in _fewer_and_fewer(values, group, context):
        versions = [statement]
        if stores:
            versions = [forward(statement, stores, group.grid, context, repeating=each) for each in (False, True)]
        tried += (options := [version for version in dict.fromkeys(versions) if version not in tried])
        ways = [(appended(group, version, roster, before, context), version) for version in options]
        if legal := [(joined, version) for joined, version in ways if joined]:
            return legal
    return []


def _fewer_and_fewer(values: Stores, group: Group, context: Context) -> Iterator[Stores]:
    """The stores to forward. A reverse loop takes its own values from registers, and a forward loop's from memory."""
    yield values
    if values and context.keeps_loops and (running := _scan_loops(group.phases[-1].statements)):
        yield {key: store for key, store in values.items() if _scan_loops([store]) <= running}
    yield {}


def _scan_loops(statements: Sequence[Statement]) -> set[tuple[Index, bool]]:
    return {(node.along, node.reverse) for node in nodes_in(*statements) if isinstance(node, Scan)}


def _through_memory(statement: Statement, roster: Roster, context: Context) -> bool:
    stores = by_tensor(store for _, store in roster.near(statement))
    return any(
        store.version <= read.version and not disjoint(store.subscripts, read.subscripts, context.facts)
        for read in reads_in(statement)
        for store in stores.get(read.tensor, ())
    )


def _phase_of(statement: Statement, grid: Sequence[Index]) -> Phase:
    return Phase(tuple(axis for axis in statement.axes if axis not in grid), (statement,))


def _parallel_axes(statement: Statement) -> tuple[Index, ...]:
    scanned = {node.along for node in walk(*statement.expressions) if isinstance(node, Scan)}
    return tuple(axis for axis in statement.axes if is_rectangular(axis) and axis not in scanned)
