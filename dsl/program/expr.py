"""Expressions: immutable, interned graphs, so that equal ones are one object and sharing costs nothing."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeVar

from dslc.dtypes import BOOL, I64, DType, Number
from dslc.errors import Span
from dslc.threads import cached_property, new_lock

_Node = TypeVar("_Node")
_Summary = TypeVar("_Summary")
_MOST_DOUBLINGS = 7


class _Interned(type):
    _nodes: ClassVar[weakref.WeakValueDictionary[tuple[object, ...], Any]] = weakref.WeakValueDictionary()
    _lock = new_lock()

    def __call__(cls: type[_Node], *args: Any, **kwargs: Any) -> _Node:
        node = type.__call__(cls, *args, **kwargs)
        key = (cls, *node._identity())
        with _Interned._lock:
            known: _Node | None = _Interned._nodes.get(key)
            if known is None:
                node._derive()
                known = _Interned._nodes[key] = node
        return known


class Expr(metaclass=_Interned):
    """`==` is `is`. Every node knows its `children`, its `depth`, and the indices that are `free` in it."""

    __match_args__: ClassVar[tuple[str, ...]] = ()
    _child_fields: ClassVar[tuple[str, ...]] = ()

    dtype: DType
    children: tuple[Expr, ...]
    free: frozenset[Index]
    depth: int

    def _identity(self) -> tuple[object, ...]:
        return tuple(self.__dict__.values())

    def _derive(self) -> None:
        children: list[Expr] = []
        for name in self._child_fields:
            value = getattr(self, name)
            children += value if isinstance(value, tuple) else [value]
        free = self._free(free_in(children))
        depth = 1 + max((child.depth for child in children), default=0)
        self.__dict__.update(children=tuple(children), free=free, depth=depth)

    def _free(self, in_children: frozenset[Index]) -> frozenset[Index]:
        return in_children

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy is interned like any other node."""
        return type(self), tuple(self.__dict__[name] for name in self.__match_args__)

    def __repr__(self) -> str:
        """Only the top of the graph, which written out as a tree may be exponentially large."""
        shown = [name for name in self.__match_args__ if name not in self._child_fields or self.depth <= 5]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @cached_property
    def order(self) -> tuple[int, int]:
        """A sort key that is the same in every process."""
        own = [getattr(self, name) for name in self.__match_args__ if name not in self._child_fields]
        labels = [getattr(value, "name", value) for value in own if not isinstance(value, Span)]
        return self.depth, zlib.crc32(repr((labels, [child.order for child in self.children])).encode())

    def map(self: Any, change: Callable[[Expr], Expr]) -> Expr:
        """This node with `change` applied to each child."""
        changed: dict[str, object] = {}
        for name in self._child_fields:
            old = getattr(self, name)
            new = tuple([change(child) for child in old]) if isinstance(old, tuple) else change(old)
            if new != old:
                changed[name] = new
        fields = (changed.get(name, self.__dict__[name]) for name in self.__match_args__)
        result: Expr = type(self)(*fields) if changed else self
        return result


def free_in(exprs: Iterable[Expr]) -> frozenset[Index]:
    return frozenset().union(*[expr.free for expr in exprs])


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    """A value that `dtype` holds exactly: a bool, an int or a float, to match."""

    dtype: DType
    value: Number

    def _identity(self) -> tuple[object, ...]:
        return self.dtype, repr(self.value)  # tells -0.0 from 0.0, and finds NaN again


TRUE: Expr = Const(BOOL, True)
FALSE: Expr = Const(BOOL, False)


@dataclass(frozen=True, eq=False, repr=False)
class Var(Expr):
    """A value that the host knows before launch. A size is an i64 that is never negative."""

    dtype: DType
    name: str
    is_size: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Index(Expr):
    """An i64 that runs over `start..stop`, which is empty unless start < stop.

    The bounds may use enclosing indices and read tensors. `serial` tells apart indices with one name.
    """

    _child_fields = ("start", "stop")

    name: str
    serial: int
    start: Expr
    stop: Expr
    dtype: DType = I64

    def _free(self, in_children: frozenset[Index]) -> frozenset[Index]:
        return in_children | {self}


