"""Turns a sum that the planner wrote out term by term back into a loop, which the backend unrolls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dslc.backends.outlining.lanes import is_like
from dslc.backends.tidying import definitions_of, in_subscripts, inliner, is_fault, with_bodies
from dslc.dtypes import BOOL, I32
from dslc.lower.arithmetic import convert, index_op
from dslc.lower.names import Names, names_in
from dslc.program.build import const, op
from dslc.program.expr import FALSE, Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

Passes = tuple[Expr, ...]  # what stands at one place of each term

_FEWEST_TERMS = 4
_SUMS = ("add", "index_add")


@dataclass(frozen=True)
class Unrolled(ir.Loop):
    """It counts from 0 to a constant."""

    @property
    def passes(self) -> int:
        assert isinstance(self.stop, Const)
        return int(self.stop.value)


class _Unlike(Exception):
    """The terms differ by more than a counter."""


def with_loops(kernel: ir.Kernel) -> ir.Kernel:
    """The terms are added in the same order. Only a sum whose loads serve nothing else becomes a loop."""
    return with_bodies(kernel, partial(_with_loop, kernel=kernel, names=Names(names_in(kernel))))


def _with_loop(body: Body, kernel: ir.Kernel, names: Names) -> Iterator[ir.Instruction]:
    """For the body's last such sum."""
    lets = {step.result: step for step in body if isinstance(step, ir.Let)}
    if sum(isinstance(step, ir.Load) for step in body) >= _FEWEST_TERMS:
        for total, reader in _whole_sums(body, lets):
            if len(terms := _terms(total, lets)) >= _FEWEST_TERMS:
                try:
                    return iter(_Roller(body, kernel, names).body(total, terms, reader))
                except _Unlike:
                    continue
    return iter(body)


