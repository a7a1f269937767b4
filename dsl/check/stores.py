"""Stores: the indices that a left side binds, and what may be written where."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from dslc.check.context import Context, Storage, located
from dslc.check.literals import NAMED_LITERALS
from dslc.check.lookup import find_tensor
from dslc.check.mistakes import Mistake, given_twice
from dslc.check.names import free_names
from dslc.check.reads import subscripts
from dslc.check.recurrence import check_not_recursive, warn_of_recurrence
from dslc.check.temporaries import define, emit, widen_for
from dslc.check.values import Scalar, check_storable, convert
from dslc.dtypes import BY_NAME
from dslc.program.expr import Expr
from dslc.syntax import tree

_ACCUMULATIONS: dict[str, Literal["add", "max", "min"]] = {"+=": "add", "max=": "max", "min=": "min"}


def store(node: tree.Assign, outer: Context) -> None:
    target = _target(node, outer)
    known = outer.scope.get(target.tensor.name)
    is_new = known is None or (known.meaning is None and not outer.state.mistakes)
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
        _check_one_value_an_element(node, target, context)
    with located(node.value.span):
        if storage is None:
            define(node, target, value, context)
        else:
            _write(node, target.tensor, widen_for(node, target.tensor, value, storage, context), where, value, context)


def _write(
    node: tree.Assign, name: tree.Name, storage: Storage, where: tuple[Expr, ...], value: Scalar, context: Context
) -> None:
    dtype, accumulate = storage.tensor.dtype, _ACCUMULATIONS.get(node.operator)
    check_storable(value, dtype, name.name)
    stored = convert(value, dtype.widened if accumulate else dtype)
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
        for name in free_names(subscript):
            is_constant = name is not subscript and (name.name in NAMED_LITERALS or name.name in BY_NAME)
            if name.name not in context.scope and not is_constant:
                binders.setdefault(name.name, tree.Binder(name, span=name.span))
    while binders:
        ready = (key for key, binder in binders.items() if not any(use.name in binders for use in free_names(binder)))
        yield binders.pop(next(ready, next(iter(binders))))


def _check_one_value_an_element(node: tree.Assign, target: tree.Element, context: Context) -> None:
    loose = context.indices_in(node.value) - context.indices_in(*target.subscripts)
    if index := next((axis for axis in context.axes if axis in loose), None):
        name = tree.ELLIPSIS if context.index_named(tree.Name(tree.ELLIPSIS, span=node.span)) == index else index.name
        message = f"the value depends on `{name}`, but the place that it is stored to does not"
        raise Mistake(message, f"to add the values up, write `+=`; otherwise subscript with `{name}`", target.span)
