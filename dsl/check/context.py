"""Where an expression stands: the names, indices and conditions around it, and the kernel that it is part of."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from dslc.check.library import Library, Table
from dslc.check.mistakes import Echo, Excess, Mismatch, Mistake, given_twice
from dslc.check.names import free_names
from dslc.check.ranges import Ranges
from dslc.check.values import Scalar, Value, integer, scalar, truth
from dslc.dtypes import DType, Number
from dslc.errors import Diagnostic, Span
from dslc.program import build
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Read, Tensor, Var, walk
from dslc.program.fresh import fresh_name
from dslc.program.ir import Requirement, Statement
from dslc.program.loop_pass import Loop
from dslc.program.signature import LEADING
from dslc.syntax import limits, tree


@dataclass(eq=False)
class Storage:
    """A tensor, and what has happened to it so far."""

    tensor: Tensor
    absent: bool = False  # optional, and not passed
    declared: bool = True  # its dtype is written in the program
    version: int = 0
    written: bool = False  # also by statements that are left out
    assigned: bool = False  # by `=` or a fill
    reads: dict[Read, Span] = field(default_factory=dict)  # of this version
    is_table: bool = False

    @property
    def is_read_only(self) -> bool:
        return self.is_table or self.tensor.role == "input"


@dataclass(frozen=True)
class Binding:
    """What a name means. A meaning of None marks a definition that failed."""

    meaning: Value | DType | Storage | None
    span: Span
    indices: frozenset[Index] = frozenset()  # those that it depends on, as written
    is_index: bool = False


@dataclass
class State:
    """One check of one kernel, and all that it has made and found."""

    evaluate: Callable[[tree.Expression, Context], Value]  # given, since the modules that it calls call it in turn
    library: Library  # of the kernel's file
    dtypes: dict[str, DType] = field(default_factory=dict)  # the compile-time parameters
    unknowns: set[Expr] = field(default_factory=set)  # compile-time integers that have no value yet
    has_leading: bool = False
    declared: frozenset[str] = frozenset()  # the names of the signature
    ranges: Ranges = field(default_factory=Ranges)
    assumed: list[Expr] = field(default_factory=list)  # that no dimension of the signature is negative
    temporaries: dict[str, Tensor] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    broken_requires: list[Mistake] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    given: list[Binding] = field(default_factory=list)  # for an editor, with those of blocks that have closed
    ended: dict[str, Span] = field(default_factory=dict)  # names whose braces have closed
    tables: dict[Table, Storage] = field(default_factory=dict)  # those that are read
    inlined: dict[tuple[int, tuple[Value, ...]], Value] = field(default_factory=dict)
    inlined_steps: int = 0
    loops: list[Loop] = field(default_factory=list)  # that are not written out
    written_out: Mapping[Span, str] = field(default_factory=dict)  # the loops that have to be, with the reason
    counts: Mapping[str, Number] = field(default_factory=dict)  # of the sizes and scalars in their ranges
    missing: dict[str, Span] = field(default_factory=dict)  # the names that `counts` lacks
    passes: int = 0  # of those loops
    reads: int = 0
    depth: int = 0

    @property
    def has_enough_mistakes(self) -> bool:
        return len(self.mistakes) > limits.ERRORS

    def temporary(self, wish: str, dtype: DType, shape: tuple[Expr, ...], scope: Iterable[str] = ()) -> Tensor:
        name = fresh_name(wish, {*self.temporaries, *self.declared, *scope})
        self.temporaries[name] = Tensor(name, dtype, shape, "temporary")
        return self.temporaries[name]

    def storage_of(self, table: Table) -> Storage:
        """A temporary, which the kernel's first statement fills."""
        if table not in self.tables:
            tensor = self.temporary(table.name, table.dtype, tuple(map(build.const, table.shape)))
            axes = tuple(self.ranges.index("entry", build.const(0), size) for size in tensor.shape)
            entry = build.picked(build.flat_index(axes), table.values)
            self.statements.insert(0, Statement(tensor, 1, axes, axes, entry, table.span, f"const {table.name}"))
            self.tables[table] = Storage(tensor, version=1, is_table=True)
        return self.tables[table]


