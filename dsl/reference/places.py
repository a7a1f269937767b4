"""From subscripts to elements."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dslc.reference.elementwise import bits, select


@dataclass(frozen=True)
class Place:
    coordinates: tuple[Tensor, ...]  # of the nearest element
    inside: Tensor
    shape: tuple[int, ...]

    @property
    def offset(self) -> Tensor:
        """In a contiguous tensor."""
        offset = torch.zeros((), dtype=torch.int64, device=self.inside.device)
        for coordinate, size in zip(self.coordinates, self.shape, strict=True):
            offset = offset * size + coordinate
        return offset

    def read(self, contents: Tensor, fill: Tensor) -> Tensor:
        if contents.numel() == 0:
            return fill
        found = bits(contents)[self.coordinates].view(contents.dtype)
        if found.dim() == 0:
            found = found.clone()  # plain indexing gives a view, which a later store would change
        return found if self.inside.all() else select(self.inside, found, fill)


def locate(subscripts: Sequence[Tensor], shape: Sequence[int], boundary: str | None, device: torch.device) -> Place:
    """Where subscripts lead in a tensor of this shape."""
    inside = torch.ones((), dtype=torch.bool, device=device)
    coordinates = []
    for subscript, size in zip(subscripts, shape, strict=True):
        if boundary == "wrap":
            subscript = subscript % max(size, 1)
        elif boundary == "reflect":
            phase = subscript % max(2 * size - 2, 1)
            subscript = torch.where(phase < size, phase, 2 * size - 2 - phase)
        coordinates.append(subscript.clamp(0, max(size - 1, 0)))
        if size == 0:
            inside = torch.zeros_like(inside)
        elif boundary is None and not torch.equal(coordinates[-1], subscript):
            inside = inside & (coordinates[-1] == subscript)
    return Place(tuple(coordinates), inside, tuple(shape))
