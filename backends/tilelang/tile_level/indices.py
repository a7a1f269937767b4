"""Subscripts and masks, written out so that TileLang can see which elements lie side by side.

It also fails on some loops that name an index, so each loop spells out its own from positions and scalars.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dslc.backends.tidying import scalar_definitions
from dslc.backends.tilelang.names import Names
from dslc.dtypes import BOOL, I32, I64
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, rewriter, summarizer, walk
from dslc.tile import ir, walking
from dslc.tile.runs import LONGEST_RUN, Runs

_PLAIN = ("index_add", "index_sub", "index_mul", "lt", "le", "gt", "ge", "eq", "ne", "not", "and", "or")
_ORDERS = ("lt", "le", "gt", "ge")
_LONGEST = 24  # operations in a value that is spelled out at each use
_SHORT_TEST = 5  # the same, for one that need not be
_MANY_ADDRESSES = 4


@dataclass(frozen=True)
class Variable(ir.Let):
    """A scalar that TileLang keeps in a register, and does not look through."""


@summarizer
def _length(node: Expr, below: list[int]) -> int:
    return sum(below) + bool(below)


def is_plain(node: Expr) -> bool:
    """Whether TileLang reasons about this operation."""
    match node:
        case Op(name="cast", args=(value,)):
            return node.dtype == I64 and value.dtype.kind == "int"
        case Op(name="floordiv" | "mod", args=(_, Const(value=int(divisor)))):
            return divisor.bit_count() == 1
        case Op(name=name, args=(first, *_)):
            return name in _PLAIN and not first.dtype.is_float and (name.startswith("index") or node.dtype == BOOL)
    return True


def spelled_out(kernel: ir.Kernel, names: Names) -> ir.Kernel:
    """The kernel without lines for its plain indices, and with lines for their scalar parts."""
    return replace(kernel, body=tuple(_Speller(kernel, names).body(kernel.body)))


class _Speller:
    def __init__(self, kernel: ir.Kernel, names: Names) -> None:
        self._kernel, self._names, self._runs = kernel, names, Runs(kernel)
        self._known: dict[Expr, Expr] = {}
        self._scalars: list[ir.Let] = []
        self._counters = {step.counter for step in walking.instructions(kernel.body) if isinstance(step, ir.Loop)}
        self._places: set[Expr] = {kernel.block, *self._counters}
        for name, value in scalar_definitions(kernel).items():  # each after those that it reads
            if self._is_place(value):
                self._places.add(name)

    def body(self, steps: Sequence[ir.Instruction]) -> Iterator[ir.Instruction]:
        for step in steps:
            wish = step.result.name if isinstance(step, ir.Let) else ""
            if isinstance(step, ir.If):
                arms = (tuple(self._spelled_step(each, wish) for each in arm) for arm in (step.body, step.otherwise))
                step = replace(step, body=next(arms), otherwise=next(arms))
            step = self._loop(step) if isinstance(step, ir.Loop) else self._spelled_step(step, wish)
            yield from self._scalars
            self._scalars = []
            if isinstance(step, ir.Let) and self._is_index(step):
                self._known[step.result] = step.value
            else:
                yield step

    def _loop(self, loop: ir.Loop) -> ir.Loop:
        start, stop = (self._spelled(bound, loop.counter.name) for bound in (loop.start, loop.stop))
        initials = [self._spelled(each.initial, each.value.name) for each in loop.carried]
        outside = self._scalars, dict(self._known)
        self._scalars = []
        body = list(self.body(loop.body))
        carried = tuple(
            ir.Carried(each.value, initial, self._spelled(each.update, each.value.name))
            for each, initial in zip(loop.carried, initials, strict=True)
        )
        body += self._scalars
        self._scalars, self._known = outside
        return replace(loop, start=start, stop=stop, carried=carried, body=tuple(body))

    def _spelled_step(self, step: ir.Instruction, wish: str) -> ir.Instruction:
        return walking.map_operands(step, partial(self._spelled, wish=wish))

    def _is_index(self, let: ir.Let) -> bool:
        nodes = list(walk(let.value))
        if isinstance(let.value, ir.Value) and let.value.axes == let.result.axes != ():  # a mere copy
            return True
        if let.result.dtype.is_float or (let.result.dtype.size < 4 and let.result.dtype != BOOL):
            return False
        if not let.result.axes:
            is_short = let.value.depth <= 2 and isinstance(let.value, Op) and let.value.name in ("cast", "not")
            is_short |= let.result.dtype == BOOL and _length(let.value) <= _SHORT_TEST and all(map(is_plain, nodes))
            is_short |= let.value.depth <= 2 and is_plain(let.value) and _is_quotient(let.value) and not let.label
            hides_factor = self._runs.multiple(let.result) > 1 and _length(let.value) <= _LONGEST
            return is_short or hides_factor
        is_whole = ir.axes_in(let.value) == set(let.result.axes)
        return is_whole and _length(let.value) <= _LONGEST and all(map(is_plain, nodes))

    def _spelled(self, expr: Expr, wish: str) -> Expr:
        def rule(node: Expr) -> Expr:
            node = self._with_hidden_places(self._counted_from_the_end(self._counted_down(_sealing_the_start(node))))
            is_tile = isinstance(node, Op) and not node.args[0].dtype.is_float and ir.axes_in(node)
            return node.map(lambda part: self._scalar(part, wish)) if is_tile else node

        return rewriter(rule, self._known)(expr)

    def _counted_down(self, node: Expr) -> Expr:
        """A loop's counter is subtracted in a variable, so that comparisons need not hide it."""
        match node:
            case Op(name="index_sub", args=(_, ir.Value() as counter)) if counter in self._counters:
                if not ir.axes_in(node) and self._runs.multiple(node) == 1:
                    if node not in self._known:
                        self._known[node] = named = ir.Value(node.dtype, self._names.fresh(f"{counter.name}_back"))
                        self._scalars.append(Variable(named, node))
                    return self._known[node]
        return node

    def _counted_from_the_end(self, node: Expr) -> Expr:
        """A size that is added only to a negative number cannot wrap, and so needs no unsigned arithmetic."""
        match node:
            case Op(
                name="where", args=(Op(name="lt", args=(low, Const(value=0))) as test, Op(name="add") as total, other)
            ):
                rest = [arg for arg in total.args if arg != low]
                if not low.dtype.is_float and len(rest) == 1 and self._is_size(rest[0]):
                    return Op(node.dtype, "where", (test, Op(total.dtype, "index_add", total.args), other))
        return node

    def _with_hidden_places(self, node: Expr) -> Expr:
        """TileLang 0.1.9 drops a small subtracted term from `a - b < 0`, and so takes `0 < 4i + j` for `0 < i`."""
        if not (
            isinstance(node, Op) and node.name in _ORDERS and node.args[0].dtype.kind == "int" and ir.axes_in(node)
        ):
            return node
        added, subtracted = node.args if node.name in ("lt", "ge") else reversed(node.args)
        if not any(map(self._is_place, [subtracted, *_subtracted_in(added)])):
            return node
        return node.map(lambda side: Op(side.dtype, "seal", (side,)) if self._is_place(side) else side)

    def _is_place(self, value: Expr) -> bool:
        """Whether TileLang can follow it to a block, a position or a loop's counter, whose bounds it may know."""
        return any(isinstance(node, ir.Position) or node in self._places for node in walk(value))

    def _is_size(self, value: Expr) -> bool:
        if isinstance(value, Op) and value.name == "cast" and value.dtype == I64:
            value = value.args[0]
        return value.value >= 0 if isinstance(value, Const) else any(value in v.shape for v in self._kernel.views)

    def _scalar(self, part: Expr, wish: str) -> Expr:
        """A name would hide a scalar's factors, so only the parts that are opaque anyway get one."""
        if ir.axes_in(part) or part.dtype.is_float:
            return part
        if is_plain(part):
            return part.map(lambda child: self._scalar(child, wish))
        if part not in self._known:
            named = ir.Value(part.dtype, self._names.fresh(_scalar_name(part, wish)))
            self._scalars.append(ir.Let(named, part))
            self._known[part] = named
            if isinstance(part, Op) and part.name == "seal" and (multiple := self._runs.multiple(part.args[0])) > 1:
                factor = const(multiple, part.dtype)  # which the seal would hide
                self._known[part] = Op(part.dtype, "index_mul", (Op(part.dtype, "floordiv", (named, factor)), factor))
        return self._known[part]


