"""What the parts of lowering share while they build one kernel: names, axes, parameters and faults."""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from dslc.dtypes import I32, I64, DType
from dslc.errors import Span
from dslc.lower.arithmetic import index_op
from dslc.lower.names import Names, Naming
from dslc.lower.pipeline import FaultBase, FaultRecord, Source, Stride
from dslc.lower.summary import name_of
from dslc.plan.analysis.accesses import accesses
from dslc.plan.analysis.alignment import stride_of
from dslc.plan.classes import NARROW_SIZE
from dslc.plan.context import Context
from dslc.plan.ir import Stage
from dslc.plan.launch.shared import SHARED_ACCESS_BYTES, shape_of
from dslc.program.build import cast, const, op
from dslc.program.expr import Const, Expr, Index, Reduce, Tensor, Var, free_in
from dslc.program.intervals import fits
from dslc.program.ir import nodes_in
from dslc.program.text import fault_message
from dslc.tile.ir import Access, Axis, Buffer, Position, Scalar, Store, TileSize, Value, View


class Builder(Naming):
    def __init__(self, stage: Stage, context: Context, faults: dict[str, int], *, shaped: bool = False) -> None:
        super().__init__()
        self.stage = stage
        self.views: dict[Tensor, View] | None = {} if shaped else None
        self.context = context
        self.names = Names(context.target.features.reserved)
        self.parameters: dict[Source, Buffer | Scalar] = {}
        self.shared: list[Buffer] = []
        self.unnamed: set[Expr] = set()  # values that are written out wherever they are used
        self.axes: list[Axis] = []
        self.axis_of = self._tile_axes()
        self._faults = faults
        self._parts: dict[Tensor, Buffer] = {}
        self._lanes: dict[int, Axis] = {}
        self._halves: dict[Axis, Axis] = {}
        self._threads: dict[Axis, Axis] = {}
        self._vectors: dict[Axis, Axis] = {}
        self._written = {context.storage(store.tensor) for store in stage.group.statements}

    def for_stages(self, stages: Sequence[Stage]) -> list["Builder"]:
        """A builder for each of the stages that share this one's kernel. The first stage is this one's own."""
        self._written |= {self.context.storage(store.tensor) for stage in stages for store in stage.group.statements}
        builders = [self, *(copy.copy(self) for _ in stages[1:])]
        for builder, stage in zip(builders[1:], stages[1:], strict=True):
            builder.stage, builder._lanes = stage, {}
            builder.axis_of = builder._tile_axes()
        return builders

    def _tile_axes(self) -> dict[Index, Axis]:
        tiles = {index: tile for index, tile in self.stage.tiles.items() if tile.size > 1}
        if self.stage.flat:
            size, threads = math.prod(t.size for t in tiles.values()), math.prod(t.threads for t in tiles.values())
            return dict.fromkeys(tiles, self.axis("point", size // threads, threads))
        if self.context.target.features.own_layout and _has_outer_product(self.stage, tiles.keys()):
            # No access decides such a tile's layout, and by default the last axis gets the first threads.
            tiles = dict(sorted(tiles.items(), key=lambda pair: (pair[1].threads > 1, -pair[1].stride)))
        return {
            index: self.axis(name_of(index, self.stage), t.registers, t.threads, t.vector, t.stride, named=True)
            for index, t in tiles.items()
        }

    def tile_size(self, index: Index, dtype: DType) -> Const:
        axis = self.axis_of.get(index)
        size = self.stage.tiles[index].size
        return TileSize(dtype, size, axis.size_name) if axis and axis.size_name else const(size, dtype)

    def position(self, index: Index) -> Expr:
        """0, 1, 2, ... along an index's tile."""
        position: Expr = Position(self.axis_of[index])
        if not self.stage.flat:
            return position
        sizes = [self.stage.tiles[each].size for each in self.axis_of]
        at = list(self.axis_of).index(index)
        position = op("floordiv", position, math.prod(sizes[at + 1 :]))
        return op("mod", position, sizes[at]) if at else position

    def axis(
        self, name: str, registers: int = 1, threads: int = 1, vector: int = 1, stride: int = 1, *, named: bool = False
    ) -> Axis:
        size_name = self.names.new(f"BLOCK_{name.upper()}") if named else ""
        self.axes.append(Axis(self.names.new(f"{name}_axis"), registers, threads, vector, stride, size_name))
        return self.axes[-1]

    def lanes(self, width: int) -> Axis:
        """An axis within a thread, after all of the plan's."""
        if width not in self._lanes:
            self._lanes[width] = self.axis("lane", vector=width)
        return self._lanes[width]

    def half(self, axis: Axis) -> Axis | None:
        """The axis of the pairs of neighbouring positions, if there are several."""
        if axis.size > 2 and axis not in self._halves:
            self._halves[axis] = axis.halved(self.names.new(f"{axis.name.partition('_by_')[0]}_by_{axis.size // 2}"))
            self.axes.insert(self.axes.index(axis) + 1, self._halves[axis])
        return self._halves.get(axis)

    def threads_of(self, axis: Axis) -> Axis:
        """The axis with one position for each of this one's threads."""
        if axis not in self._threads:
            self._threads[axis] = Axis(self.names.new(f"{axis.name}_threads"), 1, axis.threads, 1, axis.stride)
            self.axes.insert(self.axes.index(axis) + 1, self._threads[axis])
        return self._threads[axis]

    def vectors_of(self, axis: Axis) -> Axis:
        """The axis with one position for each of this one's vectors, of which a thread has several."""
        if axis not in self._vectors:
            self._vectors[axis] = replace(axis, name=self.names.new(f"{axis.name}_vectors"), vector=1, size_name="")
            self.axes.insert(self.axes.index(axis) + 1, self._vectors[axis])
        return self._vectors[axis]

    def value(self, name: str, dtype: DType, axes: Iterable[Axis] = ()) -> Value:
        used = set(axes)
        return Value(dtype, self.names.new(name), tuple(axis for axis in self.axes if axis in used))

    def offset_of(self, tensor: Tensor, value: Expr) -> Expr:
        """Names an offset after its tensor, unless several share it."""
        name = f"{tensor.name}_offset"
        self.hints[value] = name if self.hints.get(value, name) == name else "offset"
        return value

    def buffer(self, tensor: Tensor) -> Buffer:
        if tensor in self.stage.shared:
            return self._in_shared_memory(tensor)
        tensor = self.context.storage(tensor)
        if tensor not in self.parameters:
            name, alignment = self.names.new(f"{tensor.name}_ptr"), self.context.layout(tensor).alignment
            self.parameters[tensor] = Buffer(name, tensor.dtype, alignment, tensor in self._written)
        buffer = self.parameters[tensor]
        assert isinstance(buffer, Buffer)
        return buffer

    def part_shape(self, tensor: Tensor) -> list[int]:
        """Of what a block has of a temporary in shared memory."""
        return shape_of(self.stage.shared[tensor], {index: tile.size for index, tile in self.stage.tiles.items()})

    def _in_shared_memory(self, tensor: Tensor) -> Buffer:
        if tensor not in self._parts:
            name, size = self.names.new(f"{tensor.name}_shared"), math.prod(self.part_shape(tensor))
            self._parts[tensor] = Buffer(name, tensor.dtype, SHARED_ACCESS_BYTES, True, "shared", size)
            self.shared.append(self._parts[tensor])
        return self._parts[tensor]

    def variable(self, variable: Var) -> Value:
        """A size or a scalar, in a type that can be passed."""
        dtype = variable.dtype.widened
        if dtype == I64 and fits(self.context.intervals(variable), I32):
            dtype = I32
        multiple = self.context.facts.multiple(variable) if variable.is_size else 1
        name = variable.name if variable.name.strip(".") else "leading"
        least = self._least(variable) if variable.is_size and self.views is not None else 0
        return self._scalar(cast(variable, variable.dtype.widened), name, dtype, multiple & -multiple, least)

    def _least(self, size: Var) -> int:
        """The greatest power of two that a size is known to reach."""
        powers = (1 << bits for bits in range(NARROW_SIZE.bit_length()))
        return max(itertools.takewhile(lambda power: self.context.facts.at_most(power, size), powers), default=0)

    def from_host(self, name: str, count: Expr) -> Expr:
        """A count of blocks or rows, which the host works out once for all blocks."""
        if isinstance(count, Var):  # its one parameter may be an i64
            return cast(self.variable(count), I32)
        return const(count.value, I32) if isinstance(count, Const) else self._scalar(count, name, I32)

    def unknown_zero(self) -> Value:
        """A parameter, so that no compiler knows its value."""
        return self._scalar(const(0), "zero", I32)

    def stride(self, tensor: Tensor, dim: int) -> Value:
        layout = self.context.layout(tensor)
        stride = stride_of(tensor, dim, self.context)
        assert isinstance(stride, Var)
        multiple = max(layout.alignment // tensor.dtype.size, 1)
        return self._scalar(Stride(tensor, dim), stride.name, I64 if layout.wide else I32, multiple)

    def _scalar(self, source: Source, name: str, dtype: DType, multiple: int = 1, least: int = 0) -> Value:
        if source not in self.parameters:
            self.parameters[source] = Scalar(self.value(name, dtype), multiple, least)
        scalar = self.parameters[source]
        assert isinstance(scalar, Scalar)
        return scalar.value

    def fault(self, tensor: Tensor, span: Span, mask: Expr) -> Store:
        """Records, where `mask` holds, that a subscript of `tensor` was out of range."""
        if FaultRecord() not in self.parameters:
            self.parameters[FaultRecord()] = Buffer(self.names.new("fault_ptr"), I32, 4, written=True, space="host")
        record = self.parameters[FaultRecord()]
        assert isinstance(record, Buffer)
        number = self._faults.setdefault(fault_message(tensor, span), len(self._faults))
        code = index_op("add", self._scalar(FaultBase(), "fault_base", I32), number)
        return Store(Access(record, const(0, I32), self.labelled(f"{tensor.name}_fault", mask)), code)


def _has_outer_product(stage: Stage, tiled: Set[Index]) -> bool:
    """Whether a reduction's tile has more axes than any access has."""
    statements = stage.group.statements
    accessed = [free_in(subscripts) for _, subscripts in accesses(statements)]
    points = ({*node.free, *node.axes} & tiled for node in nodes_in(*statements) if isinstance(node, Reduce))
    return any(len(axes) > 1 and not any(axes <= free for free in accessed) for axes in points)
