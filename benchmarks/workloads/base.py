"""What a workload is, and when two results agree."""

import math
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
        self._device = device
        self._options: dict[str, Any] = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, **self._options)

    def uniform(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.rand(shape, dtype=dtype, **self._options)

    def integers(self, limit: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(max(limit, 1), shape, dtype=dtype, **self._options)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._options)

    def full(self, value: float, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.full(shape, value, dtype=dtype, device=self._device)

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self._device)


def ragged_offsets(data: Data, count: int, total: int) -> Tensor:
    """The `count + 1` edges of uneven parts of `total`. They differ 13-fold, and the last takes what is left."""
    weights = 1 + data.arange(count) * 7 % 13
    lengths = total * weights // weights.sum()
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    offsets[-1] = total
    return offsets.int()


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
    norm_error: float | None = None  # if given, replaces `tolerance` and `mismatches`: see compare_norms

    def kernel(self, backend: str, **options: Any) -> Kernel:
        path = ROOT / self.file
        return Kernel(read(path.read_bytes(), str(path)).kernels[self.name], backend=backend, **options)

    def results(self, arguments: Arguments, returned: Any) -> list[Tensor]:
        outputs = [] if returned is None else [returned] if isinstance(returned, Tensor) else list(returned)
        return outputs + [arguments[position] for position in self.written]

    def check(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        if self.norm_error is None:
            compare(actual, expected, self.tolerance, self.mismatches)
        else:
            compare_norms(actual, expected, self.norm_error)

    def least_bytes(self, arguments: Arguments, results: Sequence[Tensor]) -> int:
        if self.traffic:
            return self.traffic(*arguments)
        return sum(each.nbytes for each in (*arguments, *results) if isinstance(each, Tensor))


def user_program(
    folder: str,
    stem: str,
    kernel: str,
    arguments: Callable[..., Arguments],
    eager: Callable[..., Any],
    norm_error: float,
    **options: Any,
) -> Workload:
    """A workload of benchmarks/programs/. These are judged by norm, as many round in other places than PyTorch."""
    file = f"benchmarks/programs/{folder}/{stem}.k"
    return Workload(file, kernel, arguments, eager, norm_error=norm_error, **options)


def compare(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float, mismatches: float = 0) -> None:
    """Raises AssertionError unless the results agree. See Workload for the limits."""
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        _check_type(number, got, wanted)
        wrong, examples = 0, []
        for a, b in zip(got.flatten().split(_CHUNK), wanted.flatten().split(_CHUNK), strict=True):
            places = _differ(a, b, tolerance).nonzero().flatten()
            wrong += len(places)
            examples += [f"{a[place].item()} for {b[place].item()}" for place in places[:1].tolist()]
        if wrong > mismatches * wanted.numel():
            raise AssertionError(f"result {number}: {wrong} of {wanted.numel()} differ, such as {examples[0]}")


def compare_norms(actual: Sequence[Tensor], expected: Sequence[Tensor], limit: float) -> None:
    """Limits the norm of each result's error over the norm of the result. For integers, the share that differ."""
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        _check_type(number, got, wanted)
        if wanted.dtype == torch.float4_e2m1fn_x2:  # PyTorch has no arithmetic on it
            got, wanted = got.view(torch.uint8), wanted.view(torch.uint8)
        if not wanted.is_floating_point():
            error = int((got != wanted).count_nonzero()) / max(wanted.numel(), 1)
        else:
            error = _relative_error(got, wanted)
        if not error <= limit:
            raise AssertionError(f"result {number} differs by {error:.2e}, and {limit:g} is allowed")


def _relative_error(got: Tensor, wanted: Tensor) -> float:
    wrong = size = 0.0
    for part, wanted_part in zip(got.flatten().split(_CHUNK), wanted.flatten().split(_CHUNK), strict=True):
        a, b = part.double(), wanted_part.double()
        same = (a == b) | (a.isnan() & b.isnan())
        wrong += float(torch.where(same, 0, a - b).square().sum())
        size += float(b.nan_to_num(0, 0, 0).square().sum())
    return math.sqrt(wrong / max(size, 1e-300))


def _check_type(number: int, got: Tensor, wanted: Tensor) -> None:
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        raise AssertionError(f"result {number} is {got.dtype}{[*got.shape]}, not {wanted.dtype}{[*wanted.shape]}")


def _differ(got: Tensor, wanted: Tensor, tolerance: float) -> Tensor:
    if not wanted.is_floating_point() or not wanted.numel():
        return got != wanted
    step, least_step = _STEPS.get(wanted.dtype, (0.0, 0.0)) if tolerance else (0.0, 0.0)
    wide = torch.float64 if wanted.dtype == torch.float64 else torch.float32
    got, wanted = got.to(wide), wanted.to(wide)
    typical = float(wanted.nan_to_num(0, 0, 0).square().mean().sqrt()) if tolerance else 0
    return ~torch.isclose(got, wanted, tolerance + step, tolerance * typical + least_step, equal_nan=True)