def _is_quotient(value: Expr) -> bool:
    return isinstance(value, Op) and value.name == "floordiv" and isinstance(value.args[0], ir.Value)


def _scalar_name(part: Expr, line: str) -> str:
    """For a scalar part of the line with this name, or of a step that has none."""
    match part:
        case Op(name="shr", args=(ir.Value(name=name), Const(value=count))) if count >= I32.bits - 1:
            return f"{name}_upper"
    return "limit" if re.search(r"_ok(_\d+)?$", line) else f"{line}_block" if line else "index"


def _sealing_the_start(node: Expr) -> Expr:
    """A position holds no negation, so the seal is needed only where the tile starts."""
    match node:
        case Op(name="seal", args=(Op(name="index_add", args=(start, ir.Position() as position)) as place,)):
            if not ir.axes_in(start):
                return replace(place, args=(Op(start.dtype, "seal", (start,)), position))
    return node


def _subtracted_in(total: Expr) -> Iterator[Expr]:
    for node in walk(total):
        match node:
            case Op(name="index_sub", args=(_, term)):
                yield term
            case Op(name="index_mul", args=args) if any(isinstance(arg, Const) and arg.value < 0 for arg in args):
                yield node


def stays_wide(access: ir.Access, view: ir.View, kernel: ir.Kernel, runs: Runs) -> bool:
    """Whether TileLang can see that an access of a `spelled_out` kernel has the runs that it promises."""
    if (along := access.along) is None:
        return True
    width, places = min(access.width, LONGEST_RUN), access.offset.children
    varying = [node for node in walk(*places, access.mask) if along in ir.axes_in(node)]
    if any(isinstance(node, ir.Value) for node in varying) or not all(map(is_plain, [*varying, *walk(*view.strides)])):
        return False
    return runs.is_uniform(access.mask, along, width) and all(
        runs.counts_up(at, along, width)
        if along in ir.axes_in(at)
        else runs.multiple(at) * _multiple_of_stride(step, kernel, runs) >= width
        for at, step in zip(places, view.strides, strict=True)
    )


def _multiple_of_stride(stride: Expr, kernel: ir.Kernel, runs: Runs) -> int:
    """Also of `N // 16`, as for a row's scales."""
    promises = {each.value: each.multiple for each in kernel.parameters if isinstance(each, ir.Scalar)}
    match stride:
        case Op(name="floordiv", args=(ir.Value() as size, Const(value=int(divisor)))):
            if promises.get(size, 1) % divisor == 0:
                return promises.get(size, 1) // divisor
    return runs.multiple(stride)


def unsigned_subscripts(access: ir.Access, view: ir.View | None) -> list[Expr]:
    """Those that keep an offset in 32 bits, where a thread accesses many single elements. TileLang would use 64.

    One will do, unless it has 64 bits itself. TileLang joins no accesses that have one.
    """
    places = access.offset.children
    if view is None or access.along or len(places) < 2 or ir.held(ir.axes_in(*places)) < _MANY_ADDRESSES:
        return []
    if access.offset.dtype == I64 or all(isinstance(size, Const) for size in (*view.shape, *view.strides)):
        return []
    return [at for at in places if at.dtype == I64] or [next(filter(ir.axes_in, places))]
