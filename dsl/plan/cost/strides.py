"""How an access moves through memory, and how much memory a set of its points touches."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dslc.dtypes import BOOL
from dslc.plan.cost.cards import SECTOR, VIRTUAL_PAGE
from dslc.plan.estimates import data_in
from dslc.program.build import on_host
from dslc.program.expr import Const, Expr, Index, Op, Read, Reduce, Scan, walk
from dslc.program.intervals import Intervals

Estimate = Callable[[Expr], int]
_FAR = 1 << 32
_USUAL_RUN = 8
_MOST_COUNTED = 64


class Motion(NamedTuple):
    """As an index takes `n` values, a subscript takes `n * rate` of them, but at most `most`, `step` apart."""

    step: float = 1
    rate: float = 1
    most: float = math.inf
    scattered: bool = False  # data decide the values
    reach: float = math.inf  # then they lie among so many neighbouring ones


class Path(NamedTuple):
    """A subscript, roughly."""

    offset: float
    motions: tuple[tuple[Index, Motion], ...] = ()


class Paths:
    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate
        self._known: dict[Expr, Path] = {}
        self._reads: dict[Read, int] = {}

    def __call__(self, subscript: Expr) -> Path:
        if subscript not in self._known:
            self._known[subscript] = self._path(subscript)
        return self._known[subscript]

    def _path(self, node: Expr) -> Path:
        if isinstance(node, Const):
            return Path(node.value if abs(node.value) < math.inf else 0)
        if node.dtype == BOOL:  # as a number it moves by 1 at most, whatever data decide it
            return Path(0)
        if isinstance(node, Index) and data_in(node.start):
            rows = sorted(node.start.free, key=_serial)
            return Path(0, ((node, Motion()), *((row, Motion(scattered=True)) for row in rows)))
        if isinstance(node, Index):
            return Path(0, ((node, Motion()), *self(node.start).motions))
        if not node.free:
            return Path(self._estimate(node) if node.dtype.kind == "int" and on_host(node) else 1)
        if isinstance(node, Reduce | Scan):
            counted = {node.along: Motion(_step_of(node))} if isinstance(node, Scan) else {}
            return Path(0, tuple((i, counted.get(i, Motion(scattered=True))) for i in sorted(node.free, key=_serial)))
        if isinstance(node, Read):
            inner = dict(motion for subscript in node.subscripts for motion in self(subscript).motions)
            motions = tuple(
                (index, Motion(1, motion.rate, motion.most, scattered=True)) for index, motion in inner.items()
            )
            # Each read has an offset of its own, far from the others.
            return Path(self._reads.setdefault(node, len(self._reads)) * _FAR, motions)
        parts = [self(child) for child in node.children]
        return _path_of_operation(node.name, parts) if isinstance(node, Op) else parts[0]


def _step_of(count: Scan) -> int:
    """A running count moves in small steps: by 1, or by one for each of the points that a thread has counted."""
    most = Intervals()(count.values[-1])[1]
    is_sparse = any(_is_match(node) for node in walk(count.values[-1], stop=lambda node: node.dtype == BOOL))
    return most if 1 < most <= _MOST_COUNTED and not is_sparse else 1


def _is_match(node: Expr) -> bool:
    """Such a test rarely holds."""
    return isinstance(node, Op) and node.name == "eq"


def _serial(index: Index) -> int:
    return index.serial


def _path_of_operation(name: str, parts: list[Path]) -> Path:
    first, last = parts[0], parts[-1]
    if name in ("add", "sub"):
        motions = _in_runs([*first.motions, *last.motions])
        return Path(first.offset + last.offset * (1 if name == "add" else -1), tuple(motions))
    if name == "mul" and not (first.motions and last.motions):
        return _scaled(first, last.offset) if first.motions else _scaled(last, first.offset)
    if name in ("floordiv", "div", "shl", "shr") and not last.motions:
        factor = 2.0 ** min(max(last.offset, 0), 62) if name in ("shl", "shr") else last.offset or 1
        return _scaled(first, factor if name == "shl" else 1 / factor)
    if name == "and" and not last.motions and _is_scattered(first) and last.offset > 0:
        return Path(0, tuple((index, Motion(scattered=True, reach=last.offset + 1)) for index, _ in first.motions))
    if name == "mod" and not last.motions:
        modulus = abs(last.offset) or 1
        motions = ((index, m._replace(most=min(m.most, max(modulus / m.step, 1)))) for index, m in first.motions)
        return Path(first.offset % modulus, tuple(motions))
    # A clamp, a choice or a rounding moves as its operands do.
    moving = [part for part in parts[name == "where" :] if part.motions] or [Path(0)]
    motions_by_index = dict(motion for part in reversed(moving) for motion in part.motions)
    return Path(moving[0].offset, tuple(motions_by_index.items())) if len(moving) > 1 else moving[0]


def _in_runs(motions: Sequence[tuple[Index, Motion]]) -> Iterator[tuple[Index, Motion]]:
    """Where data give an index a start, as in `start[key[n]] + n`, neighbours tend to share that start."""
    stepping = {index for index, motion in motions if not motion.scattered and motion.step == 1}
    rates = {index: min(m.rate, 1 / _USUAL_RUN) for index, m in motions if m.scattered and index in stepping}
    for index, motion in motions:
        if rate := rates.get(index):
            motion = motion._replace(rate=rate) if motion.scattered else motion._replace(most=1 / rate)
        yield index, motion


def _is_scattered(path: Path) -> bool:
    return bool(path.motions) and all(motion.scattered for _, motion in path.motions)


def _scaled(path: Path, factor: float) -> Path:
    def scaled(motion: Motion) -> Motion:
        step = min(motion.step * abs(factor), 2.0**62)
        return motion._replace(step=max(step, 1), rate=motion.rate * min(step, 1))

    return Path(math.fmod(path.offset * factor, 2.0**62), tuple((index, scaled(m)) for index, m in path.motions))


class Stride(NamedTuple):
    """A Motion in bytes. Without an index (-1), it stands for `most` accesses at different offsets."""

    bytes: float
    index_number: int
    rate: float
    most: float
    spread: float  # if data decide the values: the number of places that they fall in


def strides_of(
    paths: Sequence[Sequence[Path]], steps: Sequence[float], lengths: Sequence[int], numbers: Mapping[Index, int]
) -> tuple[Stride, ...]:
    """For accesses that move alike, each with a Path for each dimension. The shortest strides come first."""
    strides: list[Stride] = []
    scattered: dict[Index, Stride] = {}  # data may decide several subscripts, as in `cache[slot // B, slot % B]`
    for dim, (step, length) in enumerate(zip(steps, lengths, strict=True)):
        for index, motion in paths[0][dim].motions:
            if index in numbers and not motion.scattered:
                strides.append(Stride(step * motion.step, numbers[index], motion.rate, motion.most, 0))
            elif index in numbers:
                spread = max(min(length / motion.step, motion.reach), 1)
                own = Stride(step * motion.step, numbers[index], motion.rate, math.inf, spread)
                other = scattered.get(index)
                scattered[index] = min(own, other or own)._replace(spread=own.spread * (other.spread if other else 1))
        offsets = sorted({path[dim].offset for path in paths})
        while len(offsets) > 1:  # evenly spaced ones make a run, whose starts are then taken in the same way
            gap = offsets[1] - offsets[0]
            uneven = (n for n in range(2, len(offsets)) if not math.isclose(offsets[n] - offsets[0], n * gap))
            run = next(uneven, len(offsets))
            strides.append(Stride(step * max(gap, 1), -1, 1, run, 0))
            offsets = offsets[::run]
    return tuple(
        sorted(
            [*strides, *scattered.values()], key=lambda stride: (stride.bytes >= _FAR, stride.spread > 0, stride.bytes)
        )
    )


def pages_touched(strides: Sequence[Stride], counts: Sequence[float]) -> float:
    """Of virtual memory, by `counts` values of each index. Places that data decide are the same for any tiles."""
    pages, span = 1.0, 0.0
    for step, number, rate, most, spread in strides:
        count = most if number < 0 else min(counts[number] * rate, most)
        if count > 1 and not spread and step < _FAR:
            pages, span = (pages * count, span) if step >= VIRTUAL_PAGE else (pages, span + step * (count - 1))
    return pages * (1 + span / VIRTUAL_PAGE)


def pieces_touched(
    strides: Sequence[Stride], counts: Sequence[float], width: float, spacing: Sequence[int] | None = None
) -> tuple[float, float]:
    """The number of separate pieces, and the bytes of each, for `counts` values of each index.

    With `spacing`, these are the lanes of one instruction: the values of an index are so far apart, and one offset.
    """
    pieces, run, last_step, last_count = 1.0, width, 0.0, 1.0
    for step, number, rate, most, spread in strides:
        if number < 0:
            count = 1 if spacing else most
        elif spacing:
            apart = spacing[number] * rate
            count, step = (counts[number], step * apart) if apart >= 1 else (counts[number] * apart, step)
        else:
            count = counts[number] * rate
        if count > most:
            count = most
        if count <= 1:
            continue
        if spread:
            count = min(count, spread)
            step *= spread / count
        if step < run + SECTOR:
            run += step * (count - 1)
        elif step <= last_step * last_count and not spread:
            last_count += step / last_step * (count - 1)
        else:
            pieces, last_step, last_count = pieces * last_count, step, count
    return pieces * last_count, run
