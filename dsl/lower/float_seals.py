"""Keeps floats out of two foldings that change their values.

- ptxas 12.8 to 13.0 takes -0.0 for 0.0 in a choice between it and 1.0 or -1.0. Compilers make such a choice out of
  `-f32(a < b)` and much else, so a choice between two constants is made between their bits, and sealed.
- LLVM computes `f16(a + b)` in f16 if `a` and `b` come from bf16, whose range f16 does not have.
"""

import struct

from dslc.dtypes import BF16, BOOL, F16, F32, F64, I32, I64, DType
from dslc.lower.arithmetic import convert, reinterpret
from dslc.lower.names import Naming
from dslc.lower.rewriting import BodyRewriter
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_BITS = {F32: (I32, "f", "i"), F64: (I64, "d", "q")}  # with the letters that `struct` has for both


def seal_floats(body: Body, naming: Naming) -> Body:
    steps = list(walking.instructions(body))
    from_bools: set[Expr] = set()  # integers that a compiler may find to be a choice between constants
    has_bf16 = False
    for step in steps:
        for node in walk(*walking.operands(step), stop=from_bools.__contains__):
            has_bf16 |= node.dtype == BF16
            if node.dtype == BOOL or (node.dtype.kind == "int" and not from_bools.isdisjoint(node.children)):
                from_bools.add(node)
        if isinstance(step, ir.Let) and step.value in from_bools:
            from_bools.add(step.result)
        has_bf16 |= any(result.dtype == BF16 for result in walking.results(step))

    def sealed(old: Expr, new: Expr) -> Expr:
        match new:
            case Op(name="where", args=(test, Const() as first, Const() as second)) if new.dtype in _BITS:
                return _choice(test, first.value, second.value, new.dtype)
            case Op(name="cast", args=(source,)) if new.dtype in _BITS and source.dtype == BOOL:
                return _choice(source, 1, 0, new.dtype)
            case Op(name="cast", args=(source,)) if new.dtype in _BITS and old.children[0] in from_bools:
                return convert(_seal(convert(source, source.dtype.widened)), new.dtype)
            case Op(name="cast", args=(source,)) if has_bf16 and (source.dtype, new.dtype) == (F32, F16):
                plain = isinstance(source, Op) and source.name == "cast" and source.args[0].dtype == BF16
                return new if plain else convert(reinterpret(_seal(reinterpret(source, I32)), F32), F16)
        return new

    body = (rewrite := BodyRewriter(sealed))(body)
    rewrite.carry_names(naming)
    return body


def _choice(test: Expr, first: float, second: float, dtype: DType) -> Expr:
    integer, as_float, as_integer = _BITS[dtype]
    arms = (const(struct.unpack(as_integer, struct.pack(as_float, value))[0], integer) for value in (first, second))
    return reinterpret(_seal(Op(integer, "where", (test, *arms))), dtype)


def _seal(value: Expr) -> Expr:
    return Op(value.dtype, "seal", (value,))
