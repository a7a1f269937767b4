"""What a standalone module is printed from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from dslc.lower.pipeline import Pipeline
from dslc.plan.classes import ArgumentClass
from dslc.program.ir import Program
from dslc.program.signature import Signature


@dataclass(frozen=True)
class Training:
    """The functions that a call goes to if an argument requires a gradient."""

    forward: Export
    backward: Export
    wrt: tuple[str, ...]
    saved: tuple[int, ...]  # the places of the forward results that `backward` takes


@dataclass(frozen=True)
class Variant:
    arguments: ArgumentClass  # that it is right for, given its pipeline's assumptions
    pipeline: Pipeline
    limit: tuple[str, int] | None = None  # a size, and up to which value this variant is the best


@dataclass(frozen=True)
class Case:
    """A kernel for one choice of its optional tensors."""

    program: Program
    absent: frozenset[str]
    planned: tuple[Variant, ...]  # a call takes the first that suits it
    general: Pipeline | None  # right for any arguments
    training: Training | None = None

    @property
    def pipelines(self) -> list[Pipeline]:
        return [variant.pipeline for variant in self.planned] + ([self.general] if self.general else [])


@dataclass(frozen=True)
class Export:
    """One function of the module."""

    signature: Signature
    sizes: Mapping[str, int]  # that the user chose; a size that only a keyword can give defaults to this
    cases: tuple[Case, ...]  # the first has every optional tensor
    fast_math: bool
    reproducible: bool
