"""Turns a Program's expressions into tiles. Each is computed once, in the outermost loop that it can be."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dslc.dtypes import BOOL, F32, I32, I64
from dslc.lower import arithmetic, newton
from dslc.lower.arithmetic import common, convert, widen
from dslc.lower.builder import Builder
from dslc.lower.combining import key_of, lower_reduce, lower_scan
from dslc.lower.conversions import cheaply_converted
from dslc.lower.division import batches_of_quotients, calmly_used, coarsely_used, divide, together
from dslc.lower.exchange import lower_exchange
from dslc.lower.logarithm import is_normal, log_of_normal
from dslc.lower.memory import is_filled, load, tested_subscripts
from dslc.lower.portable import portable
from dslc.lower.scope import Scope
from dslc.lower.signs import as_signed_sum
from dslc.operations import OPERATIONS
from dslc.plan.analysis.demand import demands
from dslc.plan.analysis.lanes import read_runs
from dslc.plan.analysis.uses import conditions_of_use
from dslc.program.bounds import inside
from dslc.program.build import const, on_host, op, unnamed
from dslc.program.codes import converted_to_e2m1
from dslc.program.combiners import combiner_of
from dslc.program.expr import Combiner, Const, Exchange, Expr, Index, Named, Op, Read, Reduce, Scan, Var
from dslc.program.floats import finite_range
from dslc.program.intervals import fits, whole
from dslc.program.ir import nodes_in
from dslc.program.poly import poly
from dslc.threads import cached_property
from dslc.tile.ir import Function

_BY_NEWTON = {"sigmoid": newton.sigmoid, "sqrt": newton.square_root}
_MORE_INSTRUCTIONS, _NOTABLE_SLOWDOWN = 0.5, 1.01


class Lowering:
    def __init__(self, builder: Builder, sources: Mapping[str, str]) -> None:
        self.builder = builder
        self.context = builder.context
        self.stage = builder.stage
        self.looped: set[Index] = set()
        self.zeroed: set[Expr] = set()  # loaded values that are 0 outside their tensor
        self.functions: dict[Combiner, Function] = {}
        # A launch has blocks only if these ranges are not empty.
        self.counted = [axis for axis in self.stage.group.grid if not self.stage.tiles[axis].resident]
        nodes = nodes_in(*self.stage.group.statements)
        self.names = {unnamed(node): node.name for node in nodes if isinstance(node, Named)}
        # Lanes are widened, which would change the payload of a NaN whose bits a program looks at.
        raw = {unnamed(node.args[0]) for node in nodes if isinstance(node, Op) and node.name == "bitcast"}
        reads = [node for node in nodes if isinstance(node, Read) and node not in raw]
        self.runs = read_runs(reads, self.context) if self.context.target.fuse else {}
        self.uses = conditions_of_use(self.stage.group.statements, self.context) if self.context.target.fuse else {}
        self.demands = demands(self.uses, self.context)
        self.coarse = coarsely_used(self.stage.group.statements)
        self.calm = set() if self.context.program.order == "reproducible" else calmly_used(self.stage.group.statements)
        self.quotients = Counter(node.args[1] for node in nodes if isinstance(node, Op) and node.name == "div")
        self._most_points = max(map(self.context.points, {node.free for node in nodes}))
        self._sources = sources

    def is_hot(self, node: Expr) -> bool:
        """Whether a value is computed for most points, rather than once a row, say."""
        return bool(node.free) and self.context.points(node.free) * 4 >= self._most_points

    def is_worth_speeding(self, node: Expr) -> bool:
        """Whether fewer instructions for a value would show in the launch's time, and so justify obscurer code."""
        return self.context.target.fuse and self.builder.views is None and self.is_hot(node) and self._is_busy

    @cached_property
    def _is_busy(self) -> bool:
        return self.stage.forecast.slowdown(share=_MORE_INSTRUCTIONS) > _NOTABLE_SLOWDOWN

    def wide(self, expr: Expr, scope: Scope) -> Expr:
        """The value in its working type: narrow types widened, and an i64 as an i32 if it fits."""
        scope = scope.owner(expr.free)
        if expr not in scope.known:
            value = self._compute(expr, scope)
            if value.dtype == I64 and fits(self.context.intervals(expr), I32):
                value = convert(value, I32)
            scope.known[expr] = (value,)
        return scope.known[expr][0]

    def typed(self, expr: Expr, scope: Scope) -> Expr:
        """The value of a bool or a wide type, in that very type."""
        return convert(self.wide(expr, scope), expr.dtype)

    def stored(self, expr: Expr, scope: Scope) -> Expr:
        """The value in its own type, narrow ones too."""
        node = unnamed(expr)
        if node.dtype == BOOL or node.dtype.size >= 4:
            return self.typed(expr, scope)
        match node:
            case Read() if node not in self.runs:
                if is_filled(self, node, loaded := load(self, node, scope.owner(node.free))):
                    return loaded
            case Op(name="bitcast"):
                return arithmetic.bitcast(self.stored(node.args[0], scope), node.dtype)
            case Op(name="cast") if node.dtype.is_float or not self.is_worth_speeding(node):
                return arithmetic.cast(self.wide(node.args[0], scope), node.dtype)
        return arithmetic.cast(self.wide(expr, scope), node.dtype)

    def divide_together(self, roots: Sequence[Expr], scope: Scope) -> None:
        """Makes those quotients known that are worth one check for all of them."""
        target = self.context.target
        if target.fuse and not target.fast_math and self.builder.views is None:
            for nodes in batches_of_quotients(roots):
                pairs = [(self.wide(node.args[0], scope), self.wide(node.args[1], scope)) for node in nodes]
                scope.known |= {node: (value,) for node, value in zip(nodes, together(self, pairs, scope), strict=True)}

    def _compute(self, node: Expr, scope: Scope) -> Expr:
        match node:
            case Const():
                return node if node.dtype == BOOL else const(node.value, node.dtype.widened)
            case Var():
                value: Expr = self.builder.variable(node)
                return op("ne", value, 0) if node.dtype == BOOL else value
            case Index():
                return scope.coordinate(node).value
            case Named():
                value = self.builder.labelled(node.name, self.wide(node.value, scope))
                if node.name in self._sources:
                    self.builder.comments.setdefault(value, self._sources[node.name])
                return value
            case Read():
                return self._read(node, scope)
            case Reduce() | Scan():
                return self._item(node, scope)
            case Exchange():
                return lower_exchange(self, node, scope)
            case Op():
                return self._operation(node, scope)
        raise TypeError(f"cannot lower a {type(node).__name__}")

    def _read(self, node: Read, scope: Scope) -> Expr:
        loaded = load(self, node, scope)
        value = self.builder.hinted(node.tensor.name, widen(loaded))
        if is_filled(self, node, loaded):
            return value
        test = inside(tested_subscripts(self, node), node.tensor.shape, self.context.facts)
        there = self.builder.hinted("inside", self.wide(test, scope))
        return self.builder.hinted(node.tensor.name, op("where", there, *common(value, self.wide(node.fill, scope))))

    def _item(self, node: Reduce | Scan, scope: Scope) -> Expr:
        key = key_of(node)
        if key not in scope.known:
            if isinstance(node, Reduce):
                scope.known[key] = lower_reduce(self, node, scope)
            else:
                scope.known[key] = lower_scan(self, node, scope, self.names.get(node, combiner_of(node).name))
        return scope.known[key][node.item]

    def _operation(self, node: Op, scope: Scope) -> Expr:
        if node.name == "bitcast":
            return widen(arithmetic.bitcast(self.stored(node.args[0], scope), node.dtype))
        if value := converted_to_e2m1(node):
            return Op(I32, "e2m1", (self.wide(value, scope),))
        if (test := self._against_shifted_limit(node)) != node:
            return self.wide(test, scope)
        if node.name == "cast" and (value := cheaply_converted(self, node, scope)):
            return value
        if (signed := as_signed_sum(node)) and self.is_worth_speeding(node):
            return self.wide(signed, scope)
        args = [self.wide(arg, scope) for arg in node.args]
        bounds = [self.context.intervals(arg) for arg in node.args]
        if node.name == "cast":
            return self._cast(node, args[0])
        if node.name == "where":
            return op("where", args[0], *common(*args[1:]))
        if node.name in ("eq", "ne") and self.is_worth_speeding(node):
            args = arithmetic.for_narrow_equality(args, bounds)
        if node.name == "div":
            return divide(self, node, args[0], args[1], scope)
        target = self.context.target
        if node.name in _BY_NEWTON and node.dtype == F32 and target.fuse and not target.fast_math and self.is_hot(node):
            return _BY_NEWTON[node.name](self.builder, args[0])
        if self.context.program.order == "reproducible" and not OPERATIONS[node.name].exact:
            return portable(self.builder, node, args, sees_parameters=scope.takes_steps)
        if node.name == "log" and self._has_plain_log(node):
            return log_of_normal(self.builder, args[0])
        if args[0].dtype.is_float:
            return arithmetic.float_operation(node.name, args)
        return arithmetic.integer_operation(node, args, bounds, self.context.intervals(node))

    def _has_plain_log(self, node: Op) -> bool:
        is_exact = node.dtype == F32 and not self.context.target.fast_math
        return is_exact and is_normal(node.args[0], self.context.intervals) and self.is_worth_speeding(node)

    def _against_shifted_limit(self, node: Op) -> Expr:
        """`i + 3 < N` as `i < N - 3`, so that the points of a window need no addition each for their masks."""
        if node.name not in ("lt", "le", "gt", "ge") or node.args[0].dtype != I64:
            return node
        value, limit = node.args
        if not (value.free and (shift := poly(value).offset) and on_host(limit)):
            return node
        sides = [(poly(side) - shift).expr() for side in node.args]
        wraps = any(self.context.intervals(side) == whole(I64) for side in (*node.args, *sides))
        return node if wraps or abs(shift) > I32.largest else op(node.name, *sides)

    def _cast(self, node: Op, value: Expr) -> Expr:
        source = node.args[0]
        if node.dtype.kind == "int" and source.dtype.kind == "int" and fits(self.context.intervals(source), node.dtype):
            return convert(value, value.dtype if node.dtype == I64 else I32)
        if node.dtype.kind == "int" and source.dtype == BOOL:
            return arithmetic.cast(value, I32)
        if node.dtype.kind == "int" and (ends := source.dtype.is_float and finite_range(source)):
            narrow = I32 if node.dtype == I64 else node.dtype
            if fits((int(ends[0]), int(ends[1])), narrow):
                return convert(value, I32)  # nothing to saturate
        return widen(arithmetic.cast(value, node.dtype))
