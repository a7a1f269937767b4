"""Lets a derived Program stand where the Definition of a written kernel does."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from dslc.program.build import op
from dslc.program.depth import deep_recursion
from dslc.program.expr import Tensor, Var
from dslc.program.ir import Program
from dslc.program.signature import Parameter, Signature
from dslc.program.steering import plain
from dslc.program.text import show_program, show_tensor


class Derived:
    """`build` makes the Program without some of the `optional` tensors. `origin` tells apart what it comes from."""

    @deep_recursion()
    def __init__(self, origin: str, build: Callable[[frozenset[str]], Program], optional: Collection[str] = ()) -> None:
        self.steered = cache(build)
        self._plain = cache(lambda absent: replace(plain(self.steered(absent)), constants=()))
        whole = self.steered(frozenset())
        self.source = f"{origin}\n{show_program(whole)}"
        parameters, outputs = (
            tuple(_parameter(entry, entry.name in optional, whole) for entry in entries)
            for entries in (whole.parameters, whole.outputs)
        )
        text = f"{whole.name}({_listed(whole.parameters)}) -> ({_listed(whole.outputs)})"
        sizes = tuple(size.name for size in whole.sizes)
        self.signature = Signature(whole.name, "", text, (), parameters, outputs, sizes)

    @classmethod
    def of(cls, origin: str, program: Program) -> "Derived":
        return cls(origin, lambda _: program)

    def settings(self, constants: Mapping[str, Any], absent: frozenset[str], values: object) -> dict[str, Any]:
        return {}

    @deep_recursion()
    def program(self, constants: Mapping[str, object], absent: frozenset[str] = frozenset()) -> Program:
        return self._plain(absent)

    def steered_program(self, constants: Mapping[str, object], absent: frozenset[str] = frozenset()) -> Program:
        return self.steered(absent)


def _parameter(entry: Tensor | Var, optional: bool, program: Program) -> Parameter:
    if isinstance(entry, Var):
        return Parameter(entry.name, entry.dtype, None)
    shape = (*entry.shape[:-1], op("mul", entry.shape[-1], 2)) if entry.passed_as.is_packed else entry.shape
    model = program.model_of(entry)
    return Parameter(
        entry.name, entry.passed_as, shape, entry.role == "inout", optional, like=model.name if model else None
    )


def _listed(entries: tuple[Tensor | Var, ...]) -> str:
    return ", ".join(
        show_tensor(each) if isinstance(each, Tensor) else f"{each.name}: {each.dtype}" for each in entries
    )
