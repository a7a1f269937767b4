"""Programs that the planner was neither changed nor fitted for."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, int8, int32

from benchmarks.workloads.base import Arguments, Data, Workload, user_program
from benchmarks.workloads.field.training import doubling_scan


def _program(name: str, arguments: Callable[..., Arguments], eager: Callable[..., object], error: float) -> Workload:
    return user_program("unseen", f"un_{name}", name, arguments, eager, error)


def _images(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.normal(B, C, H, W) + 2, data.normal(C), data.normal(C)


def _instance_norm(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.instance_norm(x, weight=w, bias=bias)


def _masked_rows(data: Data, M: int, N: int) -> Arguments:
    return data.normal(M, N), data.uniform(M, N) < 0.5


def _triplets(data: Data, B: int, D: int) -> Arguments:
    return tuple(data.normal(B, D) for _ in range(3))


def _triplet_loss(anchor: Tensor, near: Tensor, far: Tensor) -> Tensor:
    return F.triplet_margin_loss(anchor, near, far, eps=0)


def _volumes(data: Data, B: int, C: int, D: int, H: int, W: int) -> Arguments:
    return (data.normal(B, C, D, H, W, dtype=float16),)


def _branch(data: Data, T: int, N: int) -> Arguments:
    return *(data.normal(T, N, dtype=bfloat16) for _ in "xs"), data.normal(N, dtype=bfloat16)


def _norm_group_int8(x: Tensor, skip: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    total = x + skip
    groups = F.rms_norm(total.float(), w.shape, w.float(), 1e-6).unflatten(1, (-1, 128))
    scale = groups.abs().amax(2) / 127
    return total, (groups / scale[..., None]).round().flatten(1).to(int8), scale


def _frames(data: Data, T: int, H: int, P: int) -> Arguments:
    return data.normal(T, H, 128, dtype=bfloat16), data.integers(P, 3, T), data.normal(P, 128)


def _sectioned_rope(x: Tensor, pos: Tensor, cache: Tensor) -> Tensor:
    sections = cache[pos].unflatten(2, (2, 64)).split([16, 24, 24], 3)
    cos, sin = torch.cat([section[axis] for axis, section in enumerate(sections)], 2)[:, None].unbind(2)
    first, second = x.chunk(2, 2)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), 2).bfloat16()


def _grammar(data: Data, B: int, V: int) -> Arguments:
    return data.normal(B, V, dtype=bfloat16), (data.integers(2**32, B, -(-V // 32)) - 2**31).to(int32)


def _grammar_mask(logits: Tensor, allowed: Tensor) -> Tensor:
    bits = allowed[..., None] >> torch.arange(32, dtype=int32, device=allowed.device) & 1
    return logits.masked_fill(bits.flatten(1)[:, : logits.shape[1]] == 0, -torch.inf)


def _attention(data: Data, H: int, T: int) -> Arguments:
    return data.uniform(H, T, T, dtype=bfloat16) / T, data.normal(H, T, T, dtype=bfloat16)


def _causal_softmax_bwd(p: Tensor, dp: Tensor) -> Tensor:
    seen = p.float().tril()
    return (seen * (dp - (seen * dp).sum(2, keepdim=True)) / 8).bfloat16()


def _gates(data: Data, B: int, T: int, C: int) -> Arguments:
    return *(data.normal(B, T, C, dtype=bfloat16) for _ in "xkt"), data.uniform(C) / 4 + 0.01


def _gated_lru(x: Tensor, keep: Tensor, take: Tensor, rate: Tensor) -> Tensor:
    a = (-8 * rate * keep.float().sigmoid()).exp()
    return doubling_scan(a, (1 - a * a).sqrt() * take.float().sigmoid() * x).bfloat16()


def _samples(data: Data, B: int, T: int, N: int) -> Arguments:
    kept = (data.arange(B) % 10 != 1) / 0.9
    return *(data.normal(B, T, N, dtype=bfloat16) for _ in "dx"), data.normal(N), kept


def _layer_scale_bwd(dy: Tensor, x: Tensor, gain: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    reaching = dy * kept[:, None, None]
    return (reaching * gain).bfloat16(), (reaching * x).sum((0, 1))


INSTANCE_NORM = _program("instance_norm", _images, _instance_norm, 1e-5)
MASKED_CUMSUM = _program("masked_cumsum", _masked_rows, lambda x, counts: (x * counts).cumsum(1), 1e-5)
TRIPLET_LOSS = _program("triplet_loss", _triplets, _triplet_loss, 1e-4)
MAXPOOL3D = _program("maxpool3d", _volumes, lambda x: F.max_pool3d(x, 3, 2, 1), 0)
NORM_GROUP_INT8 = _program("norm_group_int8", _branch, _norm_group_int8, 1e-3)
SECTIONED_ROPE = _program("sectioned_rope", _frames, _sectioned_rope, 1e-3)
GRAMMAR_MASK = _program("grammar_mask", _grammar, _grammar_mask, 0)
CAUSAL_SOFTMAX_BWD = _program("causal_softmax_bwd", _attention, _causal_softmax_bwd, 1e-3)
GATED_LRU = _program("gated_lru", _gates, _gated_lru, 1e-3)
LAYER_SCALE_BWD = _program("layer_scale_bwd", _samples, _layer_scale_bwd, 1e-3)
