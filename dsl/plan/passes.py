"""The rewrites, in order. A new strategy on statements is one more file in `rewrite/`, and one more line here."""

from collections.abc import Callable

from dslc.plan.context import Context
from dslc.plan.rewrite.accumulate import resolve_accumulation
from dslc.plan.rewrite.atomics import interleave_atomics
from dslc.plan.rewrite.chunks import cut_into_chunks
from dslc.plan.rewrite.claims import claim_rows
from dslc.plan.rewrite.collisions import settle_collisions
from dslc.plan.rewrite.common import share_common_values, share_partial_results
from dslc.plan.rewrite.compaction import clear_while_compacting
from dslc.plan.rewrite.digits import split_digits
from dslc.plan.rewrite.edges import fill_with_edges
from dslc.plan.rewrite.ends import catch_passing_values
from dslc.plan.rewrite.exchange import exchange_partners, settle_exchanges
from dslc.plan.rewrite.expand import expand_combiners
from dslc.plan.rewrite.exponentials import merge_exponentials
from dslc.plan.rewrite.extract import extract_combining
from dslc.plan.rewrite.fills import add_fills, drop_dead_stores, merge_branches
from dslc.plan.rewrite.gathers import gather_scatters
from dslc.plan.rewrite.halos import cut_with_halos
from dslc.plan.rewrite.holding import hold_rows
from dslc.plan.rewrite.inline import dissolve_temporaries, inline_temporaries
from dslc.plan.rewrite.inverse import invert_row_scatters
from dslc.plan.rewrite.moments import merge_moments
from dslc.plan.rewrite.order import gather_loop_items, order_statements, separate_indices
from dslc.plan.rewrite.peeling import peel_rows
from dslc.plan.rewrite.periods import split_periods
from dslc.plan.rewrite.pieces import join_pieces
from dslc.plan.rewrite.planes import merge_planes
from dslc.plan.rewrite.previous import keep_previous_states
from dslc.plan.rewrite.ragged import spread_ragged_ranges
from dslc.plan.rewrite.ranges import widen_ranges
from dslc.plan.rewrite.rectangles import enclose_ranges
from dslc.plan.rewrite.release import release_rows
from dslc.plan.rewrite.replays import offer_replays, replay_scans
from dslc.plan.rewrite.rolling import roll_windows
from dslc.plan.rewrite.running import keep_running_totals
from dslc.plan.rewrite.sections import cut_into_sections
from dslc.plan.rewrite.shortlists import shortlist_points
from dslc.plan.rewrite.sorts import expand_sorts
from dslc.plan.rewrite.split import split_groups
from dslc.plan.rewrite.thresholds import find_thresholds
from dslc.plan.rewrite.windows import unroll_windows
from dslc.program.bounds import resolve_bounds
from dslc.program.ir import Statement

Pass = Callable[[list[Statement], Context], list[Statement]]

# What any program needs in order to compile.
GENERAL: tuple[Pass, ...] = (
    settle_collisions,
    find_thresholds,
    expand_sorts,
    resolve_accumulation,
    add_fills,
    expand_combiners,
    extract_combining,
)

# The same, with the rewrites that make it fast.
FUSED: tuple[Pass, ...] = (
    split_digits,
    settle_collisions,
    shortlist_points,
    find_thresholds,
    expand_sorts,
    enclose_ranges,
    gather_scatters,
    resolve_accumulation,
    interleave_atomics,
    invert_row_scatters,
    claim_rows,
    clear_while_compacting,
    merge_branches,
    add_fills,
    drop_dead_stores,
    expand_combiners,
    widen_ranges,
    offer_replays,
    fill_with_edges,
    unroll_windows,
    exchange_partners,
    extract_combining,
    join_pieces,
    dissolve_temporaries,
    drop_dead_stores,
    order_statements,
    share_common_values,
    inline_temporaries,
    release_rows,
    gather_loop_items,
    keep_running_totals,
    catch_passing_values,
    replay_scans,
    keep_previous_states,
    roll_windows,
    cut_with_halos,
    split_periods,
    separate_indices,
    merge_exponentials,
    merge_moments,
    drop_dead_stores,
    merge_planes,
    spread_ragged_ranges,
    peel_rows,
    cut_into_chunks,
    share_partial_results,
    split_groups,
    cut_into_sections,
    settle_exchanges,
    hold_rows,
)


def starting_point(context: Context) -> list[Statement]:
    normalize = context.substitution({})
    return [statement.map(normalize) for statement in resolve_bounds(context.program, context.facts)]


def rewritten(statements: list[Statement], context: Context) -> list[Statement]:
    for rewrite in FUSED if context.target.fuse else GENERAL:
        statements = rewrite(statements, context)
    return statements
