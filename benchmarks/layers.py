"""The layers of training.k: their arguments, and the same in PyTorch and in Liger."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, bfloat16
from torch.nn import functional

from benchmarks.workloads.base import Data


@dataclass(frozen=True)
class Layer:
    name: str  # of its kernel
    arguments: Callable[..., tuple[Tensor, ...]]  # from Data and the sizes
    sizes: tuple[int, ...]
    small: tuple[int, ...]
    eager: Callable[..., Any]
    liger: Callable[..., Any] | None = None
    frozen: tuple[int, ...] = ()  # the float arguments that need no gradient


def _normal(data: Data, *shapes: tuple[int, ...]) -> tuple[Tensor, ...]:
    return tuple(data.normal(*shape, dtype=bfloat16) for shape in shapes)


def _unit(x: Tensor) -> Tensor:
    wide = x.float()
    return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)


def _add_rmsnorm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return (_unit(total) * w).to(x.dtype), total


def _qk_norm_rope(x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (low, high), cos, sin = (_unit(x) * w).chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def _group_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return functional.group_norm(x.flatten(1, 2), len(w), w.flatten(), b.flatten()).view_as(x)


def _causal_conv(x: Tensor, w: Tensor) -> Tensor:
    padded = functional.pad(x, (0, 0, len(w) - 1, 0)).float()
    return torch.stack([w[k] * padded[:, k : k + x.shape[1]] for k in range(len(w))]).sum(0).to(x.dtype)


def _linrec(a: Tensor, h: Tensor) -> Tensor:
    """By doubling, along dimension 1. A loop over the steps would be far slower, and take minutes to compile."""
    for shift in (1 << power for power in range((h.shape[1] - 1).bit_length())):
        h = torch.cat([h[:, :shift], h[:, shift:] + a[:, shift:] * h[:, :-shift]], 1)
        a = torch.cat([a[:, :shift], a[:, shift:] * a[:, :-shift]], 1)
    return h


def _selective_scan(x: Tensor, step: Tensor, decay: Tensor, write: Tensor, read: Tensor) -> Tensor:
    steps = step.float()[..., None]
    h = _linrec(torch.exp(steps * decay), steps * x[..., None] * write[:, :, None])
    return (h * read[:, :, None]).sum(-1).to(x.dtype)


def _scan_arguments(data: Data, batch: int, steps: int, channels: int) -> tuple[Tensor, ...]:
    x, write, read = _normal(data, (batch, steps, channels), (batch, steps, 16), (batch, steps, 16))
    return x, data.uniform(batch, steps, channels, dtype=bfloat16), -data.uniform(channels, 16), write, read


def _liger(module: str, name: str) -> Any:
    return getattr(__import__(f"liger_kernel.ops.{module}", fromlist=[name]), name).apply


def _liger_group_norm(x: Tensor, w: Tensor, b: Tensor) -> Any:
    run = _liger("group_norm", "LigerGroupNormFunction")
    return run(x.flatten(1, 2), w.flatten(), b.flatten(), w.numel(), len(w), 1e-5).view_as(x)


LAYERS = {
    layer.name: layer
    for layer in (
        Layer(
            "add_rmsnorm",
            lambda data, m, n: _normal(data, (m, n), (m, n), (n,)),
            (16384, 4096),
            (6, 64),
            _add_rmsnorm,
            lambda *given: _liger("fused_add_rms_norm", "LigerFusedAddRMSNormFunction")(
                *given, 1e-6, 0.0, "llama", False
            ),
        ),
        Layer(
            "layer_norm",
            lambda data, m, n: _normal(data, (m, n), (n,), (n,)),
            (16384, 4096),
            (6, 64),
            lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
            lambda *given: _liger("layer_norm", "LigerLayerNormFunction")(*given, 1e-5),
        ),
        Layer(
            "swiglu",
            lambda data, m, n: _normal(data, (m, n), (m, n)),
            (8192, 14336),
            (6, 64),
            lambda gate, up: functional.silu(gate) * up,
            lambda *given: _liger("swiglu", "LigerSiLUMulFunction")(*given),
        ),
        Layer(
            "qk_norm_rope",
            lambda data, t, h: (*_normal(data, (t, h, 128), (128,)), data.normal(t, 64), data.normal(t, 64)),
            (16384, 32),
            (5, 2),
            _qk_norm_rope,
            frozen=(2, 3),
        ),
        # Liger's waits for the host, so a CUDA graph cannot time it.
        Layer(
            "cross_entropy",
            lambda data, m, v: (*_normal(data, (m, v)), data.integers(v, m)),
            (4096, 32000),
            (6, 100),
            lambda logits, target: functional.cross_entropy(logits.float(), target, reduction="none"),
        ),
        Layer(
            "group_norm",
            lambda data, b, g, c, s: _normal(data, (b, g, c, s), (g, c), (g, c)),
            (32, 32, 16, 4096),
            (2, 3, 4, 16),
            _group_norm,
            _liger_group_norm,
        ),
        Layer(
            "causal_conv",
            lambda data, b, t, c: _normal(data, (b, t, c), (4, c)),
            (8, 4096, 2048),
            (2, 9, 16),
            _causal_conv,
        ),
        Layer(
            "recurrence",
            lambda data, *shape: (data.uniform(*shape, dtype=bfloat16), *_normal(data, shape)),
            (32, 1024, 2048),
            (2, 9, 16),
            lambda a, x: _linrec(a.float(), x.float()).to(x.dtype),
        ),
        Layer("selective_scan", _scan_arguments, (4, 512, 2048), (2, 7, 8), _selective_scan),
        Layer(
            "embedding_bag",
            lambda data, v, d, b, k: (data.normal(v, d), data.integers(v, b, k)),
            (2**20, 128, 16384, 32),
            (50, 16, 6, 5),
            lambda table, ids: table[ids].sum(1),
        ),
    )
}
