import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch

from dslc.dtypes import BF16, DTYPES, F8E4M3, F8E5M2, F16, F32, F64, I32, I64
from dslc.reference.elementwise import apply, cast, constant, torch_dtype

FLOATS = [
    0.0,
    -0.0,
    0.1,
    1.0,
    -1.0,
    2.5,
    -7.0,
    465.0,
    65520.0,
    1e-40,
    3e38,
    -3e38,
    2.0**31,
    2.0**63,
    math.inf,
    math.nan,
]


def same(got, expected):
    return [repr(value) for value in got.tolist()] == [repr(value) for value in expected]


@pytest.mark.parametrize("source", DTYPES, ids=repr)
def test_casts_match_python_numbers(source, device):
    values = [source.convert(value) for value in [*FLOATS, -math.inf, 2**24 + 1, 2**62 + 2**38 + 1, -129, 255]]
    tensor = torch.stack([constant(value, source, device) for value in values])
    for target in DTYPES:
        assert same(cast(tensor, target), [target.convert(value) for value in values]), target


@pytest.mark.parametrize(
    ("dtype", "peer"),
    [(F16, np.float16), (BF16, ml_dtypes.bfloat16), (F8E4M3, ml_dtypes.float8_e4m3fn), (F8E5M2, ml_dtypes.float8_e5m2)],
)
def test_narrowing_rounds_as_numpy_does(dtype, peer, device):
    values = (np.arange(0, 0x43E00000, 0x1000, dtype=np.int32)[:, None] + np.int32([0, 1, 0xFFF])).view(np.float32)
    got = cast(torch.from_numpy(values).to(device), dtype).float().cpu().numpy()
    np.testing.assert_array_equal(got, values.astype(peer).astype(np.float32))


@pytest.mark.parametrize("dtype", [F32, F64], ids=repr)
def test_float_floor_division_matches_numpy(dtype, device):
    a, b = torch.cartesian_prod(*[torch.tensor(FLOATS, dtype=torch_dtype(dtype))] * 2).T
    with np.errstate(all="ignore"):
        quotient, remainder = np.divmod(a.numpy(), b.numpy())
    assert same(apply("floordiv", dtype, a.to(device), b.to(device)), quotient.tolist())
    assert same(apply("mod", dtype, a.to(device), b.to(device)), remainder.tolist())


@pytest.mark.parametrize("dtype", [I32, I64], ids=repr)
def test_integer_division_and_shifts_match_numpy(dtype, device):
    edges = [0, 1, -1, 2, -2, 7, -7, 31, 32, 63, 64, dtype.largest, dtype.smallest]
    a, b = torch.cartesian_prod(*[torch.tensor(edges, dtype=torch_dtype(dtype))] * 2).T
    for name, peer in {"floordiv": np.floor_divide, "mod": np.mod, "shl": np.left_shift, "shr": np.right_shift}.items():
        with np.errstate(all="ignore"):
            assert same(apply(name, dtype, a.to(device), b.to(device)), peer(a.numpy(), b.numpy()).tolist()), name


def test_fma_rounds_once(device):
    # The product is a tie in f32, which an addend far below f64's last place must break.
    a = torch.full((3,), 1 + 2.0**-12, device=device)
    c = torch.tensor([2.0**-80, 0, -(2.0**-80)], device=device)
    assert apply("fma", F32, a, a, c).tolist() == [1 + 2.0**-11 + 2.0**-23, 1 + 2.0**-11, 1 + 2.0**-11]
    x = torch.tensor([0.1, 1e200, 1e200], dtype=torch.float64, device=device)
    z = torch.tensor([-0.1 * 0.1, -math.inf, 0], dtype=torch.float64, device=device)
    assert apply("fma", F64, x, x, z).tolist() == [Fraction(0.1) ** 2 - Fraction(0.1 * 0.1), -math.inf, math.inf]


def test_square_root_and_division_are_correctly_rounded(device):
    values = np.random.default_rng(0).random(10_000, dtype=np.float32)
    tensor = torch.from_numpy(values).to(device)
    assert same(apply("sqrt", F32, tensor), np.sqrt(values).tolist())
    assert same(apply("div", F32, tensor, constant(3, F32, device)), (values / np.float32(3)).tolist())
