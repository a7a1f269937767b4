"""What lowering hands to the runtime: kernels, and how the host launches them."""

from dataclasses import dataclass

from dslc.program.expr import Expr, Tensor
from dslc.tile.ir import Kernel


@dataclass(frozen=True)
class Stride:
    """The stride, in elements, of one dimension of an interface tensor."""

    tensor: Tensor
    dim: int


@dataclass(frozen=True)
class FaultRecord:
    """The device's pinned record: one i32, which is 0 until a kernel stores a fault's code in it."""


@dataclass(frozen=True)
class FaultBase:
    """An i32 above 0 of the host's choosing. Fault number `n` of the pipeline has the code `base + n`."""


# A Tensor is passed as its address, whatever the Buffer's dtype. An Expr is evaluated on the host.
Source = Tensor | Expr | Stride | FaultRecord | FaultBase


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: Expr  # evaluated on the host; with 0 the launch is skipped
    arguments: tuple[Source, ...]  # for `kernel.parameters`


@dataclass(frozen=True)
class Pipeline:
    """The host allocates outputs and temporaries (contiguous, aligned, not filled), then launches in order."""

    temporaries: tuple[Tensor, ...]  # no dimension is negative
    launches: tuple[Launch, ...]
    faults: tuple[str, ...]  # the message of each IndexError
    assumptions: tuple[Expr, ...]  # conditions on sizes that `classify` implies, and any other caller must check
    zeroed: tuple[Tensor, ...] = ()  # only in printed code: the temporaries that the host does fill, with zeros
