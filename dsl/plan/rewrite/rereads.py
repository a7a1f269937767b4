"""Offers to chain the launches that would read the same data again, and rates the chunks that suit a chain."""

from collections.abc import Collection, Mapping, Sequence

from dslc.plan.analysis.accesses import fastest_overall, read_bytes
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import LINE
from dslc.plan.cost.chains import Reuse, evicted
from dslc.program.expr import Index, Scan, Tensor
from dslc.program.ir import Statement, reads_in

CHAIN = "chain"  # the site

_HOPELESS = 2  # times the bytes that are wasted without a chain
_OVERHEAD = 0.25  # of a chain, as a share of the bytes that it reads again
_BLOCK_OVERHEAD = 4096  # bytes that memory could have moved while a block of a chain waits
_WIDEST_BLOCK = 256 * 1024  # bytes, with which the running blocks would fill the cache


def dependants(statements: Sequence[Statement], cut: Collection[Statement]) -> list[Statement]:
    """The statements that need a result of those in `cut`."""
    late: set[tuple[Tensor, int]] = set()
    found = []
    for store in statements:
        if any((read.tensor, read.version) in late for read in reads_in(store)):
            found.append(store)
        if store in cut or found[-1:] == [store]:
            late.add((store.tensor, store.version))
    return found


def chooses_chain(apart: float, chained: float, context: Context) -> bool:
    """Takes `chain_works`. A chain that cannot win is not worth an attempt, though a schedule may ask for it."""
    options = {False: Work(apart)} | ({True: Work(chained)} if chained < apart * _HOPELESS else {})
    return context.choose(CHAIN, options, lambda option: isinstance(option, bool))


def chain_works(
    cut: Mapping[Statement, Index], later: Sequence[Statement], context: Context
) -> tuple[float, float] | None:
    """The bytes that are wasted without a chain and with one, if `cut` or `later` read `cut`'s rows again."""
    target, card = context.target, context.target.card
    again = read_bytes([*later, *(store for store in cut if isinstance(store.value, Scan))], context.estimate)
    sizes = {
        store: sum(size for tensor, size in read_bytes([store], context.estimate).items() if tensor in again)
        for store in cut
    }
    store = max(sizes, key=sizes.__getitem__)
    size, fastest = sizes[store], fastest_overall([store], context)
    outer = [axis for axis in store.axes if axis not in (fastest, cut[store])]
    is_scan = isinstance(store.value, Scan)
    if not size or not any(each.axes for each in cut):
        return None
    rows = context.points(outer)
    blocks = rows * (-(-context.length(fastest) // LINE) if fastest in store.axes and fastest != cut[store] else 1)
    idle = max(card.multiprocessors / blocks - 1, 0)
    # A block that has a whole row reads it once for a scan. Else it keeps it in registers or finds it in the cache.
    fits = is_scan or size / blocks <= card.registers * 2
    whole = idle + (0 if fits else evicted(2 * card.multiprocessors * size / blocks, target))
    apart = size * min(whole, evicted(size, target))
    chained = min(Reuse(size, 0 if is_scan else size / rows).lags(target).values())
    return apart, chained + size * _OVERHEAD + context.launch_bytes


def chunk_work(size: float, blocks: float) -> Work:
    """Of going through so many bytes with so many blocks of a chain."""
    return Work(blocks * _BLOCK_OVERHEAD + size * size / blocks / _WIDEST_BLOCK)
