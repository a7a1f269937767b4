"""Prints a kernel with views as a function from its tiles' sizes to a TileLang kernel."""

from collections.abc import Iterator
from dataclasses import replace

from dslc.backends.base import Source, TakingTensors
from dslc.backends.standalone.text import tuple_text
from dslc.backends.tidying import definitions_of
from dslc.backends.tilelang.heading import (
    SPARING_REGISTERS,
    compile_flags,
    declaration,
    element_type,
    factory,
    may_alias,
    preludes,
    with_kernel,
)
from dslc.backends.tilelang.macros import shared_macros
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.source import with_library
from dslc.backends.tilelang.tile_level.body import Body
from dslc.backends.tilelang.tile_level.fragments import for_fragments
from dslc.backends.tilelang.tile_level.interface import is_contiguous, read_sizes, unchecked_dimensions, without_views
from dslc.backends.tilelang.tile_level.layouts import Layouts
from dslc.backends.wrapping import INDENT, listing, wrap
from dslc.program.depth import deep_recursion
from dslc.program.expr import Const, Expr, Op
from dslc.tile import ir, walking


@deep_recursion()
def print_tile_level(kernel: ir.Kernel) -> Source:
    """The kernel's first parameter is the number of blocks; its own follow."""
    printer = _Printer(kernel)
    if isinstance(kernel, TakingTensors):
        source = with_library(printer.taking_tensors(), ["tilelang"], printer.macros)
    else:
        source = with_library(printer.taking_addresses(), macros=printer.macros)
    return replace(source, settings=tuple(tile_settings(kernel).items()))


def tile_settings(kernel: ir.Kernel) -> dict[str, int]:
    return Layouts(kernel).settings()


class _Printer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel, self._names = kernel, Names(kernel)
        self._blocks = self._names.fresh("blocks")
        self._body = Body(kernel, self._names)
        self.macros = shared_macros(self._body.routines)
        self._views = {view.buffer: view for view in kernel.views}
        self._dimensions: dict[Expr, str] = {}
        self._flags = "[{}]".format(", ".join(f'"{flag}"' for flag in compile_flags(kernel)))

    def taking_addresses(self) -> str:
        kernel, body = self._kernel, self._body
        lines = self._lines([f"T.annotate_compile_flags({self._flags})", *map(self._view, body.tensors)])
        return factory(kernel, tile_settings(kernel), self._blocks, self._names, lines, setup=body.layouts)

    def taking_tensors(self) -> str:
        kernel, body, sizes = self._kernel, self._body, read_sizes(self._kernel)
        self._dimensions = {size: self._names.fresh("length") for size in unchecked_dimensions(kernel)}
        parameters = []
        for each in kernel.parameters:
            if isinstance(each, ir.Buffer) and each in self._views:
                parameters.append(f"{body.tensors[each]}: T.Tensor({self._shape_and_type(each)})")
            elif isinstance(each, ir.Buffer):
                parameters.append(f"{self._names.of(each.name)}: T.int64")
            elif each.value not in sizes:
                parameters.append(declaration(each, self._names))
        names = ", ".join([*map(body.name, sizes), *self._dimensions.values()])
        return factory(
            kernel,
            tile_settings(kernel),
            self._blocks,
            self._names,
            self._lines([self._at_address(buffer) for buffer in without_views(kernel)]),
            decorator=f'@tilelang.jit(execution_backend="tvm_ffi", compile_flags={self._flags})',
            setup=[*[f'{INDENT}{names} = T.dynamic("{names}")'] * bool(names), *body.layouts],
            parameters=parameters,
        )

    def _lines(self, entry: list[str]) -> list[str]:
        kernel, body = self._kernel, self._body
        launch = [self._blocks, f"threads={Layouts(kernel).block_threads() or kernel.threads}"]
        launch += preludes(kernel, "\n".join([*entry, *self.macros, *body.lines]))
        written = [name for buffer, name in body.tensors.items() if buffer.written]
        scalars = [each for each in kernel.parameters if isinstance(each, ir.Scalar) and each.multiple > 1]
        scalars *= body.moves_runs
        inside = [
            SPARING_REGISTERS,
            *may_alias(written) * _revisits_memory(kernel),
            *(f"T.assume({body.name(each.value)} % {each.multiple} == 0)" for each in scalars),
            *sorted(f"T.assume({body.spell.operand(test)})" for test in body.assumed),
        ]
        outside = [*entry, with_kernel(kernel, self._names, launch)]
        return [
            *_annotated_passes(kernel),
            *(text for line in outside for text in wrap(line, INDENT * 2)),
            *(INDENT * 3 + line for line in inside),
            *body.lines,
        ]

    def _shape_and_type(self, buffer: ir.Buffer) -> str:
        shape = self._views[buffer].shape if buffer in self._views else ()
        sizes = [self._dimensions.get(size) or self._body.spell.number(size) for size in shape]
        return f"{tuple_text(sizes or ['1'])}, {element_type(buffer)}"

    def _at_address(self, buffer: ir.Buffer) -> str:
        details = f"{self._names.of(buffer.name)}, {self._shape_and_type(buffer)}"
        return f"{self._body.tensors[buffer]} = T.make_tensor_from_addr({details})"

    def _view(self, buffer: ir.Buffer) -> str:
        name, view = self._body.tensors[buffer], self._views.get(buffer)
        details = f"{self._shape_and_type(buffer)}, data={self._names.of(buffer.name)}"
        if view is None or is_contiguous(view):
            return f"{name} = T.Tensor({details})"
        strides = tuple_text([self._body.spell.number(stride) for stride in view.strides])
        return f"{name} = T.decl_buffer({details}, strides={strides})"


