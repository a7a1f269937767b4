"""Finds launches that can be the links of a chain: they go through the same data, and depend on each other by rows."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.plan.analysis.accesses import fastest_overall
from dslc.plan.analysis.rows import Band, counterpart, in_order, in_same_row, meetings, reused_tensors
from dslc.plan.context import Context
from dslc.plan.ir import Group, Link, name_of
from dslc.program.build import const
from dslc.program.expr import Expr, Index, Scan, walk
from dslc.program.ir import Statement

_MOST_LAUNCHES = 12  # that are looked at for one chain, which keeps compile time linear


def keeps_links_apart(group: Group, joined: Group, statement: Statement, context: Context) -> bool:
    """Whether `statement` may turn `group` into `joined` in a plan that is to be chained.

    Alone, a launch with few blocks would gain by sharing. As a link it needs all of its rows.
    """
    if not context.streaming:
        return True
    if name_of(statement) in context.streaming:
        return _streams(group, context)
    scanned = {node.along for node in walk(*statement.expressions) if isinstance(node, Scan)}
    inner = set(statement.axes) - scanned - set(group.grid)
    return not _streams(group, context) and joined.grid == group.grid and context.points(inner) == 1


def chained(groups: list[Group], context: Context) -> list[Group]:
    """The launches, with each chain's links marked and next to each other."""
    done: list[Group] = []
    while groups:
        near = groups[:_MOST_LAUNCHES]
        if found := _streams(groups[0], context) and _chain_from(near, context):
            done += found[0]
            groups = found[1] + groups[len(near) :]
        else:
            done.append(groups[0])
            groups = groups[1:]
    return done


def _streams(group: Group, context: Context) -> bool:
    return not context.streaming.isdisjoint(group.members)


def _chain_from(groups: Sequence[Group], context: Context) -> tuple[list[Group], list[Group]] | None:
    """The launches up to the end of a chain that starts with the first one, and the rest. Short rows are best."""
    rows = _rows_of(groups, context)
    for count in range(len(rows), 0, -1):
        for backward in (False, True):
            if found := _with_links_adjacent(groups, Link(0, rows[:count], streams=True, backward=backward), context):
                return found
    return None


def _rows_of(groups: Sequence[Group], context: Context) -> tuple[Band, ...]:
    """The first launch's rows are what the launch that combines its results has for a grid."""
    head = groups[0]
    for other in groups[1:]:
        if not _streams(other, context) and (met := meetings(other, head, context.facts)):
            found = (counterpart((index, const(1)), met, head.grid) for index in other.grid if index.start == const(0))
            # A block takes one row at a time, and needs many values of the index along which memory runs.
            fastest = fastest_overall(head.statements, context)
            if bands := dict(band for band in found if band and band[0] != fastest):
                return tuple(sorted(bands.items(), key=lambda band: band[1] != const(1)))  # a scan's sections come last
    return ()


def _with_links_adjacent(
    groups: Sequence[Group], first: Link, context: Context
) -> tuple[list[Group], list[Group]] | None:
    """A launch that is no link moves to before the chain if it can, and else to after it."""
    before: list[Group] = []
    links = [replace(groups[0], link=first)]
    after: list[Group] = []
    for group in groups[1:]:
        if any(meetings(other, group, context.facts) for other in after):
            after.append(group)
        elif not any(meetings(other, group, context.facts) for other in links):
            before.append(group)
        elif link := _link_for(group, links, context):
            links.append(replace(group, link=link))
        else:
            after.append(group)
    while len(links) > 1 and not (_streams(links[-1], context) and reused_tensors(links)):
        after.insert(0, replace(links.pop(), link=None))
    return (before + links, after) if len(links) > 1 else None


def _link_for(group: Group, links: Sequence[Group], context: Context) -> Link | None:
    facts = context.facts
    met = [(other.link, meetings(other, group, facts)) for other in links if other.link]
    first = met[0][0]
    bands: dict[Index, Expr] = {}
    for at in range(len(first.rows)):
        free = [index for index in group.grid if index not in bands]
        band = next(filter(None, (counterpart(link.rows[at], pairs, free) for link, pairs in met)), None)
        if band is None:
            return None
        bands[band[0]] = band[1]
    rows, looks_back = tuple(bands.items()), False
    for link, meeting in ((link, meeting) for link, pairs in met for meeting in pairs):
        *outer, last = (in_same_row(meeting, *pair, facts) for pair in zip(link.rows, rows, strict=True))
        if not (all(outer) and (last or in_order(meeting, link.rows[-1], rows[-1], facts, backward=first.backward))):
            return None
        looks_back |= not last
    return Link(len(links), rows, _streams(group, context), looks_back, first.backward)
