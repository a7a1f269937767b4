"""Post-training losses, an optimizer, and single programs of other kinds."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, int32, uint8

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.fresh import program


def _answers(data: Data, B: int, T: int, V: int) -> Arguments:
    return data.normal(B, T, V, dtype=bfloat16) * 3, data.integers(V, B, T), data.uniform(B, T) < 0.8


def _dpo_logprobs(logits: Tensor, token: Tensor, counts: Tensor) -> Tensor:
    own = logits.gather(2, token[..., None])[..., 0] - logits.float().logsumexp(2)
    return (own * counts).sum(1)


def _weight_norm(v: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    length = torch.linalg.vector_norm(v, dim=(1, 2))
    return (v * (g / length)[:, None, None]).bfloat16(), length


def _branch(data: Data, T: int, N: int) -> Arguments:
    return *(data.normal(T, N, dtype=bfloat16) for _ in "xs"), *(data.normal(N, dtype=bfloat16) for _ in "ab")


def _sandwich_norm(x: Tensor, skip: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    h = (skip + F.rms_norm(x.float(), a.shape, 1 + a.float(), 1e-6)).bfloat16()
    return h, F.rms_norm(h.float(), b.shape, 1 + b.float(), 1e-6).bfloat16()


def _two_models(data: Data, T: int, V: int) -> Arguments:
    return *(data.normal(T, V, dtype=bfloat16) * 4 for _ in "st"), data.arange(T) % 5 > 0


def _distill_grad(student: Tensor, teacher: Tensor, counts: Tensor) -> Tensor:
    gap = (student.float() / 2).softmax(1) - (teacher.float() / 2).softmax(1)
    return (gap * (counts * 2 / counts.sum())[:, None]).bfloat16()


def _channels(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.normal(B, C, H, W, dtype=float16), data.normal(C), data.normal(C)


def _squeeze_excite(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    gate = (x.mean((2, 3), dtype=torch.float32) * w + bias).sigmoid()
    return (x * gate[..., None, None]).half()


def _optimizer(data: Data, N: int) -> Arguments:
    return data.normal(N), data.normal(N, dtype=bfloat16), data.normal(N, dtype=bfloat16)


def _lion(p: Tensor, m: Tensor, g: Tensor) -> None:
    clipped = g.float() * g.float().square().sum().rsqrt().clamp(max=1)
    p.mul_(0.999).sub_(torch.where(0.9 * m.float() + 0.1 * clipped > 0, 1e-4, -1e-4))
    m.copy_(0.99 * m.float() + 0.01 * clipped)


def _tokens(data: Data, B: int, T: int, C: int) -> Arguments:
    return data.normal(B, T, C, dtype=bfloat16), data.uniform(3, C)


def _token_shift(x: Tensor, mix: Tensor) -> Tensor:
    change = F.pad(x, (0, 0, 1, -1)).float() - x
    return (x + change * mix[:, None, None]).bfloat16()


def _sobel(x: Tensor) -> Tensor:
    padded = F.pad(x.float()[:, None], (1, 1, 1, 1), "replicate")[:, 0]
    rows, columns = padded[:, :, 2:] - padded[:, :, :-2], padded[:, 2:] - padded[:, :-2]
    across = rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]
    down = columns[:, :, :-2] + 2 * columns[:, :, 1:-1] + columns[:, :, 2:]
    return (across * across + down * down).sqrt()


def _drawdown(change: Tensor) -> Tensor:
    level = change.cumsum(1)
    return (level.cummax(1).values - level).amax(1)


def _packed(data: Data, K: int, N: int) -> Arguments:
    words = (data.integers(2**32, K // 8, N) - 2**31).to(int32)
    return words, data.uniform(K // 128, N, dtype=float16), (data.permutation(K) // 128).to(int32)


def _gptq_dequant(w: Tensor, scale: Tensor, group: Tensor) -> Tensor:
    shifts = torch.arange(0, 32, 4, dtype=int32, device=w.device)[:, None]
    return ((w[:, None] >> shifts & 15) - 8).flatten(0, 1).half() * scale[group]


DPO_LOGPROBS = program("fr_dpo_logprobs", "dpo_logprobs", _answers, _dpo_logprobs, 1e-5)
WEIGHT_NORM = program(
    "fr_weight_norm", "weight_norm", lambda data, C, J, K: (data.normal(C, J, K), data.normal(C)), _weight_norm, 1e-3
)
SANDWICH_NORM = program("fr_sandwich_norm", "sandwich_norm", _branch, _sandwich_norm, 1e-3)
DISTILL_GRAD = program("fr_distill_grad", "distill_grad", _two_models, _distill_grad, 1e-3)
SQUEEZE_EXCITE = program("fr_squeeze_excite", "squeeze_excite", _channels, _squeeze_excite, 1e-3)
LION = program(
    "fr_lion",
    "lion",
    _optimizer,
    _lion,
    1e-3,
    written=(0, 1),
    traffic=lambda p, m, g: 2 * (p.nbytes + m.nbytes) + g.nbytes,
)
TOKEN_SHIFT = program("fr_token_shift", "token_shift", _tokens, _token_shift, 1e-3)
SOBEL = program("fr_sobel", "sobel", lambda data, B, H, W: (data.integers(256, B, H, W, dtype=uint8),), _sobel, 1e-6)
DRAWDOWN = program("fr_drawdown", "drawdown", lambda data, S, T: (data.normal(S, T),), _drawdown, 1e-4)
GPTQ_DEQUANT = program("fr_gptq_dequant", "gptq_dequant", _packed, _gptq_dequant, 1e-6)
