"""Programs of all the other files' kinds. The cost model was not fitted to these."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, int8, int32

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.field.training import doubling_scan
from benchmarks.workloads.fresh import program


def _normal(data: Data, **sizes: int) -> Arguments:
    return (data.normal(*sizes.values()),)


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


def _rays(data: Data, R: int, S: int) -> Arguments:
    return data.uniform(R, S), data.uniform(R, S) * 8 / S, data.uniform(R, S, 3)


def _transmittance(density: Tensor, step: Tensor, colour: Tensor) -> tuple[Tensor, Tensor]:
    depth = density * step
    weight = (depth - depth.cumsum(1)).exp() * (1 - (-depth).exp())
    return (weight[..., None] * colour).sum(1), weight


def _adafactor(g: Tensor) -> Tensor:
    squares = g * g
    row = squares.mean(1, keepdim=True)
    return g * (row / row.mean()).rsqrt() * squares.mean(0).rsqrt()


def _distributions(data: Data, B: int, V: int) -> Arguments:
    return tuple(data.normal(B, V).softmax(1) for _ in "td")


def _draft_residual(target: Tensor, draft: Tensor) -> Tensor:
    rest = (target - draft).relu()
    return rest / rest.sum(1, keepdim=True)


def _subpixels(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.normal(B, 4 * C, H, W, dtype=float16), data.uniform(C, dtype=float16)


def _sentences(data: Data, B: int, T: int, V: int, D: int) -> Arguments:
    shapes = (V, D), (T, D), (2, D), (D,), (D,)
    return data.integers(V, B, T), data.integers(2, B, T), *(data.normal(*shape, dtype=bfloat16) for shape in shapes)


def _embed_norm(token: Tensor, part: Tensor, *tables: Tensor) -> Tensor:
    words, places, parts, w, bias = tables
    added = words[token].float() + places + parts[part]
    return F.layer_norm(added, w.shape, w.float(), bias.float()).bfloat16()


def _embedded_bytes(token: Tensor, part: Tensor, words: Tensor, places: Tensor, *_: Tensor) -> int:
    rows = token.numel() + min(token.numel(), len(words))
    return rows * words[0].nbytes + token.nbytes + part.nbytes + places.nbytes


def _two_logits(data: Data, T: int, V: int) -> Arguments:
    return tuple(data.normal(T, V, dtype=bfloat16) for _ in "st")


def _total_variation(student: Tensor, teacher: Tensor) -> Tensor:
    return (student.softmax(1, torch.float32) - teacher.softmax(1, torch.float32)).abs().sum(1) / 2


def _upsampled(data: Data, B: int, H: int, W: int, C: int) -> Arguments:
    return (data.normal(B, 2 * H, 2 * W, C, dtype=bfloat16),)


def _upsample_bwd(dy: Tensor) -> Tensor:
    return F.avg_pool2d(dy.permute(0, 3, 1, 2), 2, divisor_override=1).permute(0, 2, 3, 1)


def _tokens(data: Data, T: int, D: int) -> Arguments:
    return data.normal(T, D, dtype=bfloat16), data.permutation(4 * T).view(T, 4).to(int32)


def _dispatch_fp8(x: Tensor, slot: Tensor) -> tuple[Tensor, Tensor]:
    step = x.abs().amax(1).float() / 448
    source = slot.flatten().argsort() // slot.shape[1]
    return (x / step[:, None]).to(torch.float8_e4m3fn).view(int8)[source].view(torch.float8_e4m3fn), step[source]


INSTANCE_NORM = program("fr_instance_norm", "instance_norm", _images, _instance_norm, 1e-5)
MASKED_CUMSUM = program(
    "fr_masked_cumsum", "masked_cumsum", _masked_rows, lambda x, counts: (x * counts).cumsum(1), 1e-5
)
TRIPLET_LOSS = program("fr_triplet_loss", "triplet_loss", _triplets, _triplet_loss, 1e-4)
MAXPOOL3D = program("fr_maxpool3d", "maxpool3d", _volumes, lambda x: F.max_pool3d(x, 3, 2, 1), 0)
NORM_GROUP_INT8 = program("fr_norm_group_int8", "norm_group_int8", _branch, _norm_group_int8, 1e-3)
SECTIONED_ROPE = program("fr_sectioned_rope", "sectioned_rope", _frames, _sectioned_rope, 1e-3)
GRAMMAR_MASK = program("fr_grammar_mask", "grammar_mask", _grammar, _grammar_mask, 0)
CAUSAL_SOFTMAX_BWD = program("fr_causal_softmax_bwd", "causal_softmax_bwd", _attention, _causal_softmax_bwd, 1e-3)
GATED_LRU = program("fr_gated_lru", "gated_lru", _gates, _gated_lru, 1e-3)
LAYER_SCALE_BWD = program("fr_layer_scale_bwd", "layer_scale_bwd", _samples, _layer_scale_bwd, 1e-3)
FROBENIUS_NORM = program(
    "fr_frobenius_norm", "frobenius_norm", _normal, lambda x: x / torch.linalg.vector_norm(x), 1e-4
)
AVGPOOL1D = program("fr_avgpool1d", "avgpool1d", _normal, lambda x: F.avg_pool1d(x, 8, 1, 4), 1e-5)
TRANSMITTANCE = program("fr_transmittance", "transmittance", _rays, _transmittance, 1e-4)
ADAFACTOR = program("fr_adafactor", "adafactor", _normal, _adafactor, 1e-5)
DRAFT_RESIDUAL = program("fr_draft_residual", "draft_residual", _distributions, _draft_residual, 1e-5)
PIXEL_SHUFFLE = program(
    "fr_pixel_shuffle", "pixel_shuffle", _subpixels, lambda x, slope: F.prelu(F.pixel_shuffle(x, 2), slope), 0
)
EMBED_NORM = replace(program("fr_embed_norm", "embed_norm", _sentences, _embed_norm, 1e-3), traffic=_embedded_bytes)
TOTAL_VARIATION = program("fr_total_variation", "total_variation", _two_logits, _total_variation, 1e-4)
UPSAMPLE_BWD = program("fr_upsample_bwd", "upsample_bwd", _upsampled, _upsample_bwd, 1e-3)
DISPATCH_FP8 = program("fr_dispatch_fp8", "dispatch_fp8", _tokens, _dispatch_fp8, 1e-2)
