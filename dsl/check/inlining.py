"""Inlines the user's functions, and gives values their names."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.check.context import Binding, Context, Storage
from dslc.check.mistakes import Echo, Mistake, counted
from dslc.check.values import Value
from dslc.program import build
from dslc.program.expr import Expr, Index
from dslc.syntax import tree

_ONCE = "a value is named once: choose another name, pick with `where`, or keep a loop's state in a tensor"


def inline(name: tree.Name, arguments: Sequence[Value | Storage], context: Context) -> Value:
    state, home = context.state, context.library.homes.get(name.name, context.library)
    function = home.functions[name.name]
    if function is None:
        raise Echo(f"the function `{name.name}` is wrong", span=name.span)
    patterns = function.parameters.items
    if len(arguments) != len(patterns):
        message = f"`{name.name}` takes {counted(len(patterns), 'argument')}, not {len(arguments)}"
        raise Mistake(message, span=name.span, notes=((function.span, "it is defined here"),))
    values = tuple(argument for argument in arguments if not isinstance(argument, Storage))
    key, reads = (id(function), values), state.reads
    if len(values) == len(arguments) and key in state.inlined:
        return state.inlined[key]
    # Only a read depends on the place of the call: on its conditions, and on the stores before it.
    may_read = len(values) < len(arguments) or home.has_tables
    inside = replace(context if may_read else Context(state), scope=ChainMap(), inlining=True, home=home)
    try:
        result = _run(function, arguments, inside)
    except Mistake as mistake:
        if not context.inlining:
            mistake.notes += ((name.span, f"in this call of `{name.name}`"),)
        raise
    if len(values) == len(arguments) and state.reads == reads:
        state.inlined[key] = result
    return result


def name_values(statement: tree.Assign, context: Context) -> None:
    """`name = value` and `a, b = tuple`."""
    value, indices = context.value(statement.value), context.indices_in(statement.value)
    for name, item in unpack(statement.target, value):
        meaning = build.named(name.name, item) if isinstance(item, Expr) else item
        context.define(name, Binding(meaning, name.span, indices), _ONCE)


def unpack(pattern: tree.Expression, value: Value) -> Iterator[tuple[tree.Name, Value]]:
    match pattern:
        case tree.Name():
            yield pattern, value
        case tree.Tuple() if isinstance(value, tuple) and len(value) == len(pattern.items):
            for inner, item in zip(pattern.items, value, strict=True):
                yield from unpack(inner, item)
        case tree.Tuple():
            given = counted(len(value) if isinstance(value, tuple) else 1, "value")
            raise Mistake(f"{counted(len(pattern.items), 'name')} cannot take {given}", span=pattern.span)
        case _:
            raise Mistake("only names can take a tuple's items", "name them, then store each one", pattern.span)


def _run(function: tree.Function, arguments: Sequence[Value | Storage], context: Context) -> Value:
    for pattern, argument in zip(function.parameters.items, arguments, strict=True):
        if isinstance(argument, Storage):
            if not isinstance(pattern, tree.Name):
                raise Mistake("a tensor cannot be taken apart as a tuple", span=pattern.span)
            context.define(pattern, Binding(argument, pattern.span))
            continue
        for name, value in unpack(pattern, argument):
            is_index = isinstance(value, Index) and value in (*context.axes, *context.reduced)
            indices = value.free if isinstance(value, Expr) and context.axes else frozenset()
            context.define(name, Binding(value, name.span, indices, is_index))
    *steps, result = function.body
    for step in steps:
        assert isinstance(step, tree.Assign)
        name_values(step, context)
    assert isinstance(result, tree.Result)
    return context.value(result.value)
