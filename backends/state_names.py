"""Calls the values that a `for` loop carries after the tensors that are its states.

The planner's names for them, such as `y_loop2`, are what schedules pin, so only printed kernels get the user's.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from dslc.backends.tidying import rewritten, with_bodies
from dslc.lower.names import Names, names_in
from dslc.plan.ir import Plan
from dslc.program.build import unnamed
from dslc.program.combiners import combiner_of
from dslc.program.expr import Expr, Named, Reduce, Scan, rewriter, walk
from dslc.program.ir import nodes_in
from dslc.program.recurrences import is_recurrence, state_name
from dslc.tile import ir, walking

Recurrences = Mapping[str, Reduce | Scan]


def recurrences_in(plan: Plan) -> Recurrences:
    """By the names that lowering may know their items under, unless different recurrences share a name."""
    nodes = nodes_in(*(store for stage in plan.stages for store in stage.group.statements))
    pairs = [(node.name, item) for node in nodes if isinstance(node, Named) and is_recurrence(item := unnamed(node))]
    named = {item for _, item in pairs}
    pairs += [(combiner_of(node).name, node) for node in nodes if is_recurrence(node) and node not in named]
    found = dict(pairs)
    unsure = {name for name, item in pairs if combiner_of(item).item_names != combiner_of(found[name]).item_names}
    return {name: item for name, item in found.items() if combiner_of(item).item_names and name not in unsure}


def with_state_names(kernel: ir.Kernel, recurrences: Recurrences) -> ir.Kernel:
    steps = list(walking.instructions(kernel.body))
    if not recurrences and not any(each.label for step in steps if isinstance(step, ir.Loop) for each in step.carried):
        return kernel
    names = Names(names_in(kernel))
    # A name such as `old` in `old = h[b]` is the user's own, and stays.
    labels = {name: state_name(item) for name, item in recurrences.items() if f"_{combiner_of(item).name}" in name}
    renamed: dict[Expr, ir.Value] = {}

    def rename(value: ir.Value, wish: str) -> None:
        if wish:
            renamed[value] = replace(value, name=names.new(wish))

    for step in steps:
        if isinstance(step, ir.Loop):
            for each in step.carried:
                rename(each.value, each.label)
        elif isinstance(step, ir.Let) and step.label in labels:
            rename(step.result, labels[step.label])
        elif isinstance(step, ir.Let) and step.is_anonymous:
            rename(step.result, _after_operand(step, renamed))

    def defining(step: ir.Instruction) -> ir.Instruction:
        if isinstance(step, ir.Loop):
            carried = (replace(each, value=renamed.get(each.value, each.value)) for each in step.carried)
            return replace(step, carried=tuple(carried))
        if isinstance(step, ir.Let) and step.result in renamed:
            return replace(step, result=renamed[step.result], label=labels.get(step.label) or step.label)
        return step

    kernel = rewritten(kernel, rewriter(lambda node: node, dict[Expr, Expr](renamed.items())))
    return with_bodies(kernel, lambda body: map(defining, body))


def _after_operand(let: ir.Let, renamed: Mapping[Expr, ir.Value]) -> str:
    """A value without a name of its own has taken that of an operand, without its number."""
    for old in (node for node in walk(let.value) if isinstance(node, ir.Value) and node in renamed):
        before, after = (re.sub(r"(_\d+)+$", "", value.name) for value in (old, renamed[old]))
        if let.result.name.startswith(f"{before}_"):
            return after + re.sub(r"(_\d+)+$", "", let.result.name.removeprefix(before))
    return ""
