"""Sorts a kernel's instructions into as few `T.Parallel` loops as their order allows."""

from dataclasses import replace
from typing import TypeGuard

from dslc.backends.outlining import Call, Unrolled
from dslc.backends.tidying import WHY_DIVISIONS_BRANCH, with_zeroed_loads
from dslc.backends.tilelang.memory import stored_type
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.spelling import is_choice, is_clamp, is_division, with_named_arms
from dslc.backends.tilelang.tile_level.boxes import Box, Boxes, with_widened_boxes
from dslc.backends.tilelang.tile_level.fragments import for_fragments
from dslc.backends.tilelang.tile_level.indices import Variable, spelled_out
from dslc.backends.tilelang.tile_level.keys import FROM_KEY, key_for
from dslc.backends.tilelang.tile_level.lanes import Lanes, chosen_by_lane
from dslc.backends.tilelang.tile_level.layouts import Frame, access_frame, widest_frames
from dslc.backends.tilelang.tile_level.lines import Copy, Line, Move, Reduction, Step, Update, operands_of
from dslc.backends.tilelang.tile_level.reductions import (
    by_item,
    goes_by_bits,
    identity_of,
    is_in_lanes,
    needs_ordered_bits,
    note_reduction,
    partial_totals,
    reduction_of,
)
from dslc.dtypes import BOOL, F32, I32, U8, DType
from dslc.program.build import bitcast, cast, const, op
from dslc.program.expr import TRUE, Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking


