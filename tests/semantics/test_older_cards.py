"""sm_80 and sm_86, which cannot convert fp8."""

import pytest
import torch

import dslc
from dslc.plan.cost.cards import Card
from semantics.common import assert_same, torch_type
from semantics.test_casts import converted, every_pattern, float_inputs

FP8 = ["f8e4m3", "f8e5m2"]
USES = """kernel uses(x: f8e4m3[M, N], ids: i32[M], inout seen: f32[V, N]) -> (y: f8e5m2[M, N], z: f8e4m3[M, N, 2]) {
    top[m] = max(x[m, n] for n)
    y[m, n] = x[m, n] / top[m]
    z[m, n, 0] = where(x[m, n] > 0, x[m, n], 1.5)
    z[m, n, 1] = 3
    seen[ids[m], n] += x[m, n]
}"""


@pytest.fixture
def software_fp8(monkeypatch):
    """The card at hand, real or emulated, converts as an older one does."""
    monkeypatch.setattr(Card, "converts_fp8", property(lambda card: False, lambda card, value: None))


@pytest.mark.parametrize("name", FP8)
def test_every_fp8_is_read_in_software(name, software_fp8, expect):
    values = every_pattern(torch_type(name))
    expected = {f"{target}(a)": converted(values, torch_type(target)) for target in ["f32", *FP8]}
    expect(expected | {"bitcast(a, i8)": values.view(torch.int8)}, values)


def test_software_rounds_to_fp8_as_pytorch_does(software_fp8, expect):
    values = float_inputs(torch.float32)
    rounded = {f"{name}(a)": converted(values, torch_type(name)) for name in FP8}
    expect(rounded | {f"f32({text})": tensor.float() for text, tensor in rounded.items()}, values)


def test_software_fp8_in_reductions_constants_and_scatters(software_fp8, build, device, backend):
    x = torch.linspace(-4, 28, 3 * 70).reshape(3, 70).to(torch.float8_e4m3fn)
    wide, ids, seen = x.float(), torch.tensor([1, 0, 1], dtype=torch.int32), torch.zeros(2, 70, device=device)
    y, z = build(USES)(x, ids, seen)
    assert_same(y, (wide / wide.amax(1, keepdim=True)).to(y.dtype))
    assert_same(z, torch.stack([wide.where(wide > 0, 1.5), torch.full_like(wide, 3)], -1).to(z.dtype))
    assert_same(seen, torch.zeros(2, 70).index_add(0, ids, wide))
    assert "e4m3x2" not in dslc.compile(USES, backend=backend).emit("ptx", arch="sm_90")


@pytest.mark.parametrize("arch", ["sm_80", "sm_86"])
def test_older_cards_compile(backend, arch):
    assert dslc.compile(USES, backend=backend).emit("cubin", arch=arch).startswith(b"\x7fELF")
