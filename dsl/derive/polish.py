"""Rewrites a derived Program for its reader. The values stay the same, to the bit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dslc.program.build import const
from dslc.program.expr import Const, Expr, Index, Op, Reduce, rewriter
from dslc.program.ir import Program, Statement

# Only a text has this operation. It is a `fn` there.
UNLESS_ZERO = "unless_zero"
UNLESS_ZERO_TEXT = f"""# What comes from a gradient of 0 is 0, even if a derivative on the way is not finite.
fn {UNLESS_ZERO}(value, source) = where(isnan(value) and source == 0, 0, value)"""


def polished(program: Program) -> Program:
    indices, rewrite = _SharedIndices(), rewriter(_shorter)
    return replace(program, statements=tuple(indices.renamed(store).map(rewrite) for store in program.statements))


def _shorter(node: Expr) -> Expr:
    match node:
        case Op(name="add", args=(first, second)) if positive := _without_sign(second):
            return Op(node.dtype, "sub", (first, positive))
        case Op(name="mul", args=(value, Const(value=-1))) if not node.dtype.is_float:
            return Op(node.dtype, "neg", (value,))
        case Op(
            name="where",
            args=(
                Op(name="and", args=(Op(name="isnan", args=(tested,)), Op(name="eq", args=(source, zero)))),
                fill,
                value,
            ),
        ) if value == tested and zero == const(0, zero.dtype) and fill == const(0, fill.dtype) and node.dtype.size >= 4:
            return Op(node.dtype, UNLESS_ZERO, (value, source))
    return node


def _without_sign(term: Expr) -> Expr | None:
    """The negation of a term that is spelled with a minus in front."""
    match term:
        case Const(value=number) if number < 0 and (term.dtype.is_float or number > term.dtype.smallest):
            return const(-number, term.dtype)
        case Op(name="neg", args=(value,)):
            return value
        case Op(name="mul" | "div", args=(first, second)) if term.dtype.is_float and (positive := _without_sign(first)):
            return Op(term.dtype, term.name, (positive, second))
    return None


class _SharedIndices:
    """Statements take the same index for one name and range, so that a value which several need is one expression."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str, Expr, Expr], list[Index]] = defaultdict(list)
        self._done: dict[tuple[Expr, frozenset[tuple[Index, Index]]], Expr] = {}
        self._serial = 0

    def renamed(self, store: Statement) -> Statement:
        names = self._bound(store.axes, {})
        return store.map(lambda expr: self._renamed(expr, names))

    def _bound(self, axes: Sequence[Index], outer: Mapping[Index, Index]) -> dict[Index, Index]:
        names = dict(outer)
        for axis in axes:
            start, stop = (self._renamed(end, names) for end in axis.children)
            pool = self._pools[axis.name, start, stop]
            if set(pool) <= set(names.values()):
                self._serial += 1
                pool.append(Index(axis.name, self._serial, start, stop))
            names[axis] = next(index for index in pool if index not in names.values())
        return names

    def _renamed(self, node: Expr, names: Mapping[Index, Index]) -> Expr:
        if isinstance(node, Index):
            return names[node]
        # All names count, since an index that is bound inside must differ from each that is free around it.
        key = node, frozenset(names.items())
        if key not in self._done:
            inner = self._bound(node.axes, names) if isinstance(node, Reduce) else names
            self._done[key] = node.map(lambda child: self._renamed(child, inner))
        return self._done[key]
