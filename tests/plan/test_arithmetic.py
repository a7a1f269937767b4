"""Each cheaper form of a division, a root or a sum is reached, and gives the bits that PyTorch gives."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
import torch
from plan.planning import described, pinned, planned, run

from dslc.lower.expressions import Lowering
from dslc.plan.schedule import Shape
from dslc.program.expr import Reduce, Scan
from dslc.program.ir import nodes_in

EDGES = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, -1e-45, 1e-38, 3.4028234e38, -3.4028234e38])


def floats(shape, low, high):
    """From 2^low to 2^high, with random bits."""
    generator = torch.Generator().manual_seed(sum(shape) + high)
    fractions = torch.randint(2**23, shape, generator=generator, dtype=torch.int32)
    exponents = torch.randint(low + 127, high + 127, shape, generator=generator, dtype=torch.int32)
    return (exponents << 23 | fractions).view(torch.float32)


def assert_same_bits(result, expected):
    result, expected = result.cpu().double(), expected.double()
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(result.signbit() & ~result.isnan(), expected.signbit() & ~expected.isnan())


def test_a_shared_divisor_still_divides_exactly(backend, device):
    source = """kernel f(x: f32[M, N], d: f32[M]) -> (y: f32[M, N]) {
        y[m, n] = x[m, n] / (d[m] * any(x[m, k] != 7 for k))
    }"""
    sizes = {"M": 48, "N": 8000}
    schedule = pinned(source, sizes, backend, taking=["no"], tiles=(("n", Shape(8, 256, 4)),))
    assert "inverse" in described(source, sizes, backend, schedule=schedule)
    x, d = floats((48, 8000), -96, 64), floats((48,), -50, 28)
    x[:, ::3] *= -1
    x[:, :2] = torch.tensor([0.0, -0.0])
    d[:4] = torch.tensor([2 - 2.0**-23, 1 + 2.0**-23, 2.0**-50, 2.0**28])
    d[36:44] = torch.tensor([0.0, -3.0, 1e-40, 3e38, math.inf, math.nan, 2.0**-51, 2.0**29])
    x[44], x[45, 9], x[46, 9], x[47] = floats((8000,), -127, -90), math.inf, math.nan, floats((8000,), 60, 128)
    assert_same_bits(run(source, backend, x.to(device), d.to(device), schedule=schedule), x / d[:, None])


def test_division_by_an_odd_constant_is_exact_in_every_range(backend, device):
    source = "kernel f(x: f32[N]) -> (y: f32[3, N]) { y[0, i] = x[i] / 3; y[1, i] = x[i] / 25; y[2, i] = x[i] / 65535 }"
    assert " / " not in described(source, {"N": 4096}, backend).split("kernel f_kernel")[1].replace("x[i] / ", "")
    bits = torch.randint(-(2**31), 2**31, (60_000,), generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    edges = torch.tensor([0.0, -0.0, math.inf, -math.inf, 3.4028234e38]).view(torch.int32)
    x = torch.cat([bits, bits >> 7 & 0x1FFFFFF, torch.arange(8000, dtype=torch.int32), edges]).view(torch.float32)
    x = x[~x.isnan()]
    expected = x / torch.tensor([[3.0], [25.0], [65535.0]])
    assert torch.equal(run(source, backend, x.to(device)).cpu().view(torch.int32), expected.view(torch.int32))


@pytest.mark.parametrize("power", ["bitcast(d[m], i32) & -0x800000", "bitcast(d[m], i32) >> 23 << 23"])
def test_a_power_of_two_made_from_bits_is_inverted(backend, device, power):
    source = f"kernel f(x: f32[M, N], d: f32[M]) -> (y: f32[M, N]) {{ y[m, n] = x[m, n] / bitcast({power}, f32) }}"
    assert described(source, {"M": 512, "N": 200}, backend).count("1.0 / ") == 1
    d = (torch.arange(-256, 256, dtype=torch.int32) << 23).view(torch.float32)
    x = floats((512, 200), -127, 128)
    x[:, : len(EDGES)] = EDGES
    assert_same_bits(run(source, backend, x.to(device), d.to(device)), x / d[:, None])


COARSE = {
    "f16": ("v", lambda v: v.half()),
    "f8e5m2": ("v", lambda v: v.to(torch.float8_e5m2)),
    "f8e4m3": ("clamp(v, -448, 448)", lambda v: v.clamp(-448, 448).to(torch.float8_e4m3fn)),
    "i32": ("i32(round(v))", lambda v: v.round().double().nan_to_num(0).clamp(-(2**31), 2**31 - 1).int()),
}


@pytest.mark.parametrize("dtype", COARSE)
def test_a_quotient_that_ends_in_a_short_range_needs_no_check(backend, device, dtype):
    text, convert = COARSE[dtype]
    source = f"""kernel f(x: f32[M, N], d: f32[M]) -> (y: {dtype}[M, N]) {{
        forall m, n {{ v = x[m, n] / d[m]; y[m, n] = {text} }}
    }}"""
    schedule = pinned(source, {"M": 160, "N": 4096}, backend, tiles=(("n", Shape(2, 128, 4)),))
    assert "taming" in described(source, {"M": 160, "N": 4096}, backend, schedule=schedule)
    d = torch.cat([EDGES, floats((70,), -127, 128), -floats((80,), -45, 45)])
    # Quotients near the ties of the narrow types and of integers, where the last bit of an f32 decides.
    ties = floats((160, 3072), -26, 33).view(torch.int32) & -(1 << 12)
    near = (ties.view(torch.float32) * d[:, None]).view(torch.int32) + torch.arange(3072, dtype=torch.int32) % 3 - 1
    x = torch.cat([near.view(torch.float32), floats((160, 1014), -127, 128), EDGES.expand(160, -1)], 1)
    x[:, ::2] *= -1
    assert_same_bits(run(source, backend, x.to(device), d.to(device), schedule=schedule), convert(x / d[:, None]))


@pytest.mark.parametrize(
    "other", ["z[m, n] = v", "z[m, n] = bf16(v)", "z[m, n] = i32(floor(v))", "z[m, n] = f16(v * 2)"]
)
def test_a_quotient_with_any_finer_use_is_exact_throughout(backend, other):
    source = f"""kernel f(x: f32[M, N], d: f32[M]) -> (y: f16[M, N], z: f32[M, N]) {{
        forall m, n {{ v = x[m, n] / d[m]; y[m, n] = v; {other} }}
    }}"""
    assert "taming" not in described(source, {"M": 4096, "N": 4096}, backend)


def test_a_root_without_branches_is_correctly_rounded(backend, device):
    """On a GPU this tries every mantissa, since the result rests on the card's own estimate."""
    source = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = sqrt(x[i]) }"
    assert "rough_rsqrt" in described(source, {"N": 4096}, backend)
    ones = torch.arange(127 << 23, 129 << 23, 1 if device == "cuda" else 127, dtype=torch.int32).view(torch.float32)
    x = torch.cat([ones, floats((50_000,), -127, 128), -floats((100,), -127, 128), EDGES])
    with np.errstate(invalid="ignore"):
        assert_same_bits(run(source, backend, x.to(device)), torch.from_numpy(np.sqrt(x.numpy())))


