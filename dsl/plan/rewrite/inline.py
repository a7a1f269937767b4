"""A pointwise temporary can be computed where it is read, instead of being stored."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from dslc.plan.analysis.accesses import LOAD_COST, arithmetic
from dslc.plan.analysis.exchanges import keeps_exchanges
from dslc.plan.analysis.footprint import covers
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.program.bounds import inside, restrict_faults
from dslc.program.build import named, op
from dslc.program.expr import FALSE, Const, Expr, Index, Read, Reduce, Scan, Tensor, walk
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import poly
from dslc.program.simplify import normal

_MOST_PLACES = 64  # at which one temporary is computed, which bounds the code's size


def dissolve_temporaries(statements: list[Statement], context: Context) -> list[Statement]:
    """Writes out the temporaries that only give a value a name, so that naming one makes no difference to a plan.

    `share_common_values` then finds the floats that are worth a temporary. Shifted reads would hide them from it.
    """

    def only_names(store: Statement, reads: list[Read]) -> bool:
        unshifted = all(isinstance(at, Index) for read in reads for at in read.subscripts)
        return (unshifted and store.tensor.dtype.is_float) or _repeats(store, reads, context) <= 0

    kept = _inlined(statements, only_names, context)
    context.free_names({store.tensor for store in statements} - {store.tensor for store in kept})
    return kept


def inline_temporaries(statements: list[Statement], context: Context) -> list[Statement]:
    def recomputes(store: Statement, reads: list[Read]) -> bool:
        repeats = _repeats(store, reads, context)
        return repeats <= 0 or context.choose(f"recompute {name_of(store)}", _options(store, repeats, context))

    return _inlined(statements, recomputes, context)


def _inlined(
    statements: list[Statement], wanted: Callable[[Statement, list[Read]], bool], context: Context
) -> list[Statement]:
    """Decides last statement first, since only then is it known how often each temporary is needed."""
    places: dict[tuple[Tensor, int], dict[Read, None]] = defaultdict(dict)
    values: dict[Expr, Expr] = {}

    def note(reads: list[Read]) -> None:
        for read in reads:
            places[read.tensor, read.version][read] = None

    last = {store.tensor: store.version for store in statements if store.tensor.role == "temporary"}
    following: dict[Tensor, Statement] = {}
    kept = []
    for store in reversed(statements):
        reads = list(places[store.tensor, store.version])
        later = following.get(store.tensor)
        is_passing = store.tensor.role == "temporary" or bool(reads and later and _replaces(later, context))
        following[store.tensor] = store
        inlined = bool(reads) and (is_passing or isinstance(store.value, Const)) and _can_inline(store, reads, context)
        inlined = inlined and (isinstance(store.value, Const) or wanted(store, reads))
        # An inlined temporary is dead, unless a later store builds on it.
        if not inlined or last.get(store.tensor) != store.version:
            kept.append(store)
            note(reads_in(store))
        for read in reads if inlined else ():
            values[read] = forwarded(store, read, _point(store, read), context)
            note([node for node in walk(values[read]) if isinstance(node, Read)])
    if not values:
        return statements
    done: dict[Expr, Expr] = {}

    def expand(node: Expr) -> Expr:
        if node not in done:
            done[node] = expand(values[node]) if node in values else normal(node.map(expand), context.facts)
        return done[node]

    return [store.map(expand) for store in reversed(kept)]


def _replaces(store: Statement, context: Context) -> bool:
    return not store.accumulate and covers([store], context.facts)


def _point(store: Statement, read: Read) -> dict[Index, Expr]:
    places = dict(zip(store.subscripts, read.subscripts, strict=True))
    return {axis: places[axis] for axis in store.axes}


def forwarded(store: Statement, read: Read, point: Mapping[Index, Expr], context: Context) -> Expr:
    """What `read` gives, computed afresh as `store` computes it at `point`."""
    there = inside(read.subscripts, read.tensor.shape, context.facts)
    value = store.value
    if point:
        # The value's own reductions get new indices, so that they cannot capture those of the subscripts.
        bound = {axis for node in walk(value) if isinstance(node, Reduce) for axis in node.axes} & read.free
        renamed = {axis: context.index(axis.name, axis.stop, axis.start) for axis in bound}
        value = context.substitution({**renamed, **point})(value)
    (value,) = restrict_faults([value], there)
    return op("where", there, named(store.tensor.name, value), read.fill)


def _can_inline(store: Statement, reads: list[Read], context: Context) -> bool:
    if any(read.guard != FALSE for read in reads) or store.checked or store.tensor in context.partial:
        return False
    if set(store.subscripts) != set(store.axes) or not covers([store], context.facts):
        return False
    if isinstance(store.value, Const):
        return True
    if any(isinstance(node, Reduce | Scan) for node in walk(store.value)):
        return False
    if not all(keeps_exchanges(store.value, _point(store, read)) for read in reads):
        return False
    subscripts = (at for read in reads for at in read.subscripts)
    return len(reads) <= _MOST_PLACES and all(len(poly(at).terms) <= 8 and at.depth <= 32 for at in subscripts)


def _repeats(store: Statement, reads: list[Read], context: Context) -> float:
    """How many more times than once each element would be computed."""
    return sum(context.points(read.free) for read in reads) / context.points(store.axes) - 1


def _options(store: Statement, repeats: float, context: Context) -> dict[bool, Work]:
    points = context.points(store.axes)
    again = Work(instructions=points * repeats * max(arithmetic(store.value) - LOAD_COST, 0))
    return {True: again, False: Work(points * 2 * max(store.tensor.dtype.size, 4))}


def is_cheap(store: Statement, repeats: float, context: Context) -> bool:
    """Whether computing each element `repeats` more times takes less than storing it and reading it back."""
    options, card = _options(store, repeats, context), context.target.card
    return options[True].in_bytes(card) <= options[False].in_bytes(card)
