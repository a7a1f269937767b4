"""Calls: of dtypes, of the user's functions and of the built-in ones."""

from collections.abc import Callable, Iterable
from functools import reduce

from dslc.check import bits, random
from dslc.check.arguments import check_form
from dslc.check.context import Context, Storage
from dslc.check.inlining import inline
from dslc.check.library import Table
from dslc.check.lookup import FOREIGN_DTYPES, find_dtype, find_tensor, unknown_dtype
from dslc.check.mistakes import Mismatch, Mistake, did_you_mean
from dslc.check.operators import BY_FUNCTION, apply, select
from dslc.check.reductions import REDUCTIONS, built_in_reduction, user_reduction
from dslc.check.scans import SCANS, built_in_scan, linear_recurrence, user_scan
from dslc.check.values import Literal, Scalar, Value, common_type, convert, explicit_cast, float_type, typed
from dslc.dtypes import BOOL, BY_NAME, F64, INTEGER_OF_SIZE, U4
from dslc.program import build
from dslc.program.expr import TRUE, Expr
from dslc.program.steering import KINKED, steered
from dslc.syntax import tree
from dslc.syntax.habits import REVERSED_HINT

_SHIFTED = "z[m, n] = x[m, n] - max(x[m, k] for k)"
_FOREIGN_FUNCTIONS = {
    "range": "a range is `0..n`",
    **dict.fromkeys(["reversed", "flip"], REVERSED_HINT),
    "len": "use the sizes that the signature names",
    "pow": "write `a ** b`",
    "relu": "write `where(v <= 0, 0, v)`, whose gradient at 0 is PyTorch's; that of `max(v, 0)` is a half",
    **dict.fromkeys(["silu", "swish"], "write `v * sigmoid(v)`"),
    "gelu": "write `0.5 * v * (1 + erf(v * sqrt(0.5)))`",
    "softplus": "write `max(v, 0) + log1p(exp(-abs(v)))`",
    **dict.fromkeys(["logsigmoid", "log_sigmoid"], "write `min(v, 0) - log1p(exp(-abs(v)))`"),
    # Beside a huge maximum, as in a row that is all masked, `logsumexp` would round the sum away.
    "softmax": f"write `{_SHIFTED}`, then `y[m, n] = exp(z[m, n]) / sum(exp(z[m, k]) for k)`",
    "log_softmax": f"write `{_SHIFTED}`, then `y[m, n] = z[m, n] - log(sum(exp(z[m, k]) for k))`",
    **dict.fromkeys(["var", "std"], "the variance is `mean((x[m, n] - mean(x[m, k] for k)) ** 2 for n)`"),
    "norm": "write `sqrt(sum(x[m, n] ** 2 for n))`",
    "logcumsumexp": "define `fn logaddexp(a, b)`, and write `scan(logaddexp, x[t], along=t, identity=-inf)`",
    "atomicAdd": "write `h[k] += v`",
    **dict.fromkeys(["rand", "random", "rand_like"], "write `uniform(seed, n)`, with another `n` for each value"),
    **dict.fromkeys(["randn", "randn_like"], "write `normal(seed, n)`, with another `n` for each value"),
    "sort": "write `y[i] = min(x[n] for n, rank=i)`",
    "argsort": "write `order[i] = argmin(x[n] for n, rank=i)`",
    "topk": "write `top[k] = argmax(x[n] for n, rank=k)`",
    "median": "write `min(x[n] for n, rank=(N - 1) // 2)`",
    "print": "a kernel can only store to tensors",
    **dict.fromkeys(["maximum", "fmax", "fmaxf", "amax"], "did you mean `max`?"),
    **dict.fromkeys(["minimum", "fmin", "fminf", "amin"], "did you mean `min`?"),
    **{name: f"did you mean `{dtype}`?" for name, dtype in FOREIGN_DTYPES.items()},
}


