"""Constructors that fold constants and identities, and evaluation of what the host can compute."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

from dslc.dtypes import BOOL, I32, I64, INTEGER_OF_SIZE, DType, Number
from dslc.operations import OPERATIONS, Typing
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Named, Op, Var, summarizer, walk


def _divide(a: float, b: float) -> float:
    if b != 0:
        return a / b
    return math.nan if a == 0 or a != a else math.copysign(math.inf, a) * math.copysign(1, b)


def _rounding(to_integer: Callable[[float], int]) -> Callable[[float], float]:
    return lambda a: math.copysign(to_integer(a), a) if math.isfinite(a) else a


# Computing these on Python numbers and converting the result gives exactly the language's value.
_FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "div": _divide,
    "sqrt": lambda a: math.nan if a < 0 else math.sqrt(a),
    **{function.__name__: _rounding(function) for function in (math.floor, math.ceil, math.trunc, round)},
    "min": lambda a, b: a if a != a or a < b else b,
    "max": lambda a, b: a if a != a or a > b else b,
    "where": lambda c, a, b: a if c else b,
    "isnan": math.isnan,
    "isinf": math.isinf,
    "cast": lambda a: a,
}
_INTEGER_FOLDS: dict[str, Callable[..., Any]] = _FOLDS | {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
_OPPOSITES = {"lt": "ge", "ge": "lt", "gt": "le", "le": "gt", "eq": "ne", "ne": "eq"}


def fold(name: str, dtype: DType) -> Callable[..., Any] | None:
    """The Python function for an operation with a result of this type, if the host computes it exactly."""
    return (_FOLDS if dtype.is_float else _INTEGER_FOLDS).get(name)


@summarizer
def on_host(node: Expr, below: list[bool]) -> bool:
    """Whether `evaluate` can compute an expression."""
    folds = isinstance(node, Op) and fold(node.name, node.dtype) is not None
    return (folds or isinstance(node, Const | Var | Named)) and all(below)


def evaluate(expr: Expr, values: Mapping[str, Number]) -> Any:
    """The value of an expression that is `on_host`, given each Var's by name."""
    return values[expr.name] if isinstance(expr, Var) else evaluate_all([expr], values)[0]


def evaluate_all(exprs: Sequence[Expr], values: Mapping[str, Number]) -> list[Any]:
    """What the expressions share is computed once."""
    results: dict[Expr, Number] = {}
    for node in walk(*exprs):
        match node:
            case Const():
                results[node] = node.value
            case Var():
                results[node] = values[node.name]
            case Named():
                results[node] = results[node.value]
            case Op() if function := fold(node.name, node.dtype):
                results[node] = node.dtype.convert(function(*[results[arg] for arg in node.args]))
            case _:
                raise TypeError(f"the host cannot compute a {type(node).__name__}")
    return [results[expr] for expr in exprs]


def const(value: Number, dtype: DType = I64) -> Const:
    return Const(dtype, dtype.convert(value)) if dtype.is_float else _exact_const(value, dtype)


@lru_cache(maxsize=1 << 10)
def _exact_const(value: Number, dtype: DType) -> Const:
    return Const(dtype, dtype.convert(value))


def unnamed(expr: Expr) -> Expr:
    while isinstance(expr, Named):
        expr = expr.value
    return expr


def named(name: str, value: Expr) -> Expr:
    return Named(value.dtype, name, value) if value.children and not isinstance(unnamed(value), Const) else value


def op(name: str, *operands: Expr | Number) -> Expr:
    """An operation on operands that already have the right types. A Python number takes its neighbour's."""
    typing = OPERATIONS[name].typing
    values = operands[1:] if typing is Typing.SELECT else operands
    dtype = next((value.dtype for value in values if isinstance(value, Expr)), I64)
    args = tuple(value if isinstance(value, Expr) else const(value, dtype) for value in operands)
    return folded(Op(BOOL if typing in (Typing.COMPARISON, Typing.PREDICATE) else dtype, name, args))


def cast(value: Expr, dtype: DType) -> Expr:
    return folded(Op(dtype, "cast", (value,)))


