"""Subscripts, and reads of tensors with their boundary modes."""

from dataclasses import replace
from typing import Literal

from dslc.check.context import Context, Storage, located
from dslc.check.lookup import find_tensor
from dslc.check.mistakes import Mismatch, Mistake, counted, did_you_mean
from dslc.check.operators import select
from dslc.check.ranges import Use, Weight
from dslc.check.values import Scalar, convert, holds_exactly
from dslc.program import build
from dslc.program.expr import FALSE, Expr, Read
from dslc.program.signature import LEADING
from dslc.syntax import tree

_BOUNDARIES: dict[str, Literal["clamp", "reflect", "wrap"]] = {"clamp": "clamp", "reflect": "reflect", "wrap": "wrap"}


def read(node: tree.Element, context: Context) -> Expr:
    storage = find_tensor(node.tensor, context)
    _check_mode(node)
    tensor, where = storage.tensor, subscripts(node, storage, context)
    boundary = _BOUNDARIES.get(node.mode.name) if node.mode else None
    zero = build.const(0, tensor.dtype)
    if storage.absent:
        return zero  # in code that is left out, so only its type counts
    element = Read(tensor.dtype, tensor, storage.version, where, zero, context.guard, boundary, node.span)
    value: Expr = element
    if node.fill is not None:
        with located(node.fill.span):
            element, value = _filled(replace(element, guard=FALSE, span=None), context.scalar(node.fill))
    storage.reads[element] = node.span
    context.state.reads += 1
    return value


def subscripts(node: tree.Element, storage: Storage, context: Context) -> tuple[Expr, ...]:
    """Evaluates the subscripts of a read or a store, and notes the dimensions that an index subscripts alone."""
    name = node.tensor.name
    _check_rank(node, storage)
    if storage.absent and context.live:
        raise Mismatch(f"`{name}` may be none", f"use it under `if {name} is not none`", node.tensor.span)
    result = []
    for subscript, extent in zip(node.subscripts, storage.tensor.shape, strict=True):
        if isinstance(subscript, tree.Binder):
            hint = "give the range where the index is bound: on the left side, in `forall`, or after `for`"
            raise Mistake("a read cannot give an index its range", hint, subscript.span)
        _check_not_a_tensor(subscript, context)
        if _is_ellipsis(subscript) != (extent == LEADING):
            raise Mistake(
                "`...` goes with the leading dimensions, and nothing else does", _spelling(name, storage), node.span
            )
        if (index := context.index_named(subscript)) and (context.live or node.mode is None):
            weight = Weight.EXTENDED if node.mode else Weight.PLAIN if context.live else Weight.LEFT_OUT
            context.state.ranges.note(index, Use(extent, name, subscript.span, weight))
        result.append(context.integer(subscript, "a subscript"))
    return tuple(result)


def _check_not_a_tensor(subscript: tree.Node, context: Context) -> None:
    known = context.scope.get(subscript.name) if isinstance(subscript, tree.Name) else None
    if known and isinstance(known.meaning, Storage) and known.meaning.tensor.shape:
        assert isinstance(subscript, tree.Name)
        hint = f"give the index another name, or to gather, {_spelling(subscript.name, known.meaning)}"
        notes = ((known.span, "it is defined here"),)
        raise Mistake(f"`{subscript.name}` is a tensor, not an index", hint, subscript.span, notes)


def _is_ellipsis(node: tree.Node) -> bool:
    return isinstance(node, tree.Name) and node.name == tree.ELLIPSIS


def _spelling(name: str, storage: Storage) -> str:
    letters = iter("ijklmnpqrs" * len(storage.tensor.shape))
    fixed: dict[Expr, str] = {LEADING: tree.ELLIPSIS, build.const(1): "0"}
    indices = [fixed.get(extent) or next(letters) for extent in storage.tensor.shape]
    return f"write it as `{name}[{', '.join(indices)}]`" if indices else f"write it as `{name}`"


def _check_rank(node: tree.Element, storage: Storage) -> None:
    rank, given = len(storage.tensor.shape), len(node.subscripts)
    if rank != given:
        message = f"`{node.tensor.name}` takes {counted(rank, 'subscript')}, not {given}"
        raise Mistake(message, _spelling(node.tensor.name, storage), node.span)


def _check_mode(node: tree.Element) -> None:
    if node.mode is None:
        return
    mode, tensor = node.mode.name, node.tensor.name
    if mode == "shape":
        raise Mistake("a tensor has no `.shape`", "use the sizes that the signature names", node.mode.span)
    if mode not in _BOUNDARIES and mode != "fill":
        hint = did_you_mean(mode, [*_BOUNDARIES, "fill"]) or "the modes are clamp, reflect, wrap and fill(v)"
        raise Mistake(f"unknown boundary mode `{mode}`", hint, node.mode.span)
    if mode == "fill" and node.fill is None:
        raise Mistake("`fill` needs a value", f"write `{tensor}.fill(0)[...]`", node.mode.span)
    if mode != "fill" and node.fill is not None:
        raise Mistake(f"`{mode}` takes no value", f"write `{tensor}.{mode}[...]`", node.fill.span)


def _filled(element: Read, fill: Scalar) -> tuple[Read, Expr]:
    """The read and its value. Only a cast or a store rounds, so a fill that the type cannot hold widens the value."""
    if holds_exactly(element.dtype, fill):
        element = replace(element, fill=convert(fill, element.dtype))
        return element, element
    pairs = zip(element.subscripts, element.tensor.shape, strict=True)
    inside = build.all_of(test for at, size in pairs for test in (build.op("ge", at, 0), build.op("lt", at, size)))
    return element, select(inside, element, fill)