@dataclass(frozen=True, eq=False, repr=False)
class Op(Expr):
    """A row of `OPERATIONS`. Every operation is total, and evaluates all of its operands."""

    _child_fields = ("args",)

    dtype: DType
    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Named(Expr):
    """`value`, with the name that the user gave it. It only makes generated code readable."""

    _child_fields = ("value",)

    dtype: DType
    name: str
    value: Expr


@dataclass(frozen=True)
class Tensor:
    """Names are unique in a Program. Shapes are i64 expressions of Vars."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    role: Literal["input", "inout", "output", "temporary"]
    coded: DType | None = field(default=None, repr=False)  # the type that a caller sees, if `dtype` holds its codes

    @property
    def passed_as(self) -> DType:
        return self.coded or self.dtype


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    """An element of `tensor` as it stood after the first `version` stores to it.

    Outside the tensor the value is `fill`, and where `guard` holds as well, that is a fault. The guard is the
    conjunction of the conditions under which the read is written (`if`, `where`, `and`, `or`, filters), and FALSE for
    `.fill`. Any other `boundary` maps the subscripts first, so that only an empty tensor has an outside.
    """

    _child_fields = ("subscripts", "fill", "guard")

    dtype: DType
    tensor: Tensor
    version: int
    subscripts: tuple[Expr, ...]  # each i64
    fill: Expr
    guard: Expr = FALSE
    boundary: Literal["clamp", "reflect", "wrap"] | None = None
    span: Span | None = None
    reported: Tensor | None = None  # the tensor that a fault names, if `tensor` only stands in for it


@dataclass(frozen=True, eq=False, repr=False)
class Argument(Expr):
    """Inside a Combiner: one item of the earlier (`side` 0) or the later (1) operand."""

    dtype: DType
    side: int
    item: int


@dataclass(frozen=True)
class Combiner:
    """An associative function on tuples. `results` are made of Arguments, Consts, Ops and Nameds alone."""

    name: str
    results: tuple[Expr, ...]
    identity: tuple[Const, ...]
    commutative: bool = False
    serial: bool = False  # the points must be combined one by one, in order
    step: tuple[Expr, ...] = ()  # cheaper `results`, for a later operand that is a single, later point
    paired: int = 0  # if not 0, the order is fixed as `ordering.py` says, with trees of so many points
    recurrent: bool = False  # serial, and not even associative: see `recurrences.py`
    levelled: Levelled | None = None  # the cheaper way of an exponential sum
    item_names: tuple[str, ...] = ()  # for one step of a recurrence, as people should see them; some are empty

    @property
    def fixes_grouping(self) -> bool:
        """Whether the points must meet in one way, which no rewrite may change."""
        return self.serial or bool(self.paired)

    @property
    def of_totals(self) -> Combiner:
        """For operands that each stand for several points."""
        return replace(self, step=())


@dataclass(frozen=True)
class Levelled:
    """Points whose items are relative to one common maximum combine without any rescaling."""

    items: tuple[Expr, ...]  # all but the first of the later operand's, relative to the earlier's finite first
    combiner: Combiner  # of those


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """Binds `axes` (the first varies slowest) and combines `values` at the points where `filter` holds.

    `how` is a built-in's name, with one value that is already cast: to `dtype` for sum, prod, mean, max, min and
    logsumexp, to bool for any and all, and to its widened type for argmax and argmin. Or it is a Combiner, with one
    value an item, and this node is item `item` of the result.
    """

    _child_fields = ("axes", "values", "filter")

    dtype: DType
    how: str | Combiner
    axes: tuple[Index, ...]
    values: tuple[Expr, ...]
    filter: Expr = TRUE
    item: int = 0

    def _free(self, in_children: frozenset[Index]) -> frozenset[Index]:
        return in_children - set(self.axes)


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Expr):
    """Combines `values` from the start of `along`'s range (with `reverse`, its end) up to the current point.

    `how` is sum, prod, max or min with one value of type `dtype`; linrec with the values a, b and init; or a Combiner,
    as for Reduce. Where `reset` holds the scan starts afresh, as if that point were the first. A chunk of a `paired`
    or a replayed scan has a `seed`: the items that all chunks before it have made.
    """

    _child_fields = ("along", "values", "reset", "seed")

    dtype: DType
    how: str | Combiner
    along: Index
    values: tuple[Expr, ...]
    reverse: bool = False
    exclusive: bool = False
    reset: Expr = FALSE
    item: int = 0
    seed: tuple[Expr, ...] = ()


class PartnersNeeded(Exception):
    """A rewrite would take apart so long a chain of exchanges that the value's size, doubled by each, would explode."""


