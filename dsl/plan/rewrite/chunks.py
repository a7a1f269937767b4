"""Cuts long reductions and scans into chunks that blocks take on their own, and combines those in a fixed order.

All that runs along one dimension of the data is cut alike. Stores that do not need the result are cut too, so that
they can share a launch, and a read, with the chunks' partial results. In a plan that is to be chained,
the chunks are short, and the context learns which statements go through the data.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

from dslc.plan.analysis.accesses import accesses, fastest_overall, power_above
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import LINE, SECTOR
from dslc.plan.ir import name_of
from dslc.plan.rewrite.delays import walks
from dslc.plan.rewrite.rereads import chain_works, chooses_chain, chunk_work, dependants
from dslc.plan.rewrite.split import pieces, with_axis_replaced
from dslc.plan.rewrite.steps import is_replay
from dslc.plan.schedule import Option
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, const
from dslc.program.combiners import Combining, combine, combiner_of, first_item, flipped, items, masked
from dslc.program.expr import TRUE, Exchange, Expr, Index, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.ordering import ONE_TREE
from dslc.program.poly import poly

_LONGEST_CHUNK = 1 << 22  # a block walks all of its chunk, even where the range is far shorter than was guessed
_OFFERED = 5  # lengths
_WHOLE = "no"
_FirstPasses = tuple[list[Statement], list[Statement]]  # of a scan: its chunks' totals, and the scan of those


def cut_into_chunks(statements: list[Statement], context: Context) -> list[Statement]:
    cuttable = {store: axes for store in statements if (axes := _cuttable_axes(store))}
    if not cuttable:
        return statements
    names = _dimensions(statements, context)
    lengths: dict[str, int] = {}
    riding: dict[Statement, dict[Index, int]] = {}
    dimensions = {
        name: {store: axis for store, axes in cuttable.items() for axis in axes if names[axis] == name}
        for name in _by_promise(cuttable, names, context)
    }
    chained = _dimensions_to_chain(statements, dimensions, names, context)
    for name, cut in dimensions.items():
        # Other chunks than the chain's would divide its rows.
        beside = _stores_beside(statements, cut, names, name, context) if name in chained or not chained else {}
        others = {axis: lengths[n] for axis, n in names.items() if n in lengths}
        reduced = {names[axis] for store in beside if isinstance(store.value, Reduce) for axis in store.value.axes}
        whole = {axis for axis, n in names.items() if n in reduced and n not in lengths}
        # What already rides with the others' chunks shares their reads without a further cut.
        apart = beside if riding.keys().isdisjoint(cut) else {}
        options = _options(cut, apart, others, whole, context, chained=name in chained)
        if chained and not any(_runs_along(store, chained, names) for store in cut):
            options = _options_across_rows(cut)
        length = context.choose(f"{'chained ' * bool(chained)}chunks of {name}", options, partial(_is_length, cut))
        if isinstance(length, int):
            lengths[name] = length
            for store, axis in beside.items():
                riding.setdefault(store, {})[axis] = length
    result: list[Statement] = []
    shared: dict[object, list[Statement]] = {}  # the items of one tuple share their first passes, if they lie alike
    scans: list[_FirstPasses] = []
    for store in statements:
        parts, streaming, node = [store], [store], store.value
        if cuts := {axis: lengths[names[axis]] for axis in cuttable.get(store, ()) if names[axis] in lengths}:
            assert isinstance(node, Reduce | Scan)
            first, count = first_item(node), len(node.values)
            parts, key = [], (first, store.axes, store.subscripts, store.guard, store.tensor.shape, store.checked)
            if key not in shared:
                shared[key] = _in_chunks(replace(store, value=first), cuts, context)
                parts = shared[key][:-count]
            last = shared[key][node.item - count]
            parts.append(replace(store, axes=last.axes, subscripts=last.subscripts, value=last.value, guard=last.guard))
            streaming = parts[:-1][:count] + parts[-1:] * isinstance(node, Scan)
        result += (parts := [_over_chunks(part, riding.get(store, {}), context) for part in parts])
        if isinstance(node, Scan) and len(parts) > 1:
            scans.append((parts[: len(node.values)], parts[len(node.values) : -1]))
        if _runs_along(store, chained, names):
            context.streaming |= set(map(name_of, streaming))
    abreast = _abreast(result, scans)
    return abreast if abreast != result and context.opts_in("cut scans abreast", Work(), Work(1)) else result


def _abreast(statements: list[Statement], scans: Sequence[_FirstPasses]) -> list[Statement]:
    """Moves the first passes of independent scans together, so that all of them take three launches."""
    result = list(statements)
    for (totals, carries), (next_totals, next_carries) in pairwise(scans):
        moved, at = [*next_totals, *next_carries], result.index(totals[-1]) + 1
        passed = {store.tensor for store in result[at : result.index(moved[0])]}
        if passed.isdisjoint(read.tensor for read in reads_in(*moved)):
            result = [store for store in result if store not in moved]
            result[at:at] = next_totals
            at = result.index(carries[-1]) + 1
            result[at:at] = next_carries
    return result


def _dimensions_to_chain(
    statements: Sequence[Statement],
    dimensions: Mapping[str, Mapping[Statement, Index]],
    names: Mapping[Index, str],
    context: Context,
) -> set[str]:
    """The dimensions along which data are read again, if that is to be done in chains."""
    works = {}
    for name, cut in dimensions.items():
        later = [store for store in dependants(statements, cut) if _runs_along(store, {name}, names)]
        if pair := chain_works(cut, later, context):
            works[name] = pair
    return set(works) if works and chooses_chain(*max(works.values()), context) else set()


def _runs_along(store: Statement, dimensions: Collection[str], names: Mapping[Index, str]) -> bool:
    return any(isinstance(node, Index) and names[node] in dimensions for node in walk(*store.expressions))


def _is_length(cut: Iterable[Statement], option: Option) -> bool:
    paired = any(isinstance(store.value, Reduce | Scan) and combiner_of(store.value).paired for store in cut)
    return type(option) is int and 1 <= option <= _LONGEST_CHUNK and (option.bit_count() == 1 or not paired)


def _cuttable_axes(store: Statement) -> list[Index]:
    node = store.value
    if not (isinstance(node, Reduce | Scan) and node.free <= set(store.axes) and all(map(is_rectangular, store.axes))):
        return []
    combiner = combiner_of(node)
    if combiner.paired not in (0, ONE_TREE):
        return []
    if isinstance(node, Scan):
        nested = any(isinstance(part, Scan) for part in walk(*node.values))
        return [] if nested or combiner.serial else [node.along]
    scanned = {part.along for part in walk(*node.children) if isinstance(part, Scan)}
    axes = () if combiner.serial else node.axes if combiner.commutative else node.axes[:1]
    return [axis for axis in axes if is_rectangular(axis) and axis not in scanned]


def _by_promise(cuttable: Mapping[Statement, list[Index]], names: Mapping[Index, str], context: Context) -> list[str]:
    """Long dimensions first, but those along which memory runs last."""
    fastest = {fastest_overall([store], context) for store in cuttable}
    axes = sorted(chain(*cuttable.values()), key=lambda axis: (axis in fastest, -context.length(axis)))
    return list(dict.fromkeys(names[axis] for axis in axes))


def _dimensions(statements: Sequence[Statement], context: Context) -> dict[Index, str]:
    """A name for each index, which it shares with all those that run along one dimension of the data."""
    links: dict[object, list[object]] = {}
    for tensor, subscripts in dict.fromkeys(accesses(statements)):
        for dim, subscript in enumerate(subscripts):
            added = [t[0] for t, step in poly(subscript).terms if len(t) == 1 and step == 1 and isinstance(t[0], Index)]
            if added:
                axis = max(added, key=context.length)
                links.setdefault(axis, []).append((tensor, dim))
                links.setdefault((tensor, dim), []).append(axis)
    indices = [node for s in statements for node in walk(*s.expressions) if isinstance(node, Index)]
    seen = {context.storage(tensor): tensor for tensor, _ in accesses(statements)}
    tensors = [seen.get(tensor, tensor) for tensor in context.program.interface]
    places = [(tensor, dim) for tensor in tensors for dim in range(len(tensor.shape))]
    starts: list[tuple[object, str]] = [(place, f"dimension {place[1]} of {place[0].name}") for place in places]
    names: dict[object, str] = {}
    for start, name in [*starts, *((index, index.name) for index in indices)]:
        pending = [start]
        while pending:
            if (reached := pending.pop()) not in names:
                names[reached] = name
                pending += links.get(reached, ())
    return {index: names[index] for index in indices}


def _stores_beside(
    statements: Sequence[Statement],
    cut: Mapping[Statement, Index],
    names: Mapping[Index, str],
    name: str,
    context: Context,
) -> dict[Statement, Index]:
    """The other statements along this dimension that need no result of those in `cut`, if they share its data."""
    replaying = [store for store in statements if any(map(is_replay, nodes_in(store)))]  # in chunks of their own
    late = {*cut, *replaying, *dependants(statements, {*cut, *replaying})}
    beside = {}
    for store in statements:
        if store not in late and all(map(is_rectangular, store.axes)) and not walks(store):
            whole = {node.along for node in walk(*store.expressions) if isinstance(node, Scan | Exchange)}
            if axis := next((axis for axis in store.axes if names[axis] == name and axis not in whole), None):
                beside[store] = axis
    reduced = {store: axis for store, axis in cut.items() if isinstance(store.value, Reduce)}
    return beside if _streams(reduced, context).keys() & _streams(beside, context).keys() else {}


def _streams(along: Mapping[Statement, Index], context: Context) -> dict[Tensor, int]:
    """The bytes of each tensor that these statements go through with their axes."""
    return {
        tensor: min(context.points(free_in(subscripts)), context.elements(tensor)) * tensor.dtype.size
        for store, axis in along.items()
        for tensor, subscripts in accesses([store])
        if axis in free_in(subscripts)
    }


def _options(
    cut: Mapping[Statement, Index],
    beside: Mapping[Statement, Index],
    others: Mapping[Index, int],
    whole: Collection[Index],
    context: Context,
    *,
    chained: bool,
) -> dict[int | str, Work]:
    """`others` has the lengths of the chunks that were chosen so far. A block takes all of each index in `whole`."""
    card, streams = context.target.card, _streams(cut, context)

    def results_of(store: Statement) -> int:
        """For each chunk."""
        chunks = (-(-context.length(own) // others[own]) for own in _cuttable_axes(store) if own in others)
        return context.points(own for own in store.axes if own != cut[store]) * math.prod(chunks)

    store = max(cut, key=lambda store: (sum(_streams({store: cut[store]}, context).values()), results_of(store)))
    axis, results, all_results = cut[store], results_of(store), sum(map(results_of, cut))
    size, length = sum(streams.values()), context.length(axis)
    kept = [own for own in store.axes if own != axis]
    # Blocks take whole cache lines of columns, and whole rows if they also reduce those.
    fastest, row = fastest_overall([store], context), context.points(own for own in kept if own in whole)
    widest = LINE if size > context.launch_bytes else SECTOR  # the cache serves narrow strips of so little data
    strip = min(context.length(fastest), widest) if fastest and fastest in kept and fastest not in whole else 1
    # A block that takes whole rows shares their reads as it is.
    shared = sum(count for tensor, count in _streams(beside, context).items() if tensor in streams) * (axis != fastest)
    shared *= not any(isinstance(other.value, Scan) for other in beside)  # its loop could not take the chunks' sums
    in_clusters = axis == fastest and all(isinstance(each.value, Reduce) for each in cut)

    # In a fixed order, a block holds a row of totals for each doubling. Half of its registers are left for the data.
    paired = [each for each in cut if isinstance(each.value, Reduce) and combiner_of(each.value).paired]
    row_words = len(paired) * row

    has_scan = any(isinstance(each.value, Scan) for each in cut)
    launches = max(len({each.tensor.shape for each in cut}), 1 + has_scan)

    def work(chunks: int) -> Work:
        blocks = chunks * results / (row * strip)
        if chained:
            return chunk_work(size, blocks)
        idle = card.multiprocessors / blocks
        if chunks == 1:
            idle /= context.target.cluster if in_clusters else 1
            return Work(size * max(idle, 1 + idle / 4) + shared)
        again = size * has_scan
        again += shared * (row_words * (-(-length // chunks) - 1).bit_length() > card.registers // 2)
        kept_bytes = 8 * chunks * all_results + 16 * LINE * blocks / 8
        return Work((size + again) * max(idle, 1 + idle / 4) + kept_bytes + launches * context.launch_bytes)

    top = min(power_above(length), _LONGEST_CHUNK * 2)
    lengths = {1 << bits: work(-(-length // (1 << bits))) for bits in range(top.bit_length() - 1)}
    best = sorted(lengths, key=lambda each: lengths[each].bytes)[:_OFFERED]
    options: dict[int | str, Work] = {each: lengths[each] for each in best}
    must_cut = chained and options and not others  # a chain needs chunks along some dimension
    return options if must_cut else {_WHOLE: work(1), **options}


def _options_across_rows(cut: Iterable[Statement]) -> dict[int | str, Work]:
    """What combines a chain's rows comes after it. If the chain overwrites what that reads, each row saves its term."""
    is_exposed = any(read.tensor.role == "inout" for read in reads_in(*cut))
    return dict.fromkeys([1, _WHOLE] if is_exposed else [_WHOLE, 1], Work())


