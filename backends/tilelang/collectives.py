"""Prints reductions and scans as calls of the library's macros, and plans the shared memory that those need."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.expressions import type_name
from dslc.backends.tilelang.tiles import Tile, count, layout
from dslc.dtypes import F64, DType
from dslc.program.expr import Expr, Op
from dslc.tile.ir import Axis, Function, TileReduce, TileScan

_WARP = 32
_TRADE_BYTES = 16 * 1024  # what warps trade at a time; more than this takes several trades


def _tuple(names: Sequence[str]) -> str:
    return f"({', '.join(names)}{',' * (len(names) == 1)})"


def _tiles(tiles: Sequence[Tile]) -> str:
    return _tuple([tile.name for tile in tiles])


def _is_symmetric(function: Function) -> bool:
    """Whether swapping the operands is known to leave every bit of the result as it is."""
    bodies: dict[Expr, Expr] = {let.result: let.value for let in function.body}
    results = [bodies.get(result, result) for result in function.results]
    return all(
        isinstance(result, Op) and set(result.args) == {a, b} and (result.dtype != F64 or result.name == "add")
        for result, a, b in zip(results, function.earlier, function.later, strict=True)
    )


class Collectives:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._combiners: dict[Function, str] = {}
        self._scratch: dict[tuple[int, DType], str] = {}  # by the item of the tuple that passes through it
        self._scratch_sizes: dict[str, int] = {}
        self._turn = body.names.fresh("turn")

    def reduce(self, reduce: TileReduce) -> None:
        body = self._body
        lines = layout(reduce.results[0].axes, reduce.into)
        axes = (*(axis for axis in lines if axis != reduce.into), *layout([reduce.axis]))
        pairs = zip(reduce.values, reduce.results, strict=True)
        values = [body.array_of(value, axes, f"{result.name}_terms") for value, result in pairs]
        results = [body.declare(result, lines, array=True) for result in reduce.results]
        axis = replace(reduce.axis, threads=1 << reduce.levels) if reduce.into else reduce.axis
        if reduce.each_thread or (reduce.into and not reduce.axis.pairs_threads):
            axis = replace(axis, threads=1, stride=1)
        group = self._group(axis, reduce.function, count(lines))
        symmetric = ", symmetric=True" if _is_symmetric(reduce.function) else ""
        body.line(
            f"_reduce({self._combiner(reduce.function)}, {_tiles(values)}, {_tiles(results)}, {group}{symmetric})"
        )

    def scan(self, scan: TileScan) -> None:
        body, axis = self._body, scan.axis
        axes = layout(scan.results[0].axes, axis)
        pairs = zip(scan.results, scan.values, strict=True)
        results = [body.define(result, value, axes, array=True) for result, value in pairs]
        totals = [body.declare(total, array=True) for total in scan.totals]
        length = axis.vector if axis.threads > 1 else axis.held
        group = self._group(axis, scan.function, count(axes) // length, scan.reverse)
        shape = f"runs={axis.held // length}, length={length}, group={group}"
        body.line(f"_scan({self._combiner(scan.function)}, {_tiles(results)}, {_tiles(totals)}, {shape})")

    def allocations(self) -> list[str]:
        """The lines that the kernel must start with."""
        if not self._scratch:
            return []
        shared = [
            f"{name} = _shared((2, {self._scratch_sizes[name]}), {type_name(dtype)})"
            for (_, dtype), name in self._scratch.items()
        ]
        return [*shared, f"{self._turn} = T.alloc_local((1,), T.int32)", f"{self._turn}[0] = 0"]

    def macros(self) -> list[str]:
        """The definitions of the combiners."""
        return [self._macro(function, name) for function, name in self._combiners.items()]

    def _combiner(self, function: Function) -> str:
        return self._combiners.setdefault(function, f"_{function.name}_in_{self._body.kernel.name}")

    def _macro(self, function: Function, name: str) -> str:
        body = Body(self._body.kernel, self._body.names, depth=0)
        body.tiles = {value: Tile(body.names.of(value.name)) for value in (*function.earlier, *function.later)}
        with body.block(f"def {name}({', '.join(tile.name for tile in body.tiles.values())}):"):
            for let in function.body:
                body.define(let.result, let.value)
            # The caller stores the results one by one, so each is made of this call's own variables.
            body.line(f"return {_tuple([body.show(body.prepared(result)) for result in function.results])}")
        return "\n".join(["@T.macro", *body.lines])

    def _group(self, axis: Axis, function: Function, traded: int, reverse: bool = False) -> str:
        """The threads of `axis`. Each has `traded` tuples that other warps may need."""
        arguments = [str(axis.threads), f"stride={axis.stride}"]
        if axis.threads > 1 and axis.threads * axis.stride > _WARP:
            slots = self._body.kernel.threads // max(_WARP // axis.stride, 1)
            fitting = _TRADE_BYTES // (slots * sum(value.dtype.size for value in function.earlier))
            size = slots * min(traded, 1 << max(fitting.bit_length() - 1, 0))
            scratch = [self._reserve(item, value.dtype, size) for item, value in enumerate(function.earlier)]
            arguments += [f"scratch={_tuple(scratch)}", f"turn={self._turn}"]
        return f"_Group({', '.join(arguments + ['reverse=True'] * reverse)})"

    def _reserve(self, item: int, dtype: DType, size: int) -> str:
        if (item, dtype) not in self._scratch:
            self._scratch[item, dtype] = self._body.names.fresh(f"scratch_{dtype}")
        name = self._scratch[item, dtype]
        self._scratch_sizes[name] = max(self._scratch_sizes.get(name, 0), size)
        return name