class Steps:
    def __init__(self, kernel: ir.Kernel, names: Names) -> None:
        self._kernel, self._names = kernel, names
        self.steps: list[Step] = []
        self.held: dict[ir.Value, int] = {}  # in a fragment or a variable, each with the step that defines it
        self._definitions: dict[Expr, Expr] = {}
        self._scalars: dict[Expr, int] = {}
        self._comments: list[ir.Comment] = []
        self._converted: dict[tuple[Expr, Frame], ir.Value] = {}  # since a block of steps began or ended
        self._storing = False
        self._first_open = 0  # the first step that may take more lines
        self._folding: dict[Expr, tuple[Expr, Frame]] = {}  # a thread's partial results, with their terms and axes
        spelled = with_widened_boxes(spelled_out(with_zeroed_loads(for_fragments(kernel)), names), names)
        body, self._boxes = spelled.body, Boxes(spelled)
        self.unsigned = _only_divided(body)
        loops = (step for step in walking.instructions(body) if isinstance(step, Unrolled))
        self._unrolled = {step.access for loop in loops for step in loop.body if isinstance(step, ir.Load)}
        self._widest = list(map(set, widest_frames(kernel)))
        self._lanes = Lanes(body)
        self._carried: set[Expr] = set()  # these change, so what is made from one needs a variable too
        self._shared_totals = _shared_totals(body)
        self._partial_totals = partial_totals(body)
        self._as_bits: dict[Expr, Expr] = {}  # those that stay integers between two reductions
        self._unsigned_copies: dict[Expr, ir.Value] = {}
        for instruction in body:
            self._add(instruction)

    def _add(self, instruction: ir.Instruction) -> None:
        self._storing = isinstance(instruction, ir.Store)
        match instruction:
            case ir.Comment() if instruction != WHY_DIVISIONS_BRANCH:
                self._comments.append(instruction)
            case Variable(result, value):
                self._hold(result, value)
            case ir.Let(result, value):
                self._let(result, value)
            case ir.Load(result, access) if result.dtype == BOOL:
                byte = self._value(f"{result.name}_byte", U8, result.axes)
                self._add(ir.Load(byte, access))
                self._let(result, op("ne", cast(byte, I32), 0))
            case ir.Load(result, access) if box := self._box_to_load(access, result.axes):
                copy = Copy(access, box, result, True, instruction.zeroed)
                self.held[result] = self._place(Step("load", (), box.guard), copy)
            case ir.Load(result, access):
                self.held[result] = self._place(Step("load", result.axes, access.mask), instruction)
            case ir.Store(access) if access.buffer.space == "host":
                frame = self._kernel.axes_of(access.mask)
                self._append(Step("fault", frame, access.mask), instruction)
            case ir.Store():
                self._store(instruction)
            case ir.TileReduce():
                for part in by_item(instruction):
                    (self._fold if part.each_thread else self._fold_lanes if is_in_lanes(part) else self._reduce)(part)
            case ir.If():
                self._branch(instruction)
            case ir.Loop():
                self._loop(instruction)
            case ir.Swap():
                self._swap(instruction)
            case ir.Unpack():
                self._unpack(instruction)
            case ir.Pack():
                self._pack(instruction)
            case ir.Barrier():
                self._append(Step("barrier", ()), instruction)

    def _box_to_load(self, access: ir.Access, frame: Frame) -> Box | None:
        """CUDA would branch around a guarded copy, and so the passes of an unrolled loop would wait for each other."""
        box = self._boxes.of(access, frame)
        return None if box and box.guard != TRUE and access in self._unrolled else box

    def _value(self, wish: str, dtype: DType, axes: Frame) -> ir.Value:
        return ir.Value(dtype, self._names.fresh(wish), axes)

    def _let(self, result: ir.Value, value: Expr) -> None:
        self._definitions[result] = value
        if is_division(value) and not result.axes:
            value = self._with_a_variable(value)
        if result.axes and _is_float_cast(value) and _is_float_cast(narrow := value.children[0]):
            value = Op(value.dtype, "cast", (self._in_fragment(result.name, narrow, result.axes),))
        value = self._prepared(result, value)
        is_exact = (not result.dtype.is_float and result.dtype.size >= 4) or result.dtype == BOOL
        is_exact &= not (isinstance(value, Op) and value.name in ir.SATURATING)
        is_copy = result.axes and _is_float_cast(value) and self._is_fragment(value.children[0], result.axes)
        at = self._place(Step("convert", ()) if is_copy else Step("compute", result.axes), ir.Let(result, value))
        if is_exact and not result.axes and result not in self.unsigned and self._carried.isdisjoint(walk(value)):
            self._scalars[result] = at
        else:
            self.held[result] = at

    def _hold(self, result: ir.Value, value: Expr) -> None:
        """In a fragment or a variable, whatever its type."""
        value = self._prepared(result, value)
        self.held[result] = self._place(Step("compute", result.axes), ir.Let(result, value))

    def _prepared(self, result: ir.Value, value: Expr) -> Expr:
        """With lines of their own for the parts that need one."""

        def line(part: Expr, word: str) -> Expr:
            if result.axes and not ir.axes_in(part):
                return part
            self._let(named := self._value(f"{result.name}_{word}", part.dtype, result.axes), part)
            return named

        def one_choice(node: Expr) -> Expr:
            """A choice between fragments is too long to be a factor as well."""
            is_long = is_choice(node) and all(ir.axes_in(part) for part in node.children)
            return line(node, "choice") if is_long and node.dtype.is_float and node in factors else node

        def one_clamp(node: Expr) -> Expr:
            """The choice that it becomes spells its operand twice. Beside another extreme it stays a call."""
            inner = node.children[0] if is_clamp(node) else node
            is_long = inner != node and isinstance(inner, Op) and inner.name not in ("min", "max")
            is_long &= ir.axes_in(node) == set(result.axes)
            return node.map(lambda part: line(part, "unclamped") if part.children else part) if is_long else node

        value = self._with_widened_fragments(value) if result.axes else value
        if not result.axes or set(result.axes) not in self._widest:
            named = rewriter(lambda node: node if node == value else self._with_named_ratio(node))(value)
            return rewriter(one_clamp)(named)
        value = with_named_arms(value, line)
        factors = {arg for node in walk(value) if isinstance(node, Op) and node.name == "mul" for arg in node.args}
        return rewriter(one_choice)(value)

    def _with_named_ratio(self, node: Expr) -> Expr:
        """Of two sizes or integer scalars. It is the same for all elements."""
        match node:
            case Op(name="div", args=(Op(args=(ir.Value(axes=()) as a,)), Op(args=(ir.Value(axes=()) as b,)))):
                if a.dtype.kind == b.dtype.kind == "int":
                    self._let(ratio := self._value(f"{a.name}_over_{b.name}", node.dtype, ()), node)
                    return ratio
        return node

    def _with_widened_fragments(self, value: Expr) -> Expr:
        """Within a loop, CUDA would take each narrow float out of its word before it converts it."""

        def rule(node: Expr) -> Expr:
            match node:
                case Op(args=(ir.Value() as narrow,)) if node != value and node.dtype == F32 and _is_float_cast(node):
                    if narrow in self.held and ir.held(narrow.axes) > 1:
                        return self._in_fragment(narrow.name.partition(f"_{narrow.dtype}")[0], node, narrow.axes)
            return node

        return rewriter(rule)(value)

    def _with_a_variable(self, division: Expr) -> Expr:
        """If it read none, TileLang would repeat it in each offset, in 64 bits. An unsigned one needs no correction."""
        dividend, divisor = division.children
        if dividend in self.unsigned or divisor in self.unsigned:
            return division
        if dividend not in self._unsigned_copies:
            wish = f"{dividend.name}_unsigned" if isinstance(dividend, ir.Value) else "dividend"
            copy = self._unsigned_copies[dividend] = self._value(wish, dividend.dtype, ())
            self.unsigned.add(copy)
            self._let(copy, dividend)
        assert isinstance(division, Op)
        return Op(division.dtype, division.name, (self._unsigned_copies[dividend], divisor))

    def _is_fragment(self, value: Expr, frame: Frame) -> TypeGuard[ir.Value]:
        return isinstance(value, ir.Value) and value in self.held and value.axes == frame

    def _in_fragment(self, wish: str, value: Expr, frame: Frame) -> ir.Value:
        if self._is_fragment(value, frame):
            return value
        if _is_float_cast(value):  # `T.copy` converts two elements an instruction
            if (value, frame) not in self._converted:
                source = self._in_fragment(wish, value.children[0], frame)
                result = self._converted[value, frame] = self._value(f"{wish}_{value.dtype}", value.dtype, frame)
                self._let(result, Op(value.dtype, "cast", (source,)))
            return self._converted[value, frame]
        self._hold(result := self._value(wish, value.dtype, frame), value)
        return result

    def _store(self, store: ir.Store) -> None:
        """It stores from a fragment, whose layout gives each element to the thread that may have read it."""
        if not ir.axes_in(*walking.operands(store)):
            store = self._without_shared_totals(store)
        access, value = store.access, store.value
        frame = access_frame(access, self._kernel.axes_of(access.offset, access.mask, value))
        if value.dtype == BOOL:
            value = cast(cast(value, I32), stored_type(BOOL))
        wish = f"{access.buffer.name.removesuffix('_ptr')}_new"
        is_narrowed = _is_float_cast(value) and value.dtype != F32
        if box := self._boxes.of(access, frame):
            fragment = self._in_fragment(wish, value.children[0] if is_narrowed else value, frame)
            self._append(Step("copy", (), box.guard), Copy(access, box, fragment, False))
        else:
            if is_narrowed and access.along and (value, frame) not in self._converted:
                value = value.map(lambda wide: self._in_fragment(wish, wide, frame))
            elif frame:
                value = self._in_fragment(wish, value, frame)
            self._append(Step("store", frame, access.mask), ir.Store(access, value))

    def _without_shared_totals(self, store: ir.Store) -> ir.Store:
        """One thread makes this store. TileLang may give a fragment that it reads there to that thread alone."""
        copies: dict[Expr, Expr] = {}
        for total in (node for node in walk(*walking.operands(store)) if node in self._shared_totals):
            assert isinstance(total, ir.Value)
            copies[total] = copy = self._value(f"{total.name}_value", total.dtype, ())
            self._hold(copy, total)
        copied = walking.map_operands(store, rewriter(lambda node: node, copies))
        assert isinstance(copied, ir.Store)
        return copied

    def _fold(self, reduce: ir.TileReduce) -> None:
        """A thread combines its own elements. The loop reads a fragment, whose layout says which those are."""
        [result], [value], operation = reduce.results, reduce.values, reduce.function.sole_operation
        term, axes = self._folding.get(value, (value, ()))
        frame = self._kernel.axes_of(term, *map(ir.Position, (*axes, reduce.axis)))
        self._folding[result] = term, frame
        if result.axes:
            return
        del self._folding[result]
        identity = identity_of(reduce)
        assert operation and identity
        if not any(self._is_fragment(node, frame) for node in walk(term)):
            term = self._in_fragment(f"{result.name}_terms", term, frame)
        if not self._is_like(self.steps[-1], wanted := Step("fold", frame)) or self._reads_last_step(term):
            self.steps.append(wanted)
        self.held[result] = len(self.steps) - 1
        self._join(self.steps[-1], ir.Let(result, identity))
        self.steps[-1].lines.append(Update(result, replace(operation, args=(result, term))))

    def _fold_lanes(self, reduce: ir.TileReduce) -> None:
        [result], [value], operation = reduce.results, reduce.values, reduce.function.sole_operation
        identity, term = identity_of(reduce), self._prepared(result, value)
        assert operation and identity
        lines: list[Line] = [ir.Let(result, identity), Update(result, replace(operation, args=(result, term)))]
        self.held[result] = len(self.steps)
        self.steps.append(Step("lanes", result.axes, lines=lines, lanes=reduce.axis))

    def _reads_last_step(self, value: Expr) -> bool:
        return any(self.held.get(node) == len(self.steps) - 1 for node in walk(value) if isinstance(node, ir.Value))

    def _mark(self, step: Step) -> None:
        self.steps.append(step)
        self._first_open = len(self.steps)
        self._converted.clear()

    def _branch(self, branch: ir.If) -> None:
        marks = Step("if", (), branch.condition, [WHY_DIVISIONS_BRANCH]), Step("else", (), branch.condition)
        for merged in branch.merged:
            if not merged.value.axes:  # a variable from within an arm would end with it
                self._hold(merged.value, const(0, merged.value.dtype))
        for mark, (arm, ends) in zip(marks, branch.arms, strict=True):
            self._mark(mark)
            for step in arm:
                self._add(step)
            for end in ends:
                if end.result.axes:
                    self._add(end)
                else:
                    self._append(Step("compute", ()), Update(end.result, end.value))
        self._mark(Step("end", ()))

    def _loop(self, loop: ir.Loop) -> None:
        for carried in loop.carried:
            self._hold(carried.value, carried.initial)
        self._mark(Step("for", (), loop=loop))
        outside = dict(self._unsigned_copies)
        self._carried.update(walking.results(loop))
        for step in loop.body:
            self._add(step)
        self._update([each for each in loop.carried if each.update != each.value])
        self._unsigned_copies = outside
        self._carried.difference_update(walking.results(loop))
        self._mark(Step("end", ()))

    def _update(self, waiting: list[ir.Carried]) -> None:
        """All at once: a value changes only when no other update has yet to read it."""
        while waiting:
            unread = (a for a in waiting if not any(a.value in walk(b.update) for b in waiting if b is not a))
            if carried := next(unread, None):
                waiting.remove(carried)
                update = self._prepared(carried.value, carried.update)
                self._append(Step("compute", carried.value.axes), Update(carried.value, update))
                continue
            for at, (value, update) in enumerate([(each.value, each.update) for each in waiting]):
                self._hold(following := self._value(f"{value.name}_next", value.dtype, value.axes), update)
                waiting[at] = replace(waiting[at], update=following)

    def _swap(self, swap: ir.Swap) -> None:
        result, axis, distance = swap.result, swap.axis, swap.distance
        source = self._in_fragment(f"{result.name}_own", swap.value, result.axes)
        if distance >= axis.vector:
            self._hold(result, Op(result.dtype, "shuffle", (source, const(distance // axis.vector * axis.stride, I32))))
            return
        # TileLang cannot tell which thread has `position ^ distance`.
        position, pair = ir.Position(axis), const(2 * distance, I32)
        first = Op(I32, "index_mul", (Op(I32, "floordiv", (position, pair)), pair))
        within = Op(I32, "mod", (Op(I32, "index_add", (position, const(distance, I32))), pair))
        places = (Op(I32, "index_add", (first, within)) if each == axis else ir.Position(each) for each in result.axes)
        self.held[result] = self._append(Step("move", result.axes), Move(result, source, tuple(places)))

    def _unpack(self, unpack: ir.Unpack) -> None:
        for lane, result in enumerate(unpack.results):
            if result in self._lanes.read_alone:
                self._move(result, unpack.value, const(lane, I32))

    def _move(self, result: ir.Value, source: ir.Value, lane: Expr) -> None:
        places = (*map(ir.Position, source.axes[:-1]), lane)
        self.held[result] = self._append(Step("move", result.axes), Move(result, source, places))

    def _pack(self, pack: ir.Pack) -> None:
        *frame, lanes = pack.result.axes
        if moved := self._lanes.moved(pack):
            self._move(pack.result, *moved)
            return
        held = {value: self._in_fragment(pack.result.name, value, tuple(frame)) for value in dict.fromkeys(pack.values)}
        self._hold(pack.result, chosen_by_lane([held[value] for value in pack.values], ir.Position(lanes)))

    def _reduce(self, reduce: ir.TileReduce) -> None:
        [result], [value], how = reduce.results, reduce.values, reduction_of(reduce)
        assert how
        frame = self._kernel.axes_of(result, ir.Position(reduce.axis))
        by_bits, is_ordered = goes_by_bits(reduce), needs_ordered_bits(reduce, self._definitions)
        if by_bits:
            value = self._as_bits.get(value) or (key_for(how)([value]) if is_ordered else bitcast(value, I32))
        terms = self._in_fragment(f"{result.name}_terms", value, frame)
        total = self._value(f"{result.name}_bits", I32, result.axes) if by_bits else result
        self.held[total] = self._append(Step("reduce", ()), Reduction(how, terms, total, frame.index(reduce.axis)))
        if by_bits and result in self._partial_totals:
            self._as_bits[result] = total
        elif by_bits:
            self._let(result, FROM_KEY([total]) if is_ordered else bitcast(total, F32))
        note_reduction(reduce, self._definitions)

    def _place(self, wanted: Step, line: ir.Let | ir.Load | Copy) -> int:
        """Joins the first step of its kind that comes after all that it reads, and a load also after all stores."""
        first = self._first_open
        for leaf in (node for node in walk(*operands_of(line)) if isinstance(node, ir.Value)):
            at = self.held.get(leaf, self._scalars.get(leaf, -1))
            joins = at >= 0 and wanted.kind != "load" and self._is_like(self.steps[at], wanted)
            first = max(first, at if joins else at + 1)
        if wanted.kind == "load":
            first = max(
                [first, *(at + 1 for at, step in enumerate(self.steps) if step.kind in ("store", "copy", "barrier"))]
            )
        if any(isinstance(node, Call) and node.routine.is_handwritten for node in walk(*operands_of(line))):
            first = max(first, len(self.steps) - 1)  # random bits wait for no load, and would only take registers
        if wanted.kind == "convert":  # widened any earlier, it would take twice the registers while threads meet
            first = max([first, *(at + 1 for at, step in enumerate(self.steps) if step.kind == "reduce")])
        for at in range(first, len(self.steps)):
            if self._is_like(self.steps[at], wanted):
                self._join(self.steps[at], line)
                return at
        return self._append(wanted, line)

    def _append(self, wanted: Step, line: Line) -> int:
        """Stores share a loop only if each element keeps its order of them, as those to different places do."""
        last = self.steps[-1] if self.steps else None
        is_apart = wanted.kind == "move" or (wanted.kind == "load" and not wanted.frame)
        if last is None or not self._is_like(last, wanted) or is_apart:
            self.steps.append(last := wanted)
        self._join(last, line)
        return len(self.steps) - 1

    def _join(self, step: Step, line: Line) -> None:
        """A comment quotes a statement, and goes with the first line that computes or stores its value."""
        if isinstance(line, ir.Let | ir.Store | Copy) and step.kind not in ("fault", "load"):
            widens = isinstance(line, ir.Let) and step.kind == "convert" and line.result.dtype == F32
            name = line.result.name if isinstance(line, ir.Let) and (widens or not self._storing) else ""
            own = [each for each in self._comments if not name or each.text.startswith((f"{name}[", f"{name} ="))]
            self._comments = [each for each in self._comments if each not in own]
            step.lines += own
        step.lines.append(line)

    @staticmethod
    def _is_like(step: Step, other: Step) -> bool:
        return (step.kind, step.frame, step.mask) == (other.kind, other.frame, other.mask)


def _shared_totals(body: tuple[ir.Instruction, ...]) -> set[Expr]:
    """The results of reductions that more than single stores read."""
    steps = list(walking.instructions(body))
    totals: set[Expr] = {
        total for step in steps if isinstance(step, ir.TileReduce) and not step.each_thread for total in step.results
    }
    others = (step for step in steps if not isinstance(step, ir.Store) or ir.axes_in(*walking.operands(step)))
    return totals.intersection(walk(*(operand for step in others for operand in walking.operands(step))))


def _only_divided(body: tuple[ir.Instruction, ...]) -> set[Expr]:
    """The scalars that are computed only to be operands of scalar divisions."""
    steps = list(walking.instructions(body))
    scalars = [step for step in steps if type(step) is ir.Let and not step.result.axes]
    divisions = [let for let in scalars if is_division(let.value)]
    operands = {operand for let in divisions for operand in let.value.children}
    others = [each for step in steps if step not in divisions for each in walking.operands(step)]
    others += [part for operand in operands for part in operand.children]
    return (operands & {let.result for let in scalars}) - set(walk(*others))


def _is_float_cast(value: Expr) -> bool:
    """Between f32 and a narrow float."""
    if not isinstance(value, Op) or value.name != "cast" or isinstance(value.args[0], Const):
        return False
    narrow, wide = sorted((value.dtype, value.args[0].dtype), key=lambda dtype: dtype.size)
    return wide == F32 and narrow.is_float and narrow.size < 4
