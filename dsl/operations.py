"""The one table of scalar operations. It drives typing, the reference, lowering and both printers."""

from dataclasses import dataclass
from enum import Enum, auto


class Typing(Enum):
    """The types of an operation's operands in a Program, where every cast is explicit."""

    NUMERIC = auto()  # one of i32, i64, f32, f64 throughout, the result too
    FLOAT = auto()  # f32 or f64 throughout
    BITWISE = auto()  # bool, i32 or i64 throughout
    SHIFT = auto()  # each operand i32 or i64; the result has the left one's type
    COMPARISON = auto()  # as NUMERIC, but the result is bool
    PREDICATE = auto()  # as FLOAT, but the result is bool
    SELECT = auto()  # a bool, then two operands of the result's type, which may be any
    CONVERSION = auto()  # any type to any other


@dataclass(frozen=True)
class Operation:
    name: str
    arity: int
    typing: Typing
    symbol: str = ""  # the operator that spells it; without one it is called by name
    torch: str = ""  # the torch function with the same meaning, if there is one
    libdevice: str = ""  # the function of CUDA's math library with the same meaning, by its f64 name
    ptx: str = ""  # for an estimate that only the compiler itself uses: the instruction, in f32
    exact: bool = True  # gives the same bits on every backend
    cost: int = 1  # roughly, instructions in f32


def _library(name: str, cost: int, *, arity: int = 1, exact: bool = False, libdevice: str = "") -> Operation:
    return Operation(name, arity, Typing.FLOAT, torch=name, libdevice=libdevice or name, exact=exact, cost=cost)


def _estimate(name: str, torch: str, instruction: str) -> Operation:
    """Good to about one unit in the last place. A subnormal operand or result counts as 0."""
    return Operation(f"rough_{name}", 1, Typing.FLOAT, torch=torch, ptx=f"{instruction}.approx.ftz.f32", exact=False)


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("add", 2, Typing.NUMERIC, "+", "add"),
        Operation("sub", 2, Typing.NUMERIC, "-", "sub"),
        Operation("mul", 2, Typing.NUMERIC, "*", "mul"),
        Operation("neg", 1, Typing.NUMERIC, "-", "neg"),
        Operation("div", 2, Typing.FLOAT, "/", "div", cost=10),
        Operation("floordiv", 2, Typing.NUMERIC, "//", cost=10),
        Operation("mod", 2, Typing.NUMERIC, "%", cost=10),
        Operation("pow", 2, Typing.FLOAT, "**", "pow", "pow", exact=False, cost=60),
        Operation("and", 2, Typing.BITWISE, "&", "bitwise_and"),
        Operation("or", 2, Typing.BITWISE, "|", "bitwise_or"),
        Operation("xor", 2, Typing.BITWISE, "^", "bitwise_xor"),
        Operation("not", 1, Typing.BITWISE, "~", "bitwise_not"),
        Operation("shl", 2, Typing.SHIFT, "<<"),
        Operation("shr", 2, Typing.SHIFT, ">>"),
        Operation("lt", 2, Typing.COMPARISON, "<", "lt"),
        Operation("le", 2, Typing.COMPARISON, "<=", "le"),
        Operation("gt", 2, Typing.COMPARISON, ">", "gt"),
        Operation("ge", 2, Typing.COMPARISON, ">=", "ge"),
        Operation("eq", 2, Typing.COMPARISON, "==", "eq"),
        Operation("ne", 2, Typing.COMPARISON, "!=", "ne"),
        Operation("abs", 1, Typing.NUMERIC, torch="abs"),
        Operation("min", 2, Typing.NUMERIC, torch="minimum"),
        Operation("max", 2, Typing.NUMERIC, torch="maximum"),
        Operation("where", 3, Typing.SELECT),
        Operation("fma", 3, Typing.FLOAT),
        Operation("sqrt", 1, Typing.FLOAT, torch="sqrt", cost=10),
        Operation("sigmoid", 1, Typing.FLOAT, torch="sigmoid", exact=False, cost=20),
        Operation("isnan", 1, Typing.PREDICATE, torch="isnan"),
        Operation("isinf", 1, Typing.PREDICATE, torch="isinf"),
        Operation("cast", 1, Typing.CONVERSION),
        Operation("bitcast", 1, Typing.CONVERSION, cost=0),
        _library("floor", 1, exact=True),
        _library("ceil", 1, exact=True),
        _library("trunc", 1, exact=True),
        _library("round", 1, exact=True, libdevice="rint"),
        _library("rsqrt", 4),
        _library("exp", 8),
        _library("exp2", 4),
        _library("expm1", 20),
        _library("log", 20),
        _library("log2", 20),
        _library("log1p", 25),
        _library("sin", 30),
        _library("cos", 30),
        _library("tan", 40),
        _library("atan2", 40, arity=2),
        _library("tanh", 20),
        _library("erf", 25),
        _estimate("inverse", "reciprocal", "rcp"),
        _estimate("rsqrt", "rsqrt", "rsqrt"),
        _estimate("exp2", "exp2", "ex2"),
    )
}
ESTIMATES = {name: row for name, row in OPERATIONS.items() if row.ptx}
IN_LANGUAGE = {name: row for name, row in OPERATIONS.items() if not row.ptx}

# A float sum, product or mean of at most this many compile-time points runs in source order.
ORDERED_POINTS = 25
