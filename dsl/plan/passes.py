"""The planner's passes, in order."""

from collections.abc import Callable

from dslc.plan.accumulate import resolve_accumulation
from dslc.plan.classes import ArgumentClass
from dslc.plan.combiners import expand_combiners
from dslc.plan.context import Context
from dslc.plan.extract import extract_combining
from dslc.plan.fills import add_fills, drop_dead_stores, merge_branches
from dslc.plan.flatten import flatten_rows
from dslc.plan.fuse import fuse
from dslc.plan.inline import inline_temporaries
from dslc.plan.ir import Group, Plan, Stage
from dslc.plan.online import fuse_exponential_sums
from dslc.plan.private import private_tables
from dslc.plan.ranges import widen_ranges
from dslc.plan.share import join_siblings, share_indices
from dslc.plan.split import split_groups, split_long_axes
from dslc.plan.survey import Survey
from dslc.plan.target import Target
from dslc.plan.tiles import choose_tiles, needs_flat_tiles, waits_on_loads
from dslc.plan.unroll import unroll_neighbours
from dslc.plan.windows import unroll_windows
from dslc.program.bounds import resolve_bounds
from dslc.program.depth import deep_recursion
from dslc.program.ir import Program, Statement
from dslc.program.runaway import without_runaways

Pass = Callable[[list[Statement], Context], list[Statement]]

# What any program needs in order to compile.
GENERAL: tuple[Pass, ...] = (
    add_fills,
    expand_combiners,
    extract_combining,
)

# The same, with the rewrites that make it fast.
FUSED: tuple[Pass, ...] = (
    merge_branches,
    add_fills,
    drop_dead_stores,
    expand_combiners,
    widen_ranges,
    unroll_windows,
    extract_combining,
    inline_temporaries,
    fuse_exponential_sums,
    drop_dead_stores,
    split_long_axes,
    split_groups,
)


@deep_recursion()
def plan(program: Program, arguments: ArgumentClass, target: Target) -> Plan:
    program = without_runaways(program)
    context = Context(program, arguments, target)
    normalize = context.substitution({})
    statements = [statement.map(normalize) for statement in resolve_bounds(program, context.facts)]
    for rewrite in (resolve_accumulation, *(FUSED if target.fuse else GENERAL)):
        statements = rewrite(statements, context)
    stages = tuple(_stage(group, context) for group in fuse(statements, context))
    sources = {store.tensor.name: store.text for store in program.statements if store.tensor.role == "temporary"}
    return Plan(context, stages, sources)


def _stage(group: Group, context: Context) -> Stage:
    if not context.target.fuse:
        group = share_indices(group, context)
        return Stage(group, *choose_tiles(Survey(group, context, persistent=False)))
    group, notes = unroll_neighbours(flatten_rows(group, context), context)
    group = share_indices(group, context)
    private = private_tables(group, context)
    survey = Survey(group, context, persistent=bool(private))
    tiles, threads = choose_tiles(survey)
    group = join_siblings(group, {index for index, tile in tiles.items() if not tile.resident})
    loads_ahead = waits_on_loads(survey, tiles, threads) != context.target.tuning.swap_loads_ahead
    return Stage(group, tiles, threads, private, loads_ahead, needs_flat_tiles(survey, tiles), tuple(notes))
