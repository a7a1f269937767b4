"""Two foldings of floats that compilers get wrong. The tests on PTX fail without the seals, the others on a GPU."""

import re

import pytest
import torch

import dslc
from dslc.lower import launch

CHOICE = "kernel k(a: f32[N], b: f32[N]) -> (y: f32[N]) {{ y[i] = {} }}"
CHOICES = {
    "-f32(a[i] < b[i])": lambda less: -less.float(),
    "where(a[i] < b[i], 1.0, -0.0)": lambda less: torch.where(less, 1.0, -0.0),
    "f32(i32(a[i] < b[i]) * 2) * -0.5": lambda less: (less.int() * 2).float() * -0.5,
    "f32(-f64(a[i] < b[i]))": lambda less: (-less.double()).float(),
}
NEGATIVE_ZERO = r"selp\.f32[^;]*0f80000000"
NARROWED = "kernel k(a: bf16[N], b: bf16[N]) -> (y: f16[N]) {{ y[i] = {} }}"


@pytest.mark.parametrize("value", CHOICES)
def test_a_chosen_zero_keeps_its_sign(value, backend, device):
    a, b = torch.tensor([[1.0, 3.0] * 4, [2.0] * 8], device=device)
    kernel = dslc.compile(CHOICE.format(value), backend=backend)
    assert torch.equal(kernel(a, b).view(torch.int32), CHOICES[value](a < b).view(torch.int32))
    assert not re.search(NEGATIVE_ZERO, kernel.emit("ptx", arch="sm_90"))


def test_it_is_the_seal_that_keeps_the_sign(monkeypatch):
    monkeypatch.setattr(launch, "seal_floats", lambda body, builder: body)
    kernel = dslc.compile(CHOICE.format("-f32(a[i] < b[i])"), backend="tilelang")
    assert re.search(NEGATIVE_ZERO, kernel.emit("ptx", arch="sm_90"))


@pytest.mark.parametrize("value", ["a[i] + b[i]", "a[i] - -b[i]"])
def test_bf16_is_not_added_in_f16(value, backend, device):
    a, b = torch.tensor([[70000.0, 1e20, 3e-8] * 8, [-60000.0, -1e20, 3e-8] * 8], device=device).bfloat16()
    kernel = dslc.compile(NARROWED.format(value), backend=backend)
    assert torch.equal(kernel(a, b), (a.float() + b.float()).half())
    assert not re.search(r"\b(add|sub)\S*\.f16", kernel.emit("ptx", arch="sm_90"))