@dataclass(frozen=True, eq=False, repr=False)
class Exchange(Expr):
    """`value` at a partner's point: where `along` has these `bits` flipped, or with `fixed`, where it is `bits`.

    Only the planner makes these. `along` starts at 0, and its range holds each point's partner.
    """

    _child_fields = ("value", "along")

    dtype: DType
    value: Expr
    along: Index
    bits: int
    fixed: bool = False

    @cached_property
    def meaning(self) -> Expr:
        """The same, computed afresh by each point."""
        if _exchanges_deep(self) > _MOST_DOUBLINGS:
            raise PartnersNeeded
        bits = Const(I64, self.bits)
        partner = bits if self.fixed else Op(I64, "xor", (self.along, bits))
        return rewriter(lambda node: node, {self.along: partner})(self.value)

    def survives(self, change: Callable[[Index], Expr]) -> bool:
        """Whether the partners stay the same if `change` replaces the indices."""
        along = change(self.along)
        alike = isinstance(along, Index) and along.children == self.along.children
        return alike and not any(along in change(index).free for index in self.free - {self.along})

    def map(self, change: Callable[[Expr], Expr]) -> Expr:
        return super().map(change) if self.survives(change) else change(self.meaning)


def walk(*roots: Expr, stop: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each node once, children first. A node that `stop` accepts is yielded, but not entered."""
    seen: set[Expr] = set()
    stack: list[Expr | tuple[Expr]] = list(reversed(roots))  # in a tuple, a node whose children are done
    while stack:
        node = stack.pop()
        if isinstance(node, tuple):
            yield node[0]
        elif node not in seen:
            seen.add(node)
            if not node.children or (stop is not None and stop(node)):
                yield node
            else:
                stack.append((node,))
                stack += node.children[::-1]


def summarizer(rule: Callable[[Expr, list[_Summary]], _Summary]) -> Callable[[Expr], _Summary]:
    """A function that applies `rule` to a node and its children's results, once in the life of each node."""
    done: weakref.WeakKeyDictionary[Expr, _Summary] = weakref.WeakKeyDictionary()

    def summarize(root: Expr) -> _Summary:
        if root not in done:
            for node in walk(root, stop=done.__contains__):
                if node not in done:
                    done[node] = rule(node, [done[child] for child in node.children])
        return done[root]

    return summarize


@summarizer
def _exchanges_deep(node: Expr, below: list[int]) -> int:
    return max(below, default=0) + isinstance(node, Exchange)


def rewriter(rule: Callable[[Expr], Expr], known: Mapping[Expr, Expr] | None = None) -> Callable[[Expr], Expr]:
    """A function that rebuilds expressions bottom-up through `rule`, once a node. `known` nodes map as given."""
    done = dict(known or {})

    def rewrite(root: Expr) -> Expr:
        if root not in done:
            for node in walk(root, stop=done.__contains__):
                if node in done:
                    continue
                if isinstance(node, Exchange):
                    done[node] = rule(node.map(rewrite)) if node.survives(rewrite) else rewrite(node.meaning)
                else:
                    done[node] = rule(node.map(done.__getitem__))
        return done[root]

    return rewrite
