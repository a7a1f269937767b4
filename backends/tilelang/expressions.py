"""Prints one element of an expression, in a form that TVM's simplifier cannot change the meaning of.

The simplifier applies algebra to floats, and takes it that integers never overflow. Whatever could tempt it goes through
one of the library's calls, which it does not look into and which cost nothing in CUDA.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto

from dslc.dtypes import BOOL, F32, I32, DType
from dslc.operations import OPERATIONS, Typing
from dslc.program.expr import Const, Expr, Op


class _Level(IntEnum):
    """How tightly Python binds an expression."""

    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_AND = auto()
    SHIFT = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()
    ATOM = auto()


_LEVELS = {
    "or": _Level.OR,
    "and": _Level.AND,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _Level.COMPARISON),
    "|": _Level.BIT_OR,
    "^": _Level.BIT_XOR,
    "&": _Level.BIT_AND,
    **dict.fromkeys(["<<", ">>"], _Level.SHIFT),
    **dict.fromkeys(["+", "-"], _Level.SUM),
    **dict.fromkeys(["*", "/"], _Level.PRODUCT),
}
_LEAST_NORMAL_F32 = 2.0**-126
_LOGICAL = {"and": "and", "or": "or", "xor": "!="}
_INDEX_SYMBOLS = {"index_add": "+", "index_sub": "-", "index_mul": "*"}
_INTEGER_CALLS = {"min": "T.min", "max": "T.max", "floordiv": "T.truncdiv", "mod": "T.truncmod"}
_UNSIGNED_CALLS = {"udiv": "T.truncdiv", "umod": "T.truncmod"}
_FLOAT_CALLS = {"min": "_min", "max": "_max"}
MATH_FUNCTIONS = {"abs": "fabs", "fma": "fma", "fmod": "fmod", "sqrt": "sqrt"}
MATH_FUNCTIONS |= {name: operation.libdevice for name, operation in OPERATIONS.items() if operation.libdevice}


@dataclass(frozen=True)
class _Text:
    code: str
    level: _Level = _Level.ATOM
    bare: str = ""  # how a constant is spelled beside an operand that gives it its type

    def within(self, level: int) -> str:
        return self.code if self.level >= level else f"({self.code})"


def type_name(dtype: DType) -> str:
    return f"T.{dtype.torch_name}"


def show(expr: Expr, leaf: Callable[[Expr], str]) -> str:
    """`leaf` prints each Value and Position."""
    return _show(expr, leaf).code


def show_untyped(expr: Expr, leaf: Callable[[Expr], str]) -> str:
    """As `show`, for a place that gives a constant its type."""
    text = _show(expr, leaf)
    return text.bare or text.code


def _show(expr: Expr, leaf: Callable[[Expr], str]) -> _Text:
    if isinstance(expr, Const):
        return _constant(expr)
    if not isinstance(expr, Op):
        return _Text(leaf(expr))
    args = [_show(arg, leaf) for arg in expr.args]
    match expr.name, expr.args[-1].dtype.kind:
        case "cast", _:
            return _call("T.cast" if expr.dtype.is_float else "_integer", args[0], _Text(type_name(expr.dtype)))
        case "bitcast", _:
            return _call("T.reinterpret", args[0], _Text(type_name(expr.dtype)))
        case "where", _:
            return _call("T.Select", *args)
        case "not", "bool":
            return _Text(f"not {args[0].within(_Level.NOT)}", _Level.NOT)
        case name, "bool":
            return _infix(args[0], _LOGICAL[name], args[1])
        case _, "float":
            return _on_floats(expr, args)
    return _on_integers(expr.name, args)


def _call(function: str, *args: _Text) -> _Text:
    return _Text(f"{function}({', '.join(arg.code for arg in args)})")


def _prefix(symbol: str, operand: _Text) -> _Text:
    return _Text(symbol + operand.within(_Level.ATOM), _Level.UNARY)


def _infix(left: _Text, symbol: str, right: _Text) -> _Text:
    level = _LEVELS[symbol]
    first = left.bare if left.bare and not right.bare else left.within(level + (level == _Level.COMPARISON))
    return _Text(f"{first} {symbol} {right.bare or right.within(level + 1)}", level)


def _constant(constant: Const) -> _Text:
    dtype, value = constant.dtype, constant.value
    typed = f"{type_name(dtype)}({value!r})"
    if dtype == BOOL:
        return _Text(typed)
    if dtype.kind == "int":
        # The simplifier's own arithmetic overflows on large constants, and C gives the lowest int a wider type.
        is_small = abs(value) <= 1 << (dtype.bits - 2)
        bare = repr(value) if abs(value) <= I32.largest else ""
        return _Text(typed, bare=bare) if is_small else _Text(f"_signed({typed})")
    if math.isinf(value):
        return _Text(f"{'-' * (value < 0)}T.infinity({type_name(dtype)})", _Level.UNARY)
    if math.isnan(value) or (value == 0 and math.copysign(1, value) < 0):
        bits = int.from_bytes(struct.pack(">f" if dtype == F32 else ">d", value), signed=True)
        return _Text(f"T.reinterpret(T.int{dtype.bits}({bits:#x}), {type_name(dtype)})")
    if dtype != F32:
        return _Text(typed if abs(value) <= F32.largest else f'T.FloatImm("float64", {value!r})')
    if 0 < abs(value) < _LEAST_NORMAL_F32:  # CUDA refuses a subnormal that it would have to round
        return _Text(typed, bare=repr(value))
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    shortest = next(near for near in rounded if abs(near) <= F32.largest and F32.convert(near) == value)
    return _Text(f"T.float32({shortest!r})", bare=repr(shortest))


def _on_integers(name: str, args: list[_Text]) -> _Text:
    unsigned = [_call("_unsigned", arg) for arg in args]
    if name in _INDEX_SYMBOLS:
        return _infix(args[0], _INDEX_SYMBOLS[name], args[1])
    if name in _INTEGER_CALLS:
        return _call(_INTEGER_CALLS[name], args[0], _Text(args[1].bare or args[1].code))
    if name in _UNSIGNED_CALLS:
        return _call("_signed", _call(_UNSIGNED_CALLS[name], *unsigned))
    symbol = OPERATIONS[name].symbol
    match name:
        case "add" | "sub" | "mul" | "shl":
            return _call("_signed", _infix(unsigned[0], symbol, unsigned[1]))
        case "neg":
            return _call("_signed", _infix(_prefix("~", unsigned[0]), "+", _Text("1")))
        case "abs":
            return _call("T.max", args[0], _on_integers("neg", args))
        case "not":
            return _prefix(symbol, args[0])
    return _infix(args[0], symbol, args[1])


def _on_floats(expr: Op, args: list[_Text]) -> _Text:
    if expr.name in MATH_FUNCTIONS:
        return _call("_math", _Text(f'"{MATH_FUNCTIONS[expr.name]}"'), *args)
    if expr.name in _FLOAT_CALLS:
        return _call(_FLOAT_CALLS[expr.name], *args)
    if expr.name == "isnan":
        return _call("_ieee", _infix(_call("_opaque", args[0]), "!=", args[0]))
    operation = OPERATIONS[expr.name]
    hidden = [_could_fold(arg) or _could_cancel(expr) for arg in expr.args]
    args = [_call("_opaque", text) if hide else text for text, hide in zip(args, hidden, strict=True)]
    if expr.name == "neg":
        return _prefix("-", args[0])
    result = _infix(args[0], operation.symbol, args[1])
    return _call("_ieee", result) if operation.typing is Typing.COMPARISON else result


def _could_fold(operand: Expr) -> bool:
    """Whether an operand is, or could be simplified to, a constant that an identity applies to."""
    match operand:
        case Const(value=value):
            return value in (0, 1)
        case Op(name="cast", args=[source]):
            return not source.dtype.is_float or isinstance(source, Const | Op)
    return isinstance(operand, Op) and operand.name == "where"


def _could_cancel(expr: Op) -> bool:
    """Whether the simplifier could match a part of one operand with the other, or compute it all in doubles."""
    first, last = expr.args[0], expr.args[-1]
    if isinstance(first, Const) and isinstance(last, Const):
        return True
    if expr.name != "sub" and OPERATIONS[expr.name].typing is not Typing.COMPARISON:
        return False
    pairs = ((first, last), (last, first))
    return first == last or any(isinstance(a, Op) and a.name == "add" and b in a.args for a, b in pairs)
