"""The derivative of a recurrence: one that runs the other way, and carries the gradients of all states together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dslc.derive.flows import Flow, sum_of
from dslc.derive.scans import Line
from dslc.derive.tape import Tape
from dslc.program.bounds import is_rectangular
from dslc.program.build import cast, const, folded, op
from dslc.program.combiners import arguments_of, combine, combiner_of, items
from dslc.program.expr import Argument, Expr, Index, Read, Reduce, Scan, rewriter, walk
from dslc.program.recurrences import after_each_step, state, state_name, steps_of

if TYPE_CHECKING:
    from dslc.derive.expressions import Expressions


def through_recurrence(
    node: Reduce | Scan, flows: Mapping[int, Flow], expressions: Expressions
) -> Iterator[tuple[Expr, Flow]]:
    """`flows` reach some of its items, all over the same axes."""
    tape, steps, written = expressions.tape, steps_of(combiner_of(node)), node
    if isinstance(node, Reduce):
        (along,), move = tape.renamed(node.axes)
        node = Scan(node.dtype, node.how, along, tuple(map(move, node.values)), item=node.item)
        at_end = op("eq", along, op("sub", along.stop, 1))
        flows = {item: replace(f.then(f.value, at_end), axes=f.axes | {along}) for item, f in flows.items()}
    some = next(iter(flows.values()))
    line = Line(node, replace(some, source=some.value), tape)
    a, b = arguments_of([value.dtype for value in node.values])
    # Each state's gradient after a step has a stand-in on a side of its own, since states are Arguments as well.
    after = {item: Argument(step.dtype.widened, 2, item) for item, step in enumerate(steps) if step.dtype.is_float}
    inputs = [item for item in range(len(steps), len(b)) if expressions.varies(node.values[item])]
    variables = {*(a[item] for item in after), *(b[item] for item in inputs)}
    seeds = [(steps[item], Flow(frozenset(), seed, source=seed)) for item, seed in after.items()]
    pulled = {each: flow.everywhere() for each, flow in expressions.among(variables).pull_all(seeds)}

    carried = [item for item in after if a[item] in pulled]
    given = [item for item in inputs if b[item] in pulled]
    known: dict[Expr, Expr] = dict(zip(b, node.values, strict=True)) | _states_before(node, tape)
    if all(map(is_rectangular, node.free)):
        for each, step in zip(items(written), map(rewriter(folded, known), steps), strict=False):
            expressions.last_steps[each] = step if isinstance(each, Scan) else _at_end(step, node.along, tape)
    for item, seed in after.items():
        later: list[Expr] = [state(carried.index(item), seed.dtype)] if item in carried else []
        own = [cast(flows[item].everywhere(), seed.dtype)] if item in flows else []
        known[seed] = sum_of([*later, *own] or [const(0, seed.dtype)])
    back = list(map(rewriter(folded, known), [*(pulled[a[at]] for at in carried), *(pulled[b[at]] for at in given)]))
    # An input that is the same in each step adds up its gradient on the way.
    fixed = [item for item in given if node.along not in node.values[item].free]
    for number, item in enumerate([*carried, *given]):
        back[number] = op("add", state(number, back[number].dtype), back[number]) if item in fixed else back[number]
    zeros = [const(0, step.dtype) for step in back]
    names = [f"d_{_name_of(node, item, tape)}" for item in (*carried, *given)]
    results = after_each_step(node.along, zeros, back, names, reverse=not node.reverse) if back else []
    first = tape.substitution({node.along: op("sub", node.along.stop, 1) if node.reverse else node.along.start})
    for item, name, scan in zip([*carried, *given], names, results, strict=True):
        if not expressions.varies(node.values[item]):
            continue
        flow = line.flow(value := tape.kept(f"{name}_carried", scan))
        if item not in (*carried, *fixed):
            yield node.values[item], flow
        else:
            yield node.values[item], Flow(flow.axes - {node.along}, first(value), source=first(value))


def _states_before(node: Scan, tape: Tape) -> dict[Expr, Expr]:
    """The states that the steps read, as each step finds them. They are all that the forward loop has to store."""
    a, _ = arguments_of([value.dtype for value in node.values])
    steps = steps_of(combiner_of(node))
    used = set(walk(*steps))
    read = [item for item in range(len(steps)) if a[item] in used]
    found = {item: state(number, a[item].dtype) for number, item in enumerate(read)}
    onward = combine(
        [steps[item] for item in read], [found.get(item, each) for item, each in enumerate(a)], node.values
    )
    starts = [*(node.values[item] for item in read), *(const(0, a[item].dtype) for item in read)]
    names = [_name_of(node, item, tape) + suffix for suffix in ("", "_before") for item in read]
    scans = after_each_step(node.along, starts, [*onward, *found.values()], names, reverse=node.reverse) if read else []
    befores = zip(read, names[len(read) :], scans[len(read) :], strict=True)
    return {a[item]: tape.stored(name, scan) for item, name, scan in befores}


def _name_of(node: Scan, item: int, tape: Tape) -> str:
    """A state goes by the tensor that holds it, and an input by the one that it reads."""
    reads = (each.tensor.name for each in walk(node.values[item]) if isinstance(each, Read))
    return state_name(items(node)[item]) or next(reads, tape.origin.tensor.name)


def _at_end(step: Expr, along: Index, tape: Tape) -> Expr:
    """What the last step gives. Over an empty range that is zero."""
    last = tape.substitution({along: op("sub", along.stop, 1)})(step)
    return op("where", op("lt", along.start, along.stop), last, const(0, step.dtype))
