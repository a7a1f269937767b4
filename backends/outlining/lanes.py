"""Where the neighbouring points of a run do alike, their copies of the work become one tile with an axis of lanes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from dslc.backends.outlining.trees import with_reductions_over_lanes
from dslc.dtypes import BOOL, I32
from dslc.lower.arithmetic import convert, index_op
from dslc.lower.names import names_in
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

Lanes = tuple[Expr, ...]

_UNCHANGED_BY_ZERO = ("add", "index_add", "shl", "shr")  # as their second operand, which lane 0 then lacks


def with_tiles_for_lanes(kernel: ir.Kernel, *, wholly: bool) -> ir.Kernel:
    """Each element gets the operations that it had. The kernel stays as it is unless fewer lanes are left.

    With `wholly` it also stays if a Pack would be left, or no Unpack would go. Triton would lay such tiles out anew.
    """
    is_straight = not any(isinstance(step, ir.Loop | ir.If) for step in kernel.body)
    if not is_straight or not any(isinstance(step, ir.Pack) for step in kernel.body):
        return kernel
    reducing = kernel if wholly else with_reductions_over_lanes(kernel)
    if (body := rolled_body(reducing.body, reducing)) is None:
        return kernel
    is_better = _lanes_in(body) < _lanes_in(kernel.body) and len(body) <= len(reducing.body) + _moves_in(body)
    if wholly:
        before, after = ([type(step) for step in steps] for steps in (kernel.body, body))
        is_better &= ir.Pack not in after and after.count(ir.Unpack) < before.count(ir.Unpack)
    return replace(kernel, body=body) if is_better else kernel


def rolled_body(body: Body, kernel: ir.Kernel) -> Body | None:
    """One of the kernel's bodies, which has no control flow, with tiles for all lanes that do alike."""
    own = replace(kernel, body=body)
    try:
        return _renamed(_Roller(own).body(), own, names_in(kernel) | names_in(own))
    except _Entangled:
        return None


def _unpacked(body: Sequence[ir.Instruction]) -> set[Expr]:
    return {lane for step in body if isinstance(step, ir.Unpack) for lane in step.results}


def _moves_in(body: Sequence[ir.Instruction]) -> int:
    """The Packs that only rearrange the lanes of a run."""
    unpacked = _unpacked(body)
    return sum(isinstance(step, ir.Pack) and unpacked.issuperset(step.values) for step in body)


def _lanes_in(body: Sequence[ir.Instruction]) -> int:
    """Those that are unpacked, or computed to be packed."""
    unpacked = _unpacked(body)
    return len(unpacked) + sum(len(set(step.values) - unpacked) for step in body if isinstance(step, ir.Pack))


class _Entangled(Exception):
    """One lane is needed before another can be computed."""


