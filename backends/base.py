"""What a backend provides. Importing a backend is quick: its toolchain loads only to compile or to emulate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from dslc.backends.legends import with_legend
from dslc.backends.outlining import routines_of
from dslc.backends.reading import readable
from dslc.backends.state_names import recurrences_in, with_state_names
from dslc.backends.tidying import with_kernels, with_one_fault
from dslc.backends.zeros import with_zeroed_temporaries
from dslc.lower import Pipeline, lower
from dslc.plan.ir import Plan, Prefetches, Stage
from dslc.plan.target import Features
from dslc.tile.ir import Kernel

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Source:
    """Python source for one kernel, in parts, so that a module of several holds each shared part once."""

    imports: tuple[str, ...]  # lines
    helpers: tuple[str, ...]  # top-level definitions; two with one name have the same text
    definition: str
    settings: tuple[tuple[str, int | bool], ...] = ()  # the keywords that a launch gives, such as the tiles' sizes
    multiples: tuple[int, ...] = ()  # what divides each argument, where only the launch tells the compiler
    nested: tuple[str, ...] = ()  # definitions within `definition` that could as well stand at the top level

    def __str__(self) -> str:
        settings = [f"# Launched with {dict(self.settings)}, on multiples of {self.multiples}."] * bool(self.settings)
        return "\n\n\n".join(["\n".join(self.imports), *self.helpers, self.definition, *settings]) + "\n"


@dataclass(frozen=True)
class TakingTensors(Kernel):
    """A kernel to paste, whose launch passes each View as a contiguous tensor of that shape, or flat if it has none."""


@dataclass(frozen=True)
class Binary:
    """All that cuLaunchKernel needs, on a 1-D grid of 1-D blocks."""

    cubin: bytes
    entry: str
    threads: int
    shared_bytes: int  # dynamic
    parameters: tuple[int | None, ...]  # the entry's own, as positions in `Kernel.parameters`; None is a null pointer
    cluster: int = 1  # blocks; the cubin asks for them itself


# Takes the number of blocks and, for `Kernel.parameters`, numbers and CPU tensors of any shape and strides.
Emulator = Callable[[int, Sequence["torch.Tensor | int | float"]], None]


class Backend(ABC):
    """Methods that need a missing package or program raise ToolchainError, which says what to install."""

    name: str
    features: Features
    forms: tuple[str, ...]  # the text forms that `emit` gives, such as "ptx"
    # For a backend that prints kernels with `views` where it can: a sentence on why it cannot, or nothing.
    against_views: Callable[[Stage, Kernel], str] | None = None

    def lower_to_print(self, plan: Plan, prefix: str = "", beside: Sequence[Pipeline] = ()) -> Pipeline:
        """The kernels for a standalone module, which people read. They may call what those `beside` them do."""
        kernels = (launch.kernel for other in beside for launch in other.launches if not self.features.own_layout)
        known = [routine for kernel in kernels for routine in routines_of(kernel) if not routine.purpose]
        pipeline = with_zeroed_temporaries(lower(plan, prefix, self.against_views), plan)
        pipeline = with_kernels(pipeline, partial(with_state_names, recurrences=recurrences_in(plan)))
        pipeline = with_kernels(pipeline, partial(readable, on_tiles=self.features.own_layout, known=known))
        return replace(pipeline, launches=tuple(map(with_legend, pipeline.launches)))

    def lower_to_paste(self, plan: Plan) -> Pipeline:
        """As `lower_to_print`, for a launcher that takes only contiguous tensors. The kernels are only printed."""
        stages = tuple(replace(stage, prefetches=Prefetches()) for stage in plan.stages)
        pipeline = self.lower_to_print(replace(plan, stages=stages))
        return replace(pipeline, launches=tuple(map(with_one_fault, pipeline.launches)))

    @abstractmethod
    def source(self, kernel: Kernel) -> Source:
        """Prints a kernel. Together with the arch and `toolchain`, the text determines the Binary."""

    @abstractmethod
    def launch_source(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str:
        """A one-line call that launches the printed kernel on the current stream, in a standalone module.

        `blocks` and `arguments` are Python expressions. A Buffer's is a tensor of any shape and strides, maybe empty,
        whose dtype may be narrower than the Buffer's.
        """

    @abstractmethod
    def toolchain(self) -> str:
        """The versions and settings of what compiles the source, found without importing it."""

    def is_tried(self) -> bool:
        """Whether `auto` may count on the installed toolchain, given that `toolchain` succeeds."""
        return True

    def accepts(self, plan: Plan) -> bool:
        """False if the installed toolchain is known to refuse this plan, which `auto` then gives to another backend."""
        return True

    @abstractmethod
    def compile(self, kernel: Kernel, arch: str) -> Binary:
        """Needs no GPU. Safe to call from several threads."""

    def compile_standalone(self, kernel: Kernel, arch: str) -> None:
        """Compiles with the tools that a standalone module uses, to see that they work. Needs no GPU."""
        self.compile(kernel, arch)

    @abstractmethod
    def emit(self, kernel: Kernel, arch: str, form: str) -> str:
        """One of `forms`."""

    @abstractmethod
    def emulator(self, kernel: Kernel, arch: str) -> Emulator:
        """Runs the generated code on the CPU."""
