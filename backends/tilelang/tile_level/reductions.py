"""Which of TileLang's reductions does a TileReduce's work, and how a thread combines its own elements."""

import math
from collections.abc import Mapping
from dataclasses import replace

from dslc.backends.tidying import inliner
from dslc.dtypes import BOOL, F32
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile import ir, walking


def by_item(reduce: ir.TileReduce) -> list[ir.TileReduce]:
    """One reduction for each item of a tuple, if each item is a single operation on its own operands."""
    function = reduce.function
    inlined = inliner({let.result: let.value for let in function.body})
    items = zip(reduce.results, reduce.values, function.earlier, function.later, function.results, strict=True)
    parts = [
        replace(reduce, results=(result,), values=(value,), function=ir.Function("", (a,), (b,), (), (inlined(both),)))
        for result, value, a, b, both in items
    ]
    return parts if all(part.function.sole_operation for part in parts) else [reduce]


def identity_of(reduce: ir.TileReduce) -> Expr | None:
    """What a variable starts as, in which a thread can combine its elements."""
    if (operation := reduce.function.sole_operation) is None:
        return None
    dtype = operation.dtype
    if dtype == BOOL:
        return const(operation.name == "and", BOOL) if operation.name in ("and", "or") else None
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.smallest, dtype.largest)
    identities = {"add": 0, "max": lowest, "fmax": lowest, "min": highest}
    return const(identities[operation.name], dtype) if operation.name in identities else None


def reduction_of(reduce: ir.TileReduce) -> str | None:
    """Which `T.reduce_*` does it. Those drop NaN, so an extreme of floats is that of their bits as integers."""
    operation = reduce.function.sole_operation
    if operation is None or reduce.each_thread:
        return None
    if operation.name in ("add", "index_add"):
        return "sum"
    if operation.name in ("fmax", "fmin"):
        return operation.name.removeprefix("f")
    is_extreme = operation.name in ("max", "min") and (operation.dtype.kind == "int" or operation.dtype == F32)
    return operation.name if is_extreme else None


def goes_by_bits(reduce: ir.TileReduce) -> bool:
    """Whether it is an extreme of floats that must keep NaN."""
    operation = reduce.function.sole_operation
    return operation is not None and operation.dtype == F32 and operation.name in ("max", "min")


def is_in_lanes(reduce: ir.TileReduce) -> bool:
    """Whether it is such an extreme of a run's lanes. A thread has all of them, and so needs no `T.reduce_*`."""
    is_whole = ir.axes_in(*reduce.values) == {*reduce.results[0].axes, reduce.axis}
    are_lanes = not reduce.axis.size_name and reduce.axis.vector == reduce.axis.size
    return goes_by_bits(reduce) and are_lanes and is_whole and bool(reduce.results[0].axes)


def needs_ordered_bits(reduce: ir.TileReduce, definitions: Mapping[Expr, Expr]) -> bool:
    """The bits of magnitudes are in order as they are, with NaN on top."""
    how = reduction_of(reduce) if goes_by_bits(reduce) and not is_in_lanes(reduce) else None
    return how == "min" or (how == "max" and not _is_magnitude(reduce.values[0], definitions))


def note_reduction(reduce: ir.TileReduce, definitions: dict[Expr, Expr]) -> None:
    """The greatest of some magnitudes is one too."""
    if reduction_of(reduce) == "max" and goes_by_bits(reduce) and _is_magnitude(reduce.values[0], definitions):
        definitions[reduce.results[0]] = Op(F32, "abs", reduce.values)


def partial_totals(body: tuple[ir.Instruction, ...]) -> set[Expr]:
    """The results that only go on into the same reduction along another axis."""
    steps = list(walking.instructions(body))
    reductions = [s for s in steps if isinstance(s, ir.TileReduce) and reduction_of(s) and not is_in_lanes(s)]
    kinds: dict[Expr, str | None] = {step.results[0]: reduction_of(step) for step in reductions}
    onward = [step for step in reductions if kinds.get(step.values[0]) == reduction_of(step)]
    others = (operand for step in steps if step not in onward for operand in walking.operands(step))
    return {step.values[0] for step in onward}.difference(walk(*others))


def _is_magnitude(value: Expr, definitions: Mapping[Expr, Expr]) -> bool:
    """Whether a value has no sign, or is the padding of a maximum."""
    match definitions.get(value, value):
        case Op(name="where", args=(_, *sides)):
            return all(_is_magnitude(side, definitions) for side in sides)
        case Const(value=number):
            return number == -math.inf
        case Op(name=name):
            return name == "abs"
    return False
