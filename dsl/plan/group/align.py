"""Finds which of a statement's indices are which of a launch's."""

from collections.abc import Sequence

from dslc.plan.analysis.accesses import accesses, fastest_overall
from dslc.plan.context import Context
from dslc.plan.ir import Group
from dslc.program.bounds import is_rectangular
from dslc.program.expr import Expr, Index, rewriter
from dslc.program.ir import Statement
from dslc.program.poly import poly

_RECENT = 16  # members whose accesses are compared, which keeps compile time linear


def aligned(statement: Statement, group: Group, members: Sequence[Statement], context: Context) -> Statement:
    """`statement` over the launch's indices where they correspond, and over new ones elsewhere."""
    recent = members[-_RECENT:]
    theirs = [axis for member in recent for axis in member.axes if is_rectangular(axis)]
    theirs = list(dict.fromkeys([*theirs, *group.grid]))
    theirs.sort(key=lambda axis: (axis not in group.grid, axis not in group.phases[-1].inner))
    pairs: dict[Index, Index] = {}

    def pair(mine: Expr, other: Expr) -> None:
        if not (isinstance(mine, Index) and isinstance(other, Index)) or mine in pairs or other in pairs.values():
            return
        if mine in statement.axes and other in theirs and _same_range(mine, other, context):
            pairs[mine] = other

    written = {member.tensor for member in (*recent, statement)}
    known = list(dict.fromkeys(accesses(reversed(recent))))
    for tensor, subscripts in sorted(accesses([statement]), key=lambda access: access[0] not in written):
        for others in (at for other, at in known if other == tensor and len(pairs) < len(statement.axes)):
            for here, there in zip(subscripts, others, strict=True):
                for monomial, step in poly(here).terms:
                    for other_monomial, other_step in poly(there).terms:
                        if step == other_step and len(monomial) == len(other_monomial) == 1:
                            pair(monomial[0], other_monomial[0])
    if len(pairs) < len(statement.axes):
        fastest = [fastest_overall(s, context) for s in ([statement], recent)]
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
