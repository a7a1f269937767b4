"""Holds one tensor to its Bounds."""

from __future__ import annotations

from dataclasses import astuple, dataclass

import torch

from dslc.conform.bounds import Bounds


@dataclass(frozen=True)
class Tally:
    """Counts of elements, which say how sharp a comparison was."""

    elements: int = 0
    inexact: int = 0  # were allowed more than one value
    unbounded: int = 0  # were allowed any value
    discrete: int = 0  # were integers or bools, in a tensor that follows an inexact value
    undecided: int = 0  # of those, were allowed more than one value: the limit on mismatches
    mismatches: int = 0  # of those, differed from the reference's

    def __add__(self, other: Tally) -> Tally:
        return Tally(*[a + b for a, b in zip(astuple(self), astuple(other), strict=True)])


def disagreement(name: str, result: torch.Tensor, bounds: Bounds) -> str | None:
    """Names the first element of `result` that `bounds` does not allow."""
    result = result.cpu()
    if result.dtype == torch.bool:
        result = result.view(torch.uint8)  # a byte other than 0 and 1 is no bool
    wrong = ~bounds.allows(result)
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    lo, hi, nan = (part[at].item() for part in bounds)
    expected = f"{lo!r} to {hi!r}" if bounds.spread[at] else repr(lo)
    if nan and not bounds.only_nan[at]:
        expected += " or nan"
    got = Bounds.of(result, bounds.dtype).lo[at].item()
    element = f"{name}[{', '.join(map(str, at))}]" if at else name
    return f"{element} is {got!r}, expected {expected} ({int(wrong.sum())} of {wrong.numel()} elements are wrong)"


def tally(result: torch.Tensor, bounds: Bounds, reference: torch.Tensor) -> Tally:
    inexact = int(bounds.undecided.sum())
    unbounded = int(bounds.unbounded.sum())
    if bounds.dtype.is_float or not inexact:
        return Tally(result.numel(), inexact, unbounded)
    return Tally(result.numel(), inexact, unbounded, result.numel(), inexact, int((result != reference).sum()))
