"""A maximum pads its row with -inf. A sum of exponentials that reads the padded row needs no mask of its own."""

import math
from dataclasses import replace

from dslc.backends.tidying import definitions_of, rewritten
from dslc.dtypes import F32
from dslc.lower.names import Names, names_in
from dslc.program.expr import Const, Expr, Op, rewriter
from dslc.tile import ir


def with_shared_padding(kernel: ir.Kernel) -> ir.Kernel:
    for at, step in reversed(list(enumerate(kernel.body))):
        match step:
            case ir.TileReduce(values=(Op(name="where", args=(_, ir.Value() as row, Const(value=pad))) as padded,)):
                if pad == -math.inf and row.dtype == F32:
                    kernel = _reading_padded(kernel, at, padded, row)
    return kernel


def _reading_padded(kernel: ir.Kernel, at: int, padded: Op, row: ir.Value) -> ir.Kernel:
    """`padded` gets a line before the reduction at this place, if a later sum can read it."""
    definitions = definitions_of(kernel)
    named = ir.Value(F32, Names(names_in(kernel)).new(f"{row.name}_padded"), kernel.axes_of(padded))

    def rule(node: Expr) -> Expr:
        match node:
            case Op(name="where", args=(mask, Op(name="rough_exp2", args=(power,)) as term, Const(value=0) as zero)):
                match power:
                    case Op(name="mul", args=(Op(name="sub", args=(value, shift)), Const(value=rate))):
                        is_alike = (mask, value) == padded.args[:2] and math.copysign(1, zero.value) > 0
                        if is_alike and rate > 0 and _is_finite(definitions.get(shift, shift)):
                            return rewriter(lambda part: part, {row: named})(term)
        return node

    reduce, rest = kernel.body[at], replace(kernel, body=kernel.body[at + 1 :])
    assert isinstance(reduce, ir.TileReduce)
    if (later := rewritten(rest, rewriter(rule)).body) == rest.body:
        return kernel
    return replace(kernel, body=(*kernel.body[:at], ir.Let(named, padded), replace(reduce, values=(named,)), *later))


def _is_finite(value: Expr) -> bool:
    match value:
        case Op(name="where", args=(Op(name="lt", args=(Op(name="abs", args=(tested,)), _)), chosen, Const(value=0))):
            return tested == chosen
    return False