def test_a_sigmoid_without_branches_keeps_its_tails(backend, device):
    source = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = sigmoid(x[i]) }"
    assert "rough_inverse" in described(source, {"N": 4096}, backend)
    x = torch.cat([torch.linspace(-88.5, 20, 20_001), EDGES])
    expected = x.double().sigmoid().float()
    torch.testing.assert_close(
        run(source, backend, x.to(device)).cpu(), expected, rtol=4e-7, atol=3e-45, equal_nan=True
    )


@pytest.fixture
def busy(monkeypatch):
    """Every launch counts as bound by its instructions."""
    monkeypatch.setattr("dslc.lower.expressions._NOTABLE_SLOWDOWN", 0)


def test_the_logarithm_of_a_fraction_made_from_bits_skips_the_special_cases(busy, backend, device):
    source = """kernel f(k: i32[N]) -> (y: f32[N], z: f32[N]) {
        forall i { u = (f32(k[i] & 0x7fffff) + 0.5) / 8388608; y[i] = log(u); z[i] = log(-log(u)) }
    }"""
    code = described(source, {"N": 4096}, backend).split("kernel f_kernel")[1].splitlines()
    assert [line for line in code if "log(" in line and "#" not in line] == []
    k = torch.arange(1 << 23, dtype=torch.int32, device=device)
    k = k if k.is_cuda else torch.cat([k[:9], k[::4099], k[-9:]])
    y, z = run(source, backend, k)
    # On a card, these are the bits of CUDA's own logarithm.
    for result, expected in ((y, ((k + 0.5) / 2**23).log()), (z, (-y).log())):
        torch.testing.assert_close(result, expected, rtol=0 if k.is_cuda else 2**-22, atol=0)


@pytest.mark.parametrize(
    "value", ["f32(k[i] & 255)", "f32(k[i] & 255) + 1e-40", "log(f32(k[i] & 255) + 1)", "f32(k[i])"]
)
def test_a_logarithm_that_may_meet_a_special_case_stays_whole(busy, value):
    source = f"kernel f(k: i32[N]) -> (y: f32[N]) {{ y[i] = 2 * log({value}) }}"
    assert "store 2.0 * log(" in described(source, {"N": 4096}, "triton")


