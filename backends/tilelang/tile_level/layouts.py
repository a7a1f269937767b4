"""The shapes of a kernel's tiles, which thread holds each element, and the names of the numbers behind both."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from dslc.backends.standalone.text import tuple_text
from dslc.backends.wrapping import INDENT, LINE_LENGTH
from dslc.program.expr import Expr, walk
from dslc.tile import ir, walking

Frame = tuple[ir.Axis, ...]


def widest_frames(kernel: ir.Kernel) -> list[Frame]:
    """The sets of axes that tiles have, less those that lie within another."""
    steps = list(walking.instructions(kernel.body))
    parts: list[list[Expr]] = []
    for step in steps:
        own = [*walking.operands(step), *walking.results(step)]
        parts += [[each] for each in own] if isinstance(step, ir.Loop) else [own]
    parts += [[*step.results, ir.Position(step.axis)] for step in steps if isinstance(step, ir.TileReduce)]
    frames = dict.fromkeys(kernel.axes_of(*part) for part in parts)
    return [frame for frame in frames if frame and not any(set(frame) < set(other) for other in frames)]


def access_frame(access: ir.Access, frame: Frame) -> Frame:
    """TileLang makes accesses wide only along a tile's last axis."""
    return tuple(sorted(frame, key=lambda axis: axis == access.along))


def counts_threads(axis: ir.Axis) -> bool:
    """Whether it has one position for each thread of one of the plan's axes."""
    return not axis.size_name and axis.threads > 1


def _setting(word: str, axis: ir.Axis) -> str:
    """No variable has such a name, since it could be a macro's in C."""
    return axis.size_name.replace("BLOCK", word, 1)


class Layouts:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.frames = widest_frames(kernel)
        self._planned = [axis for axis in kernel.axes if axis.size_name]
        last = {frame[-1] for frame in self.frames}
        self._with_vectors = [axis for axis in self._planned if axis in last or axis.vector > 1]
        self._models = _models(kernel, self._with_vectors)

    def settings(self) -> dict[str, int]:
        own = [axis for axis in self._planned if axis not in self._models]
        sizes = {axis.size_name: axis.size for axis in own} | {_setting("THREADS", axis): axis.threads for axis in own}
        return sizes | {_setting("VECTOR", axis): axis.vector for axis in own if axis in self._with_vectors}

    def model(self, frame: Frame) -> Frame:
        """The axes whose settings these have."""
        return tuple(self._models.get(axis, axis) for axis in frame)

    def is_widest(self, frame: Frame) -> bool:
        return any(set(frame) == set(widest) for widest in self.frames)

    def size(self, axis: ir.Axis) -> str:
        [axis] = self.model((axis,))
        return axis.size_name or (self._threads(axis) if counts_threads(axis) else str(axis.size))

    def shape(self, frame: Frame) -> str:
        return tuple_text([*map(self.size, frame)] or ["1"])

    def block_threads(self) -> str:
        """Empty if there is no tile."""
        return " * ".join(map(self._threads, _by_stride(self.frames[0]))) if self.frames else ""

    def _threads(self, axis: ir.Axis) -> str:
        alike = (each for each in self._planned if (each.threads, each.stride) == (axis.threads, axis.stride))
        return self._shared_setting("THREADS", axis if axis.size_name else next(alike))

    def _shared_setting(self, word: str, axis: ir.Axis) -> str:
        return _setting(word, self._models.get(axis, axis))

    def definition(self, frame: Frame, counters: Mapping[ir.Axis, str], shape: str, layout: str) -> Iterator[str]:
        """Threads lie side by side along each axis, and each may take a vector of neighbours."""
        thread = ""
        for axis in _by_stride(frame):
            threads = self._threads(axis)
            run = f" // {self._shared_setting('VECTOR', axis)}" * (axis in self._with_vectors)
            outer = f"({thread})" if " + " in thread else thread
            own = counters[axis] if counts_threads(axis) else f"{counters[axis]}{run} % {threads}"
            thread = f"{outer} * {threads} + " * bool(thread) + own
        arguments = ", ".join(counters[axis] for axis in frame)
        head = f"{INDENT}{layout} = T.Fragment({shape}, forward_thread_fn=lambda {arguments}: "
        yield f"{INDENT}{shape} = {self.shape(frame)}"
        if len(line := f"{head}{thread})") <= LINE_LENGTH:
            yield line
        else:
            yield from [f"{head}(", f"{INDENT * 2}{thread}", f"{INDENT}))"]


def _models(kernel: ir.Kernel, with_vectors: Container[ir.Axis]) -> dict[ir.Axis, ir.Axis]:
    """Where indices with one name are tiled alike, as the heads of queries and keys are, the first stands for all."""
    operands = (operand for step in walking.instructions(kernel.body) for operand in walking.operands(step))
    spelled = {node.name for node in walk(*operands) if isinstance(node, ir.TileSize)}
    firsts: dict[tuple[ir.Axis, bool], ir.Axis] = {}
    models = {}
    for axis in (axis for axis in kernel.axes if axis.size_name):
        kind = replace(axis, name="", size_name=re.sub(r"_\d+$", "", axis.size_name)), axis in with_vectors
        if firsts.setdefault(kind, axis) != axis and axis.size_name not in spelled:
            models[axis] = firsts[kind]
    return models


def _by_stride(frame: Frame) -> list[ir.Axis]:
    """The axes that could have threads, slowest first. One with a single thread may stand anywhere, and stays."""
    spread = iter(sorted((axis for axis in frame if axis.threads > 1), key=lambda axis: -axis.stride))
    return [next(spread) if axis.threads > 1 else axis for axis in frame if axis.size_name or axis.threads > 1]
