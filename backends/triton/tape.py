"""Records the operations that Triton's semantic layer asks for, so that its slow typing rules run once a kernel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dslc.backends.triton.arrays import Array, Builder, Handle

# Where the result goes, the operation, and its arguments. A handle is empty until its step has been played.
Tape = list[tuple[Handle, Callable[..., Any], tuple[Any, ...]]]


def play(tape: Tape) -> None:
    for result, operation, arguments in tape:
        if (value := operation(*arguments)) is not None:
            result.data = value.data


class Recorder:
    """Stands in for a Builder. What depends on constants alone is computed at once."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._tape: Tape = []

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._builder, name)
        return partial(self.apply, member) if name.startswith("create_") else member

    def apply(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        operands = [each for argument in arguments for each in listed(argument) if isinstance(each, Handle)]
        if not any(operand.is_empty for operand in operands):
            return operation(*arguments)
        result = Handle.empty(operands[0].memory)
        self._tape.append((result, operation, arguments))
        return result

    def do(self, action: Callable[..., None], *arguments: Any) -> None:
        self._tape.append((Handle.empty(), action, arguments))

    @contextmanager
    def recording(self) -> Iterator[Tape]:
        outer, self._tape = self._tape, []
        yield self._tape
        self._tape = outer


def listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def assign(targets: Sequence[Handle], values: Sequence[Handle]) -> None:
    _fill(targets, [value.data for value in values])


def _fill(targets: Sequence[Handle], arrays: Sequence[Array]) -> None:
    for target, data in zip(targets, arrays, strict=True):
        target.data = data


def loop(counter: Handle, dtype: np.dtype[Any], bounds: Sequence[Handle], body: Tape) -> None:
    for value in range(*[bound.data.item() for bound in bounds]):
        counter.data = np.array([value], dtype)
        play(body)


def branch(condition: Handle, body: Tape, otherwise: Tape) -> None:
    play(body if condition.data.item() else otherwise)


@dataclass(frozen=True)
class Combiner:
    """A function that was recorded on scalars, and is played on whole arrays."""

    parameters: list[Handle]
    body: Tape
    results: list[Handle]

    def _combine(self, earlier: list[Array], later: list[Array]) -> list[Array]:
        _fill(self.parameters, earlier + later)
        play(self.body)
        return [np.broadcast_to(result.data, later[0].shape) for result in self.results]

    def reduce(self, results: Sequence[Handle], tiles: Sequence[Handle], axis: int) -> None:
        """A tree: each step combines neighbours."""
        arrays = [np.moveaxis(tile.data, axis, 0) for tile in tiles]
        while len(arrays[0]) > 1:
            arrays = self._combine([data[::2] for data in arrays], [data[1::2] for data in arrays])
        _fill(results, [np.atleast_1d(data[0]) for data in arrays])

    def scan(self, results: Sequence[Handle], tiles: Sequence[Handle], axis: int, reverse: bool) -> None:
        """Each step combines every element with the one that is twice as far back as in the step before."""
        _fill(results, [tile.data.copy() for tile in tiles])
        arrays = [np.moveaxis(result.data, axis, 0)[:: -1 if reverse else 1] for result in results]
        for distance in (1 << step for step in range(len(arrays[0]).bit_length() - 1)):
            before = [data.copy() for data in arrays]
            combined = self._combine([data[:-distance] for data in before], [data[distance:] for data in before])
            for data, new in zip(arrays, combined, strict=True):
                data[distance:] = new
