"""Where atomics accumulate: in the tensor itself, in copies of it, or in a copy of the rows that are hit.

Narrow types need a wide copy, so as to round once. Float extremes need one of integers, so that NaN wins.
"""

import math
from collections import defaultdict
from dataclasses import replace

from dslc.dtypes import BOOL, INTEGER_OF_SIZE
from dslc.plan.analysis.scatters import scatter_runs
from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.cost.cards import SECTOR
from dslc.plan.ir import name_of
from dslc.plan.launch.private import bins_for
from dslc.plan.rewrite.owners import Slots, slots_for, starts_as_zeros
from dslc.plan.schedule import Option
from dslc.program.accumulation import adds_floats
from dslc.program.build import all_of, bitcast, cast, const, op
from dslc.program.combiners import simple
from dslc.program.expr import Expr, Reduce, Scan, Tensor, walk
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import extent

_IN_PLACE = "none"
_HITS = "rows"
_COPIES = (1, 8, 64, 512)
_CROWDED = 64  # points for each element, from which a float sum is kept apart from what the tensor held


def with_atomics(store: Statement, context: Context) -> list[Statement]:
    def legal(option: Option) -> bool:
        return type(option) is int and 1 <= option <= _COPIES[-1]

    slots = slots_for(store, context)
    choice = context.choose(f"copies of {name_of(store)}", _options(store, slots, context), legal)
    if isinstance(choice, int):
        return _in_whole_copies(store, choice, context)
    return _in_copy_of_hits(store, slots, context) if slots and choice == _HITS else [store]


def interleave_atomics(statements: list[Statement], context: Context) -> list[Statement]:
    """It only chooses. Grouping then lets the atomics of a run of scatters meet in one launch, on any grid."""
    starts = scatter_runs(context.program)
    runs: dict[tuple[Tensor, int], list[Statement]] = defaultdict(list)
    for store in statements:
        # The many terms of a crowded sum must not meet the large terms of another statement one by one.
        is_free = store.accumulate and not (adds_floats(store) and _is_crowded(store, context))
        if is_free and (start := starts.get((store.tensor, store.version))) is not None:
            runs[store.tensor, start].append(store)
    for first, *others in runs.values():
        site, apart = f"interleave the atomics from {name_of(first)} on", Work(len(others) * context.launch_bytes)
        if others and context.opts_in(site, Work(), apart):
            context.interleaved = {**context.interleaved, **dict.fromkeys(map(name_of, (first, *others)), site)}
    return statements


def can_interleave(first: Statement, second: Statement, context: Context) -> bool:
    """Whether two stores may reach an element in either order."""
    run = context.interleaved.get(name_of(first))
    if not (run and run == context.interleaved.get(name_of(second)) and first.accumulate and second.accumulate):
        return False
    return not any(read.tensor == second.tensor for read in reads_in(first, second))


def _is_crowded(store: Statement, context: Context) -> bool:
    return context.points(store.axes) >= _CROWDED * context.elements(store.tensor)


