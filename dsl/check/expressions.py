"""Evaluates an expression of the syntax tree to a typed value."""

from typing import assert_never

from dslc.check.calls import call
from dslc.check.context import Binding, Context, Storage, failed_name
from dslc.check.library import Table
from dslc.check.literals import NAMED_LITERALS
from dslc.check.lookup import find_tensor, missing_name
from dslc.check.mistakes import Excess, Mistake
from dslc.check.operators import BY_SYMBOL, apply, pending_power
from dslc.check.reads import read
from dslc.check.values import Literal, Scalar, Value, constant, convert, truth
from dslc.dtypes import BOOL, BY_NAME, DType
from dslc.program import build
from dslc.program.expr import TRUE, Expr
from dslc.syntax import limits, tree


def evaluate(node: tree.Expression, context: Context) -> Value:
    state = context.state
    state.depth += 1
    state.inlined_steps += context.inlining
    try:
        if state.inlined_steps > limits.INLINED_STEPS:
            message = f"inlining makes more than the limit of {limits.INLINED_STEPS:,} operations"
            raise Excess(message, "a reduction or a scan repeats work without copying it")
        _check_depth(state.depth)
        value = _evaluate(node, context)
        _check_depth(value.depth if isinstance(value, Expr) else 0)
        return value
    except Mistake as mistake:
        mistake.span = mistake.span or node.span
        raise
    finally:
        state.depth -= 1


def _check_depth(depth: int) -> None:
    if depth > limits.VALUE_DEPTH:
        message = f"this value is a chain of more than the limit of {limits.VALUE_DEPTH:,} operations"
        raise Excess(message, "store a part of it in a temporary")


def _evaluate(node: tree.Expression, context: Context) -> Value:
    match node:
        case tree.Number(value=bool(value)):
            return build.const(value, BOOL)
        case tree.Number():
            return Literal(node.value, node.hexadecimal)
        case tree.Name():
            return _name(node, context)
        case tree.Operator(symbol="and" | "or"):
            return _lazy(node, context)
        case tree.Operator():
            return _operator(node, context)
        case tree.Comparison():
            return _comparison(node, context)
        case tree.Presence():
            return build.const(find_tensor(node.tensor, context).absent != node.present, BOOL)
        case tree.Tuple():
            return tuple([context.scalar(item) for item in node.items])
        case tree.Element():
            return read(node, context)
        case tree.Call():
            return call(node, context)
    assert_never(node)


def _name(node: tree.Name, context: Context) -> Value:
    binding = context.scope.get(node.name)
    if binding is None and node.name in context.library.constants:
        value = context.library.constants[node.name]
        binding = Binding(context.state.storage_of(value) if isinstance(value, Table) else value, node.span)
    meaning = binding.meaning if binding else NAMED_LITERALS.get(node.name) or BY_NAME.get(node.name)
    if meaning is None:
        raise failed_name(node) if binding else missing_name(node, context)
    if isinstance(meaning, DType):
        raise Mistake(f"`{node.name}` is a dtype, not a value", f"a cast is `{node.name}(value)`")
    if isinstance(meaning, Storage):
        return read(tree.Element(node, (), span=node.span), context)
    return meaning


def _operator(node: tree.Operator, context: Context) -> Scalar:
    _check_not_comment(node, context)
    operands = [context.scalar(operand) for operand in node.operands]
    match node.symbol, operands:
        case "not", [operand]:
            return build.op("not", truth(operand))
        case "+", [operand]:
            return operand if isinstance(operand, Literal) else convert(operand, operand.dtype.widened)
        case "**", [base, Expr() as exponent] if constant(exponent) is None and context.is_compile_time(exponent):
            return pending_power(base, exponent)
    return apply(BY_SYMBOL[node.symbol, len(operands)], operands)


def _check_not_comment(node: tree.Operator, context: Context) -> None:
    word = node.operands[-1]
    if node.symbol == "//" and isinstance(word, tree.Name) and word.name not in context.scope:
        mistake = missing_name(word, context)
        mistake.hint = mistake.hint or "`//` is floor division; a comment starts with `#`"
        if word.name not in NAMED_LITERALS and word.name not in context.library.constants:
            raise mistake


def _lazy(node: tree.Operator, context: Context) -> Expr:
    """`and` and `or`, whose right side is read only where the left one does not decide."""
    left = context.condition(node.operands[0])
    undecided = left if node.symbol == "and" else build.op("not", left)
    right = context.under(undecided, node.operands[0]).unless_left_out(node.operands[1])
    return left if right is None else build.op(node.symbol, left, truth(right))


def _comparison(node: tree.Comparison, context: Context) -> Expr:
    result: Expr = TRUE
    left = context.scalar(node.operands[0])
    for position, symbol in enumerate(node.symbols):
        right = context.scalar(node.operands[position + 1])
        link = truth(apply(BY_SYMBOL[symbol, 2], [left, right]))
        result, left = build.op("and", result, link), right
        if position + 1 < len(node.symbols):
            context = context.under(link, *node.operands[position : position + 2])
    return result
