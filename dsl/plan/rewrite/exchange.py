"""A read of a partner's element, as in `t[m, i ^ 4]` or a small matrix's `t[m, 0, j]`, becomes an exchange.

Each point then reads only its own element. So a chain of such stages stays in registers, and loads stay wide.
"""

from dataclasses import replace
from functools import partial

from dslc.dtypes import I64
from dslc.plan.analysis.accesses import power_above
from dslc.plan.analysis.exchanges import MOST_PARTNERS, SITES, exchanges_fit
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import WARP
from dslc.program.bounds import inside, is_rectangular
from dslc.program.build import const, unnamed
from dslc.program.expr import FALSE, TRUE, Const, Exchange, Expr, Index, Op, Read, free_in, rewriter, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import poly

_INSTRUCTIONS = 4  # of one exchange


def exchange_partners(statements: list[Statement], context: Context) -> list[Statement]:
    # Values are exchanged widened, which would change the payload of a NaN whose bits a program looks at.
    bitcasts = (node for node in nodes_in(*statements) if isinstance(node, Op) and node.name == "bitcast")
    raw = {dtype for node in bitcasts if (dtype := node.args[0].dtype).is_float and dtype.size < 4}

    def exchanged(store: Statement, node: Expr) -> Expr:
        if not isinstance(node, Read) or node.dtype in raw:
            return node
        found = _with_flipped_bits(node, context) or _with_fixed_position(node, store)
        if found is None:
            return node
        points = context.points(found.free)
        options = {True: Work(instructions=points * _INSTRUCTIONS), False: Work(points * 2 * 4)}
        return found if context.choose(SITES[found.fixed], options) else node

    return [replace(store, value=rewriter(partial(exchanged, store))(store.value)) for store in statements]


def settle_exchanges(statements: list[Statement], context: Context) -> list[Statement]:
    """Where no tile could hold the partners, each point computes its partner's value itself."""
    undo = rewriter(lambda node: node.meaning if isinstance(node, Exchange) else node)
    return [s if exchanges_fit([s], s.axes, context) else s.map(undo).map(context.substitution({})) for s in statements]


def _with_flipped_bits(read: Read, context: Context) -> Exchange | None:
    for node in walk(*read.subscripts, stop=lambda node: isinstance(node, Read | Index)):
        if not (isinstance(node, Op) and node.name == "xor" and node.dtype == I64):
            continue
        place, bits = sorted(map(unnamed, node.args), key=lambda arg: isinstance(arg, Const))
        if not (isinstance(bits, Const) and 0 < bits.value < MOST_PARTNERS):
            continue
        span = power_above(int(bits.value) + 1)
        for along in (atom for atom in poly(place).atoms if isinstance(atom, Index) and atom.start == const(0)):
            rest = (poly(place) - poly(along)).expr()
            aligned = all(context.facts.multiple(value) % span == 0 for value in (rest, along.stop))
            elsewhere = free_in([rest, read.fill, *_read_at(read, node, const(0)).subscripts])
            own = replace(_read_at(read, node, place), guard=FALSE, span=None)
            cannot_fault = read.guard == FALSE or inside(own.subscripts, own.tensor.shape, context.facts) == TRUE
            if aligned and is_rectangular(along) and along not in elsewhere and cannot_fault:
                return Exchange(read.dtype, own, along, int(bits.value))
    return None


def _read_at(read: Read, old: Expr, new: Expr) -> Read:
    return replace(read, subscripts=tuple(map(rewriter(lambda node: node, {old: new}), read.subscripts)))


def _with_fixed_position(read: Read, store: Statement) -> Exchange | None:
    """For a read of what the kernel has stored, which differs from the statement's own point in one constant."""
    if not read.version or read.guard != FALSE or len(read.subscripts) != len(store.subscripts):
        return None
    differing = [dim for dim, at in enumerate(read.subscripts) if at != store.subscripts[dim]]
    if len(differing) != 1:
        return None
    position, along, size = (each[differing[0]] for each in (read.subscripts, store.subscripts, read.tensor.shape))
    if not (isinstance(position, Const) and isinstance(along, Index) and isinstance(size, Const)):
        return None
    if along in read.free or along.children != (const(0), size) or not 0 <= position.value < size.value <= WARP:
        return None
    return Exchange(read.dtype, replace(read, subscripts=store.subscripts), along, int(position.value), fixed=True)
