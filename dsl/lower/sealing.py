"""Keeps negations away from integer minima and maxima, and out of 16 bits.

ptxas 12.8 to 13.0 folds a negation into the minimum or maximum that uses it, and loses it on joining two of those into
one VIMNMX3. Neither needs to be written: compilers find a negation in `c * -1` or `(d - c) - d`, and a maximum in
`abs(a)`, `where(a > b, a, b)` or `a < c and b < c`. So every integer that is put in order is sealed, unless it plainly
cannot turn out to be a negation. That spares loads and the usual subscripts, whose steps Triton must still see.

ptxas also does not wrap `neg.s16` or `abs.s16`: for -32768, whatever reads the sign sees +32768. Compilers narrow a
negation to those when its upper bits are dropped. So such an integer is sealed before it is cut and its sign is read.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dslc.dtypes import BOOL, I8, I16, I32
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_ORDERINGS = ("min", "max", "lt", "le", "gt", "ge")


def seal_negations(body: Body) -> Body:
    return _Sealer(_suspects(body), _signed_cuts(body)).block(body)


def _orders(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in _ORDERINGS and node.args[0].dtype.kind == "int"


def _origins(node: Op) -> Sequence[Expr] | None:
    """The operands without which the result is no negation, or None if it may be one whatever they are."""
    first, last = node.args[0], node.args[-1]
    if node.dtype.is_float:  # arithmetic on converted integers may be done in integers
        return None if first.dtype.kind == "int" else () if _adds_a_fraction(node) else node.args
    match node.name:
        case "min" | "max":
            return ()  # their operands are sealed
        case name if name in ir.SATURATING:
            return node.args
        case "add" | "index_add":
            return node.args
        case "shr" if _leaves_16_bits(node):
            return ()  # and so is its operand
        case "floordiv" | "mod" | "shr":
            return [first]
        case "sub" | "index_sub" if isinstance(last, Const):
            return [first]
        case "index_mul" if any(isinstance(arg, Const) and 0 < arg.value <= I32.largest for arg in node.args):
            return node.args
        case "where" if not all(isinstance(arg, Const) and arg.value <= 0 for arg in node.args[1:]):
            return node.args[1:]  # but a choice of -1 or 0 is a negated bit
        case "cast" | "bitcast" if node.dtype.size >= 4:  # but 65535 is -1 in 16 bits
            return [first]
    return None


def _adds_a_fraction(node: Op) -> bool:
    fractions = (arg for arg in node.args if isinstance(arg, Const) and 0 < arg.value % 1 < 1)
    return node.name in ("add", "sub") and any(fractions)


def _expressions(function: ir.Function) -> list[Expr]:
    return [*(let.value for let in function.body), *function.results]


def _combines_in_order(function: ir.Function) -> bool:
    return any(map(_orders, walk(*_expressions(function))))


def _flows(step: ir.Instruction) -> Iterator[tuple[Expr, Expr]]:
    """Pairs of an expression and a value that may be just that expression."""
    match step:
        case ir.Let(result, value) | ir.Swap(result, value) | ir.Pick(result, value) | ir.Repeat(result, value):
            yield value, result
        case ir.Unpack(results, value):
            yield from ((value, result) for result in results)
        case ir.Pack(result, values):
            yield from ((value, result) for value in values)
        case ir.Loop():
            yield from ((end, each.value) for each in step.carried for end in (each.initial, each.update))
        case ir.If():
            yield from ((end, each.value) for each in step.merged for end in (each.if_true, each.if_false))
        case ir.TileReduce(function=function) | ir.TileScan(function=function):
            yield from ((let.value, let.result) for let in function.body)
            for operands in (function.earlier, function.later):
                yield from zip(function.results, operands, strict=True)
            for values in [function.results] if _combines_in_order(function) else [function.results, step.values]:
                yield from zip([*values, *values], walking.results(step), strict=False)  # then the totals, if any


def _graph(body: Body) -> tuple[list[Op], list[tuple[Expr, Expr]]]:
    """All operations, and all flows."""
    steps = list(walking.instructions(body))
    flows = [flow for step in steps for flow in _flows(step)]
    roots = [*(operand for step in steps for operand in walking.operands(step)), *(source for source, _ in flows)]
    return [node for node in walk(*roots) if isinstance(node, Op)], flows


def _reached(starts: Iterable[Expr], edges: Iterable[tuple[Expr, Expr]]) -> set[Expr]:
    targets: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    reached = set(pending := list(starts))
    while pending:
        found = [target for target in targets.pop(pending.pop(), ()) if target not in reached]
        reached.update(found)
        pending += found
    return reached


def _suspects(body: Body) -> set[Expr]:
    """The integers that a compiler might turn into a negation, and the floats that might hold one."""
    nodes, flows = _graph(body)
    origins = {node: _origins(node) for node in nodes if node.dtype != BOOL}
    flows += [(origin, node) for node, found in origins.items() for origin in found or ()]
    return _reached((node for node, found in origins.items() if found is None), flows)


def _reads_sign(node: Op) -> bool:
    return node.name == "shr" or (node.name == "cast" and node.args[0].dtype in (I8, I16))


def _cuts(node: Op) -> bool:
    return node.name == "shl" or (node.name == "cast" and node.dtype in (I8, I16) and node.args[0].dtype.size >= 4)


def _leaves_16_bits(node: Op) -> bool:
    """In `x * -65536 >> 16` the cut is a product. A test of `x & 0x8000` becomes one of a sign."""
    numbers = [int(arg.value) for arg in node.args if isinstance(arg, Const) and arg.dtype.kind == "int"]
    if node.name == "and":
        return any(mask >> 15 == 1 for mask in numbers)
    return node.name == "shr" and isinstance(node.args[1], Const) and numbers[-1] == 8 * node.dtype.size - 16


def _signed_cuts(body: Body) -> set[Expr]:
    """The operations that drop an integer's upper bits, where the sign of the rest is read again."""
    nodes, flows = _graph(body)
    flows += [(arg, node) for node in nodes if node.name == "where" for arg in node.args[1:]]
    flows += [(node.args[0], node) for node in nodes if node.name == "bitcast" and node.dtype.size == I16.size]
    read = _reached((node.args[0] for node in nodes if _reads_sign(node)), ((to, source) for source, to in flows))
    return {node for node in nodes if (node in read and _cuts(node)) or _leaves_16_bits(node)}


