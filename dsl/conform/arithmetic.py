"""The scalar operations on Bounds.

An operation is computed by the reference at the corners of its operands' bounds, which gives one value from exact
operands. Where it may not be monotonic between the corners, any result is allowed.
"""

import itertools
import math
from functools import reduce

import torch
from torch import Tensor

from dslc.conform.bounds import Bounds, epsilon, hull, least_normal
from dslc.dtypes import F64, DType
from dslc.operations import OPERATIONS
from dslc.reference.elementwise import apply, cast

# What an inexact function may be off by, in units of `epsilon` times its result.
FUNCTION_ULPS = 8

# On floats, these are monotonic in each operand on either side of the points that `_candidates` adds.
_MONOTONIC = {
    *("add", "sub", "neg", "abs", "min", "max", "lt", "le", "gt", "ge", "isnan", "isinf", "cast"),
    *("floor", "ceil", "trunc", "round", "sqrt", "rsqrt", "sigmoid", "tanh", "erf"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "erfc", "atan", "sinh", "cosh"),
}
_NOWHERE = torch.tensor(False)


def operate(name: str, dtype: DType, *args: Bounds) -> Bounds:
    if name == "where":
        condition, chosen, other = args
        result = chosen.unless(condition.hi == 0, other)
        return result.unless(condition.spread, hull(chosen, other)) if condition.spread.any() else result
    result = _corners(name, dtype, args)
    spread = reduce(torch.logical_or, [arg.spread for arg in args])
    if spread.any():
        rule = _float_gaps if args[0].dtype.is_float else _integer_gaps
        result = rule(name, result, spread, *args)
    if not OPERATIONS[name].exact:
        return _approximate(name, result)
    if name in ("min", "max") and dtype.is_float:
        both = hull(*args)
        return result.with_both_zeros(args[0].has_zero & args[1].has_zero & both.lo.signbit() & ~both.hi.signbit())
    return result.lost(args[0].nan) if name == "bitcast" else result  # a NaN's payload is free


def _corners(name: str, dtype: DType, args: tuple[Bounds, ...]) -> Bounds:
    exact = OPERATIONS[name].exact
    candidates = [
        [cast(value, arg.dtype if exact else F64) for value in _candidates(arg, name, len(args) == 1)] for arg in args
    ]
    return hull(*[Bounds.of(apply(name, dtype, *corner), dtype) for corner in itertools.product(*candidates)])


def _candidates(arg: Bounds, name: str, alone: bool) -> list[Tensor]:
    found = [arg.lo]
    if arg.spread.any():
        found.append(arg.hi)
        turning_points = [-1.0] if name == "log1p" else [-0.0, 0.0] if arg.dtype.is_float else [0]
        for point in turning_points if alone else []:
            value = Bounds.of(point, arg.dtype).lo
            if (reached := arg.allows(value)).any():
                found.append(torch.where(reached, value, arg.lo))
    if (arg.nan & ~arg.only_nan).any():
        found.append(torch.where(arg.nan, math.nan, arg.lo))
    return found


def _approximate(name: str, exact: Bounds) -> Bounds:
    """Around a function's value in f64. The sign stays, and so do 0 and infinity."""
    relative = FUNCTION_ULPS * epsilon(exact.dtype)
    # A sigmoid is 0 as soon as the exponential in it overflows.
    absolute = least_normal(exact.dtype) * (1 if name == "sigmoid" else relative)
    if name == "lgamma":  # near its zeros, the library's error is not relative
        margin = (exact.magnitude.nan_to_num(0, 0, 0) + 1) * 2 * relative
        return Bounds.around(exact.dtype, exact.lo - margin, exact.hi + margin, exact.nan)

    def moved(end: Tensor, up: bool) -> Tensor:
        outward = torch.where(end.signbit() != up, 1.0, -1.0).double()
        size = (end.abs() * (1 + outward * relative) + outward * absolute).clamp(min=0)
        return torch.where(end == 0, end, size.copysign(end))

    return Bounds.around(exact.dtype, moved(exact.lo, up=False), moved(exact.hi, up=True), exact.nan)