class _Roller:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel
        self._steps = {value: step for step in kernel.body for value in walking.results(step)}
        self._lets: dict[Expr, ir.Let] = {step.result: step for step in kernel.body if isinstance(step, ir.Let)}
        self._tiles: dict[Lanes, Expr] = {s.results: s.value for s in kernel.body if isinstance(s, ir.Unpack)}
        self._due: dict[Expr, list[ir.Value]] = {}  # the tiles that stand where this value stood
        self._numbers = count()
        self._packed: dict[Expr, Expr] = {}
        for pack in (step for step in kernel.body if isinstance(step, ir.Pack)):
            tile = self._rolled(pack.values, pack.result.axes[-1], pack.result.name)
            if ir.axes_in(tile) == set(pack.result.axes):
                self._packed[pack.result] = tile

    def _rolled(self, lanes: Lanes, axis: ir.Axis, wish: str) -> Expr:
        if len(set(lanes)) == 1:
            return lanes[0]
        if lanes not in self._tiles:
            values = tuple(self._lets[each].value if each in self._lets else each for each in lanes)
            tile = self._alike(values, axis, wish)
            if tile is None:
                tile = self._new(lanes[0].name if isinstance(lanes[0], ir.Value) else wish, lanes, axis)
                self._steps[tile] = ir.Pack(tile, lanes)
            elif all(each in self._lets for each in lanes) and len(set(lanes)) == len(lanes):
                tile = self._named(lanes, tile, axis)
            self._tiles[lanes] = tile
        return self._tiles[lanes]

    def _alike(self, lanes: Lanes, axis: ir.Axis, wish: str) -> Expr | None:
        last = lanes[-1]
        if lanes in self._tiles:
            return self._tiles[lanes]
        if all(type(each) is Const for each in lanes):
            return _as_progression(lanes, axis)
        if not isinstance(last, Op) or any(each.dtype != BOOL and each.dtype.size < 4 for each in lanes):
            return None
        if last.name in _UNCHANGED_BY_ZERO and last.dtype.kind == "int" and isinstance(last.args[1], Const):
            lanes = tuple(each if is_like(each, last) else _with_zero(each, last) for each in lanes)
        if not all(is_like(each, last) for each in lanes):
            return None
        columns = list(zip(*(each.children for each in lanes), strict=True))
        if last.name == "cast" and last.args[0].dtype != BOOL and last.args[0].dtype.size < 4:
            return self._narrowed(lanes, axis, wish)
        return replace(last, args=tuple(self._rolled(column, axis, wish) for column in columns))

    def _narrowed(self, lanes: Lanes, axis: ir.Axis, wish: str) -> Expr | None:
        """A value that is rounded to a narrow type and widened again. No Pack may have the narrow one."""
        widened, narrow = lanes[-1], [each.children[0] for each in lanes]
        assert isinstance(widened, Op)
        if not (isinstance(last := narrow[-1], Op) and all(is_like(each, last) for each in narrow)):
            return None
        if len(last.args) != 1 or last.args[0].dtype.size < 4:
            return None
        source = self._rolled(tuple(each.children[0] for each in narrow), axis, wish)
        return replace(widened, args=(replace(last, args=(source,)),))

    def _new(self, name: str, lanes: Lanes, axis: ir.Axis) -> ir.Value:
        """Its name is made an identifier when all are known."""
        return ir.Value(lanes[0].dtype, f"{name}:{next(self._numbers)}", (*self._kernel.axes_of(*lanes), axis))

    def _named(self, lanes: Lanes, value: Expr, axis: ir.Axis) -> Expr:
        lets = [self._lets[each] for each in lanes]
        tile = self._new(lets[0].result.name, lanes, axis)
        if ir.axes_in(value) != set(tile.axes):
            return value
        self._steps[tile] = replace(lets[0], result=tile, value=value)
        self._due.setdefault(max(lanes, key=list(self._lets).index), []).append(tile)
        results = tuple(let.result for let in lets)
        if all(each.axes == tile.axes[:-1] and isinstance(self._steps[each], ir.Let) for each in results):
            self._steps |= dict.fromkeys(results, ir.Unpack(results, tile))  # for whatever still reads one lane
        return tile

    def body(self) -> list[ir.Instruction]:
        """Accesses keep their order. The rest stays where it was, unless it is needed earlier."""
        unpacked = rewriter(lambda node: node, self._packed)
        self._steps = {value: walking.map_operands(step, unpacked) for value, step in self._steps.items()}
        effects = [walking.map_operands(step, unpacked) for step in self._kernel.body if not _is_pure(step)]
        live, pending = set[ir.Value](), list(walking.values_in(tuple(effects)))
        while pending:
            if (value := pending.pop()) not in live and value in self._steps:
                live.add(value)
                pending += walking.values_in((self._steps[value],))
        body: list[ir.Instruction] = []
        done, begun = set[ir.Value](), set[ir.Value]()

        def add(step: ir.Instruction) -> None:
            for node in walk(*walking.operands(step)):
                if isinstance(node, ir.Value):
                    need(node)
            body.append(step)
            done.update(walking.results(step))

        def need(value: ir.Value) -> None:
            if value in self._steps and value not in done:
                if value in begun or not _is_pure(self._steps[value]):
                    raise _Entangled
                begun.add(value)
                add(self._steps[value])

        for step in self._kernel.body:
            if not _is_pure(step):
                add(effects.pop(0))
                continue
            for value in walking.results(step):
                stays = type(self._steps[value]) is type(step)
                for each in live.intersection(self._due.get(value, [])) | (live & {value} if stays else set()):
                    need(each)
        return body


def _is_pure(step: ir.Instruction) -> bool:
    return isinstance(step, ir.Let | ir.Pack | ir.Unpack)


def is_like(value: Expr, other: Op) -> bool:
    """Whether they differ only in their operands' values."""
    is_typed_alike = [arg.dtype for arg in value.children] == [arg.dtype for arg in other.args]
    return isinstance(value, Op) and is_typed_alike and replace(value, args=other.args) == other


def _with_zero(value: Expr, like: Op) -> Expr:
    return replace(like, args=(value, const(0, like.dtype)))


def _as_progression(numbers: Lanes, axis: ir.Axis) -> Expr | None:
    """Small integers that go up in equal steps, and may start again."""
    values = [each.value for each in numbers if isinstance(each, Const) and each.dtype.kind == "int"]
    if not values or max(map(abs, values)) > 1 << 16:
        return None
    start, step, period = int(values[0]), int(values[1] - values[0]), len(set(values))
    if period.bit_count() != 1 or values != [start + lane % period * step for lane in range(len(values))]:
        return None
    lane: Expr = ir.Position(axis)
    lane = lane if period == len(values) else Op(I32, "mod", (lane, const(period, I32)))
    return convert(index_op("add", index_op("mul", lane, step), start), numbers[0].dtype)


def _renamed(body: list[ir.Instruction], kernel: ir.Kernel, taken: set[str]) -> Body:
    """A tile takes the name of its first lane if that is free now, and otherwise that of a later one or a new one."""
    defined = [value for step in body for value in walking.results(step)]
    before = {value.name for step in kernel.body for value in walking.results(step)}
    free = before - {value.name for value in defined}
    wishes = {value: value.name.partition(":")[0] for value in defined if ":" in value.name}
    wishes |= {
        s.value: s.results[0].name for s in kernel.body if isinstance(s, ir.Unpack) and s.results[0].name in free
    }
    names: dict[Expr, ir.Value] = {}
    for value in (value for value in defined if value in wishes):
        name = next(name for name in _candidates(wishes[value]) if name in free or name not in taken)
        free.discard(name)
        taken.add(name)
        names[value] = replace(value, name=name)
    rename = rewriter(lambda node: node, names)
    steps = (walking.map_operands(step, rename) for step in body)
    return tuple(
        replace(step, result=names.get(step.result, step.result))
        if isinstance(step, ir.Let | ir.Load | ir.Pack)
        else step
        for step in steps
    )


def _candidates(wish: str) -> Iterator[str]:
    """A stem alone may be a reserved word."""
    stem = re.sub(r"_\d+$", "", wish)
    yield from [wish] * (wish == stem)
    yield from (f"{stem}_{number}" for number in count(1))
