"""Makes temporaries, and the Statements that write tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from dslc.check.context import Binding, Context, Storage, located
from dslc.check.launch_time import refuse_device_operations
from dslc.check.lookup import find_dtype
from dslc.check.mistakes import Mismatch, Mistake, given_twice
from dslc.check.values import Scalar, check_storable, convert, holds_exactly, typed
from dslc.dtypes import BOOL, DType
from dslc.program import build
from dslc.program.expr import FALSE, TRUE, Expr, Index, Read
from dslc.program.ir import Requirement, Statement
from dslc.program.prove import Facts
from dslc.program.signature import LEADING
from dslc.program.text import show
from dslc.syntax import tree

_DECLARE_HINT = "to write it in another way, declare it first: `{}: f32[N] = 0`"


def emit(
    storage: Storage,
    where: tuple[Expr, ...],
    value: Expr,
    written: tree.Assign | tree.Declare,
    context: Context,
    accumulate: Literal["add", "max", "min"] | None = None,
) -> None:
    if context.live:
        storage.version += 1
        storage.reads.clear()
        place = storage.tensor, storage.version, context.axes, where
        context.state.statements.append(Statement(*place, value, written.span, written.text, context.guard, accumulate))


def define(node: tree.Assign, target: tree.Element, value: Scalar, context: Context) -> None:
    """`t[i, j] = value`, where `t` is new."""
    name = target.tensor
    if context.index_named(name):
        raise given_twice(name.name, name.span, context.scope[name.name].span)
    axes: list[Index] = []
    for subscript in target.subscripts:
        index = context.index_named(subscript)
        if index is None or index in axes:
            if isinstance(subscript, tree.Name):
                context.value(subscript)  # echoes an index whose range is wrong
            problem = "its subscripts must be distinct indices"
        elif build.unnamed(index.start) != build.const(0):
            problem = "its indices must start at 0"
        elif not build.on_host(index.stop):
            refuse_device_operations(index.stop, f"the shape of `{name.name}`", subscript.span)
            problem = "its ranges must be made of sizes"
        else:
            axes.append(index)
            continue
        hint = _DECLARE_HINT.format(name.name)
        raise Mistake(f"this defines the temporary `{name.name}`, so {problem}", hint, subscript.span)
    stored = typed(value)
    storage = new_temporary(name, stored.dtype, tuple(axis.stop for axis in axes), context)
    storage.declared, storage.assigned = False, True
    emit(storage, tuple(axes), stored, node, context)


def declare(node: tree.Declare, context: Context) -> None:
    """`h: i32[256] = 0`."""
    name = node.name
    if name.name in context.scope and context.scope[name.name].meaning is not None:
        raise given_twice(name.name, name.span, context.scope[name.name].span)
    dtype = find_dtype(node.type.dtype, context.state.dtypes)
    if node.type.shape is None:
        hint = f"write `{name.name}: {dtype}[]` for rank 0, or name a value: `{name.name} = {dtype}(...)`"
        raise Mistake("a temporary needs a shape", hint, node.type.span)
    shape = tuple(_dimension(dimension, name, context) for dimension in node.type.shape)
    fill = None if node.fill is None else _fill(node.fill, dtype, name, context)
    storage = new_temporary(name, dtype, shape, context)
    if fill is not None:
        storage.assigned = True
        _write_whole(storage, lambda _: fill, node, context)


def widen_for(node: tree.Assign, name: tree.Name, value: Scalar, storage: Storage, context: Context) -> Storage:
    """Only a declared tensor rounds. So a narrow temporary moves to a wide one before a store that it cannot hold."""
    fits = node.operator not in ("+=", "-=") and holds_exactly(storage.tensor.dtype, value)
    return storage if fits else widen(node, name, storage, context)


def widen(node: tree.Assign, name: tree.Name, storage: Storage, context: Context) -> Storage:
    old = storage.tensor
    if storage.declared or old.dtype in (BOOL, old.dtype.widened) or not context.live:
        return storage
    wide = Storage(context.state.temporary(f"{name.name}_wide", old.dtype.widened, old.shape, context.scope))
    context.scope.maps[-1][name.name] = Binding(wide, name.span)
    wide.assigned = True

    def copy(axes: tuple[Index, ...]) -> Expr:
        return build.cast(Read(old.dtype, old, storage.version, axes, build.const(0, old.dtype)), old.dtype.widened)

    _write_whole(wide, copy, node, replace(context, guard=TRUE))
    return wide


def new_temporary(name: tree.Name, dtype: DType, shape: tuple[Expr, ...], context: Context) -> Storage:
    storage = Storage(context.state.temporary(name.name, dtype, shape))
    context.scope.maps[-1][name.name] = Binding(storage, name.span)
    return storage


def _write_whole(
    storage: Storage, value: Callable[[tuple[Index, ...]], Expr], written: tree.Assign | tree.Declare, context: Context
) -> None:
    ranges = context.state.ranges
    axes = tuple(ranges.index(f"i{at}", build.const(0), extent) for at, extent in enumerate(storage.tensor.shape))
    enclosing = tuple(axis for axis in context.axes if axis in context.guard.free)
    emit(storage, axes, value(axes), written, replace(context, axes=(*enclosing, *axes)))


def _fill(node: tree.Expression, dtype: DType, name: tree.Name, context: Context) -> Expr:
    if context.indices_in(node):
        raise Mistake(
            "a fill cannot depend on an index", f"store it after the declaration: `{name.name}[i] = ...`", node.span
        )
    with located(node.span):
        value = context.scalar(node)
        check_storable(value, dtype, name.name)
        return convert(value, dtype)


def _dimension(node: tree.Expression, name: tree.Name, context: Context) -> Expr:
    if isinstance(node, tree.Name) and node.name == tree.ELLIPSIS and context.state.has_leading:
        return LEADING
    size = context.integer(node, "a dimension")
    if not build.on_host(size):
        refuse_device_operations(size, "a dimension", node.span)
        raise Mistake("a dimension must be made of sizes and scalars", "it is needed before launch", node.span)
    if build.on_host(context.guard) and not Facts(context.state.assumed).at_most(0, size):
        needed = build.op("or", build.op("not", context.guard), build.op("ge", size, 0))
        if needed == FALSE:
            raise Mismatch(f"a dimension cannot be negative, and this is {show(size)}", span=node.span)
        message = f"the dimension {show(size)} of `{name.name}` cannot be negative"
        context.state.requirements.append(Requirement(needed, message, node.span))
    return size