def test_a_float_becomes_an_integer_in_one_instruction(busy, device):
    types = {"i8": torch.int8, "u8": torch.uint8, "i16": torch.int16, "i32": torch.int32}
    forms = {
        "x[i]": torch.trunc,
        "round(x[i])": torch.round,
        "clamp(round(x[i]), -7, 9)": lambda x: x.round().clamp(-7, 9),
    }
    forms["clamp(round(x[i]), -7.5, 8.5)"] = lambda x: x.round().clamp(-7.5, 8.5).trunc()
    pairs = list(itertools.product(types, forms))
    outputs = ", ".join(f"y{n}: {name}[N]" for n, (name, _) in enumerate(pairs))
    stores = "\n".join(f"y{n}[i] = {name}({form})" for n, (name, form) in enumerate(pairs))
    source = f"kernel f(x: f32[N]) -> ({outputs}) {{\n{stores}\n}}"
    assert all(f"{how}_i16" in described(source, {"N": 4096}, "tilelang") for how in ("round", "trunc"))
    x = torch.cat([torch.arange(-1100, 1100) / 4, floats((999,), -2, 34), -floats((999,), -2, 34), EDGES])
    for (name, form), result in zip(pairs, run(source, "tilelang", x.to(device)), strict=True):
        ends = torch.iinfo(types[name])
        expected = forms[form](x.double()).nan_to_num(0).clamp(ends.min, ends.max).to(types[name])
        assert torch.equal(result.cpu(), expected), (name, form)


@pytest.mark.parametrize(("bits", "zero"), [(2, 0), (4, 8), (8, 300)])
def test_packed_fields_become_floats_in_place(busy, bits, zero, backend, device):
    fields = [(at, (1 << bits) - 1) for at in range(0, 32, bits)] + [(15, 255), (29, 127), (3, 5)]
    stores = "\n".join(f"y[i, {n}] = (w[i] >> {at} & {mask}) - {zero}" for n, (at, mask) in enumerate(fields))
    source = f"kernel f(w: i32[N]) -> (y: f32[N, {len(fields)}]) {{\n{stores}\n}}"
    assert "fma(bitcast(" in described(source, {"N": 500}, backend)
    w = torch.randint(-(2**31), 2**31, (500,), generator=torch.Generator().manual_seed(0)).int()
    expected = torch.stack([(w >> at & mask) - zero for at, mask in fields], 1).float()
    assert_same_bits(run(source, backend, w.to(device)), expected)


def test_a_label_is_compared_in_32_bits(busy, backend, device):
    source = "kernel f(label: i64[M], x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] + (n == label[m]) }"
    label, x = torch.tensor([3, -1, 2**32 + 3, 3 - 2**32, 299, 300]), torch.zeros(6, 300)
    assert "2147483647" in described(source, {"M": 6, "N": 300}, backend)
    assert torch.equal(
        run(source, backend, label.to(device), x.to(device)).cpu(), x + (torch.arange(300) == label[:, None])
    )


def test_a_quotient_by_a_constant_needs_no_branch_within_a_function(backend, device):
    source = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = erf(x[i] / sqrt(2)) }"
    assert "fma(-fma(" in described(source, {"N": 4096}, backend)
    x = torch.cat([floats((5000,), -127, 128), -floats((100,), -127, 128), EDGES])
    expected = (x / torch.tensor(2.0).sqrt()).double().erf().float()
    result = run(source, backend, x.to(device)).cpu()
    torch.testing.assert_close(result, expected, rtol=4e-7, atol=3e-45, equal_nan=True)


def test_an_integer_sum_has_32_bits_only_while_its_class_cannot_overflow_them(backend, device):
    source = """kernel f(x: i16[M, N]) -> (y: i64[M], z: i64[M, N]) {
        y[m] = sum(x[m, n] for n)
        z[m, n] = cumsum(x[m, n], along=n)
    }"""
    for length, bits in ((57344, 32), (65600, 64)):
        stages = planned(source, {"M": 1, "N": length}, backend).stages
        nodes = nodes_in(*(store for stage in stages for store in stage.group.statements))
        assert {node.dtype.bits for node in nodes if isinstance(node, Reduce | Scan)} == {bits}
    x = torch.full((1, 65600), -32768, dtype=torch.int16, device=device)
    y, z = run(source, backend, x)
    assert torch.equal(y, x.sum(1)) and torch.equal(z, x.cumsum(1))


