"""What the tests of the language's meaning share."""

import math

import torch

from dslc.dtypes import BY_NAME

NAN, INF = math.nan, math.inf


def torch_type(name):
    return getattr(torch, BY_NAME[name].torch_name)


def assert_same(actual, expected, label="", *, signed_zeros=True):
    """The same dtype, shape and bits. All NaNs count as one."""
    actual, expected = actual.cpu(), expected.cpu()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    wrong = actual != expected if not actual.is_floating_point() else _floats_differ(actual, expected, signed_zeros)
    places = wrong.flatten().nonzero().flatten()[:5].tolist()
    found = [(place, actual.flatten()[place].item(), expected.flatten()[place].item()) for place in places]
    assert not found, f"{label}: {int(wrong.sum())} wrong; (place, actual, expected): {found}"


def _floats_differ(actual, expected, signed_zeros):
    actual, expected = actual.double(), expected.double()
    differ = (actual != expected) | (signed_zeros & (actual.signbit() != expected.signbit()))
    return differ & ~(actual.isnan() & expected.isnan())


def pairs(values):
    """Two tensors that hold every pair of the values."""
    return tuple(column.contiguous() for column in torch.cartesian_prod(values, values).T)


def float_edges(dtype):
    info = torch.finfo(dtype)
    tiny = info.smallest_normal
    sizes = [0, tiny * info.eps, tiny / 3, tiny, 1e-10, 0.1, 0.5, 0.9375, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 4.6875, 7]
    sizes += [100, 1 / info.eps - 0.5, 1e20, info.max, INF]
    return torch.tensor([*sizes, *[-float(size) for size in sizes], NAN], dtype=torch.float64).to(dtype)


def integer_edges(dtype):
    info = torch.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 100, info.max // 2 + 1, info.max - 1, info.max]
    return torch.tensor(sorted({*values, *[-value for value in values if info.min], info.min}), dtype=dtype)
