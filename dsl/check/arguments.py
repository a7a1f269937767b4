"""Checks that a call is written in the form that its function takes."""

from collections.abc import Collection

from dslc.check.mistakes import Mistake, counted, did_you_mean
from dslc.syntax import tree


def check_form(
    call: tree.Call, count: int, keywords: Collection[str] = (), *, generator: bool = False, usage: str = ""
) -> dict[str, tree.Expression]:
    """The keyword arguments of a call that has `count` others, and a generator exactly if it should."""
    name, hint = call.function.name, usage and f"write `{usage}`"
    if call.clauses and not generator:
        raise Mistake(f"`{name}` is not a reduction, so it takes no `for`", hint, call.clauses[0].span)
    if generator and not call.clauses:
        raise Mistake(f"`{name}` needs the indices that it runs over", hint, call.span)
    if len(call.arguments) != count:
        raise Mistake(f"`{name}` takes {counted(count, 'argument')}, not {len(call.arguments)}", hint, call.span)
    given: dict[str, tree.Expression] = {}
    for keyword, value in call.keywords:
        if keyword.name not in keywords:
            raise Mistake(
                f"`{name}` has no option `{keyword.name}`", did_you_mean(keyword.name, keywords) or hint, keyword.span
            )
        if keyword.name in given:
            raise Mistake(f"`{keyword.name}` is given twice", span=keyword.span)
        given[keyword.name] = value
    return given


def required(keyword: str, given: dict[str, tree.Expression], call: tree.Call, usage: str) -> tree.Expression:
    if keyword not in given:
        raise Mistake(f"`{call.function.name}` needs `{keyword}=`", f"write `{usage}`", call.span)
    return given[keyword]
