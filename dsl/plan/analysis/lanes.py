"""Accesses to neighbouring elements that are written as separate expressions, made as one wide access."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from dslc.plan.analysis.alignment import aligned_elements, widest
from dslc.plan.context import Context
from dslc.program.bounds import inside
from dslc.program.build import unnamed
from dslc.program.expr import TRUE, Expr, Index, Op, Read, Tensor, free_in
from dslc.program.ir import Statement
from dslc.program.poly import poly

_LOOSE_WIDTHS = (2, 4, 8, 16)


@dataclass(frozen=True)
class Run:
    """`width` aligned elements along the unit dimension, from `first` on, that are all in range or all out of it.

    A run of stores may be loose instead: it starts and ends anywhere, and the next value of `loose` has the next run.
    """

    first: tuple[Expr, ...]
    width: int
    loose: Index | None = None


def _family(tensor: Tensor, subscripts: Sequence[Expr], context: Context) -> tuple[tuple[Expr, ...], int] | None:
    """Subscripts without the constant term along the unit dimension, and that term."""
    unit = context.layout(tensor).unit
    if unit is None:
        return None
    at = poly(subscripts[unit])
    return (*subscripts[:unit], (at - at.offset).expr(), *subscripts[unit + 1 :]), at.offset


def _run(
    tensor: Tensor, base: tuple[Expr, ...], at: int, used: Collection[int], share: float, context: Context
) -> Run | None:
    """The widest run around `at` of which at least `share` is used."""
    unit = context.layout(tensor).unit or 0

    def shifted(by: int) -> tuple[Expr, ...]:
        return (*base[:unit], context.op("add", base[unit], by), *base[unit + 1 :])

    width = widest(tensor, context)
    while width > 1:
        start = at // width * width
        count = sum(start + lane in used for lane in range(width))
        if count > 1 and count >= width * share and aligned_elements(tensor, shifted(start), context) % width == 0:
            together = all(context.facts.multiple(value) % width == 0 for value in (base[unit], tensor.shape[unit]))
            ends = (shifted(start)[unit], shifted(start + width - 1)[unit])
            if together or inside(ends, [tensor.shape[unit]] * 2, context.facts) == TRUE:
                return Run(shifted(start), width)
        width //= 2
    return None


def read_runs(reads: Iterable[Read], context: Context) -> dict[Read, tuple[Run, int]]:
    """For each read that can share a load, the run and its lane in that."""
    families: dict[tuple[Tensor, int, tuple[Expr, ...]], dict[Read, int]] = defaultdict(dict)
    for read in reads:
        if family := _family(read.tensor, read.subscripts, context):
            families[read.tensor, read.version, family[0]][read] = family[1]
    runs = {}
    for (tensor, _, base), members in families.items():
        for read, at in members.items() if len(members) > 1 else ():
            if run := _run(tensor, base, at, set(members.values()), 0.5, context):
                runs[read] = run, at % run.width
    return runs


def store_runs(statements: Sequence[Statement], context: Context) -> list[tuple[Run | None, list[Statement]]]:
    """The statements of a phase, with those that together fill a run in the order of their lanes."""
    families: dict[tuple[Tensor, tuple[Expr, ...], Expr, object], dict[int, Statement]] = defaultdict(dict)
    for store in statements:
        if _can_pack(store) and (family := _family(store.tensor, store.subscripts, context)):
            families[store.tensor, family[0], store.guard, frozenset(store.axes)][family[1]] = store
    runs: dict[Statement, tuple[Run, list[Statement]]] = {}
    for (tensor, base, *_), members in families.items():
        for at, store in members.items() if len(members) > 1 else ():
            if run := _run(tensor, base, at, members, 1, context):
                runs[store] = run, [members[at // run.width * run.width + lane] for lane in range(run.width)]
        stores = [members[at] for at in sorted(members)]
        if runs.keys().isdisjoint(stores) and (run := _loose_run(stores, max(members) - min(members) + 1, context)):
            runs |= dict.fromkeys(stores, (run, stores))
    alone: list[tuple[Run | None, list[Statement]]] = [runs.get(store, (None, [store])) for store in statements]
    return [(run, stores) for (run, stores), store in zip(alone, statements, strict=True) if stores[0] is store]


def _loose_run(stores: Sequence[Statement], width: int, context: Context) -> Run | None:
    """The run of stores that together span `width` elements."""
    first, unit = stores[0], context.layout(stores[0].tensor).unit or 0
    if width != len(stores) or width not in _LOOSE_WIDTHS or not context.target.fuse:
        return None
    at = poly(first.subscripts[unit])
    for index in first.axes:
        rest = [(at - poly(index) * width).expr(), *first.subscripts[:unit], *first.subscripts[unit + 1 :], first.guard]
        if index not in free_in([*rest, *(axis for axis in first.axes if axis != index)]):
            return Run(first.subscripts, width, index)
    return None


def _can_pack(store: Statement) -> bool:
    """Lanes are packed widened, which a narrow float made from bits would not survive if it is a NaN."""
    value = unnamed(store.value)
    from_bits = isinstance(value, Op) and value.name == "bitcast" and value.dtype.is_float and value.dtype.size < 4
    return not (store.accumulate or store.checked or from_bits)