def call(node: tree.Call, context: Context) -> Value:
    name, state, library = node.function.name, context.state, context.library
    if name in library.functions and name not in state.dtypes:
        check_form(node, len(node.arguments))
        arguments = [_whole_tensor(argument, context) or context.value(argument) for argument in node.arguments]
        return inline(node.function, arguments, context)
    if dtype := state.dtypes.get(name) or BY_NAME.get(name):
        options = check_form(node, 1, ["random"], usage=f"{name}(value)")
        value = context.scalar(node.arguments[0])
        if "random" in options:
            return random.rounded_at_random(value, dtype, context.scalar(options["random"]))
        return explicit_cast(value, dtype)
    if calls_kernel(node, context):
        raise Mistake(f"`{name}` is a kernel, so its call is a statement of its own", f"write `y = {name}(x)`")
    if name in BUILT_INS:
        return BUILT_INS[name](node, context)
    if name in context.scope:
        raise Mistake(f"`{name}` is not a function", "subscripts stand in square brackets, and a product needs `*`")
    raise unknown_function(node.function, [*library.functions, *library.kernels, *state.dtypes])


def calls_kernel(node: tree.Expression, context: Context) -> bool:
    """A function of the same name comes first, unless it is built in and would be given a whole tensor."""
    library = context.library
    if not isinstance(node, tree.Call) or (name := node.function.name) not in library.kernels:
        return False
    if name in library.functions or name in context.state.dtypes:
        return False
    return (name not in BUILT_INS and name not in BY_NAME) or any(_whole_tensor(a, context) for a in node.arguments)


def _whole_tensor(node: tree.Expression, context: Context) -> Storage | None:
    """One of rank 0 is its value."""
    if not isinstance(node, tree.Name):
        return None
    binding = context.scope.get(node.name)
    meaning = binding.meaning if binding else context.library.constants.get(node.name)
    storage = find_tensor(node, context) if isinstance(meaning, Storage | Table) else None
    return storage if storage and storage.tensor.shape else None


def unknown_function(name: tree.Name, defined: Iterable[str]) -> Mistake:
    if "fnuz" in name.name:
        return unknown_dtype(name, ())
    hint = _FOREIGN_FUNCTIONS.get(name.name) or did_you_mean(name.name, [*BY_NAME, *BUILT_INS, *defined])
    return Mistake(f"unknown function `{name.name}`", hint or f"define it: `fn {name.name}(v) = ...`", name.span)


def _operation(node: tree.Call, context: Context) -> Scalar:
    operation = BY_FUNCTION[node.function.name]
    check_form(node, operation.arity)
    return apply(operation, [context.scalar(argument) for argument in node.arguments])


def _alike(node: tree.Call, context: Context) -> list[Expr]:
    operands = [context.scalar(argument) for argument in node.arguments]
    dtype = common_type(operands)
    return [convert(operand, dtype) for operand in operands]


def _extreme(node: tree.Call, context: Context) -> Value:
    """`min` and `max`, of several values or as reductions."""
    name = node.function.name
    if node.clauses or len(node.arguments) == 1:
        return built_in_reduction(node, context)
    check_form(node, max(len(node.arguments), 2), usage=f"{name}(a, b)")
    values = _alike(node, context)
    best = reduce(lambda a, b: build.op(name, a, b), values)
    if len(values) == 2 or not best.dtype.is_float:
        return best
    # Ties share the gradient evenly, which taking two at a time would not do.
    won = [build.op("not", build.op("lt" if name == "max" else "gt", value, best)) for value in values]
    total = _sum(build.op("where", wins, value, 0) for wins, value in zip(won, values, strict=True))
    return steered(best, build.op("div", total, _sum(build.cast(wins, best.dtype) for wins in won)), KINKED)


def _sum(terms: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: build.op("add", a, b), terms)


