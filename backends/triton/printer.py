"""Prints a tile kernel as a Triton function."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from dslc.backends.base import Source
from dslc.backends.code import Code, call, infix
from dslc.backends.outlining import Routine, Unrolled, routines_of
from dslc.backends.triton.expressions import Frame, Speller, converted, shape
from dslc.backends.triton.helpers import HELPERS, PREFETCH, RECEIVE, WAIT, definitions, join_name, split_name
from dslc.backends.triton.interface import (
    launch_settings,
    misleading_addresses,
    parameter_name,
    promised_multiple,
    tile_sizes,
    type_name,
)
from dslc.backends.triton.vectors import Vectors, needed_multiples, run_width
from dslc.backends.wrapping import INDENT, filled, summary_lines, wrap
from dslc.dtypes import BOOL, I32
from dslc.program.build import bits_of, cast, const, op
from dslc.program.depth import deep_recursion
from dslc.program.expr import TRUE, Const, Expr, walk
from dslc.tile import ir, walking

_WARP = 32

# Triton's own reductions and scans, where they mean the same. Its float max and min drop NaN.
_REDUCTIONS = {
    "add": "tl.sum",
    "index_add": "tl.sum",
    "max": "tl.max",
    "min": "tl.min",
    "fmax": "tl.max",
    "fmin": "tl.min",
}
_SCANS = {"add": "tl.cumsum", "index_add": "tl.cumsum", "mul": "tl.cumprod"}


@lru_cache(maxsize=32)  # a kernel is printed for its key in the cache, and then to compile it
@deep_recursion()
def print_kernel(kernel: ir.Kernel) -> Source:
    return _Printer(kernel).source()


class _Printer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel
        self._spell = Speller(kernel)
        self._used = walking.values_in(kernel.body)
        self._vectors = Vectors(kernel)
        self._lines: list[str] = []
        self._indent = ""
        self._combiners: dict[str, str] = {}

    def source(self) -> Source:
        with self._aside() as body:
            self._suite(self._kernel.body)
        with self._aside() as preamble, self._indented():
            self._preamble()
        routines = [self._routine(routine) for routine in routines_of(self._kernel)]
        called = self._spell.called
        imports = ["import triton", "import triton.language as tl"]
        if any("libdevice." in HELPERS.get(function, function) for function in called):
            imports.append("from triton.language.extra import libdevice")
        helpers = [*routines, *definitions(called), *self._combiners.values()]
        gap = [""] if body[0].lstrip().startswith("#") else []
        definition = "\n".join([*_header(self._kernel), *preamble, *gap, *body])
        settings, promises = launch_settings(self._kernel), map(promised_multiple, self._kernel.parameters)
        return Source(tuple(imports), tuple(helpers), definition, tuple(settings.items()), tuple(promises))

    def _preamble(self) -> None:
        self._lines += summary_lines(self._kernel.summary, self._indent)
        for scalar in needed_multiples(self._kernel):
            name, multiple = scalar.value.name, scalar.multiple
            self._lines.append(f"{self._indent}{name} = {name} // {multiple} * {multiple}  # allows vector accesses")
        if self._kernel.block in self._spell.used:
            self._line(f"{self._kernel.block.name} = tl.program_id(0)")

    @contextmanager
    def _aside(self) -> Iterator[list[str]]:
        """Collects lines of another top-level definition."""
        before = self._lines, self._indent
        self._lines, self._indent = [], ""
        yield self._lines
        self._lines, self._indent = before

    @contextmanager
    def _indented(self) -> Iterator[None]:
        self._indent += INDENT
        yield
        self._indent = self._indent.removesuffix(INDENT)

    def _line(self, statement: object) -> None:
        self._lines += wrap(str(statement), self._indent)

    def _assign(self, results: Sequence[ir.Value], value: object) -> None:
        names = [each.name if each in self._used or len(results) == 1 else f"_unused_{each.name}" for each in results]
        self._line(f"{', '.join(names)} = {value}")

    def _suite(self, body: Sequence[ir.Instruction], carried: Sequence[ir.Carried] = ()) -> None:
        with self._indented():
            for number, instruction in enumerate(body):
                if number and isinstance(instruction, ir.Comment) and not isinstance(body[number - 1], ir.Comment):
                    self._lines.append("")
                self._instruction(instruction)
            self._update(carried)
            if not carried and all(isinstance(instruction, ir.Comment) for instruction in body):
                self._line("pass")

    def _instruction(self, instruction: ir.Instruction) -> None:
        match instruction:
            case ir.Comment(text):
                self._lines.append(f"{self._indent}# {text}".rstrip())
            case ir.Let(result, value):
                self._assign([result], self._spell.tile(value, result.axes))
            case ir.Load():
                self._load(instruction)
            case ir.Prefetch(access):
                self._line(self._call_on(PREFETCH, access))
            case ir.Receive(result, access):
                self._assign([result], self._call_on(RECEIVE, access))
            case ir.Store() | ir.Atomic():
                self._write(instruction)
            case ir.Ticket(result, access):
                self._assign([result], call("tl.atomic_add", *self._access(access, ()), 1, 'sem="relaxed"'))
            case ir.Wait(access, least):
                frame = self._kernel.axes_of(access.offset, access.mask, least)
                counters = self._access(ir.Access(access.buffer, access.offset), frame)
                self._line(
                    self._spell.call(WAIT, *counters, self._spell.tile(op("where", access.mask, least, 0), frame))
                )
            case ir.TileReduce():
                self._reduce(instruction)
            case ir.TileScan():
                self._scan(instruction)
            case ir.Swap():
                self._swap(instruction)
            case ir.Repeat():
                self._repeat(instruction)
            case ir.Histogram():
                self._histogram(instruction)
            case ir.Unpack(results, value):
                halves = shape(results[0].axes, *[2] * (len(results).bit_length() - 1))
                tile = call("tl.reshape", value.name, halves) if len(results) > 2 else value.name
                self._assign(results, self._spell.call(split_name(len(results)), tile))
            case ir.Pack(result, values):
                tiles = [self._spell.tile(value, result.axes[:-1]) for value in values]
                joined = self._spell.call(join_name(len(values)), *tiles)
                self._assign([result], call("tl.reshape", joined, shape(result.axes)) if len(values) > 2 else joined)
            case ir.Loop():
                self._loop(instruction)
            case ir.If():
                self._branch(instruction)
            case ir.Barrier():
                self._line("tl.debug_barrier()")

    def _access(self, access: ir.Access, frame: Frame) -> list[str]:
        """The pointers, with the whole shape of `frame`, and then the mask if there is one."""
        pointers = Code(access.buffer.name)
        start, shift = ir.split_shift(access.offset)
        for term in (start, const(shift, start.dtype)):
            if term != const(0, start.dtype):
                pointers = infix(pointers, "+", self._spell.loose(term, frame))
        if ir.axes_in(access.offset) != set(frame):
            pointers = call("tl.broadcast_to", pointers, shape(frame))
        mask = self._spell.typed(access.mask, frame) if access.mask != TRUE else None
        runs = [run_width(access) if axis == access.along else 1 for axis in frame]
        if not self._vectors.finds_addresses(access):
            aligned = call("tl.multiple_of", pointers, [run * access.buffer.dtype.size for run in runs])
            pointers = call("tl.max_contiguous", aligned, runs)
        if not self._vectors.finds_mask(access):
            mask = call("tl.max_constancy", mask, runs)
        return [str(pointers)] if mask is None else [str(pointers), f"mask={mask}"]

    def _call_on(self, helper: str, access: ir.Access) -> Code:
        """A helper that takes pointers and a mask of one shape."""
        frame = self._kernel.axes_of(access.offset, access.mask)
        pointers = self._access(ir.Access(access.buffer, access.offset), frame)
        return self._spell.call(helper, *pointers, self._spell.tile(access.mask, frame))

    def _load(self, load: ir.Load) -> None:
        """In a kernel that was `joined`, the result may be wider than the buffer's elements."""
        result, access = load.result, load.access
        other = [f"other={0.0 if access.buffer.dtype.is_float else 0}"] * load.zeroed
        loaded = call("tl.load", *self._access(access, result.axes), *other, *_eviction(access))
        is_widened = result.dtype != access.buffer.dtype
        self._assign([result], converted(loaded, type_name(result.dtype)) if is_widened else loaded)

    def _write(self, write: ir.Store | ir.Atomic) -> None:
        access = write.access
        frame = self._kernel.axes_of(access.offset, access.mask, write.value)
        is_flag = isinstance(write, ir.Store) and not ir.axes_in(access.offset, write.value)
        if is_flag and _points(frame) > self._kernel.threads:
            # A store for each element would have a layout of its own, which the mask reaches through shared memory.
            (pointers,) = self._access(ir.Access(access.buffer, access.offset), ())
            mask = [f"mask={self._spell.call('_any', self._spell.loose(access.mask, frame))}"]
        else:
            pointers, *mask = self._access(access, frame)
        value = self._spell.argument(write.value, frame)
        if isinstance(write, ir.Store):
            self._line(call("tl.store", pointers, value, *mask, *_eviction(access)))
        else:
            ordering = "release" if write.releases else "relaxed"
            self._line(call(f"tl.atomic_{write.how}", pointers, value, *mask, f'sem="{ordering}"'))

    def _reduce(self, reduce: ir.TileReduce) -> None:
        axes = self._kernel.axes_of(*reduce.results, ir.Position(reduce.axis))
        frame = tuple(axis for axis in axes if axis != reduce.into)
        tiles = [self._spell.tile(value, frame) for value in reduce.values]
        dim = frame.index(reduce.axis)
        if reduce.into:
            tiles = [call("tl.reshape", tile, shape(_in_pairs(reduce.results[0].axes, dim))) for tile in tiles]
            dim += 1
        self._assign(reduce.results, self._combine("tl.reduce", _REDUCTIONS, reduce.function, tiles, dim))

    def _scan(self, scan: ir.TileScan) -> None:
        frame = scan.results[0].axes
        dim = frame.index(scan.axis)
        totals = {own: tile for own, tile in zip(scan.totals, scan.results, strict=False) if own in self._used}
        self._used.update(totals.values())
        tiles = [self._spell.tile(value, frame) for value in scan.values]
        # Triton's reverse scan is wrong where several threads of a warp hold one element.
        flip = scan.reverse and _points(frame) < _WARP
        if flip:
            tiles = [call("tl.flip", tile, dim) for tile in tiles]
            self._used.update(scan.results)
        keywords = ["reverse=True"] if scan.reverse and not flip else []
        self._assign(scan.results, self._combine("tl.associative_scan", _SCANS, scan.function, tiles, dim, *keywords))
        for result in scan.results if flip else ():
            self._assign([result], call("tl.flip", result.name, dim))
        final = op("eq", ir.Position(scan.axis), 0 if scan.reverse else _last_position(scan.axis))
        for total, result in totals.items():
            self._assign([total], self._pick(result, final, dim))

    def _swap(self, swap: ir.Swap) -> None:
        frame = swap.result.axes
        inner = swap.distance * _points(frame[frame.index(swap.axis) + 1 :])
        outer = _points(frame) // (2 * inner)
        self._assign([swap.result], self._spell.call("_swapped", self._spell.tile(swap.value, frame), outer, inner))

    def _repeat(self, repeat: ir.Repeat) -> None:
        halves = self._kernel.axes_of(repeat.value)
        both = call("tl.expand_dims", self._spell.tile(repeat.value, halves), (dim := halves.index(repeat.half)) + 1)
        both = call("tl.broadcast_to", both, shape(_in_pairs(halves, dim)))
        self._assign([repeat.result], call("tl.reshape", both, shape(repeat.result.axes)))

    def _pick(self, tile: ir.Value, chosen: Expr, dim: int) -> Code:
        """The element at the one chosen position. A sum of integers keeps every bit of it."""
        picked = call("tl.sum", self._spell.loose(op("where", chosen, bits_of(tile), 0), tile.axes), dim)
        if tile.dtype == BOOL:
            return infix(picked, "!=", Code("0"))
        return converted(picked, type_name(tile.dtype), bitcast=True) if tile.dtype.is_float else picked

    def _combine(
        self, general: str, special: dict[str, str], function: ir.Function, tiles: Sequence[Code], *rest: object
    ) -> Code:
        """A call of one of Triton's `special` reductions or scans, or else of the `general` one with a combiner."""
        operation = function.sole_operation
        helper = self._spell.function_for(operation) if operation else None
        if helper in HELPERS:
            self._spell.called.add(helper)
        elif operation and operation.name in special:
            return call(special[operation.name], tiles[0], *rest)
        else:
            helper = self._combiner(function)
        operands = tiles[0] if len(tiles) == 1 else call("", *tiles)
        return call(general, operands, rest[0], helper, *rest[1:])

    def _combiner(self, function: ir.Function) -> str:
        name = f"_{self._kernel.name}_{function.name}"
        self._combiners[name] = self._function(name, function.earlier + function.later, function.body, function.results)
        return name

    def _routine(self, routine: Routine) -> str:
        comments = [ir.Comment(routine.purpose)] * bool(routine.purpose)
        name = self._spell.name_of(routine)
        return self._function(name, routine.parameters, [*comments, *routine.body], [routine.result])

    def _function(
        self, name: str, parameters: Sequence[ir.Value], body: Sequence[ir.Instruction], results: Sequence[Expr]
    ) -> str:
        with self._aside() as lines:
            self._line("@triton.jit")
            self._line(f"def {call(name, *[value.name for value in parameters])}:")
            with self._indented():
                for step in body:
                    self._instruction(step)
                self._line(f"return {', '.join(str(self._spell.typed(result, ())) for result in results)}")
        return "\n".join(lines)

    def _histogram(self, histogram: ir.Histogram) -> None:
        (axis,) = histogram.result.axes
        if frame := self._kernel.axes_of(histogram.bins, histogram.mask):
            bins, mask = (self._spell.typed(expr, frame) for expr in (histogram.bins, histogram.mask))
            self._assign([histogram.result], self._spell.call("_histogram", bins, mask, axis.size))
        else:
            hit = op("and", op("eq", ir.Position(axis), histogram.bins), histogram.mask)
            self._instruction(ir.Let(histogram.result, cast(hit, I32)))

    def _loop(self, loop: ir.Loop) -> None:
        for carried in loop.carried:
            self._instruction(ir.Let(carried.value, carried.initial))
        bounds = [self._spell.loose(bound, ()) for bound in (loop.start, loop.stop, loop.step)]
        if all(isinstance(bound, Const) for bound in (loop.start, loop.stop, loop.step)):
            bounds[1] = self._spell.argument(loop.stop, ())
        if str(bounds[2]) == "1":
            bounds = bounds[1:2] if str(bounds[0]) == "0" else bounds[:2]
        counting = call("range", *bounds)
        if isinstance(loop, Unrolled):  # the counter of `tl.static_range` would have no type
            counting = call("tl.range", *bounds, f"loop_unroll_factor={loop.passes}")
        self._line(f"for {loop.counter.name} in {counting}:")
        self._suite(loop.body, loop.carried)

    def _update(self, carried: Sequence[ir.Carried]) -> None:
        """One assignment each, unless an update reads a value that an earlier one has replaced."""
        values = [each.value for each in carried]
        updates = [self._spell.tile(each.update, each.value.axes) for each in carried]
        if any(not set(values[:number]).isdisjoint(walk(each.update)) for number, each in enumerate(carried)):
            self._assign(values, ", ".join(map(str, updates)))
        else:
            for value, update in zip(values, updates, strict=True):
                self._assign([value], update)

    def _branch(self, branch: ir.If) -> None:
        self._line(f"if {self._spell.typed(branch.condition, ())}:")
        taken, other = ((*arm, *ends) for arm, ends in branch.arms)
        self._suite(taken)
        if other:
            self._line("else:")
            self._suite(other)


