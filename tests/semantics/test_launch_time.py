"""Roots and rounding in shapes and `require`s, which the host computes and the kernel must agree with."""

import math

import numpy as np
import pytest
import torch

import dslc
from dslc.dtypes import F32, F64
from dslc.program.build import evaluate, op
from dslc.program.expr import Var
from semantics.common import assert_same

VALUES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, -0.3, 2.0, 1e-42, 8388607.5, 1e30, -1e30, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("name", ["sqrt", "floor", "ceil", "trunc", "round"])
@pytest.mark.parametrize(("dtype", "torch_dtype"), [(F32, torch.float32), (F64, torch.float64)])
def test_the_host_gives_numpys_bits(name, dtype, torch_dtype):
    values = torch.tensor(VALUES, dtype=torch_dtype)
    actual = [evaluate(op(name, Var(dtype, "v", False)), {"v": value}) for value in values.tolist()]
    with np.errstate(invalid="ignore"):
        expected = torch.from_numpy(getattr(np, name)(values.numpy()))
    assert_same(torch.tensor(actual, dtype=torch.float64), expected.double(), name)


def test_patches_become_a_square(build):
    kernel = build("""kernel square(x: f32[N]) -> (y: f32[i64(sqrt(N)), i64(sqrt(N))]) {
        side = i64(sqrt(N))
        require side * side == N, "not a square"
        y[i, j] = x[j * side + i]
    }""")
    for side in (0, 1, 14, 37):
        x = torch.randn(side * side)
        assert_same(kernel(x), x.view(side, side).T, f"side {side}")
    with pytest.raises(dslc.ArgumentError, match="not a square"):
        kernel(torch.ones(5))


def test_a_radius_follows_a_scalar(build):
    kernel = build("""kernel tent(x: f64[N], width: f32) -> (y: f64[N]) {
        require ceil(width) < 100
        r = i64(ceil(width))
        w[d in 0..2 * r + 1] = r + 1 - abs(d - r)
        y[i] = sum(w[d] * x.fill(0)[i + d - r] for d)
    }""")
    x = torch.randint(100, [300]).double()
    for width in (0.0, 0.2, 3.0, 40.5):
        r = math.ceil(width)
        weights = (r + 1 - torch.arange(-r, r + 1).abs()).double()
        assert_same(kernel(x, width), torch.conv1d(x[None], weights[None, None], padding=r)[0], f"width {width}")
    with pytest.raises(dslc.ArgumentError, match="ceil"):
        kernel(x, math.nan)
