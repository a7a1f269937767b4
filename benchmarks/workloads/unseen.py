"""Programs that the planner was neither changed nor fitted for."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, int32, uint8

from benchmarks.workloads.base import Arguments, Data, Workload, user_program
from benchmarks.workloads.field.training import doubling_scan

_LAST, _CLASSES, _IGNORED = 512, 19, 255  # as the programs have them


def _program(name: str, arguments: Callable[..., Arguments], eager: Callable[..., object], error: float) -> Workload:
    return user_program("unseen", f"un_{name}", name, arguments, eager, error)


def _floats(data: Data, **sizes: int) -> Arguments:
    return (data.normal(*sizes.values()),)


def _halves(data: Data, **sizes: int) -> Arguments:
    return (data.normal(*sizes.values(), dtype=float16),)


def _clip_samples(g: Tensor) -> tuple[Tensor, Tensor]:
    norm = torch.linalg.vector_norm(g, dim=1)
    return g * (1 / (norm + 1e-6)).clamp(max=1)[:, None], norm


def _skewed(data: Data, M: int, N: int) -> Arguments:
    return (data.uniform(M, N).square(),)


def _shape_stats(x: Tensor) -> tuple[Tensor, Tensor]:
    gap = x - x.mean(1, keepdim=True)
    variance = gap.square().mean(1)
    return gap.pow(3).mean(1) / variance.pow(1.5), gap.pow(4).mean(1) / variance.square()


def _double_centre(x: Tensor) -> Tensor:
    row = x.mean(1, keepdim=True)
    return x - (row - row.mean()) - x.mean(0)


def _padded(data: Data, B: int, L: int, D: int) -> Arguments:
    return data.normal(B, L, D, dtype=bfloat16), 1 + data.integers(L, B, dtype=int32)


def _last_tokens(x: Tensor, length: Tensor) -> Tensor:
    places = length[:, None] - 1 - torch.arange(_LAST, device=x.device)
    rows = x[torch.arange(len(x), device=x.device)[:, None], places.clamp(min=0)]
    total = torch.where((places >= 0)[..., None], rows, 0).sum(1, dtype=torch.float32)
    return (total / length.clamp(max=_LAST)[:, None]).bfloat16()


def _last_bytes(x: Tensor, length: Tensor) -> int:
    return (int(length.clamp(max=_LAST).sum()) + len(x)) * x[0, 0].nbytes


def _labels(data: Data, N: int) -> Arguments:
    label, guess = (data.integers(_CLASSES, N, dtype=uint8) for _ in "lg")
    return torch.where(data.uniform(N) < 0.1, _IGNORED, label), torch.where(data.uniform(N) < 0.8, label, guess)


def _confusion(label: Tensor, guess: Tensor) -> Tensor:
    cells = torch.where(label == _IGNORED, -1, label.float() * _CLASSES + guess)
    cells = cells.int() if cells.is_cuda else cells  # only CUDA counts integers, and floats stop at 2^24
    return cells.histc(_CLASSES**2, 0, _CLASSES**2).int().view(_CLASSES, _CLASSES)


def _response_norm(x: Tensor) -> Tensor:
    return F.local_response_norm(x.float(), 5, alpha=0.1, beta=0.75, k=2).half()


def _spectrograms(data: Data, B: int, F: int, T: int) -> Arguments:
    return data.uniform(B, F, T), 0.02 + data.uniform(F) / 10


def _energy_norm(e: Tensor, rate: Tensor) -> Tensor:
    keep, new = (1 - rate)[:, None].expand_as(e), rate[:, None] * e
    smooth = doubling_scan(keep.transpose(1, 2), new.transpose(1, 2)).transpose(1, 2)
    return (e / (1e-3 + smooth) + 2).sqrt() - math.sqrt(2)


def _pictures(data: Data, B: int, H: int, W: int) -> Arguments:
    pixels = data.integers(256, B, H, W, 3, dtype=uint8)
    return pixels, data.uniform(B) < 0.5, 110 + 10 * data.uniform(3), 55 + 5 * data.uniform(3)


def _prepare_images(pixels: Tensor, mirrored: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    chosen = torch.where(mirrored[:, None, None, None], pixels.flip(2), pixels)
    return ((chosen - centre) / spread).permute(0, 3, 1, 2).to(float16, memory_format=torch.contiguous_format)


def _soft_argmax(heat: Tensor) -> tuple[Tensor, Tensor]:
    weight = heat.flatten(2).softmax(2, dtype=torch.float32).view(heat.shape)
    down, across = (torch.arange(size, device=heat.device) for size in heat.shape[2:])
    return (weight * across).sum((2, 3)), (weight * down[:, None]).sum((2, 3))


def _diffuse(u: Tensor) -> Tensor:
    return u + 0.1 * (sum(u.roll(step, dim) for dim in range(3) for step in (1, -1)) - 6 * u)


CLIP_SAMPLES = _program("clip_samples", _floats, _clip_samples, 1e-5)
SHAPE_STATS = _program("shape_stats", _skewed, _shape_stats, 1e-5)
DOUBLE_CENTRE = _program("double_centre", _floats, _double_centre, 1e-5)
LAST_TOKENS = replace(_program("last_tokens", _padded, _last_tokens, 1e-3), traffic=_last_bytes)
CONFUSION = _program("confusion", _labels, _confusion, 0)
RESPONSE_NORM = _program("response_norm", _halves, _response_norm, 1e-3)
ENERGY_NORM = _program("energy_norm", _spectrograms, _energy_norm, 1e-5)
PREPARE_IMAGES = _program("prepare_images", _pictures, _prepare_images, 1e-3)
SOFT_ARGMAX = _program("soft_argmax", _halves, _soft_argmax, 1e-5)
DIFFUSE = _program("diffuse", _floats, _diffuse, 1e-5)
