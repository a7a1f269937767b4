"""What one file defines and imports. A definition sees the names of its own file, wherever it is used."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from dslc.check.values import Scalar
from dslc.dtypes import DType
from dslc.errors import Span
from dslc.program.expr import Const
from dslc.program.ir import Program
from dslc.program.signature import Signature
from dslc.syntax import tree


@dataclass(frozen=True, eq=False)
class Table:
    """A `const` with a shape."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    values: tuple[Const, ...]  # the last index fastest
    span: Span


class Callee(Protocol):
    signature: Signature

    def as_written(self, constants: Mapping[str, DType | int | bool], absent: frozenset[str]) -> Program: ...

    def missing(self, constants: Mapping[str, DType | int | bool], absent: frozenset[str]) -> Collection[str]: ...


@dataclass(eq=False)
class Library:
    """None stands for a definition that is wrong."""

    functions: dict[str, tree.Function | None] = field(default_factory=dict)
    constants: dict[str, Scalar | Table | None] = field(default_factory=dict)
    kernels: dict[str, Callee | None] = field(default_factory=dict)
    homes: dict[str, Library] = field(default_factory=dict)  # of the imported functions
    places: dict[tuple[str, str], Span] = field(default_factory=dict)  # by kind and name

    @property
    def has_tables(self) -> bool:
        own = any(isinstance(value, Table) for value in self.constants.values())
        return own or any(home.has_tables for home in set(self.homes.values()))
