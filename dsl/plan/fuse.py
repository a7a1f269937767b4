"""Divides statements into launches. Each joins the latest launch that it can, if that pays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dslc.plan.context import Context
from dslc.plan.cost import accesses, fastest_overall, has_parallelism, is_light, most_points
from dslc.plan.extract import save_reads, scans_as_reductions
from dslc.plan.footprint import determined, disjoint
from dslc.plan.ir import Group, Phase
from dslc.plan.phases import Stores, appended, by_tensor, forward, raced, scans_fit, stale
from dslc.program.bounds import is_rectangular
from dslc.program.expr import Expr, Index, Read, Scan, Tensor, rewriter, walk
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import poly

_LOOK_BACK = 8  # launches
_COMPARABLE = 8  # one statement is of another's size if it has at least this fraction of its points


@dataclass(frozen=True)
class _Draft:
    group: Group
    members: tuple[Statement, ...]  # over the group's indices, but not yet forwarded
    values: Stores  # the members, forwarded
    touched: frozenset[tuple[Tensor, tuple[Expr, ...]]]


def fuse(statements: list[Statement], context: Context) -> list[Group]:
    statements = [s if scans_fit([s], context) else scans_as_reductions(s, context) for s in statements]
    while True:
        drafts: list[_Draft] = []
        spoiled: dict[Read, None] = {}
        for statement in statements:
            spoiled |= dict.fromkeys(_place(statement, drafts, context))
        if not spoiled:
            return _without_unread([draft.group for draft in drafts])
        statements = save_reads(statements, spoiled, context)


def _place(statement: Statement, drafts: list[_Draft], context: Context) -> list[Read]:
    """Adds a statement to `drafts`, and gives those of its reads that have to be saved beforehand."""
    reads = reads_in(statement)
    reason = "" if context.target.fuse else "fusion is switched off"
    for at in range(len(drafts) - 1, max(len(drafts) - _LOOK_BACK, 0) - 1, -1) if context.target.fuse else ():
        before = [store for draft in drafts[:at] for store in draft.members]
        outcome = _join(drafts[at], statement, before, context)
        if isinstance(outcome, _Draft):
            drafts[at] = outcome
            return []
        if _must_follow(statement, reads, drafts[at]):
            reason = outcome
            break
        reason = reason or outcome
    grid = _own_grid(statement, reads, context)
    phase = Phase(tuple(axis for axis in statement.axes if axis not in grid), (statement,))
    done = by_tensor(store for draft in drafts for store in draft.members)
    values = {(statement.tensor, statement.version): statement}
    drafts.append(_Draft(Group(grid, (phase,), reason), (statement,), values, frozenset(accesses([statement]))))
    return [*stale(reads, done, context), *raced(phase, grid, context)]


def _must_follow(statement: Statement, reads: Sequence[Read], draft: _Draft) -> bool:
    needs = any(
        store.tensor == read.tensor and store.version <= read.version for store in draft.members for read in reads
    )
    return needs or any(tensor == statement.tensor for tensor, _ in draft.touched)


def _parallel_axes(statement: Statement) -> tuple[Index, ...]:
    scanned = {node.along for node in walk(*statement.expressions) if isinstance(node, Scan)}
    return tuple(axis for axis in statement.axes if is_rectangular(axis) and axis not in scanned)


def _own_grid(statement: Statement, reads: Sequence[Read], context: Context) -> tuple[Index, ...]:
    """All axes that can be parallel, or fewer if that lets an update happen in place."""
    grid = _parallel_axes(statement)
    owned = _owned(grid, statement, [read.subscripts for read in reads if read.tensor == statement.tensor], context)
    phase = Phase(tuple(axis for axis in statement.axes if axis not in owned), (statement,))
    safe = owned != grid and has_parallelism(statement, owned, context) and not raced(phase, owned, context)
    return owned if safe else grid


def _owned(
    grid: tuple[Index, ...], store: Statement, others: Sequence[tuple[Expr, ...]], context: Context
) -> tuple[Index, ...]:
    """The axes of `grid` in which any point of `store` agrees with the other accesses to its element."""
    for subscripts in others:
        if not disjoint(store.subscripts, subscripts, context.facts):
            known = determined(store.subscripts, subscripts, store.axes, context.facts)
            grid = tuple(axis for axis in grid if axis in known)
    return grid


def _join(draft: _Draft, statement: Statement, before: Sequence[Statement], context: Context) -> _Draft | str:
    """The launch with one more statement, or why not."""
    statement = _aligned(statement, draft, context)
    touched = frozenset(accesses([statement]))
    grid = tuple(axis for axis in draft.group.grid if axis in _parallel_axes(statement))
    for stores, others in (([statement], draft.touched), (_distinct(draft.members), touched)):
        for store in stores:
            grid = _owned(grid, store, [at for tensor, at in others if tensor == store.tensor], context)
    members = (*draft.members, statement)
    written = {store.tensor for store in members}
    shared = {tensor for tensor, _ in touched} & {tensor for tensor, _ in draft.touched}
    cause = ", ".join(sorted(f"`{tensor.name}`" for tensor in shared & written))
    narrowed = [s for s in (members if grid != draft.group.grid else [statement]) if grid != _parallel_axes(s)]
    if not _pays(narrowed, members, grid, context, related=bool(shared)):
        return (
            f"it would need all of {cause} in too few blocks"
            if cause
            else "it runs over other axes than the launch before it"
        )
    if grid != draft.group.grid:
        draft = _Draft(replace(draft.group, grid=grid, phases=()), (), {}, draft.touched)
    for member in members[len(draft.members) :]:
        added = _add(draft, member, before, context)
        if added is None:
            return f"{cause or 'what it reads'} has to pass through memory first"
        draft = added
    return replace(draft, touched=draft.touched | touched)


def _distinct(stores: Sequence[Statement]) -> list[Statement]:
    return list({(store.tensor, store.subscripts, store.axes): store for store in stores}.values())


def _pays(
    narrowed: Sequence[Statement],
    members: Sequence[Statement],
    grid: tuple[Index, ...],
    context: Context,
    *,
    related: bool,
) -> bool:
    """Whether it is worth giving up parallelism in the `narrowed` statements."""
    for statement in narrowed:
        if set(grid) == set(_parallel_axes(statement)):
            continue
        if is_light(statement, grid, context):
            if related or is_light(statement, (), context):
                continue
            return False
        largest = max((most_points(s, context) for s in members if s is not statement), default=0)
        comparable = largest * _COMPARABLE >= most_points(statement, context)
        if not (related and comparable and has_parallelism(statement, grid, context)):
            return False
    return True


def _add(draft: _Draft, statement: Statement, before: Sequence[Statement], context: Context) -> _Draft | None:
    grid = draft.group.grid
    written = {store.tensor for store in draft.members}
    for version in dict.fromkeys([forward(statement, draft.values, grid, context), statement]):
        through_memory = any(
            (read.tensor, read.version) in draft.values for read in reads_in(version) if read.tensor in written
        )
        if through_memory and not is_light(statement, grid, context):
            continue  # the cache would not hold it, and a launch of its own divides the work better
        if group := appended(draft.group, version, before, context):
            values = {**draft.values, (version.tensor, version.version): version}
            return _Draft(group, (*draft.members, statement), values, draft.touched)
    return None


def _aligned(statement: Statement, draft: _Draft, context: Context) -> Statement:
    """`statement` over the launch's indices where they correspond, and over new ones elsewhere."""
    theirs = list(dict.fromkeys(axis for member in draft.members for axis in member.axes if is_rectangular(axis)))
    theirs.sort(key=lambda axis: (axis not in draft.group.grid, axis not in draft.group.phases[-1].inner))
    pairs: dict[Index, Index] = {}

    def pair(mine: Expr, other: Expr) -> None:
        if not (isinstance(mine, Index) and isinstance(other, Index)) or mine in pairs or other in pairs.values():
            return
        if mine in statement.axes and other in theirs and _same_range(mine, other, context):
            pairs[mine] = other

    written = {member.tensor for member in (*draft.members, statement)}
    known = list(dict.fromkeys(accesses(reversed(draft.members[-16:]))))
    for tensor, subscripts in sorted(accesses([statement]), key=lambda access: access[0] not in written):
        for others in (at for other, at in known if other == tensor and len(pairs) < len(statement.axes)):
            for here, there in zip(subscripts, others, strict=True):
                for monomial, step in poly(here).terms:
                    for other_monomial, other_step in poly(there).terms:
                        if step == other_step and len(monomial) == len(other_monomial) == 1:
                            pair(monomial[0], other_monomial[0])
    if len(pairs) < len(statement.axes):
        fastest = [fastest_overall(s, context) for s in ([statement], draft.members)]
        for mine in statement.axes:
            for other in theirs:
                if (mine == fastest[0]) == (other == fastest[1]):
                    pair(mine, other)

    def renamed(node: Expr) -> Expr:
        return context.index(node.name, node.stop, node.start) if isinstance(node, Index) else node

    moved = statement.map(rewriter(renamed, dict[Expr, Expr](pairs.items())))
    return moved.map(context.substitution({}))


def _same_range(a: Index, b: Index, context: Context) -> bool:
    return is_rectangular(a) and context.facts.equal(a.start, b.start) and context.facts.equal(a.stop, b.stop)


def _without_unread(groups: list[Group]) -> list[Group]:
    """Drops the stores to temporaries whose every read was forwarded."""
    read: set[Tensor] = set()
    kept_groups = []
    for group in reversed(groups):
        phases = []
        for phase in reversed(group.phases):
            kept = tuple(s for s in phase.statements if s.tensor.role != "temporary" or s.tensor in read or s.checked)
            read.update(node.tensor for node in reads_in(*kept))
            if kept:
                phases.append(Phase(phase.inner if any(set(s.axes) - set(group.grid) for s in kept) else (), kept))
        if phases:
            kept_groups.append(replace(group, phases=tuple(reversed(phases))))
    return kept_groups[::-1]
