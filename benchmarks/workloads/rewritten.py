"""Serving kernels that say what they mean with ranks, random numbers, loops and packed types."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, float4_e2m1fn_x2, float8_e8m0fnu, uint8

from benchmarks.workloads.base import Arguments, Data, Workload, user_program
from benchmarks.workloads.field import serving

_program = partial(user_program, "rewritten")
_WORD = 2**32 - 1


def _rewritten(workload: Workload) -> Workload:
    return replace(workload, file=workload.file.replace("field/sv_", "rewritten/rw_"))


def _philox_uniform(seed: Tensor, count: int, stream: Tensor) -> Tensor:
    """Philox4x32-10, for seeds and streams from 0 to below 2 ** 32."""
    first = torch.arange((count + 3) // 4, device=seed.device).expand(len(seed), -1)
    a, b, c, d = first, 0, stream.long()[:, None], 0
    low, high = seed.long()[:, None], 0
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32 & _WORD) ^ b ^ low, q & _WORD, (p >> 32 & _WORD) ^ d ^ high, p & _WORD
        low, high = low + 0x9E3779B9 & _WORD, high + 0xBB67AE85 & _WORD
    return ((torch.stack((a, b, c, d), -1).flatten(1)[:, :count] >> 9) + 0.5) / 2**23


def _gumbel(logits: Tensor, temperature: Tensor, seed: Tensor, pos: Tensor) -> Tensor:
    heat, u = temperature[:, None], _philox_uniform(seed, logits.shape[1], pos)
    return torch.where(heat == 0, logits, logits / heat - (-u.log()).log()).argmax(-1)


def _nvfp4(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    codes, tiles = serving.NVFP4_QUANT.eager(x, gain)
    return codes.view(float4_e2m1fn_x2), tiles


def _mxfp4_arguments(data: Data, M: int, N: int) -> Arguments:
    codes, powers = serving.MXFP4_DEQUANT.arguments(data, M, N)
    return codes.view(float4_e2m1fn_x2), powers.view(float8_e8m0fnu)


def _mxfp4_dequant(q: Tensor, power: Tensor) -> Tensor:
    return serving.MXFP4_DEQUANT.eager(q.view(uint8), power.view(uint8))


def _rows(data: Data, M: int, N: int) -> Arguments:
    return (data.normal(M, N),)


def _distinct_rows(data: Data, M: int, N: int) -> Arguments:
    """`torch.topk` leaves the order of ties open."""
    return (data.uniform(M, N).argsort(-1).float(),)


def _median(x: Tensor) -> Tensor:
    padded = F.pad(x[None], (1, 1, 1, 1), "replicate")[0]
    return padded.unfold(0, 3, 1).unfold(1, 3, 1).flatten(2).median(-1).values


def _sequences(data: Data, B: int, T: int, D: int) -> Arguments:
    return data.normal(B, T, D), data.uniform(D)


def _rnn(x: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    steps = [torch.zeros_like(x[:, 0])]
    for each in x.unbind(1):
        steps.append(torch.tanh(decay * steps[-1] + each))
    return torch.stack(steps[1:], 1), steps[-1]


TOPK_SOFTMAX, MOE_ALIGN, TOP_K_MASK, HADAMARD128, SINKHORN = map(
    _rewritten, (serving.TOPK_SOFTMAX, serving.MOE_ALIGN, serving.TOP_K_MASK, serving.HADAMARD128, serving.SINKHORN)
)
GUMBEL = replace(_rewritten(serving.GUMBEL), eager=_gumbel)
NVFP4_QUANT = replace(_rewritten(serving.NVFP4_QUANT), eager=_nvfp4)
MXFP4_DEQUANT = replace(_rewritten(serving.MXFP4_DEQUANT), arguments=_mxfp4_arguments, eager=_mxfp4_dequant)
TOPK = _program("rw_topk", "topk", _distinct_rows, lambda x: tuple(x.topk(8)), 0)
SORT = _program("rw_sort", "sort", _rows, lambda x: tuple(x.sort(stable=True)), 0)
MEDIAN = _program("rw_median", "median", _rows, _median, 0)
RNN = _program("rw_rnn", "rnn", _sequences, _rnn, 1e-5)
