"""Running sums and recurrences."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from benchmarks.workloads.base import Arguments, Data, Workload
from benchmarks.workloads.pointwise import matrix

STATES = 16
_LONGEST_CUMSUM = 2**30


def _sixteenths(data: Data, N: int) -> Arguments:
    """Their sums are exact in any order. Other data would drift too far over a billion additions to be checked."""
    return (data.normal(N).mul_(16).round_().div_(16),)


def _cumsum(x: Tensor) -> Tensor:
    """Given more than 2^30 elements at once, torch 2.11 reads one past their end, which can crash."""
    head = x[:_LONGEST_CUMSUM].cumsum(0)
    return torch.cat([head, _cumsum(x[_LONGEST_CUMSUM:]) + head[-1]]) if len(x) > _LONGEST_CUMSUM else head


def _linrec(a: Tensor, b: Tensor) -> Tensor:
    """h = a * h + b along dimension 1. PyTorch has no such scan, so each step doubles the span that is summed up."""
    span = 1
    while span < b.shape[1]:
        b = torch.cat([b[:, :span], torch.addcmul(b[:, span:], a[:, span:], b[:, :-span])], 1)
        a = torch.cat([a[:, :span], a[:, span:] * a[:, :-span]], 1)
        span *= 2
    return b


def _selective_arguments(data: Data, B: int, T: int, C: int) -> Arguments:
    x, step = data.normal(B, T, C, dtype=bfloat16), data.uniform(B, T, C, dtype=bfloat16) / 8
    write, read = data.normal(B, T, STATES, dtype=bfloat16), data.normal(B, T, STATES, dtype=bfloat16)
    return x, step, -STATES * data.uniform(C, STATES), write, read, data.normal(C)


def _selective_scan(x: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor, skip: Tensor) -> Tensor:
    dt = step.float()[..., None]
    states = _linrec((dt * rate).exp(), dt * x[..., None] * write[:, :, None])
    return ((states * read[:, :, None]).sum(-1) + skip * x).to(x.dtype)


def _compact(x: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    """`x[keep]` would synchronise. What is dropped lands behind what is kept, as 0."""
    count, kept_so_far = keep.sum(), keep.cumsum(0)
    place = torch.where(keep, kept_so_far - 1, count + torch.arange(len(x), device=x.device) - kept_so_far)
    return torch.empty_like(x).scatter_(0, place, torch.where(keep, x, 0)), count


CUMSUM_1D = Workload("examples/sequences/scans.k", "cumsum_1d", _sixteenths, _cumsum, tolerance=0)
CUMSUM_ROWS = Workload("examples/sequences/scans.k", "cumsum_rows", matrix, lambda x: x.cumsum(1))
CUMSUM_COLS = Workload("examples/sequences/scans.k", "cumsum_cols", matrix, lambda x: x.cumsum(0), tolerance=1e-4)
RUNNING_MEAN = Workload(
    "benchmarks/variations.k",
    "running_mean",
    matrix,
    lambda x: x.cumsum(1) / torch.arange(1, x.shape[1] + 1, device=x.device),
)
RECURRENCE = Workload(
    "examples/sequences/scans.k",
    "recurrence",
    lambda data, B, T, C, dtype=bfloat16: (
        F.sigmoid(data.normal(B, T, C, dtype=dtype) + 2),
        data.normal(B, T, C, dtype=dtype),
    ),
    lambda gate, x: _linrec(gate.float(), x.float()).to(x.dtype),
)
SELECTIVE_SCAN = Workload(
    "examples/sequences/selective_scan.k", "selective_scan", _selective_arguments, _selective_scan
)
INTEGRAL_IMAGE = Workload(
    "examples/images/integral_image.k",
    "integral_image",
    lambda data, H, W: (data.integers(256, H, W, dtype=torch.uint8),),
    lambda img: img.cumsum(1).cumsum(0),
)
COMPACT = Workload(
    "examples/routing/compact.k",
    "compact",
    lambda data, N: (data.normal(N), data.uniform(N) < 0.5),
    _compact,
    tolerance=0,
)
