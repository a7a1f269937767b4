"""Whether two launches meet in memory only within rows, so that one can start a row before the other ends the next."""

from collections.abc import Iterator, Sequence

from dslc.plan.analysis.footprint import Subscripts, disjoint
from dslc.plan.ir import Group
from dslc.program.build import const, on_host
from dslc.program.expr import Expr, Index, Op, Tensor
from dslc.program.ir import reads_in
from dslc.program.poly import poly
from dslc.program.prove import Facts

Band = tuple[Index, Expr]  # an index of a grid, and by what it is divided to give the row
Meeting = tuple[Subscripts, Subscripts]


def meetings(first: Group, second: Group, facts: Facts) -> list[Meeting]:
    """The subscripts, in each launch, of accesses that may name one element, which one of them writes."""
    mine, theirs = (
        dict.fromkeys(
            [
                *((store.tensor, store.subscripts, True) for store in group.statements),
                *((read.tensor, read.subscripts, False) for read in reads_in(*group.statements)),
            ]
        )
        for group in (first, second)
    )
    return [
        (here, there)
        for tensor, here, writes in mine
        for other, there, other_writes in theirs
        if tensor == other and (writes or other_writes) and not disjoint(here, there, facts)
    ]


def reused_tensors(links: Sequence[Group]) -> set[Tensor]:
    """What the last link reads, of the data that an earlier link has gone through."""
    earlier = [store for link in links[:-1] if link.link and link.link.streams for store in link.statements]
    return {read.tensor for read in reads_in(*links[-1].statements)} & {read.tensor for read in reads_in(*earlier)}


def counterpart(band: Band, met: Sequence[Meeting], grid: Sequence[Index]) -> Band | None:
    """A guess at what moves through the same rows in the second launch as `band` does in the first."""
    for here, there in (pair for meeting in met for pair in zip(*meeting, strict=True)):
        width = _width(here, band)
        for index in (index for index in grid if width and index.start == const(0)):
            if (step := _width(there, (index, const(1)))) and width % step == 0:
                return index, const(width // step)
            if width == 1 and (divisor := _divisor_of(index, there)):
                return index, divisor
    return None


def in_same_row(meeting: Meeting, first: Band, second: Band, facts: Facts) -> bool:
    return any(all(mine + theirs) for mine, theirs in _keeping_to_rows(meeting, first, second, facts))


def in_order(meeting: Meeting, first: Band, second: Band, facts: Facts, *, backward: bool) -> bool:
    """Whether the first launch's row is at most the second's, or with `backward` at least."""
    sides = _keeping_to_rows(meeting, first, second, facts)
    return any(mine[1] and theirs[0] if backward else mine[0] and theirs[1] for mine, theirs in sides)


def _keeping_to_rows(
    meeting: Meeting, first: Band, second: Band, facts: Facts
) -> Iterator[tuple[tuple[bool, bool], tuple[bool, bool]]]:
    """Gives each row an equal stretch of a dimension, and tells how each access keeps to that of its own row."""
    for here, there in zip(*meeting, strict=True):
        if width := _width(here, first) or _width(there, second):
            yield _keeps_to(here, first, width, facts), _keeps_to(there, second, width, facts)


def _keeps_to(subscript: Expr, band: Band, width: int, facts: Facts) -> tuple[bool, bool]:
    """Whether a subscript is never below its row's stretch, and whether it is never above."""
    index, count = band
    if width == 1 and _divisor_of(index, subscript) == count:
        return True, True
    if not (values := poly(count).constant) or width % values:
        return False, False
    first = poly(index) * (step := width // values)
    return facts.at_most(first.expr(), subscript), facts.at_most(subscript, (first + (step - 1)).expr())


def _divisor_of(index: Index, subscript: Expr) -> Expr | None:
    match poly(subscript).expr():
        case Op(name="floordiv", args=(dividend, divisor)) if dividend == index and on_host(divisor):
            return divisor if poly(divisor).constant is None or poly(divisor).offset > 0 else None
    return None


def _width(subscript: Expr, band: Band) -> int:
    """By how much a subscript rises from one row to the next, or 0 if that is no constant."""
    return max(dict(poly(subscript).terms).get((band[0],), 0), 0) * (poly(band[1]).constant or 0)