@dataclass(frozen=True)
class Context:
    state: State
    scope: ChainMap[str, Binding] = field(default_factory=ChainMap)
    axes: tuple[Index, ...] = ()  # of the enclosing blocks and statement
    reduced: tuple[Index, ...] = ()  # of the enclosing reductions
    guard: Expr = TRUE
    tested: frozenset[Index] = frozenset()  # what the conditions in `guard` depend on
    inlining: bool = False
    in_rolled_loop: bool = False
    home: Library | None = None  # of an imported function

    @property
    def library(self) -> Library:
        return self.home or self.state.library

    @property
    def live(self) -> bool:
        return self.guard != FALSE

    # Expressions

    def value(self, node: tree.Expression) -> Value:
        return self.state.evaluate(node, self)

    def scalar(self, node: tree.Expression) -> Scalar:
        with located(node.span):
            return scalar(self.value(node))

    def condition(self, node: tree.Expression) -> Expr:
        return truth(self.scalar(node))

    def integer(self, node: tree.Expression, what: str) -> Expr:
        with located(node.span):
            return integer(self.scalar(node), what)

    def indices_in(self, *nodes: tree.Node) -> frozenset[Index]:
        """The indices that expressions depend on as they are written, so whatever folds away."""
        bindings = (self.scope.get(name.name) for name in free_names(*nodes))
        return frozenset().union(*(binding.indices for binding in bindings if binding))

    def is_compile_time(self, value: Expr) -> bool:
        """Whether this is a constant, or will be one once every compile-time parameter has its value."""
        unknowns = self.state.unknowns
        if not (unknowns and build.on_host(value)):
            return isinstance(value, Const)
        return all(node in unknowns for node in walk(value) if isinstance(node, Var))

    def under(self, condition: Expr, *written: tree.Node) -> Context:
        """This place, but only where a condition holds."""
        tested = self.tested if condition in (TRUE, FALSE) else self.tested | self.indices_in(*written)
        return replace(self, guard=build.op("and", self.guard, condition), tested=tested)

    def unless_left_out(self, node: tree.Expression) -> Scalar | None:
        """A value, or None if it is left out at compile time and does not suit the parameters."""
        if self.live:
            return self.scalar(node)
        with self.attempt(node.span):
            return self.scalar(node)
        return None

    # Names

    def nested(self) -> Context:
        return replace(self, scope=self.scope.new_child())

    def define(self, name: tree.Name, binding: Binding, hint: str = "choose another name") -> None:
        if name.name in self.scope:
            raise given_twice(name.name, name.span, self.scope[name.name].span, hint)
        self._enter(name, binding)

    def _enter(self, name: tree.Name, binding: Binding) -> None:
        self.scope[name.name] = binding
        if not self.inlining:
            self.state.given.append(binding)

    def bind_index(self, binder: tree.Binder, *, may_hide: bool = False) -> Index:
        """Makes an index, and enters it in the innermost scope."""
        name, ranges = binder.index, self.state.ranges
        if name.name == tree.ELLIPSIS:
            if not self.state.has_leading:
                raise Mistake("no parameter has leading dimensions", "declare one as `x: f32[..., N]`", name.span)
            index = ranges.index("lead", build.const(0), LEADING)
        elif binder.bounds:
            start, stop = (self.integer(bound, "the end of a range") for bound in binder.bounds)
            index = ranges.index(name.name, start, build.op("add", stop, 1) if binder.inclusive else stop)
        else:
            index = ranges.open_index(name, live=self.live)
        binding = Binding(index, name.span, self.indices_in(binder) | {index}, is_index=True)
        if may_hide and name.name not in self.scope.maps[0]:
            self._enter(name, binding)
        else:
            self.define(name, binding)
        return index

    def index_named(self, node: tree.Node) -> Index | None:
        """The index that an expression is, if it is the name of one alone."""
        binding = self.scope.get(node.name) if isinstance(node, tree.Name) else None
        return binding.meaning if binding and binding.is_index and isinstance(binding.meaning, Index) else None

    # Mistakes

    @contextmanager
    def attempt(self, span: Span) -> Iterator[None]:
        """Records a mistake in the block, so that the check can go on after it."""
        opened = len(self.state.ranges)
        try:
            with located(span):
                yield
        except Excess:
            raise
        except Mistake as mistake:
            self.state.ranges.abandon(opened, (*self.axes, *self.reduced))
            is_news = not (isinstance(mistake, Echo) and self.state.mistakes)
            if is_news and (self.live or not isinstance(mistake, Mismatch)):
                self.state.mistakes.append(mistake)


@contextmanager
def located(span: Span) -> Iterator[None]:
    """Gives a place to the mistakes that have none."""
    try:
        yield
    except Mistake as mistake:
        mistake.span = mistake.span or span
        raise


def failed_name(name: tree.Name) -> Echo:
    message = f"`{name.name}` is given only in code that these compile-time parameters leave out"
    return Echo(message, span=name.span)
