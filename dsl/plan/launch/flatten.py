"""Merges the last two axes of a pointwise launch, whatever other launches do with them."""

from dataclasses import replace

from dslc.plan.context import Context
from dslc.plan.ir import Group, Phase
from dslc.plan.rewrite.planes import can_merge, merged_axes, merged_index, on_merged_planes, pairs_in


def flatten_rows(group: Group, context: Context) -> Group:
    if len(group.phases) > 1 or group.phases[0].inner:
        return group
    free = set(group.grid) - set(group.link.indices if group.link else ())
    for pair, is_last in pairs_in(group.statements).items():
        if is_last and set(pair) <= free and can_merge(group.statements, [pair], context):
            flat = {pair: merged_index(pair, pair[1].name, context)}
            grid = merged_axes(group.grid, flat)
            statements = tuple(replace(store, axes=grid) for store in on_merged_planes(group.statements, flat, context))
            return flatten_rows(replace(group, grid=grid, phases=(Phase((), statements),)), context)
    return group
