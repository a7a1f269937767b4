"""Prints one element of an expression, in a form that TVM's simplifier cannot change the meaning of.

The simplifier applies algebra to floats, and takes it that integers never overflow. Whatever could tempt it goes
through one of the library's calls, which it does not look into and which cost nothing in CUDA.
"""

import math
import struct
from collections.abc import Callable, Container
from dataclasses import dataclass

from dslc.backends.code import UNARY, Code, call, infix, integer_text, prefix
from dslc.backends.outlining import Call, Routine
from dslc.dtypes import BOOL, F32, I32, DType
from dslc.operations import ESTIMATES, OPERATIONS, Typing
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile.ir import SATURATING, TileSize

_LEAST_NORMAL_F32 = 2.0**-126
_SHORT_POWERS = 16  # of two, whose digits a reader may know
_INDEX_SYMBOLS = {"index_add": "+", "index_sub": "-", "index_mul": "*"}
_INTEGER_CALLS = {"min": "T.min", "max": "T.max", "floordiv": "_div", "udiv": "_div", "mod": "_mod", "umod": "_mod"}
_UNARY_INTEGER_CALLS = {"abs": "_abs", "seal": "_sealed"}
_FLOAT_CALLS = {"fmin": "T.min", "fmax": "T.max"}
MATH_FUNCTIONS = {"abs": "fabs", "fma": "fma", "fmod": "fmod", "sqrt": "sqrt"}
MATH_FUNCTIONS |= {name: operation.libdevice for name, operation in OPERATIONS.items() if operation.libdevice}


@dataclass(frozen=True)
class Number(Code):
    """A constant that needs no type of its own beside an operand that has one."""

    bare: str = ""


@dataclass(frozen=True)
class _Wrapped(Code):
    """The result of unsigned arithmetic, made signed."""

    unsigned: Code | None = None


@dataclass(frozen=True)
class _Guarded(Code):
    """A comparison of floats, which the simplifier cannot turn into its opposite."""

    comparison: Code | None = None


@dataclass(frozen=True)
class _Extreme(Code):
    """A minimum or maximum of floats, which can take more operands."""

    name: str = ""
    operands: tuple[Code, ...] = ()


def bare_test(test: Code) -> Code:
    """For a place where nothing negates it."""
    return test.comparison if isinstance(test, _Guarded) and test.comparison else test


def type_name(dtype: DType) -> str:
    return f"T.{dtype.torch_name}"


def macro_name(routine: Routine) -> str:
    """None of the library's names ends like that of a kernel's own routine."""
    return f"_{routine.name}" if routine.purpose else f"_{routine.name}_of"


def c_call(function: str, result: DType, args: list[Code]) -> Code:
    """Of one of the `preludes`."""
    return call("T.call_extern", type_name(result), f'"{function}"', *args)


def code_of(
    expr: Expr,
    leaf: Callable[[Expr], str],
    scalars: Container[str],
    own: Callable[[Expr, list[Code]], Code | None] | None = None,
) -> Code:
    """`leaf` prints each Value and Position, and `scalars` are the kernel's parameters as it prints them.

    `own` is offered each node with its operands' code, and may spell it another way.
    """
    args = [code_of(arg, leaf, scalars, own) for arg in expr.args] if isinstance(expr, Op) else []
    if own and (code := own(expr, args)):
        return code
    if isinstance(expr, Const):
        return _constant(expr)
    if not isinstance(expr, Op):
        return Code(leaf(expr))
    if isinstance(expr, Call):
        # A macro would give a parameter of the kernel the name of its own.
        hidden = (
            call("_opaque", code) if _is_foldable(arg) or code.text in scalars else code
            for arg, code in zip(expr.args, args, strict=True)
        )
        return call(macro_name(expr.routine), *hidden)
    match expr.name, expr.args[-1].dtype.kind:
        case "cast", _:
            return call("T.cast" if expr.dtype.is_float else "_integer", args[0], type_name(expr.dtype))
        case "bitcast", "int" if isinstance(args[0], Number) and expr.dtype.bits == 64:
            return call("T.reinterpret", call("_signed", args[0]), type_name(expr.dtype))  # or it would be narrowed
        case "bitcast", _:
            return call("T.reinterpret", args[0], type_name(expr.dtype))
        case "e2m1", _:
            return call("_to_e2m1", *args)
        case name, _ if name in SATURATING:
            return c_call(name, expr.dtype, args)
        case "where", "bool":
            return call("T.Select", *args)
        case "where", _:
            return call("_where", *args[:2], _after_a_typed(args[2], expr))
        case "not", "bool":
            return prefix("not", args[0])
        case "xor", "bool":
            return call("T.bitwise_xor", *args)
        case "and" | "or", "bool" if _could_branch(expr):
            return typed_infix(args[0], OPERATIONS[expr.name].symbol, args[1])
        case name, "bool":
            return typed_infix(args[0], name, args[1])
        case _, "float":
            return _on_floats(expr, args)
    return _on_integers(expr, args)


