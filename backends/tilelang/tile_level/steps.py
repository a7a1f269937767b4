"""Sorts a kernel's instructions into as few `T.Parallel` loops as their order allows."""

from dataclasses import dataclass, field
from typing import Literal, TypeGuard

from dslc.backends.tidying import with_zeroed_loads
from dslc.backends.tilelang.memory import stored_type
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.spelling import is_division
from dslc.backends.tilelang.tile_level.boxes import Boxes, with_widened_boxes
from dslc.backends.tilelang.tile_level.indices import spelled_out
from dslc.backends.tilelang.tile_level.keys import FROM_KEY, key_for
from dslc.backends.tilelang.tile_level.limits import (
    Frame,
    goes_by_bits,
    needs_ordered_bits,
    note_reduction,
    reduction_of,
)
from dslc.dtypes import BOOL, F32, I32, U8, DType
from dslc.program.build import bitcast, cast, op
from dslc.program.expr import TRUE, Const, Expr, Op, walk
from dslc.tile import ir, walking


@dataclass(frozen=True)
class Reduction:
    how: str
    terms: ir.Value
    result: ir.Value
    dim: int


@dataclass(frozen=True)
class Copy:
    """A box of a tensor, into a fragment or out of one."""

    access: ir.Access
    corner: tuple[Expr, ...]
    fragment: ir.Value
    is_load: bool
    is_zeroed: bool = False


Line = ir.Comment | ir.Let | ir.Load | ir.Store | ir.Barrier | Reduction | Copy


@dataclass
class Step:
    """One loop over a frame, or with no frame plain statements. The last three kinds only mark a branch."""

    kind: Literal[
        "load", "compute", "convert", "store", "copy", "fault", "reduce", "barrier", "test", "if", "else", "end"
    ]
    frame: Frame
    mask: Expr = TRUE
    lines: list[Line] = field(default_factory=list)


