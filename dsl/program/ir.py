"""A Program: one kernel for one set of compile-time parameters, typed and flat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, cast

from dslc.dtypes import DType, Number
from dslc.errors import Span
from dslc.program.expr import TRUE, Expr, Index, Read, Tensor, Var, walk

# What is fixed: nothing, the outcome of colliding stores, or also the order of all that rounds.
Order = Literal["any", "repeatable", "reproducible"]


@dataclass(frozen=True)
class Statement:
    """At each point of `axes` where `guard` holds, stores `value` to `tensor[subscripts]`.

    It reads all that it needs before it writes, and turns `version - 1` of the tensor into `version`. Version 0 is
    the argument, or zeros for an output or a temporary. `value` has the tensor's type; with `accumulate`, the widened
    one. Where `checked`, a subscript out of range is a fault; either way that store is skipped.
    """

    tensor: Tensor
    version: int
    axes: tuple[Index, ...]  # outermost first
    subscripts: tuple[Expr, ...]
    value: Expr
    span: Span
    text: str  # the statement as written
    guard: Expr = TRUE
    accumulate: Literal["add", "max", "min"] | None = None
    checked: bool = True
    reported: Tensor | None = None  # the tensor that a fault names, if `tensor` only stands in for it
    goes_on: bool = False  # its terms and those of the store before it are one sum, as a gradient's scatters are

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.axes, self.guard, *self.subscripts, self.value)

    def map(self, change: Callable[[Expr], Expr]) -> Statement:
        """This statement with `change`, which must take axes to indices, applied to each expression."""
        return replace(
            self,
            axes=tuple(cast(Index, change(axis)) for axis in self.axes),
            subscripts=tuple(map(change, self.subscripts)),
            value=change(self.value),
            guard=change(self.guard),
        )


@dataclass(frozen=True)
class Requirement:
    """A bool of Vars that must hold before launch, and what to tell the user if it does not."""

    condition: Expr
    message: str
    span: Span


@dataclass(frozen=True, eq=False)
class Program:
    """Leading dimensions (`...`) are one flattened dimension here, whose size is named `LEADING`."""

    name: str
    constants: tuple[tuple[str, DType | Number], ...]
    parameters: tuple[Tensor | Var, ...]  # in order, without the optional tensors that are absent
    outputs: tuple[Tensor, ...]
    temporaries: tuple[Tensor, ...]
    sizes: tuple[Var, ...]  # every run-time size
    requirements: tuple[Requirement, ...]
    statements: tuple[Statement, ...]
    likes: tuple[tuple[str, str], ...] = ()  # an output, and the parameter whose order in memory it takes
    order: Order = "any"

    @property
    def interface(self) -> tuple[Tensor, ...]:
        """The tensors that the caller sees: parameters, then outputs."""
        return (*(parameter for parameter in self.parameters if isinstance(parameter, Tensor)), *self.outputs)

    def model_of(self, output: Tensor) -> Tensor | None:
        """The tensor whose order in memory an output takes."""
        models = (each for each in self.interface if output.role == "output" and (output.name, each.name) in self.likes)
        return next((model for model in models if len(model.shape) == len(output.shape)), None)


def nodes_in(*statements: Statement) -> list[Expr]:
    """Every node of these statements once, children first."""
    return list(_nodes(*(expr for statement in statements for expr in statement.expressions)))


@lru_cache(maxsize=128)
def _nodes(*roots: Expr) -> tuple[Expr, ...]:
    return tuple(walk(*roots))


def reads_in(*statements: Statement) -> list[Read]:
    return [node for node in nodes_in(*statements) if isinstance(node, Read)]