def _options(store: Statement, slots: Slots | None, context: Context) -> dict[int | str, Work]:
    card, size = context.target.card, store.value.dtype.size
    points, elements = context.points(store.axes), context.elements(store.tensor)
    # Atomics on one sector take turns, unless a block has counted them in a table.
    requests = points / (min(context.length(slots.row[-1]), SECTOR // size) if slots and slots.row else 1)
    queue = 0 if bins_for([store], context) else requests / math.ceil(elements * size / SECTOR)
    waiting = queue * context.target.constants.atomic_collision / card.clock * card.bandwidth
    crowded = _is_crowded(store, context)
    native = store.value.dtype == store.tensor.dtype and not _as_integers(store)
    options: dict[int | str, Work] = {}
    # Added one by one, many small terms would each be lost beside a large element.
    if native and not (crowded and store.value.dtype.is_float and not starts_as_zeros(store)):
        options[_IN_PLACE] = Work(waiting)
    for count in _COPIES:
        if (context.target.fuse and count * elements < points) if count > 1 else not options:
            options[count] = Work(waiting / count + 3 * count * elements * size + 2 * context.launch_bytes)
    if slots and not native and not crowded:
        rows = context.estimate(slots.count) * context.points(slots.row)
        options[_HITS] = Work(waiting + 3 * rows * size + 3 * context.launch_bytes)
    return options


def _in_whole_copies(store: Statement, count: int, context: Context) -> list[Statement]:
    """The copies start empty, and neighbouring points take turns at them. The tensor then gets their total."""
    assert store.accumulate
    tensor, axes, value = store.tensor, context.axes_for(store.tensor), _encoded(store.value, store)
    how = "sum" if store.accumulate == "add" else store.accumulate
    copy = (context.index("copy", count),) * (count > 1)
    wide = replace(context.temporary(f"{tensor.name}_wide", value.dtype, ()), shape=(*map(extent, copy), *tensor.shape))
    empty = const(-0.0, value.dtype) if value.dtype.is_float else simple(how, value.dtype).identity[0]
    choosers = [axis for axis in store.axes if axis not in store.subscripts] or store.axes
    turn = [context.op("mod", max(choosers, key=context.length) if choosers else 0, count)] * len(copy)
    total: Expr = plain_read(wide, 2, (*copy, *axes))
    reached = op("ne", *(bitcast(each, INTEGER_OF_SIZE[value.dtype.size]) for each in (total, empty)))
    if copy:
        total, reached = Reduce(value.dtype, how, copy, (total,)), Reduce(BOOL, "any", copy, (reached,))
    new = _decoded(op(store.accumulate, _before(store, axes), total), store)
    result = plain_store(tensor, store.version, axes, axes, new, store.span, store.text)
    return [
        plain_store(wide, 1, (*copy, *axes), (*copy, *axes), empty, store.span, store.text),
        replace(
            store,
            tensor=wide,
            version=2,
            subscripts=(*turn, *store.subscripts),
            value=value,
            reported=store.reported or tensor,
        ),
        result if starts_as_zeros(store) else replace(result, guard=reached),
    ]


def _in_copy_of_hits(store: Statement, slots: Slots, context: Context) -> list[Statement]:
    """Copies only the rows that are hit, each to the slot of the one point that owns it."""
    tensor, old, value = store.tensor, _before(store, store.subscripts), _encoded(store.value, store)
    election, owner = slots.elect(store, context)
    copy = context.scratch(f"{tensor.name}_wide", old.dtype, [slots.count, *map(extent, slots.row)])
    own, shared = ((slot, *slots.row) for slot in (slots.number, owner))
    axes = tuple(axis for axis in store.axes if axis in (*election.axes, *slots.row))
    owns = replace(election, axes=axes, guard=all_of([election.guard, op("eq", owner, slots.number)]))
    start = replace(owns, tensor=copy, subscripts=own, value=old)
    gather = replace(store, tensor=copy, version=2, subscripts=shared, value=value, reported=store.reported or tensor)
    total: Expr = plain_read(copy, 2, own)
    steps = [election, start, gather]
    if starts_as_zeros(store) and axes == store.axes and not any(isinstance(node, Scan) for node in walk(value)):
        # A row that one point alone hits needs neither the copy nor atomics.
        assert store.accumulate
        counting = slots.count_hits(store, election, owner, context)
        own_hits, owner_hits = (plain_read(counting.tensor, 1, [slot]) for slot in (slots.number, owner))
        steps = [
            election,
            counting,
            replace(start, guard=all_of([election.guard, op("gt", own_hits, 1)])),
            replace(gather, guard=all_of([store.guard, op("ne", owner_hits, 1)])),
        ]
        alone = op("where", store.guard, op(store.accumulate, old, value), old)
        total = op("where", op("eq", own_hits, 1), alone, total)
    result = _decoded(total, store)
    return [*steps, replace(owns, tensor=tensor, version=store.version, subscripts=store.subscripts, value=result)]


def _before(store: Statement, subscripts: tuple[Expr, ...]) -> Expr:
    """What the tensor held, as a wide copy would hold it."""
    zero, tensor = const(0, store.value.dtype), store.tensor
    return _encoded(zero if starts_as_zeros(store) else plain_read(tensor, store.version - 1, subscripts), store)


def _as_integers(store: Statement) -> bool:
    return store.value.dtype.is_float and store.accumulate != "add"


def _encoded(value: Expr, store: Statement) -> Expr:
    """A value as the wide copy holds it."""
    value = cast(value, store.value.dtype)
    if not _as_integers(store):
        return value
    key = _order_preserving_bits(bitcast(value, INTEGER_OF_SIZE[value.dtype.size]))
    winner = key.dtype.largest if store.accumulate == "max" else key.dtype.smallest
    return op("where", op("isnan", value), const(winner, key.dtype), key)


def _decoded(held: Expr, store: Statement) -> Expr:
    return cast(
        bitcast(_order_preserving_bits(held), store.value.dtype) if _as_integers(store) else held, store.tensor.dtype
    )


def _order_preserving_bits(bits: Expr) -> Expr:
    """Turns a float's bits into an integer with the same order, and back."""
    return op("xor", bits, op("and", op("shr", bits, bits.dtype.bits - 1), bits.dtype.largest))
