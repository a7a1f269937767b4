"""New names and indices for a Program that gains statements."""

import itertools
from collections.abc import Iterable

from dslc.program.build import const
from dslc.program.expr import Expr, Index, Tensor, Var
from dslc.program.ir import Program, nodes_in


def fresh_name(wish: str, taken: set[str]) -> str:
    numbered = (f"{wish}_{number}" for number in itertools.count(2))
    name = next(name for name in itertools.chain([wish], numbered) if name not in taken)
    taken.add(name)
    return name


def names_of(program: Program) -> set[str]:
    entries: tuple[Tensor | Var, ...] = (*program.parameters, *program.outputs, *program.temporaries, *program.sizes)
    return {entry.name for entry in entries}


class Fresh:
    def __init__(self, program: Program) -> None:
        self.names = names_of(program)
        indices = [node for node in nodes_in(*program.statements) if isinstance(node, Index)]
        self._serials = itertools.count(1 + max((index.serial for index in indices), default=0))
        self._letters = {index.stop: index.name for index in reversed(indices)}

    def name(self, wish: str) -> str:
        return fresh_name(wish, self.names)

    def index(self, name: str, start: Expr, stop: Expr) -> Index:
        return Index(name, next(self._serials), start, stop)

    def axes(self, shape: Iterable[Expr]) -> tuple[Index, ...]:
        return tuple(self.index(self._letters.get(size, "i"), const(0), size) for size in shape)
