"""A reduction over the passes of a `for` loop becomes a running total, which that loop carries beside its states.

The reduction's other indices, such as the batch in a parameter's gradient, come afterwards. They can thus stay
divided among the loop's blocks, and the terms need no place in memory.
"""

from collections.abc import Sequence
from dataclasses import replace

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.plan.rewrite.rereads import dependants
from dslc.program.bounds import is_rectangular
from dslc.program.combiners import combine, combiner_of, masked
from dslc.program.expr import TRUE, Index, Read, Reduce, Scan, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.recurrences import after_each_step, is_recurrence, state

_Loop = tuple[Statement, Scan]  # the store of one of its items


def keep_running_totals(statements: list[Statement], context: Context) -> list[Statement]:
    result: list[Statement] = []
    loops: list[_Loop] = []
    for store in statements:
        result += (loops and _in_a_loop(store, loops, result, context)) or [store]
        if is_recurrence(store.value) and isinstance(store.value, Scan):
            loops.append((store, store.value))
    return result


def _in_a_loop(
    store: Statement, loops: Sequence[_Loop], earlier: Sequence[Statement], context: Context
) -> list[Statement] | None:
    node = store.value
    if not (isinstance(node, Reduce) and _takes_any_order(node)):
        return None
    for read in reads_in(store):
        if (along := _passes_of(read, node, loops, context)) is None:
            continue
        # In a backward pass the latest loop is the reverse one, which has all terms at hand.
        host, scan = next(loop for loop in reversed(loops) if loop[1].along.children == along.children)
        size = context.elements(read.tensor) * read.dtype.size
        site = f"running total of {name_of(store)}"
        if not _waits_for_end(store, host, earlier) and context.opts_in(site, Work(), Work(2 * size)):
            return _with_running_total(store, node, read, along, context, reverse=scan.reverse)
    return None


def _takes_any_order(node: Reduce) -> bool:
    combiner = combiner_of(node)
    is_free = combiner.commutative and not combiner.fixes_grouping and len(node.values) == 1
    return is_free and all(map(is_rectangular, (*node.free, *node.axes)))


def _passes_of(read: Read, node: Reduce, loops: Sequence[_Loop], context: Context) -> Index | None:
    """If a reduction's points are those of a loop whose result it reads, its axis that numbers the passes."""
    for store, scan in loops:
        if (store.tensor, store.version) == (read.tensor, read.version) and read.free == {*node.free, *node.axes}:
            for axis in (axis for axis in node.axes if axis.children == scan.along.children):
                written = map(context.substitution({scan.along: axis}), store.subscripts)
                if any(axis in at.free and at == own for at, own in zip(read.subscripts, written, strict=True)):
                    return axis
    return None


def _waits_for_end(store: Statement, loop: Statement, earlier: Sequence[Statement]) -> bool:
    """Whether a statement needs a total of the loop's results, as a variance needs their mean."""
    totals = [each for each in dependants(earlier, {loop}) if any(isinstance(n, Reduce) for n in nodes_in(each))]
    return store in dependants([*earlier, store], totals)


def _with_running_total(
    store: Statement, node: Reduce, read: Read, along: Index, context: Context, *, reverse: bool
) -> list[Statement]:
    combiner = combiner_of(node)
    axes = [index for index in walk(*read.subscripts) if isinstance(index, Index) and index in read.free]
    step = combine(combiner.results, [state(0, node.dtype)], masked(node.filter, node.values, combiner))
    (scan,) = after_each_step(along, combiner.identity, step, reverse=reverse)
    running, so_far = context.stored(f"{store.tensor.name}_running", scan, axes, store)
    at_end = context.substitution({along: along.start if reverse else context.op("sub", along.stop, 1)})
    total = at_end(replace(so_far, fill=combiner.identity[0]))
    if others := tuple(axis for axis in node.axes if axis != along):
        total = replace(node, how=combiner.of_totals, axes=others, values=(total,), filter=TRUE)
    return [running, replace(store, value=total)]
