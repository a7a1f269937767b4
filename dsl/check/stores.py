"""Stores: the indices that a left side binds, and what may be written where."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from dslc.check.constants import dtypes_in
from dslc.check.context import Context, Storage, located
from dslc.check.literals import NAMED_LITERALS
from dslc.check.lookup import find_tensor
from dslc.check.mistakes import Mismatch, Mistake, given_twice
from dslc.check.names import descendants, free_names
from dslc.check.reads import subscripts
from dslc.check.recurrence import check_not_recursive, warn_of_recurrence
from dslc.check.running import loop_hint
from dslc.check.temporaries import define, emit, widen_for
from dslc.check.values import Scalar, check_storable, convert
from dslc.dtypes import BY_NAME
from dslc.program import build
from dslc.program.expr import Expr, walk
from dslc.syntax import tree

_ACCUMULATIONS: dict[str, Literal["add", "max", "min"]] = {"+=": "add", "-=": "add", "max=": "max", "min=": "min"}


def store(node: tree.Assign, outer: Context) -> None:
    target = _target(node, outer)
    known = outer.scope.get(target.tensor.name)
    is_new = known is None or (known.meaning is None and not outer.state.mistakes)
    is_new &= known is not None or target.tensor.name not in outer.library.constants
    storage = None if is_new and node.operator == "=" else _writable(node, target, outer)
    if target.mode:
        raise Mistake("a store has no boundary mode", "keep it in range with `if`", target.mode.span)
    context = _bind_indices(target, outer)
    target = replace(target, subscripts=tuple(s.index if isinstance(s, tree.Binder) else s for s in target.subscripts))
    if storage is None:
        check_not_recursive(target.tensor, node.value)
    where = subscripts(target, storage, context) if storage else ()
    value = context.scalar(node.value)
    if node.operator == "=":
        _check_one_value_an_element(node, target, context, _is_update(storage, value))
    with located(node.value.span):
        if storage is None:
            define(node, target, value, context)
        else:
            _write(node, target.tensor, widen_for(node, target.tensor, value, storage, context), where, value, context)


def _write(
    node: tree.Assign, name: tree.Name, storage: Storage, where: tuple[Expr, ...], value: Scalar, context: Context
) -> None:
    dtype, accumulate = storage.tensor.dtype, _ACCUMULATIONS.get(node.operator)
    try:
        check_storable(value, dtype, name.name)
    except Mismatch as mismatch:
        if storage.tensor.role == "temporary" and not storage.declared and value.dtype.is_float:
            mismatch.hint = f"`{name.name}` has the type of its first value: write `0.0` there, say, in place of `0`"
        raise
    stored = convert(value, dtype.widened if accumulate else dtype)
    if accumulate and dtype.is_coded and (accumulate != "add" or dtype.is_packed or dtype.is_float):
        hint = "accumulate in a temporary of a wider type, and store that"
        raise Mismatch(f"`{node.operator}` cannot store to {dtype}", hint, name.span)
    if node.operator == "-=":
        stored = build.op("neg", stored)
    if accumulate is None:
        warn_of_recurrence(storage, where, stored, context)
    emit(storage, where, stored, node, context, accumulate)


def _target(node: tree.Assign, context: Context) -> tree.Element:
    match node.target:
        case tree.Element() as element:
            return element
        case tree.Name(name) if name in context.scope and isinstance(context.scope[name].meaning, Storage | None):
            return tree.Element(node.target, (), span=node.target.span)
        case tree.Name(name):
            hint = f"write a reduction, as in `{name} = sum(x[i] for i)`, or declare `{name}: f32[] = 0`"
            raise Mistake(f"`{node.operator}` stores to a tensor, and `{name}` is not one", hint, node.target.span)
    hint = "subscripts stand in square brackets" if isinstance(node.target, tree.Call) else ""
    raise Mistake("only a name or a tensor's element can stand on the left side", hint, node.target.span)


def _writable(node: tree.Assign, target: tree.Element, context: Context) -> Storage:
    name = target.tensor.name
    try:
        storage = find_tensor(target.tensor, context)
    except Mistake as mistake:
        if name not in context.scope:
            mistake.hint = mistake.hint or f"declare it first, as in `{name}: f32[N] = 0`"
        raise
    role, ready = storage.tensor.role, storage.assigned
    storage.written = True
    storage.assigned |= node.operator == "="
    if storage.is_table:
        raise Mistake(f"`{name}` is a `const`", "store to a temporary of another name", target.span)
    if role == "input":
        raise Mistake(f"`{name}` is read only", f"declare it `inout {name}`, or store to an output", target.span)
    if node.operator in ("max=", "min=") and role != "inout" and not ready:
        start = "-inf" if node.operator == "max=" else "inf"
        hint = f"it would start from 0; store the starting value first, such as `{start}`"
        raise Mistake(f"`{node.operator}` into `{name}`, which has no earlier `=` or fill", hint, target.span)
    return storage


def _bind_indices(target: tree.Element, outer: Context) -> Context:
    context = outer.nested()
    axes = [context.bind_index(binder) for binder in _binders(target, context)]
    return replace(context, axes=(*outer.axes, *axes))


def _binders(target: tree.Element, context: Context) -> Iterator[tree.Binder]:
    """The statement's indices from left to right, but each after those that its range uses."""
    binders: dict[str, tree.Binder] = {}
    for subscript in target.subscripts:
        if isinstance(subscript, tree.Binder):
            name = subscript.index
            if name.name in binders and binders[name.name].bounds:
                raise given_twice(name.name, name.span, binders[name.name].span, "give an index its range once")
            binders[name.name] = subscript
            continue
        # An index may be called `i4`, which is a dtype only where one is wanted.
        types = {id(name) for node in descendants(subscript) for name in dtypes_in(node)}
        for name in free_names(subscript):
            is_dtype = name.name in BY_NAME and (id(name) in types or not BY_NAME[name.name].is_coded)
            is_constant = name is not subscript and (name.name in NAMED_LITERALS or is_dtype)
            if name.name not in context.scope and name.name not in context.library.constants and not is_constant:
                binders.setdefault(name.name, tree.Binder(name, span=name.span))
    while binders:
        ready = (key for key, binder in binders.items() if not any(use.name in binders for use in free_names(binder)))
        yield binders.pop(next(ready, next(iter(binders))))


def _is_update(storage: Storage | None, value: Scalar) -> bool:
    return storage is not None and isinstance(value, Expr) and not storage.reads.keys().isdisjoint(walk(value))


def _check_one_value_an_element(node: tree.Assign, target: tree.Element, context: Context, is_update: bool) -> None:
    loose = context.indices_in(node.value) - context.indices_in(*target.subscripts)
    if index := next((axis for axis in context.axes if axis in loose), None):
        name = tree.ELLIPSIS if context.index_named(tree.Name(tree.ELLIPSIS, span=node.span)) == index else index.name
        message = f"the value depends on `{name}`, but the place that it is stored to does not"
        hint = f"to add the values up, write `+=`; otherwise subscript with `{name}`"
        if is_update and name != tree.ELLIPSIS:
            hint = f"{loop_hint(name)}; {hint}"
        raise Mistake(message, hint, target.span)
