"""Scans: the cumulative ones, `linrec`, and the user's own."""

from collections.abc import Callable
from functools import partial

from dslc.check.arguments import check_form, required
from dslc.check.combiners import combiner
from dslc.check.context import Context
from dslc.check.mistakes import Mistake
from dslc.check.reductions import accumulated
from dslc.check.values import Literal, Value, convert, float_type
from dslc.program.expr import FALSE, TRUE, Expr, Index, Scan
from dslc.syntax import tree

SCANS = {"cumsum": "sum", "cumprod": "prod", "cummax": "max", "cummin": "min"}
_OPTIONS = ("along", "reverse", "reset")


def built_in_scan(node: tree.Call, context: Context) -> Expr:
    usage = f"{node.function.name}(x[i], along=i)"
    scan = _scanner(node, check_form(node, 1, [*_OPTIONS, "exclusive"], usage=usage), usage, context)
    how = SCANS[node.function.name]
    value = accumulated(how, context.scalar(node.arguments[0]))
    return scan(value.dtype, how, values=(value,))


def linear_recurrence(node: tree.Call, context: Context) -> Expr:
    usage = "linrec(a[t], b[t], along=t)"
    options = check_form(node, 2, [*_OPTIONS, "init"], usage=usage)
    scan = _scanner(node, options, usage, context)
    values = [context.scalar(argument) for argument in node.arguments]
    init = options.get("init")
    values.append(Literal(0) if init is None else context.scalar(init))
    if init is not None and context.index_named(options["along"]) in context.indices_in(init):
        hint = "it is the value before the first step"
        raise Mistake("`init` cannot depend on the index that the scan runs along", hint, init.span)
    dtype = float_type(values)
    return scan(dtype, "linrec", values=tuple(convert(value, dtype) for value in values))


def user_scan(node: tree.Call, context: Context) -> Value:
    usage = "scan(combine, (a[t], b[t]), along=t, identity=(1, 0))"
    options = check_form(node, 2, [*_OPTIONS, "exclusive", "identity"], usage=usage)
    scan = _scanner(node, options, usage, context)
    operand = context.value(node.arguments[1])
    how, values = combiner(node.arguments[0], operand, required("identity", options, node, usage), context)
    items = tuple(scan(value.dtype, how, values=values, item=item) for item, value in enumerate(values))
    return items if isinstance(operand, tuple) else items[0]


def _scanner(node: tree.Call, options: dict[str, tree.Expression], usage: str, context: Context) -> Callable[..., Scan]:
    """Scan's constructor, with the options that all scans share filled in."""
    return partial(
        Scan,
        along=_along(required("along", options, node, usage), context),
        reverse=_flag("reverse", options, context),
        exclusive=_flag("exclusive", options, context),
        reset=context.condition(options["reset"]) if "reset" in options else FALSE,
    )


def _along(node: tree.Expression, context: Context) -> Index:
    index = context.index_named(node)
    if index is None and isinstance(node, tree.Name):
        context.value(node)  # reports an unknown name
    if index is None or index not in context.axes:
        hint = "store the scan in a temporary first" if index else "name one, as in `along=i`"
        raise Mistake("a scan runs along an index of its statement or block", hint, node.span)
    if index in context.tested:
        hint = "name the scan before the condition, or move the condition into it: `where(c, v, 0)`"
        raise Mistake(f"this scan stands under a condition that depends on `{index.name}`", hint, node.span)
    for other in (*context.axes, *context.reduced):
        if other != index and index in other.free:
            message = f"a scan cannot run along `{index.name}`, since the range of `{other.name}` depends on it"
            raise Mistake(message, "store the scan in a temporary first", node.span)
    return index


def _flag(name: str, options: dict[str, tree.Expression], context: Context) -> bool:
    value = context.condition(options[name]) if name in options else FALSE
    if not context.is_compile_time(value):
        hint = "write `true` or `false`, or use a compile-time parameter"
        raise Mistake(f"`{name}` must be known at compile time", hint, options[name].span)
    return value == TRUE