def _could_branch(logic: Op) -> bool:
    """Whether CUDA would branch around the second operand at every point. It does not in a row of plain bounds."""
    nodes = [node for node in walk(logic.args[1]) if isinstance(node, Op)]
    return any(logic.name == "or" or node.name == "seal" or node.args[0].dtype.is_float for node in nodes)


def untyped(code: Code) -> Code:
    return Code(code.bare, UNARY) if isinstance(code, Number) else code


def _after_a_typed(operand: Code, result: Expr) -> Code:
    """TileLang takes Python's numbers to have 32 bits."""
    return untyped(operand) if result.dtype in (F32, I32) else operand


def typed_infix(left: Code, symbol: str, right: Code) -> Code:
    return infix(left if isinstance(right, Number) else untyped(left), symbol, untyped(right))


def _constant(constant: Const) -> Code:
    dtype, value = constant.dtype, constant.value
    typed = f"{type_name(dtype)}({value!r})"
    if dtype == BOOL:
        return Code(typed)
    if dtype.kind == "int":
        digits = integer_text(int(value))
        typed = f"{type_name(dtype)}({digits})"
        # The simplifier's own arithmetic overflows on large constants, and C gives the lowest int a wider type.
        if abs(value) > 1 << (dtype.bits - 2):
            return call("_signed", typed)
        return Number(typed, bare=digits) if abs(value) <= I32.largest else Code(typed)
    if math.isinf(value):
        return Code(f"{'-' * (value < 0)}T.infinity({type_name(dtype)})", UNARY)
    if math.isnan(value) or (value == 0 and math.copysign(1, value) < 0):
        bits = int.from_bytes(struct.pack(">f" if dtype == F32 else ">d", value), signed=True)
        return Code(f"T.reinterpret(T.int{dtype.bits}({bits:#x}), {type_name(dtype)})")
    if dtype != F32:
        return Code(typed if abs(value) <= F32.largest else f'T.FloatImm("float64", {value!r})')
    if abs(value) == F32.largest:
        return Code(f"{'-' * (value < 0)}T.max_value(T.float32)", UNARY)
    mantissa, exponent = math.frexp(value)
    if abs(mantissa) == 0.5 and abs(exponent) > _SHORT_POWERS:
        power = f"{2 * mantissa * 2}**{exponent - 1}"
        return Number(f"T.float32({power})", bare=power)
    if 0 < abs(value) < _LEAST_NORMAL_F32:  # CUDA refuses a subnormal that it would have to round
        return Number(typed, bare=repr(value))
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    shortest = next(near for near in rounded if abs(near) <= F32.largest and F32.convert(near) == value)
    return Number(f"T.float32({shortest!r})", bare=repr(shortest))


def _unsigned(code: Code) -> Code:
    return code.unsigned if isinstance(code, _Wrapped) and code.unsigned else call("_unsigned", code)


def _wrapped(unsigned: Code) -> Code:
    return _Wrapped(call("_signed", unsigned).text, unsigned=unsigned)


