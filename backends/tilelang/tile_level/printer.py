"""Prints a kernel with views as a function from its tiles' sizes to a TileLang kernel."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.backends.base import Source
from dslc.backends.standalone.text import tuple_text
from dslc.backends.tilelang.expressions import show, show_untyped, type_name
from dslc.backends.tilelang.heading import compile_flags, element_type, factory, preludes, with_kernel
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.source import with_library
from dslc.backends.tilelang.tile_level.limits import Frame, widest_frames
from dslc.backends.tilelang.tile_level.steps import Line, Reduction, Step, Steps
from dslc.backends.wrapping import INDENT, wrap
from dslc.dtypes import I32, DType
from dslc.program.depth import deep_recursion
from dslc.program.expr import TRUE, Const, Expr, Op
from dslc.tile import ir


@deep_recursion()
def print_tile_level(kernel: ir.Kernel) -> Source:
    """The kernel's first parameter is the number of blocks; its own follow."""
    return replace(with_library(_Printer(kernel).definition()), settings=tuple(tile_settings(kernel).items()))


def tile_settings(kernel: ir.Kernel) -> dict[str, int]:
    sizes = {axis.size_name: axis.size for axis in kernel.axes}
    sizes |= {_setting("THREADS", axis): axis.threads for axis in kernel.axes}
    return sizes | {_setting("VECTOR", frame[-1]): frame[-1].vector for frame in widest_frames(kernel)}


def _setting(word: str, axis: ir.Axis) -> str:
    """No variable has such a name, since it could be a macro's in C."""
    return axis.size_name.replace("BLOCK", word, 1)


