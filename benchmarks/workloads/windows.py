"""Images, and other work on neighbouring elements."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from benchmarks.workloads.base import Arguments, Data, Workload

BINS = 256


def _image(data: Data, H: int, W: int) -> Arguments:
    return (data.uniform(H, W),)


def _shifts(img: Tensor, radius: int = 1, mode: str = "replicate") -> list[Tensor]:
    """The image as each point of a square window sees it, row by row."""
    (rows, columns), offsets = img.shape, range(2 * radius + 1)
    padded = F.pad(img[None], [radius] * 4, mode)[0]
    return [padded[dy : dy + rows, dx : dx + columns] for dy in offsets for dx in offsets]


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _contrast(img: Tensor) -> Tensor:
    hi = lo = img
    for neighbour in _shifts(img):
        hi, lo = torch.maximum(hi, neighbour), torch.minimum(lo, neighbour)
    return (hi - lo) / (hi + lo + 1e-10)


def _binarize(img: Tensor) -> Tensor:
    contrast = _contrast(img)
    counts = contrast.histc(BINS, 0, 1).long()
    moments = counts * torch.arange(BINS, device=img.device)
    n_lo, sum_lo = counts.cumsum(0), moments.cumsum(0)
    n_hi, sum_hi = n_lo[-1] - n_lo, sum_lo[-1] - sum_lo
    gap = sum_lo / n_lo - sum_hi / n_hi
    threshold = (n_lo * n_hi * (gap * gap)).nan_to_num(-1).argmax() / BINS
    pixels, edges = _shifts(img), _shifts((contrast >= threshold).float())
    count = _total(edges)
    level = _total([pixel * edge for pixel, edge in zip(pixels, edges, strict=True)]) / count
    squares = _total([((pixel - level) * edge).square() for pixel, edge in zip(pixels, edges, strict=True)])
    return ((count >= 3) & (img <= level + (squares / 9).sqrt() / 2)).float()


def _dilate(img: Tensor, R: int = 7) -> Tensor:
    """Rows, then columns: far less work than one square window."""
    across = F.max_pool2d(img[None], (1, 2 * R + 1), 1, (0, R))
    return F.max_pool2d(across, (2 * R + 1, 1), 1, (R, 0))[0]


def _conv_arguments(data: Data, B: int, T: int, C: int, K: int = 4) -> Arguments:
    return tuple(data.normal(*shape, dtype=bfloat16) for shape in ((B, T, C), (K, C), (B, K - 1, C)))


def _causal_conv(x: Tensor, w: Tensor, state: Tensor) -> Tensor:
    stream, steps = torch.cat([state, x], 1), x.shape[1]
    state.copy_(stream[:, steps:])
    return _total([tap.float() * stream[:, k : k + steps] for k, tap in enumerate(w)]).to(x.dtype)


CONTRAST = Workload("examples/images/contrast.k", "contrast", _image, _contrast, tolerance=0)
BINARIZE = Workload(
    "examples/images/binarize.k", "binarize", _image, _binarize, mismatches=1e-5, traffic=lambda img: 3 * img.nbytes
)
DILATE = Workload("examples/images/dilate.k", "dilate", _image, _dilate, tolerance=0)
BOX_MEAN = Workload(
    "benchmarks/variations.k",
    "box_mean",
    _image,
    lambda img: F.avg_pool2d(F.pad(img[None], [2] * 4, "reflect"), 5, 1)[0],
    lambda img: _total(_shifts(img, 2, "reflect")) / 25,
)
MOVING_MEAN = Workload(
    "examples/sequences/moving_mean.k",
    "moving_mean",
    _image,
    lambda x: F.avg_pool1d(F.pad(x[None], [99, 0], "replicate"), 100, 1)[0],
)
CAUSAL_CONV = Workload(
    "examples/sequences/causal_conv.k", "causal_conv", _conv_arguments, _causal_conv, written=(2,), tolerance=0
)
RESIZE = Workload(
    "examples/images/resize.k",
    "resize",
    lambda data, C, H, W, height, width: (data.uniform(C, H, W), height, width),
    lambda img, height, width: F.interpolate(img[None], (height, width), mode="bilinear")[0],
    tolerance=1e-3,  # a coordinate in the thousands has an f32 step of 2e-4, and PyTorch may contract its formula
)
