"""Checks the user's functions as they are written, so that one that no kernel calls is checked too."""

import graphlib
from collections.abc import Collection, Iterator, Mapping, Set

from dslc.check.calls import BUILT_INS, unknown_function
from dslc.check.library import Library
from dslc.check.literals import NAMED_LITERALS
from dslc.check.lookup import unknown_name
from dslc.check.mistakes import Mistake, given_twice
from dslc.check.names import combiner_name, descendants, free_names, starts_with_sign
from dslc.dtypes import BY_NAME
from dslc.errors import Diagnostic, Span
from dslc.syntax import tree

_CLOSED = "a `fn` sees only its parameters and constants; pass this as an argument"


def check_functions(functions: Mapping[str, tree.Function], library: Library, constants: Set[str]) -> list[Mistake]:
    """Enters a file's own functions in its library, the wrong ones as None."""
    library.functions |= functions
    checked = library.functions
    mistakes: list[Mistake] = []
    for name, function in functions.items():
        if found := list(_mistakes(function, checked, constants)):
            checked[name] = None
            mistakes += found
    calls = {
        name: {use.name: use for use in _callees(body) if use.name in functions} for name, body in functions.items()
    }
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        through = f", through `{cycle[1]}`" if len(cycle) > 2 else ""
        hint = "a `fn` is inlined, so it cannot recurse" + "; it hides the built-in of its name" * (
            cycle[0] in BUILT_INS
        )
        mistakes.append(Mistake(f"`{cycle[0]}` calls itself{through}", hint, calls[cycle[0]][cycle[1]].span))
        checked |= dict.fromkeys(functions)
    return mistakes


def stray_lines(function: tree.Function) -> Iterator[Diagnostic]:
    """A result that starts with a sign, after a value that it does not use."""
    match function.body:
        case [*_, tree.Assign(target=tree.Name(name=name)), tree.Result(value=value) as result]:
            if starts_with_sign(value) and all(use.name != name for use in free_names(value)):
                message = f"this line alone is the result, and `{name}` is not used"
                hint = "to go on with a statement in the next line, use parentheses"
                yield Diagnostic(result.span, message, hint, severity="warning")


def _callees(function: tree.Function) -> Iterator[tree.Name]:
    for node in descendants(*function.body):
        if isinstance(node, tree.Call):
            yield from filter(None, [node.function, combiner_name(node)])


def _mistakes(function: tree.Function, functions: Collection[str], constants: Set[str]) -> Iterator[Mistake]:
    visible: dict[str, Span] = {}
    yield from _bind(function.parameters, visible)
    for statement in function.body:
        match statement:
            case tree.Assign(target=tree.Name() | tree.Tuple(), operator="="):
                yield from _uses(statement.value, {*visible, *constants})
                yield from _bind(statement.target, visible)
            case tree.Result() if statement is function.body[-1]:
                yield from _uses(statement.value, {*visible, *constants})
            case _:
                hint = "it names values and ends in its result; choose between values with `where`"
                yield Mistake("a `fn` cannot hold this statement", hint, statement.span)
                return
    if not function.body or not isinstance(function.body[-1], tree.Result):
        yield Mistake(f"`{function.name.name}` has no result", "end its body with an expression", function.span)
    for callee in _callees(function):
        if not any(callee.name in known for known in (functions, BUILT_INS, BY_NAME)):
            yield unknown_function(callee, functions)


def _bind(pattern: tree.Expression, visible: dict[str, Span]) -> Iterator[Mistake]:
    for name in free_names(pattern):
        if name.name in visible:
            yield given_twice(name.name, name.span, visible[name.name])
        visible[name.name] = name.span


def _uses(value: tree.Expression, visible: Set[str]) -> Iterator[Mistake]:
    tensors = (node.tensor for node in descendants(value) if isinstance(node, tree.Element | tree.Presence))
    for name in (*tensors, *free_names(value)):
        if not any(name.name in known for known in (visible, NAMED_LITERALS, BY_NAME)):
            mistake = unknown_name(name, visible)
            mistake.hint = mistake.hint or _CLOSED
            yield mistake
            return
