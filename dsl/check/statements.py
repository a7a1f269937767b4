"""Flattens blocks and conditions into the axes and guards of the statements inside them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from dslc.check.calls import calls_kernel
from dslc.check.context import Binding, Context, Storage
from dslc.check.inlining import name_values
from dslc.check.kernel_calls import call_kernel
from dslc.check.launch_time import refuse_device_operations
from dslc.check.loops import run_loop
from dslc.check.mistakes import Mismatch, Mistake
from dslc.check.names import free_names, starts_with_sign
from dslc.check.operators import select
from dslc.check.running import running_values
from dslc.check.stores import store
from dslc.check.temporaries import declare
from dslc.check.values import Literal
from dslc.dtypes import BOOL
from dslc.program import build
from dslc.program.expr import FALSE, TRUE, Expr, Var
from dslc.program.ir import Requirement
from dslc.syntax import tree

_UNREADABLE = Var(BOOL, "?", is_size=False)  # stands for a condition that is wrong, so that its arms are checked


def run_statements(statements: Iterable[tree.Statement], context: Context) -> None:
    for statement in statements:
        if context.state.has_enough_mistakes:
            return
        with context.attempt(statement.span):
            try:
                _run(statement, context)
            except Mistake:
                _mark_failed(statement, context)
                raise


def _run(statement: tree.Statement, context: Context) -> None:
    match statement:
        case tree.Assign(operator="=", value=tree.Call() as call) if calls_kernel(call, context):
            call_kernel(call, statement.target, context)
        case tree.Result(value=tree.Call() as call) if calls_kernel(call, context):
            call_kernel(call, None, context)
        case tree.Assign() if _names_values(statement, context):
            name_values(statement, context)
        case tree.Assign():
            store(statement, context)
        case tree.Declare():
            declare(statement, context)
        case tree.Forall():
            _forall(statement, context)
        case tree.For():
            run_loop(statement, context, _block)
        case tree.If():
            _branch(statement, context)
        case tree.Require():
            _require(statement, context)
        case tree.Result():
            if not starts_with_sign(statement.value):  # else it lacks the indices of the line before
                context.value(statement.value)
            hint = "store it or name it; to go on with a statement in the next line, use parentheses"
            raise Mistake("this value is not used", hint)
        case _:
            assert_never(statement)


def _names_values(statement: tree.Assign, context: Context) -> bool:
    match statement.target:
        case tree.Name(name) if name in context.scope and isinstance(context.scope[name].meaning, Storage | None):
            return False
    return statement.operator == "=" and isinstance(statement.target, tree.Name | tree.Tuple)


def _mark_failed(statement: tree.Statement, context: Context) -> None:
    """Defines what a wrong statement would have, so that its uses are not reported as well."""
    match statement:
        case tree.Assign(target=tree.Element(tensor=name)) | tree.Declare(name=name) if name.name not in context.scope:
            context.scope.maps[-1][name.name] = Binding(None, name.span)
        case tree.Assign(target=tree.Name() | tree.Tuple()):
            for name in free_names(statement.target):
                context.scope.setdefault(name.name, Binding(None, name.span))
    if isinstance(statement, tree.Assign) and calls_kernel(statement.value, context):
        target = statement.target
        for name in [target.tensor] if isinstance(target, tree.Element) else free_names(target):
            if name.name in context.scope and isinstance(storage := context.scope[name.name].meaning, Storage):
                storage.written = True


def _block(statements: Iterable[tree.Statement], inside: Context) -> dict[str, Binding]:
    """Runs statements in a scope that is theirs, and returns the names that they gave."""
    run_statements(statements, inside)
    given = dict(inside.scope.maps[0])
    inside.state.ended |= {name: binding.span for name, binding in given.items()}
    return given


def _forall(node: tree.Forall, context: Context) -> None:
    inside = context.nested()
    for binder in node.binders:
        with inside.attempt(binder.span):
            inside = replace(inside, axes=(*inside.axes, inside.bind_index(binder)))
            continue
        inside.scope[binder.index.name] = Binding(None, binder.span)
    state = context.state
    before = len(state.statements) - len(state.tables)  # a table's statement goes to the very start
    _block(node.body, inside)
    state.warnings += running_values(inside.axes[len(context.axes) :], state.statements[before + len(state.tables) :])


def _branch(node: tree.If, context: Context) -> None:
    condition: Expr = _UNREADABLE
    with context.attempt(node.span):
        condition = context.condition(node.condition)
    then = _block(node.then, context.under(condition, node.condition).nested())
    otherwise = _block(node.otherwise, context.under(build.op("not", condition), node.condition).nested())
    tested = context.indices_in(node.condition)
    for name in then:
        if name in otherwise:
            context.scope[name] = Binding(None, then[name].span)
            with context.attempt(otherwise[name].span):
                merged = _value_after_if(name, condition, then[name], otherwise[name])
                context.scope[name] = replace(merged, indices=merged.indices | tested)


def _value_after_if(name: str, condition: Expr, then: Binding, otherwise: Binding) -> Binding:
    """The value that both arms of an `if` give one name."""
    chosen, other = then.meaning, otherwise.meaning
    stays_literal = isinstance(chosen, Literal) and isinstance(other, Literal) and chosen.dtype == other.dtype
    if condition in (TRUE, FALSE) and (stays_literal or chosen is None or other is None):
        return then if condition == TRUE else otherwise
    if chosen is None or other is None:
        return Binding(None, then.span)
    if not (isinstance(chosen, Expr | Literal) and isinstance(other, Expr | Literal)):
        raise Mistake("the arms of an `if` cannot give a tuple one name", "name its items: `a, b = ...`")
    value = select(condition, *(side if isinstance(side, Literal) else build.unnamed(side) for side in (chosen, other)))
    return Binding(build.named(name, value), then.span, then.indices | otherwise.indices)


def _require(node: tree.Require, context: Context) -> None:
    condition = context.condition(node.condition)
    if not build.on_host(condition):
        refuse_device_operations(condition, "`require`", node.condition.span)
        hint = "it is checked before launch, so it takes arithmetic and comparisons, but no index and no tensor"
        raise Mistake("`require` takes a condition on sizes and scalars", hint, node.condition.span)
    if not build.on_host(context.guard):
        raise Mistake("this `require` stands under a condition on indices or tensors", "move it out of the `if`")
    needed = build.op("or", build.op("not", context.guard), condition)
    if needed == FALSE:
        message = f"`{node.text}` does not hold" + (f": {node.message}" if node.message else "")
        context.state.broken_requires.append(Mismatch(message, span=node.condition.span))
    elif needed != TRUE:
        context.state.requirements.append(Requirement(needed, node.message or f"{node.text} must hold", node.span))
