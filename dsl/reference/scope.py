"""The points of a domain, laid out as a grid with one dimension an index."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from dslc.program.expr import Expr, Index
from dslc.reference.shapes import broadcast_shapes


@dataclass(frozen=True)
class Binding:
    values: Tensor
    in_range: Tensor  # a range that varies is padded to its longest
    dim: int  # counted from the right, so that what was computed outside the index broadcasts as it is


@dataclass(frozen=True)
class Scope:
    """`scope[expr]` is the expression's value at every point of the grid, computed once."""

    compute: Callable[[Scope, Expr], Any]
    live: Tensor  # the points of the grid that belong to the domain
    shape: tuple[int, ...] = ()
    bindings: Mapping[Index, Binding] = field(default_factory=dict)
    index: Index | None = None  # whatever does not use this index is left to `outside`
    outside: Scope | None = None
    known: dict[Expr, Any] = field(default_factory=dict, init=False)

    def __getitem__(self, node: Expr) -> Any:
        if self.outside is not None and self.index not in node.free:
            return self.outside[node]
        if node not in self.known:
            self.known[node] = self.compute(self, node)
        return self.known[node]

    def restricted(self, live: Tensor) -> Scope:
        return Scope(self.compute, live, self.shape, self.bindings)

    def along(self, index: Index) -> Scope:
        """This scope with the whole of each line along `index` that it touches, which is what a scan reads."""
        binding = self.bindings[index]
        if self.live.dim() < -binding.dim:
            return self
        return self.restricted(self.live.any(binding.dim, keepdim=True) & binding.in_range)

    def slabs(self, index: Index, start: Tensor, stop: Tensor, width: int | None, dim: int) -> Iterator[Scope]:
        """Scopes that bind `index`, on dimension `dim`, to successive stretches of `width` positions of its range."""
        length = torch.where(start < stop, stop - start, 0)
        longest = int(torch.where(self.live, length, 0).max())
        outside = self if (length > 0).all() else self.restricted(self.live & (length > 0))
        step = width or max(longest, 1)
        for first in range(0, longest, step):
            offsets = torch.arange(first, min(first + step, longest), device=length.device)
            offsets = offsets.view(-1, *[1] * (-dim - 1))
            in_range = offsets < length if length.dim() else length > 0
            shape = broadcast_shapes(self.shape, offsets.shape)
            bindings = {**self.bindings, index: Binding(start + offsets, in_range, dim)}
            yield replace(self, live=self.live & in_range, shape=shape, bindings=bindings, index=index, outside=outside)
