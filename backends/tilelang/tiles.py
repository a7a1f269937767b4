"""A thread's share of a tile: how it is stored, and the unrolled loops that visit it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from dslc.tile.ir import Axis, held


def layout(axes: Iterable[Axis], last: Axis | None = None) -> tuple[Axis, ...]:
    """The axes along which a thread holds several positions, with `last` varying fastest."""
    return tuple(sorted((axis for axis in axes if axis.held > 1), key=lambda axis: axis == last))


def thread_bits(axes: Iterable[Axis]) -> int:
    """The bits of a thread's id that tell which positions of these axes it holds."""
    return sum((axis.threads - 1) * axis.stride for axis in axes)


def weighted_sum(terms: Iterable[tuple[int, str]]) -> str:
    return " + ".join(text if weight == 1 else f"{weight} * {text}" for weight, text in terms) or "0"


@dataclass(frozen=True)
class Tile:
    """A flat local array, in row-major order of `axes`; or a variable.

    With `lanes`, the array has that many elements for each of the tile's, of which the tile is the one at `lane`.
    One that `is_part` of a longer array starts at `lane`.
    """

    name: str
    axes: tuple[Axis, ...] = ()
    is_array: bool = False
    lanes: int = 1
    lane: int = 0
    is_part: bool = False


def lanes_of(whole: Tile) -> list[Tile]:
    """Its parts along the last axis."""
    lanes = whole.axes[-1].held
    return [Tile(whole.name, whole.axes[:-1], True, lanes, lane) for lane in range(lanes)]


@dataclass(frozen=True)
class Counter:
    """Runs over a thread's elements on `axes`, in row-major order, `step` at a time."""

    name: str
    axes: tuple[Axis, ...]
    step: int = 1

    @property
    def header(self) -> str:
        return f"for {self.name} in T.unroll({held(self.axes) // self.step}):"


@dataclass(frozen=True)
class Nest:
    """Nested loops. A tile that is read in them has all of a counter's axes, side by side, or none."""

    counters: tuple[Counter, ...] = ()

    def counts(self, axis: Axis) -> bool:
        return any(axis in counter.axes for counter in self.counters)

    def index(self, tile: Tile, run: int = 1) -> str:
        """Of the tile's element, or of the first of the aligned `run` of elements that it is in."""
        terms = []
        for counter in self.counters:
            if counter.axes[-1] in tile.axes:
                weight = held(tile.axes[tile.axes.index(counter.axes[-1]) + 1 :]) * counter.step
                alike = max(run // weight, 1)  # passes in a row that stay within one run
                if alike < held(counter.axes) // counter.step:
                    name = counter.name if alike == 1 else f"({counter.name} // {alike})"
                    terms.append((weight * alike * tile.lanes, name))
        return weighted_sum([*terms, *[(1, str(tile.lane))] * (tile.lane > 0)])

    def element(self, tile: Tile, run: int = 1) -> str:
        return f"{tile.name}[{self.index(tile, run)}]" if tile.is_array else tile.name


def nest_over(axes: tuple[Axis, ...], tiles: Iterable[Tile], width: int, name: Callable[[int], str]) -> Nest:
    """The fewest loops over `axes`, with steps of `width` on the last, in which all of `tiles` can be indexed."""
    layouts = {tile.axes for tile in tiles}

    def are_joined(outer: Axis, inner: Axis) -> bool:
        having = [order for order in layouts if outer in order or inner in order]
        return all((outer, inner) in pairwise(order) for order in having)

    groups: list[tuple[Axis, ...]] = []
    for axis in axes:
        groups += [(*groups.pop(), axis)] if groups and are_joined(groups[-1][-1], axis) else [(axis,)]
    steps = [width if group == groups[-1] else 1 for group in groups]
    loops = [(group, step) for group, step in zip(groups, steps, strict=True) if held(group) > step]
    return Nest(tuple(Counter(name(depth), group, step) for depth, (group, step) in enumerate(loops)))