class _Sealer:
    def __init__(self, suspects: set[Expr], cuts: set[Expr]) -> None:
        self._suspects = suspects
        self._cuts = cuts
        self._done: dict[Expr, Expr] = {}

    def block(self, body: Iterable[ir.Instruction]) -> Body:
        return tuple(map(self._instruction, body))

    def _instruction(self, step: ir.Instruction) -> ir.Instruction:
        new = walking.map_operands(step, self._rebuilt)
        match step, new:
            case ir.Loop(), ir.Loop():  # the count of passes is found with a maximum
                return replace(
                    new, start=self._sealed(step.start), stop=self._sealed(step.stop), body=self.block(step.body)
                )
            case _, ir.If():
                return replace(new, body=self.block(new.body), otherwise=self.block(new.otherwise))
            case ir.TileReduce() | ir.TileScan(), _ if _combines_in_order(step.function):
                lets = tuple(replace(let, value=self._rebuilt(let.value)) for let in step.function.body)
                function = replace(step.function, body=lets, results=tuple(map(self._rebuilt, step.function.results)))
                return replace(step, values=tuple(map(self._sealed, step.values)), function=function)
        return new

    def _rebuilt(self, root: Expr) -> Expr:
        for node in walk(root, stop=self._done.__contains__):
            if node not in self._done:
                guarded = _orders(node) or node in self._cuts
                self._done[node] = node.map(self._sealed if guarded else self._done.__getitem__)
        return self._done[root]

    def _sealed(self, value: Expr) -> Expr:
        new = self._rebuilt(value)
        return Op(new.dtype, "seal", (new,)) if value.dtype.kind == "int" and value in self._suspects else new
