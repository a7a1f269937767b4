"""The derivative of a recurrence: one that runs the other way, and carries the gradients of all states together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dslc.derive.flows import Flow, sum_of
from dslc.derive.scans import Line
from dslc.program.build import cast, const, folded, op
from dslc.program.combiners import arguments_of, combiner_of, items
from dslc.program.expr import Argument, Expr, Reduce, Scan, rewriter
from dslc.program.recurrences import after_each_step, state, steps_of

if TYPE_CHECKING:
    from dslc.derive.expressions import Expressions


def through_recurrence(
    node: Reduce | Scan, flows: Mapping[int, Flow], expressions: Expressions
) -> Iterator[tuple[Expr, Flow]]:
    """`flows` reach some of its items, all over the same axes."""
    tape, steps = expressions.tape, steps_of(combiner_of(node))
    if isinstance(node, Reduce):
        (along,), move = tape.renamed(node.axes)
        node = Scan(node.dtype, node.how, along, tuple(map(move, node.values)), item=node.item)
        at_end = op("eq", along, op("sub", along.stop, 1))
        flows = {item: replace(f.then(f.value, at_end), axes=f.axes | {along}) for item, f in flows.items()}
    some = next(iter(flows.values()))
    line, scans = Line(node, replace(some, source=some.value), tape), items(node)
    a, b = arguments_of([value.dtype for value in node.values])
    # Each state's gradient after a step has a stand-in on a side of its own, since states are Arguments as well.
    after = {item: Argument(step.dtype.widened, 2, item) for item, step in enumerate(steps) if step.dtype.is_float}
    inputs = [item for item in range(len(steps), len(b)) if expressions.varies(node.values[item])]
    variables = {*(a[item] for item in after), *(b[item] for item in inputs)}
    seeds = [(steps[item], Flow(frozenset(), seed, source=seed)) for item, seed in after.items()]
    pulled = {each: flow.everywhere() for each, flow in expressions.among(variables).pull_all(seeds)}

    carried = [item for item in after if a[item] in pulled]
    given = [item for item in inputs if b[item] in pulled]
    known: dict[Expr, Expr] = dict(zip(b, node.values, strict=True))
    for item in range(len(steps)):
        known[a[item]] = op("where", line.starts, node.values[item], line.previous(line.state(scans[item])))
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
    results = after_each_step(node.along, zeros, back, reverse=not node.reverse) if back else []
    first = tape.substitution({node.along: op("sub", node.along.stop, 1) if node.reverse else node.along.start})
    for item, scan in zip([*carried, *given], results, strict=True):
        if not expressions.varies(node.values[item]):
            continue
        flow = line.flow(value := tape.kept(f"d_{tape.origin.tensor.name}_carried", scan))
        if item not in (*carried, *fixed):
            yield node.values[item], flow
        else:
            yield node.values[item], Flow(flow.axes - {node.along}, first(value), source=first(value))
