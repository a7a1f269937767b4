"""Inlines the user's functions, and gives values their names."""

from collections.abc import Iterator, Sequence

from dslc.check.context import Binding, Context
from dslc.check.mistakes import Echo, Mistake, counted
from dslc.check.values import Value
from dslc.program import build
from dslc.program.expr import Expr
from dslc.syntax import tree

_ONCE = "a value is named once; choose another name, or pick between values with `where`"


def inline(name: tree.Name, arguments: Sequence[Value], context: Context) -> Value:
    state = context.state
    function = state.functions[name.name]
    if function is None:
        raise Echo(f"the function `{name.name}` is wrong", span=name.span)
    patterns = function.parameters.items
    if len(arguments) != len(patterns):
        message = f"`{name.name}` takes {counted(len(patterns), 'argument')}, not {len(arguments)}"
        raise Mistake(message, span=name.span, notes=((function.span, "it is defined here"),))
    # A function reads no tensor, so its value depends on its arguments alone.
    key = name.name, tuple(arguments)
    if key not in state.inlined:
        try:
            state.inlined[key] = _run(function, arguments, context)
        except Mistake as mistake:
            if not context.inlining:
                mistake.notes += ((name.span, f"in this call of `{name.name}`"),)
            raise
    return state.inlined[key]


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


def _run(function: tree.Function, arguments: Sequence[Value], caller: Context) -> Value:
    context = Context(caller.state, inlining=True)
    for pattern, argument in zip(function.parameters.items, arguments, strict=True):
        for name, value in unpack(pattern, argument):
            context.define(name, Binding(value, name.span))
    *steps, result = function.body
    for step in steps:
        assert isinstance(step, tree.Assign)
        name_values(step, context)
    assert isinstance(result, tree.Result)
    return context.value(result.value)