@pytest.mark.parametrize("arms", ["a[i] - b[i], b[i] + a[i]", "a[i] + b[i], a[i] - b[i]"])
def test_a_choice_between_a_sum_and_a_difference_is_one_step(backend, device, arms):
    source = f"kernel f(a: f32[N], b: f32[N], c: bool[N]) -> (y: f32[N]) {{ y[i] = where(c[i], {arms}) }}"
    a, b = torch.cartesian_prod(*[torch.cat([EDGES, floats((12,), -3, 3)])] * 2).T.repeat(1, 2)
    c = torch.arange(len(a)) < len(a) // 2
    expected = torch.where(c == arms.startswith("a[i] - "), a - b, a + b)
    with mock.patch.object(Lowering, "is_worth_speeding", return_value=True):
        assert "fma(" in described(source, {"N": len(a)}, backend)
        assert_same_bits(run(source, backend, a.to(device), b.to(device), c.to(device)), expected)


@pytest.mark.parametrize("bits", [0, 5, -3, 1 << 40])
def test_a_small_constant_keeps_its_64_bits_in_a_bitcast(backend, device, bits):
    source = f"kernel f(x: f32[N]) -> (y: f64[N]) {{ y[i] = bitcast(i64(N - N) + {bits}, f64) }}"
    assert run(source, backend, torch.ones(3, device=device)).view(torch.int64).tolist() == [bits] * 3


def test_a_quotient_that_is_thrown_away_has_a_harmless_divisor(busy, backend, device):
    source = """kernel f(x: f32[M, N], d: f32[M]) -> (y: f32[M, N]) {
        y[m, n] = where(d[m] == 0, x[m, n], x[m, n] / d[m])
    }"""
    assert ", d, 1.0)" in described(source, {"M": 6, "N": 200}, backend)
    x, d = floats((6, 200), -96, 64), torch.tensor([[0.0], [-0.0], [3.0], [1e-40], [math.inf], [math.nan]])
    assert_same_bits(run(source, backend, x.to(device), d[:, 0].to(device)), torch.where(d == 0, x, x / d))


def test_a_fill_is_kept_only_where_something_sees_it(backend, device):
    source = """kernel f(x: f32[N], z: f32[N]) -> (a: f32[], b: f32[]) {
        a = sum(x.fill(7)[n + 3] for n in 0..N if n + 3 < N)
        b = sum(z.fill(5)[n + 3] for n in 0..N if n + 2 < N)
    }"""
    code = described(source, {"N": 50}, backend)
    assert ", 7.0)" not in code and ", 5.0)" in code
    x = torch.arange(50.0, device=device)
    assert [total.item() for total in run(source, backend, x, x)] == [x[3:].sum().item(), x[3:].sum().item() + 5]


@pytest.mark.parametrize("tile", [Shape(2, 32, 4), Shape(1, 128, 4), Shape(8, 1, 4)])
def test_padding_is_masked_once_for_each_vector(device, tile):
    source = """kernel f(x: f32[M, N]) -> (top: f32[M], total: f32[M]) {
        top[m] = max(x[m, n] for n if n >= 8)
        total[m] = logsumexp(x[m, n] for n)
    }"""
    sizes = {"M": 3, "N": 300}
    schedule = pinned(source, sizes, "tilelang", taking=["no"], tiles=(("n", tile),))
    assert "_vector" in described(source, sizes, "tilelang", schedule=schedule)
    x = -floats((3, 300), 0, 4)
    x[1], x[2, :8] = -math.inf, 5
    top, total = run(source, "tilelang", x.to(device), schedule=schedule)
    assert torch.equal(top.cpu(), x[:, 8:].amax(1))
    torch.testing.assert_close(total.cpu(), x.logsumexp(1))


def test_division_by_a_count_is_exact_without_a_branch(busy, backend, device):
    source = "kernel f(x: f32[N], k: i32[N]) -> (y: f32[N]) { y[i] = x[i] / (k[i] & 65535) }"
    assert " / " not in described(source, {"N": 4096}, backend).split("kernel f_kernel")[1].replace("x[i] / ", "")
    generator, count = torch.Generator().manual_seed(0), 2**16 if device == "cpu" else 2**24
    anything = torch.randint(-(2**31), 2**31, (count,), generator=generator, dtype=torch.int32)
    every = torch.arange(count, dtype=torch.int32) % 2**16
    small = torch.randint(1, 64, (8192,), generator=generator, dtype=torch.int32)
    ties = (torch.randint(2**16, (8192,), generator=generator, dtype=torch.int32) * 2 + 1) * small  # subnormals
    pairs = [
        (anything.view(torch.float32), every),
        ((anything & -0x7F000001).view(torch.float32), every % 100),
        (ties.view(torch.float32), 2 * small),
        (-ties.view(torch.float32), 2 * small),
        (EDGES.repeat(8), torch.arange(8, dtype=torch.int32).repeat_interleave(len(EDGES))),
    ]
    x, k = (torch.cat(parts) for parts in zip(*pairs, strict=True))
    assert_same_bits(run(source, backend, x.to(device), k.to(device)), x / k)
