"""Problems of KernelBench's level 1, with its shapes, but with batches that keep a tensor to about 512 MB."""

import torch.nn.functional as F
from torch import Tensor, bfloat16

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.field import program


def _uniform(data: Data, **sizes: int) -> Arguments:
    return (data.uniform(*sizes.values()),)


def _matmul_arguments(data: Data, M: int, K: int, N: int) -> Arguments:
    return data.uniform(M, K, dtype=bfloat16), data.uniform(K, N, dtype=bfloat16)


def _matvec_arguments(data: Data, M: int, K: int) -> Arguments:
    return data.uniform(M, K), data.uniform(K, 1)


def _batchnorm_arguments(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.uniform(B, C, H, W), data.normal(C), data.normal(C), data.full(0.0, C), data.full(1.0, C)


def _batchnorm(x: Tensor, weight: Tensor, bias: Tensor, running_mean: Tensor, running_var: Tensor) -> Tensor:
    return F.batch_norm(x, running_mean, running_var, weight, bias, training=True)


def _layernorm_arguments(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.uniform(B, C, H, W), data.normal(C, H, W), data.normal(C, H, W)


def _depthwise_arguments(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.uniform(B, C, H, W), data.normal(C, 1, 3, 7)


def _mse_arguments(data: Data, M: int, N: int) -> Arguments:
    return data.uniform(M, N) * 0.7, data.uniform(M, N)


def _cross_entropy_arguments(data: Data, M: int, V: int) -> Arguments:
    return data.uniform(M, V), data.integers(V, M)


MATMUL = program("kb2_matmul", "matmul", _matmul_arguments, lambda a, b: a @ b, 1e-2)
MATVEC = program("kb4_matvec", "matvec", _matvec_arguments, lambda a, b: a @ b, 1e-4)
SOFTMAX = program("kb23_softmax", "softmax", _uniform, lambda x: F.softmax(x, 1), 1e-4)
GELU = program("kb26_gelu", "gelu", _uniform, lambda x: F.gelu(x), 1e-4)
BATCHNORM = program("kb33_batchnorm", "batchnorm", _batchnorm_arguments, _batchnorm, 1e-4, written=(3, 4))
RMSNORM = program(
    "kb36_rmsnorm", "rmsnorm", _uniform, lambda x: x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt(), 1e-4
)
L1NORM = program("kb38_l1norm", "l1norm", _uniform, lambda x: x / x.abs().mean(1, keepdim=True), 1e-4)
LAYERNORM = program(
    "kb40_layernorm", "layernorm", _layernorm_arguments, lambda x, w, b: F.layer_norm(x, w.shape, w, b), 1e-4
)
MAXPOOL1D = program("kb41_maxpool1d", "maxpool1d", _uniform, lambda x: F.max_pool1d(x, 8, 1, 4, 3), 1e-4)
AVGPOOL2D = program("kb45_avgpool2d", "avgpool2d", _uniform, lambda x: F.avg_pool2d(x, 11), 1e-4)
AVGPOOL3D = program("kb46_avgpool3d", "avgpool3d", _uniform, lambda x: F.avg_pool3d(x, 3, 2, 1), 1e-4)
SUM = program("kb47_sum", "total", _uniform, lambda x: x.sum(1, keepdim=True), 1e-4)
ARGMAX = program("kb51_argmax", "top_at", _uniform, lambda x: x.argmax(1), 1e-4)
DEPTHWISE_3X7 = program(
    "kb85_depthwise_3x7", "depthwise", _depthwise_arguments, lambda x, w: F.conv2d(x, w, groups=x.shape[1]), 2e-3
)
CUMSUM = program("kb89_cumsum", "running_sum", _uniform, lambda x: x.cumsum(1), 1e-4)
MSE = program("kb94_mse", "mse", _mse_arguments, lambda p, t: F.mse_loss(p, t), 1e-4)
CROSS_ENTROPY = program(
    "kb95_cross_entropy", "cross_entropy", _cross_entropy_arguments, lambda x, t: F.cross_entropy(x, t), 1e-4
)