def _on_integers(expr: Op, args: list[Code]) -> Code:
    name, last = expr.name, expr.args[-1]
    if name in _INDEX_SYMBOLS:
        return typed_infix(args[0], _INDEX_SYMBOLS[name], args[1])
    if name in _UNARY_INTEGER_CALLS:
        return call(_UNARY_INTEGER_CALLS[name], args[0])
    if name in _INTEGER_CALLS:
        return call(_INTEGER_CALLS[name], args[0], untyped(args[1]))
    symbol = OPERATIONS[name].symbol
    match name:
        case "add" | "sub" | "mul" | "shl":
            number = int(last.value) if isinstance(last, Const) and not isinstance(last, TileSize) else 0
            other = Code(integer_text(number)) if 0 < number <= I32.largest else _unsigned(args[1])
            return _wrapped(infix(_unsigned(args[0]), symbol, other))
        case "neg":
            return _wrapped(infix(prefix("~", _unsigned(args[0])), "+", Code("1")))
        case "not":
            return prefix(symbol, args[0])
        case "xor" | "and" if type(last) is Const and 0 < last.value <= I32.largest:  # no arithmetic can overflow
            return infix(args[0], symbol, Code(integer_text(int(last.value))))
    return typed_infix(args[0], symbol, args[1])


def _on_floats(expr: Op, args: list[Code]) -> Code:
    if expr.name in MATH_FUNCTIONS:
        return call("_math", f'"{MATH_FUNCTIONS[expr.name]}"', *args)
    if expr.name in ("min", "max") and expr.dtype != F32:
        return c_call(f"{expr.name}_nan_{expr.dtype}", expr.dtype, args)
    if expr.name in ("min", "max"):
        first = args[0]
        earlier = first.operands if isinstance(first, _Extreme) and first.name == expr.name else (first,)
        operands = (*earlier, _after_a_typed(args[1], expr))
        return _Extreme(call(f"_{expr.name}", *operands).text, name=expr.name, operands=operands)
    if expr.name in _FLOAT_CALLS:
        return call(_FLOAT_CALLS[expr.name], *args)
    if expr.name in ESTIMATES:
        return c_call(expr.name, expr.dtype, args)
    if expr.name == "isnan":
        return call("_ieee", typed_infix(call("_opaque", args[0]), "!=", args[0]))
    operation = OPERATIONS[expr.name]
    hidden = [needs_hiding(expr, arg) for arg in expr.args]
    args = [call("_opaque", text) if hide else text for text, hide in zip(args, hidden, strict=True)]
    if expr.name == "neg":
        return prefix("-", args[0])
    result = typed_infix(args[0], operation.symbol, args[1])
    return _Guarded(call("_ieee", result).text, comparison=result) if operation.typing is Typing.COMPARISON else result


def needs_hiding(expr: Op, operand: Expr) -> bool:
    """Whether the simplifier could apply algebra to an operation on floats, if it saw this operand."""
    return _could_fold(expr, operand) or _could_cancel(expr)


def _is_foldable(argument: Expr) -> bool:
    """In whatever a macro does with it. No identity applies to more constants than a product's."""
    return argument.dtype.is_float and _could_fold(Op(argument.dtype, "mul", (argument, argument)), argument)


def _could_fold(expr: Op, operand: Expr) -> bool:
    """Whether an operand is, or could be simplified to, a constant that an identity applies to."""
    match operand:
        case Const(value=0):
            return expr.dtype != BOOL
        case Const(value=1 | -1):
            return expr.name == "mul" or (expr.name == "div" and operand == expr.args[1])
        case Op(name="cast", args=[Op(name="seal")]):
            return False
        case Op(name="cast", args=[source]):
            return not source.dtype.is_float or isinstance(source, Const | Op)
    return False


def _could_cancel(expr: Op) -> bool:
    """Whether the simplifier could match a part of one operand with the other, or compute it all in doubles."""
    first, last = expr.args[0], expr.args[-1]
    if isinstance(first, Const) and isinstance(last, Const):
        return True
    if expr.name != "sub" and OPERATIONS[expr.name].typing is not Typing.COMPARISON:
        return False
    pairs = ((first, last), (last, first))
    return first == last or any(isinstance(a, Op) and a.name == "add" and b in a.args for a, b in pairs)