class Steps:
    def __init__(self, kernel: ir.Kernel, names: Names) -> None:
        self._kernel, self._names = kernel, names
        self.steps: list[Step] = []
        self.held: dict[ir.Value, int] = {}  # in a fragment or a variable, each with the step that defines it
        self._definitions: dict[Expr, Expr] = {}
        self._scalars: dict[Expr, int] = {}
        self._comments: list[ir.Comment] = []
        self._storing = False
        self._first_open = 0  # the first step that may take more lines
        self._tests: dict[Expr, Expr] = {}  # a thread's partial results, each with the test of one element
        spelled = with_widened_boxes(spelled_out(with_zeroed_loads(kernel), names), names)
        body, self._boxes = spelled.body, Boxes(spelled)
        self.unsigned = _only_divided(body)
        self._unsigned_copies: dict[Expr, ir.Value] = {}
        for instruction in body:
            self._add(instruction)

    def _add(self, instruction: ir.Instruction) -> None:
        self._storing = isinstance(instruction, ir.Store)
        match instruction:
            case ir.Comment():
                self._comments.append(instruction)
            case ir.Let(result, value):
                self._let(result, value)
            case ir.Load(result, access) if result.dtype == BOOL:
                byte = self._value(f"{result.name}_byte", U8, result.axes)
                self._add(ir.Load(byte, access))
                self._let(result, op("ne", cast(byte, I32), 0))
            case ir.Load(result, access) if box := self._boxes.of(access, result.axes):
                copy = Copy(access, box.corner, result, True, instruction.zeroed)
                self.held[result] = self._place(Step("load", (), box.guard), copy)
            case ir.Load(result, access):
                self.held[result] = self._place(Step("load", result.axes, access.mask), instruction)
            case ir.Store(access) if access.buffer.space == "host":
                frame = self._kernel.axes_of(access.mask)
                self._append(Step("fault", frame, access.mask), instruction)
            case ir.Store():
                self._store(instruction)
            case ir.TileReduce(each_thread=True):
                self._test(instruction)
            case ir.If():
                self._branch(instruction)
            case ir.TileReduce():
                self._reduce(instruction)
            case ir.Barrier():
                self._append(Step("barrier", ()), instruction)

    def _value(self, wish: str, dtype: DType, axes: Frame) -> ir.Value:
        return ir.Value(dtype, self._names.fresh(wish), axes)

    def _let(self, result: ir.Value, value: Expr) -> None:
        self._definitions[result] = value
        if is_division(value) and not result.axes:
            value = self._with_a_variable(value)
        is_exact = (not result.dtype.is_float and result.dtype.size >= 4) or result.dtype == BOOL
        is_copy = result.axes and _is_float_cast(value) and self._is_fragment(value.children[0], result.axes)
        at = self._place(Step("convert", ()) if is_copy else Step("compute", result.axes), ir.Let(result, value))
        if is_exact and not result.axes and result not in self.unsigned:
            self._scalars[result] = at
        else:
            self.held[result] = at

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
            source = self._in_fragment(wish, value.children[0], frame)
            self._let(result := self._value(f"{wish}_{value.dtype}", value.dtype, frame), cast(source, value.dtype))
            return result
        result = self._value(wish, value.dtype, frame)
        self.held[result] = self._place(Step("compute", frame), ir.Let(result, value))
        return result

    def _store(self, store: ir.Store) -> None:
        """It stores from a fragment, whose layout gives each element to the thread that may have read it."""
        access, value = store.access, store.value
        frame = self._kernel.axes_of(access.offset, access.mask, value)
        if value.dtype == BOOL:
            value = cast(cast(value, I32), stored_type(BOOL))
        wish = f"{access.buffer.name.removesuffix('_ptr')}_new"
        if box := self._boxes.of(access, frame):
            is_narrowed = _is_float_cast(value) and value.dtype != F32
            fragment = self._in_fragment(wish, value.children[0] if is_narrowed else value, frame)
            self._append(Step("copy", (), box.guard), Copy(access, box.corner, fragment, False))
        else:
            value = self._in_fragment(wish, value, frame) if frame else value
            self._append(Step("store", frame, access.mask), ir.Store(access, value))

    def _test(self, reduce: ir.TileReduce) -> None:
        """Whether a test holds for all elements that a thread has."""
        [result], [value] = reduce.results, reduce.values
        test = self._tests[result] = self._tests.get(value, value)
        if not result.axes:
            self.held[result] = self._append(Step("test", self._kernel.axes_of(test)), ir.Let(result, test))

    def _branch(self, branch: ir.If) -> None:
        marks = Step("if", (), branch.condition), Step("else", (), branch.condition)
        for mark, (arm, ends) in zip(marks, branch.arms, strict=True):
            self.steps.append(mark)
            self._first_open = len(self.steps)
            for step in (*arm, *ends):
                self._add(step)
        self.steps.append(Step("end", ()))
        self._first_open = len(self.steps)

    def _reduce(self, reduce: ir.TileReduce) -> None:
        [result], [value], how = reduce.results, reduce.values, reduction_of(reduce)
        assert how
        frame = self._kernel.axes_of(result, ir.Position(reduce.axis))
        by_bits, is_ordered = goes_by_bits(reduce), needs_ordered_bits(reduce, self._definitions)
        if by_bits:
            value = key_for(how)([value]) if is_ordered else bitcast(value, I32)
        terms = self._in_fragment(f"{result.name}_terms", value, frame)
        total = self._value(f"{result.name}_bits", I32, result.axes) if by_bits else result
        self.held[total] = self._append(Step("reduce", ()), Reduction(how, terms, total, frame.index(reduce.axis)))
        if by_bits:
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
        for at in range(first, len(self.steps)):
            if self._is_like(self.steps[at], wanted):
                self._join(self.steps[at], line)
                return at
        return self._append(wanted, line)

    def _append(self, wanted: Step, line: Line) -> int:
        """Stores share a loop only if each element keeps its order of them, as those to different places do."""
        last = self.steps[-1] if self.steps else None
        is_apart = wanted.kind == "test" or (wanted.kind == "load" and not wanted.frame)
        if last is None or not self._is_like(last, wanted) or is_apart:
            self.steps.append(last := wanted)
        self._join(last, line)
        return len(self.steps) - 1

    def _join(self, step: Step, line: Line) -> None:
        """A comment quotes a statement, and goes with the first line that computes or stores its value."""
        if isinstance(line, ir.Let | ir.Store | Copy) and step.kind not in ("fault", "load"):
            name = line.result.name if isinstance(line, ir.Let) and not self._storing else ""
            own = [each for each in self._comments if not name or each.text.startswith((f"{name}[", f"{name} ="))]
            self._comments = [each for each in self._comments if each not in own]
            step.lines += own
        step.lines.append(line)

    @staticmethod
    def _is_like(step: Step, other: Step) -> bool:
        return (step.kind, step.frame, step.mask) == (other.kind, other.frame, other.mask)


def operands_of(line: Line) -> list[Expr]:
    match line:
        case Reduction():
            return []
        case Copy(access):
            return [access.offset, access.mask]
    return walking.operands(line)


def _only_divided(body: tuple[ir.Instruction, ...]) -> set[Expr]:
    """The scalars that are computed only to be operands of scalar divisions."""
    scalars = [step for step in body if isinstance(step, ir.Let) and not step.result.axes]
    divisions = [let for let in scalars if is_division(let.value)]
    operands = {operand for let in divisions for operand in let.value.children}
    others = [each for step in walking.instructions(body) if step not in divisions for each in walking.operands(step)]
    others += [part for operand in operands for part in operand.children]
    return (operands & {let.result for let in scalars}) - set(walk(*others))


def _is_float_cast(value: Expr) -> bool:
    """Between f32 and a narrow float."""
    if not isinstance(value, Op) or value.name != "cast" or isinstance(value.args[0], Const):
        return False
    narrow, wide = sorted((value.dtype, value.args[0].dtype), key=lambda dtype: dtype.size)
    return wide == F32 and narrow.is_float and narrow.size < 4