def _over_chunks(store: Statement, lengths: Mapping[Index, int], context: Context) -> Statement:
    for axis, length in lengths.items():
        if axis in store.axes:
            chunk, within, old, real = pieces(axis, length, context)
            store = with_axis_replaced(store, axis, (chunk, within), context.substitution({axis: old}), real)
    return store


def _in_chunks(store: Statement, lengths: Mapping[Index, int], context: Context) -> list[Statement]:
    """The first passes, then `store` for each item."""
    node = store.value
    if isinstance(node, Reduce):
        return _reduction_passes(store, node, lengths, context)
    assert isinstance(node, Scan)
    return _scan_passes(store, node, pieces(node.along, lengths[node.along], context), context)


def _kept(
    name: str, node: Combining, axes: Sequence[Index], origin: Statement, context: Context
) -> list[tuple[Statement, Read]]:
    kept = [context.stored(f"{origin.tensor.name}_{name}", part, axes, origin) for part in items(node)]
    context.partial |= {store.tensor for store, _ in kept}
    return kept


def _reduction_passes(
    store: Statement, node: Reduce, lengths: Mapping[Index, int], context: Context
) -> list[Statement]:
    first, chunks = node, []
    for axis, length in lengths.items():
        chunk, within, old, real = pieces(axis, length, context)
        move = context.substitution({axis: old})
        keep, *values = restrict_faults(map(move, (first.filter, *first.values)), real)
        axes = tuple(new for own in first.axes if isinstance(new := within if own == axis else move(own), Index))
        first = replace(first, axes=axes, values=tuple(values), filter=all_of([keep, real]))
        chunks.append(chunk)
    # The second pass then reads neighbouring elements with neighbouring threads, whichever way memory runs.
    columns = fastest_overall([store], context) in store.axes
    order = [*chunks, *store.axes] if columns else [*store.axes, *chunks]
    stores, reads = zip(*_kept("part", first, order, store, context), strict=True)
    second = replace(node, axes=tuple(chunks), values=reads, filter=TRUE)
    return [*stores, *(replace(store, value=part) for part in items(second))]