class _Printer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel, self._names = kernel, Names(kernel)
        self._blocks = self._names.fresh("blocks")
        self._steps = Steps(kernel, self._names)
        self._reduced = {line.result for line in self._lines() if isinstance(line, Reduction)}
        self._spellings: dict[Expr, str] = {}
        self._tensors = self._tensor_names()
        self._counters = self._counter_names()
        self._body: list[str] = []

    def _lines(self) -> Iterator[Line]:
        return (line for step in self._steps.steps for line in step.lines)

    def _tensor_names(self) -> dict[ir.Buffer, str]:
        """A tensor keeps the user's name, and a value that has it too gives way."""
        values = {value.name: value for step in self._kernel.body for value in ir.results(step)}
        tensors = {}
        for buffer in (parameter for parameter in self._kernel.parameters if isinstance(parameter, ir.Buffer)):
            name = buffer.name.removesuffix("_ptr")
            if name in values:
                self._spellings[values[name]] = self._names.fresh(f"{name}_local")
            tensors[buffer] = self._names.of(name) if name in values else self._names.fresh(name)
        return tensors

    def _counter_names(self) -> dict[ir.Axis, str]:
        """An index that one tile holds whole is its loop's variable."""
        own = {step.value: step.result for step in self._kernel.body if isinstance(step, ir.Let)}
        counters: dict[ir.Axis, str] = {}
        for axis in self._kernel.axes:
            index = own.get(ir.Position(axis))
            counters[axis] = self._name(index) if index else self._names.counter(len(counters))
        return counters

    def _name(self, value: ir.Value) -> str:
        return self._spellings.get(value) or self._names.of(value.name)

    def definition(self) -> str:
        kernel = self._kernel
        self._allocate()
        for step in self._steps.steps:
            self._step(step)
        threads = [" * ".join(_setting("THREADS", axis) for axis in frame) for frame in widest_frames(kernel)]
        launch = [self._blocks, f"threads={next(iter(threads), kernel.threads)}"]
        views = [self._view(buffer) for buffer in self._tensors]
        launch += preludes(kernel, "\n".join([*views, *self._body]))
        flags = ", ".join(f'"{flag}"' for flag in compile_flags(kernel))
        written = [name for buffer, name in self._tensors.items() if buffer.written]
        scalars = [each for each in kernel.parameters if isinstance(each, ir.Scalar) and each.multiple > 1]
        inside = [
            'T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers',
            *[f"T.annotate_restrict_buffers({', '.join(written)})  # these may alias"] * bool(written),
            *(f"T.assume({self._name(each.value)} % {each.multiple} == 0)" for each in scalars),
        ]
        entry = [
            f"T.annotate_pass_configs(_known(_TILE_PASSES{' | _WHOLE_STORES' * _wants_whole_stores(kernel)}))",
            f"T.annotate_compile_flags([{flags}])",
            *views,
            with_kernel(kernel, self._names, launch),
        ]
        lines = [text for line in entry for text in wrap(line, INDENT * 2)] + [INDENT * 3 + line for line in inside]
        return factory(kernel, tile_settings(kernel), self._blocks, self._names, lines + self._body)

    def _view(self, buffer: ir.Buffer) -> str:
        view = next((view for view in self._kernel.views if view.buffer == buffer and view.shape), None)
        shape = tuple_text([self._number(size) for size in view.shape] if view else ["1"])
        details = f"{shape}, {element_type(buffer)}, data={self._names.of(buffer.name)}"
        if view is None or _is_contiguous(view):
            return f"{self._tensors[buffer]} = T.Tensor({details})"
        strides = tuple_text([self._number(stride) for stride in view.strides])
        return f"{self._tensors[buffer]} = T.decl_buffer({details}, strides={strides})"

    def _allocate(self) -> None:
        alike: dict[tuple[Frame, DType], list[str]] = defaultdict(list)
        for value in self._steps.held:
            if value.axes or value in self._reduced:
                alike[value.axes, value.dtype].append(self._name(value))
        for (frame, dtype), names in alike.items():
            kind = f"{tuple_text([axis.size_name for axis in frame] or ['1'])}, {type_name(dtype)}"
            allocation = f"_fragments({len(names)}, {kind})" if len(names) > 1 else f"T.alloc_fragment({kind})"
            self._line(f"{', '.join(names)} = {allocation}", 0)
        layouts = []
        for frame in widest_frames(self._kernel):
            if names := [name for (axes, _), names in alike.items() if axes == frame for name in names]:
                threads = tuple_text([_setting("THREADS", axis) for axis in frame])
                layouts.append(f"_spread([{', '.join(names)}], {threads}, {_setting('VECTOR', frame[-1])})")
        if layouts:
            self._line(f"T.annotate_layout({' | '.join(layouts)})", 0)

    def _line(self, text: str, depth: int) -> None:
        indent = INDENT * (3 + depth)
        self._body += [indent + text] if text.startswith("#") else wrap(text, indent)

    def _step(self, step: Step) -> None:
        if step.kind == "convert":
            for line in step.lines:
                self._line(self._copy(line) if isinstance(line, ir.Let) else self._statement(line), 0)
            return
        depth = 0
        if step.frame:
            counters = ", ".join(self._counters[axis] for axis in step.frame)
            self._line(f"for {counters} in T.Parallel({', '.join(axis.size_name for axis in step.frame)}):", 0)
            depth = 1
        if step.kind == "load" and not step.frame:
            for load in (line for line in step.lines if isinstance(line, ir.Load)):
                self._line(f"{self._name(load.result)} = T.alloc_var({type_name(load.result.dtype)})", depth)
        tests = ["T.get_thread_binding() == 0"] * (step.kind == "store" and not step.frame)
        tests += [self._show(step.mask, "and")] * (step.mask != TRUE)
        if tests:
            self._line(f"if {' and '.join(tests)}:", depth)
            depth += 1
        for line in step.lines:
            self._line(self._statement(line), depth)

    def _copy(self, let: ir.Let) -> str:
        [source] = let.value.children
        assert isinstance(source, ir.Value)
        return f"T.copy({self._name(source)}, {self._name(let.result)})"

    def _statement(self, line: Line) -> str:
        match line:
            case ir.Comment(text):
                return f"# {text}"
            case ir.Let(result, value) if result.axes or result not in self._steps.held:
                return f"{self._leaf(result)} = {self._show(value)}"
            case ir.Let(result, value):
                return f"{self._name(result)} = T.alloc_var({type_name(result.dtype)}, init={self._show(value)})"
            case ir.Load(result, access):
                return f"{self._leaf(result)} = {self._element(access)}"
            case ir.Store(access, value):
                return f"{self._element(access)} = {self._show(value)}"
            case Reduction(how, terms, result, dim):
                return f"T.reduce_{how}({self._name(terms)}, {self._name(result)}, dim={dim})"
        return "T.sync_threads()"

    def _element(self, access: ir.Access) -> str:
        subscripts = access.offset.children or [access.offset]
        return f"{self._tensors[access.buffer]}[{', '.join(map(self._number, subscripts))}]"

    def _show(self, expr: Expr, within: str = "or") -> str:
        return show(expr, self._leaf, tile_level=self._kernel, within=within)

    def _number(self, expr: Expr) -> str:
        return show_untyped(expr, self._leaf, tile_level=self._kernel)

    def _leaf(self, leaf: Expr) -> str:
        if isinstance(leaf, ir.Position):
            counter = self._counters[leaf.axis]
            return counter if leaf.dtype == I32 else f"{type_name(leaf.dtype)}({counter})"
        assert isinstance(leaf, ir.Value)
        if leaf in self._steps.held and (leaf.axes or leaf in self._reduced):
            return f"{self._name(leaf)}[{', '.join(self._counters[axis] for axis in leaf.axes) or 0}]"
        return self._name(leaf)


def _wants_whole_stores(kernel: ir.Kernel) -> bool:
    """TileLang's inline PTX does not say that it touches memory, so no other access may depend on its order."""
    accesses = [step for step in kernel.body if isinstance(step, ir.Load | ir.Store) and step.access.buffer.written]
    kinds = {(step.access.buffer, step.access.width, type(step)) for step in accesses}
    return any(width > 1 for _, width, _ in kinds) and len(kinds) == len({buffer for buffer, *_ in kinds})


def _is_contiguous(view: ir.View) -> bool:
    def factors(expr: Expr) -> list[Expr]:
        is_product = isinstance(expr, Op) and expr.name == "index_mul"
        return [factor for child in expr.children for factor in factors(child)] if is_product else [expr]

    def product(exprs: Sequence[Expr]) -> tuple[int, list[Expr]]:
        found = [factor for expr in exprs for factor in factors(expr)]
        number = math.prod(int(each.value) for each in found if isinstance(each, Const))
        return number, sorted((each for each in found if not isinstance(each, Const)), key=id)

    return all(product([stride]) == product(view.shape[dim + 1 :]) for dim, stride in enumerate(view.strides))
