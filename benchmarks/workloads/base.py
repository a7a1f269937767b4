"""What a workload is, and when two results agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dslc.check import read
from dslc.runtime import Kernel

ROOT = Path(__file__).parents[2]
Arguments = tuple[Any, ...]

# The step between neighbouring values, relative and at least. Results that round to these types may differ by one.
_STEPS = {torch.bfloat16: (2**-7, 0.0), torch.float16: (2**-10, 2**-24), torch.float8_e4m3fn: (2**-3, 2**-9)}
_CHUNK = 2**26


class Data:
    """Random tensors: the same ones for the same requests."""

    def __init__(self, device: str) -> None:
        self._options: dict[str, Any] = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, **self._options)

    def uniform(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.rand(shape, dtype=dtype, **self._options)

    def integers(self, limit: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(max(limit, 1), shape, dtype=dtype, **self._options)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._options)


@dataclass(frozen=True)
class Workload:
    """The PyTorch functions take the kernel's arguments and keywords, and write and return what it does."""

    file: str
    name: str
    arguments: Callable[..., Arguments]  # from Data and sizes
    eager: Callable[..., Any]
    traced: Callable[..., Any] | None = None  # where another formulation suits torch.compile better
    written: tuple[int, ...] = ()  # the positions of inout arguments
    tolerance: float = 1e-5  # of a value plus the results' root mean square; 0 asks for equal values
    mismatches: float = 0  # the share of elements that may differ, where a discrete result follows an inexact one
    traffic: Callable[..., int] | None = None  # from the arguments, unless all tensors are moved whole, once

    def kernel(self, backend: str, **options: Any) -> Kernel:
        path = ROOT / self.file
        return Kernel(read(path.read_bytes(), str(path)).kernels[self.name], backend=backend, **options)

    def results(self, arguments: Arguments, returned: Any) -> list[Tensor]:
        outputs = [] if returned is None else [returned] if isinstance(returned, Tensor) else list(returned)
        return outputs + [arguments[position] for position in self.written]

    def least_bytes(self, arguments: Arguments, results: Sequence[Tensor]) -> int:
        if self.traffic:
            return self.traffic(*arguments)
        return sum(each.nbytes for each in (*arguments, *results) if isinstance(each, Tensor))


def compare(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float, mismatches: float = 0) -> None:
    """Raises AssertionError unless the results agree. See Workload for the limits."""
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            raise AssertionError(f"result {number} is {got.dtype}{[*got.shape]}, not {wanted.dtype}{[*wanted.shape]}")
        wrong, examples = 0, []
        for a, b in zip(got.flatten().split(_CHUNK), wanted.flatten().split(_CHUNK), strict=True):
            places = _differ(a, b, tolerance).nonzero().flatten()
            wrong += len(places)
            examples += [f"{a[place].item()} for {b[place].item()}" for place in places[:1].tolist()]
        if wrong > mismatches * wanted.numel():
            raise AssertionError(f"result {number}: {wrong} of {wanted.numel()} differ, such as {examples[0]}")


def _differ(got: Tensor, wanted: Tensor, tolerance: float) -> Tensor:
    if not wanted.is_floating_point() or not wanted.numel():
        return got != wanted
    step, least_step = _STEPS.get(wanted.dtype, (0.0, 0.0)) if tolerance else (0.0, 0.0)
    wide = torch.float64 if wanted.dtype == torch.float64 else torch.float32
    got, wanted = got.to(wide), wanted.to(wide)
    typical = float(wanted.nan_to_num(0, 0, 0).square().mean().sqrt()) if tolerance else 0
    return ~torch.isclose(got, wanted, tolerance + step, tolerance * typical + least_step, equal_nan=True)