def _last_position(axis: ir.Axis) -> Expr:
    """For a comparison, which binds more loosely than its spelling."""
    return ir.TileSize(I32, axis.size - 1, f"{axis.size_name} - 1") if axis.size_name else const(axis.size - 1, I32)


def _header(kernel: ir.Kernel) -> list[str]:
    """Annotations fix the types. Without them Triton would make a constant of 1, and an f32 of every float."""
    parameters = [
        f"{parameter_name(each)}: "
        + (f"tl.pointer_type({type_name(each.dtype)})" if isinstance(each, ir.Buffer) else type_name(each.value.dtype))
        for each in kernel.parameters
    ]
    parameters += [f"{name}: tl.constexpr" for name in tile_sizes(kernel)]
    hidden = ", ".join(f'"{name}"' for name in misleading_addresses(kernel))
    decorator = wrap(f"@triton.jit(do_not_specialize_on_alignment=[{hidden}])", "") if hidden else ["@triton.jit"]
    return [*decorator, f"def {kernel.name}(", *filled(parameters, INDENT), "):"]


def _in_pairs(frame: Frame, dim: int) -> Frame:
    return (*frame[: dim + 1], ir.Axis("pair", vector=2), *frame[dim + 1 :])


def _points(frame: Frame) -> int:
    return math.prod(axis.size for axis in frame)


def _eviction(access: ir.Access) -> list[str]:
    return ['eviction_policy="evict_first"'] * access.last_use
