"""Prints reductions and scans as calls of the library's macros, and plans the shared memory that those need."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.backends.standalone.text import tuple_text
from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.expressions import type_name
from dslc.backends.tilelang.macros import combiner_macro
from dslc.backends.tilelang.tiles import Tile, layout, thread_bits
from dslc.dtypes import BOOL, F64, I32, DType
from dslc.program.expr import Expr, Op
from dslc.tile.ir import Axis, Function, TileReduce, TileScan, held

_WARP = 32
_TRADE_BYTES = 16 * 1024  # what warps trade at a time; more than this takes several trades


def _tiles(tiles: Sequence[Tile]) -> str:
    return tuple_text([tile.name for tile in tiles])


def _leaves_its_warp(axis: Axis) -> bool:
    return axis.threads > 1 and axis.threads * axis.stride > _WARP


def _is_symmetric(function: Function) -> bool:
    """Whether swapping the operands is known to leave every bit of the result as it is."""
    bodies: dict[Expr, Expr] = {let.result: let.value for let in function.body}
    results = [bodies.get(result, result) for result in function.results]
    return all(
        isinstance(result, Op)
        and set(result.args) == {a, b}
        and (result.dtype != F64 or result.name == "add")
        and result.name not in ("fmin", "fmax")
        for result, a, b in zip(results, function.earlier, function.later, strict=True)
    )


class Collectives:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._combiners: dict[Function, str] = {}
        self._scratch: dict[tuple[str, int, DType], str] = {}  # by its turn, and the item of a tuple that it takes
        self._scratch_sizes: dict[str, int] = {}
        self._turn, self._cluster_turn = body.names.fresh("turn"), body.names.fresh("cluster_turn")

    def leaves(self, reduce: TileReduce) -> bool:
        """Whether it takes the other blocks of a cluster."""
        return reduce.meeting.threads * reduce.meeting.stride > self._body.kernel.threads

    def reduce(self, reduce: TileReduce, before_leaving: str = "") -> None:
        body = self._body
        lines = layout(reduce.results[0].axes, reduce.into)
        axes = (*(axis for axis in lines if axis != reduce.into), *layout([reduce.axis]))
        pairs = zip(reduce.values, reduce.results, strict=True)
        values = [body.array_of(value, axes, f"{result.name}_terms") for value, result in pairs]
        results = [body.declare(result, lines, array=True) for result in reduce.results]
        axis = reduce.meeting
        own = replace(axis, threads=min(axis.threads, body.kernel.threads // axis.stride))
        combiner, symmetric = self._combiner(reduce.function), ", symmetric=True" * _is_symmetric(reduce.function)
        operands = f"{combiner}, {_tiles(values)}, {_tiles(results)}"
        if _leaves_its_warp(own):
            body.line(f"_reduce({operands}, {self._group(own, reduce.function, held(lines))}{symmetric})")
        else:
            stride = f", stride={own.stride}" * (own.stride > 1)
            body.line(f"_reduce_in_warp({operands}, lanes={own.threads}{stride}{symmetric})")
        if self.leaves(reduce):
            if before_leaving:
                body.line(before_leaving)
            peers = self._peers(axis.stride if thread_bits(reduce.results[0].axes) else 1, reduce.function, held(lines))
            body.line(f"_reduce_blocks({combiner}, {_tiles(results)}, {peers}{symmetric})")

    def scan(self, scan: TileScan) -> None:
        body, axis = self._body, scan.axis
        axes = layout(scan.results[0].axes, axis)
        pairs = list(zip(scan.results, scan.values, strict=True))
        length = axis.vector if axis.threads > 1 else axis.held
        if (axis.threads, axis.stride, held(axes)) == (_WARP, 1, length) and not (scan.totals or scan.step):
            values = [body.array_of(value, axes, f"{result.name}_terms") for result, value in pairs]
            results = [body.declare(result, axes, array=True) for result in scan.results]
            operands = f"{self._combiner(scan.function)}, {_tiles(values)}, {_tiles(results)}"
            body.line(f"_scan_in_warp({operands}{', reverse=True' * scan.reverse})")
            return
        results = [body.define(result, value, axes, array=True) for result, value in pairs]
        totals = [body.declare(total, array=True) for total in scan.totals]
        group = self._group(axis, scan.function, held(axes) // length, scan.reverse)
        shape = f"runs={axis.held // length}, length={length}, group={group}"
        combine = self._combiner(scan.function)
        if scan.step is None:
            body.line(f"_scan({combine}, {_tiles(results)}, {_tiles(totals)}, {shape})")
            return
        lines = tuple(each for each in axes if each != axis)
        if totals:
            for total, before in zip(totals, scan.before, strict=True):
                body.assign(total, before)
        else:
            totals = [body.tiles[body.temporary("state", before, lines, array=True)] for before in scan.before]
        body.line(f"_scan_on({combine}, {self._combiner(scan.step)}, {_tiles(results)}, {_tiles(totals)}, {shape})")

    def allocations(self) -> list[str]:
        """The lines that the kernel must start with."""
        lines = [
            f"{name} = _shared((2, {self._scratch_sizes[name]}), {type_name(dtype)})"
            for (_, _, dtype), name in self._scratch.items()
        ]
        for turn in dict.fromkeys(turn for turn, _, _ in self._scratch):
            lines += [f"{turn} = T.alloc_local((1,), T.int32)", f"{turn}[0] = 0"]
        return lines

    def macros(self) -> list[str]:
        """The definitions of the combiners."""
        kernel, names = self._body.kernel, self._body.names
        return [combiner_macro(function, name, kernel, names) for function, name in self._combiners.items()]

    def _combiner(self, function: Function) -> str:
        return self._combiners.setdefault(function, f"_{function.name}_in_{self._body.kernel.name}")

    def _group(self, axis: Axis, function: Function, traded: int, reverse: bool = False) -> str:
        """The threads of `axis`. Each has `traded` tuples that other warps may need."""
        arguments = [str(axis.threads), f"stride={axis.stride}"]
        if _leaves_its_warp(axis):
            slots = self._body.kernel.threads // max(_WARP // axis.stride, 1)
            fitting = _TRADE_BYTES // (slots * sum(value.dtype.size for value in function.earlier))
            size = slots * min(traded, 1 << max(fitting.bit_length() - 1, 0))
            arguments.append(self._reserved(self._turn, [value.dtype for value in function.earlier], size))
        return f"_Group({', '.join(arguments + ['reverse=True'] * reverse)})"

    def _peers(self, width: int, function: Function, traded: int) -> str:
        """The blocks of a cluster. In each, `width` threads have `traded` tuples that the others need."""
        blocks, dtypes = self._body.kernel.cluster, [value.dtype for value in function.earlier]
        dtypes = [I32 if dtype == BOOL else dtype for dtype in dtypes]  # less than a word cannot be sent
        room = max(_TRADE_BYTES // (blocks * width * sum(dtype.size for dtype in dtypes)), 1)
        batch = max(size for size in range(1, min(room, traded) + 1) if traded % size == 0)
        scratch = self._reserved(self._cluster_turn, dtypes, blocks * width * batch)
        return f"_Peers({blocks}, width={width}, batch={batch}, {scratch})"

    def _reserved(self, turn: str, dtypes: Sequence[DType], size: int) -> str:
        """The arguments that name shared memory for `size` tuples."""
        names = []
        for item, dtype in enumerate(dtypes):
            if (key := (turn, item, dtype)) not in self._scratch:
                self._scratch[key] = self._body.names.fresh(f"scratch_{dtype}")
            names.append(name := self._scratch[key])
            self._scratch_sizes[name] = max(self._scratch_sizes.get(name, 0), size)
        return f"scratch={tuple_text(names)}, turn={turn}"
