"""Types the rows of OPERATIONS: widens their operands, and makes every cast explicit."""

from collections.abc import Sequence
from typing import assert_never

from dslc.check.literals import fold_literals
from dslc.check.mistakes import Mismatch
from dslc.check.values import Literal, Scalar, common_type, constant, convert, float_type, truth
from dslc.dtypes import BOOL, DType
from dslc.operations import IN_LANGUAGE, OPERATIONS, Operation, Typing
from dslc.program import build
from dslc.program.expr import Expr

BY_SYMBOL = {(row.symbol, row.arity): row for row in OPERATIONS.values() if row.symbol}
BY_FUNCTION = {row.name: row for row in IN_LANGUAGE.values() if not row.symbol and row.typing is not Typing.CONVERSION}

_MEANT = {"^": "a power is `**`; ", "&": "conditions join with `and`; ", "|": "conditions join with `or`; "}
_EXPONENT_BITS = 6  # a higher power is no size
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_MULTIPLIED_POWERS = (1, 2, 3, 4)  # of a float: far cheaper than `pow`, and within its error


def apply(operation: Operation, operands: Sequence[Scalar]) -> Scalar:
    if operation.typing in (Typing.BITWISE, Typing.SHIFT):
        _check_integers(operation, operands)
    literals = [operand for operand in operands if isinstance(operand, Literal)]
    if operation.symbol and len(literals) == len(operands):
        return fold_literals(operation, literals)
    if operation.name == "pow":
        return _power(*operands)
    if not any(operand.dtype.is_float for operand in operands):
        # Integers stay integers, as in PyTorch: f32 could not hold them.
        if operation.name in _ROUNDINGS:
            return convert(operands[0], common_type(operands))
        if operation.name == "fma":
            a, b, c = _converted(operands, common_type(operands))
            return build.op("add", build.op("mul", a, b), c)
    return build.op(operation.name, *_typed_operands(operation.typing, operands))


def select(condition: Expr, chosen: Scalar, other: Scalar) -> Expr:
    return build.op("where", *_typed_operands(Typing.SELECT, [condition, chosen, other]))


def pending_power(base: Scalar, exponent: Expr) -> Expr:
    """`base ** exponent`, where the exponent uses compile-time parameters that have no values yet."""
    dtype = common_type([base, exponent])
    if dtype.is_float:
        return _power(base, exponent)
    factor, count, one = convert(base, dtype), convert(exponent, dtype), build.const(1, dtype)
    if constant(base) == 2:
        return build.op("shl", one, count)
    result: Expr = one
    for bit in range(_EXPONENT_BITS):
        is_set = build.op("ne", build.op("and", count, 1 << bit), 0)
        result, factor = build.op("mul", result, build.op("where", is_set, factor, one)), _power_by_squaring(factor, 2)
    return result


def _typed_operands(typing: Typing, operands: Sequence[Scalar]) -> list[Expr]:
    match typing:
        case Typing.NUMERIC | Typing.COMPARISON | Typing.CONVERSION:
            return _converted(operands, common_type(operands))
        case Typing.FLOAT | Typing.PREDICATE:
            return _converted(operands, float_type(operands))
        case Typing.BITWISE:
            on_bools = all(operand.dtype == BOOL for operand in operands)
            return _converted(operands, BOOL if on_bools else common_type(operands))
        case Typing.SHIFT:
            mixed = common_type([side for side in operands if isinstance(side, Expr)][:1])
            return [convert(side, side.dtype.widened if isinstance(side, Expr) else mixed) for side in operands]
        case Typing.SELECT:
            condition, chosen, other = operands
            alike = isinstance(chosen, Expr) and isinstance(other, Expr) and chosen.dtype == other.dtype
            return [truth(condition), *_converted(operands[1:], chosen.dtype if alike else common_type(operands[1:]))]
    assert_never(typing)


def _converted(operands: Sequence[Scalar], dtype: DType) -> list[Expr]:
    return [convert(operand, dtype) for operand in operands]


def _check_integers(operation: Operation, operands: Sequence[Scalar]) -> None:
    for operand in operands:
        if operand.dtype.is_float:
            hint = _MEANT.get(operation.symbol, "") + "`bitcast` gives a float's bits"
            raise Mismatch(f"`{operation.symbol}` takes integers, and an operand is {operand.dtype}", hint)


def _power(base: Scalar, exponent: Scalar) -> Expr:
    dtype = common_type([base, exponent])
    count = constant(exponent)
    if dtype.is_float and count not in _MULTIPLIED_POWERS:
        return build.op("pow", *_converted([base, exponent], dtype))
    if count is None or count < 0:
        hint = "make the base a float, as in `2.0 ** n`, or shift: `1 << n`"
        raise Mismatch("the exponent of an integer must be a compile-time integer of 0 or more", hint)
    convert(exponent, dtype)  # a literal must fit
    return _power_by_squaring(convert(base, dtype), int(count)) if count else build.const(1, dtype)


def _power_by_squaring(factor: Expr, count: int) -> Expr:
    if count == 1:
        return factor
    root = _power_by_squaring(factor, count // 2)
    square = build.op("mul", root, root)
    return build.op("mul", square, factor) if count % 2 else square
