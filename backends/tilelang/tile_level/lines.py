"""What a tile-level kernel is made of: steps, which are mostly `T.Parallel` loops, and their lines."""

from dataclasses import dataclass, field
from typing import Literal

from dslc.backends.tilelang.tile_level.boxes import Box
from dslc.backends.tilelang.tile_level.layouts import Frame
from dslc.program.expr import TRUE, Expr
from dslc.tile import ir, walking


@dataclass(frozen=True)
class Reduction:
    how: str
    terms: ir.Value
    result: ir.Value
    dim: int


@dataclass(frozen=True)
class Copy:
    """A box of a tensor, into a fragment or out of one."""

    access: ir.Access
    box: Box
    fragment: ir.Value
    is_load: bool
    is_zeroed: bool = False


@dataclass(frozen=True)
class Move:
    """Elements of a fragment, from other places in the same thread. A loop may see a fragment in only one way."""

    result: ir.Value
    source: ir.Value
    places: tuple[Expr, ...]


@dataclass(frozen=True)
class Update(ir.Let):
    """Gives a variable or a fragment its next value."""


Line = ir.Comment | ir.Let | ir.Load | ir.Store | ir.Barrier | Reduction | Copy | Move
Work = Literal["load", "compute", "convert", "store", "copy", "fault", "reduce", "barrier", "fold", "lanes", "move"]


@dataclass
class Step:
    """One loop over a frame, or with no frame plain statements. Or the start or the end of a block of steps."""

    kind: Work | Literal["for", "if", "else", "end"]
    frame: Frame
    mask: Expr = TRUE
    lines: list[Line] = field(default_factory=list)
    loop: ir.Loop | None = None
    lanes: ir.Axis | None = None  # of a fold for each element of `frame`, in a loop within the other


def operands_of(line: Line) -> list[Expr]:
    match line:
        case Reduction():
            return []
        case Move(_, source, places):
            return [source, *places]
        case Copy(access):
            return [access.offset, access.mask]
    return walking.operands(line)
