"""Reductions, built in and the user's own."""

from dataclasses import replace

from dslc.check.arguments import check_form, required
from dslc.check.combiners import combiner
from dslc.check.context import Context
from dslc.check.mistakes import Mistake
from dslc.check.values import Scalar, Value, common_type, constant, convert, float_type, truth
from dslc.dtypes import F32, I64, U64
from dslc.program import build
from dslc.program.expr import TRUE, Expr, Index, Reduce
from dslc.program.selection import RANKED
from dslc.program.sorting import RANK
from dslc.syntax import tree

REDUCTIONS = ("sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all", "logsumexp")


def built_in_reduction(node: tree.Call, context: Context) -> Expr:
    how = node.function.name
    options = check_form(node, 1, ["rank", "weight"] * (how in RANKED), generator=True, usage=f"{how}(x[i] for i)")
    axes, kept, inside = _bind(node, context)
    value = inside.scalar(node.arguments[0])
    if how in ("argmax", "argmin") and len(axes) > 1:
        hint = "run one index over all the points, and split it with `//` and `%`"
        raise Mistake(f"`{how}` gives one index, so it takes one", hint)
    if how == "mean" and not value.dtype.is_float and value.dtype != U64:
        # Summed as integers, which is exact in any order.
        total, count = (Reduce(I64, "sum", axes, (term,), kept) for term in (convert(value, I64), build.const(1)))
        return build.op("div", build.cast(total, F32), build.cast(count, F32))
    term = accumulated(how, value)
    plain = Reduce(I64 if how in ("argmax", "argmin") else term.dtype, how, axes, (term,), kept)
    return _with_rank(plain, options, context, inside) if options else plain


def _with_rank(plain: Reduce, options: dict[str, tree.Expression], outside: Context, inside: Context) -> Expr:
    if "rank" not in options:
        raise Mistake("`weight=` goes with `rank=`", "the point is the first at which the weights add up to more")
    if "weight" in options:
        given = [outside.scalar(options["rank"]), inside.scalar(options["weight"])]
        dtype = common_type(given) if any(each.dtype.is_float for each in given) else I64
        operands = tuple(convert(each, dtype) for each in given)
    else:
        operands = (outside.integer(options["rank"], "a rank without `weight=`"),)
        if constant(operands[0]) == 0:
            return plain
    return replace(plain, how=f"{plain.how}{RANK}", values=(*plain.values, *operands))


def user_reduction(node: tree.Call, context: Context) -> Value:
    usage = "reduce(combine, (a[k], b[k]) for k, identity=(0, 0))"
    identity = required("identity", check_form(node, 2, ["identity"], generator=True, usage=usage), node, usage)
    axes, kept, inside = _bind(node, context)
    operand = inside.value(node.arguments[1])
    how, values = combiner(node.arguments[0], operand, identity, context)
    items = tuple(Reduce(value.dtype, how, axes, values, kept, item) for item, value in enumerate(values))
    return items if isinstance(operand, tuple) else items[0]


def accumulated(how: str, value: Scalar) -> Expr:
    """`value` in the type in which a built-in reduction or scan combines it."""
    match how:
        case "any" | "all":
            return truth(value)
        case "sum" | "prod" if not value.dtype.is_float:
            return convert(value, U64 if value.dtype == U64 else I64)
        case "mean" | "logsumexp":
            return convert(value, float_type([value]))
    return convert(value, value.dtype.widened)


def _bind(node: tree.Call, context: Context) -> tuple[tuple[Index, ...], Expr, Context]:
    """A generator's indices and filter, and the place where its value stands."""
    inside = context.nested()
    kept: Expr = TRUE
    for clause in node.clauses:
        if isinstance(clause, tree.Binder):
            inside = replace(inside, reduced=(*inside.reduced, inside.bind_index(clause, may_hide=True)))
        else:
            condition = inside.condition(clause)
            inside, kept = inside.under(condition, clause), build.op("and", kept, condition)
    return inside.reduced[len(context.reduced) :], kept, inside
