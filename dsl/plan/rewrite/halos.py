"""A window over a temporary takes long rows in stretches, each with a halo, so that a block needs only its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dslc.plan.analysis.accesses import multiple_above, power_above
from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read
from dslc.plan.ir import name_of
from dslc.plan.rewrite.split import pieces, with_axis_replaced
from dslc.program.bounds import inside, is_rectangular, may_fault
from dslc.program.build import const
from dslc.program.expr import TRUE, Exchange, Expr, Index, Read, Scan, Tensor, free_in, rewriter
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import extent, poly

_UNIT = 8  # points, so that stretches and halos stay aligned
_STRETCHES = (1024, 2048, 4096, 8192)


@dataclass(frozen=True)
class _Halo:
    """A point reads `width` elements of what `store` makes, from `lead` past its own place on."""

    store: Statement
    reads: Sequence[Read]
    lead: int
    width: int


def cut_with_halos(statements: list[Statement], context: Context) -> list[Statement]:
    if not context.target.features.shared_atomics:
        return statements
    users: dict[Tensor, list[Statement]] = defaultdict(list)
    for statement in statements:
        for tensor in [statement.tensor, *dict.fromkeys(read.tensor for read in reads_in(statement))]:
            users[tensor].append(statement)
    changed: dict[Statement, Statement] = {}
    for reader in reversed(statements):
        halos = [] if reader in changed else _halos_of(reader, users, context)
        if halos and isinstance(length := _stretch(reader, halos, context), int):
            changed |= _in_stretches(reader, halos, length, context)
    return [changed.get(statement, statement) for statement in statements]


def _is_local(statement: Statement) -> bool:
    """Whether its points do not depend on each other."""
    ranges_are_known = bool(statement.axes) and all(map(is_rectangular, statement.axes))
    return ranges_are_known and not any(isinstance(node, Scan | Exchange) for node in nodes_in(statement))


def _halos_of(reader: Statement, users: Mapping[Tensor, list[Statement]], context: Context) -> list[_Halo]:
    reads, halos = reads_in(reader), []
    for tensor in dict.fromkeys(read.tensor for read in reads if read.tensor.role == "temporary"):
        store, *others = users[tensor]
        if others == [reader] and store.tensor == tensor and _is_local(reader) and _defines_all(store, context):
            halos.append(_halo(store, [read for read in reads if read.tensor == tensor], reader.axes[-1], context))
    return [halo for halo in halos if halo]


def _defines_all(store: Statement, context: Context) -> bool:
    """Each element once, by a formula that does no harm past the row's end."""
    if store.guard != TRUE or store.accumulate or store.checked or may_fault(store.value) or not _is_local(store):
        return False
    places = tuple(context.op("sub", axis, axis.start) for axis in store.axes)
    lengths = zip(store.axes, store.tensor.shape, strict=False)
    return store.subscripts == places and all(context.facts.at_most(size, extent(axis)) for axis, size in lengths)


def _halo(store: Statement, reads: Sequence[Read], along: Index, context: Context) -> _Halo | None:
    ends: list[int] = []
    for read in reads:
        shift = (poly(read.subscripts[-1]) - poly(along)).expr()
        is_inside = inside(read.subscripts, read.tensor.shape, context.facts) == TRUE
        if not is_inside or along in free_in([*read.subscripts[:-1], shift]) or along.start != const(0):
            return None
        ends += context.intervals(shift)
    lead = min(ends) // _UNIT * _UNIT
    width = multiple_above(max(ends) - lead, _UNIT)
    return _Halo(store, reads, lead, width) if min(ends) < max(ends) and width <= _STRETCHES[-1] // 2 else None


def _stretch(reader: Statement, halos: Sequence[_Halo], context: Context) -> int | str:
    """Whole rows need no halo, but only short ones fit shared memory, and only many fill the card."""
    card, length, points = context.target.card, context.length(reader.axes[-1]), context.points(reader.axes)
    size, width = sum(halo.store.tensor.dtype.size for halo in halos), max(halo.width for halo in halos)
    fitting = [
        n for n in _STRETCHES if 2 * width <= n < power_above(length) and (n + width) * size <= card.shared_bytes
    ]
    if not fitting or not context.is_open(site := f"stretches of {name_of(reader)}"):
        return "no"
    is_fine = (length + width) * size <= card.shared_bytes // 2 and points // length >= 4 * card.multiprocessors
    # A larger part leaves room for fewer blocks.
    options: dict[int | str, Work] = {
        n: Work(points * size * (width / n + n * size / card.shared_capacity)) for n in fitting
    }
    return context.choose(site, {"no": Work(2 * points * size * (not is_fine)), **options})


def _in_stretches(
    reader: Statement, halos: Sequence[_Halo], length: int, context: Context
) -> dict[Statement, Statement]:
    along = reader.axes[-1]
    stretch, within, old, real = pieces(along, length, context)
    changed, reads = {}, dict[Expr, Expr]()
    for halo in halos:
        store = halo.store
        *rows, axis = store.axes
        own, place = context.index(stretch.name, stretch.stop), context.index(axis.name, length + halo.width)
        shape = [*store.tensor.shape[:-1], stretch.stop, place.stop]
        tensor = context.scratch(f"{store.tensor.name}_halo", store.tensor.dtype, shape)
        at = (poly(axis.start) + poly(own) * length + poly(place) + halo.lead).expr()
        changed[store] = replace(
            store,
            tensor=tensor,
            version=1,
            axes=(*rows, own, place),
            subscripts=(*store.subscripts[:-1], own, place),
            value=context.substitution({axis: at})(store.value),
        )
        for read in halo.reads:
            shifted = (poly(read.subscripts[-1]) - poly(along) + poly(within) - halo.lead).expr()
            reads[read] = plain_read(tensor, 1, (*read.subscripts[:-1], stretch, shifted))
    reading = reader.map(rewriter(lambda node: node, reads))
    return changed | {
        reader: with_axis_replaced(reading, along, [stretch, within], context.substitution({along: old}), real)
    }
