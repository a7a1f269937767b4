"""Expressions as `.k` text that compiles to the same values."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from dslc.derive.polish import UNLESS_ZERO
from dslc.dtypes import BOOL, F32, I64
from dslc.operations import OPERATIONS, Typing
from dslc.program.bounds import inside
from dslc.program.build import all_of, conjuncts, const, op
from dslc.program.expr import (
    FALSE,
    TRUE,
    Argument,
    Combiner,
    Const,
    Expr,
    Index,
    Named,
    Op,
    Read,
    Reduce,
    Scan,
    Var,
    walk,
)
from dslc.program.fresh import fresh_name
from dslc.program.prove import Facts
from dslc.program.signature import LEADING
from dslc.program.sorting import KEY, PLACE
from dslc.program.text import PRECEDENCE

Known = frozenset[Expr]  # the conditions under which a text stands
_TESTS = ("<", "<=", ">", ">=", "==", "!=")


class Speller:
    """`names` has the indices in scope and the values that were named. `functions` collects the combiners."""

    def __init__(self, facts: Facts, taken: set[str], functions: dict[Combiner, tuple[str, str]]) -> None:
        self.names: dict[Expr, str] = {}
        self._facts, self._taken, self._functions = facts, set(taken), functions

    def bind(self, node: Expr, wish: str) -> str:
        is_leading = isinstance(node, Index) and node.stop == LEADING
        self.names[node] = LEADING.name if is_leading else fresh_name(wish.strip(".") or "row", self._taken)
        return self.names[node]

    def binder(self, axis: Index, scope: Sequence[Expr], known: Known, stores: Sequence[tuple[Expr, Expr]] = ()) -> str:
        """Names an index. Its range is left out if the dimensions that it subscripts say the same."""
        reads = [node for node in walk(*scope, stop=self.names.__contains__) if isinstance(node, Read)]
        places = [
            pair
            for read in reads
            if self._is_plain(read)
            for pair in zip(read.subscripts, read.tensor.shape, strict=True)
        ]
        sizes = {size for at, size in (*places, *stores) if at == axis}
        ends = f" in {self.text(axis.start, known, 'and')}..{self.text(axis.stop, known, 'and')}"
        is_implied = axis.stop == LEADING or (axis.start == const(0) and sizes == {axis.stop})
        return self.bind(axis, axis.name) + ends * (not is_implied)

    def text(self, node: Expr, known: Known = frozenset(), above: str | None = None, *, chains: bool = False) -> str:
        text, symbol = (self.names[node], "atom") if node in self.names else self._spell(node, known)
        return f"({text})" if above and PRECEDENCE[symbol] <= PRECEDENCE[above] - chains else text

    def _operands(
        self, nodes: Sequence[Expr], known: Known, above: str | None = None, *, widens: bool = True
    ) -> list[str]:
        """Leaves out the casts that an operator implies, and the types that a literal takes from its neighbour."""
        typed = any(not isinstance(node, Const) for node in nodes)
        texts = []
        for at, node in enumerate(nodes):
            is_cast = isinstance(node, Op) and node.name == "cast" and node not in self.names
            if isinstance(node, Const) and typed and node.dtype == node.dtype.widened:
                text = _literal(node)
                texts.append(f"({text})" if above == "**" and text.startswith("-") else text)
            elif widens and is_cast and node.children[0].dtype.widened == node.dtype and node.dtype.is_float:
                texts.append(self.text(node.children[0], known, above))
            else:
                texts.append(self.text(node, known, above, chains=at == 0 and above not in ("**", "unary", *_TESTS)))
        return texts

    def _spell(self, node: Expr, known: Known) -> tuple[str, str]:
        match node:
            case Const() if node.dtype in (BOOL, I64, F32):
                return _literal(node), "unary" if _literal(node).startswith("-") else "atom"
            case Const():
                return f"{node.dtype}({_literal(node)})", "atom"
            case Var():
                return node.name, "atom"
            case Named():
                return (self.names[node.value], "atom") if node.value in self.names else self._spell(node.value, known)
            case Op():
                return self._operation(node, known)
            case Read():
                return self._read(node, known), "atom"
            case Reduce():
                return self._reduction(node, known), "atom"
            case Scan():
                return self._scan(node, known), "atom"
        raise TypeError(f"no spelling for a {type(node).__name__}")

    def _operation(self, node: Op, known: Known) -> tuple[str, str]:
        if node.name == UNLESS_ZERO:
            return f"{node.name}({', '.join(self.text(arg, known) for arg in node.args)})", "atom"
        row, first = OPERATIONS[node.name], node.args[0]
        if row.typing is Typing.CONVERSION:
            inner = self.text(first, known)
            return f"{node.dtype}({inner})" if node.name == "cast" else f"bitcast({inner}, {node.dtype})", "atom"
        if node.name == "where":
            sides = zip(node.args[1:], (first, op("not", first)), strict=True)
            texts = [self._side(side, node, known | {*conjuncts(test)}) for side, test in sides]
            return f"where({self.text(first, known)}, {', '.join(texts)})", "atom"
        if node.dtype == BOOL and node.name == "not":
            return f"not {self.text(first, known, 'and')}", "and"
        if node.dtype == BOOL and node.name in ("and", "or"):
            given = known | {*conjuncts(first if node.name == "and" else op("not", first))}
            left, right = self.text(first, known, node.name, chains=True), self.text(node.args[1], given, node.name)
            return f"{left} {node.name} {right}", node.name
        if not row.symbol:
            return f"{node.name}({', '.join(self._operands(node.args, known))})", "atom"
        if row.arity == 1:
            return f"{row.symbol}{self._operands(node.args, known, 'unary')[0]}", "unary"
        if node.name == "mul" and first == node.args[1] and node.dtype.is_float:
            return f"{self._operands([first], known, '**')[0]} ** 2", "**"
        if row.typing is Typing.SHIFT:
            return f" {row.symbol} ".join(self.text(arg, known, row.symbol) for arg in node.args), row.symbol
        return f" {row.symbol} ".join(self._operands(node.args, known, row.symbol)), row.symbol

    def _side(self, side: Expr, node: Op, known: Known) -> str:
        is_typed = not all(isinstance(each, Const) for each in node.args[1:]) and node.dtype == node.dtype.widened
        return _literal(side) if isinstance(side, Const) and is_typed else self.text(side, known)

    def _is_plain(self, read: Read) -> bool:
        """Whether a read needs no boundary mode."""
        within = read.guard != FALSE or inside(read.subscripts, read.tensor.shape, self._facts) == TRUE
        return within and read.boundary is None and read not in self.names

    def _read(self, node: Read, known: Known) -> str:
        missing = all_of(test for test in conjuncts(node.guard) if test not in known and not self._facts.holds(test))
        if missing not in (TRUE, FALSE):  # it was written under a condition, and may fault only there
            read = self._read(node, known | {*conjuncts(missing)})
            return f"where({self.text(missing, known)}, {read}, {node.dtype}(0))"
        if not node.subscripts:
            return node.tensor.name
        mode = f".{node.boundary}" if node.boundary else ""
        if not mode and not self._is_plain(node):
            mode = f".fill({_literal(node.fill) if isinstance(node.fill, Const) else self.text(node.fill, known)})"
        return f"{node.tensor.name}{mode}[{', '.join(self.text(at, known) for at in node.subscripts)}]"

    def _reduction(self, node: Reduce, known: Known) -> str:
        outer, taken = dict(self.names), set(self._taken)
        binders = ", ".join(self.binder(axis, (*node.values, node.filter), known) for axis in node.axes)
        known |= {op("lt", axis.start, axis.stop) for axis in node.axes}
        keep = "" if node.filter == TRUE else f" if {self.text(node.filter, known)}"
        text = self._combined(node, known | {*conjuncts(node.filter)}, f" for {binders}{keep}")
        self.names, self._taken = outer, taken
        return text

    def _scan(self, node: Scan, known: Known) -> str:
        known = frozenset(test for test in known if node.along not in test.free)
        options = [f"along={self.names[node.along]}"]
        options += [f"{name}=true" for name in ("reverse", "exclusive") if getattr(node, name)]
        options += [f"reset={self.text(node.reset, known)}"] * (node.reset != FALSE)
        if node.how != "linrec":
            return self._combined(node, known, f", {', '.join(options)}")
        factor, term, initial = self._operands(node.values, known)
        options += [f"init={initial}"] * (node.values[2] != const(0, node.dtype))
        return f"linrec({factor}, {term}, {', '.join(options)})"

    def _combined(self, node: Reduce | Scan, known: Known, rest: str) -> str:
        if node.how in (PLACE, KEY):
            name = "argmin" if node.how == PLACE else "min"
            return f"{name}({self._operands(node.values[:1], known)[0]}{rest}, rank={self.text(node.values[1], known)})"
        if isinstance(node.how, str):
            return f"{'cum' * isinstance(node, Scan)}{node.how}({self._operands(node.values, known)[0]}{rest})"
        values, identity = (_tuple([self.text(v, known) for v in each]) for each in (node.values, node.how.identity))
        name = self._function(node.how)
        text = f"{type(node).__name__.lower()}({name}, {values}{rest}, identity={identity})"
        return text if len(node.values) == 1 else f"{name}_item_{node.item}({text})"

    def _function(self, combiner: Combiner) -> str:
        """The name of a `fn`. Others pick the items of its result."""
        if combiner not in self._functions:
            name = fresh_name(f"combine_{combiner.name}", {name for name, _ in self._functions.values()})
            body, count = Speller(self._facts, set(), {}), len(combiner.identity)
            sides = [
                [
                    body.bind(Argument(each.dtype, side, item), f"{letter}{item}")
                    for item, each in enumerate(combiner.identity)
                ]
                for side, letter in enumerate("ab")
            ]
            steps = body.named(combiner.results, lambda _: True)
            result = ", ".join(map(body.text, combiner.results))
            lines = [f"fn {name}({', '.join(map(_tuple, sides))}) {{", *steps, result, "}"]
            lines += [f"fn {name}_item_{at}({_tuple(sides[0])}) = a{at}" for at in range(count) if count > 1]
            self._functions[combiner] = name, "\n".join(lines)
        return self._functions[combiner][0]

    def named(self, roots: Sequence[Expr], may_name: Callable[[Expr], bool]) -> list[str]:
        """Lines that name what the user named, what is long and comes twice, and the scans."""
        lines = []
        for node, wish in worth_naming(roots).items():
            if may_name(node):
                text = self.text(node)
                lines.append(f"{self.bind(node, wish or 'term')} = {text}")
        return lines


def worth_naming(roots: Sequence[Expr]) -> Mapping[Expr, str]:
    """Children first, each with the user's name for it, if it has one."""
    nodes = list(walk(*roots))
    uses = Counter([*roots, *(child for node in nodes for child in set(node.children))])
    names = {node.value: node.name for node in nodes if isinstance(node, Named)}
    stored = {*roots, *(root.args[0] for root in roots if isinstance(root, Op) and root.name == "cast")}
    sizes: dict[Expr, int] = {}
    found = {}
    for node in nodes:
        size = sizes[node] = 1 if isinstance(node, Read | Index) else 1 + sum(sizes[child] for child in node.children)
        is_shared = uses[node] > 1 and size > (5 if node.dtype.is_float else 12) and not isinstance(node, Named)
        is_step = isinstance(node, Scan) or (node in names and size > 2 and (node.dtype != I64 or is_rounded(node)))
        if is_shared or (is_step and node not in stored):
            found[node], sizes[node] = names.get(node, ""), 1
    return found


def is_rounded(node: Expr) -> bool:
    """An integer from a float is worth a name, unlike arithmetic on indices."""
    return isinstance(node, Op) and node.name == "cast" and node.args[0].dtype.is_float


def _tuple(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"


def _literal(node: Const) -> str:
    """The shortest that gives the value back."""
    value = node.value
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value).lower()
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return repr(next(each for each in shorter if node.dtype.convert(each) == value))