def bitcast(value: Expr, dtype: DType) -> Expr:
    return folded(Op(dtype, "bitcast", (value,)))


def bits_of(value: Expr) -> Expr:
    """An integer that `from_bits` turns back into the same value."""
    return cast(value, I32) if value.dtype == BOOL else bitcast(value, INTEGER_OF_SIZE[value.dtype.size])


def from_bits(bits: Expr, dtype: DType) -> Expr:
    return op("ne", bits, 0) if dtype == BOOL else bitcast(bits, dtype)


def all_of(conditions: Iterable[Expr]) -> Expr:
    terms = dict.fromkeys(term for condition in conditions for term in conjuncts(condition))
    return reduce(lambda a, b: op("and", a, b), terms, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: op("or", a, b), dict.fromkeys(conditions), FALSE)


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that `condition` joins with `and`."""

    def joins(node: Expr) -> bool:
        return isinstance(node, Op) and node.name == "and"

    return [node for node in walk(condition, stop=lambda node: not joins(node)) if not joins(node) and node != TRUE]


def product(factors: Iterable[Expr]) -> Expr:
    one: Expr = const(1)
    return reduce(lambda a, b: op("mul", a, b), factors, one)


def flat_index(axes: Sequence[Index]) -> Expr:
    """0, 1, 2, ... over the points of ranges that do not depend on each other, the last fastest."""
    flat: Expr = const(0)
    for axis in axes:
        flat = op("add", op("mul", flat, op("sub", axis.stop, axis.start)), op("sub", axis, axis.start))
    return flat


def picked(at: Expr, values: Sequence[Expr], first: int = 0) -> Expr:
    """`values[at - first]`, or beyond them the nearest."""
    if not (half := len(values) // 2):
        return values[0]
    halves = picked(at, values[:half], first), picked(at, values[half:], first + half)
    return op("where", op("lt", at, first + half), *halves)


def ceil_div(value: Expr, divisor: int) -> Expr:
    return op("floordiv", op("add", value, divisor - 1), divisor)


def folded(node: Expr) -> Expr:
    """`node`, or something simpler with the same bits, judged by its operands alone."""
    if isinstance(node, Named):
        return named(node.name, node.value)
    if not isinstance(node, Op):
        return node
    known = [arg.value if isinstance(arg, Const) else None for arg in node.args]
    if None not in known and (function := fold(node.name, node.dtype)):
        return const(function(*known), node.dtype)
    first, last = node.args[0], node.args[-1]
    match node.name:
        case "where" if known[0] is not None:
            return node.args[1] if known[0] else last
        case "where" if node.args[1] == last:
            return last
        case "cast" | "bitcast" if first.dtype == node.dtype:
            return first
        case "cast" if (
            isinstance(first, Op) and first.name == "cast" and _has_every_value_of(first.dtype, first.args[0].dtype)
        ):
            return cast(first.args[0], node.dtype)
        case "and" | "or" | "min" | "max" if first == last:
            return first
        case "and" | "or" if node.dtype == BOOL and known != [None, None]:
            constant, other = (first, last) if known[0] is not None else (last, first)
            return other if (constant == TRUE) == (node.name == "and") else constant
        case "not" if isinstance(first, Op) and first.name == "not":
            return first.args[0]
        case "not" if isinstance(first, Op) and first.name in _OPPOSITES and not first.args[0].dtype.is_float:
            return Op(BOOL, _OPPOSITES[first.name], first.args)
    return _integer_identity(node, known) if node.dtype.kind == "int" else node


def _integer_identity(node: Op, known: list[Number | None]) -> Expr:
    match node.name, known:
        case ("add" | "sub" | "or" | "shl" | "shr", [_, 0]) | ("mul" | "floordiv", [_, 1]):
            return node.args[0]
        case ("add" | "or", [0, _]) | ("mul", [1, _]):
            return node.args[1]
        case ("mul", [0, _] | [_, 0]) | ("mod", [_, 1]):
            return const(0, node.dtype)
    return node


def _has_every_value_of(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow == BOOL:
        return True
    is_wider = wide.kind == narrow.kind and wide.size > narrow.size and wide.size >= 4
    return is_wider and wide.smallest <= narrow.smallest
