"""Liger's kernels, for the workloads that it has. Each gives a call to time, and a way to read its results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import pointwise, reductions

Trial = tuple[Callable[[], Any], Callable[[Any], list[Tensor]]]


def _rope_qk(q: Tensor, k: Tensor, pos: Tensor, cache: Tensor) -> Trial:
    """Liger works in place on contiguous tensors, and does not gather. Those steps are not timed."""
    from liger_kernel.ops.rope import rope_forward

    cos, sin = (half.repeat(1, 2)[None] for half in cache[pos].chunk(2, 1))
    q, k = q.contiguous(), k.contiguous()
    heads_first = q[None].transpose(1, 2), k[None].transpose(1, 2)
    return lambda: rope_forward(*heads_first, cos, sin), lambda _: [q, k]


def _rope(x: Tensor, pos: Tensor, cache: Tensor) -> Trial:
    q, k = x.chunk(2, 1)
    run, results = _rope_qk(q, k, pos, cache)
    return run, lambda returned: [torch.cat(results(returned), 1)]


def _rmsnorm(x: Tensor, w: Tensor) -> Trial:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    return lambda: LigerRMSNormFunction.apply(x, w, reductions.EPS), lambda y: [y]


def _add_rmsnorm(x: Tensor, residual: Tensor, w: Tensor) -> Trial:
    from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction

    return lambda: LigerFusedAddRMSNormFunction.apply(x, residual, w, reductions.EPS), list


def _softmax(x: Tensor) -> Trial:
    from liger_kernel.ops.softmax import LigerSoftmaxFunction

    return lambda: LigerSoftmaxFunction.apply(x), lambda y: [y]


# Its cross-entropy synchronises with the host, so a CUDA graph cannot time it.
KERNELS: dict[object, Callable[..., Trial]] = {
    pointwise.ROPE: _rope,
    pointwise.ROPE_INPLACE: _rope,
    pointwise.ROPE_QK: _rope_qk,
    reductions.RMSNORM: _rmsnorm,
    reductions.ADD_RMSNORM_INPLACE: _add_rmsnorm,
    reductions.SOFTMAX: _softmax,
}
