"""Places a tensor in memory, as one of several kinds of view, between guard bytes."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

from dslc.reference.elementwise import bits

# padded: rows of a wider tensor, still aligned. stepped: every second element, in rows of an odd length.
View = Literal["contiguous", "padded", "misaligned", "transposed", "stepped", "broadcast"]

_GUARD_BYTES = 512
_ALIGNMENT = 32


@dataclass(frozen=True)
class Placed:
    tensor: torch.Tensor
    memory: torch.Tensor  # bytes: the tensor, its gaps and the guards
    before: torch.Tensor  # a copy of `memory` on the CPU

    def stray_write(self, *, written: bool) -> int | None:
        """Where the first byte that should not have changed lies, relative to the tensor's first."""
        changed = self.memory.cpu() != self.before
        start = int(self.tensor.storage_offset()) * self.tensor.itemsize
        if written:
            steps = [stride * self.tensor.itemsize for stride in self.tensor.stride()]
            changed.as_strided((*self.tensor.shape, self.tensor.itemsize), (*steps, 1), start).fill_(False)
        return int(changed.nonzero()[0]) - start if changed.any() else None


def as_viewed(contents: torch.Tensor, view: View) -> torch.Tensor:
    """What a read-only tensor holds once it is placed."""
    return contents[:1].expand(contents.shape) if view == "broadcast" and contents.dim() else contents


def place(contents: torch.Tensor, view: View, poison: int, device: torch.device, *, filled: bool = True) -> Placed:
    """A view with the shape and type of `contents`, and if `filled` its values. All other bytes are `poison`."""
    shape, size = tuple(contents.shape), contents.itemsize
    strides = _strides(shape, view, _ALIGNMENT // size)
    first = _GUARD_BYTES // size + (view == "misaligned")
    span = 1 + sum(max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True))
    before = torch.full(((first + span) * size + _GUARD_BYTES,), poison, dtype=torch.uint8)
    if filled and contents.numel():
        distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
        bits(before.view(contents.dtype)).as_strided(shape, strides, first)[distinct] = bits(contents)[distinct]
    memory = before.to(device, copy=True)
    return Placed(memory.view(contents.dtype).as_strided(shape, strides, first), memory, before)


def _strides(shape: tuple[int, ...], view: View, aligned: int) -> tuple[int, ...]:
    if view == "transposed":
        return _strides(shape[::-1], "contiguous", aligned)[::-1]
    strides: list[int] = []
    step = 2 if view == "stepped" else 1
    for length in reversed(shape):
        strides.insert(0, step)
        step *= max(length, 1)
        if view == "stepped":
            step += 1
        elif view == "padded" and (len(strides) > 1 or len(shape) == 2):
            step = (math.ceil(step / aligned) + 1) * aligned
    return (0, *strides[1:]) if view == "broadcast" and shape else tuple(strides)