def _clamp(node: tree.Call, context: Context) -> Expr:
    check_form(node, 3, usage="clamp(v, lo, hi)")
    value, low, high = _alike(node, context)
    # At a bound, the whole gradient goes to the value.
    within = build.op("and", build.op("ge", value, low), build.op("le", value, high))
    above = build.op("or", build.op("gt", value, high), build.op("lt", high, low))
    guide = build.op("where", within, value, build.op("where", above, high, low))
    return steered(build.op("min", build.op("max", value, low), high), guide, KINKED)


def _detach(node: tree.Call, context: Context) -> Scalar:
    check_form(node, 1, usage="detach(value)")
    value = context.scalar(node.arguments[0])
    return value if isinstance(value, Literal) else steered(value, build.const(0, value.dtype.widened))


def _with_gradient(node: tree.Call, context: Context) -> Expr:
    check_form(node, 2, usage="with_gradient(value, like)")
    value, guide = (context.scalar(argument) for argument in node.arguments)
    if not value.dtype.is_float:
        hint = "only floats have gradients: cast it, as in `f32(...)`"
        raise Mismatch(f"`with_gradient` takes a float, and this is {value.dtype}", hint, node.arguments[0].span)
    dtype = float_type([value, guide])
    return steered(convert(value, dtype) if isinstance(value, Literal) else value, convert(guide, dtype))


def _where(node: tree.Call, context: Context) -> Scalar:
    check_form(node, 3, usage="where(condition, a, b)")
    test, *sides = node.arguments
    condition = context.condition(test)
    chosen = context.under(condition, test).unless_left_out(sides[0])
    other = context.under(build.op("not", condition), test).unless_left_out(sides[1])
    if chosen is not None and other is not None:
        return select(condition, chosen, other)
    survivor = chosen if condition == TRUE else other
    if survivor is None:
        raise Mismatch("neither side suits these compile-time parameters")
    return survivor


def _bitcast(node: tree.Call, context: Context) -> Expr:
    check_form(node, 2, usage="bitcast(value, dtype)")
    value, dtype = context.scalar(node.arguments[0]), find_dtype(node.arguments[1], context.state.dtypes)
    if isinstance(value, Literal):
        if not value.dtype.is_float:
            value = convert(
                value, dtype if dtype.kind == "int" else U4 if dtype.is_packed else INTEGER_OF_SIZE[dtype.size]
            )
        else:
            value = convert(value, F64) if dtype.size == F64.size else typed(value)
    if value.dtype.bits != dtype.bits:
        message = f"`bitcast` keeps the width, but {value.dtype} has {value.dtype.bits} bits and {dtype} {dtype.bits}"
        raise Mismatch(message, "an operator widens a narrow value; cast it back before the `bitcast`")
    if dtype == BOOL:
        return build.cast(build.bitcast(value, INTEGER_OF_SIZE[1]) if value.dtype.is_float else value, BOOL)
    return build.bitcast(build.cast(value, INTEGER_OF_SIZE[1]) if value.dtype == BOOL else value, dtype)


def _largest(node: tree.Call, context: Context) -> Expr:
    check_form(node, 1, usage="largest(dtype)")
    dtype = find_dtype(node.arguments[0], context.state.dtypes)
    return build.const(dtype.largest, dtype)


BUILT_INS: dict[str, Callable[[tree.Call, Context], Value]] = {
    **dict.fromkeys(BY_FUNCTION, _operation),
    **dict.fromkeys(REDUCTIONS, built_in_reduction),
    **dict.fromkeys(SCANS, built_in_scan),
    "min": _extreme,
    "max": _extreme,
    "clamp": _clamp,
    "detach": _detach,
    "with_gradient": _with_gradient,
    "where": _where,
    "bitcast": _bitcast,
    "largest": _largest,
    "sign": bits.sign,
    "copysign": bits.copysign,
    "popcount": bits.popcount,
    "pow2_ceil": bits.power_of_two,
    "pow2_floor": bits.power_of_two,
    "random_bits": random.random_bits,
    "uniform": random.uniform,
    "normal": random.normal,
    "linrec": linear_recurrence,
    "reduce": user_reduction,
    "scan": user_scan,
}
