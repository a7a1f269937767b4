"""The lines of one TileLang function, and the local arrays that hold its tiles."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from dslc.backends.code import Code
from dslc.backends.tilelang import expressions
from dslc.backends.tilelang.allocations import allocation
from dslc.backends.tilelang.expressions import type_name
from dslc.backends.tilelang.leaders import needed_axes
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.tiles import Nest, Tile, layout, nest_over
from dslc.backends.wrapping import INDENT, LINE_LENGTH, wrap
from dslc.dtypes import BOOL, I32
from dslc.program.expr import Expr, Op, rewriter, walk
from dslc.threads import cached_property
from dslc.tile.ir import Axis, Kernel, Position, Value, held
from dslc.tile.runs import LONGEST_RUN, Runs

_DEEPEST = 24  # Python and TileLang both recurse on expressions


def _is_packed_cast(expr: Expr) -> bool:
    return (
        isinstance(expr, Op)
        and expr.name == "cast"
        and any(dtype.is_float and dtype.size < 4 for dtype in (expr.dtype, expr.args[0].dtype))
    )


def _at_first_lanes(expr: Expr, nest: Nest | None) -> Expr:
    """Without the positions that are added to it and are 0, since no loop counts along their axis within a thread."""

    def rule(node: Expr) -> Expr:
        match node:
            case Op(name="index_add", args=(start, Position(axis))) if axis.threads == 1:
                return node if nest and nest.counts(axis) else start
        return node

    return rewriter(rule)(expr)


class Body:
    def __init__(self, kernel: Kernel, names: Names, depth: int) -> None:
        self.kernel = kernel
        self.names = names
        self.lines: list[str] = []
        self.tiles: dict[Expr, Tile] = {}
        self.positioned: set[Axis] = set()  # the axes whose Position is read
        self._depth = depth
        self._hoisted: dict[Expr, Value] = {}
        self._allocated: dict[tuple[str, str], list[str]] = {}  # by shape and type, the names on one line
        self._open: tuple[Nest, int] | None = None  # loops that end the text and may take more, and their first line

    def line(self, text: str) -> None:
        self._open = None
        self.lines += wrap(text, INDENT * self._depth)

    def comment(self, text: str) -> None:
        self._open = None
        self.lines.append(f"{INDENT * self._depth}# {text}".rstrip())

    @contextmanager
    def block(self, *headers: str) -> Iterator[None]:
        """Nested compound statements. What is hoisted inside them ends with them."""
        hoisted, allocated, self._allocated = dict(self._hoisted), self._allocated, {}
        for header in headers:
            self.line(header)
            self._depth += 1
        start = len(self.lines)
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[start:]):
            self.line("pass")
        self._depth -= len(headers)
        self._hoisted, self._allocated, self._open = hoisted, allocated, None

    def declare(self, value: Value, axes: Iterable[Axis] | None = None, *, array: bool = False) -> Tile:
        """Allocates a value, in the order of `axes`. It is a variable where it can be, unless `array`."""
        order = layout(value.axes if axes is None else axes)
        tile = self.tiles[value] = Tile(self.names.of(value.name), order, array or bool(order))
        dtype = type_name(value.dtype)
        if not tile.is_array:
            self.line(f"{tile.name} = T.alloc_var({dtype})")
        elif not self._joins_an_allocation(tile.name, shape := f"({held(order)},)", dtype):
            self._allocated[shape, dtype] = [tile.name]
            line = self._allocation([tile.name], shape, dtype)
            if self._open is None or not order:
                self.line(line.strip())
            else:
                nest, start = self._open
                self.lines.insert(start, line)
                self._open = nest, start + 1
        return tile

    def _allocation(self, names: list[str], shape: str, dtype: str) -> str:
        return INDENT * self._depth + allocation("T.alloc_local", names, shape, dtype)

    def _joins_an_allocation(self, name: str, shape: str, dtype: str) -> bool:
        """Adds it to the block's last line for such arrays, if there is room."""
        names = self._allocated.get((shape, dtype), [])
        if not names or len(longer := self._allocation([*names, name], shape, dtype)) > LINE_LENGTH:
            return False
        self.lines[self.lines.index(self._allocation(names, shape, dtype))] = longer
        names.append(name)
        return True

    def allocated_by(self, value: Value, axes: tuple[Axis, ...], call: str, *, array: bool = False) -> Tile:
        """`call` is one of the library's. It gives an array in the order of `axes`, or a variable as `declare` does."""
        tile = self.tiles[value] = Tile(self.names.of(value.name), axes, array or bool(axes))
        self.line(f"{tile.name} = {call}")
        return tile

    def define(self, value: Value, expr: Expr, axes: Iterable[Axis] | None = None, *, array: bool = False) -> Tile:
        """As `declare`, with the value of `expr`."""
        order = layout(value.axes if axes is None else axes)
        if order and _is_packed_cast(expr):
            [operand] = expr.children
            source = self.array_of(operand, order, f"{value.name}_{operand.dtype}")
            return self.allocated_by(value, order, f"_converted({source.name}, {type_name(value.dtype)})")
        expr = self.prepared(expr)
        if order or array:
            self.assign(self.declare(value, order, array=True), expr)
        else:
            is_typed = isinstance(_at_first_lanes(expr, None), Op) and value.dtype != BOOL
            arguments = [self.untyped(expr), *[type_name(value.dtype)] * (not is_typed)]
            self.allocated_by(value, (), f"_variable({', '.join(arguments)})")
        return self.tiles[value]

    def temporary(self, wish: str, expr: Expr, axes: Iterable[Axis] | None = None, *, array: bool = False) -> Value:
        value = Value(expr.dtype, self.names.fresh(wish), self.kernel.axes_of(expr))
        self.define(value, expr, axes, array=array)
        return value

    def array_of(self, expr: Expr, axes: tuple[Axis, ...], wish: str) -> Tile:
        """An array that holds `expr` in the order of `axes`, only to be read."""
        known = self.tiles.get(self._hoisted.get(expr, expr))
        is_whole = known and known.is_array and not known.is_part
        if known and is_whole and known.axes == axes and known.lanes == self._uniform_run(expr, known) == 1:
            return known
        return self.tiles[self.temporary(wish, expr, axes, array=True)]

    def assign(self, tile: Tile, expr: Expr) -> None:
        """Joins the loops above if they are the same: each pass reads only its own element of what those write."""
        expr = self.prepared(expr)
        nest = self.nest(tile.axes, [expr], tile)
        if self._open is None or self._open[0] != nest:
            self._open = nest, len(self.lines)
            self.lines += [INDENT * (self._depth + n) + counter.header for n, counter in enumerate(nest.counters)]
        indent = INDENT * (self._depth + len(nest.counters))
        self.lines += wrap(f"{nest.element(tile)} = {self.show(expr, nest)}", indent)
        if not nest.counters:
            self._open = None

    def prepared(self, expr: Expr) -> Expr:
        """`expr`, with the parts that need statements of their own computed beforehand."""

        def hoist(node: Expr) -> Expr:
            if node not in self._hoisted:
                if _is_packed_cast(node) and layout(self.kernel.axes_of(node)):
                    source = self.tiles.get(node.children[0])
                    wish = f"{source.name}_{node.dtype}" if source else f"as_{node.dtype}"
                    self._hoisted[node] = self.temporary(wish, node, source.axes if source else None)
                elif any(child.depth >= _DEEPEST for child in node.children):
                    return node.map(lambda child: self.temporary("part", child) if child.depth >= _DEEPEST else child)
            return self._hoisted.get(node, node)

        return rewriter(hoist)(expr)

    def nest(self, axes: tuple[Axis, ...], exprs: Iterable[Expr], *tiles: Tile, width: int = 1) -> Nest:
        read = [self._tile(leaf) for leaf in walk(*exprs) if isinstance(leaf, Value | Position)]
        return nest_over(axes, [*tiles, *read], width, self.names.counter)

    def show(self, expr: Expr, nest: Nest | None = None) -> str:
        return self._code(expr, nest).text

    def untyped(self, expr: Expr, nest: Nest | None = None) -> str:
        """As `show`, for a place that gives a constant its type."""
        return expressions.untyped(self._code(expr, nest)).text

    def _code(self, expr: Expr, nest: Nest | None) -> Code:
        return expressions.code_of(_at_first_lanes(expr, nest), partial(self._element, nest=nest), self.names.scalars)

    def needed(self, value: Value | Position) -> list[Axis]:
        """The axes of a Let's result, or of a Position, less those on which only a thread's first element is read."""
        return [axis for axis in self.kernel.axes_of(value) if axis in self._needed.get(value, ())]

    def position(self, axis: Axis) -> Tile:
        order = layout(self.needed(Position(axis)))
        return Tile(self.names.of(axis.name), order, bool(order))

    def _tile(self, leaf: Expr) -> Tile:
        return self.position(leaf.axis) if isinstance(leaf, Position) else self.tiles[leaf]

    def _element(self, leaf: Expr, nest: Nest | None) -> str:
        tile = self._tile(leaf)
        if isinstance(leaf, Position):
            self.positioned.add(leaf.axis)
        element = (nest or Nest()).element(tile, self._uniform_run(leaf, tile))
        is_widened = isinstance(leaf, Position) and leaf.dtype != I32
        return f"_integer({element}, {type_name(leaf.dtype)})" if is_widened else element

    @cached_property
    def _runs(self) -> Runs:
        """A combiner's body has no masks, and so never asks."""
        return Runs(self.kernel).with_promises(self.kernel)

    @cached_property
    def _needed(self) -> dict[Expr, set[Axis]]:
        return needed_axes(self.kernel)

    def _uniform_run(self, leaf: Expr, tile: Tile) -> int:
        """How many neighbours in a mask are known to be equal. If one stands for them all, CUDA drops the others."""
        width = min(tile.axes[-1].vector, LONGEST_RUN) if leaf.dtype == BOOL and tile.axes else 1
        while width > 1 and not self._runs.is_uniform(leaf, tile.axes[-1], width):
            width //= 2
        return width
