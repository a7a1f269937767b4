"""Turns a user's function into the Combiner of a reduction or a scan."""

from collections.abc import Sequence

from dslc.check.context import Context
from dslc.check.inlining import inline
from dslc.check.mistakes import Mismatch, Mistake, counted, did_you_mean
from dslc.check.values import Scalar, Value, common_type, convert
from dslc.dtypes import BOOL, DType
from dslc.program.expr import Argument, Combiner, Const, Expr, Read, Reduce, walk
from dslc.syntax import tree


def combiner(
    function: tree.Expression, operand: Value, identity: tree.Expression, context: Context
) -> tuple[Combiner, tuple[Expr, ...]]:
    """The Combiner, and the operand's items in its types."""
    if not isinstance(function, tree.Name) or function.name not in context.library.functions:
        hint = did_you_mean(function.name, context.library.functions) if isinstance(function, tree.Name) else ""
        raise Mistake("expected the name of a `fn`", hint or "define `fn combine(a, b) = ...`", function.span)
    items = _items(operand)
    neutral = _as_many(context.value(identity), items, "the identity has", identity)
    dtypes, results = _settle(function, isinstance(operand, tuple), list(zip(items, neutral, strict=True)), context)
    start, body, values = (tuple(map(convert, row, dtypes)) for row in (neutral, results, items))
    if any(isinstance(node, Reduce | Read) for node in walk(*body)):
        raise Mistake(f"`{function.name}` cannot combine values: it holds a reduction or a read", span=function.span)
    if not all(context.is_compile_time(item) for item in start):
        raise Mismatch("the identity must be known at compile time", "use literals, such as `-inf`", identity.span)
    constants = tuple(item for item in start if isinstance(item, Const))
    return Combiner(function.name, body, constants), values


def _settle(
    function: tree.Name, as_tuples: bool, seen: list[tuple[Scalar, ...]], context: Context
) -> tuple[list[DType], Sequence[Scalar]]:
    """Widens each item's type until the function's results have their operands' types. Types only grow, so it ends."""
    while True:
        dtypes = [_item_type(values) for values in seen]
        sides = [tuple(Argument(dtype, side, item) for item, dtype in enumerate(dtypes)) for side in (0, 1)]
        result = inline(function, sides if as_tuples else [side[0] for side in sides], context)
        results = _as_many(result, dtypes, f"`{function.name}` gives", function)
        seen = [(*values, value) for values, value in zip(seen, results, strict=True)]
        if dtypes == [_item_type(values) for values in seen]:
            return dtypes, results


def _item_type(values: Sequence[Scalar]) -> DType:
    return BOOL if all(value.dtype == BOOL for value in values) else common_type(values)


def _items(value: Value) -> tuple[Scalar, ...]:
    return value if isinstance(value, tuple) else (value,)


def _as_many(value: Value, like: Sequence[object], subject: str, written: tree.Node) -> tuple[Scalar, ...]:
    items = _items(value)
    if len(items) != len(like):
        raise Mistake(f"{subject} {counted(len(items), 'item')}, but the values have {len(like)}", span=written.span)
    return items
