"""A file's `const` definitions. In a kernel, a table is a temporary that is filled first and only read."""

import math
from collections.abc import Iterator, Sequence

from dslc.check.context import Context, located
from dslc.check.library import Table
from dslc.check.lookup import find_dtype
from dslc.check.mistakes import Mistake, counted
from dslc.check.values import Literal, Scalar, check_storable, constant, convert
from dslc.dtypes import DType
from dslc.program.build import unnamed
from dslc.program.expr import Const, Read, Reduce, walk
from dslc.syntax import limits, tree


def constant_value(node: tree.Const, context: Context) -> Scalar | Table:
    dtype = find_dtype(node.type.dtype, {}) if node.type else None
    if node.type and dtype and node.type.shape:
        shape = tuple(_length(dimension, context) for dimension in node.type.shape)
        if math.prod(shape) > limits.TABLE_ENTRIES:
            raise Mistake(f"a table has more than the limit of {limits.TABLE_ENTRIES:,} entries", "pass it as a tensor")
        entries = tuple(_entry(each, dtype, node.name.name, context) for each in _flat(node.value, shape))
        return Table(node.name.name, dtype, shape, entries, node.span)
    if isinstance(node.value, tree.Items):
        hint = f"write `const {node.name.name}: f32[{len(node.value.items)}] = ...`"
        raise Mistake("a table needs a dtype and a shape", hint)
    value = context.scalar(node.value)
    if not isinstance(value, Literal) and any(isinstance(part, Read | Reduce) for part in walk(value)):
        raise Mistake("a `const` cannot read a table or hold a reduction", span=node.value.span)
    if dtype:
        with located(node.value.span):
            check_storable(value, dtype, node.name.name)
            return convert(value, dtype)
    return value


def _length(node: tree.Expression, context: Context) -> int:
    length = constant(context.integer(node, "a dimension"))
    if length is None or length < 1:
        raise Mistake("a table's dimension is a number above 0", span=node.span)
    return int(length)


def _flat(node: tree.Expression | tree.Items, shape: Sequence[int]) -> Iterator[tree.Expression]:
    if not shape and not isinstance(node, tree.Items):
        yield node
    elif shape and isinstance(node, tree.Items) and len(node.items) == shape[0]:
        for item in node.items:
            yield from _flat(item, shape[1:])
    else:
        wanted = f"a list of {counted(shape[0], 'item')}" if shape else "a number"
        raise Mistake(f"the table's shape asks for {wanted} here", span=node.span)


def _entry(node: tree.Expression, dtype: DType, name: str, context: Context) -> Const:
    with located(node.span):
        value = context.scalar(node)
        check_storable(value, dtype, name)
        entry = unnamed(convert(value, dtype))
        if not isinstance(entry, Const):
            raise Mistake("a table's entry must be plain arithmetic on numbers")
        return entry