def _infinite(arg: Bounds) -> Tensor:
    return arg.magnitude.isinf()


def _singular(arg: Bounds) -> Tensor:
    """Where the bounds run through a point at which products and quotients change their nature."""
    return (arg.lo < arg.hi) & (arg.has_zero | _infinite(arg))


def _crosses_sign(arg: Bounds) -> Tensor:
    return arg.lo.signbit() != arg.hi.signbit()


def _float_gaps(name: str, result: Bounds, spread: Tensor, *args: Bounds) -> Bounds:
    """Adds what lies between the corners."""
    a, b = args[0], args[min(1, len(args) - 1)]
    match name:
        case "mul" | "fma":
            unsafe = (_singular(a) | _singular(b)) & (_infinite(a) | _infinite(b))
        case "div":
            unsafe = _singular(b) | (_singular(a) & (b.has_zero | _infinite(b)))
        case "floordiv" | "mod":
            quotient = _corners("floordiv", a.dtype, args)
            steady = (quotient.magnitude < 2**20) & ~quotient.nan & ~_singular(b)
            unsafe = ~steady | (quotient.spread if name == "mod" else _NOWHERE)
        case "pow":
            # NaN ** 0 and 1 ** NaN are 1.
            return result.lost(spread & (a.nan | b.nan | (a.lo.signbit() & (b.spread | _singular(a)))))
        case "atan2":
            unsafe = _singular(a)
        case "sin" | "cos":
            bulge = torch.where(spread, (a.hi - a.lo) ** 2 / 8, 0)
            lo, hi = (
                torch.where(spread, result.lo - bulge, result.lo),
                torch.where(spread, result.hi + bulge, result.hi),
            )
            return Bounds(result.dtype, lo.clamp(min=-1), hi.clamp(max=1), result.nan).lost(spread & _infinite(a))
        case _:
            unsafe = _any_gaps(name, result, a, b, monotonic=name in _MONOTONIC)
    return result.lost(unsafe & spread & ~(a.only_nan | b.only_nan))


def _integer_gaps(name: str, result: Bounds, spread: Tensor, *args: Bounds) -> Bounds:
    a, b = args[0], args[-1]
    match name:
        case _ if a.dtype.kind == "bool":
            return result
        case "add" | "sub" | "mul" | "neg" | "abs":
            reach = a.magnitude * b.magnitude if name == "mul" else a.magnitude + b.magnitude
            unsafe = reach >= a.dtype.largest / 2
        case "floordiv" | "mod":
            unsafe = (b.spread & b.has_zero) | (a.lo == a.dtype.smallest)
            if name == "mod":
                wraps = unsafe | _corners("floordiv", a.dtype, args).spread
                return result.unless(wraps & spread, hull(b, Bounds.of(0, b.dtype)))
        case "shl":
            unsafe = b.spread | (a.magnitude * 2.0 ** b.lo.double() >= a.dtype.largest / 2)
        case "shr":
            unsafe = b.spread
        case "and" | "or" | "xor":
            unknown = (a.lo ^ a.hi) | (b.lo ^ b.hi)
            for shift in (1, 2, 4, 8, 16, 32):
                unknown = unknown | unknown >> shift
            result, unsafe = Bounds(a.dtype, result.lo & ~unknown, result.hi | unknown, result.nan), unknown < 0
        case "cast" if result.dtype.kind == "int":
            unsafe = (a.lo < result.dtype.smallest) | (a.hi > result.dtype.largest)
        case _:
            unsafe = _any_gaps(name, result, a, b, monotonic=name in _MONOTONIC or name == "not")
    return result.lost(unsafe & spread)


def _any_gaps(name: str, result: Bounds, a: Bounds, b: Bounds, monotonic: bool) -> Tensor:
    match name:
        case "eq" | "ne":
            return (a.lo <= b.hi) & (b.lo <= a.hi) & ((a.lo != a.hi) | (b.lo != b.hi))
        case "bitcast":
            return _crosses_sign(a) | _crosses_sign(result) | result.nan
    return torch.tensor(not monotonic)