def _is_sum(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in _SUMS


def _earlier_terms(total: Expr, lets: dict[ir.Value, ir.Let]) -> Expr:
    """A long sum is cut into lines. A part that the source names is a term."""
    first = total.children[0]
    let = lets.get(first) if isinstance(first, ir.Value) else None
    return let.value if let and not let.label and _is_sum(let.value) else first


def _whole_sums(body: Body, lets: dict[ir.Value, ir.Let]) -> list[tuple[Expr, ir.Instruction]]:
    """Each with the first step that has it."""
    readers: dict[Expr, ir.Instruction] = {}
    for step in (step for step in body if isinstance(step, ir.Let | ir.Store | ir.Pack | ir.TileReduce)):
        for node in filter(_is_sum, walk(*walking.operands(step))):
            readers.setdefault(node, step)
    parts = {_earlier_terms(total, lets) for total in readers}
    return [(total, step) for total, step in reversed(readers.items()) if total not in parts]


def _terms(total: Expr, lets: dict[ir.Value, ir.Let]) -> list[Expr]:
    terms = []
    while _is_sum(total):
        terms.append(total.children[1])
        total = _earlier_terms(total, lets)
    return [total, *reversed(terms)]


class _Roller:
    def __init__(self, body: Body, kernel: ir.Kernel, names: Names) -> None:
        self._body, self._kernel, self._names = body, kernel, names
        self._steps: dict[Expr, ir.Instruction] = {value: step for step in body for value in walking.results(step)}
        self._counter = ir.Value(I32, ":counter")  # these get their names when the loop is certain
        self._inside: dict[ir.Value, ir.Instruction] = {}
        self._rolled: dict[Passes, Expr] = {}
        self._replaced: set[Expr] = set()

    def body(self, total: Expr, terms: Sequence[Expr], reader: ir.Instruction) -> Body:
        term = self._roll(tuple(terms))
        if not any(isinstance(step, ir.Load) and step.result.axes for step in self._inside.values()):
            raise _Unlike
        faults = [step for step in self._body if is_fault(step) and self._reads_replaced(step)]
        if any(self._body.index(step) > self._body.index(reader) for step in faults):
            raise _Unlike
        flags, report = self._after_the_loop(faults, len(terms)) if faults else ((), ())
        result = ir.Value(total.dtype, ":total", self._kernel.axes_of(total))
        nothing = const(-0.0 if total.dtype.is_float else 0, total.dtype)  # 0.0 would change a sum of -0.0
        carried = ir.Carried(result, nothing, Op(total.dtype, "add", (result, term)))
        start, stop, one = (const(bound, I32) for bound in (0, len(terms), 1))
        loop = Unrolled(self._counter, start, stop, one, (carried, *flags), tuple(self._inside.values()))
        sums, name = dict[Expr, Expr]({total: result}), "total"
        if isinstance(reader, ir.Let) and reader.value == total and self._can_stand_for(result, reader.result):
            sums[reader.result], name = result, reader.result.name if reader.label else name
        summed = rewriter(lambda node: node, sums)
        steps: list[ir.Instruction] = []
        for step in (step for step in self._body if step not in faults):
            steps += [*[loop, *report] * (step is reader), walking.map_operands(step, summed)]
        return self._named(self._without_replaced(steps), loop, name)

    def _can_stand_for(self, total: ir.Value, line: ir.Value) -> bool:
        """Not if another body reads the line, or a loop's updates."""
        steps = (step for step in walking.instructions(self._kernel.body) if step not in self._body)
        elsewhere = walk(*(operand for step in steps for operand in walking.operands(step)))
        return total.axes == line.axes and line not in elsewhere

    def _reads_replaced(self, step: ir.Instruction) -> bool:
        behind = inliner(definitions_of(self._kernel))
        return not self._replaced.isdisjoint(walk(*map(behind, walking.operands(step))))

    def _after_the_loop(self, faults: Sequence[ir.Instruction], count: int) -> tuple[tuple[ir.Carried], Body]:
        """A store in each pass would keep the next pass's loads from starting."""
        stores = [step for step in faults if isinstance(step, ir.Store)]
        if len(stores) != count or len({store.value for store in stores}) > 1:
            raise _Unlike
        access = self._access([store.access for store in stores])
        seen = ir.Value(BOOL, self._names.new("out_of_range"), self._kernel.axes_of(access.mask))
        carried = ir.Carried(seen, FALSE, op("or", seen, access.mask))
        return (carried,), (replace(stores[0], access=replace(access, mask=seen)),)

    def _roll(self, passes: Passes) -> Expr:
        if len(set(passes)) == 1:
            return passes[0]
        if passes not in self._rolled:
            self._rolled[passes] = self._counted(passes) or self._loaded(passes) or self._computed(passes)
        return self._rolled[passes]

    def _counted(self, passes: Passes) -> Expr | None:
        """Subscripts or offsets that go up in equal steps."""
        if passes[0].dtype.kind != "int":
            return None
        starts, shifts = zip(*map(self._split, passes), strict=True)
        first, step = shifts[0], shifts[1] - shifts[0]
        is_even = shifts == tuple(first + at * step for at in range(len(passes)))
        if len(set(starts)) > 1 or not is_even or max(map(abs, shifts)) > I32.largest // 2:
            return None
        shift = convert(index_op("add", index_op("mul", self._counter, step), first), passes[0].dtype)
        return shift if starts[0] is None else index_op("add", starts[0], shift)

    def _split(self, value: Expr) -> tuple[Expr | None, int]:
        if type(value) is Const:
            return None, int(value.value)
        match self._value_of(value):
            case Op(name="index_add", args=(start, Const(value=shift)) | (Const(value=shift), start)):
                base, more = self._split(start)
                return base, int(shift) + more
        return value, 0

    def _value_of(self, value: Expr) -> Expr:
        return step.value if isinstance(step := self._steps.get(value), ir.Let) else value

    def _loaded(self, passes: Passes) -> Expr | None:
        loads = [load for load in map(self._load_of, passes) if load]
        if len(loads) != len(passes):
            return None
        if loads[0].access.buffer.written or len({load.zeroed for load in loads}) > 1:
            raise _Unlike
        access = self._access([load.access for load in loads])
        return self._defined(passes, replace(loads[0], access=access))

    def _load_of(self, value: Expr) -> ir.Load | None:
        """A lane of a run that is the same for the whole block is loaded by itself."""
        match self._steps.get(value):
            case ir.Load() as load:
                return load
            case ir.Unpack(lanes, run) if isinstance(whole := self._steps.get(run), ir.Load) and len(run.axes) == 1:
                assert isinstance(value, ir.Value)
                at = partial(self._at_lane, lane=ir.Position(run.axes[0]), number=lanes.index(value))
                access = ir.Access(whole.access.buffer, at(whole.access.offset), at(whole.access.mask))
                return replace(whole, result=value, access=in_subscripts(access, self._kernel))
        return None

    def _at_lane(self, expr: Expr, lane: ir.Position, number: int) -> Expr:
        along = {name: value for name, value in definitions_of(self._kernel).items() if lane.axis in ir.axes_in(name)}

        def rule(node: Expr) -> Expr:
            if isinstance(node, ir.Position) and node.axis == lane.axis:
                return const(number, node.dtype)
            is_sum = isinstance(node, Op) and node.name == "index_add"
            return index_op("add", node.children[0], node.children[1]) if is_sum else node

        return rewriter(rule)(inliner(along)(expr))

    def _access(self, accesses: Sequence[ir.Access]) -> ir.Access:
        first = accesses[0]
        if any(replace(each, offset=first.offset, mask=first.mask) != first for each in accesses):
            raise _Unlike
        offsets, masks = tuple(each.offset for each in accesses), tuple(each.mask for each in accesses)
        return replace(first, offset=self._roll(offsets), mask=self._roll(masks))

    def _computed(self, passes: Passes) -> Expr:
        values = tuple(map(self._value_of, passes))
        if values != passes:
            value, let = self._roll(values), self._steps.get(passes[0])
            is_line = isinstance(let, ir.Let) and ir.axes_in(value) == set(let.result.axes)
            return self._defined(passes, replace(let, value=value)) if is_line and isinstance(let, ir.Let) else value
        last = passes[-1]
        if not isinstance(last, Op) or not all(is_like(each, last) for each in passes):
            raise _Unlike
        return replace(last, args=tuple(map(self._roll, zip(*(each.children for each in passes), strict=True))))

    def _defined(self, passes: Passes, step: ir.Let | ir.Load) -> ir.Value:
        if any(ir.axes_in(each) != set(step.result.axes) for each in passes):
            raise _Unlike
        result = replace(step.result, name=f"{step.result.name}:{len(self._inside)}")
        self._inside[result] = replace(step, result=result)
        self._replaced.update(passes)
        return result

    def _without_replaced(self, steps: Sequence[ir.Instruction]) -> list[ir.Instruction]:
        """A load that something else still needs would be made twice."""
        own = set(walking.instructions(self._body))
        others = (step for step in walking.instructions(self._kernel.body) if step not in own)
        needed = set(walk(*(operand for step in others for operand in walking.operands(step))))
        kept: list[ir.Instruction] = []
        for step in reversed(steps):
            is_idle = isinstance(step, ir.Let | ir.Load | ir.Unpack) and needed.isdisjoint(walking.results(step))
            if not is_idle:
                kept.append(step)
                needed |= walking.values_in((step,))
        if any(value in needed and self._load_of(value) for value in self._replaced):
            raise _Unlike
        return kept[::-1]

    def _named(self, steps: Sequence[ir.Instruction], loop: ir.Loop, total: str) -> Body:
        """A value in the loop takes the name that it had in the first term, if that is free now."""
        free = {value.name for value in self._steps if isinstance(value, ir.Value)}
        free -= {value.name for step in steps for value in walking.results(step)}
        wishes = {value: value.name.partition(":")[0] for value in self._inside}
        wishes |= {loop.counter: "k", loop.carried[0].value: total}
        renamed: dict[Expr, ir.Value] = {}
        for value, wish in wishes.items():
            renamed[value] = replace(value, name=wish if wish in free else self._names.new(wish))
            free.discard(wish)
        rename = rewriter(lambda node: node, dict[Expr, Expr](renamed))

        def named(step: ir.Instruction) -> ir.Instruction:
            new = walking.map_operands(step, rename)
            if step is loop and isinstance(new, ir.Loop):
                carried = (replace(each, value=renamed.get(each.value, each.value)) for each in new.carried)
                inside = tuple(map(named, new.body))
                return replace(new, counter=renamed[new.counter], carried=tuple(carried), body=inside)
            if isinstance(new, ir.Let | ir.Load):
                return replace(new, result=renamed.get(new.result, new.result))
            return new

        return tuple(map(named, steps))