def _annotated_passes(kernel: ir.Kernel) -> list[str]:
    passes = [f'"tl.{name}": True' for name in _passes(kernel)]
    return listing("T.annotate_pass_configs({", passes, "})", INDENT * 2)


def _passes(kernel: ir.Kernel) -> Iterator[str]:
    yield "disable_safe_memory_legalize"  # the kernel places its own masks
    plain = for_fragments(kernel)
    if any(_could_collide(step, plain) for step in walking.instructions(plain.body) if isinstance(step, ir.Store)):
        yield "disable_data_race_check"
    if _wants_whole_stores(kernel):
        yield "enable_lower_ldgstg"  # nvcc may split a wide store whose offset has 64 bits, but not one in inline PTX


def _could_collide(store: ir.Store, kernel: ir.Kernel) -> bool:
    """Unless each axis has a subscript that plainly counts along it, be it in runs that another axis fills."""

    def counts(subscript: Expr, axis: ir.Axis) -> bool:
        if isinstance(subscript, Op) and subscript.name == "index_add":
            match [definitions.get(term, term) for term in subscript.args]:
                case [Op(name="index_mul", args=(run, Const(value=length))), ir.Position(inner)]:
                    if inner.size <= length and inner not in ir.axes_in(run):
                        return inner == axis or counts(run, axis)
        if isinstance(subscript, Op) and subscript.name in ("index_add", "cast"):
            varying = [arg for arg in subscript.args if ir.axes_in(arg)]
            return len(varying) == 1 and counts(varying[0], axis)
        if subscript in definitions:
            return counts(definitions[subscript], axis)
        return isinstance(subscript, ir.Position) and subscript.axis == axis

    definitions = definitions_of(kernel)
    frame, subscripts = kernel.axes_of(*walking.operands(store)), store.access.offset.children
    return not all(any(counts(subscript, axis) for subscript in subscripts) for axis in frame)


def _revisits_memory(kernel: ir.Kernel) -> bool:
    """Whether the order of its accesses could matter across threads, or across two views of a tensor."""
    steps = list(walking.instructions(kernel.body))
    reads_written = any(isinstance(step, ir.Load) and step.access.buffer.written for step in steps)
    return reads_written or any(isinstance(step, ir.Barrier) for step in steps)


def _wants_whole_stores(kernel: ir.Kernel) -> bool:
    """TileLang's inline PTX does not say that it touches memory, so no other access may depend on its order."""
    steps = walking.instructions(kernel.body)
    accesses = [step for step in steps if isinstance(step, ir.Load | ir.Store) and step.access.buffer.written]
    kinds = {(step.access.buffer, step.access.width, type(step)) for step in accesses}
    return any(width > 1 for _, width, _ in kinds) and len(kinds) == len({buffer for buffer, *_ in kinds})
