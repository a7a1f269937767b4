"""The statements of a tile-level kernel, and the names of its tensors, fragments and loops."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from dslc.backends.outlining import Unrolled, routines_in
from dslc.backends.tilelang.allocations import allocation, in_few_lines
from dslc.backends.tilelang.expressions import needs_hiding, type_name
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.spelling import Speller, is_division
from dslc.backends.tilelang.tile_level.indices import unsigned_subscripts
from dslc.backends.tilelang.tile_level.layouts import Frame, Layouts
from dslc.backends.tilelang.tile_level.lines import Copy, Line, Move, Reduction, Step, Update, operands_of
from dslc.backends.tilelang.tile_level.locals import cannot_fold, loop_locals
from dslc.backends.tilelang.tile_level.sources import layout_sources
from dslc.backends.tilelang.tile_level.steps import Steps
from dslc.backends.wrapping import INDENT, listing, wrap
from dslc.dtypes import BOOL, I32, DType
from dslc.operations import OPERATIONS
from dslc.program.expr import TRUE, Expr, Op
from dslc.tile import ir, walking

_INSIDE = INDENT * 3


class Body:
    """`layouts` are lines for the function that makes the kernel, and `lines` those inside `T.Kernel`."""

    def __init__(self, kernel: ir.Kernel, names: Names) -> None:
        self._kernel, self._names = kernel, names
        self._steps = Steps(kernel, names)
        lines = [line for step in self._steps.steps for line in step.lines]
        self._reduced = {line.result for line in lines if isinstance(line, Reduction)}
        self.assumed = {line.box.assumed for line in lines if isinstance(line, Copy)} - {TRUE}
        self.moves_runs = any(isinstance(line, ir.Load | ir.Store | Copy) and _is_run(line) for line in lines)
        self.routines = routines_in(*(operand for line in lines for operand in operands_of(line)))
        self._spellings: dict[str, str] = {}
        self.tensors = self._tensor_names()
        self._counters = self._counter_names()
        self._layouts = Layouts(kernel)
        held, is_widest = self._steps.held, self._layouts.is_widest
        self._locals = loop_locals(self._steps.steps, held, is_widest, fast_math=kernel.fast_math)
        self._views = {view.buffer: view for view in kernel.views}
        self.spell = Speller(self._leaf, kernel.fast_math, names.scalars, self._is_hot, held)
        self.layouts: list[str] = []
        self.lines: list[str] = []
        self._blocks: list[str] = []  # the kinds of those that are open
        self._allocate()
        for earlier, step in pairwise([Step("end", ()), *self._steps.steps]):
            self._step(step, earlier)

    def name(self, value: ir.Value) -> str:
        return self._spellings.get(value.name) or self._names.of(value.name)

    def _is_hot(self, value: Expr) -> bool:
        return self._layouts.is_widest(self._kernel.axes_of(value))

    def _is_fragment(self, value: ir.Value) -> bool:
        return value in self._steps.held and value not in self._locals and (bool(value.axes) or value in self._reduced)

    def _tensor_names(self) -> dict[ir.Buffer, str]:
        """A tensor keeps the user's name, and a value that has it too gives way."""
        values = {value.name for step in walking.instructions(self._kernel.body) for value in walking.results(step)}
        tensors = {}
        for buffer in (parameter for parameter in self._kernel.parameters if isinstance(parameter, ir.Buffer)):
            name = buffer.name.removesuffix("_ptr")
            if name in values:
                self._spellings[name] = self._names.fresh(f"{name}_local")
            tensors[buffer] = self._names.of(name) if name in values else self._names.fresh(name)
        return tensors

    def _counter_names(self) -> dict[ir.Axis, str]:
        """An index that one tile holds whole is its loop's variable."""
        own = {step.value: step.result for step in self._kernel.body if isinstance(step, ir.Let)}
        counters: dict[ir.Axis, str] = {}
        for axis in self._kernel.axes:
            index = own.get(ir.Position(axis))
            counters[axis] = self.name(index) if index else self._names.counter(len(counters))
        return counters

    def _allocate(self) -> None:
        alike: dict[tuple[str, DType], list[str]] = defaultdict(list)
        defined: dict[Frame, tuple[str, str]] = {}  # the names of a shape and a layout
        annotated: dict[str, str] = {}
        sources = layout_sources(self._steps.steps, self._is_fragment)
        for value in filter(self._is_fragment, self._steps.held):
            shape, model = self._layouts.shape(value.axes), self._layouts.model(value.axes)
            if self._layouts.is_widest(value.axes):
                if model not in defined:
                    defined[model] = self._names.fresh("tile"), self._names.fresh("layout")
                    self.layouts += self._layouts.definition(value.axes, self._counters, *defined[model])
                shape, layout = defined[model]
                annotated |= {self.name(value): layout} if value in sources else {}
            alike[shape, value.dtype].append(self.name(value))
        for (shape, dtype), names in alike.items():
            line = partial(allocation, "T.alloc_fragment", shape=shape, dtype=type_name(dtype))
            self.lines += (_INSIDE + text for text in in_few_lines(names, line, _INSIDE))
        if annotated:
            pairs = [f"{name}: {layout}" for name, layout in annotated.items()]
            self.lines += listing("T.annotate_layout({", pairs, "})", _INSIDE)

    def _line(self, text: str, depth: int) -> None:
        indent = _INSIDE + INDENT * (len(self._blocks) + depth)
        for line in text.splitlines():
            self.lines += [indent + line] if line.startswith("#") else wrap(line, indent)

    def _say_once(self, comment: str) -> None:
        if not any(line.endswith(comment) for line in self.lines):
            self._line(comment, 0)

    def _step(self, step: Step, earlier: Step) -> None:
        if step.kind in ("else", "end"):
            self._blocks.pop()
        if step.kind in ("for", "if", "else"):
            for text in (*map(self._statement, step.lines), self._opening(step)):
                self._line(text, 0)
            self._blocks.append(step.kind)
        elif step.kind == "convert":
            for line in step.lines:
                self._line(self._copy(line) if isinstance(line, ir.Let) else self._statement(line), 0)
        elif step.kind == "fold":
            updates = [line for line in step.lines if isinstance(line, Update)]
            for line in (line for line in step.lines if not isinstance(line, Update)):
                self._line(self._statement(line) + "  # of this thread's elements" * isinstance(line, ir.Let), 0)
            self._loop(step.frame)
            for line in updates:
                self._line(self._statement(line), 1)
        elif step.lanes:
            start, update = map(self._statement, step.lines)
            self._loop(step.frame)
            self._line(start, 1)
            self._line(f"for {self._counters[step.lanes]} in T.unroll({step.lanes.size}):", 1)
            self._line(update, 2)
        elif step.kind != "end":
            self._guarded(step, earlier)

    def _opening(self, step: Step) -> str:
        if (loop := step.loop) is None:
            return f"if {self.spell.condition(step.mask)}:" if step.kind == "if" else "else:"
        if isinstance(loop, Unrolled):
            return f"for {self.name(loop.counter)} in T.unroll({loop.passes}):"
        bounds = ", ".join(map(self.spell.number, (loop.start, loop.stop, loop.step)))
        return f"for {self.name(loop.counter)} in T.serial({bounds.removesuffix(', 1')}):"

    def _loop(self, frame: Frame) -> None:
        counters = ", ".join(self._counters[axis] for axis in frame)
        self._line(f"for {counters} in T.Parallel({', '.join(map(self._layouts.size, frame))}):", 0)

    def _guarded(self, step: Step, earlier: Step) -> None:
        for line in step.lines:
            self._before_load(line, step)
        lines = [line for line in step.lines if step.frame or step.mask != TRUE or not isinstance(line, ir.Load)]
        accesses = (line.access for line in lines if isinstance(line, ir.Load | ir.Store))
        if any(unsigned_subscripts(each, self._views.get(each.buffer)) for each in accesses):
            self._say_once("# An unsigned subscript keeps the offset in 32 bits.")
        if step.frame:
            self._loop(step.frame)
        depth = int(bool(step.frame))
        tests = ["T.get_thread_binding() == 0"] * (step.kind == "store" and not step.frame)
        tests += [self.spell.operand(step.mask, "and")] * (step.mask != TRUE)
        if tests:
            self._line("else:" if _is_otherwise(step, earlier) else f"if {' and '.join(tests)}:", depth)
            depth += 1
        while lines:
            line = lines.pop(0)
            if lines and self._are_digits(line, lines[0]):
                names, values = zip(*(self._statement(each).split(" = ") for each in (line, lines.pop(0))), strict=True)
                self._line(f"{', '.join(names)} = {', '.join(values)}", depth)
                continue
            self._line(self._statement(line), depth)

    def _are_digits(self, first: Line, second: Line) -> bool:
        """Whether they are the quotient and the remainder of one division of scalars."""
        if not (type(first) is ir.Let and type(second) is ir.Let):
            return False
        are_scalars = all(is_division(let.value) and let.result not in self._steps.held for let in (first, second))
        return are_scalars and first.value.children == second.value.children

    def _before_load(self, line: Line, step: Step) -> None:
        """Gives it a variable, or the zeros that it is to have where it is masked."""
        if isinstance(line, Copy) and line.is_zeroed and step.mask != TRUE:
            self._line(f"T.clear({self.name(line.fragment)})", 0)
        elif isinstance(line, ir.Load) and line.zeroed and step.frame:
            self._line(f"T.clear({self.name(line.result)})", 0)
        elif isinstance(line, ir.Load) and not step.frame:
            initial = self._element(line.access) if step.mask == TRUE else "0" * line.zeroed
            self._line(self._variable(line.result, initial, is_read=step.mask == TRUE), 0)

    def _variable(self, value: ir.Value, initial: str, *, is_read: bool = False) -> str:
        """In a loop, TileLang 0.1.9 would set a constant only once. A value that `is_read` cannot fold to one."""
        name, dtype = self.name(value), type_name(value.dtype)
        dtype = f"T.uint{value.dtype.bits}" if value in self._steps.unsigned else dtype
        if initial and "for" in self._blocks and not is_read:
            return f"{name} = T.alloc_var({dtype})\n{name} = {initial}"
        return f"{name} = T.alloc_var({dtype}{f', init={initial}' * bool(initial)})"

    def _copy(self, let: ir.Let) -> str:
        [source] = let.value.children
        assert isinstance(source, ir.Value)
        return f"T.copy({self.name(source)}, {self.name(let.result)})"

    def _statement(self, line: Line) -> str:
        match line:
            case ir.Comment(text):
                return f"# {text}"
            case Update(result, Op(name="and" | "or" as name, args=(old, test))) if old == result and old.dtype == BOOL:
                return f"{self._leaf(result)} {OPERATIONS[name].symbol}= {self.spell.operand(test)}"
            case Update(result, Op(name="add", args=(old, term)) as total) if old == result and _adds_plainly(total):
                return f"{self._leaf(result)} += {self.spell.operand(term)}"
            case Update(result, value):
                return f"{self._leaf(result)} = {self.spell.assigned(value)}"
            case Move(result, source, places):
                return f"{self._leaf(result)} = {self.name(source)}[{', '.join(map(self.spell.number, places))}]"
            case ir.Let(result, value) if not result.axes and is_division(value):
                if result in self._steps.unsigned:
                    return self._variable(result, self.spell.division(value))
                return f"{self.name(result)} = {type_name(result.dtype)}({self.spell.division(value)})"
            case ir.Let(result, value) if result.dtype == BOOL and self._is_fragment(result):
                return f"{self._leaf(result)} = {self.spell.stored_test(value)}"
            case ir.Let(result, value) if result.axes or result not in self._steps.held:
                return f"{self._leaf(result)} = {self.spell.assigned(value)}"
            case ir.Let(result, value):
                return self._variable(result, self.spell.assigned(value), is_read=cannot_fold(value, self._steps.held))
            case ir.Load(result, access):
                return f"{self._leaf(result)} = {self._element(access)}"
            case ir.Store(access, value):
                return f"{self._element(access)} = {self.spell.operand(value)}"
            case Copy(access, box, fragment, is_load):
                ends = self._place(access.buffer, box.corner), self.name(fragment)
                return f"T.copy({', '.join(ends if is_load else reversed(ends))})"
            case Reduction(how, terms, result, dim):
                return f"T.reduce_{how}({self.name(terms)}, {self.name(result)}, dim={dim})"
        return "T.sync_threads()"

    def _element(self, access: ir.Access) -> str:
        places = access.offset.children or (access.offset,)
        unsigned = unsigned_subscripts(access, self._views.get(access.buffer))
        texts = (f"T.uint32({self.spell.number(at)})" if at in unsigned else self.spell.number(at) for at in places)
        return f"{self.tensors[access.buffer]}[{', '.join(texts)}]"

    def _place(self, buffer: ir.Buffer, subscripts: Sequence[Expr]) -> str:
        return f"{self.tensors[buffer]}[{', '.join(map(self.spell.number, subscripts))}]"

    def _leaf(self, leaf: Expr) -> str:
        if isinstance(leaf, ir.Position):
            counter = self._counters[leaf.axis]
            return counter if leaf.dtype == I32 else f"{type_name(leaf.dtype)}({counter})"
        assert isinstance(leaf, ir.Value)
        if self._is_fragment(leaf):
            return f"{self.name(leaf)}[{', '.join(self._counters[axis] for axis in leaf.axes) or 0}]"
        return self.name(leaf)


def _is_run(line: ir.Load | ir.Store | Copy) -> bool:
    """Whether it gains from what divides the sizes."""
    return isinstance(line, Copy) or line.access.along is not None


def _is_otherwise(step: Step, earlier: Step) -> bool:
    """Whether it reports the fault that keeps the load before it from being made."""
    are_plain = (earlier.kind, step.kind) == ("load", "fault") and not (earlier.frame or step.frame)
    return are_plain and step.mask == Op(BOOL, "not", (earlier.mask,))


def _adds_plainly(total: Op) -> bool:
    """Integers must wrap, and some floats must be hidden from the simplifier."""
    return total.dtype.is_float and not any(needs_hiding(total, arg) for arg in total.args)