def _scan_passes(
    store: Statement, node: Scan, parts: tuple[Index, Index, Expr, Expr], context: Context
) -> list[Statement]:
    """Totals of chunks, a scan of those, and then each chunk's own scan, started from the chunks before it."""
    chunk, within, old, real = parts
    combiner = combiner_of(node)
    values = tuple(restrict_faults(map(context.substitution({node.along: old}), node.values), real))
    axes = [chunk if axis == node.along else axis for axis in store.axes]
    total = Reduce(node.dtype, flipped(combiner) if node.reverse else combiner, (within,), values, real)
    total_stores, totals = zip(*_kept("part", total, axes, store, context), strict=True)
    carry = replace(node, how=combiner.of_totals, along=chunk, values=totals, exclusive=True)
    if not combiner.paired:
        previous = context.substitution({chunk: context.op("add", chunk, 1 if node.reverse else -1)})
        shifted = (previous(replace(read, fill=start)) for read, start in zip(totals, combiner.identity, strict=True))
        carry = replace(carry, values=tuple(shifted), exclusive=False)
    carry_stores, before = zip(*_kept("carry", carry, axes, store, context), strict=True)
    local = replace(node, along=within, values=masked(real, values, combiner))
    results = items(replace(local, seed=before)) if combiner.paired else combine(combiner.results, before, items(local))
    last = with_axis_replaced(
        replace(store, value=const(0)), node.along, (chunk, within), context.substitution({node.along: old}), real
    )
    return [*total_stores, *carry_stores, *(replace(last, value=v) for v in results)]
